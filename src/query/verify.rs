//! Checking a table against its definition in `sql/verify`, which shares no code with the fold, or
//! against an export of its source.
//!
//! Rows are compared by digests. Only if some differ does a second pass carry their values along, to show them.

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use serde::Serialize;

use super::Means;
use super::script::{Script, alias, unsent_test, value_of};
use super::template::Template;
use crate::Result;
use crate::change::columns::{self as ours, quoted};
use crate::change::{types, unsent};
use crate::config::Origins;
use crate::ingest::comparable::{Comparable, misfit_column};
use crate::lake::Table;
use crate::merge::{Applied, Shape};

const TRACKED: &str = "tracked_values";
const UNTRACKED: &str = "untracked_values";
const EXAMPLES_MAX: usize = 3;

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
    /// For `differ`, the columns that do.
    pub columns: Vec<ColumnDifference>,
}

/// A column that has other values than it should.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ColumnDifference {
    /// Its name in the table.
    pub column: String,
    /// How many rows have another value in it.
    pub rows: u64,
    /// The first few of them, or none if its values are hidden.
    pub examples: Vec<Mismatch>,
}

/// One key's two values of a column, as text. `None` is null.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Mismatch {
    /// The key's parts, with commas between them.
    pub key: String,
    /// What the table holds.
    pub stored: Option<String>,
    /// What the replay or the export holds.
    pub expected: Option<String>,
}

/// Compares a current or history table with a replay of the raw events that it has applied.
pub async fn against_raw(raw: &Table, stored: &Table, shape: &Shape, means: Means) -> Result<Vec<Difference>> {
    let mut differences = differences(&replay(raw, stored, shape, &means, false).await?).await?;
    if let Some(differing) = differences.iter_mut().find(|difference| difference.kind == "differ") {
        let names = shape.file_schema.fields().iter().map(|field| field.name());
        let names = names.filter(|name| !shape.key_names.contains(name));
        differing.columns = columns(&replay(raw, stored, shape, &means, true).await?, names).await?;
    }
    Ok(differences)
}

