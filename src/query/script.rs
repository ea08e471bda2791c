//! Running the SQL files in `sql/` over tables, each as a view on the one before it.

use std::hash::Hasher;
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Signature, SimpleScalarUDF, Volatility};
use datafusion::prelude::{SessionConfig, SessionContext};
use siphasher::sip::SipHasher13;

use super::Means;
use super::scan::Scan;
use super::template::Template;
use crate::Result;
use crate::change::bytes::{ByteColumn, hash_value};
use crate::change::columns::quoted;
use crate::change::{types, unsent};
use crate::lake::Table;

/// Each sort in a script sets some memory aside before it starts.
const MEMORY_BYTES_MIN: usize = 512 << 20;
/// Enough for every part of a query on a cluster to have several.
const BUCKETS: u64 = 1021;

pub struct Script {
    context: SessionContext,
    pub template: Template,
    steps: usize,
}

impl Script {
    pub fn new(means: &Means, tables: &[(&str, &Table)]) -> Result<Self> {
        let means = Means { memory_bytes: means.memory_bytes.max(MEMORY_BYTES_MIN), ..means.clone() };
        let context = super::bare_session(means, SessionConfig::new())?;
        functions().into_iter().for_each(|function| context.register_udf(function));
        for &(name, table) in tables {
            context.register_table(name, Arc::new(Scan::of(table.clone())))?;
        }
        Ok(Self { context, template: Template::default(), steps: 0 })
    }

    pub async fn run(&self, sql: &str) -> Result<Vec<RecordBatch>> {
        Ok(self.context.sql(sql).await?.collect().await?)
    }

    /// `from` is a table or a view, with any condition.
    pub async fn has_rows(&self, from: &str) -> Result<bool> {
        Ok(self.run(&format!("SELECT 1 FROM {from} LIMIT 1")).await?.iter().any(|batch| batch.num_rows() > 0))
    }

    pub async fn stream(&self, sql: &str) -> Result<SendableRecordBatchStream> {
        Ok(self.context.sql(sql).await?.execute_stream().await?)
    }

    pub async fn view(&self, name: &str, sql: &str) -> Result<()> {
        self.context.register_table(name, self.context.sql(sql).await?.into_view())?;
        Ok(())
    }

    /// Defines a view over the step before it.
    pub async fn step(&mut self, sql: &str) -> Result<()> {
        self.steps += 1;
        let name = format!("step_{}", self.steps);
        self.view(&name, &self.template.fill(sql)).await?;
        self.template = self.template.clone().with("previous", name);
        Ok(())
    }
}

/// Scripts know a column by its place, whatever its name holds.
pub fn alias(place: usize) -> String {
    format!("c{place}")
}

/// A column in the type of `field`. Nested values are compared as text.
pub fn value_of(table: &Table, field: &Field) -> String {
    let column = table.schema().fields().find(field.name()).map_or_else(|| "NULL".to_owned(), |_| quoted(field.name()));
    match field.data_type() {
        nested if nested.is_nested() => format!("as_text({column})"),
        plain => format!("arrow_cast({column}, '{plain}')"),
    }
}

/// The functions that scripts need besides DataFusion's own.
pub fn functions() -> [ScalarUDF; 4] {
    [as_text(), json_of(), hash_function("digest_of", u64::MAX), hash_function("bucket_of", BUCKETS)]
}

fn hash_function(name: &str, modulus: u64) -> ScalarUDF {
    let hash = move |arguments: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(arguments)?;
        let columns = arrays.iter().map(ByteColumn::new).collect::<Result<Vec<_>>>()?;
        let of_row = |row| {
            let mut hasher = SipHasher13::new();
            columns.iter().for_each(|column| hash_value(&mut hasher, column.get(row)));
            (hasher.finish() % modulus) as i64
        };
        Ok(ColumnarValue::Array(Arc::new(Int64Array::from_iter_values((0..arrays[0].len()).map(of_row)))))
    };
    let signature = Signature::variadic_any(Volatility::Immutable);
    SimpleScalarUDF::new_with_signature(name, signature, DataType::Int64, Arc::new(hash)).into()
}

/// Arrow casts no struct to text, and casts the lists `['a, b']` and `['a', 'b']` to the same.
fn as_text() -> ScalarUDF {
    let convert = |arguments: &[ColumnarValue]| {
        Ok(ColumnarValue::Array(Arc::new(types::to_text(&ColumnarValue::values_to_arrays(arguments)?[0])?)))
    };
    let signature = Signature::any(1, Volatility::Immutable);
    SimpleScalarUDF::new_with_signature("as_text", signature, DataType::Utf8, Arc::new(convert)).into()
}

/// A value's text as a JSON string, or `null`. Like a digest it is never null, and unlike one it can be read.
fn json_of() -> ScalarUDF {
    let convert = |arguments: &[ColumnarValue]| {
        let texts = types::to_text(&ColumnarValue::values_to_arrays(arguments)?[0])?;
        let printed = texts.iter().map(|text| serde_json::json!(text).to_string());
        Ok(ColumnarValue::Array(Arc::new(StringArray::from_iter_values(printed))))
    };
    let signature = Signature::any(1, Volatility::Immutable);
    SimpleScalarUDF::new_with_signature("json_of", signature, DataType::Utf8, Arc::new(convert)).into()
}

/// Whether a raw event did not send this column.
pub fn unsent_test(column: &str, null_keeps: bool) -> String {
    let listed = format!(
        "strpos(',' || replace(_unsent, '{}', '') || ',', ',{},') > 0",
        unsent::ONLY,
        column.replace('\'', "''")
    );
    let is_null = if null_keeps { format!(" OR (_op = 'u' AND {} IS NULL)", quoted(column)) } else { String::new() };
    format!("(coalesce(({listed}) <> starts_with(_unsent, '{}'), false){is_null})", unsent::ONLY)
}
