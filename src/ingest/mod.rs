//! Source → format → masking → raw.
//!
//! Input is read in waves. The chunks of a wave are decoded on all cores, taken in by their tables
//! in order, and written while the next wave is decoded. Each table then commits once, with its
//! bookmark, or not at all.

mod amend;
mod columns;
pub mod comparable;
pub mod erased;
mod fit;
mod neighbours;
mod piece;
mod prepare;
mod presence;
pub mod quarantine;
mod reshape;
mod sink;
mod snapshot;

use std::collections::BTreeMap;

use rayon::prelude::*;

use self::prepare::Prepared;
use self::quarantine::Quarantine;
pub use self::reshape::reshape;
pub use self::sink::Sink;
use crate::config::{Config, SourceConfig, TableConfig};
use crate::format::{self, Format, Reject, Route};
use crate::lake::{Layer, Table};
use crate::progress::Progress;
use crate::raw::Floor;
use crate::source::{self, Chunk, Listing, Reader, Reading};
use crate::{Error, Result};

/// Larger waves gain nothing, and fall out of the processor's cache.
const WAVE_BYTES_MAX: usize = 48 << 20;

/// No table can have this name, so it has read nothing.
const UNREAD: &str = ".unread";

/// One run of one source, for some of its tables.
pub struct Ingest<'a> {
    config: &'a Config,
    source: &'a SourceConfig,
    /// A table that has failed keeps its place, with its error.
    sinks: Vec<Result<Sink<'a>>>,
    show_progress: bool,
    pub quarantine: Quarantine,
    pub summary: Summary,
}

/// What a run saw besides its tables' events.
#[derive(Debug, Default)]
pub struct Summary {
    /// Events for source tables that no table takes.
    pub unrouted: BTreeMap<String, u64>,
    pub notes: Vec<String>,
    /// Bad records that were quarantined.
    pub rejected: u64,
}

/// A raw table after a run.
pub struct Ingested {
    pub raw: Table,
    pub events: u64,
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

struct DecodedChunk {
    chunk: Chunk,
    pieces: Vec<(usize, Result<Prepared>)>,
    rejects: Vec<Reject>,
    unrouted: BTreeMap<String, u64>,
}

impl<'a> Ingest<'a> {
    pub fn new(
        config: &'a Config,
        source: &'a SourceConfig,
        raws: Vec<(&'a TableConfig, Result<Table>)>,
        show_progress: bool,
    ) -> Self {
        let sinks = raws.into_iter().map(|(table, raw)| Sink::open(table, source, raw?)).collect();
        Self {
            config,
            source,
            sinks,
            show_progress,
            quarantine: Quarantine::new(config, source),
            summary: Summary::default(),
        }
    }

    /// What a reader must know to cut this source's text into records.
    pub fn reading(&self) -> Result<Reading> {
        let keys = self.sinks.iter().flatten().flat_map(|sink| sink.table.key.iter().flatten());
        let named = self.source.op.iter().chain(&self.source.time).chain(self.source.position.iter().flatten());
        let expects_json = Format::of(self.source).expects_json();
        Ok(Reading { source: self.source.clone(), expects_json, known_columns: keys.chain(named).cloned().collect() })
    }

    /// Reads what is new in the source, and in each table's `initial` export.
    pub fn read_source(&mut self) -> Result<()> {
        // A live table's types serve the JSON of its log, and a snapshot is compared with what came before it. Other
        // exports come last, so that they take the feed's key and types.
        let comes_first = |sink: &Sink<'_>| {
            self.source.has_whole_files() || sink.table.initial.as_deref().is_some_and(source::live::names_table)
        };
        let (first, last): (Vec<usize>, _) =
            (0..self.sinks.len()).partition(|&place| self.sinks[place].as_ref().is_ok_and(comes_first));
        self.read_exports_of(first);
        let raws: Vec<_> = self.sinks.iter().map(|sink| sink.as_ref().ok().map(Sink::raw)).collect();
        if let Some(mut reader) = source::open(self.config, self.reading()?, &raws)? {
            self.read(reader.as_mut())?;
        }
        self.read_exports_of(last);
        Ok(())
    }

