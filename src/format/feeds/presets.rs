//! Feeds that are flat rows with well-known columns. `op`, `position` and `time` replace those.

use arrow::array::Array;

use super::Format;
use super::rows::{self, Defaults};
use crate::change::Op;
use crate::change::position::{self, Step};
use crate::config::SourceConfig;
use crate::format::frame::FrameBuilder;
use crate::format::json::Tape;
use crate::format::{Changes, Context, Faults, Frame, Mark};
use crate::source::Input;
use crate::{Error, Result};

pub const FABRIC: Format = Format { flat: Some(fabric), signs: &[&[ROW_MARKER]], ..Format::named("fabric") };
pub const DELTA_CDF: Format = Format { flat: Some(delta_cdf), signs: &[&[CHANGE_TYPE]], ..Format::named("delta-cdf") };
pub const AIRBYTE: Format =
    Format { flat: Some(airbyte), signs: &[&[DELETED_AT], &["_airbyte_data"]], ..Format::named("airbyte") };
pub const FIVETRAN: Format = Format { flat: Some(fivetran), signs: &[&[SYNCED]], ..Format::named("fivetran") };
pub const SNOWFLAKE: Format = Format { flat: Some(snowflake), signs: &[&[ACTION]], ..Format::named("snowflake") };

const ROW_MARKER: &str = "__rowMarker__";
const CHANGE_TYPE: &str = "_change_type";
const DELETED_AT: &str = "_ab_cdc_deleted_at";
const SYNCED: &str = "_fivetran_synced";
const ACTION: &str = "METADATA$ACTION";

/// Reads operations with `own` unless `op` names a column, and drops the columns that `is_own` picks.
fn read(
    frame: Frame,
    source: &SourceConfig,
    defaults: &Defaults<'_>,
    own: impl FnOnce(&Frame, &mut Faults) -> Result<Vec<Op>>,
    is_own: impl Fn(&str) -> bool,
) -> Result<(Changes, Faults)> {
    let mut faults = Faults::new();
    let ops = match &source.op {
        Some(name) => rows::operations(frame.require(name, "op")?, Op::parse, &mut faults)?,
        None => own(&frame, &mut faults)?,
    };
    let (positions, times) = defaults.read(&frame, &ops, source, &mut faults)?;
    let mut changes = Changes { positions, times, ..Changes::new(frame, ops) };
    changes.frame.columns.retain(|column| !is_own(&column.name.to_lowercase()));
    source.op.iter().for_each(|name| changes.frame.remove(name));
    Ok((changes, faults))
}

/// In these feeds the delete of a key that is written at the same position is only an update's old row.
fn with_old_images((mut changes, faults): (Changes, Faults)) -> (Changes, Faults) {
    changes.marks =
        changes.ops.iter().map(|op| if *op == Op::Delete { Mark::MayBeOldImage } else { Mark::None }).collect();
    (changes, faults)
}

fn fabric(frame: Frame, source: &SourceConfig, input: &Input) -> Result<(Changes, Faults)> {
    let marker = |code: &str| match code.trim() {
        "0" => Some(Op::Insert),
        "1" | "4" => Some(Op::Update),
        "2" => Some(Op::Delete),
        _ => None,
    };
    let ops = |frame: &Frame, faults: &mut Faults| match frame.find(ROW_MARKER) {
        Some(column) => rows::operations(column, marker, faults),
        None => Ok(vec![Op::Insert; frame.len()]),
    };
    let (mut changes, faults) =
        read(frame, source, &Defaults::NONE, ops, |name| name.eq_ignore_ascii_case(ROW_MARKER))?;
    if let Some(metadata) = &input.metadata {
        changes.key = (!metadata.key.is_empty()).then(|| metadata.key[..].into());
        changes.origin = rows::table_of_folder(input).filter(|_| metadata.is_ordered_by_time);
    }
    if let Some(file) = input.stem().parse().ok().filter(|_| input.stem().len() == 20) {
        changes.origin = rows::table_of_folder(input);
        if source.position.is_none() {
            changes.positions = rows::in_numbered_file(file, &changes.frame);
        }
    }
    Ok((changes, faults))
}

fn delta_cdf(frame: Frame, source: &SourceConfig, _: &Input) -> Result<(Changes, Faults)> {
    let change_type = |word: &str| match word {
        "update_preimage" => Some(Op::Delete),
        "update_postimage" => Some(Op::Update),
        other => Op::parse(other),
    };
    let defaults =
        Defaults { position: &["_commit_version"], time: Some("_commit_timestamp"), step: Step::removals_first };
    let ops = |frame: &Frame, faults: &mut Faults| {
        rows::operations(frame.require(CHANGE_TYPE, "format")?, change_type, faults)
    };
    let is_own = |name: &str| matches!(name, CHANGE_TYPE | "_commit_version" | "_commit_timestamp");
    read(frame, source, &defaults, ops, is_own).map(with_old_images)
}

