//! One pass over a server, on a thread of its own, so that fetching overlaps with decoding.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::config::live::OnGap;
use crate::lake::Table;
use crate::source::{Body, Chunk, Input, Properties, Reader, bookmark};
use crate::{Error, Result};

const CHUNKS_AHEAD: usize = 2;
/// A gap is found for a group of tables, and each is then told of it under its own name.
const TABLE: &str = "{table}";

/// Tables that have read equally far, and so can share what is fetched.
pub struct Group<B> {
    pub bookmark: B,
    pub tables: Arc<[usize]>,
}

/// Where a pass puts what it reads.
pub struct Out {
    chunks: mpsc::SyncSender<Chunk>,
    /// Where bookmarks are kept.
    property: &'static str,
    outcome: Outcome,
}

#[derive(Default)]
struct Outcome {
    /// The properties that each table is to commit.
    properties: HashMap<usize, Properties>,
    stops: HashMap<usize, Error>,
    copy_reasons: HashMap<usize, String>,
    restarted: HashSet<usize>,
    notes: Vec<String>,
    has_more: bool,
}

struct Pass {
    chunks: mpsc::Receiver<Chunk>,
    thread: Option<JoinHandle<Result<Outcome>>>,
    outcome: Outcome,
}

/// Runs `read` from the bookmarks that the tables keep in `property`.
pub fn start<B: DeserializeOwned + Default + PartialEq + Send + 'static>(
    property: &'static str,
    raws: &[Option<&Table>],
    read: impl FnOnce(Vec<Group<B>>, &mut Out) -> Result<()> + Send + 'static,
) -> Result<Box<dyn Reader>> {
    let (sender, chunks) = mpsc::sync_channel(CHUNKS_AHEAD);
    let mut out = Out { chunks: sender, property, outcome: Outcome::default() };
    let mut groups: Vec<Group<B>> = Vec::new();
    for (place, raw) in raws.iter().enumerate().filter_map(|(place, raw)| Some((place, (*raw)?))) {
        match raw.property::<B>(property) {
            Ok(bookmark) => match groups.iter_mut().find(|group| group.bookmark == bookmark) {
                Some(group) => group.tables = group.tables.iter().copied().chain([place]).collect(),
                None => groups.push(Group { bookmark, tables: [place].into() }),
            },
            Err(error) => out.stop(place, error),
        }
    }
    let thread = std::thread::Builder::new().spawn(move || read(groups, &mut out).map(|()| out.outcome))?;
    Ok(Box::new(Pass { chunks, thread: Some(thread), outcome: Outcome::default() }))
}

impl Out {
    /// Waits while the decoders are behind. It fails once nobody is listening, which ends the pass.
    pub fn send(&self, input: Input, first_line: u64, body: Body, tables: &Arc<[usize]>) -> Result<()> {
        let chunk = Chunk { input: Arc::new(input), first_line, body, tables: tables.clone(), size: 0 };
        self.chunks.send(chunk).map_err(|_| Error::storage("the run has ended"))
    }

    /// Records how a group's reading ended: with a new bookmark, with none, or with what stops its tables.
    pub fn settle(&mut self, tables: &[usize], ended: Result<Option<impl Serialize>>) {
        for &table in tables {
            let bookmark = ended.as_ref().map_err(Error::clone);
            let kept = bookmark.and_then(|new| new.iter().try_for_each(|new| self.keep(table, self.property, new)));
            kept.unwrap_or_else(|error| self.stop(table, error));
        }
    }

    /// Has a table commit a property along with what it has read.
    pub fn keep(&mut self, table: usize, property: &'static str, value: impl Serialize) -> Result<()> {
        self.outcome.properties.entry(table).or_default().push(bookmark::property(property, &value)?);
        Ok(())
    }

    pub fn stop(&mut self, table: usize, error: Error) {
        self.outcome.stops.insert(table, error);
    }

    pub fn needs_copy(&mut self, table: usize, reason: String) {
        self.outcome.copy_reasons.insert(table, reason);
    }

    #[cfg(feature = "kafka")]
    pub fn leave_for_another_batch(&mut self) {
        self.outcome.has_more = true;
    }

    pub fn note(&mut self, note: String) {
        if !self.outcome.notes.contains(&note) {
            self.outcome.notes.push(note);
        }
    }

    /// Events were taken away before they were read.
    pub fn gap(&mut self, what: String, on_gap: OnGap) -> Result<()> {
        if on_gap == OnGap::Stop {
            let hint = format!("{}; or, to go on without them, run once with `on_gap = \"report\"`", resync_hint());
            return Err(Error::stopped(what).hint(hint));
        }
        self.note(what);
        Ok(())
    }

    /// The server counts from the start again. If this succeeds, the caller starts the bookmark over.
    pub fn restart(&mut self, what: String, on_gap: OnGap, tables: &[usize]) -> Result<()> {
        if on_gap != OnGap::Resync {
            return Err(was_reset(what));
        }
        self.outcome.restarted.extend(tables);
        self.note(what);
        Ok(())
    }
}

/// No bookmark into the log means anything any more.
pub fn was_reset(what: String) -> Error {
    Error::stopped(what).hint(resync_hint())
}

fn resync_hint() -> String {
    format!("take a fresh copy of the source with `silt resync --table {TABLE}`, which keeps history")
}

pub fn name_of(raw: &Table) -> String {
    raw.path_of("").rsplit('/').nth(1).unwrap_or_default().to_owned()
}

/// Puts a table's name into the hint of a gap.
pub fn naming(table: &str, error: Error) -> Error {
    match error.next_step().map(|hint| hint.replace(TABLE, table)) {
        Some(hint) => error.hint(hint),
        None => error,
    }
}

pub fn crashed() -> Error {
    Error::storage("the client of the server ended without an answer")
}

impl Reader for Pass {
    fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        if let Ok(chunk) = self.chunks.recv() {
            return Ok(Some(chunk));
        }
        if let Some(thread) = self.thread.take() {
            self.outcome = thread.join().map_err(|_| crashed())??;
        }
        Ok(None)
    }

    fn size(&self) -> u64 {
        0
    }

    fn bookmark(&mut self, table: usize) -> Result<Properties> {
        self.outcome.stops.remove(&table).map_or(Ok(()), Err)?;
        Ok(self.outcome.properties.remove(&table).unwrap_or_default())
    }

    fn has_more(&self) -> bool {
        self.outcome.has_more
    }

    fn needs_copy(&self, table: usize) -> Option<String> {
        self.outcome.copy_reasons.get(&table).cloned()
    }

    fn log_restarted(&self, table: usize) -> bool {
        self.outcome.restarted.contains(&table)
    }

    fn notes(&self) -> Vec<String> {
        self.outcome.notes.clone()
    }
}
