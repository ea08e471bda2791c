//! From a `path` setting to the files that it names, in natural name order.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use globset::GlobBuilder;
use rayon::slice::ParallelSliceMut;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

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

pub struct Listing {
    pub store: Arc<dyn Store>,
    /// Paths start at the folder, so a project can move without its files looking new.
    pub files: Vec<Entry>,
}

impl Listing {
    pub fn of(path: &str, config: &Config) -> Result<Self> {
        let connect = |location: &str| store::connect(location, &config.folder, &config.storage);
        let exists = |location: &str| location.contains("://") || config.folder.join(location).exists();
        let literal = !path.contains("://") && exists(path);
        let (folder, pattern) = split_pattern(path).filter(|_| !literal).unwrap_or((path, ""));
        if !folder.is_empty() && !exists(folder) {
            return Err(Error::input(format!("{} does not exist", config.folder.join(folder).display()))
                .hint("create it, or correct the path: a relative one starts at the config file"));
        }
        let store = connect(folder)?;
        let mut files = store.list("", "")?;
        if files.is_empty() && pattern.is_empty() {
            let (parent, name) = split_name(path);
            if !name.is_empty() && !parent.ends_with("://") {
                let store = connect(parent)?;
                return Ok(Self { files: store.find(name)?.into_iter().collect(), store });
            }
        }
        if !pattern.is_empty() {
            let takes = matcher(pattern)?;
            files.retain(|file| takes(&file.path));
        }
        if let Some(log) = files.iter().find(|file| file.path.contains("_delta_log/")) {
            return Err(Error::input(format!(
                "{} belongs to a Delta table, whose files are not change files",
                store.locate(&log.path)
            ))
            .hint("name the table's own folder in `path`, or keep it outside"));
        }
        files.retain(|file| !is_marker(&file.path));
        Ok(Self { store, files })
    }

    pub fn sort(&mut self) {
        self.files.par_sort_unstable_by(|a, b| alphanumeric_sort::compare_str(in_turn(&a.path), in_turn(&b.path)));
    }

    /// Stays the same for as long as no file comes, goes or changes.
    pub fn digest(&self) -> u64 {
        self.files.iter().fold(0, |sum, file| sum.wrapping_add(xxh3_64_with_seed(file.path.as_bytes(), identity(file))))
    }
}

/// Says whether a pattern takes a file. One that matches a folder takes all that is in it.
pub fn matcher(pattern: &str) -> Result<impl Fn(&str) -> bool + use<>> {
    let glob = GlobBuilder::new(pattern).literal_separator(true).build();
    let glob = glob.map_err(|error| Error::config(error).hint("correct `path`"))?.compile_matcher();
    Ok(move |file: &str| Path::new(file).ancestors().any(|path| !path.as_os_str().is_empty() && glob.is_match(path)))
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
