//! `airbyte`: the rows that Airbyte's database sources write in CDC mode.

use std::sync::Arc;

use arrow::array::Array;

use super::rows::{self, Defaults};
use super::{Fields, Format, presets};
use crate::Result;
use crate::change::Op;
use crate::change::position::{self, Step};
use crate::config::{FormatName, SourceConfig};
use crate::format::frame::FrameBuilder;
use crate::format::json::Tape;
use crate::format::{Changes, Faults, Frame, Guids, Mark};
use crate::source::Input;

pub const FORMAT: Format = Format {
    flat: Some(read),
    signs: &[&[DELETED_AT], &[DATA]],
    passes_placeholders: true,
    blind_spots: &[blind_spot!("Airbyte sends no delete for a truncate, or for a row that a refresh no longer finds")],
    ..Format::named(FormatName::Airbyte)
};

const DATA: &str = "_airbyte_data";
const DELETED_AT: &str = "_ab_cdc_deleted_at";
const UPDATED_AT: &str = "_ab_cdc_updated_at";
const LSN: &str = "_ab_cdc_lsn";
/// Counts the rows in the order in which they were sent.
const CURSOR: &str = "_ab_cdc_cursor";
/// Only SQL Server's rows have it. It starts again for each change, so it orders nothing.
const SERIAL: &str = "_ab_cdc_event_serial_no";
const BINLOG: [&str; 2] = ["_ab_cdc_log_file", "_ab_cdc_log_pos"];

fn read(frame: Frame, source: &SourceConfig, _: &Input) -> Result<(Changes, Faults)> {
    let frame = unwrapped(frame)?;
    let has = |name: &&str| frame.find(name).is_some();
    let is_sql_server = has(&SERIAL);
    let log = [&BINLOG[..], &[LSN]].into_iter().find(|names| names.iter().all(has));
    let mut order = log.map_or_else(|| vec![[CURSOR, UPDATED_AT].into_iter().find(has).unwrap_or(LSN)], <[_]>::to_vec);
    let is_placed = filled(&frame, &order)?;
    // The changes of a statement in MySQL, and of a transaction in SQL Server, share their place in the log.
    if log.is_some() && (is_sql_server || order == BINLOG) && has(&CURSOR) {
        let has_cursor = filled(&frame, &[CURSOR])?;
        if is_placed.iter().zip(has_cursor).all(|(placed, has_cursor)| !placed || has_cursor) {
            order.push(CURSOR);
        }
    }
    let defaults = Defaults { position: &order, time: Some(UPDATED_AT), step: Step::in_turn };
    let ops = |frame: &Frame, faults: &mut Faults| operations(frame, &is_placed, source, faults);
    let is_own = |name: &str| name.starts_with("_ab_cdc_") || name.starts_with("_airbyte_");
    let (mut changes, faults) = presets::read(frame, source, &defaults, ops, is_own)?;
    if is_sql_server {
        Arc::make_mut(&mut changes.channel).guids = Guids::Anywhere;
    }
    match (&source.position, log) {
        // A first sync may leave the log's columns out, and a time would then outrank every offset in the log.
        (None, None) => {
            changes.positions = changes.positions.iter().map(|given| given.map(position::before_stream)).collect()
        }
        (None, Some(_)) if source.time.is_none() => changes.marks.fill(Mark::Committed),
        _ => {}
    }
    Ok((changes, faults))
}

/// For each row, whether it has a value in all of these columns.
fn filled(frame: &Frame, names: &[&str]) -> Result<Vec<bool>> {
    let columns = names.iter().map(|name| frame.text_or_nulls(name)).collect::<Result<Vec<_>>>()?;
    let has_all = |row| columns.iter().all(|texts| texts.is_valid(row) && !texts.value(row).is_empty());
    Ok((0..frame.len()).map(has_all).collect())
}

fn operations(frame: &Frame, is_placed: &[bool], source: &SourceConfig, faults: &mut Faults) -> Result<Vec<Op>> {
    // A null that is spelt out, as `NULL`, must not delete its row.
    if let Some(deleted_at) = frame.find(DELETED_AT) {
        let mut unreadable = Faults::new();
        rows::times(deleted_at, source.zone(), &mut unreadable)?;
        let hint = "if that is how the file spells null, say so in `null`";
        faults.extend(unreadable.into_iter().map(|(row, fault)| (row, fault.hint(hint))));
    }
    let op = |(is_deleted, is_placed): (bool, &bool)| match (is_deleted, is_placed) {
        (true, _) => Op::Delete,
        (false, true) => Op::Update,
        // Rows of the first sync have no position.
        (false, false) => Op::Read,
    };
    Ok(filled(frame, &[DELETED_AT])?.into_iter().zip(is_placed).map(op).collect())
}

/// Without flattening, Airbyte keeps each row as JSON in one column.
fn unwrapped(frame: Frame) -> Result<Frame> {
    let Some(column) = frame.find(DATA) else { return Ok(frame) };
    let (mut rows, mut tape) = (FrameBuilder::default(), Tape::default());
    for (text, &line) in column.text()?.iter().zip(&frame.lines) {
        // One that is no object gives a row with no key, which is then a bad record.
        match tape.parse(text.unwrap_or_default()) {
            Ok(row) => rows.push(line, &row)?,
            Err(_) => rows.push(line, &Fields::new()[..])?,
        }
    }
    rows.finish(|_| None)
}
