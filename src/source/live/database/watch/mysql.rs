//! What MySQL's catalog says of a table, and what its triggers must hold.

use xxhash_rust::xxh3::xxh3_64;

use super::{Subject, Survey, Triggers, judge_by_text};
use crate::Result;
use crate::config::live::Server;
use crate::source::live::database::mysql::{is_table, utc};
use crate::source::live::database::{Column, Database, Name, Relation, identifier, literal};

const GRANT_TRIGGER: &str = "run the SQL that `silt triggers` prints, and grant this user TRIGGER on the database, without which MySQL hides them";
const GRANT_PROCESS: &str = "use InnoDB for it, and grant this user PROCESS";

/// A change to a parent that a foreign key passes on to a table. MySQL fires no trigger on that table for it.
#[derive(Clone, PartialEq)]
pub struct Cascade {
    pub parent: Name,
    /// The column whose update is passed on. Without one, it is a delete.
    pub column: Option<String>,
}

pub(super) fn survey(
    database: &mut dyn Database,
    relation: &Relation,
    log: Option<&Relation>,
    key: &[String],
) -> Result<Survey> {
    let (mut survey, name) = (Survey::default(), &relation.name);
    // The time is that of the last ALTER, and so shows a column that was dropped and added again.
    let columns = database.values(&format!(
        "SELECT CONCAT_WS(' ', column_name, column_type) FROM information_schema.columns WHERE {0}
         UNION ALL SELECT CAST(UNIX_TIMESTAMP(create_time) AS CHAR) FROM information_schema.tables WHERE {0}",
        is_table(name)
    ))?;
    columns.iter().for_each(|text| survey.add(Subject::Columns, text, false));
    let Some(log) = log else { return Ok(survey) };
    let triggers: Vec<[String; 3]> = database.texts(&format!(
        "SELECT trigger_name, action_statement, UNIX_TIMESTAMP(created) FROM information_schema.triggers
         WHERE event_object_schema = {} AND event_object_table = {}",
        text(name.schema.as_deref().unwrap_or_default()),
        text(&name.table)
    ))?;
    let of_parents = cascade_triggers(database, name)?;
    let own = triggers.iter().filter(|[name, ..]| name.starts_with("silt_") && !name.starts_with("silt_cascade_"));
    for created in own.map(|[.., created]| created).chain(of_parents.iter().map(|(.., created)| created)) {
        survey.add(Subject::Triggers, created, false);
    }
    let files = files(database, name);
    files.iter().for_each(|file| survey.add(Subject::Storage, file, false));
    let found: Vec<_> = triggers.into_iter().map(|[name, body, _]| [name, body]).collect();
    let key_tests: Vec<_> =
        key.iter().map(|column| format!("CAST(OLD.{} AS BINARY)", identifier(Server::Mysql, column))).collect();
    survey.triggers = match judge_by_text(&found, name, &log.name, &row_as_json(relation, "NEW"), &key_tests) {
        Triggers::Foreign => Triggers::Foreign,
        Triggers::Blind(what, _) => Triggers::Blind(what, GRANT_TRIGGER),
        _ if files.is_empty() => Triggers::Blind("could be truncated unseen".to_owned(), GRANT_PROCESS),
        judged => {
            let is_logged = |cascade: &Cascade| {
                of_parents
                    .iter()
                    .any(|(trigger, parent, _)| *trigger == cascade.trigger(name) && *parent == cascade.parent.table)
            };
            match cascades(database, name)?.into_iter().find(|cascade| !is_logged(cascade)) {
                Some(Cascade { parent, .. }) => Triggers::missing(format_args!("what cascades to it from `{parent}`")),
                None => judged,
            }
        }
    };
    Ok(survey)
}

fn text(text: &str) -> String {
    literal(Server::Mysql, text)
}

/// InnoDB's ids for the table or its partitions, which TRUNCATE renews. None are shown without the right PROCESS.
fn files(database: &mut dyn Database, table: &Name) -> Vec<String> {
    // Any other character is spelt there as in a file's name.
    let plain = |c: char| match c {
        '_' => "|_".to_owned(),
        _ if c.is_ascii_alphanumeric() => c.to_string(),
        _ => "@%".to_owned(),
    };
    let [schema, table] = [table.schema.as_deref().unwrap_or_default(), &table.table]
        .map(|name| name.chars().map(plain).collect::<String>());
    let sql = format!(
        "SELECT CONCAT(name, ' ', table_id) FROM information_schema.innodb_tables
         WHERE name LIKE '{schema}/{table}' ESCAPE '|' OR name LIKE '{schema}/{table}#p#%' ESCAPE '|'"
    );
    // MariaDB and MySQL 5 have it under another name.
    let older = sql.replace("innodb_tables", "innodb_sys_tables");
    database.values(&sql).or_else(|_| database.values(&older)).unwrap_or_default()
}

/// Every change to another table that can reach this one's rows, through any number of foreign keys.
pub fn cascades(database: &mut dyn Database, table: &Name) -> Result<Vec<Cascade>> {
    let mut found = causes(database, table, |_, on_delete, on_update| (is_silent(on_delete), is_silent(on_update)))?;
    let mut next = 0;
    while let Some(Cascade { parent, column }) = found.get(next).cloned() {
        let further = causes(database, &parent, |own, on_delete, on_update| match &column {
            None => (on_delete == "CASCADE", false),
            Some(column) if column.eq_ignore_ascii_case(own) => (on_delete == "SET NULL", is_silent(on_update)),
            Some(_) => (false, false),
        })?;
        found.extend(further.into_iter().filter(|cascade| !found.contains(cascade)).collect::<Vec<_>>());
        next += 1;
    }
    Ok(found)
}

