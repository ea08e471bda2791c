//! What a table's log says at one version, in a form that can be kept and later held against the log.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Table;
use crate::Result;
use crate::lake::log::checkpoint::{self, Checkpoint};
use crate::lake::log::{self, Add, Metadata, Protocol, Remove, Transaction};
use crate::lake::{DataFile, Lake};

/// About what an action takes besides its statistics.
const ACTION_BYTES: usize = 256;

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    next_version: u64,
    tag: String,
    checkpoint: Option<Checkpoint>,
    protocol: Protocol,
    metadata: Metadata,
    counters: BTreeMap<String, Transaction>,
    files: Vec<Add>,
    removed: Vec<Remove>,
    log_bytes: usize,
    committed_ms: Option<i64>,
}

impl State {
    /// About how much room it takes.
    pub fn bytes(&self) -> usize {
        let stats = self.files.iter().filter_map(|add| add.stats.as_ref());
        let texts = stats.chain(self.metadata.configuration.values()).chain([&self.metadata.schema_string]);
        texts.map(String::len).sum::<usize>() + ACTION_BYTES * (self.files.len() + self.removed.len() + 4)
    }

    pub fn is_of(&self, table: &Table) -> bool {
        (self.next_version, Some(&self.tag)) == (table.next_version, table.tag.as_ref())
            && start_of(self.checkpoint) == start_of(table.checkpoint)
    }
}

fn start_of(checkpoint: Option<Checkpoint>) -> Option<u64> {
    checkpoint.map(|checkpoint| checkpoint.version)
}

impl Table {
    /// `None` if there is no commit to know this version by.
    pub(in crate::lake) fn state(&self) -> Option<State> {
        Some(State {
            next_version: self.next_version,
            tag: self.tag.clone()?,
            checkpoint: self.checkpoint,
            protocol: self.protocol.clone(),
            metadata: self.metadata.clone(),
            counters: self.counters.clone(),
            files: self.files.values().map(|file| file.add.clone()).collect(),
            removed: self.removed.clone(),
            log_bytes: self.log_bytes,
            committed_ms: self.committed_ms,
        })
    }

    /// The latest version, from an earlier state. `None` unless the log still has all that the state was made from,
    /// ending in the very same commit, and has no newer checkpoint to start from.
    pub(in crate::lake) fn resume(lake: &Lake, root: String, state: &State) -> Result<Option<Self>> {
        let (store, start) = (lake.store.as_ref(), start_of(state.checkpoint));
        let listing = log::list(store, &root, start.unwrap_or(0)..state.next_version)?;
        let newest = if store.is_remote() { listing.checkpoint } else { checkpoint::pointed_at(store, &root)? };
        let mut since = start.map_or(0, |version| version + 1)..state.next_version;
        if newest != start
            || listing.tag_before(state.next_version) != Some(&state.tag)
            || !since.all(|version| listing.commits.contains_key(&version))
        {
            return Ok(None);
        }
        let State { next_version, tag, checkpoint, protocol, metadata, counters, files, removed, .. } = state.clone();
        let mut table = Self {
            next_version,
            tag: Some(tag),
            checkpoint,
            protocol,
            metadata,
            counters,
            files: files.into_iter().map(|add| (add.path.clone(), Arc::new(DataFile::new(add)))).collect(),
            removed,
            log_bytes: state.log_bytes,
            committed_ms: state.committed_ms,
            ..Self::empty(lake, root)
        };
        table.catch_up(&listing, "")?;
        Ok(Some(table))
    }
}
