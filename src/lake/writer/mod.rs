//! Writing batches into new data files, encoded on all cores.

mod constant;
mod encodings;

use std::thread::JoinHandle;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::properties::EnabledStatistics;
use parquet::file::writer::SerializedFileWriter;
use rayon::prelude::*;

use self::constant::Constant;
use super::log::{Add, Tags};
use super::recorded::Recorded;
use super::stats::Stats;
use super::{DataFile, Lake, Table, sized};
use crate::Result;

const GROUP_ROWS_MAX: usize = sized(1 << 17, 16);
const GROUP_BYTES_MAX: usize = 32 << 20;
/// A merge takes raw files whole where it can, so one must fit in a slice of the default budget.
const FILE_ROWS_MAX: usize = sized(1 << 20, 48);
const FILE_BYTES_MAX: usize = 160 << 20;
/// Under this many rows, handing columns to other threads costs more than it saves.
const PARALLEL_FROM_ROWS: usize = 2048;

pub struct Writer {
    lake: Lake,
    root: String,
    schema: SchemaRef,
    key: Vec<String>,
    /// The rows that are waiting to be encoded.
    group: Group,
    open: Option<OpenFile>,
    /// The file before it, on its way to the disk or the bucket.
    closing: Option<JoinHandle<Result<DataFile>>>,
    written: Vec<DataFile>,
}

