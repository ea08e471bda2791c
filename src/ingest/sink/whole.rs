//! Passing the files of the format `snapshot` through their comparison.

use std::sync::Arc;

use arrow::array::Array;
use arrow::compute::{max, min};
use arrow::datatypes::Schema;

use super::Sink;
use crate::Result;
use crate::change::key::Key;
use crate::format::Changes;
use crate::ingest::Role;
use crate::ingest::piece::Piece;
use crate::ingest::snapshot::{Comparison, Digester};
use crate::lake::Draft;
use crate::source::{Input, Snapshot};

/// The snapshot that is being read.
pub struct Whole {
    snapshot: Arc<Snapshot>,
    /// What its `time` column says.
    time: Option<i64>,
    /// It starts at the first write, when the types are known.
    comparison: Option<Comparison>,
}

impl Whole {
    pub fn is_dated(&self) -> bool {
        self.time.or(self.snapshot.time).is_some()
    }

    pub fn has_begun(&self) -> bool {
        self.comparison.is_some()
    }
}

impl Sink<'_> {
    /// Ends the snapshot before, if these changes are of another.
    pub(super) fn open_snapshot(&mut self, changes: &Changes, input: &Input, role: &Role) -> Result<()> {
        let undated = |name: &str| Arc::new(Snapshot { name: name.to_owned(), time: None, adds_parts: false });
        let snapshot = match role {
            Role::Resync(_) => undated("resync"),
            _ => input.snapshot.clone().unwrap_or_else(|| undated(&input.name)),
        };
        if self.whole.as_ref().is_some_and(|whole| whole.snapshot != snapshot) {
            self.close_snapshot()?;
        }
        let whole = self.whole.get_or_insert(Whole { snapshot, time: None, comparison: None });
        if let Some(latest) = max(&changes.times).filter(|_| !self.state.has_row_times) {
            let is_one_time = min(&changes.times) == Some(latest) && changes.times.null_count() == 0;
            // A column such as `updated_at` dates each row, and not the export.
            if !is_one_time || *whole.time.get_or_insert(latest) != latest {
                (self.state.has_row_times, self.must_read_again) = (true, true);
            }
        }
        Ok(())
    }

    /// `None` until the table has a key.
    fn digester(&self) -> Result<Option<Digester>> {
        let key = self.state.stored_key(self.table, self.draft.schema()).filter(|key| !key.is_empty());
        let dating = self.source.time.as_ref().filter(|_| !self.state.has_row_times);
        let digester = |key: Vec<String>| {
            let key = Key::new(self.draft.schema(), &key, self.draft.id())?;
            let ignored = dating.and_then(|name| Some(self.columns.get(&self.table.column_id(name))?.name().clone()));
            let values = Schema::new(self.columns.typed_fields().collect::<Vec<_>>());
            Ok(Digester::new(&self.base, key, Arc::new(values), ignored))
        };
        key.map(digester).transpose()
    }

    /// Leaves in the pieces of a snapshot only the rows that it changes.
    pub(super) fn compare(&mut self, pieces: &mut [Piece]) -> Result<()> {
        if self.whole.as_ref().is_some_and(|whole| !whole.has_begun())
            && let Some(digester) = self.digester()?
            && let Some(whole) = &mut self.whole
        {
            whole.comparison = Some(Comparison::begin(&self.draft, &whole.snapshot, whole.time, digester)?);
        }
        let comparison = self.whole.as_mut().and_then(|whole| whole.comparison.as_mut());
        comparison.map_or(Ok(()), |comparison| comparison.keep_changed(pieces, &self.columns, self.source.zone()))
    }

    pub(super) fn close_snapshot(&mut self) -> Result<()> {
        if self.source.has_whole_files() {
            self.write(true)?;
        }
        if self.whole.is_some() && !self.must_read_again {
            // A snapshot with no rows has not begun yet.
            self.prepare_to_write()?;
            self.compare(&mut [])?;
        }
        let comparison = self.whole.take().and_then(|whole| whole.comparison);
        let Some(comparison) = comparison.filter(|_| !self.must_read_again) else { return Ok(()) };
        let staging = &mut self.staging;
        let mut append = |draft: &mut Draft, pieces: &mut dyn Iterator<Item = Result<Piece>>| {
            for piece in pieces {
                staging.write(draft, vec![piece?])?;
            }
            staging.close(draft)
        };
        if comparison.finish(&mut self.draft, self.table, &mut append)? {
            (self.state.edition, self.has_news) = (self.base.next_version(), true);
        }
        Ok(())
    }
}
