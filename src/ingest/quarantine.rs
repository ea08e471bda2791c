//! Keeping bad records in `rejected.<source>`.

mod mended;
mod place;
mod record;
mod retry;
mod rows;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

pub use self::place::Place;
use self::record::Record;
pub use self::retry::settle;
use self::rows::Row;
pub use self::rows::{Rejects, dismiss, forget_records, holds_records, waiting_for};
use super::prepare::Prepared;
use super::{Intake, erased};
use crate::config::{Config, FormatName, OnError, SourceConfig};
use crate::format::excerpt::{Excerpt, excerpts};
use crate::format::{Changes, Context, Reject};
use crate::lake::{self, Lake, Layer, Table};
use crate::source::{Chunk, Input};
use crate::{Error, Result};

/// Past either of these in one run, the fault is in the config or the feed and not in single records.
const RECORDS_MAX: usize = 100_000;
const BYTES_MAX: usize = 128 << 20;

pub struct Quarantine {
    source: SourceConfig,
    /// Every table of the source, whether or not it is in this run.
    tables: Vec<String>,
    /// Nobody can say which part of a bad record is a hidden value, so none of it is stored.
    hides_values: bool,
    /// The run is a retry, so a record that is already stored is stored again under a new id.
    is_retry: bool,
    /// In a retry, the places of the records that are still to come, each in a chunk of its own.
    retrying: VecDeque<BTreeMap<String, Place>>,
    /// By table and then by path, the files that were read again with other content.
    rewritten: BTreeMap<String, BTreeMap<String, Arc<Input>>>,
    rows: Vec<Row>,
    bytes: usize,
}

impl Quarantine {
    pub fn new(config: &Config, source: &SourceConfig) -> Self {
        Self {
            source: source.clone(),
            tables: config.tables_of(source).map(|table| table.name.clone()).collect(),
            hides_values: config.settings_for(source).any(|table| table.hides_columns()),
            is_retry: false,
            retrying: VecDeque::new(),
            rewritten: BTreeMap::new(),
            rows: Vec::new(),
            bytes: 0,
        }
    }

