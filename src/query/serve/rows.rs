//! Arrow batches as PostgreSQL rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::execution::SendableRecordBatchStream;
use datafusion_postgres::arrow_pg::datatypes::{arrow_schema_to_pg_fields, encode_recordbatch, into_pg_type};
use datafusion_postgres::pgwire::api::portal::Format;
use datafusion_postgres::pgwire::api::results::{FieldFormat, FieldInfo, QueryResponse};
use datafusion_postgres::pgwire::error::PgWireResult;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::OwnedSemaphorePermit;

use super::{failure, refusal};
use crate::change::types;
use crate::{Error, Result};

/// What PostgreSQL has no plain type for is sent as text, and a nested value as JSON.
fn is_sent_as_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(item) => item.data_type().is_nested() || into_pg_type(data_type).is_err(),
        other => other.is_null() || other.is_nested() || into_pg_type(other).is_err(),
    }
}

pub fn fields(schema: &Schema, format: &Format) -> PgWireResult<Vec<FieldInfo>> {
    if matches!(format, Format::Individual(codes) if codes.len() != schema.fields().len()) {
        return Err(changed_shape());
    }
    let sent = |field: &FieldRef| match is_sent_as_text(field.data_type()) {
        true => Arc::new(Field::new(field.name(), DataType::Utf8, true)),
        false => field.clone(),
    };
    arrow_schema_to_pg_fields(&Schema::new(schema.fields().iter().map(sent).collect::<Vec<_>>()), format, None)
}

/// Drivers know this code and wording, and prepare the statement again.
fn changed_shape() -> datafusion_postgres::pgwire::error::PgWireError {
    refusal("0A000", Error::input("cached plan must not change result type").hint("prepare the statement again"))
}

/// The rows, in the types of `promised`. `permit` is held for as long as they are.
pub fn encode(
    batches: SendableRecordBatchStream,
    promised: SchemaRef,
    format: &Format,
    permit: OwnedSemaphorePermit,
) -> PgWireResult<QueryResponse> {
    if batches.schema().fields().len() != promised.fields().len() {
        return Err(changed_shape());
    }
    let fields = Arc::new(fields(&promised, format)?);
    let described = fields.clone();
    let rows = batches.then(move |batch| {
        let _held = &permit;
        let batch = batch.map_err(Error::from).and_then(|batch| conform(&batch, &promised, &fields));
        let rows = batch.map(|batch| stream::iter(encode_recordbatch(fields.clone(), batch))).map_err(failure);
        // A client that keeps up never makes us wait, and the time limit is looked at only when we do.
        async { (tokio::task::coop::consume_budget().await, rows).1 }
    });
    Ok(QueryResponse::new(described, rows.try_flatten()))
}

fn conform(batch: &RecordBatch, promised: &Schema, fields: &[FieldInfo]) -> Result<RecordBatch> {
    let exactly = CastOptions { safe: false, ..CastOptions::default() };
    let (mut schema, mut columns) = (Vec::new(), Vec::new());
    for ((array, field), info) in batch.columns().iter().zip(promised.fields()).zip(fields) {
        let column: ArrayRef = match field.data_type() {
            other if is_sent_as_text(other) => Arc::new(types::to_text(array)?),
            // The encoder's own decimals stop at 28 digits.
            DataType::Decimal128(..) if info.format() == FieldFormat::Text => {
                cast_with_options(array, &DataType::Utf8, &exactly)?
            }
            wanted => cast_with_options(array, wanted, &exactly)?,
        };
        schema.push(Field::clone(field).with_data_type(column.data_type().clone()).with_nullable(true));
        columns.push(column);
    }
    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(schema)), columns, &rows)?)
}
