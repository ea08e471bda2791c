//! `silt.toml`, parsed into checked types.

mod column_type;
mod format_name;
mod found;
mod from;
pub mod live;
mod parse;
mod patterns;
mod source;
mod table;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

pub use self::column_type::{ColumnType, DecimalText};
pub use self::format_name::FormatName;
pub use self::found::{ByName, found_name};
pub use self::from::{Origins, SourceTables};
pub use self::patterns::Patterns;
pub use self::source::{DateOrder, OnError, OnRepeatedHour, Quotes, SourceConfig, Tombstones};
pub use self::table::{
    Deletes, Mask, MaxDeletes, NullKeeps, Schedule, SchemaChanges, Snapshots, TableConfig, Truncates, Write,
};
use crate::error::suggest;
use crate::{Error, Result};

const MEMORY_MIN: u64 = 16 << 20;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub warehouse: String,
    #[serde(default = "default_memory")]
    memory: bytesize::ByteSize,
    /// A Ballista scheduler, as `df://host:port`.
    pub cluster: Option<String>,
    /// Work on fewer rows than this stays on this machine.
    #[serde(default = "default_cluster_from_rows")]
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    pub cluster_from_rows: u64,
    /// Settings for object stores, under the names that the `object_store` crate uses.
    #[serde(default, deserialize_with = "parse::scalars_as_text")]
    pub storage: BTreeMap<String, String>,
    #[serde(default)]
    pub sources: BTreeMap<String, SourceConfig>,
    #[serde(default)]
    pub tables: BTreeMap<String, TableConfig>,
    /// The settings of a table that a source's `tables` finds.
    #[serde(default)]
    pub defaults: TableConfig,
    /// Where relative paths start.
    #[serde(skip)]
    pub folder: PathBuf,
}

fn default_memory() -> bytesize::ByteSize {
    bytesize::ByteSize::gib(1)
}

fn default_cluster_from_rows() -> u64 {
    10_000_000
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        Self::read(&Self::text_of(path)?, path)
    }

    pub fn text_of(path: &Path) -> Result<String> {
        std::fs::read_to_string(path).map_err(|error| {
            Error::config(format!("cannot read {}: {error}", path.display()))
                .hint("name the config with `-c FILE`, or write one with `silt init SAMPLE`")
        })
    }

    /// The config that a file at `path` would be, with this text.
    pub fn read(text: &str, path: &Path) -> Result<Self> {
        let mut config = parse::parse(text, &path.display().to_string())?;
        config.folder = path.parent().unwrap_or(Path::new("")).to_owned();
        config.check().map_err(|error| error.at(path.display()))?;
        Ok(config)
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory.as_u64() as usize
    }

    /// The config for each of several jobs that run at once within the one budget.
    pub fn shared_among(&self, jobs: usize) -> Self {
        Self { memory: bytesize::ByteSize((self.memory.as_u64() / jobs.max(1) as u64).max(MEMORY_MIN)), ..self.clone() }
    }

    pub fn source_of(&self, table: &TableConfig) -> &SourceConfig {
        &self.sources[&table.source]
    }

    pub fn tables_of<'a>(&'a self, source: &'a SourceConfig) -> impl Iterator<Item = &'a TableConfig> {
        self.tables.values().filter(|table| table.source == source.name)
    }

    /// The settings of a source's tables, and of any that it may yet find.
    pub fn settings_for<'a>(&'a self, source: &'a SourceConfig) -> impl Iterator<Item = &'a TableConfig> {
        self.tables_of(source).chain(source.tables.as_ref().map(|_| &self.defaults))
    }

    /// Adds a table that a source has found, unless the config lists it or the patterns no longer take it.
    pub fn add_found(&mut self, source: &SourceConfig, name: &str, origin: &str) {
        let by_name = Some(ByName { format: source.format, origin: Some(origin.to_owned()) });
        match self.tables.get_mut(name) {
            Some(listed) if listed.source == source.name && listed.by_name.is_some() => listed.by_name = by_name,
            None if source.tables.as_ref().is_some_and(|patterns| patterns.matches(origin)) => {
                let (name, source) = (name.to_owned(), source.name.clone());
                let table =
                    TableConfig { name: name.clone(), source, by_name, is_found: true, ..self.defaults.clone() };
                self.tables.insert(name, table);
            }
            _ => {}
        }
    }

    pub fn table(&self, name: &str) -> Result<&TableConfig> {
        self.tables.get(name).ok_or_else(|| unknown("table", name, self.tables.keys()))
    }

    pub fn source(&self, name: &str) -> Result<&SourceConfig> {
        self.sources.get(name).ok_or_else(|| unknown("source", name, self.sources.keys()))
    }

    fn check(&mut self) -> Result<()> {
        if self.memory.as_u64() < MEMORY_MIN {
            return Err(Error::config("`memory` is under 16MiB").hint("write a size such as \"1GiB\""));
        }
        check_names("source", self.sources.keys())?;
        check_names("table", self.tables.keys())?;
        for (name, source) in &mut self.sources {
            source.name.clone_from(name);
            source.check().map_err(|error| error.at(format!("[sources.{name}]")))?;
        }
        for (name, table) in &mut self.tables {
            table.name.clone_from(name);
            check_table(table, &self.sources).map_err(|error| error.at(format!("[tables.{name}]")))?;
        }
        if self.sources.values().any(|source| source.tables.is_some()) {
            let shared = [("from", self.defaults.from.is_some()), ("initial", self.defaults.initial.is_some())];
            if let Some((setting, _)) = shared.iter().find(|(_, is_set)| *is_set) {
                return Err(Error::config(format!(
                    "[defaults]: every table that is found would have this `{setting}`"
                ))
                .hint("move it to its own [tables.NAME]"));
            }
            self.defaults.check().map_err(|error| error.at("[defaults]"))?;
        }
        Ok(())
    }
}

fn check_table(table: &mut TableConfig, sources: &BTreeMap<String, SourceConfig>) -> Result<()> {
    let source = match (table.source.as_str(), sources.values().next()) {
        ("", Some(only)) if sources.len() == 1 => only,
        ("", _) => return Err(Error::config("`source` is not set").hint("add `source = ...`")),
        (name, _) => sources.get(name).ok_or_else(|| unknown("source", name, sources.keys()))?,
    };
    table.source.clone_from(&source.name);
    let goes_by_name = source.tables.is_some() && table.from.is_none();
    table.by_name = goes_by_name.then_some(ByName { format: source.format, origin: None });
    table.check()
}

fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Error {
    Error::config(format!("the config has no {what} `{name}`")).hint(suggest(name, known.map(String::as_str)))
}

/// Names become folders, on file systems that may ignore case.
fn check_names<'a>(what: &str, names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    for name in names {
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c)) {
            return Err(Error::config(format!("`{name}` cannot be the name of a {what}"))
                .hint("use letters, digits, `_` and `-`; a table's `from` can give its name in the source"));
        }
        if !seen.insert(name.to_lowercase()) {
            return Err(Error::config(format!("two {what}s are named `{name}`, but for case")).hint("rename one"));
        }
    }
    Ok(())
}
