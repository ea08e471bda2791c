//! `dms`: AWS DMS load and change files, and its Kinesis and Kafka messages.

use arrow::array::StringArray;
use chrono::DateTime;

use super::order::Order;
use super::{Envelopes, Format, not_an_event, rows, unknown_operation};
use crate::change::position::{Phase, Position, Step};
use crate::change::{Op, time};
use crate::config::{FormatName, SourceConfig};
use crate::format::collector::{Collector, Event};
use crate::format::decode::Record;
use crate::format::frame::Row;
use crate::format::json::Json;
use crate::format::typing::Cell;
use crate::format::{Changes, Column, Faults, Frame, Mark, Stamp, ddl};
use crate::source::Input;
use crate::{Error, Result};

const BEFORE: &str = "BI_";

pub const FORMAT: Format = Format {
    flat: Some(read_file),
    envelopes: Some(|source| Box::new(Messages(Order::of(source)))),
    null: "NULL",
    before_prefix: Some(BEFORE),
    has_loads: true,
    signs: &[&["metadata.record-type"]],
    blind_spots: &[
        blind_spot!("Without before images, DMS sends a key change as a new row, and the old key stays"),
        blind_spot!("DMS writes no row to its files for a truncate"),
        blind_spot!("DMS may send null for a large value that an update left alone"),
    ],
    ..Format::named(FormatName::Dms)
};

/// What a file's name says of its place.
#[derive(Clone, Copy, PartialEq)]
pub enum Name {
    Load,
    /// The digits of `20240305-101500123`.
    Written(i64),
    Other,
}

impl Name {
    pub fn of(input: &Input) -> Self {
        let digits = |(day, clock): (&str, &str)| format!("{day}{clock:0<9}").parse().ok().filter(|_| day.len() == 8);
        match input.stem() {
            stem if stem.strip_prefix("LOAD").is_some_and(|count| count.starts_with(|c: char| c.is_ascii_digit())) => {
                Self::Load
            }
            stem => stem.split_once('-').and_then(digits).map_or(Self::Other, Self::Written),
        }
    }
}

/// A time as the name of a change file would give it.
fn name_digits(micros: i64) -> Option<i64> {
    DateTime::from_timestamp_micros(micros)?.format("%Y%m%d%H%M%S%3f").to_string().parse().ok()
}

fn read_file(frame: Frame, source: &SourceConfig, input: &Input) -> Result<(Changes, Faults)> {
    if input.stem().starts_with("CDC_TXN") {
        return Err(Error::input("this file mixes the rows of several tables")
            .hint("turn off `PreserveTransactions` on the DMS endpoint"));
    }
    let (name, mut faults) = (Name::of(input), Faults::new());
    let ops = match (name, frame.find(source.op.as_deref().unwrap_or("Op"))) {
        (Name::Load, _) | (Name::Other, None) => vec![Op::Read; frame.len()],
        (_, Some(column)) => rows::operations(column, Op::parse, &mut faults)?,
        (Name::Written(_), None) if starts_with_operations(&frame)? => {
            return Err(Error::input("the first column holds operations, so every value is one column out of place")
                .hint("list in `columns` only those that this file has, without `Op`"));
        }
        (Name::Written(_), None) => vec![Op::Insert; frame.len()],
    };
    let is_load = ops.iter().all(|op| *op == Op::Read);
    let unordered = SourceConfig { position: None, ..source.clone() };
    let (mut changes, faults) = rows::order(frame, ops, if is_load { &unordered } else { source }, faults)?;
    if is_load {
        // The time on a load row is that of its transfer, and may be later than a change that it lacks.
        let mut position = Position::default();
        position.begin(Phase::FirstSnapshot);
        if let (None, Some(written)) = (&source.position, input.modified.and_then(name_digits)) {
            position.integer(written);
        }
        if name == Name::Load {
            changes.marks.fill(Mark::unnumbered_snapshot_row(Stamp::File));
        }
        changes.positions = StringArray::new_repeated(position.finish(Step::Snapshot), changes.len());
    } else if let (Name::Written(file), None) = (name, &source.position) {
        changes.positions = rows::in_numbered_file(file, &changes.frame);
    }
    changes.frame.remove(source.op.as_deref().unwrap_or("Op"));
    changes.origin = rows::table_of_folder(input).filter(|_| name != Name::Other);
    Ok((changes, faults))
}

/// A change file with one column fewer than `columns` lists has as many fields as one with no `Op`.
fn starts_with_operations(frame: &Frame) -> Result<bool> {
    let first = frame.columns.first().map(Column::text).transpose()?;
    Ok(first.is_some_and(|words| words.iter().all(|word| matches!(word, Some("I" | "U" | "D")))))
}

struct Messages(Order);

impl Envelopes for Messages {
    fn read(&mut self, Record { value, .. }: Record<'_>, out: &mut Collector<'_>) -> Result<()> {
        let metadata = value.get("metadata").ok_or_else(|| not_an_event("a DMS message", "metadata"))?;
        let word = self.0.op(value, metadata.get("operation")).map(Json::raw);
        let is_control = metadata.get("record-type").is_some_and(|kind| kind.raw() == "control");
        let effect = match word.filter(|_| is_control).and_then(|word| ddl::dms::effect(word, value)) {
            None if is_control => return Ok(()),
            effect => effect,
        };
        let names = ["schema-name", "table-name"].map(|name| metadata.get(name).map(Json::text).unwrap_or_default());
        out.for_table(names.iter().map(AsRef::as_ref), |out, table| {
            let op = if is_control { Some(Op::Truncate) } else { word.and_then(Op::parse) };
            let op = op.ok_or_else(|| unknown_operation(word))?;
            let data = value.get("data").filter(|data| data.is_object());
            if data.is_none() && !is_control {
                return Err(not_an_event("a DMS message", "data"));
            }
            let time =
                self.0.time(value, metadata.get("commit-timestamp").or_else(|| metadata.get("timestamp")), out)?;
            let written =
                metadata.get("timestamp").and_then(|written| time::parse_change_time(written.raw(), time::UTC));
            let mark = written.filter(|_| self.0.config.position.is_none()).map_or(Mark::None, Mark::Written);
            let position = self.0.position(value, op, |position| {
                position.begin(Phase::FirstSnapshot);
                Ok((op == Op::Read).then_some(Step::Snapshot))
            })?;
            if let Some(effect) = effect {
                return effect.apply(Event { position, time, mark, ..Event::new(op) }, table, out);
            }
            let image =
                value.fields().find(|(name, image)| image.is_object() && !matches!(&**name, "data" | "metadata"));
            let old = image.map_or(Image(data, true), |(_, image)| Image(Some(image), false));
            out.push(table, Event { position, time, mark, ..Event::new(op) }, &Image(data, false), Some(&old))
        });
        Ok(())
    }
}

/// Either the columns of `data` that hold the row before, which start with `BI_`, or the others.
struct Image<'a>(Option<Json<'a>>, bool);

impl Row for Image<'_> {
    fn for_each(&self, mut field: impl FnMut(&str, Cell<'_>)) {
        let Some(data) = self.0 else { return };
        for (name, value) in data.fields() {
            // A column of the table's own may start with the prefix too.
            let old = name.strip_prefix(BEFORE).filter(|column| data.has(column));
            if old.is_some() == self.1 {
                field(old.unwrap_or(&name), Cell::of_json(value));
            }
        }
    }
}
