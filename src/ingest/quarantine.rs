//! Keeping bad records in `rejected.<source>`.

mod record;
mod retry;
mod rows;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use self::record::Record;
pub use self::retry::settle;
use self::rows::Row;
pub use self::rows::{forget_records, holds_records, waiting_for};
use super::erased;
use crate::config::{Config, FormatName, OnError, SourceConfig};
use crate::format::Reject;
use crate::format::excerpt::{Excerpt, excerpts};
use crate::lake::{self, Lake, Layer, Table};
use crate::source::Chunk;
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
    rows: Vec<Row>,
    bytes: usize,
}

impl Quarantine {
    pub fn new(config: &Config, source: &SourceConfig) -> Self {
        let tables = || config.tables.values().filter(|table| table.source == source.name);
        Self {
            source: source.clone(),
            tables: tables().map(|table| table.name.clone()).collect(),
            hides_values: tables().any(|table| table.hides_columns()),
            is_retry: false,
            rows: Vec::new(),
            bytes: 0,
        }
    }

    /// Returns the rejects that are not kept, and so stop their tables. `tables` names each table that is still going.
    pub fn take(
        &mut self,
        chunk: &Chunk,
        rejects: Vec<Reject>,
        tables: &[Option<&str>],
        is_export: bool,
    ) -> Vec<Reject> {
        if rejects.is_empty() || (self.source.on_error == OnError::Stop && !self.is_retry) {
            return rejects;
        }
        match self.keep(chunk, &rejects, tables, is_export) {
            Ok(()) => Vec::new(),
            Err(reason) => {
                let hint = format!("mend it and run again; it cannot be quarantined, as {}", reason.message());
                rejects.into_iter().map(|reject| Reject { error: reject.error.hint(&hint), ..reject }).collect()
            }
        }
    }

    /// Keeps all of a chunk's rejects, or says why it keeps none.
    fn keep(&mut self, chunk: &Chunk, rejects: &[Reject], tables: &[Option<&str>], is_export: bool) -> Result<()> {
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
            if let Entry::Vacant(place) = rows.entry(reject.line) {
                let record = if self.hides_values { Record::default() } else { Record::of(body, &chunk.input)? };
                place.insert(Row::new(&chunk.input.name, reject.line, reject.error.message(), record));
            }
            let places = reject.table.as_ref().map_or(&chunk.tables[..], std::slice::from_ref);
            let names = places.iter().filter_map(|&place| tables[place]).map(str::to_owned);
            rows.entry(reject.line).and_modify(|row| row.tables.extend(names));
        }
        self.bytes += rows.values().map(|row| row.record.bytes()).sum::<usize>();
        self.rows.extend(rows.into_values().filter(|row| !row.tables.is_empty()));
        Ok(())
    }

    /// Says how many records were added. With no lake, every table has failed.
    pub fn commit(&mut self, lake: Option<&Lake>) -> Result<u64> {
        let Some(lake) = lake.filter(|_| !self.rows.is_empty()) else { return Ok(0) };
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
            new.entry(&row.digest).or_insert_with(|| row.clone()).tables.extend(row.tables.iter().cloned());
        }
        let mut draft = rejected.draft()?;
        if self.is_retry {
            let again: HashMap<&str, BTreeSet<String>> =
                new.iter().map(|(digest, row)| (*digest, row.tables.clone())).collect();
            rows::edit(&mut draft, |row| {
                row.tables.retain(|table| !again.get(row.digest.as_str()).is_some_and(|again| again.contains(table)))
            })?;
        } else {
            rows::for_each_head(rejected, |stored| {
                if let Some(row) = new.get_mut(stored.digest.as_str()) {
                    row.tables.retain(|table| !stored.tables.contains(table));
                }
            })?;
        }
        let new: Vec<Row> = new.into_values().filter(|row| !row.tables.is_empty()).collect();
        let count = new.len() as u64;
        if count > 0 {
            rows::append(&mut draft, new)?;
            draft.commit("WRITE")?;
        }
        Ok(count)
    }
}
