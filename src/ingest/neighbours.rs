//! What an event takes from the events around it, such as its transaction or the other half of its update.

mod clocks;
mod dynamodb;
mod loads;
mod repeated_hour;
mod shared_position;
mod spelling;
mod tombstones;

use std::collections::HashSet;

use arrow::array::{Array, BooleanArray, StringArray, StringBuilder};
use xxhash_rust::xxh3::xxh3_128;

use crate::change::position::{self, Phase, Position, Step};
use crate::config::{SourceConfig, TableConfig};
use crate::format::{Changes, Context, Mark};
use crate::ingest::prepare::long_positions;
use crate::lake::Table;
use crate::raw::FeedMemory;
use crate::source::Input;
use crate::{Error, Result};

type Keys = HashSet<u128, foldhash::fast::RandomState>;

/// Where some changes have come from, and the table that they are for.
pub struct Scene<'a> {
    pub input: &'a Input,
    pub table: &'a TableConfig,
    pub source: &'a SourceConfig,
    /// As the config or the feed spells it, once it is known.
    pub key: Option<&'a [String]>,
    /// As it was when the run began.
    pub raw: &'a Table,
    /// The place of the first of the changes in the order of ingest.
    pub next_arrival: i64,
}

impl Scene<'_> {
    fn stored_key(&self, changes: &Changes) -> Vec<String> {
        self.key.or(changes.key.as_deref()).into_iter().flatten().map(|name| self.table.stored_name(name)).collect()
    }

    fn at_line(&self, line: u64, error: Error) -> Error {
        error.at(format!("{}:{line}", self.input.name))
    }
}

/// Completes changes from those that came before them. It is called in the order of ingest.
pub fn complete(changes: &mut Changes, memory: &mut FeedMemory, scene: &Scene<'_>) -> Result<()> {
    match &changes.context {
        Context::Transaction(open) => memory.open_transaction.clone_from(open),
        Context::Export(_) => loads::place_unload(changes, &mut memory.unloads, scene),
        _ => {}
    }
    tombstones::settle(changes, memory, scene)?;
    spelling::unify_keys(changes, &mut memory.spellings, scene)?;
    // What concerns full copies is for later steps, and every other mark ends here.
    let ends_here = |mark: &Mark| !matches!(mark, Mark::None | Mark::SnapshotRow(_) | Mark::FollowsSnapshot);
    if changes.marks.iter().any(ends_here) {
        join_transaction(changes, memory.open_transaction.as_deref(), scene)?;
        shared_position::place(changes, &mut memory.transactions, scene)?;
        clocks::follow_wall_clock(changes, &mut memory.wall_clock);
        clocks::follow_commits(changes, &mut memory.highest_commit);
        dynamodb::observe(changes, &mut memory.dynamodb);
        loads::place_messages(changes, &mut memory.loads, scene)?;
        changes.marks.iter_mut().filter(|mark| ends_here(mark)).for_each(|mark| *mark = Mark::None);
    }
    repeated_hour::settle(changes, &mut memory.repeated_hour, scene)
}

/// Fails if the run's input has left a question open. Otherwise makes the memory fit to be stored.
pub fn end_run(memory: &mut FeedMemory, table: &TableConfig, source: &SourceConfig) -> Result<()> {
    memory.unexplained_tombstone.take().map_or(Ok(()), Err)?;
    memory.repeated_hour.as_mut().map_or(Ok(()), repeated_hour::end_run)?;
    memory.dynamodb.as_ref().map_or(Ok(()), |times| dynamodb::check(times, &source.epochs))?;
    shared_position::abridge(&mut memory.transactions, table);
    memory.unloads.iter_mut().for_each(|unload| unload.parts.append(&mut unload.new_parts));
    Ok(())
}

/// Hashes the keys of some changes.
struct KeyHasher {
    parts: Vec<StringArray>,
    bytes: Vec<u8>,
}

impl KeyHasher {
    fn of(changes: &Changes, key: &[String]) -> Result<Self> {
        let parts = key.iter().filter_map(|name| changes.frame.find(name)).map(|part| part.text());
        Ok(Self { parts: parts.collect::<Result<_>>()?, bytes: Vec::new() })
    }

