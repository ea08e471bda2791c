//! Running the SQL files in `sql/` over tables, each as a view on the one before it.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray, StringBuilder};
use arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Signature, SimpleScalarUDF, Volatility, create_udf};
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::TryStreamExt;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Means;
use super::scan::Scan;
use super::template::Template;
use crate::Result;
use crate::change::bytes::ByteColumn;
use crate::change::columns::quoted;
use crate::change::{types, unsent};
use crate::lake::Table;

/// Each of a script's many sorts sets some memory aside in each partition before it starts.
const PARTITION_BYTES: usize = 384 << 20;
/// A sort merges its batches, so larger ones leave it less to do.
const BATCH_ROWS: usize = 32_768;
/// Enough for every part of a query on a cluster to have several.
const BUCKETS: u64 = 1021;

pub struct Script {
    context: SessionContext,
    pub template: Template,
    steps: usize,
    means: Means,
}

impl Script {
    pub fn new(means: &Means, tables: &[(&str, &Table)]) -> Result<Self> {
        let means = Means { memory_bytes: means.memory_bytes.max(2 * PARTITION_BYTES), ..means.clone() };
        let settings = SessionConfig::new().with_batch_size(BATCH_ROWS);
        let partitions = settings.target_partitions().min(means.memory_bytes / PARTITION_BYTES);
        let runtime = super::runtime(means.memory_bytes);
        let context = super::bare_session(&means, settings.with_target_partitions(partitions), runtime)?;
        functions().into_iter().for_each(|function| context.register_udf(function));
        for &(name, table) in tables {
            context.register_table(name, Arc::new(Scan::of(table.clone())))?;
        }
        Ok(Self { context, template: Template::default(), steps: 0, means })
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

    /// Returns a condition on `column` that holds for every digest which a query gives twice, and for few others.
    pub async fn find_repeated(&self, query: &str, rows: u64, column: &str) -> Result<String> {
        // Other machines have only the functions that every script has.
        if self.means.cluster.is_some() {
            return Ok("true".to_owned());
        }
        let words = (rows as usize / 2).clamp(1, self.means.memory_bytes / 64);
        let bit = move |digest: i64| ((digest as u64 >> 6) as usize % words, 1_u64 << (digest & 63));
        let (mut once, mut twice) = (vec![0; words], vec![0; words]);
        let mut digests = self.stream(query).await?;
        while let Some(batch) = digests.try_next().await? {
            for (word, bit) in batch.column(0).as_primitive::<Int64Type>().values().iter().copied().map(bit) {
                twice[word] |= once[word] & bit;
                once[word] |= bit;
            }
        }
        let test = move |arguments: &[ColumnarValue]| {
            let digests = &ColumnarValue::values_to_arrays(arguments)?[0];
            let is_set = |(word, bit): (usize, u64)| twice[word] & bit != 0;
            let flags = BooleanArray::from_unary(digests.as_primitive::<Int64Type>(), |digest| is_set(bit(digest)));
            Ok(ColumnarValue::Array(Arc::new(flags)))
        };
        let types = vec![DataType::Int64];
        self.context.register_udf(create_udf(
            "may_repeat",
            types,
            DataType::Boolean,
            Volatility::Immutable,
            Arc::new(test),
        ));
        Ok(format!("may_repeat({column})"))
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
pub fn functions() -> [ScalarUDF; 5] {
    [as_text(), json_of(), ordinal_of(), hash_function("digest_of", None), hash_function("bucket_of", Some(BUCKETS))]
}

fn hash_function(name: &str, buckets: Option<u64>) -> ScalarUDF {
    let hash = move |arguments: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(arguments)?;
        let mut digests = vec![0_u64; arrays[0].len()];
        // Seeds that differ by column tell a value from the same value in the next column, after a null.
        for (seed, array) in (1_u64..).zip(&arrays) {
            let mix =
                |row: usize, value: &[u8]| digests[row] = xxh3_64_with_seed(value, digests[row].wrapping_add(seed));
            ByteColumn::new(array)?.for_each(mix);
        }
        let digests = digests.into_iter().map(|digest| buckets.map_or(digest, |count| digest % count) as i64);
        Ok(ColumnarValue::Array(Arc::new(Int64Array::from_iter_values(digests))))
    };
    let signature = Signature::variadic_any(Volatility::Immutable);
    SimpleScalarUDF::new_with_signature(name, signature, DataType::Int64, Arc::new(hash)).into()
}

/// Text that sorts by a position, and then by an arrival.
fn ordinal_of() -> ScalarUDF {
    let join = |arguments: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(arguments)?;
        let (positions, mut digits) = (types::to_text(&arrays[0])?, itoa::Buffer::new());
        let mut ordinals =
            StringBuilder::with_capacity(positions.len(), positions.value_data().len() + 12 * positions.len());
        for (row, &arrival) in arrays[1].as_primitive::<Int64Type>().values().iter().enumerate() {
            let digits = digits.format(arrival);
            let length = char::from(b'a' + digits.len() as u8);
            let _ =
                ordinals.write_str(positions.value(row)).and(ordinals.write_char(' ')).and(ordinals.write_char(length));
            ordinals.append_value(digits);
        }
        Ok(ColumnarValue::Array(Arc::new(ordinals.finish())))
    };
    let signature = Signature::any(2, Volatility::Immutable);
    SimpleScalarUDF::new_with_signature("ordinal_of", signature, DataType::Utf8, Arc::new(join)).into()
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
