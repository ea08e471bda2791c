//! `[tables.NAME]`: which events a table takes, and what it keeps of them.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::parse::{names, parsed};
use super::{ByName, ColumnType, Origins, Patterns, SourceTables};
use crate::change::columns::{SOURCE_TABLE, folded, stored_name};
use crate::{Error, Result};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TableConfig {
    #[serde(skip)]
    pub name: String,
    /// It may be left out where there is only one.
    #[serde(default)]
    pub source: String,
    /// It is not listed, and has the settings of `[defaults]`.
    #[serde(skip)]
    pub is_found: bool,
    #[serde(skip)]
    pub by_name: Option<ByName>,
    /// Unset, the feed must name it. Empty, only the raw table is kept.
    #[serde(default, deserialize_with = "names")]
    pub key: Option<Vec<String>>,
    /// The key is meant to lack a column of the one that the feed names.
    #[serde(default)]
    pub key_differs: bool,
    pub from: Option<SourceTables>,
    pub initial: Option<String>,
    pub snapshots: Option<Snapshots>,
    #[serde(default)]
    pub max_deletes: MaxDeletes,
    #[serde(default)]
    pub history: bool,
    #[serde(default, deserialize_with = "names")]
    pub track: Option<Vec<String>>,
    #[serde(default, deserialize_with = "names")]
    pub untracked: Option<Vec<String>>,
    #[serde(default)]
    pub deletes: Deletes,
    #[serde(default)]
    pub truncates: Truncates,
    #[serde(default)]
    pub null_keeps: NullKeeps,
    #[serde(default)]
    pub rename: BTreeMap<String, String>,
    #[serde(default)]
    pub exclude: Vec<String>,
    #[serde(default)]
    pub mask: BTreeMap<String, Mask>,
    #[serde(default)]
    pub types: BTreeMap<String, ColumnType>,
    #[serde(default)]
    pub schema_changes: SchemaChanges,
    #[serde(default)]
    pub write: Write,
    #[serde(default, deserialize_with = "parsed")]
    pub schedule: Option<Schedule>,
    #[serde(default, deserialize_with = "parsed")]
    pub retain_raw: Option<humantime::Duration>,
    #[serde(default, deserialize_with = "parsed")]
    pub retain_files: Option<humantime::Duration>,
}

macro_rules! choices {
    ($($name:ident { $default:ident, $other:ident })*) => {$(
        #[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq, Eq)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name {
            #[default]
            $default,
            $other,
        }
    )*};
}

choices! {
    Deletes { Hard, Soft }
    Truncates { Apply, Ignore }
    SchemaChanges { Evolve, Stop }
    Write { DeletionVectors, CopyOnWrite }
    Snapshots { Partial, Complete }
    Mask { Hash, Redact }
}

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq)]
#[serde(untagged, expecting = "expected `true` or a list of columns")]
pub enum NullKeeps {
    All(bool),
    Columns(Vec<String>),
}

impl Default for NullKeeps {
    fn default() -> Self {
        Self::All(false)
    }
}

/// The share of a table, in percent, that one full copy may delete. An export that failed halfway looks whole.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct MaxDeletes(f64);

impl MaxDeletes {
    pub const ANY: Self = Self(100.0);
    /// So few rows may always go.
    const ROWS_FREE: u64 = 100;

    pub fn check(self, deletes: u64, rows: u64) -> Result<()> {
        match deletes > Self::ROWS_FREE && deletes as f64 * 100.0 > rows as f64 * self.0 {
            true => Err(Error::stopped(format!(
                "it would delete {deletes} of the table's {rows} rows, which is over {}%",
                self.0
            ))
            .hint(
                "if the export is whole, run again with `--accept-deletes`, or raise `max_deletes`; if not, replace it",
            )),
            false => Ok(()),
        }
    }
}

impl Default for MaxDeletes {
    fn default() -> Self {
        Self(50.0)
    }
}

impl TryFrom<String> for MaxDeletes {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
        let share = percent.filter(|percent| (0.0..=100.0).contains(percent));
        share.map(Self).ok_or_else(|| format!("`{text}` is not a share such as \"50%\""))
    }
}

#[derive(Clone, Debug)]
pub enum Schedule {
    Every(Duration),
    Cron(Box<croner::Cron>),
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let every = humantime::parse_duration(text).ok().filter(|interval| !interval.is_zero()).map(Self::Every);
        every.or_else(|| text.parse().ok().map(|cron| Self::Cron(Box::new(cron)))).ok_or_else(|| {
            format!("`{text}` is neither an interval such as \"30s\" nor a cron expression such as \"0 * * * *\"")
        })
    }
}

impl TableConfig {
    /// The name of its one source table, unless `from` is a pattern or a list.
    pub fn source_table(&self) -> Option<&str> {
        match &self.from {
            None => Some(&self.name),
            Some(SourceTables::One(name)) => Some(name),
            Some(SourceTables::Several(_)) => None,
        }
    }

    pub fn patterns(&self) -> Option<&Patterns> {
        if let Some(SourceTables::Several(patterns)) = &self.from { Some(patterns) } else { None }
    }

