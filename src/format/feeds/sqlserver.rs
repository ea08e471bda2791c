//! `sqlserver`: change tables, and the output of `fn_cdc_get_all_changes` and `fn_cdc_get_net_changes`.

use std::sync::Arc;

use arrow::array::{Array, BooleanArray, StringArray, StringBuilder};
use arrow::datatypes::DataType;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Format, null_position, rows};
use crate::change::Op;
use crate::change::number::integer;
use crate::change::position::{self, Phase, Position, Step};
use crate::config::{FormatName, SourceConfig};
use crate::format::typing::Kind;
use crate::format::{Changes, Column, Faults, Frame, Guids, Mark, Values};
use crate::source::{Input, folders};
use crate::{Error, Result};

pub const FORMAT: Format = Format {
    flat: Some(read),
    log_based: true,
    null: "NULL",
    signs: &[&[START, OPERATION]],
    blind_spots: &[blind_spot!("A change table lacks the columns that were added after its capture began")],
    ..Format::named(FormatName::Sqlserver)
};

const START: &str = "__$start_lsn";
const OPERATION: &str = "__$operation";
const MASK: &str = "__$update_mask";
/// The commit time, under its name in the export query and in `cdc.lsn_time_mapping`.
const TIMES: [&str; 2] = ["__$commit_time", "tran_end_time"];

/// The operation of the row before an update.
const BEFORE_UPDATE: &str = "3";

fn read(frame: Frame, source: &SourceConfig, input: &Input) -> Result<(Changes, Faults)> {
    let mut faults = Faults::new();
    let codes = frame.require(source.op.as_deref().unwrap_or(OPERATION), "op")?;
    let (ops, codes) = (rows::operations(codes, operation, &mut faults)?, codes.text()?);
    faults.iter_mut().for_each(|(_, fault)| *fault = fault.clone().hint("`__$operation` must be 1 to 5"));
    let time = TIMES.into_iter().find(|name| frame.find(name).is_some());
    let defaults = rows::Defaults { position: &[], time, step: Step::removals_first };
    let mut changes = defaults.read(frame, ops, source, &mut faults)?;
    if source.position.is_none() {
        changes.positions = positions(&changes.frame, &changes.ops, &mut faults)?;
    }
    // The columns that folders add come last, and have no bits in the mask.
    let partitions = folders::partitions(&input.path);
    let is_of_file = |column: &Column| partitions.iter().all(|partition| partition.name != column.name);
    let columns = &mut changes.frame.columns;
    let added = columns.split_off(columns.iter().rposition(is_of_file).map_or(0, |last| last + 1));
    mark_unchanged_nulls(&mut changes, &mut faults)?;
    changes.frame.columns.extend(added);
    changes.frame.columns.retain(is_data);
    source.op.iter().for_each(|name| changes.frame.remove(name));
    Arc::make_mut(&mut changes.channel).guids = Guids::Anywhere;
    with_old_images(changes, &codes, faults)
}

fn operation(code: &str) -> Option<Op> {
    match code.trim_ascii() {
        "1" | BEFORE_UPDATE => Some(Op::Delete),
        "2" => Some(Op::Insert),
        "4" | "5" => Some(Op::Update),
        _ => None,
    }
}

/// The row before an update shows a change of a key that the source does not know to be one. Without the row after
/// it beside it, it says nothing.
fn with_old_images(mut changes: Changes, codes: &StringArray, mut faults: Faults) -> Result<(Changes, Faults)> {
    let stem = |row: usize| position::stem(changes.positions.value(row));
    let mut keep = vec![true; changes.len()];
    for row in (0..changes.len()).filter(|&row| codes.value(row).trim_ascii() == BEFORE_UPDATE) {
        let is_its_update = |other: usize| changes.ops.get(other) == Some(&Op::Update) && stem(other) == stem(row);
        keep[row] = is_its_update(row + 1) || row.checked_sub(1).is_some_and(is_its_update);
        changes.marks[row] = Mark::OldImage;
    }
    let dropped: Vec<usize> = (0..keep.len()).filter(|&row| !keep[row]).collect();
    faults.retain(|(row, _)| changes.marks[*row] != Mark::OldImage);
    faults.iter_mut().for_each(|(row, _)| *row -= dropped.partition_point(|dropped| dropped < row));
    Ok((changes.filter(&BooleanArray::from(keep))?, faults))
}

fn is_data(column: &Column) -> bool {
    !column.name.starts_with("__$") && !column.name.eq_ignore_ascii_case(TIMES[1])
}

/// The bytes of a binary value in hex, with or without `0x`.
fn hex_bytes(text: &str, bytes: &mut Vec<u8>) -> Option<()> {
    let ([b'0', b'x' | b'X', digits @ ..] | digits) = text.trim_ascii().as_bytes();
    bytes.resize(digits.len() / 2, 0);
    hex::decode_to_slice(digits, bytes).ok()
}

/// The same in the base64 of `FOR JSON`.
fn base64_bytes(text: &str, bytes: &mut Vec<u8>) -> Option<()> {
    bytes.clear();
    BASE64_STANDARD.decode_vec(text, bytes).ok()
}

