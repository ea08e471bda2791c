//! What SQLite's catalog says of a table, and what its triggers must hold.

use super::{Subject, Survey, Triggers, has_sql, judge_by_text};
use crate::Result;
use crate::config::live::Server;
use crate::source::live::database::{Column, Database, Relation, identifier, literal};

pub(super) fn survey(
    database: &mut dyn Database,
    relation: &Relation,
    log: Option<&Relation>,
    key: &[String],
) -> Result<Survey> {
    let mut survey = Survey::default();
    for Column { name, declared, .. } in &relation.columns {
        survey.add(Subject::Columns, &format!("{name} {declared}"), false);
    }
    let Some(log) = log else { return Ok(survey) };
    // Nothing else shows a trigger that was dropped and then made again as it was.
    let version = database.value("SELECT schema_version FROM pragma_schema_version")?;
    survey.add(Subject::Schema, &version.unwrap_or_default(), false);
    let found: Vec<[String; 2]> = database.texts(&format!(
        "SELECT name, sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = {} COLLATE NOCASE",
        literal(Server::Sqlite, &relation.name.table)
    ))?;
    let key_tests: Vec<_> = key.iter().map(|column| format!("OLD.{0} IS NOT NEW.{0}", quoted(column))).collect();
    survey.triggers = judge_by_text(&found, &relation.name, &log.name, &row_as_json(relation, "stored"), &key_tests);
    let sees = |clash: &String| found.iter().any(|[_, body]| has_sql(body, clash));
    if matches!(survey.triggers, Triggers::Sound) && !clashes(database, relation, key)?.iter().all(sees) {
        survey.triggers = Triggers::Stale("has no triggers for the rows that a REPLACE removes".to_owned());
    }
    Ok(survey)
}

fn quoted(name: &str) -> String {
    identifier(Server::Sqlite, name)
}

/// For each unique index through which a REPLACE can remove a row with another key, the start of a condition
/// that holds when `stored` is in the way of `NEW`.
fn clashes(database: &mut dyn Database, relation: &Relation, key: &[String]) -> Result<Vec<String>> {
    let mut columns: Vec<[String; 3]> = database.texts(&format!(
        r#"SELECT list.name, part.name, part.coll FROM pragma_index_list({}) list, pragma_index_xinfo(list.name) part
           WHERE list."unique" AND part.key ORDER BY 1, part.seqno"#,
        literal(Server::Sqlite, &relation.name.table)
    ))?;
    // An INTEGER PRIMARY KEY has no index.
    columns.extend(relation.primary_key().into_iter().map(|column| [String::new(), column, "BINARY".to_owned()]));
    let clash = |index: &[[String; 3]]| {
        let holds = |column: &String| {
            index.iter().any(|[_, name, collation]| name == column && collation.eq_ignore_ascii_case("binary"))
        };
        // An expression has no name. Leaving it out only finds more rows than are in the way.
        let parts = index.iter().filter(|[_, name, _]| !name.is_empty());
        let same = parts.map(|[_, name, collation]| {
            format!(" AND stored.{0} = NEW.{0} COLLATE {1}", quoted(name), quoted(collation))
        });
        (!key.iter().all(holds)).then(|| format!("WHERE 1{} AND NOT (", same.collect::<String>()))
    };
    let clashes: indexmap::IndexSet<String> = columns.chunk_by(|a, b| a[0] == b[0]).filter_map(clash).collect();
    Ok(clashes.into_iter().collect())
}

/// The conditions under which a row is in the way of `NEW`, and has the key of none of `images`.
pub fn rivals(
    database: &mut dyn Database,
    relation: &Relation,
    key: &[String],
    images: &[&str],
) -> Result<Vec<String>> {
    let has_key = |image: &&str| {
        let parts = key.iter().map(|column| format!("stored.{0} IS {image}.{0} COLLATE BINARY", quoted(column)));
        parts.collect::<Vec<_>>().join(" AND ")
    };
    let (table, same_key) = (relation.name.quoted(), images.iter().map(has_key).collect::<Vec<_>>().join(" OR "));
    let exists = |clash: String| format!("EXISTS (SELECT 1 FROM {table} AS stored {clash}{same_key}))");
    Ok(clashes(database, relation, key)?.into_iter().map(exists).collect())
}

/// `image` is `OLD`, or the name of a row in a query.
pub fn row_as_json(relation: &Relation, image: &str) -> String {
    let field = |column: &Column| {
        let name = literal(Server::Sqlite, &format!("{}:", serde_json::Value::from(column.name.as_str())));
        format!("\n        ({name} || {})", as_json(&format!("{image}.{}", quoted(&column.name))))
    };
    format!("'{{' ||{} || '}}'", relation.columns.iter().map(field).collect::<Vec<_>>().join(" || ',' ||"))
}

/// A real gets the fewest digits that hold it. SQLite's own JSON refuses a blob, and may round a real to fifteen digits.
fn as_json(value: &str) -> String {
    format!(
        r#"CASE typeof({value}) WHEN 'blob' THEN '"\\x' || lower(hex({value})) || '"' WHEN 'real' THEN CASE
            WHEN abs({value}) = 9e999 THEN '"' || substr('-Infinity', 1 + ({value} > 0)) || '"'
            WHEN CAST(printf('%!.15g', {value}) AS REAL) = {value} THEN printf('%!.15g', {value})
            WHEN CAST(printf('%!.16g', {value}) AS REAL) = {value} THEN printf('%!.16g', {value})
            ELSE printf('%!.17g', {value}) END ELSE json_quote({value}) END"#
    )
}
