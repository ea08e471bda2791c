//! Telling a feed's later snapshots from its first.
//!
//! The first snapshot ranks below every change. A later one must outrank the changes before it, so it
//! takes its place in the stream, and the event that completes it says which keys it could have seen.

use serde::{Deserialize, Serialize};

use crate::change::time::SECOND;
use crate::change::{Op, position};
use crate::format::Mark;

/// A transaction that was open during a snapshot commits no earlier than this before the snapshot's time.
const OVERLAP: i64 = 5 * SECOND;
/// A snapshot that comes this long after a change is not the start of the feed.
const LATER_BY: i64 = 600 * SECOND;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SnapshotLog {
    seen: Vec<Snapshot>,
    /// The time of the oldest change, until there is a snapshot.
    oldest_change: Option<i64>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Snapshot {
    /// The position that its rows came with.
    position: String,
    time: i64,
    batch: i64,
    is_later: bool,
    is_complete: bool,
}

/// How an event differs from what its format made of it.
#[derive(Default)]
pub struct Placing {
    pub position: Option<String>,
    pub clears_below: Option<String>,
}

impl SnapshotLog {
    pub fn has_later_snapshot(&self) -> bool {
        self.seen.iter().any(|snapshot| snapshot.is_later)
    }

    pub fn forget_batch(&mut self, batch: i64) {
        self.seen.retain(|snapshot| snapshot.batch != batch);
    }

    /// Whether a run of events with no marks, the oldest at `time`, can be left as it is.
    pub fn passes_changes(&mut self, time: Option<i64>) -> bool {
        if self.seen.is_empty() {
            self.oldest_change = self.oldest_change.into_iter().chain(time).min();
        }
        self.seen.last().is_none_or(|snapshot| snapshot.is_complete || !snapshot.is_later)
    }

    /// Takes in the next event, in the order of ingest.
    pub fn place(&mut self, op: Op, mark: Mark, given: &str, time: i64, batch: i64) -> Placing {
        let mut placing = Placing::default();
        let completed = match mark {
            Mark::SnapshotRow(row) => {
                let snapshot = self.snapshot_at(given, time, batch);
                placing.position = snapshot.is_later.then(|| position::in_stream(given, None));
                Some(snapshot).filter(|_| row.is_last)
            }
            _ => {
                self.passes_changes(Some(time));
                let followed =
                    self.seen.iter_mut().rfind(|snapshot| snapshot.is_later && snapshot.time - OVERLAP <= time);
                if let Some(snapshot) = followed.as_ref().filter(|_| mark == Mark::FollowsSnapshot) {
                    placing.position = Some(position::in_stream(given, Some(position::fields(&snapshot.position))));
                }
                // Old connectors mark only the last table's last row, so a change after it also ends a snapshot.
                let own = placing.position.as_deref().unwrap_or(given);
                followed.filter(|snapshot| position::fields(own) >= position::fields(&snapshot.position))
            }
        };
        // A truncate's `_clears_below` is its own, so the change after it ends the snapshot.
        if let Some(snapshot) =
            completed.filter(|snapshot| snapshot.is_later && !snapshot.is_complete && op != Op::Truncate)
        {
            snapshot.is_complete = true;
            placing.clears_below = Some(position::in_stream(&snapshot.position, None));
        }
        placing
    }

    fn snapshot_at(&mut self, position: &str, time: i64, batch: i64) -> &mut Snapshot {
        let place = self.seen.iter().rposition(|snapshot| snapshot.position == position).unwrap_or_else(|| {
            let after = |first: &Snapshot| (first.time, first.position.as_str()) < (time, position);
            let is_later =
                self.seen.first().map_or(self.oldest_change.is_some_and(|oldest| oldest + LATER_BY < time), after);
            self.seen.push(Snapshot { position: position.to_owned(), time, batch, is_later, is_complete: false });
            self.seen.len() - 1
        });
        &mut self.seen[place]
    }
}
