//! Reading a Parquet file in a store, fetching only the columns and pages that are asked for.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use rayon::prelude::*;

use super::foreign_types;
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
}

impl ParquetFile {
    pub fn open(store: Arc<dyn Store>, path: String, size: u64) -> Result<Self> {
        let blob: Arc<dyn Blob> = store.open(&path)?.into();
        let start = size.saturating_sub(if store.is_remote() { REMOTE_TAIL_BYTES } else { LOCAL_TAIL_BYTES });
        let tail = (start, blob.read(start..size)?);
        Self::read_footer(store, path, size, blob, tail)
    }

    /// A file whose bytes are all at hand.
    pub(super) fn of_content(store: Arc<dyn Store>, path: String, content: Bytes) -> Result<Self> {
        Self::read_footer(store, path, content.len() as u64, Arc::new(content.clone()), (0, content))
    }

    fn read_footer(
        store: Arc<dyn Store>,
        path: String,
        size: u64,
        blob: Arc<dyn Blob>,
        tail: (u64, Bytes),
    ) -> Result<Self> {
        let options = ArrowReaderOptions::new()
            .with_skip_arrow_metadata(true)
            .with_offset_index_policy(PageIndexPolicy::Optional);
        let ranges = Ranges { blob, size, held: vec![tail.clone()].into() };
        let reader = ArrowReaderMetadata::load(&ranges, options.clone())
            .and_then(|reader| foreign_types::read_whole(reader, options))
            .map_err(|error| unreadable(error.into(), store.as_ref(), &path))?;
        let ends = reader.metadata().row_groups().iter().scan(0, |end, group| {
            *end += group.num_rows() as u64;
            Some(*end)
        });
        let starts = std::iter::once(0).chain(ends).collect();
        Ok(Self { store, path, size, tail, reader, starts })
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

    /// The whole file, a part at a time.
    pub(super) fn pass_bytes_to(&self, mut each: impl FnMut(&[u8])) -> Result<()> {
        let (tail_start, tail) = &self.tail;
        if *tail_start > 0 {
            let blob = self.store.open(&self.path)?;
            for start in (0..*tail_start).step_by(PART_BYTES as usize) {
                each(&blob.read(start..(start + PART_BYTES).min(*tail_start))?);
            }
        }
        each(tail);
        Ok(())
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
        schema.fields().iter().any(|field| self.schema().fields().find(field.name()).is_some())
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
        let roots =
            self.schema().fields().iter().enumerate().filter(|(_, field)| schema.fields().find(field.name()).is_some());
        let projection = ProjectionMask::roots(self.reader.parquet_schema(), roots.map(|(index, _)| index));
        let blob: Arc<dyn Blob> = self.store.open(&self.path)?.into();
        let mut held = vec![self.tail.clone()];
        if self.store.is_remote() {
            let wanted = self.byte_ranges(group, &projection, selection.as_ref());
            held.extend(wanted.iter().map(|range| range.start).zip(blob.read_many(&wanted)?));
            held.sort_by_key(|(start, _)| *start);
        }
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(
            Ranges { blob, size: self.size, held: held.into() },
            self.reader.clone(),
        )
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
    if rows < SPLIT_FROM_ROWS {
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
    let columns = schema.fields().iter().map(|field| match batch.column_by_name(field.name()) {
        Some(column) => {
            types::convert(column, field.data_type()).map_err(|error| error.at(format!("column `{}`", field.name())))
        }
        None => Ok(new_null_array(field.data_type(), batch.num_rows())),
    });
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_>>()?, &counted(batch.num_rows()))?)
}

/// A file of which some ranges were fetched ahead. The rest is read when asked for.
#[derive(Clone)]
struct Ranges {
    blob: Arc<dyn Blob>,
    size: u64,
    held: Arc<[(u64, Bytes)]>,
}

impl Ranges {
    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if range.end > self.size {
            return Err(Error::storage("the footer points past the end of the file"));
        }
        let mut before =
            self.held[..self.held.partition_point(|(start, _)| *start <= range.start)].iter().rev().take(2);
        match before.find(|(start, bytes)| range.end <= start + bytes.len() as u64) {
            Some((start, bytes)) => Ok(bytes.slice((range.start - start) as usize..(range.end - start) as usize)),
            None => self.blob.read(range),
        }
    }

    /// How far the held range at `offset` reaches, so that a header is read without a request.
    fn held_until(&self, offset: u64) -> Option<u64> {
        self.held
            .iter()
            .map(|(start, bytes)| *start..start + bytes.len() as u64)
            .find(|held| held.contains(&offset))
            .map(|held| held.end)
    }
}

impl Length for Ranges {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Ranges {
    type T = BufReader<Cursor>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(1024, Cursor { ranges: self.clone(), offset: start }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.read(start..start.saturating_add(length as u64)).map_err(|error| ParquetError::External(error.into()))
    }
}

struct Cursor {
    ranges: Ranges,
    offset: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let limit = self.ranges.held_until(self.offset).unwrap_or(self.ranges.size);
        let bytes = self
            .ranges
            .read(self.offset.min(limit)..limit.min(self.offset + buffer.len() as u64))
            .map_err(io::Error::other)?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.offset += bytes.len() as u64;
        Ok(bytes.len())
    }
}
