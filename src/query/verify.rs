//! Checking a table against its definition in `sql/verify`, which shares no code with the fold, or
//! against an export of its source.

use std::hash::Hasher;
use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Signature, SimpleScalarUDF, Volatility};
use datafusion::prelude::{SessionConfig, SessionContext};
use serde::Serialize;
use siphasher::sip::SipHasher13;

use super::Means;
use super::scan::Scan;
use super::template::Template;
use crate::Result;
use crate::change::bytes::{ByteColumn, hash_value};
use crate::change::columns::{self as ours, quoted};
use crate::change::{types, unsent};
use crate::lake::Table;
use crate::merge::{Applied, Shape};
use crate::raw::source_fields;

/// Each sort in the definition sets some memory aside before it starts.
const MEMORY_BYTES_MIN: usize = 512 << 20;
/// Enough for every part of a query on a cluster to have several.
const BUCKETS: u64 = 1021;
const TRACKED: &str = "tracked_values";
const UNTRACKED: &str = "untracked_values";

/// Keys whose rows are wrong in one way.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// `missing`, `extra` or `differ`, said of the stored table.
    pub kind: String,
    /// How many keys.
    pub keys: u64,
    /// One of them.
    pub example: String,
}

struct Check {
    context: SessionContext,
    template: Template,
    steps: usize,
}

/// Compares a current or history table with a replay of the raw events that it has applied.
pub async fn against_raw(raw: &Table, stored: &Table, shape: &Shape, means: Means) -> Result<Vec<Difference>> {
    let fields = shape.values.fields();
    let mut check = Check::new(means, [("raw", raw), ("target", stored)])?;
    let unsent_sets = check.run("SELECT DISTINCT _unsent FROM raw WHERE _unsent IS NOT NULL").await?;
    let unsent_sets: Vec<&str> =
        unsent_sets.iter().flat_map(|batch| batch.column(0).as_string::<i32>()).flatten().collect();
    let is_key = |place: &usize| shape.key_names.contains(fields[*place].name());
    let is_partial = |&place: &usize| {
        shape.null_keeps.contains(&place) || unsent_sets.iter().any(|names| unsent::lacks(names, fields[place].name()))
    };
    // Values are only ever compared, so digests stand for them: two for all those that always travel together.
    let (apart, together): (Vec<usize>, Vec<usize>) =
        (0..fields.len()).partition(|place| is_key(place) || is_partial(place));
    let values = |table: &Table, are_events: bool| {
        let own = |place: &usize| {
            let (value, name) = (value_of(table, &fields[*place]), alias(*place));
            let is_unsent = || unsent_test(fields[*place].name(), shape.null_keeps.contains(place));
            match (is_key(place), are_events) {
                (true, _) => format!("{value} AS {name}, "),
                (false, true) => format!("CASE WHEN NOT {} THEN digest_of({value}) END AS {name}, ", is_unsent()),
                (false, false) => format!("digest_of({value}) AS {name}, "),
            }
        };
        let shared = |(name, tracked): (&str, bool)| {
            let places = together.iter().filter(|place| shape.tracked.contains(place) == tracked);
            format!(
                "digest_of({}true) AS {name}, ",
                places.map(|&place| value_of(table, &fields[place]) + ", ").collect::<String>()
            )
        };
        apart.iter().map(own).chain([(TRACKED, true), (UNTRACKED, false)].map(shared)).collect::<String>()
    };
    let with_digests = |wanted: &dyn Fn(&usize) -> bool, digests: &[&str]| -> Vec<String> {
        apart.iter().copied().filter(wanted).map(alias).chain(digests.iter().map(|&name| name.to_owned())).collect()
    };
    let own: Vec<String> =
        shape.file_schema.fields().iter().skip(fields.len()).map(|field| field.name().clone()).collect();
    let others = (0..fields.len()).filter(|place| !is_key(place)).map(|place| quoted(fields[place].name()));
    let others: String = others.map(|name| format!("WHEN {name} IS NOT NULL THEN true ")).collect();
    let has_image = format!("CASE WHEN _op <> 'd' THEN false {others}ELSE false END");
    let last_arrival = Applied::of(stored)?.arrival;
    check
        .view(
            "received",
            &format!(
                "SELECT {}{}, {has_image} AS has_image FROM raw WHERE _arrival <= {last_arrival}",
                values(raw, true),
                [ours::OP, ours::POSITION, ours::CHANGED_AT, ours::ARRIVAL, ours::LSN, ours::CLEARS_BELOW].join(", ")
            ),
        )
        .await?;
    check.view("stored", &format!("SELECT {}{} FROM target", values(stored, false), own.join(", "))).await?;

    check.template = Template::default()
        .with_list("column", with_digests(&|_| true, &[TRACKED, UNTRACKED]))
        .with_list("key", with_digests(&is_key, &[]))
        .with_list("tracked", with_digests(&|place| shape.tracked.contains(place), &[TRACKED]))
        .with_list("partial", with_digests(&|place| !is_key(place), &[]))
        .with_list("whole", with_digests(&is_key, &[TRACKED, UNTRACKED]))
        .with_list("compared", with_digests(&|_| true, &[TRACKED, UNTRACKED]).into_iter().chain(own))
        .with("soft_deletes", shape.soft_deletes)
        .with("applies_truncates", shape.applies_truncates)
        .with("applies_snapshot_ends", shape.applies_snapshot_ends);
    check.step(include_str!("../../sql/verify/events.sql")).await?;
    // These steps change nothing in a table that has no use for them, and each costs a sort.
    let imaged_deletes = "SELECT 1 FROM received WHERE _op = 'd' AND has_image LIMIT 1";
    if shape.may_swap_keys && check.run(imaged_deletes).await?.iter().any(|batch| batch.num_rows() > 0) {
        check.step(include_str!("../../sql/verify/swaps.sql")).await?;
    }
    if check
        .run("SELECT 1 FROM raw WHERE _clears_below IS NOT NULL LIMIT 1")
        .await?
        .iter()
        .any(|batch| batch.num_rows() > 0)
    {
        check.step(include_str!("../../sql/verify/cuts.sql")).await?;
    }
    if !apart.iter().all(is_key) {
        check.step(include_str!("../../sql/verify/unsent.sql")).await?;
    }
    let definition = if shape.is_history {
        include_str!("../../sql/verify/history.sql")
    } else {
        include_str!("../../sql/verify/current.sql")
    };
    check.view("expected", &check.template.fill(definition)).await?;
    check.differences().await
}