/// Defines `expected` and `stored`. With `in_full`, each column is there by itself, as JSON text.
async fn replay(raw: &Table, stored: &Table, shape: &Shape, means: &Means, in_full: bool) -> Result<Script> {
    let fields = shape.values.fields();
    let mut check = Script::new(means, &[("raw", raw), ("target", stored)])?;
    let stand_in = if in_full { "json_of" } else { "digest_of" };
    let unsent_sets = check.run("SELECT DISTINCT _unsent FROM raw WHERE _unsent IS NOT NULL").await?;
    let unsent_sets: Vec<&str> =
        unsent_sets.iter().flat_map(|batch| batch.column(0).as_string::<i32>()).flatten().collect();
    let is_key = |place: &usize| shape.key_names.contains(fields[*place].name());
    let is_partial = |&place: &usize| {
        shape.null_keeps.contains(&place) || unsent_sets.iter().any(|names| unsent::lacks(names, fields[place].name()))
    };
    // Values are only ever compared, so digests stand for them: two for all those that always travel together.
    let (apart, together): (Vec<usize>, Vec<usize>) =
        (0..fields.len()).partition(|place| in_full || is_key(place) || is_partial(place));
    let of_event = |place: usize, value: String| match shape.dropped_from.get(&place) {
        Some(tables) => {
            let tables: Vec<_> = tables.iter().map(|name| format!("'{}'", name.replace('\'', "''"))).collect();
            format!("CASE WHEN coalesce(_source_table, '') NOT IN ({}) THEN {value} END", tables.join(", "))
        }
        None => value,
    };
    let values = |table: &Table, are_events: bool| {
        let value = |place: usize| match value_of(table, &fields[place]) {
            value if are_events => of_event(place, value),
            value => value,
        };
        let own = |place: &usize| {
            let (value, name) = (value(*place), alias(*place));
            let is_unsent = || unsent_test(fields[*place].name(), shape.null_keeps.contains(place));
            match (is_key(place), are_events) {
                (true, _) => format!("{value} AS {name}, "),
                (false, true) => format!("CASE WHEN NOT {} THEN {stand_in}({value}) END AS {name}, ", is_unsent()),
                (false, false) => format!("{stand_in}({value}) AS {name}, "),
            }
        };
        let shared = |(name, tracked): (&str, bool)| {
            let places = together.iter().filter(|place| shape.tracked.contains(place) == tracked);
            format!("digest_of({}true) AS {name}, ", places.map(|&place| value(place) + ", ").collect::<String>())
        };
        apart.iter().map(own).chain([(TRACKED, true), (UNTRACKED, false)].map(shared)).collect::<String>()
    };
    let with_digests = |wanted: &dyn Fn(&usize) -> bool, digests: &[&str]| -> Vec<String> {
        apart.iter().copied().filter(wanted).map(alias).chain(digests.iter().map(|&name| name.to_owned())).collect()
    };
    let own: Vec<String> =
        shape.file_schema.fields().iter().skip(fields.len()).map(|field| field.name().clone()).collect();
    let others = (0..fields.len()).filter(|place| !is_key(place) && shape.source_column() != Some(*place));
    let others = others.map(|place| of_event(place, quoted(fields[place].name())));
    let others: String = others.map(|name| format!("WHEN {name} IS NOT NULL THEN true ")).collect();
    let has_image = format!("CASE WHEN _op <> 'd' THEN false {others}ELSE false END");
    let last_arrival = Applied::of(stored)?.arrival;
    let keys: String = shape.key_names.iter().map(|name| format!("{}, ", quoted(name))).collect();
    let place = format!("digest_of({keys}CASE WHEN _lsn IS NULL THEN _position END, _lsn)");
    let may_repeat = check.find_repeated(&format!("SELECT {place} FROM raw"), raw.live_rows()?, "place").await?;
    let source_if = |applies: bool| applies.then(|| "source_table".to_owned());
    let source = if shape.origins.are_several() { "coalesce(_source_table, '') AS source_table, " } else { "" };
    check
        .view(
            "received",
            &format!(
                "SELECT {}{}, {source}{has_image} AS has_image, {place} AS place FROM raw WHERE _arrival <= {last_arrival}",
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
        .with_list("partial", with_digests(&|place| !is_key(place) && is_partial(place), &[]))
        .with_list("whole", with_digests(&|place| is_key(place) || !is_partial(place), &[TRACKED, UNTRACKED]))
        .with_list("compared", with_digests(&|_| true, &[TRACKED, UNTRACKED]).into_iter().chain(own.clone()))
        .with_list("row", with_digests(&is_key, if shape.is_history { &[ours::POSITION] } else { &[] }))
        .with_list("printed", with_digests(&|place| !is_key(place), &[]))
        .with_list("plain", own)
        .with_list("source", source_if(shape.origins.are_several()))
        .with_list("shard", source_if(shape.origins == Origins::Shards))
        .with("may_repeat", may_repeat)
        .with("stand_in", stand_in)
        .with("soft_deletes", shape.soft_deletes)
        .with("applies_truncates", shape.applies_truncates)
        .with("applies_snapshot_ends", shape.applies_snapshot_ends);
    check.step(include_str!("../../sql/verify/events.sql")).await?;
    // These steps change nothing in a table that has no use for them, and each costs a sort.
    if shape.origins == Origins::Partitions {
        check.step(include_str!("../../sql/verify/moves.sql")).await?;
    }
    if shape.may_swap_keys && check.has_rows("received WHERE _op = 'd'").await? {
        check.step(include_str!("../../sql/verify/swaps.sql")).await?;
    }
    if check.has_rows("raw WHERE _clears_below IS NOT NULL").await? {
        check.step(include_str!("../../sql/verify/cuts.sql")).await?;
    }
    if apart.iter().any(|place| !is_key(place) && is_partial(place)) {
        check.step(include_str!("../../sql/verify/unsent.sql")).await?;
    }
    let definition = if shape.is_history {
        include_str!("../../sql/verify/history.sql")
    } else {
        include_str!("../../sql/verify/current.sql")
    };
    check.view("expected", &check.template.fill(definition)).await?;
    Ok(check)
}

/// Compares the current table with an export, on the columns that the export has.
pub async fn against_export(
    export: &Comparable,
    current: &Table,
    key: &[String],
    means: Means,
) -> Result<Vec<Difference>> {
    let mut differences = differences(&side_by_side(export, current, key, &means, false).await?).await?;
    if let Some(differing) = differences.iter_mut().find(|difference| difference.kind == "differ") {
        let names = export.columns.keys().filter(|name| !key.contains(name));
        differing.columns = columns(&side_by_side(export, current, key, &means, true).await?, names).await?;
    }
    Ok(differences)
}

/// Defines `expected` and `stored`. With `in_full`, each column is there by itself, as text.
async fn side_by_side(
    export: &Comparable,
    current: &Table,
    key: &[String],
    means: &Means,
    in_full: bool,
) -> Result<Script> {
    let mut check = Script::new(means, &[("export", &export.rows), ("target", current)])?;
    let (mut keys, mut others) = (Vec::new(), Vec::new());
    for (place, name) in export.columns.keys().enumerate() {
        if key.contains(name) { keys.push(alias(place)) } else { others.push(alias(place)) }
    }
    let live = if current.schema().fields().find(ours::DELETED).is_some() { "NOT _deleted" } else { "true" };
    for (view, from, table) in
        [("expected", "export", &export.rows), ("stored", &format!("target WHERE {live}"), current)]
    {
        let (mut texts, mut digested) = (String::new(), String::new());
        for (place, (name, column)) in export.columns.iter().enumerate() {
            let mut value = value_of(table, &column.field);
            for null in &column.like_null {
                value = format!("nullif({value}, '{null}')");
            }
            let misfit = if view == "expected" { quoted(&misfit_column(name)) } else { "CAST(NULL AS VARCHAR)".into() };
            match in_full || key.contains(name) {
                true => texts += &format!("coalesce(as_text({value}), {misfit}) AS {}, ", alias(place)),
                false => digested += &format!("{value}, {misfit} IS NULL, "),
            }
        }
        check.view(view, &format!("SELECT {texts}digest_of({digested}true) AS digest FROM {from}")).await?;
    }
    check.template = Template::default()
        .with_list("compared", keys.iter().cloned().chain(["digest".to_owned()]))
        .with_list("row", keys.clone())
        .with_list("key", keys)
        .with_list("plain", others);
    Ok(check)
}

async fn differences(check: &Script) -> Result<Vec<Difference>> {
    let mut differences = Vec::new();
    if !check.has_rows(&format!("({})", check.template.fill(include_str!("../../sql/verify/agreement.sql")))).await? {
        return Ok(differences);
    }
    for batch in check.run(&check.template.fill(include_str!("../../sql/verify/differences.sql"))).await? {
        let (kinds, examples) = (types::to_text(batch.column(0))?, types::to_text(batch.column(2))?);
        let counts = batch.column(1).as_primitive::<Int64Type>().values().iter().enumerate();
        differences.extend(counts.map(|(row, &keys)| Difference {
            kind: kinds.value(row).to_owned(),
            keys: keys as u64,
            example: examples.value(row).to_owned(),
            columns: Vec::new(),
        }));
    }
    Ok(differences)
}

/// `names` are those of the `printed` columns and then the `plain` ones.
async fn columns(check: &Script, names: impl Iterator<Item = &String>) -> Result<Vec<ColumnDifference>> {
    let mut columns: Vec<_> =
        names.map(|name| ColumnDifference { column: name.clone(), rows: 0, examples: Vec::new() }).collect();
    let mut pairs = check.stream(&check.template.fill(include_str!("../../sql/verify/columns.sql"))).await?;
    while let Some(batch) = pairs.try_next().await? {
        let keys = types::to_text(batch.column(0))?;
        for (column, sides) in columns.iter_mut().zip(batch.columns()[1..].chunks(2)) {
            let (expected, stored) = (types::to_text(&sides[0])?, types::to_text(&sides[1])?);
            for row in (0..batch.num_rows()).filter(|&row| expected.value(row) != stored.value(row)) {
                column.rows += 1;
                if column.examples.len() < EXAMPLES_MAX {
                    column.examples.push(Mismatch {
                        key: keys.value(row).to_owned(),
                        stored: serde_json::from_str(stored.value(row))?,
                        expected: serde_json::from_str(expected.value(row))?,
                    });
                }
            }
        }
    }
    columns.retain(|column| column.rows > 0);
    Ok(columns)
}
