//! The markers and manifests with which producers say that an export is whole, and which files are in it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::group::Group;
use crate::lake::store::{Entry, Store};
use crate::source::listing::{split_name, unpacked};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Hadoop's and Spark's `_SUCCESS`, or Databricks' `_committed_…`.
    Success,
    /// Redshift's, whose name is the files' prefix and `manifest`.
    Manifest,
    /// RDS's `export_info_….json`.
    ExportInfo,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Success, Self::Manifest, Self::ExportInfo];

    pub fn name(self) -> &'static str {
        match self {
            Self::Success => "_SUCCESS",
            Self::Manifest => "manifest",
            Self::ExportInfo => "export_info file",
        }
    }

    /// The kind of a marker, and what starts the names of the files that it speaks for.
    fn of(name: &str) -> Option<(Self, &str)> {
        let is_success = name.starts_with("_SUCCESS") || name.starts_with("_committed_");
        let manifest = name.strip_suffix("manifest").or((name == "manifest.json").then_some(""));
        let manifest = manifest.map(|prefix| (Self::Manifest, prefix.trim_end_matches(['_', '-', '.'])));
        (is_success.then_some((Self::Success, "")))
            .or(name.starts_with("export_info_").then_some((Self::ExportInfo, "")))
            .or(manifest)
    }
}

/// Whether a file that the listing took for data only describes an export.
pub fn describes_export(path: &str) -> bool {
    let name = split_name(path).1;
    Kind::of(name).is_some() || name.starts_with("export_tables_info_")
}

/// The markers of a listing, by folder.
pub struct Markers<'a> {
    store: &'a dyn Store,
    by_folder: BTreeMap<&'a str, Folder<'a>>,
}

/// Hadoop leaves a checksum for each part, so what is asked about every file is worked out once.
struct Folder<'a> {
    /// Each with its path from the folder.
    all: Vec<(&'a str, &'a Entry)>,
    /// Those that end an export, each with its kind and what starts the names of the files that it speaks for.
    endings: Vec<(Kind, &'a str, &'a Entry)>,
    is_being_written: bool,
}

/// What the manifests of a folder say.
#[derive(Default)]
pub struct Contents {
    /// The paths that must be there, each with its size if that is given.
    pub listed: BTreeMap<String, Option<u64>>,
    /// No other file belongs to the export.
    pub is_exact: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Manifest {
    entries: Vec<ManifestEntry>,
    added: Vec<String>,
    removed: Vec<String>,
}

#[derive(Deserialize)]
struct ManifestEntry {
    url: String,
    #[serde(default)]
    meta: serde_json::Value,
}

impl<'a> Folder<'a> {
    fn new(all: Vec<(&'a str, &'a Entry)>) -> Self {
        let endings: Vec<_> = all
            .iter()
            .filter_map(|&(name, marker)| Kind::of(name).map(|(kind, prefix)| (kind, prefix, marker)))
            .collect();
        let committed: BTreeSet<&str> = all.iter().filter_map(|(name, _)| name.strip_prefix("_committed_")).collect();
        let is_running = |name: &str| {
            name.starts_with("_temporary/")
                || name.strip_prefix("_started_").is_some_and(|job| !committed.contains(job))
        };
        let started = all.iter().filter(|(name, _)| is_running(name)).map(|(_, marker)| marker.modified_ms).max();
        let ended = endings.iter().map(|(.., marker)| marker.modified_ms).max();
        Self { all, endings, is_being_written: started.is_some() && started >= ended }
    }
}

impl<'a> Markers<'a> {
    pub fn new(store: &'a dyn Store, markers: &'a [Entry]) -> Self {
        let mut by_folder: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for marker in markers {
            let folder = marker.path.split_once("_temporary/").map_or(split_name(&marker.path).0, |(folder, _)| folder);
            by_folder.entry(folder).or_default().push((&marker.path[folder.len()..], marker));
        }
        Self { store, by_folder: by_folder.into_iter().map(|(folder, all)| (folder, Folder::new(all))).collect() }
    }

    fn inside(&self, folder: &str) -> impl Iterator<Item = (&'a str, &'a Entry)> {
        self.by_folder.get(folder).into_iter().flat_map(|folder| folder.all.iter().copied())
    }

    pub fn is_beside(&self, path: &str) -> bool {
        let mut markers = Kind::ALL.into_iter().flat_map(|kind| self.over(path, kind));
        markers.any(|marker| split_name(&marker.path).0 == split_name(path).0)
    }

