//! What a job did. As JSON, this is the output of `--json`, so fields are only ever added.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::merge::Counts;
use crate::query::verify::Difference;
use crate::raw::drift::SchemaChange;
use crate::{Error, Result};

/// What a job did to each table.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
#[must_use = "a table's failure is in the report"]
pub struct Report {
    /// In name order.
    pub tables: Vec<TableReport>,
    /// How many events there were for each source table that no table takes.
    pub unrouted: BTreeMap<String, u64>,
    /// How many bad records each source had quarantined.
    pub rejected: BTreeMap<String, u64>,
    /// Anything else that the user should know, such as a last line that is not whole yet.
    pub notes: Vec<String>,
    /// How long the job took.
    pub seconds: f64,
}

/// What a job did to one table. A figure is `None` if the job has no such step.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct TableReport {
    /// Its name in the config.
    pub table: String,
    /// Events appended to the raw table.
    pub read: Option<u64>,
    /// What happened to the current table.
    pub merged: Option<Counts>,
    /// The schema changes that the job met.
    pub schema_changes: Vec<SchemaChange>,
    /// Small or mostly dead files that were replaced.
    pub files_compacted: Option<usize>,
    /// Files that were deleted.
    pub files_vacuumed: Option<usize>,
    /// What `verify` found, for each layer that it checked.
    pub differences: BTreeMap<&'static str, Vec<Difference>>,
    /// Why the table failed.
    pub error: Option<Error>,
}

impl TableReport {
    pub(super) fn new(table: &str) -> Self {
        Self { table: table.to_owned(), ..Self::default() }
    }

    pub(super) fn failed(table: &str, error: Error) -> Self {
        Self { error: Some(error), ..Self::new(table) }
    }

    /// Whether the job neither failed nor changed anything.
    pub(crate) fn is_idle(&self) -> bool {
        self.error.is_none()
            && self.schema_changes.is_empty()
            && self.read.is_none_or(|events| events == 0)
            && self.merged.is_none_or(|counts| counts.events == 0)
    }

    /// Adds a later batch of a sync.
    fn include(&mut self, later: Self) {
        self.read = self.read.into_iter().chain(later.read).reduce(|a, b| a + b);
        later.merged.into_iter().for_each(|counts| *self.merged.get_or_insert_default() += counts);
        self.schema_changes.extend(later.schema_changes);
        self.error = self.error.take().or(later.error);
    }

    /// Keeps the first failure, which later ones usually follow from.
    pub(super) fn note<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.error.get_or_insert(error)).ok()
    }
}

impl Report {
    pub(super) fn add(&mut self, table: TableReport) {
        match self.tables.binary_search_by(|known| known.table.cmp(&table.table)) {
            Ok(place) => self.tables[place].include(table),
            Err(place) => self.tables.insert(place, table),
        }
    }

    /// Says a thing once, however many batches meet it.
    pub(super) fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// The report, or the first table's failure.
    pub fn into_result(self) -> Result<Self> {
        let failure = self.tables.iter().find_map(|table| Some(table.error.clone()?.at(&table.table)));
        failure.map_or(Ok(self), Err)
    }
}
