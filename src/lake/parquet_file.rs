//! Reading a Parquet file in a store, fetching only the columns and pages that are asked for.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, RowGroupMetaData};
use rayon::prelude::*;

use super::checksum::{self, FooterSum, PageSums};
use super::foreign_types;
use super::ranges::{BAD_CHECKSUM, Ranges};
use super::store::{Blob, Store};
use crate::change::types;
use crate::{Error, ErrorKind, Result};

/// The end of a file is read in one go, which usually brings the footer and the page locations.
const LOCAL_TAIL_BYTES: u64 = 32 << 10;
const REMOTE_TAIL_BYTES: u64 = 256 << 10;
const PART_BYTES: u64 = 4 << 20;

pub struct ParquetFile {
    store: Arc<dyn Store>,
    path: String,
    size: u64,
    tail: (u64, Bytes),
    reader: ArrowReaderMetadata,
    /// The first row of each row group, and then the row count.
    starts: Vec<u64>,
    /// Set at once if the file is not ours, and otherwise by the first read.
    pages: OnceLock<Option<Arc<PageSums>>>,
}

impl ParquetFile {
    /// Someone else's file.
    pub fn open(store: Arc<dyn Store>, path: String, size: u64) -> Result<Self> {
        Self::of_table(store, path, size, None, None)
    }

    /// `content` is the whole file, if that is at hand.
    pub(super) fn of_table(
        store: Arc<dyn Store>,
        path: String,
        size: u64,
        content: Option<Bytes>,
        footer: Option<FooterSum>,
    ) -> Result<Self> {
        let (blob, tail): (Arc<dyn Blob>, _) = match content {
            Some(content) => (Arc::new(content.clone()), (0, content)),
            None => {
                let usual = if store.is_remote() { REMOTE_TAIL_BYTES } else { LOCAL_TAIL_BYTES };
                let start = size.saturating_sub(footer.map_or(usual, |footer| footer.length.max(usual)));
                let blob = store.open(&path)?;
                let tail = blob.read(start..size)?;
                (blob.into(), (start, tail))
            }
        };
        if footer.is_some_and(|footer| !footer.fits(&tail.1)) {
            return Err(checksum::damaged(store.locate(&path)));
        }
        let options = ArrowReaderOptions::new()
            .with_skip_arrow_metadata(true)
            .with_offset_index_policy(PageIndexPolicy::Optional);
        let ranges = Ranges { blob, size, held: vec![tail.clone()].into(), pages: None };
        let reader = ArrowReaderMetadata::load(&ranges, options.clone())
            .and_then(|reader| foreign_types::read_whole(reader, options))
            .map_err(|error| unreadable(error.into(), store.as_ref(), &path))?;
        let ends = reader.metadata().row_groups().iter().scan(0, |end, group| {
            *end += group.num_rows() as u64;
            Some(*end)
        });
        let starts = std::iter::once(0).chain(ends).collect();
        let pages = if footer.is_some() { OnceLock::new() } else { OnceLock::from(None) };
        Ok(Self { store, path, size, tail, reader, starts, pages })
    }

    pub fn schema(&self) -> &SchemaRef {
        self.reader.schema()
    }

    pub(super) fn is_remote(&self) -> bool {
        self.store.is_remote()
    }

    pub fn footer(&self) -> &ParquetMetaData {
        self.reader.metadata()
    }

    /// The bytes at the end of the file.
    pub fn tail(&self) -> &Bytes {
        &self.tail.1
    }

    fn ranges(&self, blob: Arc<dyn Blob>, held: Vec<(u64, Bytes)>) -> Ranges {
        let pages = self.pages.get_or_init(|| PageSums::of(self.footer()).map(Arc::new)).clone();
        Ranges { blob, size: self.size, held: held.into(), pages }
    }

    pub(super) fn check_every_page(&self) -> Result<()> {
        let ranges = self.ranges(self.store.open(&self.path)?.into(), vec![self.tail.clone()]);
        let mut runs = ranges.pages.iter().flat_map(|pages| pages.in_runs(PART_BYTES));
        runs.try_for_each(|run| ranges.read_pages(run).map(drop)).map_err(|error| self.unreadable(error))
    }

    pub fn rows(&self) -> u64 {
        self.starts[self.groups()]
    }

