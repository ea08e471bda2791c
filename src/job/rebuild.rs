//! Replacing the current and history tables with a fresh replay of raw.

use super::operations::failures;
use super::{Project, Report};
use crate::config::TableConfig;
use crate::ingest::{self, erased, quarantine};
use crate::lake::{self, Layer, Table};
use crate::merge::{Applied, Counts, Mode, expire};
use crate::raw::{RawState, Settings};
use crate::{Error, Result};

impl Project {
    /// Applies changed settings to raw, then replays it. Readers see the old tables until the new ones are whole.
    pub fn rebuild(&self) -> Report {
        self.rebuild_without(None)
    }

    /// Takes a batch out of one table's raw events, then rebuilds. Its input is not read again.
    pub fn drop_batch(&self, batch_id: i64) -> Result<Report> {
        match self.tables().len() {
            1 => Ok(self.rebuild_without(Some(batch_id))),
            _ => Err(Error::config("each table numbers its own batches").hint("name one table with `--table`")),
        }
    }

    fn rebuild_without(&self, batch: Option<i64>) -> Report {
        self.for_each_table(|table, outcome, notes| {
            self.rebuild_table(table, batch, notes).map(|merged| outcome.merged = merged)
        })
    }

    fn rebuild_table(
        &self,
        table: &TableConfig,
        batch: Option<i64>,
        notes: &mut Vec<String>,
    ) -> Result<Option<Counts>> {
        let (raw, events_before) = lake::retry(|| {
            let mut raw = self.lake.open(Layer::Raw, &table.name)?;
            self.check_raw_is_there(table, &raw)?;
            let events = raw.live_rows()?;
            self.check_reshaping(table, &raw)?;
            ingest::reshape(&mut raw, table, self.config.source_of(table), batch).map(|()| (raw, events))
        })?;
        if let Some(batch) = batch {
            let (name, dropped) = (&table.name, events_before.saturating_sub(raw.live_rows()?));
            notes.push(format!("{name}: the {dropped} events of batch {batch} are gone: deliver any good ones again"));
            if expire::has_expired(&raw)? {
                notes.push(format!(
                    "{name}: `retain_raw` may have taken the events that they replaced: check with `verify --against`"
                ));
            }
        }
        let merged = self.replay(table, &raw)?;
        failures::clear_rebuilt(&self.lake, &table.name).map(|()| merged)
    }

    /// With raw gone, a replay or a check of it would have nothing to do, and so succeed.
    pub(super) fn check_raw_is_there(&self, table: &TableConfig, raw: &Table) -> Result<()> {
        match !raw.exists() && self.lake.open(Layer::Current, &table.name)?.exists() {
            true => Err(Error::stopped(format!("the raw table is gone from {}", raw.locate()))
                .hint("put it back; or, if all the input is still there, run `silt ingest` and `silt rebuild`")),
            false => Ok(()),
        }
    }

    /// Refuses the changes that events which have left raw would be needed for.
    fn check_reshaping(&self, table: &TableConfig, raw: &Table) -> Result<()> {
        let (state, new) = (RawState::of(raw)?, Settings::of_raw(table, self.config.source_of(table))?);
        let (old, old_key) = (&state.settings, state.key.clone().unwrap_or_default());
        let ids = |names: &[String]| names.iter().map(|name| table.column_id(name)).collect::<Vec<_>>();
        let rekeyed = table.key.as_ref().is_some_and(|key| ids(key) != ids(&old_key));
        let was_masked =
            |name: &String| old.get("mask").as_object().is_some_and(|masks| table.lists(masks.keys(), name));
        let key_masked = old_key.iter().any(|name| table.lists(table.mask.keys(), name) && !was_masked(name));
        let reason = if (rekeyed || key_masked) && erased::has_keys(raw)? {
            "keys have been erased, and under another `key` or a mask on it their events could come back"
        } else if (rekeyed || old.get("position") != new.get("position")) && expire::has_expired(raw)? {
            "`retain_raw` has kept only the events that were latest under the old `key` and `position`"
        } else {
            return Ok(());
        };
        Err(Error::stopped(reason).hint("undo the change, or make it in a table with a new name"))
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
        if table.hides_columns() && quarantine::holds_records(&rejected()?)? {
            lake::retry(|| quarantine::forget_records(&rejected()?, |_| true))?;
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
