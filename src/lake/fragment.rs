//! Fragments: some rows of one row group, which is the unit that work is spread over cores in.

use std::sync::Arc;

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use parquet::file::statistics::Statistics;
use rayon::prelude::*;

use super::deletion_vector::Unread;
use super::parquet_file::{conform, read_by_column};
use super::{DataFile, ParquetFile, Table};
use crate::Result;

const FEW_REMOTE_FRAGMENTS: usize = 8;

#[derive(Clone)]
pub struct Fragment {
    pub file: Arc<DataFile>,
    pub parquet: Arc<ParquetFile>,
    pub group: usize,
    rows: Rows,
    is_bookkeeping: fn(&str) -> bool,
    /// How many of the table's columns the file is too old to have.
    missing_columns: usize,
}

#[derive(Clone)]
enum Rows {
    All,
    /// Most of the group: it is read whole and then filtered.
    Flagged(BooleanArray),
    /// Sorted row numbers in the file: the rest is skipped.
    Listed(Arc<[u32]>),
}

impl Table {
    /// The live rows of these files.
    pub fn fragments(&self, files: &[Arc<DataFile>]) -> Result<Vec<Fragment>> {
        Unread::of(self, files).read()?;
        let of_file = |file: &Arc<DataFile>| {
            let dead = file.dead(self)?;
            let without_dead = |mut fragment: Fragment| {
                let all = fragment.parquet.rows_of(fragment.group);
                let mut dead = dead.range(all.start as u32..all.end as u32).peekable();
                if dead.peek().is_some() {
                    let mut live = BooleanBufferBuilder::new(fragment.len());
                    live.append_n(fragment.len(), true);
                    dead.for_each(|row| live.set_bit((u64::from(row) - all.start) as usize, false));
                    fragment.rows = Rows::Flagged(live.finish().into());
                }
                fragment
            };
            Ok(self
                .physical_fragments(file)?
                .into_iter()
                .map(without_dead)
                .filter(|fragment| fragment.len() > 0)
                .collect())
        };
        Ok(files.par_iter().map(of_file).collect::<Result<Vec<Vec<_>>>>()?.concat())
    }

    /// Every row of a file, dead or alive.
    pub(super) fn physical_fragments(&self, file: &Arc<DataFile>) -> Result<Vec<Fragment>> {
        let (parquet, is_bookkeeping) = (file.parquet(self)?, self.lake.roles.is_bookkeeping);
        let missing_columns = self.schema().fields().len().saturating_sub(parquet.schema().fields().len());
        let whole = |group| Fragment {
            file: file.clone(),
            parquet: parquet.clone(),
            group,
            rows: Rows::All,
            is_bookkeeping,
            missing_columns,
        };
        Ok((0..parquet.groups()).map(whole).collect())
    }

    /// The given rows of a file, which must be sorted.
    pub fn fragments_at(&self, file: &Arc<DataFile>, rows: &[u32]) -> Result<Vec<Fragment>> {
        let narrow = |fragment: Fragment| {
            let all = fragment.parquet.rows_of(fragment.group);
            let before = |end: u64| rows.partition_point(|&row| u64::from(row) < end);
            let inside = &rows[before(all.start)..before(all.end)];
            (!inside.is_empty()).then(|| fragment.only(inside))
        };
        Ok(self.physical_fragments(file)?.into_iter().filter_map(narrow).collect())
    }
}

impl Fragment {
    pub fn len(&self) -> usize {
        match &self.rows {
            Rows::All => self.parquet.group(self.group).num_rows() as usize,
            Rows::Flagged(live) => live.true_count(),
            Rows::Listed(rows) => rows.len(),
        }
    }

    /// The number in its file of each row, in order.
    pub fn row_numbers(&self) -> Vec<u32> {
        let all = self.parquet.rows_of(self.group);
        match &self.rows {
            Rows::All => (all.start as u32..all.end as u32).collect(),
            Rows::Flagged(live) => live.values().set_indices().map(|offset| all.start as u32 + offset as u32).collect(),
            Rows::Listed(rows) => rows.to_vec(),
        }
    }

    fn only(&self, rows: &[u32]) -> Self {
        let whole = rows.len() == self.parquet.group(self.group).num_rows() as usize;
        Self { rows: if whole { Rows::All } else { Rows::Listed(rows.into()) }, ..self.clone() }
    }

    /// The rows for which `keep`, which has one flag for each of ours, is true.
    pub fn filtered(&self, keep: &BooleanArray) -> Self {
        self.picked(&keep.values().set_indices().map(|place| place as u32).collect::<Vec<_>>())
    }

