//! `rows`: flat records, with the operation, position and time in columns that the config names.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Array, StringArray, StringBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};

use super::{Format, is_local, unknown_operation, unordered, unreadable_time};
use crate::Result;
use crate::change::Op;
use crate::change::position::{Phase, Position, Step, Unordered};
use crate::change::time::{self, Tz};
use crate::change::types;
use crate::config::{FormatName, SourceConfig};
use crate::format::{Changes, Column, Faults, Frame, Values};
use crate::source::{Input, fabric};

pub const FORMAT: Format =
    Format { flat: Some(read), passes_placeholders: true, has_tombstones: true, ..Format::named(FormatName::Rows) };

fn read(frame: Frame, source: &SourceConfig, _: &Input) -> Result<(Changes, Faults)> {
    let mut faults = Faults::new();
    let ops = match &source.op {
        Some(name) => operations(frame.require(name, "op")?, Op::parse, &mut faults)?,
        None => vec![Op::Update; frame.len()],
    };
    let (mut changes, faults) = order(frame, ops, source, faults)?;
    source.op.iter().for_each(|name| changes.frame.remove(name));
    Ok((changes, faults))
}

/// Gives rows the positions and times in the columns that the config names.
pub fn order(frame: Frame, ops: Vec<Op>, source: &SourceConfig, mut faults: Faults) -> Result<(Changes, Faults)> {
    Ok((Defaults::NONE.read(frame, ops, source, &mut faults)?, faults))
}

/// A feed's own columns, for when `position` and `time` are not set.
pub struct Defaults<'a> {
    pub position: &'a [&'a str],
    /// It need not be there.
    pub time: Option<&'a str>,
    pub step: fn(Op) -> Step,
}

impl Defaults<'_> {
    pub const NONE: Self = Self { position: &[], time: None, step: Step::in_turn };

    pub fn read(&self, frame: Frame, ops: Vec<Op>, source: &SourceConfig, faults: &mut Faults) -> Result<Changes> {
        let names =
            source.position.as_ref().map_or(self.position.to_vec(), |names| names.iter().map(String::as_str).collect());
        let order = names.iter().map(|name| frame.require(name, "position")).collect::<Result<Vec<_>>>()?;
        let positions = positions(&order, &ops, self.step, faults)?;
        let (mut times, mut has_local_times) = (Int64Array::new_null(frame.len()), false);
        if let Some(column) = setting_or(&frame, &source.time, "time", self.time)? {
            times = self::times(column, source.zone(), faults)?;
            has_local_times = source.zone() != time::UTC && {
                let texts = column.text()?;
                let mut both = texts.iter().zip(&times).filter_map(|(text, time)| text.zip(time));
                both.any(|(text, time)| is_local(text, time, source.zone()))
            };
        }
        Ok(Changes { positions, times, has_local_times, ..Changes::new(frame, ops) })
    }
}

/// The column that a setting names, which must be there, or else the usual one if it is.
pub fn setting_or<'f>(
    frame: &'f Frame,
    value: &Option<String>,
    setting: &str,
    usual: Option<&str>,
) -> Result<Option<&'f Column>> {
    value.as_ref().map_or(Ok(usual.and_then(|name| frame.find(name))), |name| frame.require(name, setting).map(Some))
}

/// Positions for a feed whose files are numbered in log order.
pub fn in_numbered_file(file: i64, frame: &Frame) -> StringArray {
    let (mut positions, mut position) = (StringBuilder::new(), Position::default());
    for &line in &frame.lines {
        positions.append_value(position.begin(Phase::Stream).integer(file).integer(line as i64).finish(Step::Change));
    }
    positions.finish()
}

/// The source table of a feed that writes to `schema/table/`, perhaps with folders for dates below.
pub fn table_of_folder(input: &Input) -> Option<Arc<str>> {
    let folders = input
        .path
        .rsplit('/')
        .skip(1)
        .skip_while(|name| fabric::APPLIED_FOLDERS.contains(name))
        .skip_while(|name| name.bytes().all(|byte| byte.is_ascii_digit() || b"-_".contains(&byte)));
    let mut names: Vec<&str> = folders.take(2).map(|name| name.trim_end_matches(".schema")).collect();
    names.reverse();
    (!names.is_empty()).then(|| names.join(".").into())
}

