//! The log of one of our own tables: its actions, and the files that hold them.
//!
//! The `deltalake` crate writes no deletion vectors, never syncs to disk and needs an async runtime,
//! so the log is read and written here. The tests read every table back with that crate.

mod actions;
pub mod checkpoint;
pub mod protocol;
pub mod schema;

use bytes::Bytes;
use rayon::prelude::*;

pub use self::actions::{Action, Add, CommitInfo, DeletionVector, Metadata, Protocol, Remove, Transaction};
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

/// The commits from `first` to the latest.
pub fn read_commits(store: &dyn Store, root: &str, first: u64) -> Result<Vec<Bytes>> {
    let read = |version| store.read_if_there(&commit_path(root, version));
    if !store.is_remote() {
        // A folder cannot be listed from the middle, and a long log should not cost more to open.
        return (first..).map(read).map_while(Result::transpose).collect();
    }
    let listed = store.list(&folder(root), &format!("{}/{first:020}", folder(root)))?;
    let commits = listed.iter().filter_map(|entry| version_of(&entry.path)).filter(|(_, rest)| *rest == "json");
    let end = commits.map(|(version, _)| version + 1).max().unwrap_or(first);
    (first..end).into_par_iter().map(|version| store.read(&commit_path(root, version))).collect()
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