    pub fn groups(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn rows_of(&self, group: usize) -> Range<u64> {
        self.starts[group]..self.starts[group + 1]
    }

    pub fn group(&self, group: usize) -> &RowGroupMetaData {
        self.footer().row_group(group)
    }

    /// About how much memory a row group takes once it is read.
    pub fn memory_of(&self, group: usize) -> u64 {
        self.memory_without(group, |_| false)
    }

    pub(super) fn memory_without(&self, group: usize, left_out: fn(&str) -> bool) -> u64 {
        let columns = self.group(group).columns().iter().filter(|column| !left_out(column.column_descr().name()));
        let bytes = columns.map(|column| {
            column.unencoded_byte_array_data_bytes().unwrap_or(column.uncompressed_size()) + 8 * column.num_values()
        });
        bytes.sum::<i64>() as u64
    }

    pub fn has_any_of(&self, schema: &Schema) -> bool {
        self.places_of(schema).next().is_some()
    }

    /// Where the file has the columns of `schema`.
    fn places_of(&self, schema: &Schema) -> impl Iterator<Item = usize> {
        let wanted: HashSet<&str, foldhash::fast::RandomState> =
            schema.fields().iter().map(|field| field.name().as_str()).collect();
        let fields = self.schema().fields();
        (0..fields.len()).filter(move |&place| wanted.contains(fields[place].name().as_str()))
    }

    /// One row group as one batch of `schema`. `rows` are sorted, and counted from the start of the file.
    pub fn read(&self, group: usize, schema: &SchemaRef, rows: Option<&[u32]>) -> Result<RecordBatch> {
        let all = self.rows_of(group);
        let count = rows.map_or((all.end - all.start) as usize, <[u32]>::len);
        let selection = rows.map(|rows| {
            let offset = |row: u32| (u64::from(row) - all.start) as usize;
            let runs = rows.chunk_by(|a, b| a + 1 == *b).map(|run| offset(run[0])..offset(run[0]) + run.len());
            RowSelection::from_consecutive_ranges(runs, (all.end - all.start) as usize)
        });
        let read = match self.has_any_of(schema) && count > 0 {
            true => self
                .batches(group, schema, selection, count)?
                .next()
                .transpose()
                .map_err(|error| self.unreadable(error))?,
            false => None,
        };
        let no_columns = || RecordBatch::try_new_with_options(Arc::new(Schema::empty()), vec![], &counted(count));
        conform(&read.map_or_else(no_columns, Ok)?, schema)
    }

    /// One row group, whole. On a disk, idle cores share its columns. From a bucket that would take more requests.
    pub fn read_whole(&self, group: usize) -> Result<RecordBatch> {
        let read = |columns: &SchemaRef| self.read(group, columns, None);
        match self.store.is_remote() {
            true => read(self.schema()),
            false => read_by_column(self.schema(), self.group(group).num_rows() as usize, read),
        }
    }

    /// The columns of `schema` that the file has, in the file's own types.
    pub fn batches(
        &self,
        group: usize,
        schema: &Schema,
        selection: Option<RowSelection>,
        batch_rows: usize,
    ) -> Result<ParquetRecordBatchReader> {
        let projection = ProjectionMask::roots(self.reader.parquet_schema(), self.places_of(schema));
        let blob: Arc<dyn Blob> = self.store.open(&self.path)?.into();
        let mut held = vec![self.tail.clone()];
        if self.store.is_remote() {
            let wanted = self.byte_ranges(group, &projection, selection.as_ref());
            held.extend(wanted.iter().map(|range| range.start).zip(blob.read_many(&wanted)?));
            held.sort_by_key(|(start, _)| *start);
        }
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(self.ranges(blob, held), self.reader.clone())
            .with_row_groups(vec![group])
            .with_projection(projection)
            .with_batch_size(batch_rows);
        let builder = match selection {
            Some(selection) => builder.with_row_selection(selection),
            None => builder,
        };
        builder.build().map_err(|error| self.unreadable(error))
    }

    fn byte_ranges(
        &self,
        group: usize,
        projection: &ProjectionMask,
        selection: Option<&RowSelection>,
    ) -> Vec<Range<u64>> {
        let mut ranges = Vec::new();
        for (leaf, column) in
            self.group(group).columns().iter().enumerate().filter(|(leaf, _)| projection.leaf_included(*leaf))
        {
            let (start, length) = column.byte_range();
            let pages = self
                .footer()
                .offset_index()
                .and_then(|index| index.get(group)?.get(leaf))
                .map(|index| index.page_locations());
            match selection.zip(pages) {
                Some((selection, pages)) => {
                    let dictionary = pages.first().map(|page| start..page.offset as u64);
                    ranges.extend(dictionary.into_iter().chain(selection.scan_ranges(pages)));
                }
                None => ranges.push(start..start + length),
            }
        }
        ranges.retain(|range| !range.is_empty() && range.start < self.tail.0);
        ranges
    }

    pub fn unreadable(&self, error: impl Into<Error>) -> Error {
        unreadable(error.into(), self.store.as_ref(), &self.path)
    }
}

fn unreadable(error: Error, store: &dyn Store, path: &str) -> Error {
    match error.kind() {
        ErrorKind::Missing => error,
        _ if error.message().contains(BAD_CHECKSUM) => checksum::damaged(store.locate(path)),
        _ => error
            .at(store.locate(path))
            .or_hint("the file is damaged or not yet whole: replace it, or wait for its writer"),
    }
}

/// Reads a column to a thread, if there are enough rows to be worth it.
pub(super) fn read_by_column(
    schema: &SchemaRef,
    rows: usize,
    read: impl Fn(&SchemaRef) -> Result<RecordBatch> + Sync,
) -> Result<RecordBatch> {
    const SPLIT_FROM_ROWS: usize = 8192;
    const SPLIT_COLUMNS_MAX: usize = 256;
    if rows < SPLIT_FROM_ROWS || schema.fields().len() > SPLIT_COLUMNS_MAX {
        return read(schema);
    }
    let column = |field: &Arc<_>| Ok(read(&Arc::new(Schema::new([Arc::clone(field)])))?.column(0).clone());
    let columns = schema.fields().par_iter().map(column).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &counted(rows))?)
}

fn counted(rows: usize) -> RecordBatchOptions {
    RecordBatchOptions::new().with_row_count(Some(rows))
}

/// A batch under `schema`: columns are matched by name, widened where needed, and null where missing.
pub fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let names = batch.schema_ref().fields().iter().map(|field| field.name().as_str());
    let given: HashMap<&str, &ArrayRef, foldhash::fast::RandomState> = names.zip(batch.columns()).rev().collect();
    // Missing columns share their nulls, since there may be thousands.
    let mut nulls: HashMap<&DataType, ArrayRef> = HashMap::new();
    let columns = schema.fields().iter().map(|field| match given.get(field.name().as_str()) {
        Some(column) => {
            types::convert(column, field.data_type()).map_err(|error| error.at(format!("column `{}`", field.name())))
        }
        None => {
            let null = || new_null_array(field.data_type(), batch.num_rows());
            Ok(nulls.entry(field.data_type()).or_insert_with(null).clone())
        }
    });
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_>>()?, &counted(batch.num_rows()))?)
}
