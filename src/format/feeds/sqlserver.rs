//! `sqlserver`: change tables, and the output of `fn_cdc_get_all_changes` and `fn_cdc_get_net_changes`.

use arrow::array::{Array, BooleanArray, StringArray, StringBuilder};

use super::{Format, null_position, rows};
use crate::change::Op;
use crate::change::number::integer;
use crate::change::position::{Phase, Position, Step};
use crate::config::SourceConfig;
use crate::format::{Changes, Column, Faults, Frame};
use crate::source::Input;
use crate::{Error, Result};

pub const FORMAT: Format = Format {
    flat: Some(read),
    log_based: true,
    null: "NULL",
    signs: &[&[START, OPERATION]],
    ..Format::named("sqlserver")
};

const START: &str = "__$start_lsn";
const OPERATION: &str = "__$operation";
const MASK: &str = "__$update_mask";
/// The commit time, under its name in the export query and in `cdc.lsn_time_mapping`.
const TIMES: [&str; 2] = ["__$commit_time", "tran_end_time"];

fn read(frame: Frame, source: &SourceConfig, _: &Input) -> Result<(Changes, Faults)> {
    let codes = frame.require(source.op.as_deref().unwrap_or(OPERATION), "op")?.text()?;
    // Operation 3 is the row before an update. A change of a unique column comes as 1 and 2 instead.
    let keep: BooleanArray = codes.iter().map(|code| Some(code.map(str::trim_ascii) != Some("3"))).collect();
    let rows = frame.len();
    let frame = Changes::new(frame, vec![Op::Update; rows]).filter(&keep)?.frame;
    let mut faults = Faults::new();
    let ops =
        rows::operations(frame.require(source.op.as_deref().unwrap_or(OPERATION), "op")?, operation, &mut faults)?;
    faults.iter_mut().for_each(|(_, fault)| *fault = fault.clone().hint("`__$operation` must be 1 to 5"));
    let time = TIMES.into_iter().find(|name| frame.find(name).is_some());
    let (given, times) =
        rows::Defaults { position: &[], time, step: Step::removals_first }.read(&frame, &ops, source, &mut faults)?;
    let positions = if source.position.is_some() { given } else { positions(&frame, &ops, &mut faults)? };
    let mut changes = Changes { positions, times, ..Changes::new(frame, ops) };
    mark_unchanged_nulls(&mut changes)?;
    changes.frame.columns.retain(is_data);
    source.op.iter().for_each(|name| changes.frame.remove(name));
    Ok((changes, faults))
}

fn operation(code: &str) -> Option<Op> {
    match code.trim_ascii() {
        "1" => Some(Op::Delete),
        "2" => Some(Op::Insert),
        "4" | "5" => Some(Op::Update),
        _ => None,
    }
}

fn is_data(column: &Column) -> bool {
    !column.name.starts_with("__$") && !column.name.eq_ignore_ascii_case(TIMES[1])
}

/// The bytes of a binary value: hex with or without `0x`, or the base64 of `FOR JSON`.
fn bytes_of(text: &str, bytes: &mut Vec<u8>) -> Option<()> {
    use base64::Engine;
    let ([b'0', b'x' | b'X', digits @ ..] | digits) = text.trim_ascii().as_bytes();
    bytes.resize(digits.len() / 2, 0);
    hex::decode_to_slice(digits, bytes).ok().or_else(|| {
        bytes.clear();
        base64::prelude::BASE64_STANDARD.decode_vec(text, bytes).ok()
    })
}

fn positions(frame: &Frame, ops: &[Op], faults: &mut Faults) -> Result<StringArray> {
    let optional = |name| frame.find(name).map_or(Ok(StringArray::new_null(ops.len())), Column::text);
    let (starts, commands, sequences) =
        (frame.require(START, "format")?.text()?, optional("__$command_id")?, optional("__$seqval")?);
    // Two capture instances give one change twice. The copy with more columns comes last, and so wins.
    let width = frame.columns.iter().filter(|column| is_data(column)).count() as i64;
    let (mut positions, mut position, mut bytes) = (StringBuilder::new(), Position::default(), Vec::new());
    let mut lsn = |texts: &StringArray, row: usize, position: &mut Position| {
        let mut digits = [0; 20];
        bytes_of(texts.value(row), &mut bytes).and_then(|()| hex::encode_to_slice(&bytes, &mut digits).ok())?;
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
fn mark_unchanged_nulls(changes: &mut Changes) -> Result<()> {
    let columns = &mut changes.frame.columns;
    let Some(place) = columns.iter().position(|column| column.name.eq_ignore_ascii_case(MASK)) else { return Ok(()) };
    let (texts, width) = (columns[place].text()?, columns.iter().filter(|column| is_data(column)).count());
    let (bytes, mut masks, mut mask) = (width.div_ceil(8), Vec::new(), Vec::new());
    for text in &texts {
        match text.and_then(|text| bytes_of(text, &mut mask)) {
            None => masks.resize(masks.len() + bytes, u8::MAX),
            Some(())
                if mask.len() == bytes
                    && mask.first().is_some_and(|&high| u16::from(high) >> ((width - 1) % 8 + 1) == 0) =>
            {
                masks.extend(mask.iter().rev());
            }
            // The export has other columns than the capture instance, so no bit can be matched to one.
            Some(()) => return Ok(()),
        }
    }
    if columns[..place].iter().any(is_data) {
        return Ok(());
    }
    for (ordinal, column) in columns.iter_mut().filter(|column| is_data(column)).enumerate() {
        let unchanged = |row: usize| masks[row * bytes + ordinal / 8] >> (ordinal % 8) & 1 == 0;
        let unsent = |(row, op): (usize, &Op)| *op == Op::Update && column.array().is_null(row) && unchanged(row);
        let unsent: Vec<bool> = changes.ops.iter().enumerate().map(unsent).collect();
        column.unsent = unsent.contains(&true).then(|| unsent.into());
    }
    Ok(())
}