    /// The rows at these sorted places among ours.
    pub fn picked(&self, places: &[u32]) -> Self {
        let rows = self.row_numbers();
        self.only(&places.iter().map(|&place| rows[place as usize]).collect::<Vec<_>>())
    }

    /// About how much memory these rows take once they are read, bookkeeping aside.
    pub fn memory(&self) -> u64 {
        let (rows, all) = (self.len() as u64, (self.parquet.group(self.group).num_rows() as u64).max(1));
        self.parquet.memory_without(self.group, self.is_bookkeeping) * rows / all
            + 8 * rows * self.missing_columns as u64
    }

    /// Figures for the whole row group.
    pub fn statistics(&self, column: &str) -> Option<&Statistics> {
        self.parquet
            .group(self.group)
            .columns()
            .iter()
            .find(|chunk| chunk.column_path().parts() == [column])?
            .statistics()
    }

    /// The lowest and highest text in a column of the row group, if those are known.
    pub fn text_bounds(&self, column: &str) -> Option<(&str, &str)> {
        let statistics = self.statistics(column)?;
        let text = |bytes| std::str::from_utf8(bytes).ok();
        text(statistics.min_bytes_opt()?).zip(text(statistics.max_bytes_opt()?))
    }

    pub fn integer_bounds(&self, column: &str) -> Option<(i64, i64)> {
        let Statistics::Int64(bounds) = self.statistics(column)? else { return None };
        Some((*bounds.min_opt()?, *bounds.max_opt()?))
    }

    pub fn is_all_null(&self, column: &str) -> bool {
        let rows = self.parquet.group(self.group).num_rows() as u64;
        self.statistics(column).and_then(Statistics::null_count_opt) == Some(rows)
    }

    pub fn read(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        match &self.rows {
            Rows::All => self.parquet.read(self.group, schema, None),
            Rows::Flagged(live) => Ok(filter_record_batch(&self.parquet.read(self.group, schema, None)?, live)?),
            Rows::Listed(rows) => self.parquet.read(self.group, schema, Some(rows)),
        }
    }

    /// The same rows as [`Self::read`] gives, in batches small enough to stay in cache.
    pub fn stream(
        &self,
        schema: &SchemaRef,
        batch_rows: usize,
        mut each: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        if matches!(self.rows, Rows::Listed(_)) || !self.parquet.has_any_of(schema) {
            return each(self.read(schema)?);
        }
        let mut offset = 0;
        for batch in self.parquet.batches(self.group, schema, None, batch_rows)? {
            let mut batch = conform(&batch.map_err(|error| self.parquet.unreadable(error))?, schema)?;
            let start = offset;
            offset += batch.num_rows();
            if let Rows::Flagged(live) = &self.rows {
                batch = filter_record_batch(&batch, &live.slice(start, batch.num_rows()))?;
            }
            each(batch)?;
        }
        Ok(())
    }

    /// One batch for each fragment, read on all cores.
    pub fn read_all(fragments: &[Self], schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
        // From a bucket, each column that is read apart is a request, and most threads are there only to wait.
        let is_remote = fragments.first().is_some_and(|fragment| fragment.parquet.is_remote());
        let few = fragments.len() < if is_remote { FEW_REMOTE_FRAGMENTS } else { 2 * rayon::current_num_threads() };
        let read = |fragment: &Self| match few {
            true => read_by_column(schema, fragment.len(), |columns| fragment.read(columns)),
            false => fragment.read(schema),
        };
        fragments.par_iter().map(read).collect()
    }

    /// Runs of fragments that each fit in about `bytes_max` of memory, with `row_bytes` more for each row.
    pub fn in_portions(fragments: &[Self], bytes_max: usize, row_bytes: u64) -> impl Iterator<Item = &[Self]> {
        in_runs(fragments, bytes_max as u64, move |fragment| fragment.memory() + row_bytes * fragment.len() as u64)
    }
}

/// Runs of items whose sizes add up to no more than `max`. An item that is larger is a run by itself.
pub fn in_runs<T>(items: &[T], max: u64, size: impl Fn(&T) -> u64) -> impl Iterator<Item = &[T]> {
    let mut rest = items;
    std::iter::from_fn(move || {
        let mut sum = 0;
        let fits = rest.iter().take_while(|item| {
            sum += size(item);
            sum <= max
        });
        rest.split_off(..fits.count().max(1))
    })
}
