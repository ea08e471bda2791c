//! Cutting raw's unapplied events into slices that fit in memory, in the order of ingest.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::{Int64Type, Schema};
use rayon::prelude::*;

use super::shape::Shape;
use crate::Result;
use crate::change::columns::{ARRIVAL, UNSENT, field};
use crate::lake::{Fragment, Table, in_runs, sized};

/// What the fold holds for each event, besides its values.
pub const EVENT_BYTES: u64 = sized(160, 200_000) as u64;

/// A slice with this many events gains nothing from another file, and would fall out of cache.
const EVENTS_ENOUGH: usize = sized(1 << 18, 40);

pub struct Slice {
    pub fragments: Vec<Fragment>,
    /// The slice is every event after the bookmark, up to this one.
    pub last_arrival: i64,
}

pub struct Pending {
    /// Sorted by their first arrival.
    groups: Vec<(RangeInclusive<i64>, Fragment)>,
    last_arrival: i64,
}

impl Pending {
    pub fn between(raw: &Table, applied: i64, last_arrival: i64) -> Result<Self> {
        let files = raw.files_where(|file| {
            file.stats().may_have_integer_from(ARRIVAL, applied + 1)
                && file.stats().may_have_integer_up_to(ARRIVAL, last_arrival)
        });
        let mut groups: Vec<_> =
            raw.fragments(&files)?.into_iter().map(|fragment| (arrivals_in(&fragment), fragment)).collect();
        groups.sort_by_key(|(arrivals, _)| *arrivals.start());
        Ok(Self { groups, last_arrival })
    }

    /// The events that follow `after`, and go no further than `limit`. `cost` is the memory that some of them need.
    pub fn slice(
        &self,
        after: i64,
        limit: Option<i64>,
        memory_bytes: usize,
        cost: impl Fn(&Fragment) -> u64,
    ) -> Result<Slice> {
        let left: Vec<_> = self.groups.iter().filter(|(arrivals, _)| *arrivals.end() > after).collect();
        let mut count = in_runs(&left, memory_bytes as u64, |(_, rows)| cost(rows)).next().map_or(0, <[_]>::len);
        // Ending between files lets the target take over each one whole.
        let between_files =
            |&count: &usize| left.get(count).is_none_or(|(_, next)| !Arc::ptr_eq(&next.file, &left[count - 1].1.file));
        count = (1..=count).rev().find(between_files).unwrap_or(count.max(1));
        let mut events = 0;
        let is_enough = |&count: &usize| {
            events += left[count - 1].1.len();
            events >= EVENTS_ENOUGH && between_files(&count)
        };
        count = (1..count).find(is_enough).unwrap_or(count);
        let next_start =
            left.iter().skip(count).map(|(arrivals, _)| *arrivals.start()).find(|&start| start > after + 1);
        let mut last_arrival = next_start.map_or(self.last_arrival, |start| start - 1).min(limit.unwrap_or(i64::MAX));
        let inside =
            |last: i64| left.iter().filter(move |(arrivals, _)| *arrivals.start() <= last).map(|(_, rows)| rows);
        // Where another engine has sorted raw by some other column, every row group has a part in every slice.
        let (events, bytes) =
            inside(last_arrival).fold((0, 0), |sum, rows| (sum.0 + rows.len() as u64, sum.1 + cost(rows)));
        if let Some((first, _)) = left.first().filter(|_| bytes > memory_bytes as u64) {
            let fitting = (memory_bytes as u64 / bytes.div_ceil(events)).max(1);
            last_arrival = last_arrival.min(after.max(first.start() - 1) + fitting as i64);
        }
        let inside: Vec<_> = inside(last_arrival).collect();
        let fragments = inside.par_iter().map(|rows| arrived_within(rows, after + 1..=last_arrival));
        let fragments = fragments.collect::<Result<_>>()?;
        Ok(Slice { fragments, last_arrival })
    }
}

/// About how much memory some raw events need while they are folded. Their values are held a part at a time.
pub fn cost_of_folding(shape: &Shape, events: &Fragment) -> u64 {
    let may_be_partial = !shape.null_keeps.is_empty() || !events.is_all_null(UNSENT);
    event_bytes(shape, may_be_partial) * events.len() as u64 + events.memory() / 4
}

/// A partial event also says of each column where its value comes from.
pub fn event_bytes(shape: &Shape, is_partial: bool) -> u64 {
    EVENT_BYTES + if is_partial { 5 * shape.values.fields().len() as u64 } else { 0 }
}

fn arrivals_in(fragment: &Fragment) -> RangeInclusive<i64> {
    fragment.integer_bounds(ARRIVAL).map_or(0..=i64::MAX, |(first, last)| first..=last)
}

/// Compaction can put applied and unapplied events in one row group.
fn arrived_within(fragment: &Fragment, wanted: RangeInclusive<i64>) -> Result<Fragment> {
    let arrivals = arrivals_in(fragment);
    if wanted.contains(arrivals.start()) && wanted.contains(arrivals.end()) {
        return Ok(fragment.clone());
    }
    let arrivals = fragment.read(&Arc::new(Schema::new(vec![field(ARRIVAL)])))?;
    Ok(fragment.filtered(&BooleanArray::from_unary(arrivals.column(0).as_primitive::<Int64Type>(), |arrival| {
        wanted.contains(&arrival)
    })))
}
