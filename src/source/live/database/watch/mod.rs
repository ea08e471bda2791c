//! Noticing what no event shows: a new column's default, a dropped partition, a trigger that was off.
//!
//! After each pass the server's catalog is read for facts about the source table, such as its columns and files.
//! Their hashes commit with the bookmark. When they differ from those of the pass before, the table needs a fresh copy.

pub mod mysql;
pub mod postgres;
pub mod sqlite;

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::page::Kind;
use super::{Column, Database, Name, Relation, literal};
use crate::config::live::{OnGap, Server};
use crate::config::{TableConfig, Truncates};
use crate::lake::Table;
use crate::source::live::pass::Out;
use crate::source::live::{INITIAL, names_table, origin_of};
use crate::{Error, Result};

const PROPERTY: &str = "silt.sourceTable";
/// The operation that a trigger logs for a change that it knows of but cannot describe.
pub const UNLOGGED: &str = "unlogged";
/// A larger table with faulty triggers stops, since a copy at every sync would burden its database.
const COPIED_ROWS_MAX: usize = 1_000_000;
/// PostgreSQL cuts longer names short, and MySQL refuses them.
pub const NAME_BYTES_MAX: usize = 63;
const RUN_SCRIPT: &str = "run the SQL that `silt triggers` prints";

#[derive(Clone, Copy, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
enum Subject {
    Columns,
    Storage,
    Triggers,
    /// SQLite counts the changes to its schema, but does not say what they were.
    Schema,
}

struct Fact {
    subject: Subject,
    hash: u64,
    /// No row changed when it became true, as with a new partition that is empty.
    is_harmless: bool,
}

type Fingerprint = BTreeMap<Subject, BTreeSet<u64>>;

/// What the catalog says of one table.
#[derive(Default)]
struct Survey {
    facts: Vec<Fact>,
    /// PostgreSQL's files for the table and its partitions.
    files: Vec<String>,
    triggers: Triggers,
}

#[derive(Default)]
enum Triggers {
    /// They are not ours, so what they log is their author's choice.
    #[default]
    Foreign,
    Sound,
    /// They miss only writes that the table is not known to get.
    Outdated(String),
    /// Every change leaves an entry, but not always the right one.
    Stale(String),
    /// A change may leave no entry. This has the reason and the cure.
    Blind(String, &'static str),
}

/// The entries of the log that one pass read, without their rows.
#[derive(Default)]
pub struct Logged(Vec<Entry>);

struct Entry {
    table: String,
    is_unlogged: bool,
    file: Option<String>,
}

/// One of our tables, and what was last known of its source.
pub struct Watch {
    table: TableConfig,
    /// The database's name for its source.
    origin: String,
    known: Option<Fingerprint>,
    exists: bool,
    /// Its live `initial` is read in this run.
    is_being_copied: bool,
}

impl Watch {
    /// Without `polled`, the table reads an audit log.
    pub fn new(table: &TableConfig, polled: Option<&str>, raw: &Table) -> Result<Self> {
        Ok(Self {
            table: table.clone(),
            origin: polled.map_or_else(|| origin_of(table), Ok)?.to_owned(),
            known: raw.property(PROPERTY)?,
            exists: raw.exists(),
            is_being_copied: has_live_initial(table) && !raw.property::<bool>(INITIAL)?,
        })
    }

    pub fn origin(&self) -> &str {
        &self.origin
    }

    fn survey(
        &self,
        database: &mut dyn Database,
        server: Server,
        log: Option<&Relation>,
    ) -> Result<Option<(Relation, Survey)>> {
        let Some(relation) = Relation::look_up(database, server, &self.origin)? else { return Ok(None) };
        let relation = relation.with_schema(database)?;
        let (log, key) = (log.filter(|log| log.is_log()), relation.key_of(&self.table));
        let mut survey = match server {
            Server::Postgres => postgres::survey(database, &relation, log, &key)?,
            Server::Mysql => mysql::survey(database, &relation, log, &key)?,
            _ => sqlite::survey(database, &relation, log, &key)?,
        };
        for text in relation.columns.iter().flat_map(name_and_type) {
            survey.add(Subject::Columns, &text, false);
        }
        if self.table.truncates == Truncates::Ignore {
            // A copy would delete the rows that this table is meant to keep.
            survey.facts.retain(|fact| fact.subject != Subject::Storage);
            survey.files.clear();
        }
        Ok(Some((relation, survey)))
    }

