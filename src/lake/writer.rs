//! Writing batches into new data files, encoded on all cores.

use std::collections::HashSet;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;
use rayon::prelude::*;

use super::log::Add;
use super::recorded::Recorded;
use super::stats::Stats;
use super::{DataFile, Lake, Table, sized};
use crate::Result;
use crate::change::bytes::ByteColumn;

const GROUP_ROWS_MAX: usize = sized(1 << 17, 16);
const GROUP_BYTES_MAX: usize = 32 << 20;
/// A merge takes raw files whole where it can, so one must fit in a slice of the default budget.
const FILE_ROWS_MAX: usize = sized(1 << 20, 48);
const FILE_BYTES_MAX: usize = 160 << 20;
/// Small pages let a probe skip most of a column.
const PAGE_ROWS_MAX: usize = 8192;
/// As in other Delta writers, the log has statistics for this many columns, besides bookkeeping and the key.
const DESCRIBED_COLUMNS_MAX: usize = 32;
/// The delta encoder sets a mebibyte aside for each column, so the later columns of a very wide table go without.
const DELTA_COLUMNS_MAX: usize = 128;
const SAMPLE_ROWS: usize = 512;
const SAMPLE_VALUE_BYTES: usize = 4096;
/// Under this many rows, handing columns to other threads costs more than it saves.
const PARALLEL_FROM_ROWS: usize = 2048;

