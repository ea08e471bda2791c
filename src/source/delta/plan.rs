//! Which rows of which versions a format needs, to get from a bookmark to the latest version.

use std::iter;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use delta_kernel::SnapshotRef;

use super::RESYNC;
use super::columns::Columns;
use super::difference::{self, Difference};
use super::rows::{CHANGE_TYPE, Scan};
use super::upstream::{Commit, LoggedFile, Upstream};
use crate::config::{FormatName, SourceConfig};
use crate::source::parquet::Batches;
use crate::{Error, Result};

/// What a format takes from a Delta table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Takes {
    /// The latest version, whole.
    Table,
    /// The inserts, updates and deletes of each commit.
    Changes,
    /// The rows that each commit adds, which are themselves a log of changes.
    NewRows,
}

/// The rows to read for one version.
pub struct Version {
    pub number: u64,
    pub bytes: u64,
    pub rows: Batches,
}

pub struct Planner<'a> {
    pub upstream: &'a Upstream,
    pub latest: &'a SnapshotRef,
    pub source: &'a SourceConfig,
    pub takes: Takes,
}

impl Planner<'_> {
    /// `first` is zero for a table that has read nothing.
    pub fn versions(&self, first: u64) -> Result<Vec<Version>> {
        if self.takes == Takes::Table {
            return Ok(vec![self.whole()?]);
        }
        if first > 0 {
            return self.since(first);
        }
        // A compaction shuffles rows, so only the commits give the order of a log that has no position.
        if self.is_unordered_log() && self.source.op.is_some() {
            match self.since(0) {
                // Its first commits have expired, or cannot be followed.
                Err(error) if super::is_gap(&error) => {}
                versions => return versions,
            }
        }
        Ok(vec![self.whole()?])
    }

    fn whole(&self) -> Result<Version> {
        let number = self.latest.version();
        let scan = self.scan(&columns_of(self.latest)?, self.upstream.files(self.latest)?);
        let (bytes, mut rows) = (bytes_of(&scan.files), scan.live_rows());
        if self.takes == Takes::Changes {
            let time_ms = self.upstream.commit(number)?.and_then(|commit| commit.time_ms);
            rows = stamped(with_column(rows, CHANGE_TYPE, "insert".into()), number, time_ms);
        }
        Ok(Version { number, bytes, rows })
    }

    fn since(&self, first: u64) -> Result<Vec<Version>> {
        let expired = |number| Error::stopped(format!("version {number} left the log before it was read")).hint(RESYNC);
        let read = |number| self.upstream.commit(number)?.ok_or_else(|| expired(number));
        let commits = (first..=self.latest.version()).map(read).collect::<Result<Vec<_>>>()?;
        let (mut columns, mut is_stale) = (columns_of(self.latest)?, false);
        if first > 0 && commits.iter().any(|commit| commit.metadata.is_some()) {
            // The log may now start at `first`, and then what the columns were is unknown.
            match self.upstream.at(first - 1) {
                Ok(before) => columns = columns_of(&before)?,
                Err(_) => (columns, is_stale) = (columns_of(&self.upstream.at(first)?)?, true),
            }
        }
        let mut versions = Vec::new();
        for (number, commit) in (first..).zip(commits) {
            let before = columns.clone();
            if let Some(metadata) = &commit.metadata {
                columns = Columns::of(metadata)?;
            }
            if number > 0 {
                self.check_appends(number, &commit, columns.lost_since(&before))?;
                is_stale |= !columns.keeps(&before);
            }
            versions.push(self.changes(number, commit, &before, &columns));
        }
        // Renaming, dropping or widening a column changes every row, and touches no file.
        if is_stale && (self.takes == Takes::Changes || self.has_position()) {
            versions.push(self.whole()?);
        }
        Ok(versions)
    }

    fn changes(&self, number: u64, commit: Commit, before: &Arc<Columns>, after: &Arc<Columns>) -> Version {
        let Commit { added, removed, change_files, time_ms, .. } = commit;
        let is_feed = self.takes == Takes::Changes;
        if is_feed && !change_files.is_empty() {
            let bytes = bytes_of(&change_files);
            return Version {
                number,
                bytes,
                rows: stamped(self.scan(after, change_files).change_rows(), number, time_ms),
            };
        }
        let join: fn(Difference) -> Batches = if is_feed { deletes_and_inserts } else { |rows| rows.added };
        let (bytes, added) = (bytes_of(&added), self.scan(after, added));
        let rows = match after.keeps(before) {
            true => difference::between(self.scan(after, removed), added, join),
            false => join(Difference { added: added.live_rows(), removed: self.scan(before, removed).live_rows() }),
        };
        Version { number, bytes, rows: if is_feed { stamped(rows, number, time_ms) } else { rows } }
    }

    /// A row that changes in a log with no position would count as its newest.
    fn check_appends(&self, number: u64, commit: &Commit, lost_column: Option<&String>) -> Result<()> {
        let change = match lost_column {
            _ if !self.is_unordered_log() => return Ok(()),
            Some(name) => format!("renames or drops `{name}`"),
            None if commit.removed.is_empty() => return Ok(()),
            None => "changes or deletes rows".to_owned(),
        };
        Err(Error::stopped(format!("version {number} {change}, which a log of changes does not"))
            .hint("read it with `format = \"delta-cdf\"`, or name the columns that order it in `position`"))
    }

    fn is_unordered_log(&self) -> bool {
        self.source.format == FormatName::Rows && !self.has_position()
    }

    fn has_position(&self) -> bool {
        self.source.position.as_ref().is_some_and(|columns| !columns.is_empty())
    }

    fn scan(&self, columns: &Arc<Columns>, files: Vec<LoggedFile>) -> Scan {
        Scan { upstream: self.upstream.clone(), columns: columns.clone(), files }
    }
}

fn columns_of(snapshot: &SnapshotRef) -> Result<Arc<Columns>> {
    Columns::of(snapshot.table_configuration().metadata())
}

fn bytes_of(files: &[LoggedFile]) -> u64 {
    files.iter().map(|file| file.size).sum()
}

fn deletes_and_inserts(rows: Difference) -> Batches {
    let deletes = with_column(rows.removed, CHANGE_TYPE, "delete".into());
    Box::new(deletes.chain(with_column(rows.added, CHANGE_TYPE, "insert".into())))
}

fn stamped(rows: Batches, version: u64, time_ms: Option<i64>) -> Batches {
    let time = ScalarValue::TimestampMicrosecond(time_ms.map(|ms| ms.saturating_mul(1000)), Some("UTC".into()));
    with_column(with_column(rows, "_commit_version", (version as i64).into()), "_commit_timestamp", time)
}

/// Gives every row a value, in place of any column of that name.
fn with_column(rows: Batches, name: &'static str, value: ScalarValue) -> Batches {
    Box::new(rows.map(move |batch| {
        let batch = batch?;
        let own = batch.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(batch.columns().to_vec());
        let added = iter::once((name, value.to_array_of_size(batch.num_rows())?));
        Ok(RecordBatch::try_from_iter(own.filter(|(own, _)| *own != name).chain(added))?)
    }))
}