    /// Whether a column now holds another sort of value, such as text for numbers. The unread entries of the log then
    /// have both sorts, which no one type fits, so the copy that is due takes their place.
    pub fn is_retyped(&self, database: &mut dyn Database, server: Server) -> Result<bool> {
        let known = self.known.as_ref().and_then(|known| known.get(&Subject::Columns));
        let Some(known) = known.filter(|_| !self.table.is_raw_only()) else { return Ok(false) };
        let was_true = |text: String| known.contains(&xxh3_64(text.as_bytes()));
        let columns = Relation::look_up(database, server, &self.origin)?.into_iter().flat_map(|found| found.columns);
        let mut kept = columns.filter(|column| !self.table.lists(&self.table.exclude, &column.name));
        Ok(kept.any(|column| name_and_type(&column).map(was_true) == [true, false]))
    }

    /// Before the first copy, so that a migration which waited for that copy to end is noticed by the next pass.
    pub fn begin(&self, pass: &mut Checked<'_>, place: usize, out: &mut Out) -> Result<()> {
        match self.survey(pass.database, pass.server, pass.log)? {
            Some((_, survey)) => out.keep(place, PROPERTY, survey.fingerprint()),
            None => Ok(()),
        }
    }

    /// After a pass, so that a copy which it asks for holds all that the pass has read.
    pub fn check(
        &self,
        pass: &mut Checked<'_>,
        logged: &Logged,
        has_news: bool,
        place: usize,
        out: &mut Out,
    ) -> Result<()> {
        let (origin, log) = (&self.origin, pass.log);
        let Some((relation, survey)) = self.survey(pass.database, pass.server, log)? else {
            if self.known.is_some() {
                self.ask_for_copy(place, out, format!("`{origin}` is no longer in the database"));
                return out.keep(place, PROPERTY, None::<Fingerprint>);
            }
            if log.is_some_and(Relation::is_log) {
                out.note(format!("this user sees no table `{origin}`, so its columns and triggers are not checked: grant SELECT on it, or give its schema in `from`"));
            }
            return Ok(());
        };
        // A copy could bring in columns that someone's own triggers leave out on purpose.
        if log.is_some() && matches!(survey.triggers, Triggers::Foreign) && !has_live_initial(&self.table) {
            return Ok(());
        }
        let name = relation.name.to_string().to_lowercase();
        let entries: Vec<&Entry> = logged.0.iter().filter(|entry| entry.table.to_lowercase() == name).collect();
        if let Some((what, cure)) = survey.triggers.fault(origin, !entries.is_empty(), out) {
            if !relation.has_over(pass.database, COPIED_ROWS_MAX)? {
                self.ask_for_copy(place, out, what);
            } else if pass.on_gap == OnGap::Stop {
                return Err(
                    Error::stopped(what).hint(format!("{cure}; then run `silt resync --table {}`", self.table.name))
                );
            }
        }
        let mut change = self.known.as_ref().and_then(|known| survey.change_since(known));
        change = change.or_else(|| survey.change_in(&entries));
        if let Some(log) = log.filter(|_| change.is_none() && self.is_being_copied && !entries.is_empty()) {
            change = starts_with_other_columns(pass.database, log, &relation)?.then_some(Subject::Columns.change());
        }
        if let Some(change) = change {
            self.ask_for_copy(place, out, format!("`{origin}` {change}"));
        }
        let now = survey.fingerprint();
        match (self.exists || has_news) && !self.is_being_copied && self.known.as_ref() != Some(&now) {
            true => out.keep(place, PROPERTY, now),
            false => Ok(()),
        }
    }

