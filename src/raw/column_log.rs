//! What has happened to a table's columns in the source, and what that means for the events from before.
//!
//! After `ADD COLUMN tier DEFAULT 4` the source's old rows hold 4, and no event says so. So raw's older events are
//! given that value, and after a rename they have their values moved, whether they arrive before the statement or after.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::timeline::Placement;

const ABOVE_ALL: &str = "~";

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ColumnLog {
    /// For each column, the lowest position of an event that has it, and the default in that event's schema.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    first_seen: BTreeMap<String, (Moment, Option<OldValue>)>,
    /// The feed's DDL, in log order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    statements: Vec<Statement>,
    /// The latest whole row, and the columns that it lacks.
    latest_row: Moment,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub vanished: BTreeSet<String>,
}

/// A place in the log.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Moment {
    pub position: String,
    /// It says which side of a failover the position is on. Without it the position is final.
    pub time: Option<i64>,
}

impl Moment {
    pub fn at(position: &str) -> Self {
        Self { position: position.to_owned(), time: None }
    }
}

/// What a column holds in rows that are older than it, if not null.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub enum OldValue {
    Text(String),
    Unknown,
}

/// Columns are named by their ids.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Statement {
    pub at: Moment,
    pub column: String,
    pub action: Action,
}

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Add(Option<OldValue>),
    Drop,
    RenameTo(String),
}

/// Something to do to one column of the events below a position.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Amendment {
    pub below: String,
    pub column: String,
    pub change: Amend,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Amend {
    Fill(OldValue),
    MoveTo(String),
}

impl ColumnLog {
    pub fn statements(&self) -> &[Statement] {
        &self.statements
    }

    pub fn has_seen(&self, column: &str) -> bool {
        self.first_seen.contains_key(column)
    }

    /// Some feeds do not say which columns their rows have.
    pub fn may_have_had(&self, column: &str) -> bool {
        self.first_seen.is_empty() || self.has_seen(column) || self.is_added(column) || self.removal(column).is_some()
    }

    pub fn see_column(&mut self, column: &str, at: Moment, default: Option<OldValue>) {
        if self.first_seen.get(column).is_none_or(|(first, _)| at.position < first.position) {
            self.first_seen.insert(column.to_owned(), (at, default));
        }
    }

    /// Follows news of a failover. Says whether anything has moved.
    pub fn place_again(&mut self, placement: &Placement) -> bool {
        let of_columns = self.first_seen.values_mut().map(|(first, _)| first);
        let of_statements = self.statements.iter_mut().map(|statement| &mut statement.at);
        let mut has_moved = false;
        for Moment { position, time } in of_columns.chain(of_statements).chain([&mut self.latest_row]) {
            let placed = time.map(|time| placement.position(position, None, time));
            if let Some(placed) = placed.filter(|placed| placed != position).map(String::from) {
                (*position, has_moved) = (placed, true);
            }
        }
        self.statements.sort_by(|a, b| a.at.position.cmp(&b.at.position));
        has_moved
    }

    /// Takes columns that were stored with no note of when they came, as in format version 1, to be as old as the table.
    pub fn see_stored_columns(&mut self, columns: impl Iterator<Item = String>) {
        for column in columns.filter(|column| !self.is_added(column)).collect::<Vec<_>>() {
            self.first_seen.entry(column).or_default();
        }
    }

    /// Notes that the columns which only `later` knows of have no stored event yet.
    pub fn expect_columns_of(&mut self, later: &Self) {
        for (column, _) in later.first_seen.iter().filter(|(_, (first, _))| !first.position.is_empty()) {
            self.see_column(column, Moment::at(ABOVE_ALL), None);
        }
    }

    /// Takes in a row that names every column which the table had at its position. Says whether one has just vanished.
    pub fn see_whole_row(&mut self, at: Moment, lacking: impl Iterator<Item = String>) -> bool {
        if at.position < self.latest_row.position {
            return false;
        }
        self.latest_row = at;
        let before = std::mem::replace(&mut self.vanished, lacking.collect());
        self.vanished.difference(&before).any(|column| self.removal(column).is_none())
    }

