//! The rows of one file of a Delta table, with the columns that only the log has.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, new_null_array};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;

use super::Part;
use super::log::Upstream;
use crate::change::types;
use crate::lake::{ParquetFile, deletion_vector};
use crate::source::parquet::{Batches, stream_group};
use crate::{Error, ErrorKind, Result};

pub fn read(upstream: &Upstream, schema: &Arc<Schema>, part: &Part) -> Result<Batches> {
    let path =
        format!("{}/{}", upstream.root, percent_encoding::percent_decode_str(&part.file.path).decode_utf8_lossy());
    let gone = || {
        Error::new(ErrorKind::Input, format!("{} is gone, and its rows were not read", upstream.store.locate(&path)))
            .hint("it was vacuumed: keep files longer, and give the table a new name to read from the start")
    };
    let size = upstream.store.find(&path)?.ok_or_else(gone)?.size;
    let file = ParquetFile::open(upstream.store.clone(), path.clone(), size)?;
    let vector = part.file.deletion_vector.as_ref();
    let dead =
        vector.map(|vector| deletion_vector::read_in(upstream.store.as_ref(), &upstream.root, vector)).transpose()?;
    let mut constants = part.constants.clone();
    for (name, text) in &part.file.partition_values {
        let data_type = schema.field_with_name(name)?.data_type();
        let value =
            text.clone().filter(|text| !text.is_empty()).map(|text| ScalarValue::try_from_string(text, data_type));
        constants.push((
            name.clone(),
            value.unwrap_or_else(|| ScalarValue::try_from_array(&new_null_array(data_type, 1), 0))?,
        ));
    }
    let (schema, mut next_row) = (schema.clone(), 0_u32);
    Ok(Box::new((0..file.groups()).flat_map(move |group| stream_group(&file, group)).map(move |batch| {
        let mut batch = batch?;
        let rows = next_row..next_row + batch.num_rows() as u32;
        next_row = rows.end;
        if let Some(dead) = &dead {
            batch = filter_record_batch(&batch, &rows.map(|row| Some(!dead.contains(row))).collect::<BooleanArray>())?;
        }
        complete(&batch, &schema, &constants)
    })))
}

fn complete(batch: &RecordBatch, schema: &Schema, constants: &[(String, ScalarValue)]) -> Result<RecordBatch> {
    let mut columns: Vec<(String, ArrayRef)> = Vec::new();
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        // Spark's INT96 does not say that it is in UTC.
        let zoned = schema
            .field_with_name(field.name())
            .is_ok_and(|own| matches!(own.data_type(), DataType::Timestamp(_, Some(_))));
        if constants.iter().all(|(name, _)| name != field.name()) {
            columns
                .push((field.name().clone(), if zoned { cast(array, &types::timestamptz())? } else { array.clone() }));
        }
    }
    for (name, value) in constants {
        columns.push((name.clone(), value.to_array_of_size(batch.num_rows())?));
    }
    Ok(RecordBatch::try_from_iter(columns)?)
}
