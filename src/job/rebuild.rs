//! Replacing the current and history tables with a fresh replay of raw.

mod edits;
mod rekey;

pub use self::rekey::OldKey;
use self::rekey::Rekey;
use super::{Project, Report, resync};
use crate::config::TableConfig;
use crate::ingest::{self, erased, quarantine};
use crate::lake::{self, Layer, Table};
use crate::manifest::Manifest;
use crate::merge::{Applied, Counts, Mode, expire};
use crate::raw::{RawState, Settings};
use crate::{Error, ErrorKind, Result, TableReport};

/// What a rebuild is told besides the config.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rebuild {
    /// A `_batch_id` whose events are first taken out of raw. Its input is not read again.
    pub drop_batch: Option<i64>,
    /// Where `key` has changed, what the old one was.
    pub old_key: Option<OldKey>,
}

impl Project {
    /// Applies changed settings to raw, tries its bad records again, then replays it. Readers see the old tables
    /// until the new ones are whole.
    pub fn rebuild(&self) -> Report {
        self.rebuild_tables(Rebuild::default())
    }

    /// Takes a batch out of one table's raw events, then rebuilds. Its input is not read again.
    pub fn drop_batch(&self, batch_id: i64) -> Result<Report> {
        self.rebuild_with(Rebuild { drop_batch: Some(batch_id), old_key: None })
    }

    /// Rebuilds with options, each of which is about one table.
    pub fn rebuild_with(&self, options: Rebuild) -> Result<Report> {
        let reason = match options {
            Rebuild { drop_batch: Some(_), .. } if self.tables().len() != 1 => "each table numbers its own batches",
            Rebuild { old_key: Some(_), .. } if self.tables().len() != 1 => "each table has its own key",
            _ => return Ok(self.rebuild_tables(options)),
        };
        Err(Error::config(reason).hint("name one table with `--table`"))
    }

    fn rebuild_tables(&self, options: Rebuild) -> Report {
        self.for_each_table(|project, table, outcome, notes| project.rebuild_table(table, options, outcome, notes))
    }

    fn rebuild_table(
        &self,
        table: &TableConfig,
        options: Rebuild,
        outcome: &mut TableReport,
        notes: &mut Vec<String>,
    ) -> Result<()> {
        let (name, source) = (&table.name, self.config.source_of(table));
        let rekey = Rekey { table, source, means: self.means(), old_key: options.old_key };
        let (before, mut raw) = lake::retry(|| {
            let before = self.lake.open(Layer::Raw, name)?;
            self.check_raw_is_there(table, &before)?;
            self.check_reshaping(table, &before, options)?;
            before.check_for_damage(&before.files())?;
            let mut raw = before.clone();
            ingest::reshape(&mut raw, table, source, options.drop_batch, |raw, state, old| rekey.run(raw, state, old))?;
            Ok((before, raw))
        })?;
        let changed_raw = raw.next_version() > before.next_version();
        if let Some(batch) = options.drop_batch {
            let dropped = before.live_rows()?.saturating_sub(raw.live_rows()?);
            notes.push(format!(
                "{name}: the {dropped} events of batch {batch} are gone: deliver any good ones again, or run `silt resync`"
            ));
            if expire::has_expired(&raw)? {
                notes.push(format!(
                    "{name}: `retain_raw` may have taken the events that they replaced: run `silt resync`"
                ));
            }
        }
        if self.take_up_rejects(table, notes)? {
            raw.refresh()?;
        }
        outcome.merged = self.replay(table, &raw)?;
        if !table.is_raw_only() {
            resync::check_nothing_is_unknown(table, &raw, &self.lake.open(Layer::Current, name)?)?;
        }
        self.clear_failures(table, changed_raw)
    }

    /// A rebuild has done what a failed merge could not. It helps a failed ingest only if it changed raw.
    fn clear_failures(&self, table: &TableConfig, changed_raw: bool) -> Result<()> {
        let mut manifest = Manifest::load(&self.lake, &table.source)?;
        if manifest.tables.get(&table.name).is_none_or(|entry| entry.failures.is_empty()) {
            return Ok(());
        }
        manifest.update(&self.lake, |manifest| {
            let entry = manifest.tables.entry(table.name.clone()).or_default();
            entry.failures.retain(|_, failure| failure.in_ingest && !changed_raw);
            // The next sync must open it, and see whether it goes on.
            entry.versions.clear();
        })
    }

    /// Says whether there were any to try.
    fn take_up_rejects(&self, table: &TableConfig, notes: &mut Vec<String>) -> Result<bool> {
        let waiting = || quarantine::waiting_for(&self.lake.open(Layer::Rejected, &table.source)?, &table.name);
        let before = lake::retry(waiting)?;
        if before == 0 {
            return Ok(false);
        }
        let mut retried = Report::default();
        self.clone().only(&[&table.name])?.retry_source(self.config.source_of(table), &mut retried);
        notes.append(&mut retried.notes);
        match retried.into_result() {
            // They are as safe in quarantine as they were, and the tables must still follow raw.
            Err(error) if matches!(error.kind(), ErrorKind::Input | ErrorKind::Stopped) => {
                notes.push(format!("{} (its {before} bad records stay in rejected.{})", error.message(), table.source))
            }
            Err(error) => return Err(error),
            Ok(_) => {
                let taken = before.saturating_sub(lake::retry(waiting)?);
                notes.push(format!(
                    "{}: {taken} of the {before} records in rejected.{} were taken up",
                    table.name, table.source
                ));
            }
        }
        Ok(true)
    }

