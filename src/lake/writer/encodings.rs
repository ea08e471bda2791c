//! How each column of a new file is encoded, packed and described.

use std::collections::HashSet;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::DataType;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;

use crate::Result;
use crate::change::bytes::ByteColumn;
use crate::lake::Lake;

/// Small pages let a probe skip most of a column.
const PAGE_ROWS_MAX: usize = 8192;
/// As in other Delta writers, the log has statistics for this many columns, besides bookkeeping and the key.
const DESCRIBED_COLUMNS_MAX: usize = 32;
/// The delta encoder sets a mebibyte aside for each column, so the later columns of a very wide table go without.
const DELTA_COLUMNS_MAX: usize = 128;
const SAMPLE_ROWS: usize = 512;
const SAMPLE_VALUE_BYTES: usize = 4096;

/// Chooses each column's encoding from its type and a sample of its values.
pub fn properties(lake: &Lake, key: &[String], rows: &RecordBatch) -> Result<WriterProperties> {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_statistics_truncate_length(Some(256))
        .set_data_page_row_count_limit(PAGE_ROWS_MAX)
        .set_write_batch_size(PAGE_ROWS_MAX / 4);
    for (index, (field, values)) in rows.schema_ref().fields().iter().zip(rows.columns()).enumerate() {
        let path = || ColumnPath::new(vec![field.name().clone()]);
        let is_bookkeeping = (lake.roles.is_bookkeeping)(field.name());
        let text = matches!(field.data_type(), DataType::Utf8 | DataType::Binary);
        let sample = if text { Sample::of(values)? } else { Sample::default() };
        if sample.is_repetitive {
            properties = properties.set_column_dictionary_enabled(path(), true);
        } else if is_stored_as_integer(field.data_type()) && (index < DELTA_COLUMNS_MAX || is_bookkeeping) {
            properties = properties.set_column_encoding(path(), Encoding::DELTA_BINARY_PACKED);
            properties = properties.set_column_compression(path(), Compression::UNCOMPRESSED);
        } else if sample.resists_packing && !lake.store.is_remote() {
            // From a disk, reading the extra bytes takes less time than unpacking them would.
            properties = properties.set_column_compression(path(), Compression::UNCOMPRESSED);
        }
        // Bounds on free text are slow to find and rarely rule out a file.
        if lake.roles.undescribed == Some(field.name()) {
            continue;
        }
        if is_bookkeeping
            || key.contains(field.name())
            || (index < DESCRIBED_COLUMNS_MAX && (sample.is_repetitive || !text))
        {
            properties = properties.set_column_statistics_enabled(path(), EnabledStatistics::Chunk);
        }
    }
    Ok(properties.build())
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
