//! Replacing the current and history tables with a fresh replay of raw.

use super::{Project, Report};
use crate::config::TableConfig;
use crate::lake::{self, Layer};
use crate::merge::Mode;
use crate::{Error, Result, ingest};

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
        self.for_each_table(|table, report| {
            let raw = lake::retry(|| {
                let mut raw = self.lake.open(Layer::Raw, &table.name)?;
                ingest::reshape(&mut raw, table, self.config.source_of(table), batch).map(|()| raw)
            })?;
            let must_scrub = ingest::RawState::of(&raw)?.must_scrub;
            // A history table that is no longer kept up to date still holds the old values.
            let has_old_history = must_scrub && self.lake.open(Layer::History, &table.name)?.exists();
            let rebuilt = TableConfig { history: table.history || has_old_history, ..table.clone() };
            for (layer, merged) in self.merge_layers(&rebuilt, &raw, Mode::Rebuild) {
                let (counts, _) = merged?;
                report.merged = report.merged.or((layer == Layer::Current).then_some(counts));
            }
            if must_scrub {
                self.scrub(table)?;
                lake::retry(|| ingest::RawState::mark_scrubbed(&self.lake.open(Layer::Raw, &table.name)?))?;
            }
            Ok(())
        })
    }
}