    /// With raw gone, a replay or a check of it would have nothing to do, and so succeed.
    pub(super) fn check_raw_is_there(&self, table: &TableConfig, raw: &Table) -> Result<()> {
        match !raw.exists() && self.lake.open(Layer::Current, &table.name)?.exists() {
            true => Err(Error::stopped(format!("the raw table is gone from {}", raw.locate())).hint(
                "put it back; or run `silt ingest` and `silt rebuild`, and then `silt resync` if some input is gone",
            )),
            false => Ok(()),
        }
    }

    /// Refuses the changes that events which have left raw would be needed for.
    fn check_reshaping(&self, table: &TableConfig, raw: &Table, options: Rebuild) -> Result<()> {
        let (state, new) = (RawState::of(raw)?, Settings::of_raw(table, self.config.source_of(table))?);
        let (old, old_key) = (&state.settings, state.key.clone().unwrap_or_default());
        let ids = |names: &[String]| names.iter().map(|name| table.column_id(name)).collect::<Vec<_>>();
        let rekeyed = table.key.as_ref().is_some_and(|key| ids(key) != ids(&old_key));
        let was_masked =
            |name: &String| old.get("mask").as_object().is_some_and(|masks| table.lists(masks.keys(), name));
        let key_masked = old_key.iter().any(|name| table.lists(table.mask.keys(), name) && !was_masked(name));
        let in_new_table = "undo the change, or make it in a table with a new name";
        let (reason, hint) = if (rekeyed || key_masked) && erased::has_keys(raw)? {
            (
                "keys have been erased, and under another `key` or a mask on it their events could come back",
                in_new_table,
            )
        } else if old.get("position") != new.get("position") && expire::has_expired(raw)? {
            ("`retain_raw` has kept only the events that were latest under the old `position`", in_new_table)
        } else if rekeyed && options.old_key.is_none() && expire::has_expired(raw)? {
            (
                "`retain_raw` has kept only the events that were latest under the old `key`",
                "if no two rows ever shared that key, add `--old-key unique`; otherwise add `--old-key shared`, and then run `silt resync`",
            )
        } else {
            return Ok(());
        };
        Err(Error::stopped(reason).hint(hint))
    }

    /// Replays raw into the other layers, then scrubs if values have been hidden or erased.
    pub(super) fn replay(&self, table: &TableConfig, raw: &Table) -> Result<Option<Counts>> {
        let mut kept = Vec::new();
        for layer in [Layer::Current, Layer::History] {
            kept.extend(Some((layer, self.lake.open(layer, &table.name)?)).filter(|(_, stored)| stored.exists()));
        }
        // Tables that were made from an earlier raw may hold what this one hides.
        let is_older = |stored: &Table| Applied::of(stored).is_ok_and(|applied| applied.raw_id != raw.id());
        let must_scrub =
            RawState::of(raw)?.must_scrub || (table.hides_columns() && kept.iter().any(|(_, stored)| is_older(stored)));
        // So does a table that is no longer kept up to date. With no key to replay it by, it is emptied.
        let has_old_history = must_scrub && kept.iter().any(|(layer, _)| *layer == Layer::History);
        let rebuilt = TableConfig { history: table.history || has_old_history, ..table.clone() };
        for (_, stored) in kept.iter().filter(|_| must_scrub && table.is_raw_only()) {
            let mut emptied = stored.draft()?;
            emptied.remove(&stored.files());
            emptied.commit("DELETE")?;
        }
        let mut of_current = None;
        for (layer, merged) in self.merge_layers(&rebuilt, raw, Mode::Rebuild) {
            of_current = of_current.or(Some(merged?.0).filter(|_| layer == Layer::Current));
        }
        // Rejects can hold a hidden value even if raw has no event yet.
        let rejected = || self.lake.open(Layer::Rejected, &table.source);
        if table.hides_columns() && rejected()?.exists() {
            if quarantine::holds_records(&rejected()?)? {
                lake::retry(|| quarantine::forget_records(&rejected()?, |_| true))?;
            }
            // So can the old files of those that a retry has just taken up.
            self.scrub(table, &[Layer::Rejected])?;
        }
        if must_scrub {
            self.scrub(table, &[Layer::Raw, Layer::Current, Layer::History, Layer::Rejected])?;
            let edition = RawState::of(raw)?.edition;
            lake::retry(|| {
                // Another run may have hidden more since, and its own scrub is still to come.
                let raw = self.lake.open(Layer::Raw, &table.name)?;
                if RawState::of(&raw)?.edition == edition { RawState::mark_scrubbed(&raw) } else { Ok(()) }
            })?;
        }
        Ok(of_current)
    }
}
