//! The rows of a Parquet file that someone else wrote.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use parquet::basic::LogicalType;

use crate::Result;
use crate::lake::ParquetFile;

const BATCH_BYTES: u64 = 16 << 20;

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// One row group, whole.
pub fn read_group(file: &ParquetFile, group: usize) -> Result<RecordBatch> {
    with_text_for(&uuid_columns(file), file.read(group, file.schema(), None)?)
}

/// One row group, in batches of a bounded size.
pub fn stream_group(file: &ParquetFile, group: usize) -> Batches {
    let rows = (file.group(group).num_rows() as u64).saturating_mul(BATCH_BYTES) / file.memory_of(group).max(1);
    let uuids = uuid_columns(file);
    match file.batches(group, file.schema(), None, rows.max(1) as usize) {
        Ok(batches) => Box::new(batches.map(move |batch| with_text_for(&uuids, batch?))),
        Err(error) => Box::new(std::iter::once(Err(error))),
    }
}

fn uuid_columns(file: &ParquetFile) -> Vec<String> {
    let leaves = file.footer().file_metadata().schema_descr().columns().iter();
    leaves.filter(|leaf| leaf.logical_type_ref() == Some(&LogicalType::Uuid)).map(|leaf| leaf.path().string()).collect()
}

/// Arrow gives a UUID as its sixteen bytes.
fn with_text_for(uuids: &[String], batch: RecordBatch) -> Result<RecordBatch> {
    if uuids.is_empty() {
        return Ok(batch);
    }
    let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(|(field, array)| {
        let text = array.as_fixed_size_binary_opt().filter(|_| uuids.contains(field.name())).map(|values| {
            let texts = values.iter().map(|bytes| Some(uuid::Uuid::from_slice(bytes?).ok()?.to_string()));
            Arc::new(texts.collect::<StringArray>()) as ArrayRef
        });
        (field.name().clone(), text.unwrap_or_else(|| array.clone()))
    });
    Ok(RecordBatch::try_from_iter(columns)?)
}