    fn hash(&mut self, row: usize, salt: &str) -> u128 {
        self.bytes.clear();
        self.bytes.extend(salt.bytes());
        for part in &self.parts {
            // No text holds these bytes.
            self.bytes.push(if part.is_valid(row) { 0xff } else { 0xfe });
            self.bytes.extend(if part.is_valid(row) { part.value(row) } else { "" }.bytes());
        }
        xxh3_128(&self.bytes)
    }
}

/// Each row's key and position, less the step, as one hash.
fn identities(changes: &Changes, key: &[String]) -> Result<Vec<u128>> {
    let mut keys = KeyHasher::of(changes, key)?;
    let identity =
        |(row, position): (usize, Option<&str>)| keys.hash(row, position::stem(position.unwrap_or_default()));
    Ok(changes.positions.iter().enumerate().map(identity).collect())
}

/// An old image whose new one is in another chunk stays a delete, which the new one then outranks.
pub fn drop_old_images(changes: &mut Changes, key: &[String]) -> Result<()> {
    let is_old = |mark: &Mark| matches!(mark, Mark::MayBeOldImage | Mark::OldImage);
    if !changes.marks.iter().any(is_old) {
        return Ok(());
    }
    let in_one_export = matches!(changes.context, Context::Export(_));
    let keep: BooleanArray = if key.is_empty() || (changes.positions.null_count() > 0 && !in_one_export) {
        changes.marks.iter().map(|mark| Some(*mark != Mark::OldImage)).collect()
    } else {
        let identities = identities(changes, key)?;
        let rows = || changes.marks.iter().map(is_old).zip(&identities);
        let written: Keys = rows().filter(|(is_old, _)| !is_old).map(|(_, identity)| *identity).collect();
        rows().map(|(is_old, identity)| Some(!is_old || !written.contains(identity))).collect()
    };
    *changes = changes.filter(&keep)?;
    Ok(())
}

/// Gives some rows other positions, or with `None` their place in the order of ingest.
fn reposition(changes: &mut Changes, mut moves: Vec<(usize, Option<String>)>) {
    if moves.is_empty() {
        return;
    }
    moves.sort_by_key(|(row, _)| *row);
    let (mut moves, mut positions) = (moves.iter().peekable(), StringBuilder::new());
    for (row, given) in changes.positions.iter().enumerate() {
        positions.append_option(moves.next_if(|(moved, _)| *moved == row).map_or(given, |(_, new)| new.as_deref()));
    }
    changes.positions = positions.finish();
}

/// A position just above `floor`. Those that are put above the same one keep their own order.
fn above(floor: &str, own: &str) -> String {
    format!("{}{}", position::stem(floor), own.get(2..).unwrap_or_default())
}

/// Puts the commit LSN of the transaction that is `open` in front of the positions that wait for it.
fn join_transaction(changes: &mut Changes, open: Option<&str>, scene: &Scene<'_>) -> Result<()> {
    let Some(first) = changes.marks.iter().position(|mark| *mark == Mark::InOpenTransaction) else { return Ok(()) };
    let at_row = |row: usize, error| scene.at_line(changes.frame.lines[row], error);
    let commit = open.ok_or_else(|| at_row(first, Context::no_transaction()))?;
    let (mut positions, mut position) = (StringBuilder::new(), Position::default());
    let end = position.begin(Phase::Stream).runs(commit).finish(Step::Change).to_owned();
    for (row, (given, mark)) in changes.positions.iter().zip(&changes.marks).enumerate() {
        match given.filter(|_| *mark == Mark::InOpenTransaction) {
            // A change lies before its commit, so this one is of a later transaction.
            Some(own) if *own > *end => return Err(at_row(row, Context::no_transaction())),
            Some(own) => positions.append_value(position.begin(Phase::Stream).runs(commit).finish_with(own)),
            None => positions.append_option(given),
        }
    }
    changes.positions = positions.finish();
    long_positions(&changes.positions).next().map_or(Ok(()), |(row, fault)| Err(at_row(row, fault)))
}
