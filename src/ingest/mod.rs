//! Source → format → masking → raw.
//!
//! Input is read in waves. The chunks of a wave are decoded on all cores, taken in by their tables
//! in order, and written while the next wave is decoded. Each table that had events then commits once, with its
//! bookmark, or not at all.

mod amend;
mod columns;
pub mod comparable;
pub mod erased;
mod fit;
mod intake;
mod neighbours;
mod piece;
mod prepare;
mod presence;
mod pump;
pub mod quarantine;
mod reshape;
mod search;
mod sink;
mod snapshot;
mod wave;

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;

pub use self::intake::{Intake, Outcome, Reached};
use self::pump::Readers;
use self::quarantine::Quarantine;
pub use self::reshape::reshape;
pub use self::search::Search;
pub use self::sink::Sink;
use crate::Result;
use crate::config::{Config, SourceConfig};
use crate::format::Format;
use crate::lake::{Lake, Table};
use crate::raw::Floor;
use crate::source::{self, Batching, Listing, Reader, Reading};

/// One batch of one source, for some of its tables.
pub struct Ingest<'a> {
    config: &'a Config,
    source: &'a SourceConfig,
    lake: &'a Lake,
    /// A table that has failed keeps its place.
    intakes: Vec<Intake<'a>>,
    show_progress: bool,
    quarantine: Quarantine,
    summary: Summary,
}

/// What a run saw besides its tables' events.
#[derive(Default)]
pub struct Summary {
    /// Events for source tables that no table takes.
    pub unrouted: BTreeMap<String, u64>,
    pub notes: Vec<String>,
    /// Bad records that were quarantined.
    pub rejected: u64,
    pub search: Option<Search>,
    /// Input was left for another batch.
    pub has_more: bool,
}

/// A raw table after a run.
#[derive(Clone)]
pub struct Ingested {
    pub raw: Table,
    pub events: u64,
    /// It did not exist before.
    pub is_new: bool,
}

/// How a pass over a reader makes sense of its chunks.
#[derive(Clone, Copy)]
struct Feed<'a> {
    format: &'a Format,
    source: &'a SourceConfig,
    role: &'a Role,
}

/// What the rows of a pass are to their table.
#[derive(PartialEq)]
enum Role {
    Changes,
    /// Its `initial` export, which every change outranks.
    Initial,
    Resync(Floor),
}

impl<'a> Ingest<'a> {
    pub fn new(
        config: &'a Config,
        source: &'a SourceConfig,
        lake: &'a Lake,
        intakes: Vec<Intake<'a>>,
        search: Option<Search>,
        show_progress: bool,
    ) -> Self {
        let (quarantine, summary) = (Quarantine::new(config, source), Summary { search, ..Summary::default() });
        Self { config, source, lake, intakes, show_progress, quarantine, summary }
    }

    /// What a reader must know to cut this source's text into records.
    pub fn reading(&self) -> Result<Reading> {
        let keys = self.intakes.iter().flat_map(|intake| intake.table.key.iter().flatten());
        let named = self.source.op.iter().chain(&self.source.time).chain(self.source.position.iter().flatten());
        let known_columns = keys.chain(named).cloned().collect::<indexmap::IndexSet<_>>().into_iter().collect();
        Ok(Reading { source: self.source.clone(), expects_json: Format::of(self.source).expects_json(), known_columns })
    }

    /// Reads what is new in the source, and in the `initial` export of each table that is open.
    pub fn read_source(&mut self, batching: &Batching<'_>) -> Result<()> {
        // A live table's types serve the JSON of its log, and a snapshot is compared with what came before it. Other
        // exports come last, so that they take the feed's key and types.
        let comes_first = |&place: &usize| {
            let initial = self.intakes[place].table.initial.as_deref();
            self.source.has_whole_files() || initial.is_some_and(source::live::names_table)
        };
        let (first, last): (Vec<usize>, _) = (0..self.intakes.len()).partition(comes_first);
        self.read_exports_of(first);
        let readers = self.by_bookmark();
        let views: Vec<Table> = readers.iter().map(|readers| self.view_for(readers)).collect();
        let views: Vec<Option<&Table>> = views.iter().map(Some).collect();
        if let Some(mut reader) = source::open(self.config, self.reading()?, &views, batching)? {
            self.pump(reader.as_mut(), self.changes_feed(), &readers)?;
        }
        self.read_exports_of(last);
        Ok(())
    }

