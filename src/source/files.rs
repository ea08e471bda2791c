//! The files under a path, each read once by every table, or from where it was left if it has grown.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::input::{OpenInput, Reading};
use super::ledger::{self, Ledger, Mark};
use super::listing::{Listing, identity};
use super::{Chunk, CutLine, Reader, Snapshot, changes, fabric, snapshots};
use crate::config::FormatName;
use crate::lake::store::{Entry, Store};
use crate::lake::{Draft, Table};
use crate::{Error, Result};

/// On a store with slow requests, this many files are opened at once.
const OPEN_AHEAD: usize = 16;
const OPEN_AHEAD_BYTES_MAX: u64 = 32 << 20;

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
    open: VecDeque<(Pass, OpenInput)>,
    size: u64,
    cut_lines: Vec<(CutLine, Arc<[usize]>)>,
}

impl Files {
    /// `raws` has a place for each table, which is empty if the table does not read these files.
    pub fn new(
        mut listing: Listing,
        reading: Reading,
        property: &'static str,
        raws: &[Option<&Table>],
    ) -> Result<Self> {
        let is_export = property == ledger::INITIAL;
        let are_snapshots = reading.source.has_whole_files() && !is_export;
        if are_snapshots || is_export {
            listing.set_aside(snapshots::describes_export);
        }
        let is_landing_zone = reading.source.format == FormatName::Fabric && !is_export;
        if is_landing_zone {
            listing.set_aside(fabric::is_unpublished);
        }
        let digest = if are_snapshots { listing.digest_with_markers() } else { listing.digest() };
        let ledger =
            |raw: &Option<&Table>| Ok(raw.map(|raw| Ledger::unless_read(raw, property, digest)).transpose()?.flatten());
        let mut ledgers = raws.iter().map(ledger).collect::<Result<Vec<_>>>()?;
        let store = listing.store.clone();
        let mut plan = match are_snapshots {
            true => snapshots::plan(listing, &reading, &mut ledgers),
            false => changes::plan(listing, &ledgers),
        };
        if is_landing_zone {
            fabric::describe(&mut plan, store.as_ref())?;
        }
        let size = plan.passes.iter().map(|pass| pass.file.size).sum();
        Ok(Self { store, reading, ledgers, plan, open: VecDeque::new(), size, cut_lines: Vec::new() })
    }

    fn open_more(&mut self) -> Result<()> {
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
        for (pass, input) in passes.into_iter().zip(inputs) {
            self.open.push_back((pass, input?));
        }
        Ok(())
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

impl Reader for Files {
    fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        loop {
            if self.open.is_empty() {
                self.open_more()?;
            }
            let Some((pass, input)) = self.open.front_mut() else { return Ok(None) };
            if let Some(chunk) = input.next_chunk(&pass.tables)? {
                return Ok(Some(chunk));
            }
            if let Some((pass, input)) = self.open.pop_front() {
                self.finish(pass, &input);
            }
        }
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn bookmark(&mut self, table: usize, raw: &mut Draft) -> Result<bool> {
        self.ledgers.get_mut(table).and_then(Option::take).map_or(Ok(false), |ledger| ledger.save(raw))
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
