//! Feeds that are flat rows with well-known columns. `op`, `position` and `time` replace those.

use super::Format;
use super::rows::{self, Defaults};
use crate::change::Op;
use crate::change::position::Step;
use crate::config::{FormatName, SourceConfig};
use crate::format::{Changes, Context, Faults, Frame, Mark};
use crate::source::Input;
use crate::{Error, Result};

pub const FABRIC: Format = Format { flat: Some(fabric), signs: &[&[ROW_MARKER]], ..Format::named(FormatName::Fabric) };
pub const DELTA_CDF: Format =
    Format { flat: Some(delta_cdf), signs: &[&[CHANGE_TYPE]], ..Format::named(FormatName::DeltaCdf) };
pub const FIVETRAN: Format = Format {
    flat: Some(fivetran),
    signs: &[&[SYNCED]],
    blind_spots: &[blind_spot!("Fivetran marks no row as deleted if its connector cannot see deletes")],
    ..Format::named(FormatName::Fivetran)
};
pub const SNOWFLAKE: Format =
    Format { flat: Some(snowflake), signs: &[&[ACTION]], ..Format::named(FormatName::Snowflake) };

const ROW_MARKER: &str = "__rowMarker__";
const CHANGE_TYPE: &str = "_change_type";
const SYNCED: &str = "_fivetran_synced";
const ACTION: &str = "METADATA$ACTION";

/// Reads operations with `own` unless `op` names a column, and drops the columns that `is_own` picks.
pub fn read(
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
    let mut changes = defaults.read(frame, ops, source, &mut faults)?;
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
