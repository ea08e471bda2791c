//! What raw knows of each source table. Shards have their own logs, snapshots and DDL, so nothing is shared by default.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use serde::{Deserialize, Serialize};

use super::FeedMemory;
use super::column_log::{Action, Amend, Amendment, ColumnLog};
use super::copies::Copies;
use super::failover::Logs;
use super::timeline::{Placement, Placements, Timeline};
use crate::change::columns::SOURCE_TABLE;
use crate::format::is_within;
use crate::{Error, Result};

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SourceTable {
    #[serde(alias = "snapshots")]
    pub timeline: Timeline,
    pub columns: ColumnLog,
    /// How many of the dropped databases it has been checked against.
    #[serde(skip_serializing_if = "is_default")]
    pub drops_seen: usize,
    #[serde(flatten)]
    pub feed: FeedMemory,
}

/// A `DROP DATABASE`, which also empties the source tables that only later events name.
#[derive(Clone, Deserialize, Serialize, PartialEq, Eq)]
pub struct DroppedDatabase {
    pub name: String,
    pub position: String,
    pub time: i64,
}

/// A table's source tables, each by its `_source_table`. The empty name is that of events with none.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sources {
    /// Only where `from` is a pattern or a list.
    #[serde(rename = "sourceTables", skip_serializing_if = "BTreeMap::is_empty")]
    pub named: BTreeMap<String, SourceTable>,
    /// Rows move between the partitions in one database, so those must agree on its failovers.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub database_logs: BTreeMap<String, Logs>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dropped_databases: Vec<DroppedDatabase>,
    /// A resync has put one copy above the events of all the partitions.
    #[serde(skip_serializing_if = "is_default")]
    pub share_a_copy: bool,
    #[serde(flatten)]
    pub unnamed: SourceTable,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub fn database_of(source_table: &str) -> &str {
    source_table.split_once('.').map_or("", |(database, _)| database)
}

/// The `_source_table` of some rows, which is "" where they have none.
pub struct Names(Option<StringArray>);

impl Names {
    pub fn of(rows: &RecordBatch) -> Self {
        Self(rows.column_by_name(SOURCE_TABLE).and_then(|names| names.as_string_opt().cloned()))
    }

    pub fn get(&self, row: usize) -> &str {
        self.0.as_ref().filter(|names| names.is_valid(row)).map_or("", |names| names.value(row))
    }
}

/// The rows that one source table's DDL is about.
#[derive(Clone, Copy)]
pub struct Reach<'a> {
    /// `None` for every row.
    pub source_table: Option<&'a str>,
    has_unnamed: bool,
}

impl Reach<'_> {
    pub fn has(self, source_table: &str) -> bool {
        self.source_table.is_none_or(|own| own == source_table) || (self.has_unnamed && source_table.is_empty())
    }
}

