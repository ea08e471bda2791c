//! Streams of the rows in some of a Delta table's files.

use std::iter;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;

use super::columns::{Columns, Stored};
use super::upstream::{LoggedFile, Upstream};
use crate::source::parquet::{Batches, stream_group};
use crate::{Error, Result};

pub const CHANGE_TYPE: &str = "_change_type";

/// Some files, to be read under the columns of one version. Each is opened when its turn comes.
#[derive(Clone)]
pub struct Scan {
    pub upstream: Upstream,
    pub columns: Arc<Columns>,
    pub files: Vec<LoggedFile>,
}

impl Scan {
    pub fn live_rows(self) -> Batches {
        self.read(None)
    }

    /// The rows of change files, each with what has happened to it.
    pub fn change_rows(self) -> Batches {
        self.read(Some(CHANGE_TYPE))
    }

    fn read(mut self, extra: Option<&'static str>) -> Batches {
        flatten(std::mem::take(&mut self.files).into_iter().map(move |file| {
            let dead = self.upstream.dead_rows(&file)?;
            self.rows_of(file, extra, move |row| !dead.contains(row))
        }))
    }

    /// The rows of a file whose numbers are `wanted`. `extra` names a column to take that the table lacks.
    pub fn rows_of(
        &self,
        file: LoggedFile,
        extra: Option<&'static str>,
        wanted: impl Fn(u64) -> bool + Send + 'static,
    ) -> Result<Batches> {
        let parquet = self.upstream.open(&file)?.ok_or_else(|| {
            Error::stopped(format!("{} was vacuumed before its rows were read", file.path)).hint(super::RESYNC)
        })?;
        let (columns, schema, mut next_row) = (self.columns.clone(), parquet.schema().clone(), 0);
        let batches = (0..parquet.groups()).flat_map(move |group| stream_group(&parquet, group));
        Ok(Box::new(batches.map(move |batch| {
            let batch = batch?;
            let numbers = next_row..next_row + batch.num_rows() as u64;
            next_row = numbers.end;
            let batch = filter_record_batch(&batch, &numbers.map(&wanted).collect::<BooleanArray>())?;
            let stored = Stored { fields: schema.fields(), arrays: batch.columns(), rows: batch.num_rows() };
            let mut selected = columns.select(&file, &stored).map_err(|error| error.at(&file.path))?;
            selected.extend(extra.and_then(|name| Some((name.to_owned(), batch.column_by_name(name)?.clone()))));
            Ok(RecordBatch::try_from_iter(selected)?)
        })))
    }
}

/// One stream from several, any of which may fail to start.
pub fn flatten(streams: impl Iterator<Item = Result<Batches>> + Send + 'static) -> Batches {
    Box::new(streams.flat_map(|stream| stream.unwrap_or_else(|error| Box::new(iter::once(Err(error))))))
}