    fn read_exports_of(&mut self, places: impl IntoIterator<Item = usize>) {
        for place in places {
            let Ok(sink) = &self.sinks[place] else { continue };
            let (initial, raw) = (&sink.table.initial, sink.raw().clone());
            if let Some(Err(error)) = initial.as_ref().map(|path| self.read_export(place, path, &raw, &Role::Initial)) {
                self.sinks[place] = Err(error);
            }
        }
    }

    /// Reads a fresh copy of this run's one table, from an export or a live table.
    pub fn read_copy(&mut self, path: &str, floor: Floor) -> Result<()> {
        let Some(Ok(sink)) = self.sinks.first() else { return Ok(()) };
        if !source::live::names_table(path) && !source::is_delta_table(path, self.config) {
            source::snapshots::check_copy(Listing::of(path, self.config)?, self.source)?;
        }
        self.read_export(0, path, &sink.raw().lake().open(Layer::Raw, UNREAD)?, &Role::Resync(floor))
    }

    /// `bookmarks` is the table that says how much of the export has been read.
    fn read_export(&mut self, place: usize, path: &str, bookmarks: &Table, role: &Role) -> Result<()> {
        let source =
            SourceConfig { op: None, position: None, time: None, columns: None, select: None, ..self.source.clone() };
        let reading = Reading { source: source.clone(), expects_json: false, ..self.reading()? };
        let raws: Vec<_> = (0..self.sinks.len()).map(|other| (other == place).then_some(bookmarks)).collect();
        let Some(mut reader) = source::open_export(path, self.config, reading, &raws)? else { return Ok(()) };
        self.pump(reader.as_mut(), Feed { format: Format::rows(), source: &source, role })
    }

    /// Reads one reader to its end. An error here is the source's, and so stops all of its tables.
    pub fn read(&mut self, reader: &mut dyn Reader) -> Result<()> {
        self.pump(reader, Feed { format: Format::of(self.source), source: self.source, role: &Role::Changes })
    }

    fn pump(&mut self, reader: &mut dyn Reader, feed: Feed<'_>) -> Result<()> {
        let progress = Progress::new(self.show_progress, format!("reading {}", self.source.name), reader.size());
        let wave_bytes = WAVE_BYTES_MAX.min(self.config.memory_bytes() / 16);
        for (place, sink) in self.sinks.iter_mut().enumerate() {
            attempt(sink, |_| reader.stops(place).map_or(Ok(()), Err));
        }
        let mut ended = false;
        while !ended && self.sinks.iter().any(Result::is_ok) {
            let plans: Vec<_> = self.sinks.iter().map(|sink| sink.as_ref().ok().map(Sink::plan)).collect();
            let mut bytes = 0;
            let chunks = std::iter::from_fn(|| {
                let next = (!ended && bytes < wave_bytes).then(|| reader.next_chunk())?.transpose();
                ended = !matches!(next, Some(Ok(_)));
                bytes += next.iter().flatten().map(|chunk| chunk.body.memory() + 4096).sum::<usize>();
                next
            });
            let sinks = &mut self.sinks;
            let (wave, ()) = rayon::join(|| decode_wave(chunks, feed, &plans), || write_out(sinks, wave_bytes));
            for decoded in wave {
                let decoded = decoded?;
                progress.advance(decoded.chunk.size);
                self.take_in(decoded, feed);
            }
        }
        for (place, sink) in self.sinks.iter_mut().enumerate() {
            attempt(sink, |sink| sink.finish_pass(reader, place, feed.role));
        }
        self.summary.notes.extend(reader.notes());
        Ok(())
    }

    fn take_in(&mut self, decoded: DecodedChunk, feed: Feed<'_>) {
        let DecodedChunk { chunk, mut pieces, mut rejects, mut unrouted } = decoded;
        // A table that is not in this run will take its events in its own.
        let is_elsewhere = |table: &&TableConfig| {
            table.source == self.source.name && !self.sinks.iter().flatten().any(|sink| sink.table.name == table.name)
        };
        let others = || self.config.tables.values().filter(is_elsewhere).map(Route::new);
        unrouted.retain(|origin, _| !others().any(|route| route.takes(origin, &[])));
        unrouted.into_iter().for_each(|(origin, events)| *self.summary.unrouted.entry(origin).or_default() += events);
        rejects.sort_by_key(|reject| reject.line);
        for reject in self.quarantine.take(&chunk, rejects, &mut pieces, &self.sinks, *feed.role != Role::Changes) {
            let place = format!("{}:{}", chunk.input.name, reject.line);
            let error = reject
                .error
                .at(place)
                .or_hint("mend the record, or set `on_error = \"quarantine\"`, and run again: nothing has been lost");
            for &table in reject.table.as_ref().map_or(&chunk.tables[..], std::slice::from_ref) {
                attempt(&mut self.sinks[table], |_| Err(error.clone()));
            }
        }
        for (table, piece) in pieces {
            attempt(&mut self.sinks[table], |sink| sink.take_in(piece?, &chunk.input, feed.role));
        }
    }

