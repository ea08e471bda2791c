//! Cutting raw's unapplied events into slices that fit in memory, in the order of ingest.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::{Int64Type, Schema};
use parquet::file::statistics::Statistics;

use crate::Result;
use crate::change::columns::{ARRIVAL, field};
use crate::lake::{Fragment, Table, sized};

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

    /// The events that follow `after`, and go no further than `limit`.
    pub fn slice(&self, after: i64, limit: Option<i64>, memory_bytes: usize) -> Result<Slice> {
        let left: Vec<_> = self.groups.iter().filter(|(arrivals, _)| *arrivals.end() > after).collect();
        let mut bytes = 0;
        let mut count = left
            .iter()
            .take_while(|(_, fragment)| {
                bytes += fragment.memory() + EVENT_BYTES * fragment.len() as u64;
                bytes <= memory_bytes as u64
            })
            .count();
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
        let last_arrival = next_start.map_or(self.last_arrival, |start| start - 1).min(limit.unwrap_or(i64::MAX));
        let inside = left.iter().filter(|(arrivals, _)| *arrivals.start() <= last_arrival);
        let fragments =
            inside.map(|(_, fragment)| arrived_within(fragment, after + 1..=last_arrival)).collect::<Result<_>>()?;
        Ok(Slice { fragments, last_arrival })
    }
}

fn arrivals_in(fragment: &Fragment) -> RangeInclusive<i64> {
    match fragment.statistics(ARRIVAL) {
        Some(Statistics::Int64(bounds)) => {
            bounds.min_opt().copied().unwrap_or(0)..=bounds.max_opt().copied().unwrap_or(i64::MAX)
        }
        _ => 0..=i64::MAX,
    }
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
