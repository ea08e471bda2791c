//! One pass over a reader: from its chunks to the tables that they are for.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use rayon::prelude::*;

use super::intake::{Intake, is_worth_opening_for};
use super::wave::{self, DecodedChunk, Unreadable};
use super::{Feed, Ingest, Role, Sink};
use crate::Result;
use crate::format::Route;
use crate::progress::Progress;
use crate::source::{Chunk, Reader, live};

/// Larger waves gain nothing, and fall out of the processor's cache.
const WAVE_BYTES_MAX: usize = 48 << 20;

/// Those who share one of a reader's places, and so its bookmark.
#[derive(Default)]
pub struct Readers {
    pub tables: Vec<usize>,
    pub has_search: bool,
}

impl Ingest<'_> {
    /// Reads a reader to its end. An error here is the source's, and so stops all of its tables.
    pub(super) fn pump(&mut self, reader: &mut dyn Reader, feed: Feed<'_>, readers: &[Readers]) -> Result<()> {
        let progress = Progress::new(self.show_progress, format!("reading {}", self.source.name), reader.size());
        let wave_bytes = self.wave_bytes();
        for (place, own) in readers.iter().enumerate() {
            reader.stops(place).into_iter().for_each(|error| self.fail(own, &error));
        }
        let (mut ended, mut first_file) = (false, None);
        while !ended && readers.iter().any(|own| self.goes_on(own)) {
            let mut bytes = 0;
            let chunks = std::iter::from_fn(|| {
                let next = (!ended && bytes < wave_bytes).then(|| reader.next_chunk())?.transpose();
                ended = !matches!(next, Some(Ok(_)));
                bytes += next.iter().flatten().map(|chunk| chunk.body.memory() + 4096).sum::<usize>();
                let unreadable = |error| Unreadable { error, path: reader.current_file().map(str::to_owned) };
                Some(next?.map(|chunk| for_tables(chunk, readers)).map_err(unreadable))
            });
            let mut wave = VecDeque::from(self.decode(chunks, feed));
            while let Some(mut decoded) = wave.pop_front() {
                let rest = decoded.as_mut().ok().and_then(|own| Some((own.rest.take()?, own.is_searched)));
                let path =
                    decoded.as_ref().map_or_else(|own| own.path.clone(), |own| Some(own.chunk.input.path.clone()));
                // Snapshots are entered in the ledger when they are planned, so none can be left out afterwards.
                let can_stop_before = *feed.role == Role::Changes && !self.source.has_whole_files();
                let is_later = path != *first_file.get_or_insert_with(|| path.clone());
                let later_file = path.filter(|_| is_later && can_stop_before);
                match decoded {
                    Ok(decoded) => {
                        progress.advance(decoded.chunk.size);
                        self.take_in(decoded, feed, later_file);
                    }
                    Err(Unreadable { error, .. }) => {
                        let going = self.intakes.iter_mut().filter(|intake| !intake.has_failed());
                        going.for_each(|intake| intake.failed_in.clone_from(&later_file));
                        return Err(error);
                    }
                }
                if rest.is_some() {
                    for decoded in self.decode(rest.map(Ok).into_iter(), feed) {
                        wave.push_front(decoded);
                    }
                }
            }
        }
        readers.iter().enumerate().for_each(|(place, own)| self.finish_pass(reader, place, own, feed.role));
        self.summary.has_more |= reader.has_more();
        self.summary.notes.extend(reader.notes());
        Ok(())
    }

    fn wave_bytes(&self) -> usize {
        WAVE_BYTES_MAX.min(self.config.memory_bytes() / 16)
    }

    /// Decodes a wave while the one before it is written.
    fn decode(
        &mut self,
        chunks: impl Iterator<Item = Result<(Chunk, bool), Unreadable>> + Send,
        feed: Feed<'_>,
    ) -> Vec<Result<DecodedChunk, Unreadable>> {
        let (tables, wave_bytes) = (self.intakes.iter().map(Intake::knowledge).collect::<Vec<_>>(), self.wave_bytes());
        let intakes = &mut self.intakes;
        let (mut wave, ()) =
            rayon::join(|| wave::decode(chunks, feed, &tables, wave_bytes), || write_out(intakes, wave_bytes));
        self.open_for(wave.iter_mut().flatten().collect(), feed);
        wave
    }

    fn goes_on(&self, readers: &Readers) -> bool {
        let searches = readers.has_search && self.summary.search.as_ref().is_some_and(|own| own.failure.is_none());
        searches || readers.tables.iter().any(|&table| !self.intakes[table].has_failed())
    }

    fn fail(&mut self, readers: &Readers, error: &crate::Error) {
        for &table in &readers.tables {
            let intake = &mut self.intakes[table];
            intake.fail(live::naming(&intake.table.name, error.clone()));
        }
        if let Some(search) = self.summary.search.as_mut().filter(|_| readers.has_search) {
            search.failure.get_or_insert_with(|| live::naming("NAME", error.clone()));
        }
    }

    fn open(&mut self, tables: &BTreeSet<usize>) {
        let wanted =
            self.intakes.par_iter_mut().with_max_len(1).enumerate().filter(|(table, _)| tables.contains(table));
        wanted.for_each(|(_, intake)| intake.ensure_open(self.lake, self.source));
    }

    /// Opens the closed tables that a wave has something for, and prepares their changes.
    fn open_for(&mut self, wave: Vec<&mut DecodedChunk>, feed: Feed<'_>) {
        let mut wanted = BTreeSet::new();
        for decoded in &wave {
            let with_changes = decoded.unprepared.iter().filter(|(_, changes)| is_worth_opening_for(changes));
            wanted.extend(with_changes.map(|(table, _)| *table).chain(decoded.troubled_tables()));
        }
        wanted.retain(|&table| self.intakes[table].is_closed());
        if !wanted.is_empty() {
            self.open(&wanted);
            let plan = |&table: &usize| Some((table, self.intakes[table].sink()?.plan()));
            let plans: BTreeMap<_, _> = wanted.iter().filter_map(plan).collect();
            wave.into_par_iter().for_each(|decoded| decoded.prepare(feed, |table| plans.get(&table)));
        }
    }

    /// `later_file` is the chunk's file, if the pass could be made again without it and those after it.
    fn take_in(&mut self, decoded: DecodedChunk, feed: Feed<'_>, later_file: Option<String>) {
        for table in decoded.troubled_tables() {
            self.intakes[table].attempt(|sink| {
                sink.has_read = true;
                Ok(())
            });
        }
        let DecodedChunk { chunk, is_searched, mut pieces, mut rejects, unrouted, .. } = decoded;
        self.note_unrouted(unrouted, is_searched);
        let going: Vec<usize> =
            chunk.tables.iter().copied().filter(|&table| !self.intakes[table].has_failed()).collect();
        rejects.sort_by_key(|reject| reject.line);
        for reject in self.quarantine.take(&chunk, rejects, &mut pieces, &self.intakes, *feed.role != Role::Changes) {
            let place = format!("{}:{}", chunk.input.name, reject.line);
            let error = reject
                .error
                .at(place)
                .or_hint("mend the record, or set `on_error = \"quarantine\"`, and run again: nothing has been lost");
            let tables = reject.table.map_or(chunk.tables.to_vec(), |table| vec![table]);
            self.fail(&Readers { tables, has_search: is_searched && reject.table.is_none() }, &error);
        }
        for (table, piece) in pieces {
            self.intakes[table].attempt(|sink| sink.take_in(piece?, &chunk.input, feed.role));
        }
        for table in going {
            let intake = &mut self.intakes[table];
            intake.failed_in = intake.has_failed().then(|| later_file.clone()).flatten();
        }
    }

    fn note_unrouted(&mut self, unrouted: BTreeMap<String, u64>, is_searched: bool) {
        let patterns = self.source.tables.as_ref();
        for (origin, events) in unrouted {
            // A table that is not in this run, or has failed, will take its events in another.
            let is_taken = |table| Route::new(table).takes(&origin, &[]);
            let is_going = |name| self.intakes.iter().any(|intake| intake.table.name == name && !intake.has_failed());
            if self.config.tables_of(self.source).any(|table| is_taken(table) && !is_going(table.name.as_str())) {
                continue;
            }
            match patterns.filter(|_| !origin.is_empty()) {
                Some(patterns) if patterns.matches(&origin) => {
                    let search = self.summary.search.as_mut().filter(|_| is_searched);
                    search.into_iter().for_each(|search| search.origins.extend([origin.clone()]));
                }
                Some(patterns) if patterns.excludes(&origin) => {}
                _ => *self.summary.unrouted.entry(origin).or_default() += events,
            }
        }
    }

    fn finish_pass(&mut self, reader: &mut dyn Reader, place: usize, readers: &Readers, role: &Role) {
        if !self.goes_on(readers) {
            return;
        }
        // A copy is read whole each time, and keeps no bookmark.
        let moved = match if let Role::Resync(_) = role { Ok(Vec::new()) } else { reader.bookmark(place) } {
            Ok(moved) => moved,
            Err(error) => return self.fail(readers, &error),
        };
        if !reader.cut_lines(place).is_empty() || reader.log_restarted(place) {
            self.open(&readers.tables.iter().copied().collect());
        }
        // They share one bookmark, unless the pass has left each where it was.
        let first = readers.tables.first().map(|&table| self.intakes[table].bookmark.with(&moved));
        for &table in &readers.tables {
            let intake = &mut self.intakes[table];
            intake.attempt(|sink| sink.finish_pass(&moved, reader, place, role));
            first.iter().filter(|_| !moved.is_empty()).for_each(|first| intake.bookmark = first.clone());
        }
        if let Some(search) = self.summary.search.as_mut().filter(|_| readers.has_search) {
            search.bookmark = search.bookmark.with(&moved);
        }
    }
}

/// Turns a chunk's places in its reader into tables, and says whether the search is among its readers.
fn for_tables(chunk: Chunk, readers: &[Readers]) -> (Chunk, bool) {
    let own = || chunk.tables.iter().map(|&place| &readers[place]);
    let tables: Arc<[usize]> = own().flat_map(|readers| &readers.tables).copied().collect();
    let is_searched = own().any(|readers| readers.has_search);
    (Chunk { tables, ..chunk }, is_searched)
}

/// Writes what the tables have taken in. Many small tables wait, so that each gets a few large files.
fn write_out(intakes: &mut [Intake<'_>], wave_bytes: usize) {
    let crowded = intakes.iter().filter_map(Intake::sink).map(Sink::buffered_bytes).sum::<usize>() > 4 * wave_bytes;
    intakes.par_iter_mut().for_each(|intake| intake.attempt(|sink| sink.write(crowded)));
}