pub fn operations(column: &Column, parse: impl Fn(&str) -> Option<Op>, faults: &mut Faults) -> Result<Vec<Op>> {
    let words = column.text()?;
    let read = |(row, word): (usize, Option<&str>)| {
        word.and_then(&parse).unwrap_or_else(|| {
            faults.push((row, unknown_operation(word)));
            Op::Update
        })
    };
    Ok(words.iter().enumerate().map(read).collect())
}

/// A column that orders events, in the form that is quickest to encode.
enum Ordering {
    Integers(Int64Array),
    Text(StringArray),
}

impl Ordering {
    fn of(column: &Column) -> Result<Self> {
        let Values::Typed(array) = &column.values else { return Ok(Self::Text(column.text()?)) };
        Ok(match array.data_type() {
            DataType::Date32 => Self::Integers(integers(&cast(array, &types::timestamp())?)?),
            counted if counted.is_integer() || counted.is_temporal() => Self::Integers(integers(array)?),
            // With a prefix, hex that happens to be all digits is still read as hex.
            DataType::Binary => {
                Self::Text(column.text()?.iter().map(|digits| Some(format!("0x{}", digits?))).collect())
            }
            _ => Self::Text(column.text()?),
        })
    }

    #[inline]
    fn encode(&self, row: usize, position: &mut Position) -> Result<(), Unordered> {
        match self {
            Self::Integers(values) if values.is_valid(row) => {
                position.integer(values.value(row));
                Ok(())
            }
            Self::Text(values) if values.is_valid(row) => position.checked_value(values.value(row)),
            _ => Err(Unordered::Null),
        }
    }
}

fn integers(array: &dyn Array) -> Result<Int64Array> {
    Ok(cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

/// With no columns, the order of ingest decides. A snapshot row may lack its position, and then comes first.
fn positions(columns: &[&Column], ops: &[Op], step: fn(Op) -> Step, faults: &mut Faults) -> Result<StringArray> {
    if columns.is_empty() {
        return Ok(StringArray::new_null(ops.len()));
    }
    let fields = columns.iter().map(|column| Ordering::of(column)).collect::<Result<Vec<_>>>()?;
    let (mut positions, mut position) = (StringBuilder::with_capacity(ops.len(), ops.len() * 16), Position::default());
    for (row, &op) in ops.iter().enumerate() {
        position.begin(Phase::Stream);
        let mut parts = fields.iter().zip(columns);
        let failure = parts.find_map(|(field, column)| Some((column, field.encode(row, &mut position).err()?)));
        if let Some((column, cause)) = failure {
            let comes_first = op == Op::Read && cause == Unordered::Null;
            faults.extend((!comes_first).then(|| (row, unordered(&column.name, cause))));
            position.begin(Phase::FirstSnapshot);
        }
        positions.append_value(position.finish(step(op)));
    }
    Ok(positions.finish())
}

/// Times of change in microseconds. One that names no zone is in `zone`.
pub fn times(column: &Column, zone: Tz, faults: &mut Faults) -> Result<Int64Array> {
    if let Values::Typed(array) = &column.values {
        match array.data_type() {
            DataType::Timestamp(_, own) if own.is_some() || zone == time::UTC => return integers(array),
            counted if counted.is_integer() => {
                return Ok(integers(array)?.unary(|count| time::of_integer(count, zone)));
            }
            _ => {}
        }
    }
    let texts = column.text()?;
    let read = |(row, text): (usize, Option<&str>)| {
        let micros = time::parse_change_time(text.filter(|text| !text.is_empty())?, zone);
        faults.extend(micros.is_none().then(|| (row, unreadable_time(&column.name))));
        micros
    };
    Ok(texts.iter().enumerate().map(read).collect())
}
