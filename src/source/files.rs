//! The files under a path, each read once by every table, or from where it was left if it has grown.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use super::input::{OpenInput, Reading};
use super::ledger::{self, Ledger, Mark, Owner};
use super::listing::{Listing, identity};
use super::tails::Tails;
use super::{Chunk, CutLine, Properties, Reader, Snapshot, changes, fabric, snapshots};
use crate::config::{Config, FormatName};
use crate::lake::store::{Entry, Store};
use crate::lake::{Table, sized};
use crate::{Error, Result};

/// On a store with slow requests, this many files are opened at once.
const OPEN_AHEAD: usize = 16;
const OPEN_AHEAD_BYTES_MAX: u64 = 32 << 20;
/// A backlog is committed in batches, each of which ends with the file that reaches one of these.
const BATCH_FILES: usize = sized(10_000, 40);
const BATCH_BYTES: u64 = 2 << 30;
/// Each batch looks through the whole listing, so a very long one is read in no more than this many.
const BATCHES_BY_FILES_MAX: usize = 4;

/// What one batch of files is told of the others.
#[derive(Default)]
pub struct Batching<'a> {
    /// The path of a file that is known to fail. Those before it are read.
    pub stop_before: Option<&'a str>,
    /// Where a listing that is too long for one batch waits for the next.
    pub listing: Option<&'a Mutex<Option<Listing>>>,
}

/// One file, for the tables that have read the same part of it.
pub struct Pass {
    pub file: Entry,
    /// How far it may have been read, under this path or another. It goes on from the first that fits its content.
    pub from: Vec<Mark>,
    /// The tables have read a file at this very path.
    pub is_known: bool,
    /// The path at which they read it, if it has moved from there.
    pub read_as: Option<String>,
    pub metadata: Option<Arc<fabric::Metadata>>,
    pub snapshot: Option<Arc<Snapshot>>,
    pub tables: Arc<[usize]>,
}

/// What there is to read.
#[derive(Default)]
pub struct Plan {
    pub passes: VecDeque<Pass>,
    pub stops: BTreeMap<usize, Error>,
    pub notes: BTreeSet<String>,
}

pub struct Files {
    store: Arc<dyn Store>,
    reading: Reading,
    ledgers: Vec<Option<Ledger>>,
    plan: Plan,
    open: VecDeque<(Pass, Result<OpenInput>)>,
    has_more: bool,
    size: u64,
    cut_lines: Vec<(CutLine, Arc<[usize]>)>,
}

impl Files {
    pub fn of_source(
        path: &str,
        config: &Config,
        reading: Reading,
        raws: &[Option<&Table>],
        batching: &Batching<'_>,
    ) -> Result<Self> {
        let (name, lists_all_every) = (reading.source.name.clone(), reading.source.list_all_every);
        if reading.source.has_whole_files() {
            let mut listing = Listing::of(path, config)?;
            listing.set_aside(snapshots::describes_export);
            let mut ledgers = ledgers(raws, Owner::Source(&name), listing.digest_with_markers())?;
            let (store, plan) = (listing.store.clone(), snapshots::plan(listing, &reading, &mut ledgers));
            return Ok(Self::new(store, reading, ledgers, plan));
        }
        let now_ms = raws.iter().flatten().next().map_or(0, |raw| raw.lake().now_ms());
        let tails = match (lists_all_every, raws) {
            (Some(age), [Some(raw)]) => ledger::tails_of(raw)?.filter(|tails| tails.is_younger_than(*age, now_ms)),
            _ => None,
        };
        let listing = batching.listing.and_then(|kept| kept.lock().unwrap_or_else(PoisonError::into_inner).take());
        let mut listing = listing.map_or_else(|| Listing::from_tails(path, config, tails.as_ref()), Ok)?;
        let is_landing_zone = reading.source.format == FormatName::Fabric;
        if is_landing_zone {
            listing.set_aside(fabric::is_unpublished);
        }
        // A full listing must be recorded even if it has nothing new, or every later one would be full too.
        let renews_tails = lists_all_every.is_some() && tails.is_none();
        let digest = if renews_tails { fastrand::u64(..) } else { listing.digest() };
        let mut ledgers = ledgers(raws, Owner::Source(&name), digest)?;
        if tails.is_none() {
            ledgers.iter_mut().flatten().for_each(|ledger| changes::sweep_if_due(ledger, &listing.files));
        }
        let next_tails = lists_all_every.and_then(|_| Tails::after(&listing.files, tails.as_ref(), now_ms));
        let (store, mut plan) = (listing.store.clone(), changes::plan(&listing, &ledgers));
        let (end, is_full) = end_of_batch(&plan, listing.files.len(), batching.stop_before);
        for ledger in ledgers.iter_mut().flatten() {
            if end < plan.passes.len() { ledger.look_again() } else { ledger.set_tails(next_tails.clone()) }
        }
        plan.passes.truncate(end);
        if is_landing_zone {
            fabric::describe(&mut plan, store.as_ref())?;
        }
        if let Some(kept) = batching.listing.filter(|_| is_full) {
            *kept.lock().unwrap_or_else(PoisonError::into_inner) = Some(listing);
        }
        Ok(Self { has_more: is_full, ..Self::new(store, reading, ledgers, plan) })
    }

