//! What a feed's earlier records have said that its later ones need.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::format::{Channel, Deletes};

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FeedMemory {
    /// The commit LSN of the transaction that the input so far has left open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_transaction: Option<String>,
    /// The transactions that the latest chunks ended in, of those whose changes share a position.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub transactions: Vec<Transaction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wall_clock: Option<WallClock>,
    /// The highest position so far with its commit time, where a later commit can have a lower position.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub highest_commit: Option<(String, i64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeated_hour: Option<RepeatedHour>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dynamodb: Option<DynamoDbTimes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loads: Option<Loads>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unloads: Vec<Unload>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<Stream>,
    /// By key column, the spelling that its stored values have.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub spellings: BTreeMap<String, Spelling>,
    /// The stop for a tombstone that may be a lost delete, unless a later record of this run shows that it is not.
    #[serde(skip)]
    pub unexplained_tombstone: Option<Error>,
}

impl FeedMemory {
    /// Exchanges what is true of the whole feed, which its source tables take turns to hold.
    pub fn swap_shared(&mut self, other: &mut Self) {
        std::mem::swap(&mut self.open_transaction, &mut other.open_transaction);
        std::mem::swap(&mut self.spellings, &mut other.spellings);
        std::mem::swap(&mut self.unexplained_tombstone, &mut other.unexplained_tombstone);
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Transaction {
    /// The part of a position that its changes share.
    pub start: String,
    pub changes: Vec<SeenChange>,
    /// Some of its changes have been left out of `changes`.
    pub is_abridged: bool,
    /// Two different changes have had one row number, so those numbers do not give the order.
    pub repeats_rows: bool,
    /// How many places it has given out in the order of ingest.
    pub turns: i64,
    /// While it is being delivered again, the place in `changes` of the one that came last.
    pub replayed: Option<usize>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct SeenChange {
    pub what: ChangeDigest,
    /// Its place in the order of ingest, if it was given one.
    pub turn: Option<i64>,
}

/// Enough of a change to know it again, and to tell whether it can follow another.
#[derive(Clone, Copy, Deserialize, Serialize, PartialEq, Eq, Hash)]
pub struct ChangeDigest {
    pub key: u64,
    pub creates: bool,
    pub deletes: bool,
    pub row: u32,
    /// Digests of the row before and after. Zero if there is none.
    pub before: u32,
    pub after: u32,
}

/// The latest change from MongoDB.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WallClock {
    pub position: String,
    pub millis: i64,
    /// The time in its position, which does not step back when the clock does.
    pub held_millis: i64,
    pub ordinal: u32,
}

/// The latest hour that the source's clocks have gone through twice.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RepeatedHour {
    /// Some time in its first pass.
    pub around: i64,
    /// The position and time of the last change before the clocks are seen to go back.
    pub first_pass: Option<(String, i64)>,
    /// The position of the first change after that.
    pub second_pass: Option<String>,
    /// Where times are positions: digests of each key that changed in this hour, and of its position.
    pub keys: BTreeMap<String, u64>,
    pub has_more_keys: bool,
    /// The stop for a time whose pass is not known, unless a later record of this run shows it.
    #[serde(skip)]
    pub undecided: Option<Error>,
    /// The same from another year, which nothing can settle any more.
    #[serde(skip)]
    pub unanswered: Option<Error>,
}

/// The first and last of some times.
pub type Period = Option<(i64, i64)>;

/// When the changes with a sequence number were made, and those with only a time.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DynamoDbTimes {
    pub numbered: Period,
    pub timed: Period,
    #[serde(skip)]
    pub timed_in_this_run: Period,
}

/// When DMS wrote its latest message of each kind.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Loads {
    pub load_row: Option<i64>,
    pub change: Option<i64>,
    pub truncate: Option<i64>,
    /// For a load that came after changes: the time of the last of those, and the load's place in the order of ingest.
    pub reload: Option<(i64, i64)>,
}

/// Files whose events share one place in the order of ingest.
#[derive(Clone, Deserialize, Serialize)]
pub struct Unload {
    pub name: String,
    pub arrival: i64,
    /// Digests of the names of the files that earlier runs have read.
    pub parts: Vec<u32>,
    #[serde(skip)]
    pub new_parts: Vec<u32>,
}

/// What the table's latest records have shown of their topic.
#[derive(Clone, Default, Deserialize, Serialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Stream {
    pub deletes: Deletes,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    pub names_table: bool,
    pub has_positions: bool,
}

impl Stream {
    pub fn channel(&self) -> Channel {
        Channel { topic: self.topic.clone(), deletes: self.deletes, ..Channel::default() }
    }
}

#[derive(Clone, Copy, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub enum Spelling {
    /// Text that has the form of GUIDs. Only once that type is declared are two cases one key.
    #[serde(rename_all = "camelCase")]
    Guid {
        is_upper: bool,
        is_declared: bool,
    },
    Base64,
    /// As format version 1 stored DynamoDB's binary values from Kinesis.
    Base64Twice,
}
