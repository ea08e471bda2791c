//! The files of a listing, gathered into snapshots.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::OnceLock;

use indexmap::IndexMap;
use rayon::prelude::*;

use super::markers::{Contents, Markers};
use super::naming::{Naming, Neighbours};
use super::parts;
use crate::config::SourceConfig;
use crate::lake::store::{Entry, Store};
use crate::source::ledger::Mark;
use crate::source::listing::{split_name, unpacked};
use crate::{Error, Result};

pub struct File {
    pub entry: Entry,
    pub naming: Naming,
    /// Found when a table first needs it.
    pub content: OnceLock<Result<Mark>>,
}

/// The files of one snapshot.
pub struct Group {
    pub name: String,
    pub files: Vec<File>,
}

struct Listed<'a> {
    paths: HashSet<&'a str>,
    markers: &'a Markers<'a>,
}

impl Neighbours for Listed<'_> {
    fn is_listed(&self, path: &str) -> bool {
        self.paths.contains(path)
    }

    fn is_marked(&self, path: &str) -> bool {
        self.markers.is_beside(path)
    }
}

impl Group {
    /// In the order in which they apply. `entries` are in the order of their names.
    pub fn all(entries: &[Entry], markers: &Markers<'_>, source: &SourceConfig) -> Vec<Self> {
        let listed = Listed { paths: entries.iter().map(|entry| entry.path.as_str()).collect(), markers };
        let file = |entry: &Entry| File {
            naming: Naming::of(&entry.path, source, &listed),
            entry: entry.clone(),
            content: OnceLock::new(),
        };
        let files: Vec<File> = entries.par_iter().map(file).collect();
        let mut namesakes: HashMap<String, usize> = HashMap::new();
        files.iter().for_each(|file| *namesakes.entry(file.naming.snapshot.clone()).or_default() += 1);
        let mut groups: IndexMap<String, Vec<File>> = IndexMap::new();
        for file in files {
            let Naming { snapshot, time, partitions, home, part, .. } = &file.naming;
            // One partition is not the whole table, so `region=eu/a.csv` and `region=us/b.csv` go together.
            let is_stray = time.is_none() && part.is_none() && !partitions.is_empty() && namesakes[snapshot] == 1;
            groups.entry(if is_stray { format!("{home}*") } else { snapshot.clone() }).or_default().push(file);
        }
        let mut groups: Vec<Self> = groups.into_iter().map(|(name, files)| Self { name, files }).collect();
        groups.sort_by_key(|group| group.known_time().unwrap_or(i64::MAX));
        let dated = groups.partition_point(|group| group.known_time().is_some());
        order_undated(&mut groups[dated..]);
        groups
    }

    pub fn time(&self) -> Option<&Result<i64>> {
        self.files.first()?.naming.time.as_ref()
    }

    pub fn known_time(&self) -> Option<i64> {
        self.time()?.as_ref().ok().copied()
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> + Clone {
        self.files.iter().map(|file| file.entry.path.as_str())
    }

    /// Fails if a manifest, or else the numbers of the parts, show that a part is missing or cut short.
    pub fn check_whole(&self, contents: &Contents, store: &dyn Store) -> Result<()> {
        let sizes: HashMap<&str, u64> =
            self.files.iter().map(|file| (file.entry.path.as_str(), file.entry.size)).collect();
        let packed: HashSet<&str> = self.paths().map(unpacked).collect();
        for (path, &expected) in &contents.listed {
            let fault = match (sizes.get(path.as_str()), expected) {
                (None, _) if !packed.contains(path.as_str()) => {
                    "the export lists this part, and it is missing".to_owned()
                }
                (Some(size), Some(expected)) if *size != expected => {
                    format!("the part has {size} bytes, and its manifest says {expected}")
                }
                _ => continue,
            };
            return Err(Error::input(fault).at(store.locate(path)).hint("deliver the whole part, and run again"));
        }
        let mut by_folder: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for File { entry, naming, .. } in self.files.iter().filter(|_| contents.listed.is_empty()) {
            // Spark numbers its tasks, of which only some write to each partition.
            let (folder, name) = split_name(&entry.path);
            let is_task = name.starts_with("part-0") && !naming.partitions.is_empty();
            let part = naming.part.as_ref().filter(|_| !is_task);
            by_folder.entry(folder).or_default().extend(part.map(|part| (part, entry.path.as_str())));
        }
        match by_folder.into_values().find_map(|parts| parts::missing(parts.into_iter())) {
            Some((part, beside)) => Err(Error::input(format!("{part} of this export is missing"))
                .at(store.locate(beside))
                .hint("deliver it; if the export has no such part, put an empty file with that number in its place")),
            None => Ok(()),
        }
    }
}

/// Names that differ only in their numbers give an order. `friday.csv` and `monday.csv` do not, and go by when they
/// were written.
fn order_undated(groups: &mut [Group]) {
    let letters = |group: &Group| group.name.replace(|c: char| !c.is_alphabetic(), "");
    let mut written: HashMap<String, i64> = HashMap::new();
    for group in groups.iter() {
        let newest = written.entry(letters(group)).or_insert(i64::MIN);
        *newest = group.files.iter().map(|file| file.entry.modified_ms).fold(*newest, i64::max);
    }
    groups.sort_by_cached_key(|group| written[&letters(group)]);
}
