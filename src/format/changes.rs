//! What a format makes of a chunk: changes for tables, and records that it could not use.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, Int64Array, StringArray};
use arrow::compute::filter;

use super::{Alteration, Channel, Faults, Frame};
use crate::change::{Op, position};
use crate::{Error, Result};

/// What an event says that only its neighbours give a meaning, such as its part in a snapshot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mark {
    #[default]
    None,
    /// A row of a full copy that the feed itself sends. Its position is in [`Phase::FirstSnapshot`].
    ///
    /// [`Phase::FirstSnapshot`]: crate::change::position::Phase::FirstSnapshot
    SnapshotRow(SnapshotRow),
    /// In the first transaction after a snapshot, which may have begun before it.
    FollowsSnapshot,
    /// Its transaction began in an earlier chunk, so its position still lacks the first field.
    InOpenTransaction,
    /// A delete that is dropped if its key is also written at its position.
    MayBeOldImage,
    /// The row before an update whose new row is here too. It stays, as a delete, only if the key changed.
    OldImage,
    /// Other changes of its transaction may have the same position, but for its row number if it has one.
    SharesPosition(Images),
    /// A change from MongoDB, placed by the server's wall clock and its number within the cluster's second.
    WallClock {
        millis: i64,
        ordinal: u32,
    },
    /// A row of an incremental snapshot, placed by a clock that runs ahead of the stream.
    AheadOfStream,
    /// Its time is that of its commit, which its position need not follow.
    Committed,
    DynamoDb(DynamoDbFeed),
    /// A DMS message, and the time at which it was written.
    Written(i64),
    /// A message with a key and no value, as a delete of that key.
    Tombstone,
}

/// Digests of a change's row before and after it. Zero if there is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Images {
    /// Its number within a binlog event, which is the last field of its position.
    pub row: Option<u32>,
    pub before: u32,
    pub after: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DynamoDbFeed {
    Streams,
    Kinesis,
    IncrementalExport,
}

impl Mark {
    /// For a feed that does not say which rows of a snapshot are its first and last.
    pub fn unnumbered_snapshot_row(stamp: Stamp) -> Self {
        Self::SnapshotRow(SnapshotRow { stamp, is_first: false, is_last: false })
    }
}

/// What a row says of the snapshot that it is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SnapshotRow {
    pub stamp: Stamp,
    pub is_first: bool,
    pub is_last: bool,
}

/// What a snapshot row's position is. Its fields can be compared with those of the feed's changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stamp {
    /// The place in the log at which the snapshot was taken, which all its rows share.
    Log,
    /// The time at which this row was read.
    Clock,
    /// The time at which its file was written, which copying the file may have made later.
    File,
}

/// What changes need from, or say to, those in other chunks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Context {
    #[default]
    None,
    /// They are part of the export with this name, whose events share a position from the order of ingest.
    Export(String),
    /// The commit LSN of the transaction that is open after them, if one is.
    Transaction(Option<String>),
    /// For a table with several source tables, which alone knows those that were in this database.
    DroppedDatabase { name: String, position: Option<String>, time: Option<i64> },
}

impl Context {
    pub fn no_transaction() -> Error {
        Error::input("no `B` line with an `lsn` opens this row's transaction")
            .hint("turn on `include-transaction` and deliver files in order, or set `position = []`")
    }
}

/// Events of one source table. Every list has one item for each row of the frame.
#[derive(Clone)]
pub struct Changes {
    pub frame: Frame,
    pub ops: Vec<Op>,
    /// In the first epoch. Null where the order of ingest decides.
    pub positions: StringArray,
    /// In microseconds. Null where the feed gives none.
    pub times: Int64Array,
    pub lsns: Int64Array,
    /// The server that wrote the change, as `server` or `server:transaction number`, where a failover could
    /// start the log again. The first field of such a position is its log file.
    pub writers: StringArray,
    pub marks: Vec<Mark>,
    /// True where the columns that an event leaves out keep their values.
    pub sparse: Vec<bool>,
    /// The source table's dotted name, if the feed gives one.
    pub origin: Option<Arc<str>>,
    /// The key columns, if the feed names them.
    pub key: Option<Arc<[String]>>,
    pub context: Context,
    /// What the feed says of the table's columns. It may come with no events.
    pub alterations: Vec<Alteration>,
    /// They are documents, in which each value has a type of its own.
    pub are_documents: bool,
    pub channel: Arc<Channel>,
    /// Some of the times name no zone, and were read in the source's.
    pub has_local_times: bool,
    /// The line of a tombstone that has no key which this table could use.
    pub stray_tombstone: Option<u64>,
}