impl Sources {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &SourceTable)> {
        [("", &self.unnamed)].into_iter().chain(self.named.iter().map(|(name, table)| (name.as_str(), table)))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&str, &mut SourceTable)> {
        let named = self.named.iter_mut().map(|(name, table)| (name.as_str(), table));
        [("", &mut self.unnamed)].into_iter().chain(named)
    }

    pub fn get(&self, name: &str) -> &SourceTable {
        self.named.get(name).unwrap_or(&self.unnamed)
    }

    pub fn get_mut(&mut self, name: &str) -> &mut SourceTable {
        self.named.get_mut(name).unwrap_or(&mut self.unnamed)
    }

    /// The known source table that a person means, who may have left out its database or schema.
    pub fn full_name<'a>(&'a self, given: &'a str) -> Result<&'a str> {
        let mut meant = self.named.keys().filter(|known| is_within(known, given));
        match (meant.next(), meant.next()) {
            (Some(one), Some(other)) => Err(Error::input(format!("`{given}` could be `{one}` or `{other}`"))
                .hint(format!("write `{SOURCE_TABLE}` in full"))),
            (known, _) => Ok(known.map_or(given, String::as_str)),
        }
    }

    /// `epochs` are the source's own.
    pub fn placement(&self, name: &str, epochs: &[i64]) -> Result<Placement> {
        let shared = match name {
            "" => self.database_logs.values().next(),
            _ => self.database_logs.get(database_of(name)),
        };
        self.get(name).timeline.placement(epochs, shared).map_err(|error| in_source_table(error, name))
    }

    pub fn placements(&self, epochs: &[i64]) -> Result<Placements> {
        let named = self.named.keys().map(|name| Ok((name.clone(), self.placement(name, epochs)?)));
        Ok(Placements { named: named.collect::<Result<_>>()?, unnamed: self.placement("", epochs)? })
    }

    /// Follows news of a failover in what is known of columns. Says whether anything has moved.
    pub fn place_columns_again(&mut self, placements: &Placements) -> bool {
        self.iter_mut().fold(false, |moved, (name, table)| table.columns.place_again(placements.of(name)) | moved)
    }

    /// An export's rows that name no partition follow the DDL of any, but need no default for a column that they have.
    pub fn reach_of<'a>(&self, source_table: &'a str, Amendment { column, change, .. }: &Amendment) -> Reach<'a> {
        let source_table = Some(source_table).filter(|_| !self.named.is_empty());
        Reach {
            source_table,
            has_unnamed: matches!(change, Amend::MoveTo(_)) || !self.unnamed.columns.has_seen(column),
        }
    }

    /// A row may have moved to a partition from any other, so its first copy is a later one if they changed before it.
    pub fn judge_copies_by_database(&mut self) {
        let mut starts = BTreeMap::<String, Copies>::new();
        for (name, own) in &self.named {
            starts.entry(database_of(name).to_owned()).or_default().see_start_of(&own.timeline.copies);
        }
        for (name, own) in &mut self.named {
            own.timeline.copies.see_start_of(&starts[database_of(name)]);
            own.timeline.copies.conclude(&[]);
        }
    }

    pub fn have_later_copy(&self) -> bool {
        self.iter().any(|(_, table)| table.timeline.copies.later().next().is_some())
    }

    /// The logs that have a say in whether the table has this column.
    fn logs_of<'a>(&'a self, column: &'a str) -> impl Iterator<Item = &'a ColumnLog> {
        let named = self.named.values().map(|table| &table.columns).filter(|log| log.may_have_had(column));
        named.chain(self.named.is_empty().then_some(&self.unnamed.columns))
    }

    /// The statement that took a column away, once it has gone from every source table that had it.
    pub fn removal<'a>(&'a self, column: &'a str) -> Option<&'a Action> {
        let removals: Vec<&Action> = self.logs_of(column).map(|log| log.removal(column)).collect::<Option<_>>()?;
        removals.into_iter().max_by_key(|action| **action == Action::Drop)
    }

    /// The same, with or without a statement.
    pub fn have_lost(&self, column: &str) -> bool {
        let mut logs = self.logs_of(column).peekable();
        logs.peek().is_some() && logs.all(|log| log.vanished.contains(column) || log.removal(column).is_some())
    }

    /// By id, the columns that some source tables have dropped and others still have, with the names of the former.
    pub fn partly_dropped(&self) -> BTreeMap<&str, BTreeSet<&str>> {
        let mut dropped = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, SourceTable { columns, .. }) in &self.named {
            let named = columns.statements().iter().map(|statement| statement.column.as_str());
            for column in named.filter(|column| columns.removal(column) == Some(&Action::Drop)) {
                dropped.entry(column).or_default().insert(name.as_str());
            }
        }
        dropped.retain(|column, _| self.removal(column).is_none());
        dropped
    }

    /// Each rename, as the old and the new id.
    pub fn renames(&self) -> impl Iterator<Item = (&String, &String)> {
        let statements = self.iter().flat_map(|(_, table)| table.columns.statements());
        statements.filter_map(|statement| match &statement.action {
            Action::RenameTo(new) => Some((&statement.column, new)),
            _ => None,
        })
    }
}

/// Says which source table an error is about, if there are several.
pub fn in_source_table(error: Error, name: &str) -> Error {
    if name.is_empty() { error } else { error.at(format!("`{name}`")) }
}
