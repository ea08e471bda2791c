//! Raw → current and history.
//!
//! Each of the two is a function of raw with a bookmark of its own. Unapplied events are taken in
//! slices that fit in memory, and all slices go into one commit with the bookmark.

mod apply;
mod cuts;
mod events;
pub mod expire;
mod fold;
mod moves;
mod output;
mod recall;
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
use crate::lake::{Draft, Layer, Table};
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

impl Job<'_> {
    /// Brings `target` up to date with `raw`, which must have been opened after it or be refreshed since.
    pub fn run(&self, raw: &Table, target: &mut Table) -> Result<Counts> {
        let raw_state = RawState::of(raw)?;
        let Some(shape) = Shape::of(self.table, self.source, self.layer, raw, &raw_state)? else {
            return Ok(Counts::default());
        };
        Settings::of_raw(self.table, self.source)?.check_against(&raw_state.settings, &self.table.name)?;
        let (old, fresh) = (Applied::of(target)?, Applied::fresh(self.table, self.layer, raw, &raw_state));
        let resumes =
            target.exists() && self.mode != Mode::Rebuild && old.continues_as(&fresh, &raw_state, &self.table.name)?;
        if resumes && old.arrival == raw_state.last_arrival && *target.schema() == shape.table_schema {
            return Ok(Counts::default());
        }
        if self.table.snapshots.is_none() && raw_state.sources.have_later_copy() {
            return Err(Error::stopped(
                "the feed has sent another snapshot, and rows may have been deleted unseen before it",
            )
            .hint("set `snapshots = \"complete\"` to delete the keys that it lacks, or \"partial\" to keep them"));
        }
        let resumes = resumes && Cuts::new(raw, &shape).follow(&old)?;
        let mut draft = target.draft()?.keyed_by(&shape.key_names);
        if !resumes {
            draft.remove(&target.files());
            draft.use_deletion_vectors(self.table.write == Write::DeletionVectors);
        }
        draft.evolve(shape.table_schema.clone())?;
        let applied = if resumes { Applied { snapshots: fresh.snapshots, ..old } } else { fresh };
        let work = Work { raw, shape: &shape, last_arrival: raw_state.last_arrival, memory_bytes: self.memory_bytes };
        let spread = self.spread.map(|spread| spread.apply(&work, &mut draft, &applied)).transpose()?.flatten();
        // Merging every segment would make a cluster's driver read an entry for each row.
        let replays_here = !resumes && spread.is_none();
        let Outcome { applied, counts, .. } = self.apply(&work, &mut draft, applied, spread)?;
        if self.mode != Mode::DryRun {
            applied.save(&mut draft)?;
            *target = commit_and_index(draft, &shape, if replays_here { counts.inserted + counts.updated } else { 0 })?;
        }
        Ok(counts)
    }

    /// `spread` is what other machines have done, if they took the work.
    fn apply(&self, work: &Work<'_>, draft: &mut Draft, applied: Applied, spread: Option<Outcome>) -> Result<Outcome> {
        if let Some(outcome) = spread {
            Merge::new(work, draft, outcome.applied.clone())?.tie_up(&outcome.loose_ends)?;
            return Ok(outcome);
        }
        let label = format!("merging {}.{}", self.layer.name(), self.table.name);
        let progress = Progress::new(self.show_progress, label, (work.last_arrival - applied.arrival) as u64);
        Merge::new(work, draft, applied)?.run(work.raw, &progress)
    }
}

fn commit_and_index(draft: Draft, shape: &Shape, new_rows: u64) -> Result<Table> {
    let table = draft.commit("MERGE")?;
    // The index is only derived data: if this fails, the next probe makes it.
    let _ = shape.key_of(&table).and_then(|key| Index::of(&table, &key).refresh(&shape.open_files(&table), new_rows));
    Ok(table)
}
