//! Writing into a source's manifest what a run has done to its tables.

use std::collections::BTreeMap;

use chrono::DateTime;

use super::sync::Finished;
use crate::config::SourceConfig;
use crate::manifest::{Entry, Failure, Manifest, Step, StoredFailure, settings_digest};

pub struct Recording<'a> {
    pub source: &'a SourceConfig,
    pub step: Step,
    /// The run was over the source itself. One over other input says nothing of whether a table keeps up with that.
    pub is_routine: bool,
    pub started_ms: i64,
    /// As they were when the run began.
    pub entries: &'a BTreeMap<String, Entry>,
}

impl Recording<'_> {
    pub fn apply(&self, manifest: &mut Manifest, finished: &Finished<'_>) {
        let name = &finished.table.name;
        if let Some(reached) = &finished.reached {
            manifest.keep_bookmark(&reached.bookmark);
        }
        let entry = manifest.tables.entry(name.clone()).or_default();
        let is_overtaken = self.entries.get(name) != Some(entry) && entry.versions.first() > finished.versions.first();
        match &finished.reached {
            Some(reached) if reached.was_closed => {
                entry.progress = entry.progress.map(|old| {
                    if old.moved_to(reached.progress.bookmark) == reached.progress { reached.progress } else { old }
                });
            }
            _ if is_overtaken => {}
            _ => self.record_state(entry, finished),
        }
        self.record_outcome(entry, finished);
    }

    fn record_state(&self, entry: &mut Entry, finished: &Finished<'_>) {
        let mut is_as_it_was = entry.versions.first() == finished.versions.first();
        if let Some(reached) = &finished.reached {
            let settings = settings_digest(finished.table, self.source);
            is_as_it_was &= entry.settings == settings;
            (entry.progress, entry.routing, entry.settings) =
                (Some(reached.progress), reached.routing.clone(), settings);
            entry.upkeep_ms = reached.is_kept_up(self.step).then_some(self.started_ms).or(entry.upkeep_ms);
        }
        // An ingest that added nothing leaves the other layers as caught up as they were.
        if self.step != Step::Ingest || !is_as_it_was {
            entry.versions.clone_from(&finished.versions);
        }
    }

    fn record_outcome(&self, entry: &mut Entry, Finished { report, reached, .. }: &Finished<'_>) {
        let is_fed_by_hand = self.source.path.is_none() && self.source.url.is_none();
        match &report.error {
            Some(error) if self.is_routine => {
                let failure = Failure::of(error, DateTime::from_timestamp_millis(self.started_ms));
                let in_ingest = self.step != Step::Merge && reached.as_ref().is_none_or(|reached| reached.was_stopped);
                entry.failures.insert(self.step, StoredFailure { failure, in_ingest });
            }
            None if self.is_routine || is_fed_by_hand => {
                entry.failures.retain(|&own, _| !self.is_routine || (own != self.step && self.step != Step::Sync));
                entry.read_ms = entry.read_ms.max(Some(self.started_ms).filter(|_| self.step != Step::Merge));
                entry.merged_ms = entry.merged_ms.max(Some(self.started_ms).filter(|_| self.step != Step::Ingest));
            }
            _ => {}
        }
    }
}
