//! Where each event belongs among a table's epochs and full copies.
//!
//! A [`Timeline`] sums up what the events have said, and a [`Placement`] follows from it alone. Raw stores placed
//! positions, so that a merge can go by statistics. It keeps beside them what each was worked out from, and places
//! them again whenever a late event changes the answer.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, StringBuilder};
use arrow::compute::filter_record_batch;
use arrow::datatypes::TimestampMicrosecondType;
use serde::{Deserialize, Serialize};

use super::copies::{Copies, FullCopy};
use super::failover::{Logs, Restart, started_again};
use super::source_table::{Names, in_source_table};
use super::{column, with_columns};
use crate::change::columns::{CHANGED_AT, CLEARS_BELOW, OP, POSITION, SNAPSHOT};
use crate::change::position::{self, Phase, RESTARTS_MAX};
use crate::change::{Op, time};
use crate::format::{Changes, Mark, Stamp};
use crate::{Error, Result};

/// The words of the `_snapshot` column. Each is followed by the position that the event came with.
const ROW: &str = "row ";
const FOLLOWS: &str = "follows ";
/// This one is followed first by the time of the change that the copy was put after.
const RESYNC: &str = "resync ";

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Timeline {
    #[serde(flatten)]
    pub copies: Copies,
    #[serde(skip_serializing_if = "Logs::is_empty")]
    pub logs: Logs,
    /// The times from which a resync found that the log's ids had started again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resets: Vec<i64>,
}

#[derive(Clone, Default)]
pub struct Placement {
    restarts: Vec<Restart>,
    later_copies: Vec<FullCopy>,
}

/// The placement of each of a table's source tables.
pub struct Placements {
    pub(super) named: BTreeMap<String, Placement>,
    pub(super) unnamed: Placement,
}

/// The `_snapshot` of an event in a copy that came with this position.
pub fn row_of_copy(given: &str) -> String {
    format!("{ROW}{given}")
}

/// The `_snapshot` of a resync's events, which stay in the epoch of the change at `floor_time`.
pub fn row_of_resync(given: &str, floor_time: i64) -> String {
    format!("{RESYNC}{floor_time} {given}")
}

fn is_change(changes: &Changes, row: usize) -> bool {
    changes.marks[row] == Mark::None && changes.ops[row] != Op::Read
}

pub fn observe_writers(logs: &mut Logs, changes: &Changes) {
    let (given, times) = (&changes.positions, changes.times.values());
    if changes.writers.null_count() < changes.len() {
        let written = changes.writers.iter().enumerate().filter(|(row, _)| is_change(changes, *row));
        logs.see(written.filter_map(|(row, id)| Some((id?, position::fields(given.value(row)), times[row]))));
    }
}

impl Timeline {
    /// Takes note of changes that have all their positions and times, and returns their `_snapshot` column.
    pub fn observe(&mut self, changes: &Changes, batch: i64) -> StringArray {
        let (given, times) = (&changes.positions, changes.times.values());
        let mut points =
            (0..changes.len()).filter(|&row| is_change(changes, row)).map(|row| (times[row], given.value(row)));
        if let Some(first) = points.next() {
            // Most changes come in order, and then take one comparison.
            let widen = |[oldest, newest]: [_; 2], point| match point >= newest {
                true => [oldest, point],
                false => [Ord::min(oldest, point), newest],
            };
            for (time, given) in points.fold([first; 2], widen) {
                self.copies.see_change(given, time);
            }
        }
        observe_writers(&mut self.logs, changes);
        let has_marks = changes.marks.iter().any(|mark| *mark != Mark::None);
        let said = if has_marks { self.see_marks(changes, batch) } else { StringArray::new_null(changes.len()) };
        // Servers that contradict one another stop the run when its events are placed.
        self.copies.conclude(&self.logs.restarts(&[]).unwrap_or_default());
        said
    }

    fn see_marks(&mut self, changes: &Changes, batch: i64) -> StringArray {
        let (given, times, mut said) = (&changes.positions, changes.times.values(), StringBuilder::new());
        for (row, mark) in changes.marks.iter().enumerate() {
            let word = match *mark {
                Mark::SnapshotRow(own) if own.stamp != Stamp::File => {
                    self.copies.see_row(own, given.value(row), times[row], batch);
                    ROW
                }
                Mark::FollowsSnapshot => {
                    self.copies.see_follower(times[row]);
                    FOLLOWS
                }
                Mark::SnapshotRow(_) => ROW,
                _ => {
                    said.append_null();
                    continue;
                }
            };
            let _ = std::fmt::Write::write_str(&mut said, word);
            said.append_value(given.value(row));
        }
        said.finish()
    }

    /// Only MySQL and MariaDB name their writers.
    pub fn is_of_binlog(&self) -> bool {
        !self.logs.is_empty()
    }

    /// `epochs` are the source's own. `shared` takes the place of what this source table alone has shown of its servers.
    pub(super) fn placement(&self, epochs: &[i64], shared: Option<&Logs>) -> Result<Placement> {
        let mut restarts = shared.unwrap_or(&self.logs).restarts(epochs)?;
        restarts.extend(epochs.iter().chain(&self.resets).copied().map(Restart::at));
        if restarts.len() > RESTARTS_MAX {
            return Err(Error::stopped(format!("the log has started again over {RESTARTS_MAX} times"))
                .hint("give the table a new name, and start it from a snapshot"));
        }
        Ok(Placement { restarts, later_copies: self.copies.later().cloned().collect() })
    }
}

