//! Compaction, checkpoints and vacuum, so that the ten-thousandth run costs what the fiftieth did.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rayon::prelude::*;

use super::{Project, Report, derived_layers};
use crate::Result;
use crate::config::{Config, SourceConfig, TableConfig};
use crate::ingest::erased;
use crate::lake::{self, Lake, Layer, Table, Urgency};
use crate::manifest::{Manifest, Run};
use crate::merge::expire::Expiry;
use crate::merge::{Applied, Shape};
use crate::raw::{RawState, Settings, drift};
use crate::source::{Bookmark, folder_of, ledger};

const DAY_MS: i64 = 86_400_000;

/// Whether the daily upkeep is due, which last ran at this time.
pub fn is_due(last_ms: Option<i64>, lake: &Lake) -> bool {
    last_ms.is_none_or(|last_ms| (lake.now_ms() - last_ms).abs() >= DAY_MS)
}

/// A table that a run has just used.
pub struct Upkeep {
    pub table: Table,
    pub vacuum_due: bool,
}

impl Upkeep {
    pub fn new(table: Table, vacuum_due: bool) -> Self {
        Self { vacuum_due: vacuum_due && table.exists(), table }
    }

    pub fn checkpoint_if_due(&mut self) -> Result<()> {
        left_to_others(self.table.update_properties())?;
        if self.table.checkpoint_is_due() { left_to_others(self.table.checkpoint()) } else { Ok(()) }
    }

    pub fn run_what_is_due(&mut self, key: &[String]) -> Result<()> {
        left_to_others(self.table.compact(key, Urgency::WhenDue))?;
        if self.vacuum_due {
            left_to_others(self.table.update_properties().and_then(|()| self.table.vacuum(None, own_files)))?;
        }
        self.checkpoint_if_due()
    }
}

/// Hands each table's `retain_files` to its layers. A source's tables share their rejects, so the longest counts there.
pub(super) fn with_retentions(mut lake: Lake, config: &Config) -> Lake {
    let mut of_rejects = BTreeMap::new();
    lake.properties = Default::default();
    for table in config.tables.values() {
        let Some(duration) = table.retain_files.map(Duration::from) else { continue };
        for layer in [Layer::Raw, Layer::Current, Layer::History] {
            lake.retain_files(layer, &table.name, duration);
        }
        let longest = of_rejects.entry(&table.source).or_insert(duration);
        *longest = duration.max(*longest);
    }
    of_rejects.into_iter().for_each(|(source, duration)| lake.retain_files(Layer::Rejected, source, duration));
    lake
}

/// Upkeep that loses a race is done by the run that won, or by the next.
fn left_to_others<T>(outcome: Result<T>) -> Result<()> {
    match outcome {
        Err(error) if !lake::is_lost_race(&error) => Err(error),
        _ => Ok(()),
    }
}

/// A job's work is done whether or not it can tidy up, and a job that has failed has said why.
pub fn note_untidy(outcome: Result<()>, report: &mut Report) {
    let error = outcome.err().filter(|_| report.tables.iter().all(|table| table.error.is_none()));
    report.notes.extend(error.map(|error| format!("the run succeeded, but could not tidy up: {}", error.message())));
}

/// The files beside a table's data that vacuum must keep.
fn own_files(table: &Table) -> Result<Vec<String>> {
    Ok(ledger::segment_files(table)?
        .into_iter()
        .chain(erased::own_file(table)?)
        .chain(drift::own_file(table)?)
        .collect())
}

impl Project {
    /// Compacts, expires, checkpoints and vacuums now. Files that left a table less than `retain` ago stay.
    /// With `None`, each table's own retention applies.
    pub fn maintain(&self, retain: impl Into<Option<Duration>>) -> Report {
        let retain_ms = retain.into().map(|retain| i64::try_from(retain.as_millis()).unwrap_or(i64::MAX));
        self.for_each_table(|project, table, report, notes| {
            let layers = || [Layer::Raw, Layer::Rejected].into_iter().chain(derived_layers(table).iter().copied());
            let (compacted, vacuumed) = (report.files_compacted.insert(0), report.files_vacuumed.insert(0));
            // First, since all the rest needs room. Layers share files, so each must let go before any is written to.
            let mut vacuum = |stored: &mut Table| {
                stored.update_properties()?;
                stored.vacuum(retain_ms, own_files).map(|files| *vacuumed += files)
            };
            layers().map(|layer| project.on_layer(table, layer, &mut vacuum)).fold(Ok(()), Result::and)?;
            let raw = project.lake.open(Layer::Raw, &table.name)?;
            if RawState::of(&raw)?.must_scrub {
                project.replay(table, &raw)?;
            }
            if table.retain_raw.is_some() {
                lake::retry(|| project.expire(table, &mut project.lake.open(Layer::Raw, &table.name)?))?;
            }
            let key = project.key_columns(table, &raw);
            layers().try_for_each(|layer| {
                project.on_layer(table, layer, |stored| {
                    notes.extend(stored.unreadable_retentions().map(|name| {
                        let place = stored.locate();
                        format!("{place}: `{name}` cannot be read, so nothing expires: write it as `interval 30 days`")
                    }));
                    *compacted += stored.compact(if layer == Layer::Rejected { &[] } else { &key }, Urgency::Now)?;
                    vacuum(stored)?;
                    stored.checkpoint()
                })
            })
        })
    }

