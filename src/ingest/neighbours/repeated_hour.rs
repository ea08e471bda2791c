//! Local times in the hour that repeats when the clocks go back.
//!
//! Such a time is first read as the earlier of its two meanings. Where the log goes on and the time falls, as from
//! 02:50 to 02:10, the clocks have gone back, and the changes from there on get the later meaning.

use arrow::array::Int64Array;
use chrono::{DateTime, LocalResult, TimeZone, Utc};

use super::{KeyHasher, Scene};
use crate::change::Op;
use crate::change::time::{self, DAY, Form, SECOND, Tz};
use crate::config::OnRepeatedHour;
use crate::format::Changes;
use crate::raw::feed_memory::RepeatedHour;
use crate::{Error, Result};

/// Commit times can fall a little with no change of the clocks.
const JITTER: i64 = 60 * SECOND;
/// Clocks change on a quarter of an hour, so all times within one are alike.
const QUARTER: i64 = 900 * SECOND;
const STORED_KEYS_MAX: usize = 200;

pub fn settle(changes: &mut Changes, memory: &mut Option<RepeatedHour>, scene: &Scene<'_>) -> Result<()> {
    if scene.source.zone() == time::UTC || scene.source.has_whole_files() {
        return Ok(());
    }
    // No change can have been made after it was read.
    let now = Utc::now().timestamp_micros();
    let read_at = scene.input.modified.map_or(now, |modified| modified.min(now));
    let may_stop = scene.source.repeated_hour == OnRepeatedHour::Stop;
    if may_stop {
        check_positions(changes, memory, read_at, scene)?;
    }
    if changes.has_local_times {
        choose_passes(changes, memory, read_at, may_stop && scene.table.history, scene);
    }
    Ok(())
}

pub fn end_run(hour: &mut RepeatedHour) -> Result<()> {
    if hour.keys.len() > STORED_KEYS_MAX {
        (hour.keys, hour.has_more_keys) = (Default::default(), true);
    }
    hour.unanswered.take().or(hour.undecided.take()).map_or(Ok(()), Err)
}

fn choose_passes(
    changes: &mut Changes,
    memory: &mut Option<RepeatedHour>,
    read_at: i64,
    matters: bool,
    scene: &Scene<'_>,
) {
    let mut clocks = Clocks::of(scene.source.zone());
    let is_repeated = |(row, time): (usize, Option<i64>)| {
        let first = time.filter(|_| changes.ops[row] != Op::Read)?;
        // With no position, the rows are in the log's order as they are.
        Some((changes.positions.value(row), row, first, clocks.second_meaning(first)?))
    };
    let mut rows: Vec<_> = changes.times.iter().enumerate().filter_map(is_repeated).collect();
    if rows.is_empty() {
        return;
    }
    rows.sort_unstable();
    let mut times: Vec<Option<i64>> = changes.times.iter().collect();
    for (position, row, first, second) in rows {
        let hour = hour_of(memory, first);
        let is_past = |hour: &RepeatedHour| hour.second_pass.as_deref().is_some_and(|start| start <= position);
        let goes_on = hour.first_pass.as_ref().is_none_or(|(last, _)| last.as_str() <= position);
        if goes_on && !is_past(hour) && hour.first_pass.as_ref().is_some_and(|(_, last)| first + JITTER < *last) {
            (hour.second_pass, hour.undecided) = (Some(position.to_owned()), None);
        }
        if is_past(hour) {
            times[row] = Some(second);
        } else if goes_on {
            hour.first_pass = Some((position.to_owned(), first));
        }
        if matters && hour.second_pass.is_none() && hour.undecided.is_none() && second <= read_at {
            let error = ambiguous(first, scene, "no change so far shows which is meant")
                .hint("sync again once the changes after it have arrived, or export times in UTC; to take the earlier time, set the source's `repeated_hour = \"first\"`");
            hour.undecided = Some(scene.at_line(changes.frame.lines[row], error));
        }
    }
    changes.times = Int64Array::from(times);
}