fn is_silent(rule: &str) -> bool {
    ["CASCADE", "SET NULL"].contains(&rule)
}

/// `matters` is given a column of a foreign key and its two rules, and says whether deletes and updates matter.
fn causes(
    database: &mut dyn Database,
    table: &Name,
    matters: impl Fn(&str, &str, &str) -> (bool, bool),
) -> Result<Vec<Cascade>> {
    let columns = database.texts(&format!(
        "SELECT column_name, referenced_table_schema, referenced_table_name, referenced_column_name, delete_rule, update_rule
         FROM (SELECT * FROM information_schema.key_column_usage WHERE {} AND referenced_table_name IS NOT NULL) k
         JOIN (SELECT constraint_name, delete_rule, update_rule FROM information_schema.referential_constraints
               WHERE constraint_schema = {}) r USING (constraint_name)
         ORDER BY 2, 3, 4",
        is_table(table),
        text(table.schema.as_deref().unwrap_or_default())
    ))?;
    let mut found = Vec::new();
    for [own, schema, table, column, on_delete, on_update] in columns {
        let (deletes, updates) = matters(&own, &on_delete, &on_update);
        for column in [deletes.then_some(None), updates.then_some(Some(column))].into_iter().flatten() {
            let parent = Name { server: Server::Mysql, schema: Some(schema.clone()), table: table.clone() };
            found.extend(Some(Cascade { parent, column }).filter(|cascade| !found.contains(cascade)));
        }
    }
    Ok(found)
}

fn cascade_prefix(child: &Name) -> String {
    format!("silt_cascade_{:016x}_", xxh3_64(child.quoted().as_bytes()))
}

impl Cascade {
    /// The trigger on the parent that logs it for `child`.
    pub fn trigger(&self, child: &Name) -> Name {
        let cause = format!("{}{}", self.parent.quoted(), self.column.as_deref().unwrap_or_default());
        Name { table: format!("{}{:016x}", cascade_prefix(child), xxh3_64(cause.as_bytes())), ..self.parent.clone() }
    }
}

/// The triggers that log cascades to a table, each with the table that it is on and when it was made.
pub fn cascade_triggers(database: &mut dyn Database, child: &Name) -> Result<Vec<(Name, String, String)>> {
    let rows = database.texts(&format!(
        "SELECT trigger_schema, trigger_name, event_object_table, UNIX_TIMESTAMP(created) FROM information_schema.triggers
         WHERE trigger_name LIKE '{}%' ORDER BY 2",
        cascade_prefix(child)
    ))?;
    let trigger = |[schema, table, parent, created]: [String; 4]| {
        (Name { server: Server::Mysql, schema: Some(schema), table }, parent, created)
    };
    Ok(rows.into_iter().map(trigger).collect())
}

/// The other tables that hold triggers with these names, as a table that was renamed out of the way does.
pub fn holders_of(database: &mut dyn Database, triggers: &[String], table: &Name) -> Result<Vec<String>> {
    database.values(&format!(
        "SELECT DISTINCT event_object_table FROM information_schema.triggers
         WHERE trigger_schema = {} AND trigger_name IN ({}) AND event_object_table <> {}",
        text(table.schema.as_deref().unwrap_or_default()),
        triggers.iter().map(|name| text(name)).collect::<Vec<_>>().join(", "),
        text(&table.table)
    ))
}

/// `image` is `OLD` or `NEW`.
pub fn row_as_json(relation: &Relation, image: &str) -> String {
    let field = |column: &Column| {
        let value = format!("{image}.{}", identifier(Server::Mysql, &column.name));
        format!("\n        {}, {}", text(&column.name), as_in_a_copy(&value, &column.declared))
    };
    format!("JSON_OBJECT({})", relation.columns.iter().map(field).collect::<Vec<_>>().join(","))
}

/// Spells out the types that MySQL's JSON would give in a form of its own, or in the writer's time zone.
fn as_in_a_copy(value: &str, declared: &str) -> String {
    match declared {
        "binary" => format!("CONCAT(_utf8mb4 X'5c78', LOWER(HEX({value})))"),
        "bit" | "year" => format!("{value} + 0"),
        "time" | "set" | "enum" => format!("CAST({value} AS CHAR)"),
        "date" | "datetime" => format!("IF(CAST({value} AS CHAR) LIKE '0000-00-00%', NULL, {value})"),
        "timestamp" => format!("CONCAT({}, 'Z')", utc(value)),
        // A string would lose its quotes, and JSON's null would pass for SQL's.
        "json" => format!(
            "IF(JSON_TYPE({value}) IN ('OBJECT', 'ARRAY', 'INTEGER', 'UNSIGNED INTEGER', 'DOUBLE', 'DECIMAL', 'BOOLEAN'), \
             {value}, CAST(JSON_QUOTE(CAST({value} AS CHAR)) AS JSON))"
        ),
        _ => value.to_owned(),
    }
}