    /// Follows a change to `rename` or `mask`. `id` gives each column's new id.
    pub fn reconfigure(&mut self, id: impl Fn(&str) -> String, is_newly_masked: impl Fn(&str) -> bool) {
        for (column, (first, default)) in std::mem::take(&mut self.first_seen) {
            self.see_column(&id(&column), first, default);
        }
        self.vanished.retain(|column| id(column) == *column);
        for Statement { column, action, .. } in &mut self.statements {
            *column = id(column);
            if let Action::RenameTo(new) = action {
                *new = id(new);
            }
        }
        self.statements.retain(|statement| statement.action != Action::RenameTo(statement.column.clone()));
        let named = self.first_seen.keys().chain(self.statements.iter().map(|statement| &statement.column));
        let masked: Vec<String> = named.filter(|column| is_newly_masked(column)).cloned().collect();
        masked.iter().for_each(|column| self.forget_old_value(column));
    }

    fn is_added(&self, column: &str) -> bool {
        self.statements.iter().any(|statement| match &statement.action {
            Action::Add(_) => statement.column == column,
            action => matches!(action, Action::RenameTo(new) if new == column),
        })
    }

    pub fn see_statement(&mut self, new: Statement) {
        let is_same = |old: &Statement| {
            (&old.at.position, &old.column, &old.action) == (&new.at.position, &new.column, &new.action)
        };
        if !self.statements.iter().any(is_same) {
            let place = self.statements.partition_point(|old| old.at.position <= new.at.position);
            self.statements.insert(place, new);
        }
    }

    /// Takes a column's default as unknown.
    pub fn forget_old_value(&mut self, column: &str) {
        let of_ddl = self.statements.iter_mut().filter(|statement| statement.column == column);
        let of_ddl = of_ddl
            .filter_map(|statement| if let Action::Add(old) = &mut statement.action { old.as_mut() } else { None });
        let of_schema = self.first_seen.get_mut(column).and_then(|(_, default)| default.as_mut());
        of_ddl.chain(of_schema).for_each(|old| *old = OldValue::Unknown);
    }

    /// The statement that took a column away, unless a later one has brought its name back.
    pub fn removal(&self, column: &str) -> Option<&Action> {
        let names = |statement: &&Statement| {
            statement.column == column || matches!(&statement.action, Action::RenameTo(new) if new == column)
        };
        let last = self.statements.iter().rfind(names)?;
        (last.column == column && !matches!(last.action, Action::Add(_))).then_some(&last.action)
    }

    /// In the order in which they must be made.
    pub fn amendments(&self) -> Vec<Amendment> {
        let amend =
            |below: &str, column: &str, change| Amendment { below: below.into(), column: column.into(), change };
        let defaults = self.first_seen.iter().filter(|(column, _)| !self.is_added(column));
        let mut all: Vec<Amendment> = defaults
            .filter_map(|(column, (first, default))| {
                Some(amend(&first.position, column, Amend::Fill(default.clone()?)))
            })
            .collect();
        for Statement { at: Moment { position, .. }, column, action } in &self.statements {
            // Older events hold the values of an earlier column of this name, which history still needs.
            let is_reused = |name: &str| {
                let mut earlier = self.statements.iter().filter(|other| other.at.position <= *position);
                earlier.any(|other| other.column == name && !matches!(other.action, Action::Add(_)))
            };
            all.extend(match action {
                Action::RenameTo(new) if is_reused(new) => Some(amend(position, new, Amend::Fill(OldValue::Unknown))),
                Action::RenameTo(new) => Some(amend(position, column, Amend::MoveTo(new.clone()))),
                Action::Add(_) if is_reused(column) => Some(amend(position, column, Amend::Fill(OldValue::Unknown))),
                Action::Add(old) => {
                    // A first copy ranks below the statement, though it may have been taken after it.
                    let first =
                        self.first_seen.get(column).map_or(position, |(first, _)| position.min(&first.position));
                    old.clone().map(|old| amend(first, column, Amend::Fill(old)))
                }
                Action::Drop => None,
            });
        }
        all
    }
}