fn positions(frame: &Frame, ops: &[Op], faults: &mut Faults) -> Result<StringArray> {
    let starts = frame.require(START, "format")?.text()?;
    let (commands, sequences) = (frame.text_or_nulls("__$command_id")?, frame.text_or_nulls("__$seqval")?);
    // Two capture instances give one change twice. The copy with more columns comes last, and so wins.
    let width = frame.columns.iter().filter(|column| is_data(column)).count() as i64;
    let (mut positions, mut position, mut bytes) = (StringBuilder::new(), Position::default(), Vec::new());
    let mut lsn = |texts: &StringArray, row: usize, position: &mut Position| {
        let mut digits = [0; 20];
        let text = texts.value(row);
        hex_bytes(text, &mut bytes).or_else(|| base64_bytes(text, &mut bytes))?;
        hex::encode_to_slice(&bytes, &mut digits).ok()?;
        position.runs(std::str::from_utf8(&digits).ok()?);
        Some(())
    };
    for (row, &op) in ops.iter().enumerate() {
        let start = lsn(&starts, row, position.begin(Phase::Stream));
        position.integer(integer(commands.value(row).trim_ascii()).unwrap_or(0));
        let sequence = if sequences.is_valid(row) { lsn(&sequences, row, &mut position) } else { Some(()) };
        if starts.is_null(row) {
            faults.push((row, null_position(START)));
        } else if start.and(sequence).is_none() {
            let hint = "export it as hex, and keep spreadsheets from turning it into a number";
            faults.push((row, Error::input("an LSN is not ten bytes").hint(hint)));
        }
        positions.append_value(position.integer(width).finish(Step::removals_first(op)));
    }
    Ok(positions.finish())
}

/// A large value that an update left alone can be null in it. The mask's bits follow the columns after it.
fn mark_unchanged_nulls(changes: &mut Changes, faults: &mut Faults) -> Result<()> {
    let Some(place) = changes.frame.columns.iter().position(|column| column.name.eq_ignore_ascii_case(MASK)) else {
        return Ok(());
    };
    let texts = changes.frame.columns[place].text()?;
    let masks = masks(changes, place, &texts)?;
    for (ordinal, column) in changes.frame.columns.iter_mut().filter(|column| is_data(column)).enumerate() {
        let is_in_doubt = |row: &usize| {
            changes.ops[*row] == Op::Update && column.array().is_null(*row) && !texts.value(*row).is_empty()
        };
        let Some(masks) = &masks else {
            // Only these can be large.
            if matches!(column.array().data_type(), DataType::Utf8 | DataType::Binary) {
                faults.extend((0..texts.len()).filter(is_in_doubt).map(|row| (row, null_in_doubt(&column.name))));
            }
            continue;
        };
        let bytes = masks.len() / texts.len().max(1);
        let is_unchanged = |row: usize| masks[row * bytes + ordinal / 8] >> (ordinal % 8) & 1 == 0;
        let unsent: Vec<bool> = (0..texts.len()).map(|row| is_in_doubt(&row) && is_unchanged(row)).collect();
        column.unsent = unsent.contains(&true).then(|| unsent.into());
    }
    Ok(())
}

fn null_in_doubt(column: &str) -> Error {
    let message =
        format!("`{column}` is null, and `{MASK}` does not fit the columns, so it cannot say whether that is a change");
    Error::input(message).hint(
        "export all captured columns in their own order, in JSON with INCLUDE_NULL_VALUES; or leave the mask out, and every null is a null",
    )
}

/// Every row's mask with its low byte first, unless the columns are not those that the bits stand for.
fn masks(changes: &Changes, place: usize, texts: &StringArray) -> Result<Option<Vec<u8>>> {
    let columns = &changes.frame.columns;
    // JSON that leaves nulls out gives the columns in the order in which they first have a value.
    let comes_late = |column: &Column| matches!(&column.values, Values::Cells(cells, _) if cells.kinds().first() == Some(&Kind::Absent));
    if columns[..place].iter().any(is_data) || columns.iter().any(|column| is_data(column) && comes_late(column)) {
        return Ok(None);
    }
    let width = columns.iter().filter(|column| is_data(column)).count();
    let starts = changes.frame.text_or_nulls(START)?;
    let (bytes, mut masks, mut mask) = (width.div_ceil(8), Vec::new(), Vec::new());
    for (row, op) in changes.ops.iter().enumerate() {
        let text = texts.value(row);
        if text.is_empty() {
            masks.resize(masks.len() + bytes, u8::MAX);
            continue;
        }
        // `AAAC` is hex and base64 alike. An LSN in base64 is padded, and otherwise only one has the right length.
        let is_hex = !starts.value(row).ends_with('=') && hex_bytes(text, &mut mask).is_some() && mask.len() == bytes;
        let is_read = is_hex || (base64_bytes(text, &mut mask).is_some() && mask.len() == bytes);
        let highest = mask.first().map_or(0, |&high| 8 * bytes - (high.leading_zeros() as usize).min(8 * bytes));
        // An insert sets the bit of every captured column.
        let is_all_set = mask.iter().map(|byte| byte.count_ones() as usize).sum::<usize>() == highest;
        if !is_read || highest > width || (*op == Op::Insert && is_all_set && highest < width) {
            return Ok(None);
        }
        masks.extend(mask.iter().rev());
    }
    Ok(Some(masks))
}
