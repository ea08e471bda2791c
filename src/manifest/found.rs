//! The tables that a source's `tables` has found.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Entry, Manifest, Progress};
use crate::config::{Config, SourceConfig, found_name};
use crate::lake::Lake;
use crate::source::Bookmark;
use crate::{Error, Result};

/// The search for new tables, which reads the input as one more table would.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Finder {
    /// Every table before this bookmark has been found.
    pub bookmark: Option<u64>,
    /// A digest of the settings that decide which tables are new. Under others the search starts again.
    settings: u64,
    /// The source tables that could not be given a table, each with the name that was taken.
    clashes: BTreeMap<String, String>,
}

fn finder_settings(config: &Config, source: &SourceConfig) -> u64 {
    let listed = config.tables_of(source).filter(|table| !table.is_found).map(|table| (&table.name, &table.from));
    xxh3_64(format!("{:?} {:?}", source.tables, listed.collect::<Vec<_>>()).as_bytes())
}

/// The config with the found tables of every source.
pub fn with_all_found<'a>(config: &'a Config, lake: &Lake) -> Result<Cow<'a, Config>> {
    let mut all = Cow::Borrowed(config);
    for source in config.sources.values().filter(|source| source.tables.is_some()) {
        Manifest::load(lake, &source.name)?.add_found_to(all.to_mut(), source);
    }
    Ok(all)
}

impl Manifest {
    pub fn add_found_to(&self, config: &mut Config, source: &SourceConfig) {
        for (name, origin) in self.tables.iter().filter_map(|(name, entry)| Some((name, entry.found_as.as_ref()?))) {
            config.add_found(source, name, origin);
        }
    }

    /// Where the search for new tables goes on.
    pub fn finder_bookmark(&self, config: &Config, source: &SourceConfig) -> Bookmark {
        let id = self.finder.bookmark.filter(|_| self.finder.settings == finder_settings(config, source));
        id.and_then(|id| self.bookmark(id)).cloned().unwrap_or_default()
    }

    /// Records a search: the source tables that it met after `start`, and its `end`, unless it failed. `config` has
    /// the found tables of every source.
    pub fn record_search(
        &mut self,
        config: &Config,
        source: &SourceConfig,
        origins: &indexmap::IndexSet<String>,
        start: Progress,
        end: Option<&Bookmark>,
    ) {
        let settings = finder_settings(config, source);
        if self.finder.settings != settings {
            self.finder = Finder { settings, ..Finder::default() };
        }
        self.finder.bookmark = end.map(|end| self.keep_bookmark(end)).or(self.finder.bookmark);
        for origin in origins {
            let name = found_name(origin, source.format);
            let owner = self.tables.get(&name).and_then(|entry| entry.found_as.as_ref());
            if owner == Some(origin) {
                continue;
            }
            if owner.is_some() || config.tables.keys().any(|listed| listed.to_lowercase() == name) {
                self.finder.clashes.insert(origin.clone(), name);
            } else {
                // One that was listed before goes on from where it was.
                let entry = self.tables.entry(name).or_insert(Entry { progress: Some(start), ..Entry::default() });
                entry.found_as = Some(origin.clone());
            }
        }
    }

    /// The source tables that are stopped since they have no name here.
    pub fn clashes(&self, config: &Config, source: &SourceConfig) -> Vec<(String, Error)> {
        let stop = |(origin, name): (&String, &String)| {
            let error = Error::stopped(format!("it would be called `{name}`, as another table is")).hint(format!(
                "add a table with another name and `from = {origin:?}`, or leave it out with \"!\" in `tables`"
            ));
            (origin.clone(), error)
        };
        let is_current = self.finder.settings == finder_settings(config, source);
        self.finder.clashes.iter().filter(|_| is_current).map(stop).collect()
    }
}
