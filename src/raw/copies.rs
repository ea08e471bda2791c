//! The full copies that a feed has sent among its changes: snapshots, backfills and reloads.
//!
//! The first ranks below every change, since changes that were in flight while it was taken can have lower
//! positions. A later one takes its place in the log, and ends by deleting the keys that it lacks.

use serde::{Deserialize, Serialize};

use super::failover::Restart;
use crate::change::position;
use crate::change::time::SECOND;
use crate::format::{SnapshotRow, Stamp};

/// A transaction that was open during a snapshot commits no earlier than this before the snapshot's time.
const OVERLAP: i64 = 5 * SECOND;
/// Where only clocks can say, rows that were read this close together are one copy, and a copy that starts this
/// soon after the first change is the start of the feed.
const CLOCK_ALLOWANCE: i64 = 600 * SECOND;

/// A change's time, and the position that it came with.
pub type Point = (i64, String);

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Copies {
    /// In the order of their times.
    seen: Vec<FullCopy>,
    /// The time of the oldest change.
    oldest_change: Option<i64>,
    /// Of the changes whose positions need no snapshot to complete them, the oldest.
    oldest: Option<Point>,
    newest: Option<Point>,
    /// The time of the newest change in the first transaction after a snapshot.
    newest_follower: Option<i64>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FullCopy {
    /// The position that its earliest row came with.
    pub position: String,
    pub time: i64,
    /// The time of its latest row, if each row has its own.
    pub last_time: Option<i64>,
    /// The files that it came in, if nothing else tells it from the next.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    files: Vec<String>,
    /// A change that had arrived when it did, and is clearly older.
    pub follows: Option<Point>,
    batch: i64,
    is_later: bool,
    has_last_row: bool,
    /// Raw has the event that ends it.
    is_complete: bool,
}

impl FullCopy {
    /// Whether a row with this position and time is one of its own.
    pub fn holds(&self, given: &str, time: i64) -> bool {
        self.last_time.map_or(self.position == given, |last| (self.time..=last).contains(&time))
    }

    /// Whether a change at this time, in the first transaction after some snapshot, can have followed this one.
    pub fn may_precede(&self, time: i64) -> bool {
        self.time.saturating_sub(OVERLAP) <= time
    }

    fn is_followed_by(&self, (time, given): &Point) -> bool {
        self.may_precede(*time) && position::fields(given) >= position::fields(&self.position)
    }
}

impl Copies {
    pub fn later(&self) -> impl Iterator<Item = &FullCopy> {
        self.seen.iter().filter(|copy| copy.is_later)
    }

    pub fn forget_batch(&mut self, batch: i64) {
        self.seen.retain(|copy| copy.batch != batch);
    }

    pub fn see_change(&mut self, given: &str, time: i64) {
        self.see_time(time);
        if self.oldest.as_ref().is_none_or(|(oldest, at)| (time, given) < (*oldest, at)) {
            self.oldest = Some((time, given.to_owned()));
        }
        if self.newest.as_ref().is_none_or(|(newest, at)| (time, given) > (*newest, at)) {
            self.newest = Some((time, given.to_owned()));
        }
    }

    /// Takes in how early the changes of another table in the same log begin.
    pub fn see_start_of(&mut self, other: &Self) {
        other.oldest_change.into_iter().for_each(|time| self.see_time(time));
        self.oldest = self.oldest.iter().chain(&other.oldest).min().cloned();
    }

    pub fn see_follower(&mut self, time: i64) {
        self.see_time(time);
        self.newest_follower = self.newest_follower.max(Some(time));
    }

    fn see_time(&mut self, time: i64) {
        self.oldest_change = Some(self.oldest_change.map_or(time, |oldest| oldest.min(time)));
    }

    /// Takes in a row that is stamped by the log or by the clock.
    pub fn see_row(&mut self, row: SnapshotRow, given: &str, time: i64, batch: i64) {
        let is_own = |copy: &FullCopy| match row.stamp {
            Stamp::Clock => {
                let last = copy.last_time.unwrap_or(copy.time);
                let is_cut_off =
                    (time > last && (copy.has_last_row || row.is_first)) || (time < copy.time && row.is_last);
                !is_cut_off && (copy.time - CLOCK_ALLOWANCE..=last + CLOCK_ALLOWANCE).contains(&time)
            }
            _ => copy.position == given,
        };
        let holder = self.seen.iter().rposition(|copy| copy.holds(given, time));
        let place = holder.or_else(|| self.seen.iter().rposition(is_own)).unwrap_or_else(|| {
            let follows = self.newest.clone().filter(|(newest, _)| newest + CLOCK_ALLOWANCE < time);
            self.add(FullCopy { position: given.to_owned(), time, follows, batch, ..FullCopy::default() })
        });
        let copy = &mut self.seen[place];
        copy.has_last_row |= row.is_last;
        if row.stamp == Stamp::Clock {
            if time < copy.time {
                (copy.position, copy.time) = (given.to_owned(), time);
            }
            copy.last_time = copy.last_time.max(Some(time));
        } else {
            copy.time = copy.time.min(time);
        }
    }

    /// Takes in a load file, and returns the position of its copy. A file that is written again starts a new copy,
    /// just after `highest`.
    pub fn see_file(&mut self, path: &str, is_rewritten: bool, highest: &str, time: i64, batch: i64) -> Option<&str> {
        let is_in_latest = self.seen.last().map(|copy| copy.files.iter().any(|file| file == path));
        let starts_copy = is_rewritten && is_in_latest != Some(false);
        if starts_copy {
            // After the copy before it too, even if no change lies between them.
            let floor = self.seen.last().map_or(highest, |copy| highest.max(&copy.position));
            let time = self.seen.last().map_or(time, |copy| time.max(copy.time + 1));
            let position = position::just_after(floor);
            self.add(FullCopy { position, time, batch, is_later: true, has_last_row: true, ..FullCopy::default() });
        }
        let copy = self.seen.last_mut()?;
        if starts_copy || is_in_latest == Some(false) {
            copy.files.push(path.to_owned());
        }
        Some(&copy.position)
    }

    fn add(&mut self, copy: FullCopy) -> usize {
        let place = self.seen.partition_point(|other| (other.time, &other.position) < (copy.time, &copy.position));
        self.seen.insert(place, copy);
        place
    }

    /// Works out from all that has been seen which copies are later ones.
    pub fn conclude(&mut self, restarts: &[Restart]) {
        // Rows that arrive out of order can show that what looked like two copies is one.
        self.seen.dedup_by(|next, copy| {
            let is_close = |last| next.time <= last + CLOCK_ALLOWANCE;
            let joins = !copy.has_last_row && next.last_time.is_some() && copy.last_time.is_some_and(is_close);
            if joins {
                (copy.last_time, copy.has_last_row) = (copy.last_time.max(next.last_time), next.has_last_row);
            }
            joins
        });
        for (place, copy) in self.seen.iter_mut().enumerate() {
            let by_log = self.oldest.as_ref().is_some_and(|(time, given)| {
                copy.last_time.is_none()
                    && *time < copy.time
                    && position::fields(given) < position::fields(&copy.position)
            });
            let by_clock = self.oldest_change.is_some_and(|oldest| oldest + CLOCK_ALLOWANCE < copy.time);
            let by_server =
                restarts.iter().any(|restart| restart.is_passed(position::fields(&copy.position), copy.time));
            copy.is_later |= place > 0 || by_log || by_clock || by_server;
        }
    }

    /// The later copies that are now known to have ended, each only once. Old connectors mark only the last table's
    /// last row, so a change after a copy also ends it.
    pub fn take_ended(&mut self) -> Vec<FullCopy> {
        let (mut ended, count) = (Vec::new(), self.seen.len());
        for (place, copy) in self.seen.iter_mut().enumerate().filter(|(_, copy)| copy.is_later && !copy.is_complete) {
            copy.is_complete = copy.has_last_row
                || self.newest.as_ref().is_some_and(|newest| copy.is_followed_by(newest))
                || (place + 1 == count && self.newest_follower.is_some_and(|time| copy.may_precede(time)));
            ended.extend(copy.is_complete.then(|| copy.clone()));
        }
        ended
    }
}
