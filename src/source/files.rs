//! The files under a path, each read once by every table, or from where it was left if it has grown.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::input::{OpenInput, Reading};
use super::ledger::{Ledger, Mark};
use super::listing::{Listing, identity};
use super::{Chunk, Reader};
use crate::Result;
use crate::lake::store::{Entry, Store};
use crate::lake::{Draft, Table};

/// On a store with slow requests, this many files are opened at once.
const OPEN_AHEAD: usize = 16;
const OPEN_AHEAD_BYTES_MAX: u64 = 32 << 20;

/// One file, for the tables that have read the same part of it.
struct Pass {
    file: Entry,
    from: Option<Mark>,
    tables: Arc<[usize]>,
}

pub struct Files {
    store: Arc<dyn Store>,
    reading: Reading,
    ledgers: Vec<Option<Ledger>>,
    waiting: VecDeque<Pass>,
    open: VecDeque<(Pass, OpenInput)>,
    size: u64,
    notes: Vec<String>,
}

impl Files {
    /// `raws` has a place for each table, which is empty if the table does not read these files.
    pub fn new(
        mut listing: Listing,
        reading: Reading,
        property: &'static str,
        raws: &[Option<&Table>],
    ) -> Result<Self> {
        let digest = listing.digest();
        let ledger =
            |raw: &Option<&Table>| Ok(raw.map(|raw| Ledger::unless_read(raw, property, digest)).transpose()?.flatten());
        let ledgers = raws.iter().map(ledger).collect::<Result<Vec<_>>>()?;
        // A whole table that is packed once it has been read must not be applied again, over later ones.
        let mark_of = |ledger: &Ledger, path: &str| {
            let unpacked = path.strip_suffix(".gz").or(path.strip_suffix(".zst"));
            ledger.get(path).or_else(|| ledger.get(unpacked.filter(|_| reading.source.has_whole_files())?))
        };
        let behind = |file: &Entry| {
            let marks = ledgers
                .iter()
                .enumerate()
                .filter_map(|(table, ledger)| Some((table, mark_of(ledger.as_ref()?, &file.path))));
            marks.filter(|(_, mark)| mark.is_none_or(|mark| mark.identity != identity(file))).collect::<Vec<_>>()
        };
        listing.files.retain(|file| !behind(file).is_empty());
        listing.sort();
        let mut waiting = VecDeque::new();
        for file in listing.files {
            let mut by_mark: BTreeMap<Option<Mark>, Vec<usize>> = BTreeMap::new();
            behind(&file).into_iter().for_each(|(table, mark)| by_mark.entry(mark).or_default().push(table));
            waiting.extend(by_mark.into_iter().map(|(from, tables)| Pass {
                file: file.clone(),
                from,
                tables: tables.into(),
            }));
        }
        let size = waiting.iter().map(|pass| pass.file.size).sum();
        Ok(Self { store: listing.store, reading, ledgers, waiting, open: VecDeque::new(), size, notes: Vec::new() })
    }

    fn open_more(&mut self) -> Result<()> {
        let (mut bytes, at_most) = (0, if self.store.is_remote() { OPEN_AHEAD } else { 1 });
        let small = self.waiting.iter().take(at_most).take_while(|pass| {
            bytes += pass.file.size;
            bytes <= OPEN_AHEAD_BYTES_MAX
        });
        let count = small.count().max(1).min(self.waiting.len());
        let passes: Vec<Pass> = self.waiting.drain(..count).collect();
        let open = |pass: &Pass| OpenInput::file(&self.store, &pass.file, pass.from, &self.reading);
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
            let mark = Mark { identity: identity(&pass.file), ..input.mark() };
            for &table in pass.tables.iter() {
                if let Some(Some(ledger)) = self.ledgers.get_mut(table) {
                    ledger.set(&pass.file.path, mark);
                }
            }
            self.notes.extend(
                input.unfinished().map(|place| format!("{place} is not a whole record yet, and waits for the rest")),
            );
            self.open.pop_front();
        }
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn bookmark(&mut self, table: usize, raw: &mut Draft) -> Result<bool> {
        self.ledgers.get_mut(table).and_then(Option::take).map_or(Ok(false), |ledger| ledger.save(raw))
    }

    fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }
}