/// Compares the current table with an export, on the columns that the export has.
pub async fn against_export(
    export: &Table,
    columns: &[String],
    current: &Table,
    key: &[String],
    memory_bytes: usize,
) -> Result<Vec<Difference>> {
    let mut check = Check::new(Means { memory_bytes, cluster: None }, [("export", export), ("target", current)])?;
    let fields: Vec<_> = source_fields(export.schema()).filter(|field| columns.contains(field.name())).collect();
    let renamed = |table: &Table| {
        fields
            .iter()
            .enumerate()
            .map(|(place, field)| format!("{} AS {}, ", value_of(table, field), alias(place)))
            .collect::<String>()
    };
    let live = if current.schema().fields().find(ours::DELETED).is_some() { "NOT _deleted" } else { "true" };
    check.view("expected", &format!("SELECT {}true AS present FROM export", renamed(export))).await?;
    check.view("stored", &format!("SELECT {}true AS present FROM target WHERE {live}", renamed(current))).await?;
    check.template = Template::default()
        .with_list("compared", (0..fields.len()).map(alias))
        .with_list("key", (0..fields.len()).filter(|&place| key.contains(fields[place].name())).map(alias));
    check.differences().await
}

fn alias(place: usize) -> String {
    format!("c{place}")
}

/// A column in the type of `field`. Nested values are compared as text.
fn value_of(table: &Table, field: &Field) -> String {
    let column = table.schema().fields().find(field.name()).map_or_else(|| "NULL".to_owned(), |_| quoted(field.name()));
    match field.data_type() {
        nested if nested.is_nested() => format!("as_text({column})"),
        plain => format!("arrow_cast({column}, '{plain}')"),
    }
}

/// The functions that the definition needs besides DataFusion's own.
pub fn functions() -> [ScalarUDF; 3] {
    [as_text(), hash_function("digest_of", u64::MAX), hash_function("bucket_of", BUCKETS)]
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

fn unsent_test(column: &str, null_keeps: bool) -> String {
    let listed = format!(
        "strpos(',' || replace(_unsent, '{}', '') || ',', ',{},') > 0",
        unsent::ONLY,
        column.replace('\'', "''")
    );
    let is_null = if null_keeps { format!(" OR (_op = 'u' AND {} IS NULL)", quoted(column)) } else { String::new() };
    format!("(coalesce(({listed}) <> starts_with(_unsent, '{}'), false){is_null})", unsent::ONLY)
}

impl Check {
    fn new(means: Means, tables: [(&str, &Table); 2]) -> Result<Self> {
        let context = super::bare_session(
            Means { memory_bytes: means.memory_bytes.max(MEMORY_BYTES_MIN), ..means },
            SessionConfig::new(),
        )?;
        functions().into_iter().for_each(|function| context.register_udf(function));
        for (name, table) in tables {
            context.register_table(name, Arc::new(Scan::of(table.clone())))?;
        }
        Ok(Self { context, template: Template::default(), steps: 0 })
    }

    async fn run(&self, sql: &str) -> Result<Vec<RecordBatch>> {
        Ok(self.context.sql(sql).await?.collect().await?)
    }

    async fn view(&self, name: &str, sql: &str) -> Result<()> {
        self.context.register_table(name, self.context.sql(sql).await?.into_view())?;
        Ok(())
    }

    /// Defines a view over the step before it.
    async fn step(&mut self, sql: &str) -> Result<()> {
        self.steps += 1;
        let name = format!("step_{}", self.steps);
        self.view(&name, &self.template.fill(sql)).await?;
        self.template = self.template.clone().with("previous", name);
        Ok(())
    }

    async fn differences(&self) -> Result<Vec<Difference>> {
        let mut differences = Vec::new();
        for batch in self.run(&self.template.fill(include_str!("../../sql/verify/differences.sql"))).await? {
            let (kinds, examples) = (types::to_text(batch.column(0))?, types::to_text(batch.column(2))?);
            let counts = batch.column(1).as_primitive::<Int64Type>().values().iter().enumerate();
            differences.extend(counts.map(|(row, &keys)| Difference {
                kind: kinds.value(row).to_owned(),
                keys: keys as u64,
                example: examples.value(row).to_owned(),
            }));
        }
        Ok(differences)
    }
}
