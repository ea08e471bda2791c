//! The second half of a sync: merging each table that a run has opened, and the upkeep that is due in it.

use rayon::prelude::*;

use super::sync::{Finished, Ongoing};
use super::upkeep::Upkeep;
use super::{Project, derived_layers, resync};
use crate::Result;
use crate::config::TableConfig;
use crate::lake::{self, Layer, Table};
use crate::merge::{Applied, Counts, Job, Mode};
use crate::raw::RawState;

/// Tables with less unapplied input than this are merged side by side. Larger ones each use every core.
const SMALL_EVENTS_MAX: u64 = 20_000;

impl Project {
    pub(super) fn merge_all<'a>(&self, tables: Vec<Ongoing<'a>>, mode: Mode, with_upkeep: bool) -> Vec<Finished<'a>> {
        let is_small =
            |ongoing: &Ongoing<'_>| ongoing.report.read.is_some_and(|events| (1..SMALL_EVENTS_MAX).contains(&events));
        let (small, large): (Vec<_>, Vec<_>) = tables.into_iter().partition(is_small);
        let merge = |ongoing| self.merge_table(ongoing, mode, with_upkeep);
        let mut reports: Vec<_> = small.into_par_iter().with_max_len(1).map(merge).collect();
        reports.extend(large.into_iter().map(merge));
        reports
    }

    /// Events that were ingested earlier are applied even if this run's ingest failed.
    fn merge_table<'a>(&self, ongoing: Ongoing<'a>, mode: Mode, with_upkeep: bool) -> Finished<'a> {
        if ongoing.was_closed() {
            let mut finished = ongoing.finish();
            finished.report.merged = (!finished.table.is_raw_only()).then(Counts::default);
            return finished;
        }
        let Ongoing { table, mut report, raw, reached } = ongoing;
        let open = || self.lake.open(Layer::Raw, &table.name).map(|raw| Upkeep::new(raw, false));
        let Some(mut raw) = report.note(raw.map_or_else(open, Ok)) else {
            return Finished { table, report, reached, versions: Vec::new() };
        };
        let mut touched = Vec::new();
        for (layer, merged) in self.merge_layers(table, &raw.table, mode) {
            if let Some((counts, target)) = report.note(merged) {
                report.merged = report.merged.or((layer == Layer::Current).then_some(counts));
                if layer == Layer::Current && mode != Mode::DryRun {
                    report.note(resync::check_nothing_is_unknown(table, &raw.table, &target));
                }
                touched.push(Upkeep::new(target, raw.vacuum_due));
            }
        }
        let last_arrival = |raw: &Upkeep| RawState::of(&raw.table).ok().map(|state| state.last_arrival);
        let merged_up_to = last_arrival(&raw);
        if mode != Mode::DryRun {
            report.note(self.expire_if_due(table, &mut raw));
            let key = self.key_columns(table, &raw.table);
            let kept = touched.par_iter_mut().chain([&mut raw]).try_for_each(|upkeep| {
                if with_upkeep { upkeep.run_what_is_due(&key) } else { upkeep.checkpoint_if_due() }
            });
            report.note(kept);
            self.lake
                .remember(&table.name, &touched.iter().chain([&raw]).map(|upkeep| &upkeep.table).collect::<Vec<_>>());
        }
        // Upkeep may have moved past another run's events, which the other layers then lack.
        touched.retain(|_| last_arrival(&raw) == merged_up_to);
        let versions = [&raw].into_iter().chain(&touched).map(|upkeep| upkeep.table.next_version()).collect();
        Finished { table, report, reached, versions }
    }

    pub(super) fn merge_layers(
        &self,
        table: &TableConfig,
        raw: &Table,
        mode: Mode,
    ) -> Vec<(Layer, Result<(Counts, Table)>)> {
        let merge = |&layer: &Layer| {
            // A slice is held about twice over, as events and as rows, and two tables may merge at once.
            let job = Job {
                table,
                source: self.config.source_of(table),
                layer,
                mode,
                memory_bytes: self.config.memory_bytes() / 3,
                show_progress: self.show_progress && layer == Layer::Current,
                spread: self.cluster.as_deref().map(|cluster| cluster as _),
            };
            let mut is_first_try = true;
            let merged = lake::retry(|| {
                let (mut target, mut raw) = (self.lake.open(layer, &table.name)?, raw.clone());
                // In this order, so that the target never holds events that this view of raw lacks.
                if !(std::mem::take(&mut is_first_try) && mode == Mode::Incremental && is_behind(&target, &raw)?) {
                    raw.refresh()?;
                }
                Ok((job.run(&raw, &mut target)?, target))
            });
            (layer, merged)
        };
        derived_layers(table).par_iter().map(merge).collect()
    }
}

/// Whether the target was made from an earlier version of raw than this one.
fn is_behind(target: &Table, raw: &Table) -> Result<bool> {
    let (applied, state) = (Applied::of(target)?, RawState::of(raw)?);
    Ok(applied.raw_id == raw.id() && applied.raw_edition == state.edition && applied.arrival < state.last_arrival)
}
