//! Raw → current and history.
//!
//! Each of the two is a function of raw with a bookmark of its own. Unapplied events are taken in
//! slices that fit in memory, and all slices go into one commit with the bookmark.

mod apply;
mod cuts;
mod events;
pub mod expire;
mod fold;
mod heads;
mod invariants;
mod links;
mod moves;
mod output;
mod recall;
mod redelivery;
mod repeats;
mod shape;
mod share;
mod slices;
mod state;
mod swaps;
#[cfg(test)]
mod tests;
mod triage;

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

pub use self::apply::{Merge, Outcome, Work};
use self::cuts::Cuts;
pub use self::shape::Shape;
pub use self::state::Applied;
#[cfg(feature = "cluster")]
pub use self::{share::Share, slices::Pending};
use crate::config::{SourceConfig, TableConfig, Write};
use crate::lake::index::Index;
use crate::lake::{Draft, Layer, Overtaken, Table};
use crate::progress::Progress;
use crate::raw::{RawState, Settings};
use crate::{Error, Result};

/// What a merge did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Counts {
    /// Raw events that were applied.
    pub events: u64,
    /// Keys that gained a row.
    pub inserted: u64,
    /// Keys whose row was replaced.
    pub updated: u64,
    /// Keys that lost their row.
    pub deleted: u64,
    /// Events that left no mark: repeats, and those that a later event outranks.
    pub skipped: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.events += other.events;
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
        self.skipped += other.skipped;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Incremental,
    /// Counts, and commits nothing.
    DryRun,
    /// Replaces the table with a replay of all of raw, under the present settings.
    Rebuild,
}

/// Other machines, which can take over a large merge.
pub trait Spread: Sync {
    /// Does to `draft` what [`Merge::run`] does, unless the events are too few to be worth sending.
    fn apply(&self, work: &Work<'_>, draft: &mut Draft, applied: &Applied) -> Result<Option<Outcome>>;
}

/// A merge into one of the two tables.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub table: &'a TableConfig,
    pub source: &'a SourceConfig,
    /// [`Layer::Current`] or [`Layer::History`].
    pub layer: Layer,
    pub mode: Mode,
    pub memory_bytes: usize,
    pub show_progress: bool,
    pub spread: Option<&'a dyn Spread>,
}

/// What a version of raw asks of a table.
struct Plan {
    raw_state: RawState,
    shape: Shape,
    /// The bookmark of a table that has applied none of it.
    fresh: Applied,
}

impl Job<'_> {
    /// Brings `target` up to date with `raw`, which must have been opened after it or be refreshed since.
    pub fn run(&self, raw: &Table, target: &mut Table) -> Result<Counts> {
        let Some(plan) = self.plan(raw)? else { return Ok(Counts::default()) };
        let (old, Plan { raw_state, shape, fresh }) = (Applied::of(target)?, &plan);
        let resumes =
            target.exists() && self.mode != Mode::Rebuild && old.continues_as(fresh, raw_state, &self.table.name)?;
        if resumes && old.arrival == raw_state.last_arrival && *target.schema() == shape.table_schema {
            return Ok(Counts::default());
        }
        let resumes = resumes && Cuts::new(raw, shape).follow(&old)?;
        let mut draft = target.draft()?.keyed_by(&shape.key_names);
        if !resumes {
            self.start_afresh(&mut draft, target);
        }
        let start = if resumes { old } else { fresh.clone() };
        let (Outcome { mut applied, mut counts, .. }, was_spread) = self.apply(raw, &plan, &mut draft, start)?;
        *target = match self.mode {
            Mode::DryRun => return Ok(counts),
            // Whoever wins this race has done the same work.
            Mode::Incremental => {
                // Without deletion vectors, the commit still has files to write.
                let preview = Some(draft.preview()).filter(Table::uses_deletion_vectors);
                rayon::join(|| draft.commit("MERGE"), || preview.map(|table| index(&table, shape, 0))).0?
            }
            Mode::Rebuild => draft.commit_catching_up("MERGE", |draft, Overtaken { latest, .. }| {
                self.start_afresh(draft, latest);
                let outcome = self.catch_up(raw.clone(), draft, applied.clone())?.ok_or_else(|| latest.lost_race())?;
                applied = outcome.applied;
                counts += outcome.counts;
                Ok(())
            })?,
        };
        // Merging every segment would make a cluster's driver read an entry for each row.
        let new_rows = if resumes || was_spread { 0 } else { counts.inserted + counts.updated };
        index(target, shape, new_rows);
        Ok(counts)
    }

    /// `None` if raw has no key yet.
    fn plan(&self, raw: &Table) -> Result<Option<Plan>> {
        let raw_state = RawState::of(raw)?;
        let Some(shape) = Shape::of(self.table, self.source, self.layer, raw, &raw_state)? else { return Ok(None) };
        Settings::of_raw(self.table, self.source)?.check_against(&raw_state.settings, &self.table.name)?;
        Ok(Some(Plan { fresh: Applied::fresh(self.table, self.layer, raw, &raw_state), raw_state, shape }))
    }

    fn start_afresh(&self, draft: &mut Draft, stored: &Table) {
        draft.remove(&stored.files());
        draft.use_deletion_vectors(self.table.write == Write::DeletionVectors);
    }

    /// Applies the events that have come since a replay began. `None` if they call for another replay.
    fn catch_up(&self, mut raw: Table, draft: &mut Draft, applied: Applied) -> Result<Option<Outcome>> {
        raw.refresh()?;
        let Some(plan) = self.plan(&raw)? else { return Ok(None) };
        let goes_on = applied.continues_as(&plan.fresh, &plan.raw_state, &self.table.name)?
            && Cuts::new(&raw, &plan.shape).follow(&applied)?;
        goes_on.then(|| self.apply(&raw, &plan, draft, applied).map(|(outcome, _)| outcome)).transpose()
    }

    /// Gives the draft all of raw's events after a bookmark, and the new bookmark. Says if other machines did the work.
    fn apply(&self, raw: &Table, plan: &Plan, draft: &mut Draft, start: Applied) -> Result<(Outcome, bool)> {
        let Plan { raw_state, shape, fresh } = plan;
        if self.table.snapshots.is_none() && raw_state.sources.have_later_copy() {
            return Err(Error::stopped(
                "the feed has sent another snapshot, and rows may have been deleted unseen before it",
            )
            .hint("set `snapshots = \"complete\"` to delete the keys that it lacks, or \"partial\" to keep them"));
        }
        draft.evolve(shape.table_schema.clone())?;
        let start = Applied { snapshots: fresh.snapshots, ..start };
        let work = Work { raw, shape, last_arrival: raw_state.last_arrival, memory_bytes: self.memory_bytes };
        let spread = self.spread.map(|spread| spread.apply(&work, draft, &start)).transpose()?.flatten();
        let was_spread = spread.is_some();
        let outcome = match spread {
            Some(outcome) => {
                Merge::new(&work, draft, outcome.applied.clone())?.tie_up(&outcome.loose_ends).map(|()| outcome)?
            }
            None => {
                let label = format!("merging {}.{}", self.layer.name(), self.table.name);
                let progress = Progress::new(self.show_progress, label, (work.last_arrival - start.arrival) as u64);
                Merge::new(&work, draft, start)?.run(raw, &progress)?
            }
        };
        outcome.applied.save(draft).map(|()| (outcome, was_spread))
    }
}

/// The index is only derived data: if this fails, the next probe makes it.
fn index(table: &Table, shape: &Shape, new_rows: u64) {
    let _ = shape.key_of(table).and_then(|key| Index::of(table, &key).refresh(&shape.open_files(table), new_rows));
}
