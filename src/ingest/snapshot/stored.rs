//! The snapshots that raw holds, and the table's rows as of any one of them.

use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{SchemaRef, TimestampMicrosecondType};
use parquet::file::statistics::Statistics;
use rayon::prelude::*;

use super::Digester;
use crate::Result;
use crate::change::columns::{ARRIVAL, CHANGED_AT, CLEARS_BELOW, INPUT, OP, POSITION};
use crate::change::key::{self, Print};
use crate::change::{Op, position};
use crate::lake::{DataFile, Fragment, Table};
use crate::raw::schema_of;

/// One stored event, in 32 bytes.
#[derive(Clone, Copy)]
pub struct Row {
    /// Its key's print, then its position's rank, then a bit that is set for a delete.
    order: u128,
    pub digest: u64,
    part: u32,
    row: u32,
}

/// Events in a row that have one position and one operation.
struct Run {
    rows: Range<usize>,
    /// Without its step.
    position: String,
    op: Op,
}

/// A snapshot that has been taken.
#[derive(Clone)]
pub struct Taken {
    pub name: String,
    pub time: i64,
}

pub struct Stored {
    parts: Vec<(Fragment, Vec<Run>)>,
    /// Oldest first.
    pub snapshots: Vec<Taken>,
    /// Format version 1 stored each snapshot whole, and ended it by deleting all that is below one of these.
    floors: Vec<String>,
}

impl Row {
    pub fn print(&self) -> Print {
        key::split(self.order).0
    }

    fn is_delete(&self) -> bool {
        self.order & 1 == 1
    }
}

impl Stored {
    pub fn read(raw: &Table) -> Result<Self> {
        let parts = raw.fragments(&raw.files())?.into_par_iter().map(Self::of_fragment).collect::<Result<Vec<_>>>()?;
        let mut all = Self { parts: Vec::new(), snapshots: Vec::new(), floors: Vec::new() };
        for part in parts {
            all.parts.extend(part.parts);
            all.snapshots.extend(part.snapshots);
            all.floors.extend(part.floors);
        }
        all.parts.sort_by_cached_key(|(fragment, runs)| {
            (runs.first().map(|run| run.position.clone()), fragment.statistics(ARRIVAL).and_then(first_arrival))
        });
        all.snapshots.sort_by_key(|snapshot| snapshot.time);
        Ok(all)
    }

    fn of_fragment(fragment: Fragment) -> Result<Self> {
        let (mut runs, mut snapshots, mut floors) = (Vec::<Run>::new(), Vec::new(), Vec::new());
        let only = |name| {
            let bounds = fragment.statistics(name).filter(|bounds: &&Statistics| bounds.max_is_exact())?;
            std::str::from_utf8(bounds.min_bytes_opt().filter(|&min| Some(min) == bounds.max_bytes_opt())?).ok()
        };
        if let (Some(position), Some(Op::Read)) = (only(POSITION), only(OP).and_then(Op::parse)) {
            runs.push(Run { rows: 0..fragment.len(), position: position::stem(position).into(), op: Op::Read });
        } else {
            let events = fragment.read(&schema_of(&[OP, POSITION, CLEARS_BELOW, INPUT, CHANGED_AT]))?;
            let [ops, positions, clears, inputs] = [0, 1, 2, 3].map(|place| events.column(place).as_string::<i32>());
            let times = events.column(4).as_primitive::<TimestampMicrosecondType>();
            for row in 0..events.num_rows() {
                let (op, position) =
                    (Op::parse(ops.value(row)).unwrap_or(Op::Read), position::stem(positions.value(row)));
                match runs.last_mut() {
                    Some(run) if run.op == op && run.position == position => run.rows.end += 1,
                    _ => runs.push(Run { rows: row..row + 1, position: position.into(), op }),
                }
                if clears.is_valid(row) {
                    floors.push(position::stem(clears.value(row)).to_owned());
                } else if op == Op::Truncate {
                    snapshots.push(Taken { name: inputs.value(row).into(), time: times.value(row) });
                }
            }
        }
        Ok(Self { parts: vec![(fragment, runs)], snapshots, floors })
    }

    /// The table's rows after the events up to a position, sorted by key.
    pub fn rows_up_to(&self, end: Bound<&str>, digester: &Digester) -> Result<Vec<Row>> {
        let floor = self
            .floors
            .iter()
            .map(String::as_str)
            .filter(|floor| RangeBounds::<&str>::contains(&(Bound::Unbounded, end), floor))
            .max();
        let range = (Bound::Included(floor.unwrap_or_default()), end);
        let mut rows = self.events(|run| RangeBounds::<&str>::contains(&range, &run.position.as_str()), digester)?;
        rows.dedup_by(|later, kept| {
            let is_same_key = later.print() == kept.print();
            *kept = if is_same_key { *later } else { *kept };
            is_same_key
        });
        rows.retain(|row| !row.is_delete());
        Ok(rows)
    }