    /// Sees each chunk before its tables do. Returns the rejects that are not kept, and so stop their tables.
    pub(super) fn take(
        &mut self,
        chunk: &Chunk,
        mut rejects: Vec<Reject>,
        pieces: &mut [(usize, Result<Prepared>)],
        intakes: &[Intake<'_>],
        is_export: bool,
    ) -> Vec<Reject> {
        let name = |table: usize| intakes[table].sink().map(|sink| &sink.table.name);
        if chunk.input.is_rewritten {
            for name in chunk.tables.iter().filter_map(|&table| name(table)) {
                self.rewritten.entry(name.clone()).or_default().insert(chunk.input.path.clone(), chunk.input.clone());
            }
        }
        let retried = self.retrying.pop_front();
        if let Some(places) = &retried {
            for (table, piece) in pieces.iter_mut() {
                let (Ok(prepared), Some(name)) = (piece.as_mut(), name(*table)) else { continue };
                if let Err(error) = place::restore(&mut prepared.changes, places.get(name)) {
                    rejects.push(Reject { line: chunk.first_line, error, table: Some(*table) });
                    prepared.changes = Changes::empty(Context::None);
                }
            }
        }
        if rejects.is_empty() || (self.source.on_error == OnError::Stop && !self.is_retry) {
            return rejects;
        }
        let place_in = |table: usize, line: u64| {
            let sink = intakes[table].sink()?;
            let place = match &retried {
                Some(places) => places.get(&sink.table.name).copied(),
                None => {
                    let own = pieces.iter().filter(|(own, _)| *own == table).flat_map(|(_, piece)| piece);
                    let before = own.map(|piece| piece.changes.frame.lines.partition_point(|&other| other < line));
                    Some(sink.place().after(before.sum()))
                }
            };
            Some((sink.table.name.clone(), place))
        };
        match self.keep(chunk, &rejects, place_in, is_export) {
            Ok(()) => Vec::new(),
            Err(reason) => {
                let hint = format!("mend it and run again; it cannot be quarantined, as {}", reason.message());
                rejects.into_iter().map(|reject| Reject { error: reject.error.hint(&hint), ..reject }).collect()
            }
        }
    }

    /// Keeps all of a chunk's rejects, or says why it keeps none. `place_in` gives a table's name, if it is still
    /// going, and the place that a line would have had in it.
    fn keep(
        &mut self,
        chunk: &Chunk,
        rejects: &[Reject],
        place_in: impl Fn(usize, u64) -> Option<(String, Option<Place>)>,
        is_export: bool,
    ) -> Result<()> {
        if is_export || self.source.has_whole_files() {
            return Err(Error::input("a file that is a whole table must be read whole"));
        }
        if self.rows.len() + rejects.len() > RECORDS_MAX || self.bytes > BYTES_MAX {
            return Err(Error::input(format!(
                "a run sets aside at most {RECORDS_MAX} records or {} MiB",
                BYTES_MAX >> 20
            )));
        }
        let found = excerpts(chunk, &rejects.iter().map(|reject| reject.line).collect())?;
        // A retry sends a record's neighbours on its line again, which only a position makes harmless.
        let has_positions = self.source.format != FormatName::Rows || self.source.position.is_some();
        let mut rows: BTreeMap<u64, Row> = BTreeMap::new();
        for reject in rejects {
            let Some(Excerpt { body, .. }) = found.get(&reject.line).filter(|found| has_positions || !found.is_shared)
            else {
                return Err(Error::input("it has no line of its own"));
            };
            let turn = self.rows.len() + rows.len();
            let row = match rows.entry(reject.line) {
                Entry::Occupied(row) => row.into_mut(),
                Entry::Vacant(row) => {
                    let record = if self.hides_values { Record::default() } else { Record::of(body, &chunk.input)? };
                    row.insert(Row::new(&chunk.input, reject.line, reject.error.message(), record))
                }
            };
            let tables = reject.table.as_ref().map_or(&chunk.tables[..], std::slice::from_ref);
            for (name, place) in tables.iter().filter_map(|&table| place_in(table, reject.line)) {
                let place = place.map(|place| if self.is_retry { place } else { place.in_turn(turn) });
                row.places.extend(place.map(|place| (name.clone(), place)));
                row.tables.insert(name);
            }
        }
        self.bytes += rows.values().map(|row| row.record.bytes()).sum::<usize>();
        self.rows.extend(rows.into_values().filter(|row| !row.tables.is_empty()));
        Ok(())
    }

    /// Says how many records were added.
    pub fn commit(&mut self, lake: &Lake) -> Result<u64> {
        if self.rows.is_empty() {
            return Ok(0);
        }
        lake::retry(|| {
            // Opened first, so that an erasure which is not seen below makes this commit lose.
            let rejected = lake.open(Layer::Rejected, &self.source.name)?;
            for table in &self.tables {
                if erased::has_keys(&lake.open(Layer::Raw, table)?)? {
                    self.rows.iter_mut().for_each(Row::forget_record);
                }
            }
            self.add_to(&rejected)
        })
    }

    /// Input is read again after a crash or a lost race, and its bad records must not be stored twice.
    fn add_to(&self, rejected: &Table) -> Result<u64> {
        let mut new: indexmap::IndexMap<&str, Row> = indexmap::IndexMap::new();
        for row in &self.rows {
            new.entry(&row.digest).or_insert_with(|| row.clone()).absorb(row);
        }
        let mut draft = rejected.draft()?;
        let mut is_edited = false;
        if self.is_retry {
            let again: HashMap<&str, BTreeSet<String>> =
                new.iter().map(|(digest, row)| (*digest, row.tables.clone())).collect();
            rows::edit(&mut draft, |row| {
                row.tables.retain(|table| !again.get(row.digest.as_str()).is_some_and(|again| again.contains(table)))
            })?;
        } else {
            let mut has_repeats = false;
            rows::for_each_head(rejected, |stored| {
                if let Some(row) = new.get_mut(stored.digest.as_str()) {
                    row.tables.retain(|table| !stored.tables.contains(table));
                    has_repeats = true;
                }
            })?;
            // It is this reading that gives the record's neighbours their places.
            let move_on = |stored: &mut Row| {
                stored.places.extend(new.get(stored.digest.as_str()).into_iter().flat_map(|row| row.places.clone()))
            };
            is_edited = has_repeats && rows::edit(&mut draft, move_on)?;
        }
        let new: Vec<Row> = new.into_values().filter(|row| !row.tables.is_empty()).collect();
        let count = new.len() as u64;
        if count > 0 || is_edited {
            rows::append(&mut draft, new)?;
            draft.commit("WRITE")?;
        }
        Ok(count)
    }
}