impl Placement {
    /// Whether it gives every event that both know of the same position as `earlier` does.
    fn agrees_with(&self, earlier: &Self) -> bool {
        let is_same = |(a, b): (&FullCopy, &FullCopy)| (&a.position, a.time) == (&b.position, b.time);
        self.restarts == earlier.restarts
            && self.later_copies.len() == earlier.later_copies.len()
            && self.later_copies.iter().zip(&earlier.later_copies).all(is_same)
    }

    /// Fails if a copy would lose to a change that is clearly older, as it does when it is of a new server.
    fn check(&self) -> Result<()> {
        for copy in &self.later_copies {
            let own = self.position(&copy.position, Some(&row_of_copy(&copy.position)), copy.time).into_owned();
            if let Some((time, _)) =
                copy.follows.as_ref().filter(|(time, given)| *self.position(given, None, *time) > *own)
            {
                let [before, after] = [*time, copy.time].map(time::display);
                return Err(started_again(format!(
                    "a snapshot from {after} has a lower log position than a change from {before}"
                )));
            }
        }
        Ok(())
    }

    /// `said` is the event's `_snapshot`, which holds its position in place of `given` if it is there.
    pub fn position<'a>(&self, given: &'a str, said: Option<&'a str>, mut time: i64) -> Cow<'a, str> {
        let said = said.unwrap_or_default();
        let placed = if let Some(given) = said.strip_prefix(ROW) {
            let copy = self.later_copies.iter().rfind(|copy| copy.holds(given, time));
            time = copy.map_or(time, |copy| copy.time);
            copy.map_or(given.into(), |copy| position::in_stream(&copy.position, None).into())
        } else if let Some(given) = said.strip_prefix(FOLLOWS) {
            let copy = self.later_copies.iter().rfind(|copy| copy.may_precede(time));
            copy.map_or(given.into(), |copy| position::in_stream(given, Some(position::fields(&copy.position))).into())
        } else if let Some((floor_time, given)) = said.strip_prefix(RESYNC).and_then(|rest| rest.split_once(' ')) {
            time = floor_time.parse().unwrap_or(time);
            given.into()
        } else {
            given.into()
        };
        self.in_epoch(placed, time)
    }

    fn in_epoch<'a>(&self, position: Cow<'a, str>, time: i64) -> Cow<'a, str> {
        let passed = self.restarts.iter().filter(|restart| restart.is_passed(position::fields(&position), time));
        let epoch = if position::is_in(&position, Phase::Export) { 0 } else { passed.count() };
        position::in_epoch(position, epoch)
    }

    /// The positions of events that have just come.
    pub fn positions(&self, given: &StringArray, said: &StringArray, times: &[i64]) -> StringArray {
        if self.restarts.is_empty() && self.later_copies.is_empty() {
            return given.clone();
        }
        let place = |(row, said)| self.position(given.value(row), said, times[row]);
        StringArray::from_iter_values(said.iter().enumerate().map(place))
    }
}

impl Placements {
    pub fn of(&self, source_table: &str) -> &Placement {
        self.named.get(source_table).unwrap_or(&self.unnamed)
    }

    /// A source table that `earlier` lacks has had no event placed yet.
    pub fn agree_with(&self, earlier: &Self) -> bool {
        self.unnamed.agrees_with(&earlier.unnamed)
            && earlier.named.iter().all(|(name, earlier)| self.of(name).agrees_with(earlier))
    }

    pub fn check(&self) -> Result<()> {
        self.named.iter().try_for_each(|(name, own)| own.check().map_err(|error| in_source_table(error, name)))?;
        self.unnamed.check()
    }

    /// Stored events, placed again.
    pub fn apply(&self, events: &RecordBatch) -> Result<RecordBatch> {
        let text = |name| column(events, name).map(|array| array.as_string::<i32>());
        let (stored, said, floors, ops) = (text(POSITION)?, text(SNAPSHOT)?, text(CLEARS_BELOW)?, text(OP)?);
        let times = column(events, CHANGED_AT)?.as_primitive::<TimestampMicrosecondType>().values();
        let names = Names::of(events);
        let place = |(row, said)| self.of(names.get(row)).position(stored.value(row), said, times[row]);
        let positions = StringArray::from_iter_values(said.iter().enumerate().map(place));
        // In format version 1, a row of the copy carries its end.
        let floors = floors.iter().enumerate().map(|(row, floor)| match floor? {
            floor if floor == stored.value(row) || !position::is_snapshot(floor) => Some(positions.value(row).into()),
            floor => Some(self.of(names.get(row)).in_epoch(floor.into(), times[row])),
        });
        let floors: StringArray = floors.collect();
        // A copy that has turned out to be a part of the first has no end.
        let is_void = |row: usize| {
            ops.value(row) == Op::Truncate.letter()
                && said.value(row).starts_with(ROW)
                && position::is_in(positions.value(row), Phase::FirstSnapshot)
        };
        let keep: BooleanArray = (0..events.num_rows()).map(|row| Some(!is_void(row))).collect();
        let placed = [(POSITION, Arc::new(positions) as ArrayRef), (CLEARS_BELOW, Arc::new(floors))];
        Ok(filter_record_batch(&with_columns(events, placed)?, &keep)?)
    }
}