    /// A table with no key keeps only events, so a copy would mend nothing in it.
    fn ask_for_copy(&self, place: usize, out: &mut Out, reason: String) {
        if self.table.is_raw_only() { out.note(reason) } else { out.needs_copy(place, reason) }
    }
}

/// A pass whose tables are being checked.
pub struct Checked<'a> {
    pub database: &'a mut dyn Database,
    pub server: Server,
    /// The audit log, if that is what was polled.
    pub log: Option<&'a Relation>,
    pub on_gap: OnGap,
}

/// Two facts: that the column is there, and what sort of value it holds.
fn name_and_type(column: &Column) -> [String; 2] {
    let sort = match &column.kind {
        Kind::Of(data_type) if data_type.is_floating() => "float",
        Kind::Of(data_type) if data_type.is_numeric() => "number",
        Kind::Number => "number",
        Kind::Of(data_type) if data_type.is_temporal() => "time",
        Kind::Of(DataType::Boolean) => "boolean",
        Kind::Of(DataType::Binary) => "binary",
        Kind::Of(_) | Kind::Json => "text",
    };
    [format!("has {}", column.name), format!("{sort} in {}", column.name)]
}

fn has_live_initial(table: &TableConfig) -> bool {
    table.initial.as_deref().is_some_and(names_table)
}

/// Old entries are replayed over the first copy, and would take a later column's values out of it.
fn starts_with_other_columns(database: &mut dyn Database, log: &Relation, relation: &Relation) -> Result<bool> {
    let name = literal(log.name.server, &relation.name.to_string());
    let oldest = log.aggregate("data", &format!("table_name = {name} AND data IS NOT NULL ORDER BY id LIMIT 1"));
    let row = database
        .value(&oldest)?
        .and_then(|row| serde_json::from_str::<BTreeMap<String, serde::de::IgnoredAny>>(&row).ok());
    let columns = &relation.columns;
    Ok(row
        .is_some_and(|row| row.len() != columns.len() || columns.iter().any(|column| !row.contains_key(&column.name))))
}

impl Logged {
    /// `read` picks the entries out of the log.
    pub fn of(database: &mut dyn Database, log: &Relation, read: &str) -> Result<Self> {
        let file = if log.find("file").is_ok() { "file" } else { "NULL" };
        let rows = database.texts(&log.aggregate(&format!("DISTINCT table_name, operation, {file}"), read))?;
        let entry = |[table, operation, file]: [String; 3]| Entry {
            table,
            is_unlogged: operation == UNLOGGED,
            file: Some(file).filter(|file| !file.is_empty()),
        };
        Ok(Self(rows.into_iter().map(entry).collect()))
    }
}

impl Subject {
    fn change(self) -> &'static str {
        match self {
            Self::Columns => "has had its columns altered",
            Self::Storage => "has been truncated, rewritten or replaced, or a partition of it has come or gone",
            Self::Triggers => "may have changed while its triggers were being replaced, or were off",
            Self::Schema => "may have changed along with the database's schema",
        }
    }
}

impl Survey {
    fn add(&mut self, subject: Subject, text: &str, is_harmless: bool) {
        self.facts.push(Fact { subject, hash: xxh3_64(text.as_bytes()), is_harmless });
    }

    fn fingerprint(&self) -> Fingerprint {
        let mut fingerprint = Fingerprint::new();
        for fact in &self.facts {
            fingerprint.entry(fact.subject).or_default().insert(fact.hash);
        }
        fingerprint
    }

