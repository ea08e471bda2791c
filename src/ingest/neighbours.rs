//! What an event takes from the events around it: its transaction, or the other half of its update.

use std::collections::HashSet;

use arrow::array::{Array, BooleanArray, StringBuilder};
use xxhash_rust::xxh3::xxh3_128;

use crate::Result;
use crate::change::position::{self, Phase, Position, Step};
use crate::config::{SourceConfig, TableConfig};
use crate::format::{Changes, Context, Mark};
use crate::ingest::prepare::long_positions;
use crate::raw::FeedMemory;
use crate::source::Input;

pub type Keys = HashSet<u128, foldhash::fast::RandomState>;

/// Completes changes from those that came before them. It is called in the order of ingest.
pub fn complete(
    changes: &mut Changes,
    memory: &mut FeedMemory,
    input: &Input,
    _table: &TableConfig,
    _source: &SourceConfig,
) -> Result<()> {
    match &changes.context {
        Context::Transaction(open) => {
            memory.open_transaction.clone_from(open);
            Ok(())
        }
        _ => join_transaction(changes, memory.open_transaction.as_deref(), input),
    }
}

/// Each row's key and position, less the step, as one hash.
pub fn identities(changes: &Changes, key: &[String]) -> Result<Vec<u128>> {
    let parts =
        key.iter().filter_map(|name| changes.frame.find(name)).map(|part| part.text()).collect::<Result<Vec<_>>>()?;
    let mut bytes = Vec::new();
    let identity = |(row, position): (usize, Option<&str>)| {
        bytes.clear();
        bytes.extend(position::stem(position.unwrap_or_default()).bytes());
        for part in &parts {
            // No text holds these bytes.
            bytes.push(if part.is_valid(row) { 0xff } else { 0xfe });
            bytes.extend(if part.is_valid(row) { part.value(row) } else { "" }.bytes());
        }
        xxh3_128(&bytes)
    };
    Ok(changes.positions.iter().enumerate().map(identity).collect())
}

/// An old image whose new one is in another chunk stays a delete, which the new one then outranks.
pub fn drop_old_images(changes: &mut Changes, key: &[String]) -> Result<()> {
    if !changes.marks.contains(&Mark::MayBeOldImage) {
        return Ok(());
    }
    let marks = std::mem::replace(&mut changes.marks, vec![Mark::None; changes.ops.len()]);
    let in_one_export = matches!(changes.context, Context::Export(_));
    if key.is_empty() || (changes.positions.null_count() > 0 && !in_one_export) {
        return Ok(());
    }
    let rows = || marks.iter().map(|mark| *mark == Mark::MayBeOldImage);
    let identities = identities(changes, key)?;
    let written: Keys = rows().zip(&identities).filter(|(is_old, _)| !is_old).map(|(_, identity)| *identity).collect();
    let keep: BooleanArray =
        rows().zip(&identities).map(|(is_old, identity)| Some(!is_old || !written.contains(identity))).collect();
    *changes = changes.filter(&keep)?;
    Ok(())
}

/// Puts the commit LSN of the transaction that is `open` in front of the positions that wait for it.
fn join_transaction(changes: &mut Changes, open: Option<&str>, input: &Input) -> Result<()> {
    let Some(first) = changes.marks.iter().position(|mark| *mark == Mark::InOpenTransaction) else { return Ok(()) };
    let place = |row: usize| format!("{}:{}", input.name, changes.frame.lines[row]);
    let stray = |row| Context::no_transaction().at(place(row));
    let commit = open.ok_or_else(|| stray(first))?;
    let (mut positions, mut position) = (StringBuilder::new(), Position::default());
    let end = position.begin(Phase::Stream).runs(commit).finish(Step::Change).to_owned();
    for (row, (given, mark)) in changes.positions.iter().zip(&mut changes.marks).enumerate() {
        match given.filter(|_| *mark == Mark::InOpenTransaction) {
            // A change lies before its commit, so this one is of a later transaction.
            Some(own) if *own > *end => return Err(stray(row)),
            Some(own) => positions.append_value(position.begin(Phase::Stream).runs(commit).finish_with(own)),
            None => positions.append_option(given),
        }
        *mark = Mark::None;
    }
    changes.positions = positions.finish();
    long_positions(&changes.positions).next().map_or(Ok(()), |(row, fault)| Err(fault.at(place(row))))
}
