//! Where a resync's copy goes: above every event and DDL statement that raw had before the copy was taken.

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use rayon::prelude::*;

use super::{RawState, schema_of, timeline};
use crate::Result;
use crate::change::columns::{CHANGED_AT, POSITION};
use crate::change::position::{self, Phase, Position, Step};
use crate::lake::{Fragment, Table};

#[derive(Clone, PartialEq)]
pub struct Floor {
    pub position: String,
    pub taken_at: i64,
    /// In the current table.
    pub rows: u64,
    /// The time of the highest event.
    event_time: i64,
}

impl Floor {
    pub fn of(raw: &Table, rows: u64) -> Result<Self> {
        let (taken_at, state) = (raw.lake().now_micros(), RawState::of(raw)?);
        let start = (Position::default().begin(Phase::Export).finish(Step::Snapshot).to_owned(), 0);
        let statement = state.columns.statements().last().map(|statement| (statement.at.position.clone(), taken_at));
        let (highest, event_time) = highest_event(raw)?.into_iter().chain(statement).fold(start, Ord::max);
        Ok(Self { position: position::of_resync(&highest, taken_at), event_time, taken_at, rows })
    }

    /// The `_snapshot` of the copy's events.
    pub fn said(&self) -> String {
        timeline::row_of_resync(&self.position, self.event_time)
    }
}

/// The highest position in raw, and the time of an event there.
pub fn highest_event(raw: &Table) -> Result<Option<(String, i64)>> {
    let files = raw.files();
    let at_least = files.iter().filter_map(|file| file.stats().min(POSITION)?.as_str()).max().unwrap_or_default();
    let fragments = raw.fragments(&raw.files_where(|file| file.stats().may_have_text_from(POSITION, at_least)))?;
    let schema = schema_of(&[POSITION, CHANGED_AT]);
    let highest_in = |fragment: &Fragment| {
        let events = fragment.read(&schema)?;
        let times = events.column(1).as_primitive::<TimestampMicrosecondType>().values();
        let highest = events.column(0).as_string::<i32>().iter().zip(times).max();
        Ok(highest.and_then(|(position, &time)| Some((position?.to_owned(), time))))
    };
    fragments.par_iter().map(highest_in).try_reduce(|| None, |a, b| Ok(a.max(b)))
}