    /// Commits each table that has news. `read` is how the reading ended.
    pub fn commit(mut self, read: Result<()>) -> (Vec<Result<Ingested>>, Summary) {
        // Rejects commit first: a crash in between then repeats them, which is noticed, and cannot lose them.
        let read = read
            .and_then(|()| self.quarantine.commit(self.sinks.iter().flatten().next().map(|sink| sink.raw().lake())));
        let read = read.map(|rejected| self.summary.rejected = rejected);
        let commit = |sink: Result<Sink<'_>>| {
            let sink = sink.and_then(|sink| read.clone().map(|()| sink))?;
            let (table, batch, cut_lines) = (sink.table, sink.place().batch, sink.cut_lines.clone());
            let ingested = sink.commit()?;
            let notes = self.quarantine.drop_mended(&table.name, &ingested.raw, batch, &cut_lines)?;
            Ok((ingested, notes))
        };
        let results: Vec<Result<_>> = self.sinks.into_par_iter().map(commit).collect();
        self.summary.notes.extend(results.iter().flatten().flat_map(|(_, notes)| notes.clone()));
        (results.into_iter().map(|result| result.map(|(ingested, _)| ingested)).collect(), self.summary)
    }
}

/// Runs a step for a table that has not failed yet, and fails the table if the step does.
fn attempt<'a>(sink: &mut Result<Sink<'a>>, step: impl FnOnce(&mut Sink<'a>) -> Result<()>) {
    if let Some(error) = sink.as_mut().ok().and_then(|sink| step(sink).err()) {
        *sink = Err(error);
    }
}

fn decode_wave(
    chunks: impl Iterator<Item = Result<Chunk>> + Send,
    feed: Feed<'_>,
    plans: &[Option<prepare::Plan<'_>>],
) -> Vec<Result<DecodedChunk>> {
    let failed = TableConfig::default();
    let routes: Vec<Route<'_>> =
        plans.iter().map(|plan| plan.as_ref().map_or(Route::new(&failed), prepare::Plan::route)).collect();
    let decode = |chunk: Chunk| {
        let in_input = |error: Error| {
            if error.message().contains(&chunk.input.name) { error } else { error.at(&chunk.input.name) }
        };
        let decoded = format::decode(&chunk, feed.format, feed.source, &routes).map_err(in_input)?;
        let mut rejects = decoded.rejects;
        let prepare = |(table, changes): (usize, _)| {
            let prepared = plans[table].as_ref()?.prepare(changes, table, feed.format, &mut rejects);
            Some((table, prepared.map_err(in_input)))
        };
        let pieces = decoded.changes.into_iter().filter_map(prepare).collect();
        // The text is needed no longer, unless it has bad records.
        let chunk = if rejects.is_empty() {
            Chunk { body: crate::source::Body::Json(bytes::Bytes::new()), ..chunk }
        } else {
            chunk
        };
        Ok(DecodedChunk { chunk, pieces, rejects, unrouted: decoded.unrouted })
    };
    let mut wave: Vec<_> =
        chunks.enumerate().par_bridge().map(|(place, chunk)| (place, chunk.and_then(decode))).collect();
    wave.sort_by_key(|(place, _)| *place);
    wave.into_iter().map(|(_, decoded)| decoded).collect()
}

/// Writes what the tables have taken in. Many small tables wait, so that each gets a few large files.
fn write_out(sinks: &mut [Result<Sink<'_>>], wave_bytes: usize) {
    let crowded = sinks.iter().flatten().map(Sink::buffered_bytes).sum::<usize>() > 4 * wave_bytes;
    sinks.par_iter_mut().for_each(|sink| attempt(sink, |sink| sink.write(crowded)));
}
