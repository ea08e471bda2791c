//! The rows of a Parquet file that someone else wrote.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use parquet::basic::{ConvertedType, LogicalType};
use parquet::schema::types::ColumnDescriptor;

use crate::Result;
use crate::lake::ParquetFile;

const BATCH_BYTES: u64 = 16 << 20;

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// One row group, whole.
pub fn read_group(file: &ParquetFile, group: usize) -> Result<RecordBatch> {
    with_text_for(&opaque_columns(file, group), file.read(group, file.schema(), None)?)
}

/// One row group, in batches of a bounded size.
pub fn stream_group(file: &ParquetFile, group: usize) -> Batches {
    let rows = (file.group(group).num_rows() as u64).saturating_mul(BATCH_BYTES) / file.memory_of(group).max(1);
    let opaque = opaque_columns(file, group);
    match file.batches(group, file.schema(), None, rows.max(1) as usize) {
        Ok(batches) => Box::new(batches.map(move |batch| with_text_for(&opaque, batch?))),
        Err(error) => Box::new(std::iter::once(Err(error))),
    }
}

type ToText = fn(&[u8]) -> Option<String>;

/// The columns that Arrow gives as their bytes, each with the way to its text.
fn opaque_columns(file: &ParquetFile, group: usize) -> Vec<(String, ToText)> {
    let leaves = file.group(group).columns().iter().map(|chunk| chunk.column_descr());
    let to_text = |leaf: &ColumnDescriptor| match (leaf.logical_type_ref(), leaf.converted_type()) {
        (Some(LogicalType::Uuid), _) => Some((|bytes| Some(uuid::Uuid::from_slice(bytes).ok()?.to_string())) as ToText),
        (_, ConvertedType::INTERVAL) => Some(interval as ToText),
        _ => None,
    };
    leaves.filter_map(|leaf| Some((leaf.path().string(), to_text(leaf)?))).collect()
}

/// As ISO 8601 writes it.
fn interval(bytes: &[u8]) -> Option<String> {
    let [months, days, millis] = <[[u8; 4]; 3]>::try_from(bytes.as_chunks().0).ok()?.map(u32::from_le_bytes);
    Some(format!("P{months}M{days}DT{}S", f64::from(millis) / 1000.0))
}

fn with_text_for(opaque: &[(String, ToText)], batch: RecordBatch) -> Result<RecordBatch> {
    if opaque.is_empty() {
        return Ok(batch);
    }
    let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(|(field, array)| {
        let to_text = opaque.iter().find(|(name, _)| name == field.name());
        let text = array.as_fixed_size_binary_opt().zip(to_text).map(|(values, (_, to_text))| {
            Arc::new(values.iter().map(|bytes| to_text(bytes?)).collect::<StringArray>()) as ArrayRef
        });
        (field.name().clone(), text.unwrap_or_else(|| array.clone()))
    });
    Ok(RecordBatch::try_from_iter(columns)?)
}