    /// A fact that is gone is always a change.
    fn change_since(&self, known: &Fingerprint) -> Option<&'static str> {
        let holds = |facts: &Fingerprint, subject, hash| facts.get(&subject).is_some_and(|all| all.contains(&hash));
        let now = self.fingerprint();
        let gone = known.iter().filter(|(subject, all)| all.iter().any(|&hash| !holds(&now, **subject, hash)));
        let new = self.facts.iter().filter(|fact| !fact.is_harmless && !holds(known, fact.subject, fact.hash));
        gone.map(|(subject, _)| *subject).chain(new.map(|fact| fact.subject)).min().map(Subject::change)
    }

    /// A partition can be made, filled and dropped between two passes. Only its entries show that it was there.
    fn change_in(&self, entries: &[&Entry]) -> Option<&'static str> {
        let is_gone = |file: &String| !self.files.is_empty() && !self.files.contains(file);
        if entries.iter().any(|entry| entry.is_unlogged) {
            return Some("had a change that its triggers cannot describe, such as a cascade or a REPLACE");
        }
        entries.iter().any(|entry| entry.file.as_ref().is_some_and(is_gone)).then_some(Subject::Storage.change())
    }
}

impl Triggers {
    fn missing(which: impl std::fmt::Display) -> Self {
        Self::Blind(format!("has no triggers for {which}"), RUN_SCRIPT)
    }

    /// Tells the user what is wrong with them. If this pass may have missed a change, gives that and the cure.
    fn fault(&self, origin: &str, has_entries: bool, out: &mut Out) -> Option<(String, &'static str)> {
        let (what, cure, may_have_missed) = match self {
            Self::Foreign | Self::Sound => return None,
            Self::Outdated(what) => (what, RUN_SCRIPT, false),
            Self::Stale(what) => (what, RUN_SCRIPT, has_entries),
            Self::Blind(what, cure) => (what, *cure, true),
        };
        out.note(format!("`{origin}` {what}: {cure}"));
        may_have_missed.then(|| (format!("`{origin}` {what}"), cure))
    }
}

/// The name of our trigger for an event, such as `insert`, on a table.
pub fn trigger_name(event: &str, table: &Name) -> String {
    match format!("silt_{event}_{}", table.table) {
        whole if whole.len() <= NAME_BYTES_MAX => whole,
        _ => format!("silt_{event}_{:x}", xxh3_64(table.table.as_bytes())),
    }
}

/// Whether a trigger's text has a piece of SQL. MySQL shows that text with its strings spelt in a way of its own.
fn has_sql(body: &str, piece: &str) -> bool {
    let plain =
        |sql: &str| sql.to_lowercase().replace("_utf8mb4", "").replace(|c: char| c == '\'' || c.is_whitespace(), "");
    // It garbles a name that has a backtick, so there is nothing to compare that with.
    piece.contains("``") || plain(body).contains(&plain(piece))
}

/// Judges the triggers of a database in which they name each column. `found` has each one's name and text.
/// The one for updates must have `row` and each of `key_tests`.
fn judge_by_text(found: &[[String; 2]], table: &Name, log: &Name, row: &str, key_tests: &[String]) -> Triggers {
    let target = format!("{} (table_name", super::identifier(log.server, &log.table));
    let logs_here = |body: &str| {
        has_sql(body, &target) && has_sql(body, &format!("{},", literal(table.server, &table.to_string())))
    };
    let own = |event| {
        let name = trigger_name(event, table).to_lowercase();
        found.iter().find(|[found, body]| found.to_lowercase() == name && logs_here(body)).map(|[_, body]| body)
    };
    let is_foreign = |[name, body]: &[String; 2]| !name.starts_with("silt_") && has_sql(body, &log.table);
    match ["insert", "update", "delete"].map(own) {
        [None, None, None] if found.iter().any(is_foreign) => Triggers::Foreign,
        [Some(_), Some(update), Some(_)] if !has_sql(update, row) => {
            Triggers::Stale("has triggers that do not log its columns as they now are".to_owned())
        }
        [Some(_), Some(update), Some(_)] if !key_tests.iter().all(|test| has_sql(update, test)) => other_key(),
        [Some(_), Some(_), Some(_)] => Triggers::Sound,
        _ => Triggers::missing("some or all of its changes"),
    }
}

fn other_key() -> Triggers {
    Triggers::Stale("has triggers that were made for another key".to_owned())
}
