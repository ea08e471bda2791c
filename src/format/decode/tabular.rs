//! Envelopes that arrive as Arrow batches.

use arrow::array::RecordBatch;
use arrow::json::writer::{LineDelimited, WriterBuilder};

use crate::Result;
use crate::format::typing;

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
