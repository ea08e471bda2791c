//! What a manifest says of one table.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::Error;
use crate::config::{SourceConfig, TableConfig};
use crate::lake::Table;
use crate::raw::feed_memory::Stream;
use crate::raw::{RawState, Settings};
use crate::source::Bookmark;

#[derive(Clone, Default, Deserialize, Serialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    /// The source table, if the table was found by `tables`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub found_as: Option<String>,
    pub progress: Option<Progress>,
    pub routing: Routing,
    /// See [`settings_digest`].
    pub settings: u64,
    /// The next version of raw, and then those of the tables that are made from it, if they have caught up.
    pub versions: Vec<u64>,
    /// When a run that read all of its input began, when one that merged it did, and its last daily upkeep.
    pub read_ms: Option<i64>,
    pub merged_ms: Option<i64>,
    pub upkeep_ms: Option<i64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub failures: BTreeMap<Step, StoredFailure>,
}

/// That a raw table has all of its events up to a bookmark.
#[derive(Clone, Copy, Deserialize, Serialize, PartialEq, Eq)]
pub struct Progress {
    pub bookmark: u64,
    /// A digest of raw's id and of the bookmark in its last commit. A RESTORE changes it, and so does a later commit.
    raw: u64,
}

/// All of raw's state that decides which events are its own, so that they can be told before it is opened.
#[derive(Clone, Default, Deserialize, Serialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Routing {
    pub key: Option<Vec<String>>,
    pub origin: Option<String>,
    pub stream: Option<Stream>,
    /// Its input has ended inside a transaction, whose end it must see even with no event of its own.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_in_transaction: bool,
}

/// The jobs that move a table forward. Each clears its own failure, and a sync clears all.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "camelCase")]
pub enum Step {
    Sync,
    Ingest,
    Merge,
}

/// Why a table is stopped.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq)]
pub struct Failure {
    pub message: String,
    pub hint: Option<String>,
    /// When a run last met it.
    pub at: Option<DateTime<Utc>>,
}

#[derive(Clone, Deserialize, Serialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct StoredFailure {
    #[serde(flatten)]
    pub failure: Failure,
    /// It was met on the way into raw, and not in the merge.
    pub in_ingest: bool,
}

impl Entry {
    pub fn latest_failure(&self) -> Option<&Failure> {
        self.failures.values().map(|stored| &stored.failure).max_by_key(|failure| failure.at)
    }
}

impl Progress {
    pub fn new(bookmark: u64, raw: &Table) -> Self {
        Self { bookmark, raw: xxh3_64(format!("{} {}", raw.id(), Bookmark::of(raw).id()).as_bytes()) }
    }

    pub fn holds_for(self, raw: &Table) -> bool {
        self == Self::new(self.bookmark, raw)
    }

    /// The same table at a later bookmark, with no event on the way.
    pub fn moved_to(self, bookmark: u64) -> Self {
        Self { bookmark, ..self }
    }
}

impl Routing {
    pub fn of(table: &TableConfig, state: &RawState) -> Self {
        Self {
            key: table.key.as_ref().or(state.key.as_ref()).map(|key| table.sent_part_of(key)),
            origin: state.origin.clone(),
            stream: state.sources.unnamed.feed.stream.clone(),
            is_in_transaction: state.sources.unnamed.feed.open_transaction.is_some(),
        }
    }
}

impl Failure {
    pub fn of(error: &Error, at: Option<DateTime<Utc>>) -> Self {
        Self { message: error.message().to_owned(), hint: error.next_step().map(str::to_owned), at }
    }
}

/// Changes with any setting that bears on a table, so that the next run opens it. Secrets are not printed into it.
pub fn settings_digest(table: &TableConfig, source: &SourceConfig) -> u64 {
    // The mask key is only among raw's own settings.
    let of_raw = Settings::of_raw(table, source).ok();
    xxh3_64(format!("{table:?} {source:?} {of_raw:?}").as_bytes())
}