fn airbyte(frame: Frame, source: &SourceConfig, _: &Input) -> Result<(Changes, Faults)> {
    const ORDERS: [&[&str]; 5] = [
        &["_ab_cdc_log_file", "_ab_cdc_log_pos"],
        &["_ab_cdc_lsn", "_ab_cdc_event_serial_no"],
        &["_ab_cdc_lsn"],
        &["_ab_cdc_cursor"],
        &["_ab_cdc_updated_at"],
    ];
    let frame = unwrapped(frame)?;
    let order = ORDERS.into_iter().find(|names| names.iter().all(|name| frame.find(name).is_some()));
    let order = order.unwrap_or(ORDERS[2]);
    let defaults = Defaults { position: order, time: Some("_ab_cdc_updated_at"), step: Step::in_turn };
    let ops = |frame: &Frame, faults: &mut Faults| {
        // A null that is spelt out, as `NULL`, must not delete its row.
        if let Some(deleted_at) = frame.find(DELETED_AT) {
            let mut unreadable = Faults::new();
            rows::times(deleted_at, source.zone(), &mut unreadable)?;
            let hint = "if that is how the file spells null, say so in `null`";
            faults.extend(unreadable.into_iter().map(|(row, fault)| (row, fault.hint(hint))));
        }
        let filled = |name: &str| -> Result<Vec<bool>> {
            let texts = frame.find(name).map(|column| column.text()).transpose()?;
            Ok((0..frame.len())
                .map(|row| texts.as_ref().is_some_and(|texts| texts.is_valid(row) && !texts.value(row).is_empty()))
                .collect())
        };
        let mut placed = vec![true; frame.len()];
        for name in defaults.position {
            placed.iter_mut().zip(filled(name)?).for_each(|(placed, filled)| *placed &= filled);
        }
        // Rows of the first sync have no position.
        let op = |(deleted, placed)| {
            if deleted {
                Op::Delete
            } else if placed {
                Op::Update
            } else {
                Op::Read
            }
        };
        Ok(filled(DELETED_AT)?.into_iter().zip(placed).map(op).collect())
    };
    let is_own = |name: &str| name.starts_with("_ab_cdc_") || name.starts_with("_airbyte_");
    let (mut changes, faults) = read(frame, source, &defaults, ops, is_own)?;
    // A first sync may leave the log's columns out, and a time would then outrank every offset in the log.
    if source.position.is_none() && ORDERS[3..].contains(&order) {
        changes.positions = changes.positions.iter().map(|given| given.map(position::before_stream)).collect();
    }
    Ok((changes, faults))
}

/// Without flattening, Airbyte keeps each row as JSON in one column.
fn unwrapped(frame: Frame) -> Result<Frame> {
    let Some(column) = frame.find("_airbyte_data") else { return Ok(frame) };
    let (mut rows, mut tape) = (FrameBuilder::default(), Tape::default());
    for (text, &line) in column.text()?.iter().zip(&frame.lines) {
        // One that is no object gives a row with no key, which is then a bad record.
        match tape.parse(text.unwrap_or_default()) {
            Ok(row) => rows.push(line, &row)?,
            Err(_) => rows.push(line, &super::Fields::new()[..])?,
        }
    }
    rows.finish(|_| None)
}

fn fivetran(frame: Frame, source: &SourceConfig, _: &Input) -> Result<(Changes, Faults)> {
    if frame.find("_fivetran_active").is_some() {
        return Err(Error::input("this table is in Fivetran's history mode, in which no row stands for a delete")
            .hint("sync it in soft delete mode, and set `history = true` here"));
    }
    let ops = |frame: &Frame, faults: &mut Faults| {
        let Some(column) = frame.find("_fivetran_deleted") else { return Ok(vec![Op::Update; frame.len()]) };
        let op = |(row, flag): (usize, Option<&str>)| {
            let deleted = flag.filter(|flag| !flag.is_empty()).map_or(Some(false), crate::format::typing::boolean);
            faults.extend(
                deleted.is_none().then(|| (row, Error::input("`_fivetran_deleted` is neither true nor false"))),
            );
            if deleted == Some(true) { Op::Delete } else { Op::Update }
        };
        Ok(column.text()?.iter().enumerate().map(op).collect())
    };
    let defaults = Defaults { position: &[SYNCED], time: Some(SYNCED), step: Step::in_turn };
    read(frame, source, &defaults, ops, |name| matches!(name, SYNCED | "_fivetran_deleted"))
}

fn snowflake(frame: Frame, source: &SourceConfig, input: &Input) -> Result<(Changes, Faults)> {
    let ops =
        |frame: &Frame, faults: &mut Faults| rows::operations(frame.require(ACTION, "format")?, Op::parse, faults);
    let defaults = Defaults { step: Step::removals_first, ..Defaults::NONE };
    let is_own = |name: &str| matches!(name, "metadata$action" | "metadata$isupdate");
    let (mut changes, faults) = with_old_images(read(frame, source, &defaults, ops, is_own)?);
    if source.position.is_none() {
        // One unload is cut into `data_0_0_0.csv`, `data_0_1_0.csv` and so on.
        let is_count = |part: &str| part.parse::<u8>().is_ok_and(|count| count.to_string() == part);
        let in_parts = input.stem().rsplit('_').take(3).filter(|part| is_count(part)).count() == 3;
        let unload = input.name.rfind(input.stem()).filter(|_| in_parts).map(|start| {
            format!("{}{}", &input.name[..start], input.stem().rsplitn(4, '_').nth(3).unwrap_or_default())
        });
        changes.context = Context::Export(unload.unwrap_or_else(|| input.name.clone()));
    }
    Ok((changes, faults))
}
