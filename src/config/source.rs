//! `[sources.NAME]`: where changes come from and how to read them.

use serde::{Deserialize, Deserializer};

use super::live::{Connection, OnGap, Url};
use super::parse::{names, parsed};
use super::{FormatName, Patterns};
use crate::change::position::RESTARTS_MAX;
use crate::change::time::{self, Tz};
use crate::{Error, Result};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceConfig {
    #[serde(skip)]
    pub name: String,
    pub format: FormatName,
    /// Without one, the source is fed through standard input or the library.
    pub path: Option<String>,
    pub url: Option<Url>,
    #[serde(default, deserialize_with = "names")]
    pub topics: Option<Vec<String>>,
    pub table: Option<String>,
    pub tables: Option<Patterns>,
    /// In between, only the ends of the folders of dated files are listed.
    #[serde(default, deserialize_with = "parsed")]
    pub list_all_every: Option<humantime::Duration>,
    pub schema_registry: Option<Url>,
    /// Settings for the client of a live source, under that client's own names.
    #[serde(default)]
    pub connection: Connection,
    #[serde(default, deserialize_with = "parsed")]
    pub look_back: Option<humantime::Duration>,
    #[serde(default)]
    pub on_gap: OnGap,
    pub op: Option<String>,
    #[serde(default, deserialize_with = "names")]
    pub position: Option<Vec<String>>,
    pub time: Option<String>,
    pub payload: Option<String>,
    pub table_column: Option<String>,
    pub select: Option<String>,
    #[serde(default, deserialize_with = "names")]
    pub columns: Option<Vec<String>>,
    pub delimiter: Option<char>,
    #[serde(default)]
    pub quotes: Quotes,
    pub null: Option<String>,
    pub encoding: Option<String>,
    #[serde(default, deserialize_with = "parsed")]
    pub timezone: Option<Tz>,
    pub dates: Option<DateOrder>,
    /// The decimal mark of a CSV whose numbers have commas.
    pub decimal: Option<char>,
    /// Sorted, in microseconds.
    #[serde(default, deserialize_with = "restart_times")]
    pub epochs: Vec<i64>,
    #[serde(default)]
    pub on_error: OnError,
    #[serde(default)]
    pub repeated_hour: OnRepeatedHour,
    #[serde(default)]
    pub tombstones: Tombstones,
}

/// What to do with a local time that comes twice, if nothing shows which is meant.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum OnRepeatedHour {
    #[default]
    Stop,
    First,
}

/// What to do with a tombstone that follows no delete.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum Tombstones {
    #[default]
    Delete,
    Skip,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum OnError {
    #[default]
    Stop,
    Quarantine,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// How a CSV writes a quote inside a field.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum Quotes {
    #[default]
    Doubled,
    Backslash,
    /// No field is quoted, so a quote is a character like any other.
    Plain,
    /// As a feed's own metadata says.
    #[serde(skip)]
    Marked {
        quote: u8,
        escape: u8,
    },
}

impl SourceConfig {
    /// The zone of times that name none.
    pub fn zone(&self) -> Tz {
        self.timezone.unwrap_or(time::UTC)
    }

    pub fn text_encoding(&self) -> Option<&'static encoding_rs::Encoding> {
        encoding_rs::Encoding::for_label(self.encoding.as_ref()?.as_bytes())
    }

    /// Whether each file stands for the whole table, and so is read whole or not at all.
    pub fn has_whole_files(&self) -> bool {
        self.format == FormatName::Snapshot
    }

    /// The settings for an export of one of its tables, which has the source's spelling and none of its own columns.
    pub fn for_export(&self) -> Self {
        Self { op: None, position: None, time: None, columns: None, select: None, ..self.clone() }
    }

    /// A column that some of a feed's files have before those that `columns` names.
    pub fn leading_column(&self) -> Option<&str> {
        (self.format == FormatName::Dms).then(|| self.op.as_deref().unwrap_or("Op"))
    }

    pub(super) fn check(&self) -> Result<()> {
        super::live::check(self)?;
        let format = self.format;
        let misplaced = [
            ("payload", self.payload.is_some() && format != FormatName::Audit),
            ("select", self.select.is_some() && format != FormatName::Rows),
            ("table_column", self.table_column.is_some() && format != FormatName::Audit),
            ("op", self.op.is_some() && matches!(format, FormatName::Snapshot | FormatName::Wal2json)),
            ("position", self.position.is_some() && format == FormatName::Snapshot),
            ("tables", self.tables.is_some() && !format.names_tables()),
            ("list_all_every", self.list_all_every.is_some() && format == FormatName::Snapshot),
        ];
        if let Some((setting, _)) = misplaced.iter().find(|(_, is_misplaced)| *is_misplaced) {
            return Err(Error::config(format!("`{setting}` means nothing in the format `{format}`")).hint("remove it"));
        }
        if let (Some(label), None) = (&self.encoding, self.text_encoding()) {
            return Err(
                Error::config(format!("unknown encoding `{label}`")).hint("try \"windows-1252\" or \"utf-16le\"")
            );
        }
        if self.delimiter.is_some_and(|c| !c.is_ascii() || "\"\r\n".contains(c)) {
            return Err(
                Error::config("`delimiter` cannot separate fields").hint("use one ASCII character, such as \";\"")
            );
        }
        if self.has_whole_files() && self.on_error == OnError::Quarantine {
            return Err(Error::config("a `snapshot` cannot quarantine a row, whose key would then count as deleted")
                .hint("remove `on_error`"));
        }
        if self.decimal.is_some_and(|mark| !",.".contains(mark)) {
            return Err(Error::config("`decimal` is not a decimal mark").hint("use \",\" or \".\""));
        }
        if self.epochs.len() > RESTARTS_MAX {
            return Err(Error::config(format!("`epochs` has over {RESTARTS_MAX} times"))
                .hint("start a new table from a snapshot"));
        }
        Ok(())
    }
}

fn restart_times<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<i64>, D::Error> {
    let read = |value: toml::Value| {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let micros = time::parse(&text, time::UTC).map(|instant| instant.micros);
        micros
            .ok_or_else(|| serde::de::Error::custom(format!("`{text}` is not a time such as \"2026-01-31T12:00:00Z\"")))
    };
    let mut times = Vec::deserialize(deserializer)?.into_iter().map(read).collect::<Result<Vec<_>, _>>()?;
    times.sort_unstable();
    times.dedup();
    Ok(times)
}
