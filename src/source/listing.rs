//! From a `path` setting to the files that it names, in natural name order.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use globset::GlobBuilder;
use rayon::slice::ParallelSliceMut;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::snapshots::describes_export;
use super::tails::Tails;
use crate::config::Config;
use crate::lake::store::{self, Entry, Store};
use crate::{Error, Result};

/// What jobs leave beside their output, and what tools call a file that they are still writing.
const MARKER_PREFIXES: [&str; 12] = [
    ".",
    "_SUCCESS",
    "_FAILURE",
    "_committed",
    "_started",
    "_metadata",
    "_common_metadata",
    "_temporary",
    "_spark_metadata",
    "_partnerEvents.json",
    "manifest-summary.",
    "manifest-files.",
];
const MARKER_SUFFIXES: [&str; 5] = ["_$folder$", ".crc", ".tmp", ".partial", "._COPYING_"];

#[derive(Clone)]
pub struct Listing {
    pub store: Arc<dyn Store>,
    /// Paths start at the folder, so a project can move without its files looking new.
    pub files: Vec<Entry>,
    /// The files that are not data, with those beside the data that a pattern does not take.
    pub markers: Vec<Entry>,
}

impl Listing {
    pub fn of(path: &str, config: &Config) -> Result<Self> {
        Self::from_tails(path, config, None)
    }

    /// With no `tails`, it lists everything.
    pub(super) fn from_tails(path: &str, config: &Config, tails: Option<&Tails>) -> Result<Self> {
        let connect = |location: &str| store::connect(location, &config.folder, &config.storage);
        let exists = |location: &str| location.contains("://") || config.folder.join(location).exists();
        let literal = !path.contains("://") && exists(path);
        let (folder, pattern) = split_pattern(path).filter(|_| !literal).unwrap_or((path, ""));
        if !folder.is_empty() && !exists(folder) {
            return Err(Error::input(format!("{} does not exist", config.folder.join(folder).display()))
                .hint("create it, or correct the path: a relative one starts at the config file"));
        }
        let store = connect(folder)?;
        let mut files = tails.map_or_else(|| store.list("", ""), |tails| tails.list(store.as_ref()))?;
        if files.is_empty() && pattern.is_empty() {
            let (parent, name) = split_name(path);
            if !name.is_empty() && !parent.ends_with("://") {
                let store = connect(parent)?;
                return Ok(Self { files: store.find(name)?.into_iter().collect(), markers: Vec::new(), store });
            }
        }
        let is_in_delta_log = |file: &Entry| file.path.contains("_delta_log/");
        let is_beside_data = |file: &Entry| is_marker(&file.path) && !is_in_delta_log(file);
        let mut markers: Vec<Entry> = files.extract_if(.., |file| is_beside_data(file)).collect();
        if !pattern.is_empty() {
            let takes = matcher(pattern)?;
            markers.extend(files.extract_if(.., |file| !takes(&file.path)).filter(|file| describes_export(&file.path)));
        }
        if let Some(log) = files.iter().find(|file| is_in_delta_log(file)) {
            return Err(Error::input(format!(
                "{} belongs to a Delta table, whose files are not change files",
                store.locate(&log.path)
            ))
            .hint("name the table's own folder in `path`, or keep it outside"));
        }
        Ok(Self { store, files, markers })
    }

    /// Takes more files for markers.
    pub fn set_aside(&mut self, is_marker: impl Fn(&str) -> bool) {
        self.markers.extend(self.files.extract_if(.., |file| is_marker(&file.path)));
    }

    pub fn sort(&mut self) {
        self.files.par_sort_unstable_by(in_order);
    }

    /// Stays the same for as long as no file comes, goes or changes.
    pub fn digest(&self) -> u64 {
        digest(&self.files)
    }

    /// The same, for markers too.
    pub fn digest_with_markers(&self) -> u64 {
        xxh3_64_with_seed(&digest(&self.markers).to_le_bytes(), self.digest())
    }
}

fn digest(files: &[Entry]) -> u64 {
    files.iter().fold(0, |sum, file| sum.wrapping_add(xxh3_64_with_seed(file.path.as_bytes(), identity(file))))
}

/// A path without the extension of gzip or zstd.
pub fn unpacked(path: &str) -> &str {
    path.strip_suffix(".gz").or(path.strip_suffix(".zst")).unwrap_or(path)
}

/// The paths that a file had if it has been packed, given another extension or moved into a folder:
/// `orders.csv` is among those of `archive/orders.csv.1.gz`.
pub fn earlier_paths(path: &str) -> impl Iterator<Item = &str> {
    let name_start = split_name(path).0.len();
    let starts = path.match_indices('/').map(|(slash, _)| slash + 1).take_while(|&start| !path[..start].contains('='));
    let paths = std::iter::once(0).chain(starts).flat_map(move |start| {
        let ends = path.rmatch_indices('.').map(|(dot, _)| dot).take_while(move |&dot| dot > name_start);
        std::iter::once(path.len()).chain(ends).map(move |end| &path[start..end])
    });
    paths.skip(1)
}

/// Says whether a pattern takes a file. One that matches a folder takes all that is in it.
pub fn matcher(pattern: &str) -> Result<impl Fn(&str) -> bool + use<>> {
    let glob = GlobBuilder::new(pattern).literal_separator(true).build();
    let glob = glob.map_err(|error| Error::config(error).hint("correct `path`"))?.compile_matcher();
    Ok(move |file: &str| Path::new(file).ancestors().any(|path| !path.as_os_str().is_empty() && glob.is_match(path)))
}

/// The order in which files are read.
pub fn in_order(a: &Entry, b: &Entry) -> std::cmp::Ordering {
    alphanumeric_sort::compare_str(in_turn(&a.path), in_turn(&b.path))
}

/// A browser saves a later `orders.csv` as `orders (1).csv`, and a space would sort before the dot.
fn in_turn(path: &str) -> Cow<'_, str> {
    if path.contains('(') { path.replace(" (", "~(").into() } else { path.into() }
}

/// A path's folder, with its slash, and its last name.
pub fn split_name(path: &str) -> (&str, &str) {
    path.split_at(path.rfind('/').map_or(0, |slash| slash + 1))
}

/// If a path has wildcards, the folder above the first, with its slash, and the pattern below it.
pub fn split_pattern(path: &str) -> Option<(&str, &str)> {
    let (folder, _) = split_name(&path[..path.find(['*', '?', '[', '{'])?]);
    Some(path.split_at(folder.len()))
}

/// Changes whenever the file does.
pub fn identity(file: &Entry) -> u64 {
    xxh3_64(file.tag.as_bytes()) ^ file.size
}

fn is_marker(path: &str) -> bool {
    path.split('/').any(|name| MARKER_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
        || MARKER_SUFFIXES.iter().any(|suffix| path.ends_with(suffix))
}