    /// The markers of this kind that speak for a file, innermost first.
    fn over<'s>(&'s self, path: &'s str, kind: Kind) -> impl Iterator<Item = &'a Entry> + 's {
        above(path).flat_map(move |folder| {
            let endings = self.by_folder.get(folder).into_iter().flat_map(|folder| &folder.endings);
            let speaking =
                endings.filter(move |(own, prefix, _)| *own == kind && path[folder.len()..].starts_with(prefix));
            speaking.map(|&(.., marker)| marker)
        })
    }

    pub fn covers(&self, path: &str, kind: Kind) -> bool {
        self.over(path, kind).next().is_some()
    }

    /// Whether a marker of any kind says that the job which wrote these files has ended.
    pub fn ends(&self, group: &Group) -> bool {
        group.paths().any(|path| Kind::ALL.iter().any(|kind| self.covers(path, *kind)))
    }

    /// Whether a job has started to write where a file is, and none has ended there since.
    pub fn is_being_written(&self, path: &str) -> bool {
        above(path).filter_map(|folder| self.by_folder.get(folder)).any(|folder| folder.is_being_written)
    }

    /// What is known to belong to a snapshot.
    pub fn contents(&self, group: &Group) -> Result<Contents> {
        let mut contents = Contents::default();
        let manifests = group.paths().filter_map(|path| self.over(path, Kind::Manifest).next());
        for marker in manifests.map(|marker| (&marker.path, marker)).collect::<BTreeMap<_, _>>().into_values() {
            let (folder, entries) = (split_name(&marker.path).0, self.read(marker)?.entries);
            let listed = |entry: &ManifestEntry| (in_folder(folder, &entry.url), entry.meta["content_length"].as_u64());
            let listed: BTreeMap<_, _> = entries.iter().map(listed).collect();
            // One manifest that is overwritten each night says nothing of the other nights' files.
            if group.time().is_none()
                || group.paths().any(|path| listed.contains_key(unpacked(path)) || listed.contains_key(path))
            {
                contents.is_exact |= !listed.is_empty();
                contents.listed.extend(listed);
            }
        }
        let jobs: BTreeSet<&str> = group.paths().filter_map(|path| job_of(split_name(path).1)).collect();
        for folder in group.paths().map(|path| split_name(path).0).collect::<BTreeSet<_>>() {
            let commits = self.inside(folder).filter(|(name, _)| name.starts_with("_committed_"));
            let commits = commits.map(|(_, marker)| self.read(marker)).collect::<Result<Vec<_>>>()?;
            let removed: BTreeSet<_> = commits.iter().flat_map(|commit| &commit.removed).collect();
            let added = commits.iter().flat_map(|commit| &commit.added).filter(|name| !removed.contains(name));
            contents.listed.extend(added.map(|name| (format!("{folder}{name}"), None)));
            contents.is_exact |= commits.iter().any(|commit| !commit.added.is_empty());
            // On a local disk Hadoop leaves a checksum beside each part, which shows what a job wrote.
            let checked = self.inside(folder).filter_map(|(name, _)| name.strip_prefix('.')?.strip_suffix(".crc"));
            let checked =
                checked.filter(|name| commits.is_empty() && job_of(name).is_some_and(|job| jobs.contains(job)));
            contents.listed.extend(checked.map(|name| (format!("{folder}{name}"), None)));
        }
        Ok(contents)
    }

    fn read(&self, marker: &Entry) -> Result<Manifest> {
        if marker.size == 0 {
            return Ok(Manifest::default());
        }
        serde_json::from_slice(&self.store.read(&marker.path)?).map_err(|_| {
            Error::input("the manifest is cut short, or is not JSON")
                .at(self.store.locate(&marker.path))
                .hint("replace it, or wait for its writer")
        })
    }
}

impl Contents {
    pub fn has(&self, path: &str) -> bool {
        !self.is_exact || self.listed.contains_key(path) || self.listed.contains_key(unpacked(path))
    }
}

/// The folders that hold a file, each with its slash, from its own to the top.
fn above(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(slash, _)| &path[..=slash]).chain([""])
}

/// A manifest names files where they were written, and they may have been copied since.
fn in_folder(folder: &str, url: &str) -> String {
    let (written_to, name) = split_name(url);
    let partitions: Vec<&str> = written_to.rsplit('/').skip(1).take_while(|folder| folder.contains('=')).collect();
    let below = partitions.iter().rev().filter(|partition| !folder.split('/').any(|own| own == **partition));
    format!("{folder}{}{name}", below.map(|partition| format!("{partition}/")).collect::<String>())
}

/// What follows the number in the name of one of Hadoop's parts, which all the parts of one job share.
fn job_of(name: &str) -> Option<&str> {
    Some(name.strip_prefix("part-")?.trim_start_matches(|c: char| c.is_ascii_digit()))
}