impl Changes {
    /// Events with nothing known but their operations.
    pub fn new(frame: Frame, ops: Vec<Op>) -> Self {
        let rows = frame.len();
        let (positions, times) = (StringArray::new_null(rows), Int64Array::new_null(rows));
        let (marks, sparse) = (vec![Mark::None; rows], vec![false; rows]);
        Self {
            frame,
            ops,
            writers: positions.clone(),
            positions,
            lsns: times.clone(),
            times,
            marks,
            sparse,
            origin: None,
            key: None,
            context: Context::None,
            alterations: Vec::new(),
            are_documents: false,
            channel: Arc::default(),
            has_local_times: false,
            stray_tombstone: None,
        }
    }

    /// No events, and only what there is to say.
    pub fn empty(context: Context) -> Self {
        Self { context, ..Self::new(Frame { columns: Vec::new(), lines: Vec::new() }, Vec::new()) }
    }

    pub fn of_stray_tombstone(line: u64) -> Self {
        Self { stray_tombstone: Some(line), ..Self::empty(Context::None) }
    }

    pub fn len(&self) -> usize {
        self.ops.len()
    }

    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        fn kept<T: Copy>(items: &[T], keep: &BooleanArray) -> Vec<T> {
            keep.values().set_indices().map(|index| items[index]).collect()
        }
        let columns = self.frame.columns.iter().map(|column| column.filter(keep)).collect::<Result<_>>()?;
        Ok(Self {
            frame: Frame { columns, lines: kept(&self.frame.lines, keep) },
            ops: kept(&self.ops, keep),
            positions: filter(&self.positions, keep)?.as_string().clone(),
            times: filter(&self.times, keep)?.as_primitive().clone(),
            lsns: filter(&self.lsns, keep)?.as_primitive().clone(),
            writers: filter(&self.writers, keep)?.as_string().clone(),
            marks: kept(&self.marks, keep),
            sparse: kept(&self.sparse, keep),
            origin: self.origin.clone(),
            key: self.key.clone(),
            context: self.context.clone(),
            alterations: self.alterations.clone(),
            are_documents: self.are_documents,
            channel: self.channel.clone(),
            has_local_times: self.has_local_times,
            stray_tombstone: self.stray_tombstone,
        })
    }

    /// Takes out the rows that have faults.
    pub fn reject(&mut self, faults: Faults, table: Option<usize>) -> Result<Vec<Reject>> {
        if faults.is_empty() {
            return Ok(Vec::new());
        }
        let mut keep = vec![true; self.len()];
        let first_faults = faults.into_iter().filter(|(row, _)| std::mem::replace(&mut keep[*row], false));
        let rejects = first_faults.map(|(row, error)| Reject { line: self.frame.lines[row], error, table }).collect();
        // Without its update, the row before it would pass for a delete.
        let stem = |row: usize| position::stem(self.positions.value(row));
        for image in (0..self.len()).filter(|&row| self.marks[row] == Mark::OldImage) {
            let is_its_rejected_update =
                |row: usize| self.ops.get(row) == Some(&Op::Update) && !keep[row] && stem(row) == stem(image);
            keep[image] &=
                !(is_its_rejected_update(image + 1) || image.checked_sub(1).is_some_and(is_its_rejected_update));
        }
        *self = self.filter(&keep.into())?;
        Ok(rejects)
    }
}

/// A bad record.
#[derive(Clone)]
pub struct Reject {
    pub line: u64,
    /// It never quotes a value that could be masked.
    pub error: Error,
    /// The one table that it is bad for, or `None` if it is bad for all.
    pub table: Option<usize>,
}

#[derive(Default)]
pub struct Decoded {
    /// Each with its table's place among the routes, and in the order of the input within a table.
    pub changes: Vec<(usize, Changes)>,
    pub rejects: Vec<Reject>,
    /// How many events there were for each source table that no route takes.
    pub unrouted: BTreeMap<String, u64>,
    /// The offset and line of the records that were left for later, if any were.
    pub rest: Option<(usize, u64)>,
}
