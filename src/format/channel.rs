//! What a run of events shows of the stream that it came in.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Channel {
    /// Given only where tombstones may be deletes, since it is all that says whose they are.
    pub topic: Option<String>,
    pub deletes: Deletes,
    pub guids: Guids,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub enum Deletes {
    #[default]
    Unknown,
    /// A delete is a record of its own, which a tombstone only follows.
    Records,
    Tombstones,
}

/// The columns in which a GUID is the same value in either case.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Guids {
    #[default]
    Unknown,
    Declared(Vec<String>),
    /// SQL Server's feeds give no types. It prints a `uniqueidentifier` in capitals, and its drivers may not.
    Anywhere,
}