    /// Tables that have read equally far are one reader to the source. A polled database is also asked about each
    /// table's own columns and triggers, so there each is by itself.
    fn by_bookmark(&self) -> Vec<Readers> {
        let mut groups = indexmap::IndexMap::<(u64, usize), Readers>::new();
        let is_polled = source::live::is_polled(self.source);
        for (place, intake) in self.intakes.iter().enumerate().filter(|(_, intake)| !intake.has_failed()) {
            let apart = if is_polled { place + 1 } else { 0 };
            groups.entry((intake.bookmark.id(), apart)).or_default().tables.push(place);
        }
        if let Some(search) = &self.summary.search {
            groups.entry((search.bookmark.id(), 0)).or_default().has_search = true;
        }
        groups.into_values().collect()
    }

    /// A table in which the source finds these readers' bookmark.
    fn view_for(&self, readers: &Readers) -> Table {
        let first = readers.tables.first().map(|&place| &self.intakes[place]);
        let bookmark = first.map(|intake| &intake.bookmark).or(self.summary.search.as_ref().map(|own| &own.bookmark));
        let raw = first.and_then(Intake::sink).map_or_else(|| self.lake.no_table(), |sink| sink.raw().clone());
        bookmark.map_or(raw.clone(), |bookmark| bookmark.laid_over(&raw))
    }

    fn changes_feed(&self) -> Feed<'a> {
        Feed { format: Format::of(self.source), source: self.source, role: &Role::Changes }
    }

    fn read_exports_of(&mut self, places: impl IntoIterator<Item = usize>) {
        for place in places {
            let Some((sink, path)) = self.intakes[place].sink().zip(self.intakes[place].table.initial.as_ref()) else {
                continue;
            };
            if let Err(error) = self.read_export(place, path, &sink.raw().clone(), &Role::Initial) {
                self.intakes[place].fail(error);
            }
        }
    }

    /// Reads a fresh copy of this run's one table, from an export or a live table.
    pub fn read_copy(&mut self, path: &str, floor: Floor) -> Result<()> {
        if self.intakes.first().and_then(Intake::sink).is_none() {
            return Ok(());
        }
        if !source::live::names_table(path) && !source::is_delta_table(path, self.config) {
            source::snapshots::check_copy(Listing::of(path, self.config)?, self.source)?;
        }
        self.read_export(0, path, &self.lake.no_table(), &Role::Resync(floor))
    }

    /// `bookmarks` is the table that says how much of the export has been read.
    fn read_export(&mut self, place: usize, path: &str, bookmarks: &Table, role: &Role) -> Result<()> {
        let source = self.source.for_export();
        let reading = Reading { source: source.clone(), expects_json: false, ..self.reading()? };
        let Some(mut reader) = source::open_export(path, self.config, reading, &[Some(bookmarks)])? else {
            return Ok(());
        };
        let readers = Readers { tables: vec![place], has_search: false };
        self.pump(reader.as_mut(), Feed { format: Format::rows(), source: &source, role }, &[readers])
    }

    /// Reads input that is new to every table, and to the search. Its chunks are for the place 0.
    pub fn read_for_all(&mut self, reader: &mut dyn Reader) -> Result<()> {
        let readers = Readers { tables: (0..self.intakes.len()).collect(), has_search: self.summary.search.is_some() };
        self.pump(reader, self.changes_feed(), &[readers])
    }

    /// Commits each table that has news. `read` is how the reading ended: an error there stops every table.
    pub fn commit(mut self, read: Result<()>) -> (Vec<Outcome<'a>>, Summary) {
        // Rejects commit first: a crash in between then repeats them, which is noticed, and cannot lose them.
        let has_survivor = !self.intakes.iter().all(Intake::has_failed);
        match read.and_then(|()| if has_survivor { self.quarantine.commit(self.lake) } else { Ok(0) }) {
            Ok(rejected) => self.summary.rejected = rejected,
            Err(error) => {
                self.intakes.iter_mut().for_each(|intake| intake.fail(error.clone()));
                self.summary.search.iter_mut().for_each(|search| search.failure = Some(error.clone()));
            }
        }
        let notes = Mutex::new(&mut self.summary.notes);
        let commit = |sink: Sink<'_>| {
            let (table, batch, cut_lines) = (sink.table, sink.place().batch, sink.cut_lines.clone());
            let ingested = sink.commit()?;
            let own = self.quarantine.drop_mended(&table.name, &ingested.raw, batch, &cut_lines)?;
            notes.lock().unwrap_or_else(PoisonError::into_inner).extend(own);
            Ok(ingested)
        };
        let outcomes = self.intakes.into_par_iter().map(|intake| intake.end(commit)).collect();
        (outcomes, self.summary)
    }
}