    /// A table's `initial` export, or the copy of a resync.
    pub fn of_export(mut listing: Listing, reading: Reading, raws: &[Option<&Table>]) -> Result<Self> {
        listing.set_aside(snapshots::describes_export);
        let ledgers = ledgers(raws, Owner::Table, listing.digest())?;
        let plan = changes::plan(&listing, &ledgers);
        Ok(Self::new(listing.store, reading, ledgers, plan))
    }

    fn new(store: Arc<dyn Store>, reading: Reading, ledgers: Vec<Option<Ledger>>, plan: Plan) -> Self {
        let size = plan.passes.iter().map(|pass| pass.file.size).sum();
        Self { store, reading, ledgers, plan, open: VecDeque::new(), has_more: false, size, cut_lines: Vec::new() }
    }

    fn open_more(&mut self) {
        let (mut bytes, at_most) = (0, if self.store.is_remote() { OPEN_AHEAD } else { 1 });
        let small = self.plan.passes.iter().take(at_most).take_while(|pass| {
            bytes += pass.file.size;
            bytes <= OPEN_AHEAD_BYTES_MAX
        });
        let count = small.count().max(1).min(self.plan.passes.len());
        let passes: Vec<Pass> = self.plan.passes.drain(..count).collect();
        let open = |pass: &Pass| OpenInput::file(&self.store, pass, &self.reading);
        // Plain threads, because the caller holds a lock that Rayon's other tasks wait for.
        let inputs: Vec<Result<OpenInput>> = match &passes[..] {
            [only] => vec![open(only)],
            _ => std::thread::scope(|scope| {
                let threads: Vec<_> = passes.iter().map(|pass| scope.spawn(|| open(pass))).collect();
                threads
                    .into_iter()
                    .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                    .collect()
            }),
        };
        self.open.extend(passes.into_iter().zip(inputs));
    }

    fn finish(&mut self, pass: Pass, input: &OpenInput) {
        // A snapshot's files were entered when it was planned.
        if pass.snapshot.is_none() {
            let mark = Mark { identity: identity(&pass.file), ..input.mark() };
            for &table in pass.tables.iter() {
                if let Some(Some(ledger)) = self.ledgers.get_mut(table) {
                    changes::enter(ledger, &pass.file, mark, &self.reading);
                }
            }
        }
        let waits = |place| format!("{place} is not a whole record yet, and waits for the rest");
        self.plan.notes.extend(input.unfinished().map(waits));
        let path = pass.read_as.unwrap_or(pass.file.path);
        self.cut_lines.extend(input.cut_line().map(|line| (CutLine { path, line }, pass.tables)));
    }
}

fn ledgers(raws: &[Option<&Table>], owner: Owner<'_>, listing: u64) -> Result<Vec<Option<Ledger>>> {
    raws.iter().map(|raw| Ok(raw.map(|raw| Ledger::unless_read(raw, owner, listing)).transpose()?.flatten())).collect()
}

/// How many passes are in this batch, and whether it ends because it is full.
fn end_of_batch(plan: &Plan, listed: usize, stop_before: Option<&str>) -> (usize, bool) {
    let mut bytes = 0;
    for (place, pass) in plan.passes.iter().enumerate() {
        let is_full = place >= BATCH_FILES.max(listed / BATCHES_BY_FILES_MAX) || bytes >= BATCH_BYTES;
        // Tables with different bookmarks each have a pass over one file, and should end at the same one.
        if (is_full && plan.passes[place - 1].file.path != pass.file.path) || stop_before == Some(&pass.file.path) {
            return (place, is_full);
        }
        bytes += pass.file.size;
    }
    (plan.passes.len(), false)
}

impl Reader for Files {
    fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        loop {
            if self.open.is_empty() {
                self.open_more();
            }
            let Some((pass, input)) = self.open.front_mut() else { return Ok(None) };
            if let Some(chunk) = input.as_mut().map_err(|error| error.clone())?.next_chunk(&pass.tables)? {
                return Ok(Some(chunk));
            }
            if let Some((pass, Ok(input))) = self.open.pop_front() {
                self.finish(pass, &input);
            }
        }
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn bookmark(&mut self, table: usize) -> Result<Properties> {
        self.ledgers.get_mut(table).and_then(Option::take).map_or(Ok(Vec::new()), Ledger::save)
    }

    fn has_more(&self) -> bool {
        self.has_more
    }

    fn current_file(&self) -> Option<&str> {
        self.open.front().map(|(pass, _)| pass.file.path.as_str())
    }

    fn stops(&self, table: usize) -> Option<Error> {
        self.plan.stops.get(&table).cloned()
    }

    fn cut_lines(&self, table: usize) -> Vec<CutLine> {
        self.cut_lines.iter().filter(|(_, tables)| tables.contains(&table)).map(|(line, _)| line.clone()).collect()
    }

    fn notes(&self) -> Vec<String> {
        self.plan.notes.iter().cloned().collect()
    }
}
