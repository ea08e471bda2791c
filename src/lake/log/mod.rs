//! The log of one of our own tables: its actions, and the files that hold them.
//!
//! The `deltalake` crate writes no deletion vectors, never syncs to disk and needs an async runtime,
//! so the log is read and written here. The tests read every table back with that crate.

mod actions;
pub mod checkpoint;
pub mod protocol;
pub mod schema;

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use rayon::prelude::*;

pub use self::actions::{Action, Add, CommitInfo, DeletionVector, Metadata, Protocol, Remove, Tags, Transaction};
use self::checkpoint::Checkpoint;
use super::store::Store;
use crate::{Error, Result};

pub fn folder(root: &str) -> String {
    format!("{root}/_delta_log")
}

pub fn commit_path(root: &str, version: u64) -> String {
    format!("{}/{version:020}.json", folder(root))
}

/// The version that a file in the log belongs to, and the rest of its name.
pub fn version_of(path: &str) -> Option<(u64, &str)> {
    let (version, rest) = path.rsplit('/').next()?.split_once('.')?;
    Some((version.parse().ok().filter(|_| version.len() == 20)?, rest))
}

/// What one look at a log shows.
#[derive(Default)]
pub struct Listing {
    /// The tag of each commit, by its version.
    pub commits: BTreeMap<u64, String>,
    /// The version of the newest checkpoint. Only a bucket's listing has it.
    pub checkpoint: Option<u64>,
}

impl Listing {
    /// The tag of the commit that comes just before a version.
    pub fn tag_before(&self, version: u64) -> Option<&String> {
        self.commits.get(&version.checked_sub(1)?)
    }
}

/// The log from some versions that are already `known` to its end.
pub fn list(store: &dyn Store, root: &str, known: Range<u64>) -> Result<Listing> {
    let mut listing = Listing::default();
    if store.is_remote() {
        for entry in store.list(&folder(root), &format!("{}/{:020}", folder(root), known.start))? {
            listing.checkpoint = listing.checkpoint.max(Checkpoint::named(&entry.path).map(|found| found.version));
            if let Some((version, "json")) = version_of(&entry.path) {
                listing.commits.insert(version, entry.tag);
            }
        }
        return Ok(listing);
    }
    // A folder cannot be listed from the middle, and a long log should not cost more to open.
    for version in known.start.. {
        match store.find(&commit_path(root, version))? {
            Some(entry) => drop(listing.commits.insert(version, entry.tag)),
            None if known.contains(&version) => {}
            None => break,
        }
    }
    Ok(listing)
}

/// The commits from `first` to the last that is listed.
pub fn read_commits(store: &dyn Store, root: &str, first: u64, listing: &Listing) -> Result<Vec<Bytes>> {
    let versions = first..listing.commits.last_key_value().map_or(first, |(last, _)| last + 1);
    let read = |version| store.read(&commit_path(root, version));
    if store.is_remote() { versions.into_par_iter().map(read).collect() } else { versions.map(read).collect() }
}

pub fn parse(lines: &[u8]) -> Result<Vec<Action>> {
    let actions = serde_json::Deserializer::from_slice(lines).into_iter().collect::<Result<_, _>>();
    actions.map_err(|error| {
        Error::storage(format!("the Delta log is damaged: {error}")).hint("restore the file from a backup")
    })
}

pub fn print(actions: &[Action]) -> Result<Vec<u8>> {
    let mut lines = Vec::new();
    for action in actions {
        serde_json::to_writer(&mut lines, action)?;
        lines.push(b'\n');
    }
    Ok(lines)
}
