//! Records that arrive as Arrow batches.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::json::writer::{LineDelimited, WriterBuilder};
use parquet::basic::LogicalType;

use crate::Result;
use crate::format::typing;
use crate::lake::ParquetFile;

/// One row group, with UUIDs as text where Arrow would give their sixteen bytes.
pub fn read_group(file: &ParquetFile, group: usize) -> Result<RecordBatch> {
    let batch = file.read(group, file.schema(), None)?;
    let leaves = file.footer().file_metadata().schema_descr().columns();
    let is_uuid = |name: &str| {
        leaves.iter().any(|leaf| leaf.path().parts() == [name] && leaf.logical_type_ref() == Some(&LogicalType::Uuid))
    };
    let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(|(field, array)| {
        let text = array.as_fixed_size_binary_opt().filter(|_| is_uuid(field.name())).map(|uuids| {
            let texts = uuids.iter().map(|bytes| Some(uuid::Uuid::from_slice(bytes?).ok()?.to_string()));
            Arc::new(texts.collect::<StringArray>()) as ArrayRef
        });
        (field.name().clone(), text.unwrap_or_else(|| array.clone()))
    });
    Ok(RecordBatch::try_from_iter(columns)?)
}

/// Envelopes are read from JSON, whatever file held them. `typing::Reading::of_arrow` reads the values back.
pub fn to_json_lines(batch: &RecordBatch) -> Result<Vec<u8>> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let columns = columns
        .map(|(field, array)| Ok((field.name().clone(), typing::for_json(array)?)))
        .collect::<Result<Vec<_>>>()?;
    let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
    writer.write(&RecordBatch::try_from_iter(columns)?)?;
    Ok(writer.into_inner())
}
