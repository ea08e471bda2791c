//! From the fold's result to files.
//!
//! Where most of a raw file's events become rows as they are, the table takes over that file and masks
//! the rest, so those rows are never decoded or written again. All other rows are gathered and written.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, RecordBatch, StringArray, TimestampMicrosecondArray, new_null_array,
};
use arrow::compute::interleave;
use rayon::prelude::*;
use roaring::RoaringBitmap;

use super::events::{Events, Part};
use super::fold::{Folded, Log, Prior, RowId, Version};
use super::shape::Shape;
use super::{Counts, invariants};
use crate::Result;
use crate::change::columns as ours;
use crate::lake::{Draft, Table, Writer, sized};

/// A smaller file is as quick to write anew, and then has no dead rows.
const ADOPT_FROM_BYTES: u64 = sized(128 << 10, 0) as u64;
const ADOPT_FROM_LIVE_SHARE: f64 = 0.55;
const GATHER_BYTES: u64 = 32 << 20;
const PARALLEL_FROM_ROWS: usize = 4096;

/// A row to be written.
#[derive(Clone, Copy)]
struct Row {
    version: Version,
    /// What closed a version and when; or, for a soft-deleted row, its delete.
    end: Option<(RowId, i64)>,
}

pub struct Output<'a> {
    shape: &'a Shape,
    /// For each key, whether its stored rows go.
    replaced: Vec<bool>,
    /// The keys' present rows.
    rows: Vec<Row>,
}

impl<'a> Output<'a> {
    pub fn of(shape: &'a Shape, folded: &Folded, events: &Events<'_>, priors: &[Prior]) -> Self {
        let is_stored = |id: RowId| {
            priors.first().is_some_and(|first| (first.row..first.row + priors.len() as RowId).contains(&id))
        };
        let (mut replaced, mut rows) = (vec![false; events.keys()], Vec::with_capacity(folded.states.len()));
        for state in &folded.states {
            let replaced = &mut replaced[state.key as usize];
            let as_stored = match shape.is_history {
                true => {
                    state.is_live
                        && state
                            .version
                            .is_some_and(|open| is_stored(open.opened_by) && open.values.base == open.opened_by)
                }
                false => state.stamp.is_some_and(is_stored),
            };
            *replaced = !as_stored && state.last.is_some();
            let Some((version, stamp)) =
                state.version.zip(state.stamp).filter(|_| *replaced && (state.is_live || shape.soft_deletes))
            else {
                continue;
            };
            let time = events.event(stamp).time;
            rows.push(match shape.is_history {
                true => Row { version, end: None },
                false => Row {
                    version: Version { opened_by: stamp, from: time, ..version },
                    end: (!state.is_live).then_some((stamp, time)),
                },
            });
        }
        Self { shape, replaced, rows }
    }

    pub fn replaces(&self, key: usize) -> bool {
        self.replaced[key]
    }

    /// `had_row` says for each key whether it had a row, and events after `applied_arrival` are new.
    pub fn count(&self, events: &Events<'_>, folded: &Folded, had_row: &[bool], applied_arrival: i64) -> Counts {
        let mut counts = Counts::default();
        for state in folded.states.iter().filter(|state| self.replaced[state.key as usize]) {
            // A refold writes a key's row again even where the new events lost.
            let is_new = || state.stamp.is_some_and(|stamp| events.event(stamp).arrival > applied_arrival);
            match (had_row[state.key as usize], state.is_live) {
                (false, true) => counts.inserted += 1,
                (true, true) => counts.updated += u64::from(is_new()),
                (true, false) => counts.deleted += u64::from(!self.shape.soft_deletes || is_new()),
                (false, false) => {}
            }
        }
        counts
    }

    pub fn write(mut self, draft: &mut Draft, raw: &Table, events: &mut Events<'_>, folded: &Folded) -> Result<()> {
        invariants::check_versions_follow_on(draft, events, folded)?;
        let (before, gained) = (draft.live_rows()?, (self.rows.len() + folded.closed.len()) as u64);
        self.adopt_files(draft, raw, events)?;
        let mut rows = std::mem::take(&mut self.rows);
        let closed = folded.closed.iter();
        rows.extend(closed.map(|closed| Row { version: closed.version, end: Some((closed.closed_by, closed.to)) }));
        let is_closed = |row: &Row| self.shape.is_history && row.end.is_some();
        if !events.all_values_fit() {
            // In the order of their files, so that each is read about once.
            rows.sort_unstable_by_key(|row| row.version.values.base);
        }
        // Open and closed versions go in separate files, since only the open ones are ever masked.
        let [mut present, mut past] = [(); 2].map(|()| draft.writer(self.shape.file_schema.clone()));
        let (mut rest, columns) = (&rows[..], events.columns());
        while !rest.is_empty() {
            let held;
            (held, rest) =
                rest.split_at(events.hold(rest, |_, row, ids| folded.add_sources(row.version.values, columns, ids))?);
            let (closed, open): (Vec<Row>, Vec<Row>) = held.iter().partition(|row| is_closed(row));
            let write = |writer: &mut Writer, rows: &[Row]| {
                let at_once = GATHER_BYTES / events.widest_row_bytes().clamp(1, GATHER_BYTES);
                rows.chunks(at_once as usize).try_for_each(|rows| writer.write(&self.gather(events, folded, rows)?))?;
                if rest.is_empty() { writer.finish() } else { Ok(Vec::new()) }
            };
            let (of_present, of_past) = rayon::join(|| write(&mut present, &open), || write(&mut past, &closed));
            draft.add(of_present?);
            draft.add(of_past?);
        }
        invariants::check_row_count(draft, before, gained, 0)
    }