    pub fn origins(&self) -> Origins {
        match self.patterns() {
            None => Origins::One,
            Some(_) if self.lists(self.key.iter().flatten(), SOURCE_TABLE) => Origins::Shards,
            Some(_) => Origins::Partitions,
        }
    }

    /// Whether this is the `_source_table` that we add, which no event has.
    pub fn is_source_column(&self, column: &str) -> bool {
        self.patterns().is_some() && column.eq_ignore_ascii_case(SOURCE_TABLE)
    }

    /// The columns of a key that the feed itself sends.
    pub fn sent_part_of(&self, key: &[String]) -> Vec<String> {
        key.iter().filter(|name| !self.is_source_column(name)).cloned().collect()
    }

    /// The name that a source column is stored under, once `rename` has been followed to its end.
    pub fn stored_name(&self, source_name: &str) -> String {
        let mut name = source_name;
        for _ in 0..self.rename.len() {
            match self.rename.iter().find(|(old, _)| folded(old) == folded(name)) {
                Some((_, new)) => name = new,
                None => break,
            }
        }
        stored_name(name)
    }

    /// A form in which every spelling and former name of one column is equal.
    pub fn column_id(&self, name: &str) -> String {
        self.stored_name(name).to_lowercase()
    }

    /// Whether `names` has this column, under any spelling or former name.
    pub fn lists<'a>(&self, names: impl IntoIterator<Item = &'a String>, column: &str) -> bool {
        names.into_iter().any(|name| self.column_id(name) == self.column_id(column))
    }

    /// What a map such as `types` or `mask` says of this column.
    pub fn setting_for<'a, T>(&self, map: &'a BTreeMap<String, T>, column: &str) -> Option<&'a T> {
        map.iter().find(|(name, _)| self.column_id(name) == self.column_id(column)).map(|(_, value)| value)
    }

    /// Whether a setting that is about one column names this one.
    pub fn mentions(&self, column: &str) -> bool {
        let keeps = if let NullKeeps::Columns(names) = &self.null_keeps { &names[..] } else { &[] };
        let lists = [&self.key, &self.track, &self.untracked].into_iter().flatten().flatten();
        self.hides(column) || self.lists(lists.chain(keeps).chain(self.types.keys()), column)
    }

    /// Whether null in an update leaves this column as it was. That is never so of a key's column under `true`.
    pub fn keeps_nulls(&self, key: &[String], column: &str) -> bool {
        match &self.null_keeps {
            NullKeeps::All(all) => *all && !self.lists(key, column),
            NullKeeps::Columns(names) => self.lists(names, column),
        }
    }

    pub fn hides(&self, column: &str) -> bool {
        self.lists(self.mask.keys().chain(&self.exclude), column)
    }

    pub fn hides_columns(&self) -> bool {
        !self.exclude.is_empty() || !self.mask.is_empty()
    }

    pub fn is_raw_only(&self) -> bool {
        self.key.as_ref().is_some_and(Vec::is_empty)
    }

    /// Fails if the config would hide a part of this key, and so make different keys look alike.
    pub fn check_key(&self, key: &[String]) -> Result<()> {
        let hidden = |name: &&String| {
            self.lists(&self.exclude, name) || self.setting_for(&self.mask, name) == Some(&Mask::Redact)
        };
        match key.iter().find(hidden) {
            Some(name) => Err(Error::config(format!("the key column `{name}` is excluded or redacted"))
                .hint(format!("use `mask = {{ {name} = \"hash\" }}`, which keeps keys apart"))),
            None => Ok(()),
        }
    }

    /// Followed to its end, `rename` must give a name that it takes no further, but for its case.
    fn renames_in_a_circle(&self) -> bool {
        let goes_on = |name: &str| self.rename.iter().any(|(old, new)| folded(old) == name && folded(new) != name);
        self.rename.keys().any(|old| goes_on(&self.column_id(old)))
    }

    pub(super) fn check(&self) -> Result<()> {
        let key = self.key.as_deref().unwrap_or_default();
        let clashes = [
            (
                key.iter().enumerate().any(|(place, name)| self.lists(&key[..place], name)),
                "`key` names a column twice",
                "name it once",
            ),
            (
                (self.mask.keys().chain(&self.exclude).chain(self.types.keys()))
                    .chain(self.rename.iter().flat_map(|(old, new)| [old, new]))
                    .any(|name| self.is_source_column(name)),
                "`_source_table` is hidden, retyped or renamed",
                "it says which rows a truncate clears: leave it as it is",
            ),
            (self.renames_in_a_circle(), "`rename` goes round in a circle", "give one of the columns a new name"),
            (self.track.is_some() && self.untracked.is_some(), "`track` and `untracked` are both set", "keep one"),
            (self.history && self.is_raw_only(), "`history` needs a key", "name the key, or set `history = false`"),
            (
                self.history && self.retain_raw.is_some(),
                "`retain_raw` cannot go with `history`",
                "history is built from every raw event: remove one of the two",
            ),
            (
                self.is_raw_only() && self.retain_raw.is_some(),
                "`retain_raw` needs a key",
                "it keeps each key's latest state: name the key, or remove it",
            ),
        ];
        match clashes.iter().find(|(applies, ..)| *applies) {
            Some((_, message, hint)) => Err(Error::config(message).hint(hint)),
            None => self.check_key(key),
        }
    }
}