    pub fn deletes_at(&self, position: &str, digester: &Digester) -> Result<Vec<Row>> {
        self.events(|run| run.position == position && run.op == Op::Delete, digester)
    }

    /// Sorted by key, and then by position.
    fn events(&self, wanted: impl Fn(&Run) -> bool + Sync, digester: &Digester) -> Result<Vec<Row>> {
        let wanted = |run: &&Run| run.op != Op::Truncate && wanted(run);
        let runs = || self.parts.iter().flat_map(|(_, runs)| runs).filter(wanted);
        let ranks = Vec::from_iter(runs().map(|run| &run.position).collect::<std::collections::BTreeSet<_>>());
        let of_part = |&part: &usize| {
            let (fragment, runs) = &self.parts[part];
            let prints = digester.key.prints(&fragment.read(digester.key.schema())?)?;
            let digests = digester.stored_digests(fragment)?;
            let mut rows = Vec::with_capacity(fragment.len());
            for run in runs.iter().filter(wanted) {
                let rank = ranks.partition_point(|position| **position < run.position) as u128;
                let low_bits = rank << 1 | u128::from(run.op == Op::Delete);
                rows.extend(run.rows.clone().map(|row| Row {
                    order: prints[row] | low_bits,
                    digest: digests[row],
                    part: part as u32,
                    row: row as u32,
                }));
            }
            Ok(rows)
        };
        let parts: Vec<usize> =
            (0..self.parts.len()).filter(|&part| self.parts[part].1.iter().any(|run| wanted(&run))).collect();
        let mut all = Vec::with_capacity(runs().map(|run| run.rows.len()).sum());
        for portion in parts.chunks(4 * rayon::current_num_threads()) {
            portion.par_iter().map(of_part).collect::<Result<Vec<_>>>()?.iter().for_each(|rows| all.extend(rows));
        }
        sort(&mut all);
        Ok(all)
    }

    /// The values of some rows, a row group to a batch.
    pub fn values<'a>(&'a self, rows: &[Row], schema: &'a SchemaRef) -> impl Iterator<Item = Result<RecordBatch>> + 'a {
        let (fragments, at_once) = (self.fragments_of(rows), rayon::current_num_threads());
        (0..fragments.len()).step_by(at_once).flat_map(move |start| {
            fragments[start..].par_iter().take(at_once).map(|fragment| fragment.read(schema)).collect::<Vec<_>>()
        })
    }

    /// Where some rows are, as a draft masks them.
    pub fn places(&self, rows: &[Row]) -> Vec<(Arc<DataFile>, Vec<u32>)> {
        self.fragments_of(rows).into_iter().map(|fragment| (fragment.file.clone(), fragment.row_numbers())).collect()
    }

    /// Where the events at a position are, for the operations that are wanted.
    pub fn places_at(&self, position: &str, wanted: impl Fn(Op) -> bool) -> Vec<(Arc<DataFile>, Vec<u32>)> {
        let of_part = |(fragment, runs): &(Fragment, Vec<Run>)| {
            let mut there = runs.iter().filter(|run| run.position == position && wanted(run.op)).peekable();
            let numbers = there.peek().map(|_| fragment.row_numbers())?;
            Some((fragment.file.clone(), there.flat_map(|run| &numbers[run.rows.clone()]).copied().collect()))
        };
        self.parts.iter().filter_map(of_part).collect()
    }

    fn fragments_of(&self, rows: &[Row]) -> Vec<Fragment> {
        let mut places: Vec<_> = rows.iter().map(|row| (row.part as usize, row.row as usize)).collect();
        places.sort_unstable();
        let of_part = |places: &[(usize, usize)]| {
            let fragment = &self.parts[places[0].0].0;
            let mut keep = vec![false; fragment.len()];
            places.iter().for_each(|&(_, row)| keep[row] = true);
            fragment.filtered(&BooleanArray::from(keep))
        };
        places.chunk_by(|a, b| a.0 == b.0).map(of_part).collect()
    }
}

/// A first snapshot is often in the order of its key already, and then only the changes after it need sorting.
fn sort(rows: &mut [Row]) {
    let sorted = rows.windows(2).position(|pair| pair[0].order > pair[1].order).map_or(rows.len(), |end| end + 1);
    if rows.len() - sorted > rows.len() / 4 {
        return rows.par_sort_unstable_by_key(|row| row.order);
    }
    let (mut rest, mut end) = (rows[sorted..].to_vec(), sorted);
    rest.par_sort_unstable_by_key(|row| row.order);
    for (below, row) in rest.iter().enumerate().rev() {
        let place = rows[..end].partition_point(|other| other.order <= row.order);
        rows.copy_within(place..end, place + below + 1);
        (rows[place + below], end) = (*row, place);
    }
}

fn first_arrival(bounds: &Statistics) -> Option<i64> {
    if let Statistics::Int64(bounds) = bounds { bounds.min_opt().copied() } else { None }
}