#[derive(Default)]
struct Group {
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

struct OpenFile {
    name: String,
    file: SerializedFileWriter<Recorded>,
    columns: ArrowRowGroupWriterFactory,
    rows: usize,
    bytes: usize,
}

impl Writer {
    /// Files for `table` with the columns of `schema`. They belong to it once added to a draft.
    pub fn new(table: &Table, schema: SchemaRef, key: &[String]) -> Self {
        let (lake, root) = (table.lake.clone(), table.root.clone());
        Self {
            lake,
            root,
            schema,
            key: key.to_vec(),
            group: Group::default(),
            open: None,
            closing: None,
            written: Vec::new(),
        }
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = super::parquet_file::conform(batch, &self.schema)?;
        let bytes: usize =
            batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or_default()).sum();
        let row_bytes = bytes / batch.num_rows().max(1) + 1;
        let mut offset = 0;
        while offset < batch.num_rows() {
            let room = |group: &Group| {
                (GROUP_ROWS_MAX - group.rows).min(GROUP_BYTES_MAX.saturating_sub(group.bytes).div_ceil(row_bytes))
            };
            let group = &mut self.group;
            let rows = room(group).min(batch.num_rows() - offset);
            group.batches.push(batch.slice(offset, rows));
            (group.rows, group.bytes, offset) = (group.rows + rows, group.bytes + rows * row_bytes, offset + rows);
            if room(group) == 0 {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// The memory held by rows that are not yet written.
    pub fn buffered_bytes(&self) -> usize {
        self.group.bytes
    }

    pub fn finish(&mut self) -> Result<Vec<DataFile>> {
        self.flush()?;
        let last = self.open.take().map(|open| open.close(&self.lake, &self.schema)).transpose();
        self.await_closing()?;
        self.written.extend(last?);
        Ok(std::mem::take(&mut self.written))
    }

    fn flush(&mut self) -> Result<()> {
        let group = std::mem::take(&mut self.group);
        let Some(sample) = group.batches.iter().max_by_key(|batch| batch.num_rows()) else { return Ok(()) };
        let mut open = self.open.take().map_or_else(|| self.open_file(sample), Ok)?;
        open.append(self.encode(&group, &open)?)?;
        (open.rows, open.bytes) = (open.rows + group.rows, open.bytes + group.bytes);
        if open.rows < FILE_ROWS_MAX && open.bytes < FILE_BYTES_MAX {
            self.open = Some(open);
            return Ok(());
        }
        // Making a file durable is mostly waiting, so the next one is begun meanwhile.
        self.await_closing()?;
        let (lake, schema) = (self.lake.clone(), self.schema.clone());
        self.closing = Some(std::thread::Builder::new().spawn(move || open.close(&lake, &schema))?);
        Ok(())
    }

    fn await_closing(&mut self) -> Result<()> {
        let closed =
            self.closing.take().map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        closed.transpose().map(|file| self.written.extend(file))
    }

    fn encode(&self, group: &Group, open: &OpenFile) -> Result<Vec<Chunk>> {
        let (layout, properties) = (open.file.schema_descr(), open.file.properties());
        let mut writers: Vec<Vec<_>> = self.schema.fields().iter().map(|_| Vec::new()).collect();
        for (leaf, writer) in
            open.columns.create_column_writers(open.file.flushed_row_groups().len())?.into_iter().enumerate()
        {
            writers[layout.get_column_root_idx(leaf)].push((layout.column(leaf), writer));
        }
        let (fields, at_least) =
            (self.schema.fields(), if group.rows < PARALLEL_FROM_ROWS { usize::MAX / 2 } else { 1 });
        let chunks =
            writers.into_par_iter().enumerate().with_max_len(1).with_min_len(at_least).map(|(index, mut leaves)| {
                let parts = || group.batches.iter().map(|batch| batch.column(index));
                if let [(column, _)] = &leaves[..]
                    && let Some(constant) = Constant::of(parts(), column)
                {
                    let is_described = properties.statistics_enabled(column.path()) != EnabledStatistics::None;
                    let (bytes, described) = constant.encode(column.clone(), group.rows, is_described)?;
                    return Ok(vec![Chunk::Constant(bytes, described)]);
                }
                for part in parts() {
                    let values = compute_leaves(&fields[index], part)?;
                    leaves.iter_mut().zip(&values).try_for_each(|((_, leaf), values)| leaf.write(values))?;
                }
                leaves.into_iter().map(|(_, leaf)| Ok(Chunk::Encoded(leaf.close()?))).collect()
            });
        Ok(chunks.collect::<Result<Vec<Vec<_>>>>()?.into_iter().flatten().collect())
    }

    fn open_file(&self, sample: &RecordBatch) -> Result<OpenFile> {
        let name = new_file_name();
        let mut upload = Recorded::create(self.lake.store.as_ref(), &format!("{}/{name}", self.root))?;
        upload.checksums.expect_pages([b"PAR1".len()]);
        let properties = encodings::properties(&self.lake, &self.key, sample)?;
        let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        let (file, columns) =
            ArrowWriter::try_new_with_options(upload, self.schema.clone(), options)?.into_serialized_writer()?;
        Ok(OpenFile { name, file, columns, rows: 0, bytes: 0 })
    }
}

/// One column of a row group.
enum Chunk {
    Encoded(ArrowColumnChunk),
    Constant(Bytes, ColumnCloseResult),
}

impl Chunk {
    /// The dictionary's, which is zero if there is none, and then each data page's.
    fn page_lengths(&self) -> impl Iterator<Item = usize> {
        let described = match self {
            Self::Encoded(chunk) => chunk.close(),
            Self::Constant(_, described) => described,
        };
        let pages = described.offset_index.iter().flat_map(|index| index.page_locations());
        let lengths = pages.map(|page| page.compressed_page_size as usize);
        std::iter::once(described.metadata.compressed_size() as usize - lengths.clone().sum::<usize>()).chain(lengths)
    }
}

impl OpenFile {
    fn append(&mut self, chunks: Vec<Chunk>) -> Result<()> {
        self.file.inner_mut().checksums.expect_pages(chunks.iter().flat_map(Chunk::page_lengths));
        let mut group = self.file.next_row_group()?;
        for chunk in chunks {
            match chunk {
                Chunk::Encoded(chunk) => chunk.append_to_row_group(&mut group)?,
                Chunk::Constant(bytes, described) => group.append_column(&bytes, described)?,
            }
        }
        Ok(group.close().map(drop)?)
    }

    fn close(self, lake: &Lake, schema: &SchemaRef) -> Result<DataFile> {
        let Self { name, mut file, bytes, .. } = self;
        file.flush()?;
        file.append_key_value_metadata(file.inner().checksums.of_pages());
        let footer = file.finish()?;
        let content = file.inner_mut().finish()?;
        let add = Add {
            path: name,
            size: file.bytes_written() as u64,
            modification_time: lake.now_ms(),
            stats: Stats::of(schema, &footer).print(),
            tags: Some(Tags { footer: Some(file.inner().checksums.of_footer()), memory: Some(bytes.to_string()) }),
            ..Add::default()
        };
        Ok(DataFile::new(add).with_content(content))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.await_closing();
        let abandoned: Vec<String> = self.written.iter().map(|file| format!("{}/{}", self.root, file.name())).collect();
        if !abandoned.is_empty() {
            // Vacuum removes whatever this cannot.
            let _ = self.lake.store.delete(&abandoned);
        }
    }
}

pub(super) fn new_file_name() -> String {
    format!("{}.parquet", uuid::Uuid::new_v4().simple())
}
