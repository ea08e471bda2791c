//! Checking the tables against a replay of raw in plain SQL, or against an export of the source.

use std::sync::Arc;

use arrow::datatypes::Schema;

use super::{Project, Report, TableReport, derived_layers};
use crate::config::{SourceConfig, TableConfig};
use crate::ingest::{Ingest, Ingested};
use crate::lake::store::{Local, wait};
use crate::lake::{self, Lake, Layer, Table};
use crate::merge::{Applied, Shape};
use crate::query::verify;
use crate::raw::{RawState, Settings, source_fields};
use crate::source::live;
use crate::{Error, Result};

impl Project {
    /// Recomputes each table from raw and compares. A table that differs fails.
    pub fn verify(&self) -> Report {
        self.for_each_table(|table, report, _| {
            for &layer in derived_layers(table) {
                let differences = lake::retry(|| self.verify_layer(table, layer))?;
                report.differences.insert(layer.name(), differences);
            }
            verdict(report, "a replay of raw", &format!("run `silt rebuild --table {}`", table.name))
        })
    }

    fn verify_layer(&self, table: &TableConfig, layer: Layer) -> Result<Vec<verify::Difference>> {
        let (stored, raw) = (self.lake.open(layer, &table.name)?, self.lake.open(Layer::Raw, &table.name)?);
        self.check_raw_is_there(table, &raw)?;
        let (source, state) = (self.config.source_of(table), RawState::of(&raw)?);
        let Some(shape) = Shape::of(table, source, layer, &raw, &state)? else { return Ok(Vec::new()) };
        Settings::of_raw(table, source)?.check_against(&state.settings, &table.name)?;
        if !stored.exists()
            || !Applied::of(&stored)?.continues_as(&Applied::fresh(table, layer, &raw, &state), &state, &table.name)?
        {
            return Err(Error::stopped(format!(
                "the {} table has not been made from this raw table yet",
                layer.name()
            ))
            .hint("run `silt merge`"));
        }
        let means = self.means();
        wait(async move { verify::against_raw(&raw, &stored, &shape, means).await })?
    }

    /// Compares one current table with a full export of its source, in CSV, JSON or Parquet.
    pub fn verify_against(&self, export: &str) -> Result<Report> {
        if self.tables().len() != 1 {
            return Err(Error::config("an export is of one table").hint("name it with `--table`"));
        }
        // A path on the command line starts where the user is, and not at the config.
        let export = if export.contains("://") || live::names_table(export) {
            export.to_owned()
        } else {
            std::path::absolute(export)?.display().to_string()
        };
        Ok(self.for_each_table(|table, report, _| {
            let current = self.lake.open(Layer::Current, &table.name)?;
            if !current.exists() {
                return Err(Error::stopped("the table has no rows yet").hint("run `silt sync`"));
            }
            let (folder, key, memory_bytes) =
                (tempfile::tempdir()?, Applied::of(&current)?.key, self.config.memory_bytes());
            let Ingested { raw: rows, columns, .. } = self.read_export(
                &export,
                table,
                &current,
                &key,
                Lake::new(Arc::new(Local::new(folder.path().to_owned()))),
            )?;
            let columns: Vec<String> = columns.into_iter().chain(key.clone()).collect();
            let differences =
                wait(async move { verify::against_export(&rows, &columns, &current, &key, memory_bytes).await })??;
            report.differences.insert(Layer::Current.name(), differences);
            verdict(
                report,
                // A URL may hold a password.
                if live::names_table(&export) { "its source" } else { &export },
                "check the `types` of that key's columns; if they are right and the source was at rest, events are missing: take a new snapshot",
            )
        }))
    }

    /// An export goes through the same renames, masks and types as the feed, into a raw table of its own.
    fn read_export(
        &self,
        path: &str,
        table: &TableConfig,
        current: &Table,
        key: &[String],
        scratch: Lake,
    ) -> Result<Ingested> {
        let mut typed = scratch.open(Layer::Raw, &table.name)?.draft()?;
        typed.set_schema(Arc::new(Schema::new(source_fields(current.schema()).cloned().collect::<Vec<_>>())));
        // An excluded column is compared with nothing, so the export may have it or not.
        let state = RawState {
            excluded: table.exclude.iter().map(|name| table.column_id(name)).collect(),
            ..RawState::default()
        };
        state.save(&mut typed)?;
        let (rename, mask, exclude) = (table.rename.clone(), table.mask.clone(), table.exclude.clone());
        // A value is hashed as its type prints it. Other columns take their types from the table.
        let mut types = table.types.clone();
        types.retain(|name, _| table.lists(table.mask.keys(), name));
        let as_export = TableConfig {
            name: table.name.clone(),
            key: Some(key.to_vec()),
            initial: Some(path.to_owned()),
            rename,
            mask,
            exclude,
            types,
            ..TableConfig::default()
        };
        let source = SourceConfig { path: None, on_error: Default::default(), ..self.config.source_of(table).clone() };
        let mut ingest =
            Ingest::new(&self.config, &source, vec![(&as_export, typed.commit("WRITE"))], self.show_progress);
        ingest.read_exports();
        // The usual way out of a clash of types would hide the very difference that was found.
        ingest.commit(Ok(())).0.remove(0).map_err(|error| match error.next_step() {
            Some(step) if step.contains("silt rebuild") => {
                error.hint("give the column the export's type in `types`, with a unit if the feed counts, as in \"timestamp(ms)\", then run `silt rebuild`")
            }
            _ => error,
        })
    }
}

fn verdict(report: &TableReport, standard: &str, hint: &str) -> Result<()> {
    let found = report.differences.iter().flat_map(|(layer, differences)| {
        differences.iter().map(move |difference| {
            format!("\n  {layer}: {} {}, such as key {}", difference.keys, difference.kind, difference.example)
        })
    });
    match found.collect::<String>() {
        found if found.is_empty() => Ok(()),
        found => Err(Error::stopped(format!("the table differs from {standard}{found}")).hint(hint)),
    }
}