/// Where local times give the order, nothing can order two changes of one key within the hour.
fn check_positions(
    changes: &Changes,
    memory: &mut Option<RepeatedHour>,
    read_at: i64,
    scene: &Scene<'_>,
) -> Result<()> {
    let name = scene.source.position.iter().flatten().next().map(|name| scene.table.stored_name(name));
    let (Some(column), key) = (name.and_then(|name| changes.frame.find(&name)), scene.stored_key(changes)) else {
        return Ok(());
    };
    if key.is_empty() || column.array().data_type().is_numeric() {
        return Ok(());
    }
    let (mut clocks, mut keys) = (Clocks::of(scene.source.zone()), KeyHasher::of(changes, &key)?);
    for (row, text) in column.text()?.iter().enumerate() {
        let local = text.and_then(|text| time::parse(text, time::UTC)).filter(|time| time.form == Form::Local);
        let Some((first, second)) = local.and_then(|local| clocks.both_meanings(local.micros)) else { continue };
        let hour = hour_of(memory, first);
        let position = keys.hash(row, changes.positions.value(row)) as u64;
        let earlier = hour.keys.insert(format!("{:x}", keys.hash(row, "") as u64), position);
        if second <= read_at && earlier.map_or(hour.has_more_keys, |earlier| earlier != position) {
            let error = ambiguous(first, scene, "it cannot order this key's changes in that hour")
                .hint("name a counter or a time in UTC in `position`; to order by the times as written, set the source's `repeated_hour = \"first\"`");
            return Err(scene.at_line(changes.frame.lines[row], error));
        }
    }
    Ok(())
}

fn ambiguous(first: i64, scene: &Scene<'_>, consequence: &str) -> Error {
    let zone = scene.source.zone();
    let local = DateTime::from_timestamp_micros(first).unwrap_or_default().with_timezone(&zone).naive_local();
    Error::stopped(format!(
        "{local} is ambiguous in {zone}, where it comes twice as the clocks go back, and {consequence}"
    ))
}

/// Only the latest such hour is remembered, though a question that an earlier one has left stays open.
fn hour_of(memory: &mut Option<RepeatedHour>, first: i64) -> &mut RepeatedHour {
    let other = memory.take_if(|hour| hour.around.abs_diff(first) > DAY.unsigned_abs());
    let fresh = |unanswered| RepeatedHour { around: first, unanswered, ..RepeatedHour::default() };
    memory.get_or_insert_with(|| fresh(other.and_then(|other| other.unanswered.or(other.undecided))))
}

/// Finds the repeated times of a zone. It remembers its last answer, since neighbouring rows have nearby times.
struct Clocks {
    zone: Tz,
    /// A quarter of an hour on the wall, with the zone's two offsets if it comes twice.
    last: Option<(i64, Option<(i64, i64)>)>,
}

impl Clocks {
    fn of(zone: Tz) -> Self {
        Self { zone, last: None }
    }

    /// `wall` is a local time, read as if it were in UTC.
    fn both_meanings(&mut self, wall: i64) -> Option<(i64, i64)> {
        let quarter = wall - wall.rem_euclid(QUARTER);
        let offsets = self.last.filter(|(last, _)| *last == quarter).map(|(_, offsets)| offsets).unwrap_or_else(|| {
            let start = DateTime::from_timestamp_micros(quarter)?.naive_utc();
            let LocalResult::Ambiguous(first, second) = self.zone.from_local_datetime(&start) else { return None };
            Some((first.timestamp_micros() - quarter, second.timestamp_micros() - quarter))
        });
        self.last = Some((quarter, offsets));
        offsets.map(|(first, second)| (wall + first, wall + second))
    }

    fn second_meaning(&mut self, instant: i64) -> Option<i64> {
        let wall = DateTime::from_timestamp_micros(instant)?.with_timezone(&self.zone).naive_local();
        let (first, second) = self.both_meanings(wall.and_utc().timestamp_micros())?;
        (first == instant).then_some(second)
    }
}
