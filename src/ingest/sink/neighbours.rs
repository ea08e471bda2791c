//! What an event takes from the events around it: its export, its transaction, or the other half of its update.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, BooleanArray, Int64Array, StringArray, StringBuilder};
use xxhash_rust::xxh3::xxh3_128;

use crate::change::Op;
use crate::change::position::{self, Phase, Position, Step};
use crate::format::{Changes, Context, Faults, Mark};
use crate::ingest::prepare::{Prepared, long_positions};
use crate::source::Input;
use crate::{Error, Result};

type Keys = HashSet<u128, foldhash::fast::RandomState>;

/// The export that is being read. All of its events are at the place of its first in the order of ingest.
pub struct Export {
    pub context: Context,
    input: Arc<Input>,
    position: String,
    keys: Keys,
    latest_time: Option<i64>,
}

impl Export {
    pub fn new(context: &Context, input: &Arc<Input>, arrival: i64) -> Self {
        let position = Position::default().begin(Phase::Stream).integer(arrival).finish(Step::Snapshot).to_owned();
        Self { context: context.clone(), input: input.clone(), position, keys: Keys::default(), latest_time: None }
    }

    pub fn take_in(&mut self, Prepared { changes, keys, .. }: &mut Prepared) -> Result<()> {
        if let Some(row) = keys.iter().position(|&key| !self.keys.insert(key)) {
            return Err(repeated_key().at(format!("{}:{}", self.input.name, changes.frame.lines[row])));
        }
        let [read, removal, change] =
            [Step::Snapshot, Step::Removal, Step::Change].map(|step| position::with_step(&self.position, step));
        changes.positions =
            StringArray::from_iter_values(changes.ops.iter().map(|&op| match Step::removals_first(op) {
                Step::Snapshot => &read,
                Step::Removal => &removal,
                Step::Change => &change,
            }));
        self.latest_time = self.latest_time.max(arrow::compute::max(&changes.times));
        Ok(())
    }

    /// The keyless event that deletes what a whole table lacked.
    pub fn cut(self) -> Option<(Changes, Arc<Input>)> {
        let frame = crate::format::Frame { columns: Vec::new(), lines: vec![0] };
        let (positions, times) = (vec![self.position].into(), Int64Array::from(vec![self.latest_time]));
        let cut = Changes { positions, times, ..Changes::new(frame, vec![Op::Truncate]) };
        matches!(self.context, Context::WholeTable(_)).then_some((cut, self.input))
    }
}

fn repeated_key() -> Error {
    Error::input("the key is in this file twice").hint("mend the export, or name more columns in `key`")
}

/// Each row's key and position, less the step, as one hash.
fn identities(changes: &Changes, key: &[String]) -> Result<Vec<u128>> {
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

/// In a whole table, the keys that these rows have, and the rows that repeat one.
pub fn distinct_keys(changes: &Changes, key: &[String]) -> Result<(Vec<u128>, Faults)> {
    let (mut keys, mut repeats) = (Vec::new(), Faults::new());
    if matches!(changes.context, Context::WholeTable(_)) && !key.is_empty() {
        // A stray line of text must not pass for a header with no rows, and so empty the table.
        if let Some(name) =
            key.iter().find(|name| changes.frame.find(name).is_none() && !changes.frame.columns.is_empty())
        {
            return Err(Error::stopped(format!("the file has no column `{name}`, which `key` names"))
                .hint("mend it, or move it out of `path`"));
        }
        let mut seen = Keys::with_capacity_and_hasher(changes.len(), Default::default());
        for (row, key) in identities(changes, key)?.into_iter().enumerate() {
            if seen.insert(key) { keys.push(key) } else { repeats.push((row, repeated_key())) }
        }
    }
    Ok((keys, repeats))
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
pub fn join_transaction(changes: &mut Changes, open: Option<&str>, input: &Input) -> Result<()> {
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
