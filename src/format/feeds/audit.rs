//! `audit`: the rows that triggers write, each with a table's row as JSON in one column.

use arrow::array::Array;

use super::{Format, rows};
use crate::change::Op;
use crate::change::position::Step;
use crate::config::{FormatName, SourceConfig};
use crate::format::collector::{Collector, Event};
use crate::format::json::Tape;
use crate::format::{Changes, Faults, Frame};
use crate::{Error, Result};

pub const FORMAT: Format = Format {
    log: Some(read),
    signs: &[&["operation", "data", "changed_at"]],
    sends_every_column: true,
    ..Format::named(FormatName::Audit)
};

fn read(frame: &Frame, source: &SourceConfig, out: &mut Collector<'_>) -> Result<()> {
    let mut faults = Faults::new();
    let ops =
        rows::operations(frame.require(source.op.as_deref().unwrap_or("operation"), "op")?, Op::parse, &mut faults)?;
    let order = rows::Defaults { position: &["id"], time: Some("changed_at"), step: Step::in_turn };
    let Changes { ops, positions, times, has_local_times, .. } = order.read(frame.clone(), ops, source, &mut faults)?;
    out.has_local_times = has_local_times;
    let payloads = frame.require(source.payload.as_deref().unwrap_or("data"), "payload")?.text()?;
    let tables = rows::setting_or(frame, &source.table_column, "table_column", Some("table_name"))?;
    let tables = tables.map(|column| column.text()).transpose()?;
    faults.sort_by_key(|(row, _)| *row);
    let mut tape = Tape::default();
    for (row, &op) in ops.iter().enumerate() {
        out.line = frame.lines[row];
        let table = tables.as_ref().map(|names| if names.is_valid(row) { names.value(row) } else { "" });
        if table == Some("") {
            out.reject(
                None,
                Error::input("the entry names no table").hint("fill the column that `table_column` names"),
            );
            continue;
        }
        out.for_table(table, |out, table| {
            if let Ok(place) = faults.binary_search_by_key(&row, |(row, _)| *row) {
                return Err(faults[place].1.clone());
            }
            let text = if op == Op::Truncate { "{}" } else { payloads.value(row) };
            let payload = tape.parse(text).ok().filter(|payload| payload.is_object()).ok_or_else(|| {
                Error::input("the payload is not a JSON object")
                    .hint("have the trigger write the new row, or the old one for a delete")
            })?;
            let position = positions.is_valid(row).then(|| positions.value(row));
            let time = times.is_valid(row).then(|| times.value(row));
            out.push(table, Event { position, time, ..Event::new(op) }, &payload, None)
        });
    }
    Ok(())
}