    /// Runs a job on one of a table's layers, if it exists, until no other run gets in its way.
    fn on_layer(&self, table: &TableConfig, layer: Layer, mut job: impl FnMut(&mut Table) -> Result<()>) -> Result<()> {
        lake::retry(|| {
            let mut stored =
                self.lake.open(layer, if layer == Layer::Rejected { &table.source } else { &table.name })?;
            if stored.exists() { job(&mut stored) } else { Ok(()) }
        })
    }

    /// `retain_raw` is applied once a day, before raw's vacuum.
    pub(super) fn expire_if_due(&self, table: &TableConfig, raw: &mut Upkeep) -> Result<()> {
        if raw.vacuum_due { left_to_others(self.expire(table, &mut raw.table)) } else { Ok(()) }
    }

    fn expire(&self, table: &TableConfig, raw: &mut Table) -> Result<()> {
        let Some(retain) = table.retain_raw else { return Ok(()) };
        let (source, current) = (self.config.source_of(table), self.lake.open(Layer::Current, &table.name)?);
        raw.refresh()?;
        let (state, applied) = (RawState::of(raw)?, Applied::of(&current)?);
        let Some(shape) = Shape::of(table, source, Layer::Current, raw, &state)?.filter(|_| current.exists()) else {
            return Ok(());
        };
        // Under settings that the table has not been rebuilt with, the wrong events could go.
        Settings::of_raw(table, source)?.check_against(&state.settings, &table.name)?;
        if applied.continues_as(&Applied::fresh(table, Layer::Current, raw, &state), &state, &table.name)? {
            let cutoff = self.lake.now_micros().saturating_sub(retain.as_micros().try_into().unwrap_or(i64::MAX));
            let memory_bytes = self.config.memory_bytes() / 2;
            Expiry { shape: &shape, cutoff, applied: applied.arrival, memory_bytes }.run(raw)?;
        }
        Ok(())
    }

    /// Deletes the shared segments of a source's ledger that no bookmark has named for as long as a RESTORE may reach back.
    pub(super) fn tidy_ledger_if_due(&self, source: &SourceConfig, manifest: &mut Manifest) -> Result<()> {
        let (store, now_ms) = (&self.lake.store, self.lake.now_ms());
        if !is_due(manifest.tidied_ms, &self.lake) {
            return Ok(());
        }
        Run::forget_dead(&self.lake, &source.name, now_ms - DAY_MS)?;
        let segments = store.list(&ledger::shared_folder(&source.name), "")?;
        if !segments.is_empty() {
            let open = |name: &String| {
                self.lake.open(Layer::Raw, name).map(|raw| (Bookmark::of(&raw), raw.file_retention_ms()))
            };
            let tables = manifest.tables.par_iter().map(|(name, _)| open(name)).collect::<Result<Vec<_>>>()?;
            let mut needed = BTreeSet::new();
            for bookmark in tables.iter().map(|(bookmark, _)| bookmark).chain(manifest.bookmarks()) {
                needed.extend(ledger::shared_segments(bookmark)?);
            }
            // A run that is under way may yet name a segment, so none goes within a day.
            let retention_ms = tables.iter().map(|(_, retention_ms)| *retention_ms).fold(DAY_MS, i64::max);
            let list = format!("{}/unused.json", folder_of(&source.name));
            let known = store.read_if_there(&list)?.and_then(|json| serde_json::from_slice(&json).ok());
            let known: BTreeMap<String, i64> = known.unwrap_or_default();
            let unused = segments.into_iter().filter(|segment| !needed.contains(&segment.path));
            let unused = unused.map(|segment| (known.get(&segment.path).copied().unwrap_or(now_ms), segment.path));
            let (expired, kept): (Vec<_>, Vec<_>) = unused.partition(|(since_ms, _)| now_ms - since_ms > retention_ms);
            let kept: BTreeMap<String, i64> = kept.into_iter().map(|(since_ms, path)| (path, since_ms)).collect();
            store.put(&list, &serde_json::to_vec(&kept)?)?;
            store.delete(&expired.into_iter().map(|(_, path)| path).collect::<Vec<_>>())?;
        }
        manifest.update(&self.lake, |manifest| manifest.tidied_ms = Some(now_ms))
    }

    /// Does the upkeep that is due in the rejected tables that a job has added to.
    pub(super) fn keep_up_rejected(&self, report: &mut Report) {
        let kept = report.rejected.keys().try_for_each(|source| {
            let rejected = self.lake.open(Layer::Rejected, source)?;
            // Bad records come seldom, so a vacuum can go with each checkpoint.
            Upkeep { vacuum_due: rejected.checkpoint_is_due(), table: rejected }.run_what_is_due(&[])
        });
        note_untidy(kept, report);
    }

    /// The key under its stored names, or nothing if it is not known yet.
    pub(super) fn key_columns(&self, table: &TableConfig, raw: &Table) -> Vec<String> {
        RawState::of(raw).ok().and_then(|state| state.stored_key(table, raw.schema())).unwrap_or_default()
    }

    /// Removes every trace of the values that have left a table's layers.
    pub(super) fn scrub(&self, table: &TableConfig, layers: &[Layer]) -> Result<()> {
        layers.iter().try_for_each(|&layer| self.on_layer(table, layer, |stored| stored.scrub(own_files)))
    }
}
