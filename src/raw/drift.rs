//! The record of a table's schema changes, for people. It is one file, which a property of raw names.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::lake::{Draft, Table};

const PROPERTY: &str = "silt.drift";

/// A new table, or a change to one of its columns.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq)]
#[non_exhaustive]
pub struct SchemaChange {
    /// `None` for a new table.
    pub column: Option<String>,
    /// `created`, `added`, `vanished`, `renamed` or `retyped`.
    pub change: String,
    /// The old type, or in a rename the old name.
    pub before: Option<String>,
    /// The new type, or in a rename the new name.
    pub after: Option<String>,
    /// When a run met it.
    pub seen_at: DateTime<Utc>,
}

#[derive(Default, Deserialize, Serialize)]
struct Stored {
    file: Option<String>,
    count: usize,
}

impl std::fmt::Display for SchemaChange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.column, &self.before, &self.after) {
            (None, ..) => write!(f, "the table was {}", self.change),
            (Some(column), Some(before), Some(after)) => {
                write!(f, "column `{column}` was {} from {before} to {after}", self.change)
            }
            (Some(column), None, Some(after)) => write!(f, "column `{column}` was {} as {after}", self.change),
            (Some(column), None, None) => write!(f, "column `{column}` was {}", self.change),
            (Some(column), Some(_), None) => write!(f, "column `{column}` has {}", self.change),
        }
    }
}

pub fn count(raw: &Table) -> Result<usize> {
    raw.property::<Stored>(PROPERTY).map(|stored| stored.count)
}

/// The changes after the first `known`, oldest first.
pub fn after(raw: &Table, known: usize) -> Result<Vec<SchemaChange>> {
    let stored: Stored = raw.property(PROPERTY)?;
    let Some(name) = stored.file.filter(|_| stored.count > known) else { return Ok(Vec::new()) };
    // A RESTORE can name a file that vacuum has taken since, and that must not stop the table.
    let Some(json) = raw.store().read_if_there(&raw.path_of(&name))? else { return Ok(Vec::new()) };
    Ok(serde_json::from_slice::<Vec<SchemaChange>>(&json)?.into_iter().skip(known).collect())
}

pub fn append(raw: &mut Draft, new: Vec<SchemaChange>) -> Result<()> {
    if new.is_empty() {
        return Ok(());
    }
    let (all, name) = ([after(raw, 0)?, new].concat(), format!("_silt/drift/{}", uuid::Uuid::new_v4().simple()));
    raw.store().put(&raw.path_of(&name), &serde_json::to_vec(&all)?)?;
    raw.set_property(PROPERTY, &Stored { file: Some(name), count: all.len() })
}

/// The file that vacuum must keep.
pub fn own_file(raw: &Table) -> Result<Option<String>> {
    raw.property::<Stored>(PROPERTY).map(|stored| stored.file)
}