    /// Takes over the raw files that are worth it, and drops their rows from those to be written.
    fn adopt_files(&mut self, draft: &mut Draft, raw: &Table, events: &Events<'_>) -> Result<()> {
        if !Arc::ptr_eq(&raw.lake().store, &draft.lake().store) || !self.shape.dropped_from.is_empty() {
            return Ok(());
        }
        let is_as_sent = |row: &Row| {
            let Version { values, opened_by, from } = row.version;
            row.end.is_none() && values.is_whole() && values.base == opened_by && from == events.event(opened_by).time
        };
        let mut as_sent = vec![false; events.len() as usize];
        self.rows.iter().filter(|row| is_as_sent(row)).for_each(|row| as_sent[row.version.opened_by as usize] = true);
        let mut adopted = vec![false; as_sent.len()];
        let file_of = |part: &Part| part.fragment.as_ref().map(|fragment| fragment.file.clone());
        for parts in
            events.parts().chunk_by(|a, b| file_of(a).zip(file_of(b)).is_some_and(|(a, b)| Arc::ptr_eq(&a, &b)))
        {
            let ids = parts[0].ids.start as usize..parts[parts.len() - 1].ids.end as usize;
            let Some(fragment) = parts[0].fragment.as_ref().filter(|fragment| raw.has(&fragment.file)) else {
                continue;
            };
            let live = as_sent[ids.clone()].iter().filter(|&&live| live).count();
            let live_share = if draft.uses_deletion_vectors() { ADOPT_FROM_LIVE_SHARE } else { 1.0 };
            // With every row of the file here, in order, a row's place among them is its number in the file.
            let is_whole = ids.len() as u64 == fragment.parquet.rows()
                && parts.is_sorted_by_key(|part| part.fragment.as_ref().map(|fragment| fragment.group));
            let never_null = [ours::POSITION, ours::CHANGED_AT, ours::VALID_FROM, ours::IS_CURRENT, ours::DELETED];
            let has_columns = never_null.iter().all(|name| {
                self.shape.file_schema.fields().find(name).is_none()
                    || fragment.parquet.schema().fields().find(name).is_some()
            });
            if is_whole
                && has_columns
                && (ADOPT_FROM_BYTES..).contains(&fragment.file.bytes())
                && live as f64 >= live_share * ids.len() as f64
            {
                let dead = (0..).zip(&as_sent[ids.clone()]).filter(|(_, live)| !**live).map(|(row, _)| row);
                draft.adopt(raw, &fragment.file, dead.collect::<RoaringBitmap>())?;
                adopted[ids].fill(true);
            }
        }
        self.rows.retain(|row| !(adopted[row.version.opened_by as usize] && is_as_sent(row)));
        Ok(())
    }

    fn gather(&self, events: &Events<'_>, folded: &Folded, rows: &[Row]) -> Result<RecordBatch> {
        let null_part = events.parts().len();
        let place = |id: Option<RowId>| id.map_or((null_part, 0), |id| events.locate_values(id));
        let whole = rows.iter().all(|row| row.version.values.is_whole());
        let whole: Option<Vec<_>> =
            whole.then(|| rows.iter().map(|row| place(Some(row.version.values.base))).collect());
        let at_least = if rows.len() < PARALLEL_FROM_ROWS { usize::MAX / 2 } else { 1 };
        let columns =
            self.shape.file_schema.fields().par_iter().enumerate().with_min_len(at_least).map(|(column, field)| {
                if column >= events.columns() {
                    return Ok(own_column(field.name(), events, rows));
                }
                let null = new_null_array(field.data_type(), usize::from(whole.is_none()));
                let sources = events.arrays(column).map(|array| array.unwrap_or(&null));
                let sources: Vec<&dyn Array> = sources.chain([&null]).map(AsRef::as_ref).collect();
                Ok(match &whole {
                    Some(places) => interleave(&sources, places)?,
                    None => interleave(
                        &sources,
                        &rows.iter().map(|row| place(folded.source(row.version.values, column))).collect::<Vec<_>>(),
                    )?,
                })
            });
        Ok(RecordBatch::try_new(self.shape.file_schema.clone(), columns.collect::<Result<_>>()?)?)
    }
}

fn own_column(name: &str, events: &Events<'_>, rows: &[Row]) -> ArrayRef {
    let times = |time: &dyn Fn(&Row) -> Option<i64>| {
        Arc::new(rows.iter().map(time).collect::<TimestampMicrosecondArray>().with_timezone("UTC"))
    };
    match name {
        ours::POSITION => {
            Arc::new(StringArray::from_iter_values(rows.iter().map(|row| events.event(row.version.opened_by).position)))
        }
        ours::END_POSITION => {
            Arc::new(rows.iter().map(|row| Some(events.event(row.end?.0).position)).collect::<StringArray>())
        }
        ours::VALID_TO => times(&|row| Some(row.end?.1)),
        ours::IS_CURRENT | ours::DELETED => Arc::new(BooleanArray::from(
            rows.iter().map(|row| row.end.is_some() == (name == ours::DELETED)).collect::<Vec<_>>(),
        )),
        _ => times(&|row| Some(row.version.from)),
    }
}