pub struct Writer {
    lake: Lake,
    root: String,
    schema: SchemaRef,
    key: Vec<String>,
    /// Row groups that are waiting to be encoded. Only the last may still grow.
    groups: Vec<Group>,
    open: Option<OpenFile>,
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
        Self { lake, root, schema, key: key.to_vec(), groups: Vec::new(), open: None, written: Vec::new() }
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
            let mut group = self.groups.pop_if(|group| room(group) > 0).unwrap_or_default();
            let rows = room(&group).min(batch.num_rows() - offset);
            group.batches.push(batch.slice(offset, rows));
            (group.rows, group.bytes, offset) = (group.rows + rows, group.bytes + rows * row_bytes, offset + rows);
            let full = room(&group) == 0;
            self.groups.push(group);
            if full {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// The memory held by rows that are not yet written.
    pub fn buffered_bytes(&self) -> usize {
        self.groups.iter().map(|group| group.bytes).sum()
    }

    pub fn finish(&mut self) -> Result<Vec<DataFile>> {
        self.flush()?;
        self.close_file()?;
        Ok(std::mem::take(&mut self.written))
    }

    fn flush(&mut self) -> Result<()> {
        for group in std::mem::take(&mut self.groups) {
            let mut open = self.open.take().map_or_else(|| self.open_file(&group), Ok)?;
            let chunks = self.encode(&group, &open)?;
            let mut row_group = open.file.next_row_group()?;
            chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut row_group))?;
            row_group.close()?;
            (open.rows, open.bytes) = (open.rows + group.rows, open.bytes + group.bytes);
            let full = open.rows >= FILE_ROWS_MAX || open.bytes >= FILE_BYTES_MAX;
            self.open = Some(open);
            if full {
                self.close_file()?;
            }
        }
        Ok(())
    }

    fn encode(&self, group: &Group, open: &OpenFile) -> Result<Vec<ArrowColumnChunk>> {
        let layout = open.file.schema_descr();
        let mut writers: Vec<Vec<_>> = self.schema.fields().iter().map(|_| Vec::new()).collect();
        for (leaf, writer) in
            open.columns.create_column_writers(open.file.flushed_row_groups().len())?.into_iter().enumerate()
        {
            writers[layout.get_column_root_idx(leaf)].push(writer);
        }
        let (fields, at_least) =
            (self.schema.fields(), if group.rows < PARALLEL_FROM_ROWS { usize::MAX / 2 } else { 1 });
        let chunks =
            writers.into_par_iter().enumerate().with_max_len(1).with_min_len(at_least).map(|(index, mut leaves)| {
                for batch in &group.batches {
                    let values = compute_leaves(&fields[index], batch.column(index))?;
                    leaves.iter_mut().zip(&values).try_for_each(|(leaf, values)| leaf.write(values))?;
                }
                leaves.into_iter().map(|leaf| Ok(leaf.close()?)).collect()
            });
        Ok(chunks.collect::<Result<Vec<Vec<_>>>>()?.into_iter().flatten().collect())
    }

    fn open_file(&self, first: &Group) -> Result<OpenFile> {
        let name = new_file_name();
        let upload = Recorded::create(self.lake.store.as_ref(), &format!("{}/{name}", self.root))?;
        let options = ArrowWriterOptions::new().with_properties(self.properties(first)?).with_skip_arrow_metadata(true);
        let (file, columns) =
            ArrowWriter::try_new_with_options(upload, self.schema.clone(), options)?.into_serialized_writer()?;
        Ok(OpenFile { name, file, columns, rows: 0, bytes: 0 })
    }

    /// Chooses each column's encoding from its type and a sample of its values.
    fn properties(&self, first: &Group) -> Result<WriterProperties> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_statistics_truncate_length(Some(256))
            .set_data_page_row_count_limit(PAGE_ROWS_MAX)
            .set_write_batch_size(PAGE_ROWS_MAX / 4);
        let Some(rows) = first.batches.iter().max_by_key(|batch| batch.num_rows()) else {
            return Ok(properties.build());
        };
        for (index, (field, values)) in self.schema.fields().iter().zip(rows.columns()).enumerate() {
            let path = || ColumnPath::new(vec![field.name().clone()]);
            let is_bookkeeping = (self.lake.roles.is_bookkeeping)(field.name());
            let text = matches!(field.data_type(), DataType::Utf8 | DataType::Binary);
            let sample = if text { Sample::of(values)? } else { Sample::default() };
            if sample.is_repetitive {
                properties = properties.set_column_dictionary_enabled(path(), true);
            } else if is_stored_as_integer(field.data_type()) && (index < DELTA_COLUMNS_MAX || is_bookkeeping) {
                properties = properties.set_column_encoding(path(), Encoding::DELTA_BINARY_PACKED);
                properties = properties.set_column_compression(path(), Compression::UNCOMPRESSED);
            } else if sample.resists_packing && !self.lake.store.is_remote() {
                // From a disk, reading the extra bytes takes less time than unpacking them would.
                properties = properties.set_column_compression(path(), Compression::UNCOMPRESSED);
            }
            // Bounds on free text are slow to find and rarely rule out a file.
            if self.lake.roles.undescribed == Some(field.name()) {
                continue;
            }
            if is_bookkeeping
                || self.key.contains(field.name())
                || (index < DESCRIBED_COLUMNS_MAX && (sample.is_repetitive || !text))
            {
                properties = properties.set_column_statistics_enabled(path(), EnabledStatistics::Chunk);
            }
        }
        Ok(properties.build())
    }

    fn close_file(&mut self) -> Result<()> {
        let Some(OpenFile { name, mut file, .. }) = self.open.take() else { return Ok(()) };
        let footer = file.finish()?;
        let content = file.inner_mut().finish()?;
        let stats = Stats::of(&self.schema, &footer).print();
        let add = Add {
            path: name,
            size: file.bytes_written() as u64,
            modification_time: self.lake.now_ms(),
            stats,
            tags: Some(file.inner().checksum.as_tags()),
            ..Add::default()
        };
        self.written.push(DataFile::new(add).with_content(content));
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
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

fn is_stored_as_integer(data_type: &DataType) -> bool {
    data_type.is_integer() || data_type.is_temporal() || matches!(data_type, DataType::Decimal128(..=18, _))
}

/// What some values of a text column say of the rest.
#[derive(Default)]
struct Sample {
    is_repetitive: bool,
    /// Snappy would not halve it.
    resists_packing: bool,
}

impl Sample {
    fn of(values: &ArrayRef) -> Result<Self> {
        let column = ByteColumn::new(values)?;
        let rows = (0..values.len()).step_by(values.len() / SAMPLE_ROWS + 1);
        let sample: Vec<&[u8]> = rows.filter_map(|row| column.get(row)).collect();
        let mut plain = Vec::new();
        for value in &sample {
            plain.extend((value.len() as u32).to_le_bytes());
            plain.extend(&value[..value.len().min(SAMPLE_VALUE_BYTES)]);
        }
        let packed = || snap::raw::Encoder::new().compress_vec(&plain).map_or(0, |packed| packed.len());
        Ok(Self {
            is_repetitive: sample.iter().collect::<HashSet<_>>().len() * 4 <= sample.len() * 3,
            resists_packing: sample.len() >= SAMPLE_ROWS / 16 && packed() * 2 > plain.len(),
        })
    }
}
