//! Checking the tables against a replay of raw in plain SQL, or against an export of the source.

use std::sync::Arc;

use super::{Project, Report, TableReport, derived_layers};
use crate::config::TableConfig;
use crate::ingest::comparable::Comparable;
use crate::lake::store::{Local, wait};
use crate::lake::{self, Lake, Layer};
use crate::merge::{Applied, Shape};
use crate::query::Means;
use crate::query::verify::{self, ColumnDifference, Difference, Mismatch};
use crate::raw::{RawState, Settings};
use crate::source::live;
use crate::{Error, Result};

const SHOWN_CHARS_MAX: usize = 60;

impl Project {
    /// Checks each table's files, recomputes it from raw and compares. A table that differs fails.
    pub fn verify(&self) -> Report {
        self.for_each_table(|_, table, report, _| {
            // A current table may share a file with raw, and then a replay has the same damage.
            for &layer in [Layer::Raw].iter().chain(derived_layers(table)) {
                lake::retry(|| self.lake.open(layer, &table.name).and_then(|own| own.check_for_damage(&own.files())))?;
            }
            for &layer in derived_layers(table) {
                let mut differences = lake::retry(|| self.verify_layer(table, layer))?;
                hide(&mut differences, |name| table.hides(name));
                report.differences.insert(layer.name(), differences);
            }
            verdict(report, "a replay of raw", &format!("run `silt rebuild --table {}`", table.name))
        })
    }

    fn verify_layer(&self, table: &TableConfig, layer: Layer) -> Result<Vec<Difference>> {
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
        let export = super::export_path(export)?;
        Ok(self.for_each_table(|_, table, report, _| {
            let current = self.lake.open(Layer::Current, &table.name)?;
            if !current.exists() {
                return Err(Error::stopped("the table has no rows yet").hint("run `silt sync`"));
            }
            // Under a mask that has not been applied yet, the table's values would be shown in clear.
            let (raw, source) = (self.lake.open(Layer::Raw, &table.name)?, self.config.source_of(table));
            self.check_raw_is_there(table, &raw)?;
            Settings::of_raw(table, source)?.check_against(&RawState::of(&raw)?.settings, &table.name)?;
            let (folder, key) = (tempfile::tempdir()?, Applied::of(&current)?.key);
            let scratch = Lake::new(Arc::new(Local::new(folder.path().to_owned()))).open(Layer::Raw, &table.name)?;
            let rows = Comparable::read(&export, &self.config, table, current.schema(), &key, &scratch)?;
            let (schema, means) = (current.schema().clone(), Means { cluster: None, ..self.means() });
            let mut differences = wait(async move { verify::against_export(&rows, &current, &key, means).await })??;
            // A column that only the export has may be a hidden one under another name.
            hide(&mut differences, |name| {
                table.hides(name) || (table.hides_columns() && schema.fields().find(name).is_none())
            });
            report.differences.insert(Layer::Current.name(), differences);
            // A URL may hold a password.
            let (standard, from) = match live::names_table(&export) {
                true => ("its source", ""),
                false => (export.as_str(), " --from EXPORT"),
            };
            let hint = format!(
                "if a whole column differs, set its type or unit in `types` and run `silt rebuild`; \
                 otherwise, if the source was at rest, run `silt resync --table {}{from}`",
                table.name
            );
            verdict(report, standard, &hint)
        }))
    }
}

fn hide(differences: &mut [Difference], is_hidden: impl Fn(&str) -> bool) {
    let columns = differences.iter_mut().flat_map(|difference| &mut difference.columns);
    columns.filter(|column| is_hidden(&column.column)).for_each(|column| column.examples.clear());
}

fn verdict(report: &TableReport, standard: &str, hint: &str) -> Result<()> {
    let mut lines = Vec::new();
    for (layer, differences) in &report.differences {
        for Difference { keys, kind, example, columns } in differences {
            lines.push(format!("  {layer}: {keys} {kind}, such as key {example}"));
            for ColumnDifference { column, rows, examples } in columns {
                let (noun, hidden) = (
                    if *rows == 1 { "row" } else { "rows" },
                    if examples.is_empty() { " (values hidden)" } else { "" },
                );
                lines.push(format!("    `{column}` in {rows} {noun}{hidden}"));
                lines.extend(examples.iter().map(describe));
            }
        }
    }
    match lines.is_empty() {
        true => Ok(()),
        false => Err(Error::stopped(format!("the table differs from {standard}\n{}", lines.join("\n"))).hint(hint)),
    }
}

/// Long values are cut down to the place where they first differ.
fn describe(Mismatch { key, stored, expected }: &Mismatch) -> String {
    let pairs = stored.iter().zip(expected).flat_map(|(stored, expected)| stored.chars().zip(expected.chars()));
    let alike = pairs.take_while(|(stored, expected)| stored == expected).count();
    let show = |value: &Option<String>| {
        let Some(value) = value else { return "null".to_owned() };
        let length = value.chars().count();
        let start = if length > SHOWN_CHARS_MAX { alike.saturating_sub(SHOWN_CHARS_MAX / 2) } else { 0 };
        let part: String = value.chars().skip(start).take(SHOWN_CHARS_MAX).collect();
        let dots = |is_cut| if is_cut { "..." } else { "" };
        format!("{}{part:?}{}", dots(start > 0), dots(start + SHOWN_CHARS_MAX < length))
    };
    format!("      key {key} has {}, and should have {}", show(stored), show(expected))
}
