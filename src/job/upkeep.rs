//! Compaction, checkpoints and vacuum, so that the ten-thousandth run costs what the fiftieth did.

use std::time::Duration;

use super::{Project, Report, derived_layers};
use crate::config::TableConfig;
use crate::ingest::RawState;
use crate::lake::{self, Layer, Table, Urgency};
use crate::source::ledger;
use crate::{ErrorKind, Result};

/// A table that a run has just used.
pub struct Upkeep {
    pub table: Table,
    vacuum_due: bool,
}

impl Upkeep {
    /// Vacuum follows a table's first commit of each day. `was_stale` says that it had none before this run.
    pub fn new(table: Table, was_stale: bool) -> Self {
        Self { vacuum_due: was_stale && !table.last_changed_before_today(), table }
    }

    pub fn checkpoint_if_due(mut self) -> Result<()> {
        if self.table.checkpoint_is_due() { left_to_others(self.table.checkpoint()) } else { Ok(()) }
    }

    pub fn run_what_is_due(mut self, key: &[String]) -> Result<()> {
        left_to_others(self.table.compact(key, Urgency::WhenDue))?;
        if self.vacuum_due {
            left_to_others(self.table.vacuum(None, ledger::segment_files))?;
        }
        self.checkpoint_if_due()
    }
}

/// Upkeep that loses a race is done by the run that won, or by the next.
fn left_to_others<T>(outcome: Result<T>) -> Result<()> {
    match outcome {
        Err(error) if !matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Missing) => Err(error),
        _ => Ok(()),
    }
}

impl Project {
    /// Compacts, checkpoints and vacuums now. Files that left a table less than `retain` ago stay.
    pub fn maintain(&self, retain: Duration) -> Report {
        let retain_ms = i64::try_from(retain.as_millis()).unwrap_or(i64::MAX);
        self.for_each_table(|table, report| {
            let key = self.key_columns(table, &self.lake.open(Layer::Raw, &table.name)?);
            let (compacted, vacuumed) = (report.files_compacted.insert(0), report.files_vacuumed.insert(0));
            [Layer::Raw].iter().chain(derived_layers(table)).try_for_each(|&layer| {
                lake::retry(|| {
                    let mut stored = self.lake.open(layer, &table.name)?;
                    if stored.exists() {
                        *compacted += stored.compact(&key, Urgency::Now)?;
                        *vacuumed += stored.vacuum(Some(retain_ms), ledger::segment_files)?;
                        stored.checkpoint()?;
                    }
                    Ok(())
                })
            })
        })
    }

    /// The key under its stored names, or nothing if it is not known yet.
    pub(super) fn key_columns(&self, table: &TableConfig, raw: &Table) -> Vec<String> {
        RawState::of(raw).ok().and_then(|state| state.stored_key(table, raw.schema())).unwrap_or_default()
    }

    /// Removes every trace of the values that have left a table's three layers.
    pub(super) fn scrub(&self, table: &TableConfig) -> Result<()> {
        [Layer::Raw, Layer::Current, Layer::History].into_iter().try_for_each(|layer| {
            lake::retry(|| {
                let mut stored = self.lake.open(layer, &table.name)?;
                if stored.exists() { stored.scrub(ledger::segment_files) } else { Ok(()) }
            })
        })
    }
}
