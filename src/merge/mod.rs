//! Raw → current and history.
//!
//! Each of the two is a function of raw with a bookmark of its own. Unapplied events are taken in
//! slices that fit in memory, and all slices go into one commit with the bookmark.

mod apply;
mod cuts;
mod events;
pub mod expire;
mod fold;
mod output;
mod recall;
mod shape;
mod slices;
mod state;
#[cfg(test)]
mod tests;
mod triage;

use std::ops::AddAssign;

use serde::Serialize;

use self::apply::Merge;
use self::cuts::Cuts;
pub use self::shape::Shape;
pub use self::state::Applied;
use crate::config::{SourceConfig, TableConfig, Write};
use crate::ingest::{RawState, Settings};
use crate::lake::index::Index;
use crate::lake::{Draft, Layer, Table};
use crate::progress::Progress;
use crate::{Error, Result};

/// What a merge did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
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
        if resumes && old.arrival == raw_state.last_arrival {
            return Ok(Counts::default());
        }
        if self.table.snapshots.is_none() && raw_state.snapshots.has_later_snapshot() {
            return Err(Error::stopped(
                "the feed has sent another snapshot, and rows may have been deleted unseen before it",
            )
            .hint("set `snapshots = \"complete\"` to delete the keys that it lacks, or \"partial\" to keep them"));
        }
        let cuts = Cuts::new(raw, &shape);
        let resumes = resumes && cuts.follow(&old)?;
        let mut draft = target.draft()?.keyed_by(&shape.key_names);
        if !resumes {
            draft.remove(&target.files());
            draft.use_deletion_vectors(self.table.write == Write::DeletionVectors);
        }
        draft.evolve(shape.table_schema.clone())?;
        let applied = if resumes { Applied { snapshots: fresh.snapshots, ..old } } else { fresh };
        let (mut draft, applied, counts) =
            self.apply_pending(Merge::new(raw, &shape, cuts, draft, applied, self.memory_bytes)?, raw, &raw_state)?;
        if self.mode != Mode::DryRun {
            applied.save(&mut draft)?;
            *target = commit_and_index(draft, &shape, counts.inserted + counts.updated)?;
        }
        Ok(counts)
    }

    fn apply_pending(
        &self,
        mut merge: Merge<'_>,
        raw: &Table,
        raw_state: &RawState,
    ) -> Result<(Draft, Applied, Counts)> {
        let label = format!("merging {}.{}", self.layer.name(), self.table.name);
        let progress =
            Progress::new(self.show_progress, label, (raw_state.last_arrival - merge.applied().arrival) as u64);
        let pending = slices::Pending::after(raw, merge.applied().arrival, raw_state.last_arrival)?;
        while merge.applied().arrival < raw_state.last_arrival {
            let after = merge.applied().arrival;
            let slice = pending.slice(after, merge.next_snapshot_end(), self.memory_bytes)?;
            progress.advance((slice.last_arrival - after) as u64);
            merge.apply(slice)?;
        }
        Ok(merge.finish())
    }
}

fn commit_and_index(draft: Draft, shape: &Shape, new_rows: u64) -> Result<Table> {
    let table = draft.commit("MERGE")?;
    // The index is only derived data: if this fails, the next probe makes it.
    let _ = shape.key_of(&table).and_then(|key| Index::of(&table, &key).refresh(&shape.open_files(&table), new_rows));
    Ok(table)
}
