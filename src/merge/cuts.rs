//! Cuts: truncates and the ends of complete snapshots, which act on every key of a source table at once.
//!
//! Most tables have none, and statistics show that without a read. All that a merge will meet are
//! found before it starts, so each is applied before any event above it.

use std::cell::OnceCell;

use arrow::array::Array;

use super::events::Events;
use super::fold;
use super::heads::{Heads, schema_of};
use super::shape::Shape;
use super::state::Applied;
use crate::Result;
use crate::change::columns::{ARRIVAL, CHANGED_AT, CLEARS_BELOW, LSN};
use crate::change::position;
use crate::lake::{DataFile, Table};
use crate::raw::source_table::Names;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cut {
    pub position: String,
    pub time: i64,
    pub lsn: Option<i64>,
    pub arrival: i64,
    /// "" if it is of every row.
    pub source_table: String,
}

pub struct Cuts<'a> {
    raw: &'a Table,
    shape: &'a Shape,
    /// Every delivery, and then only the first of each, in log order.
    found: OnceCell<(Vec<Cut>, Vec<Cut>)>,
}

impl<'a> Cuts<'a> {
    pub fn new(raw: &'a Table, shape: &'a Shape) -> Self {
        Self { raw, shape, found: OnceCell::new() }
    }

    pub fn all(&self) -> Result<&[Cut]> {
        Ok(&self.found()?.1)
    }

    /// The cuts that came after an arrival, in log order.
    pub fn after(&self, arrival: i64) -> Result<Vec<Cut>> {
        if self
            .raw
            .files_where(|file| may_hold_cut(file) && file.stats().may_have_integer_from(ARRIVAL, arrival + 1))
            .is_empty()
        {
            return Ok(Vec::new());
        }
        Ok(self.all()?.iter().filter(|cut| cut.arrival > arrival).cloned().collect())
    }

    /// Whether the new cuts all lie above what is applied. One that does not touches every key's past.
    pub fn follow(&self, applied: &Applied) -> Result<bool> {
        let new = self.after(applied.arrival)?;
        if new.is_empty() {
            return Ok(true);
        }
        let (deliveries, all) = self.found()?;
        let old =
            self.first_deliveries(deliveries.iter().filter(|cut| cut.arrival <= applied.arrival).cloned().collect())?;
        let follows = |cut: &Cut| {
            let marks = applied.marks_of(self.shape.origins.shard(&cut.source_table));
            marks.is_none_or(|marks| cut.position >= marks.highest_position)
        };
        Ok(old.len() + new.len() == all.len() && new.iter().all(follows))
    }

    fn found(&self) -> Result<&(Vec<Cut>, Vec<Cut>)> {
        if let Some(found) = self.found.get() {
            return Ok(found);
        }
        let deliveries = self.read()?;
        let first = self.first_deliveries(deliveries.clone())?;
        Ok(self.found.get_or_init(|| (deliveries, first)))
    }

    fn read(&self) -> Result<Vec<Cut>> {
        let mut fragments = self.raw.fragments(&self.raw.files_where(may_hold_cut))?;
        fragments.retain(|fragment| !fragment.is_all_null(CLEARS_BELOW));
        let schema = schema_of(self.shape, None, &[CLEARS_BELOW, CHANGED_AT, LSN, ARRIVAL]);
        let mut cuts = Vec::new();
        for fragment in fragments {
            for heads in Heads::read(vec![fragment], &schema)? {
                let (floors, times, lsns, arrivals) = (
                    heads.text(CLEARS_BELOW),
                    heads.integers(CHANGED_AT),
                    heads.integers(LSN),
                    heads.integers(ARRIVAL),
                );
                let names = Names::of(&heads.batch);
                for (row, floor) in floors.iter().enumerate().filter_map(|(row, floor)| Some((row, floor?))) {
                    let ends_snapshot = position::is_snapshot(floor);
                    let applies = match ends_snapshot {
                        true => self.shape.applies_snapshot_ends || position::is_resync(floor),
                        false => self.shape.applies_truncates,
                    };
                    if applies {
                        let lsn = (!ends_snapshot && lsns.is_valid(row)).then(|| lsns.value(row));
                        cuts.push(Cut {
                            position: floor.to_owned(),
                            time: times.value(row),
                            lsn,
                            arrival: arrivals.value(row),
                            source_table: names.get(row).to_owned(),
                        });
                    }
                }
            }
        }
        Ok(cuts)
    }

    fn first_deliveries(&self, cuts: Vec<Cut>) -> Result<Vec<Cut>> {
        let mut events = Events::new(self.shape, 0, 0);
        let mut order: Vec<_> = events.add_cuts(&cuts).collect();
        fold::sort(&events, &mut order);
        events.remove_repeats(&mut order)?;
        Ok(order.into_iter().map(|id| cuts[id as usize].clone()).collect())
    }
}

fn may_hold_cut(file: &DataFile) -> bool {
    !file.stats().is_all_null(CLEARS_BELOW)
}
