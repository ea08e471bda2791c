//! Bringing a table back in line with its source by a fresh full copy, and saying when one is needed.

use std::sync::Arc;

use arrow::array::AsArray;

use super::following::Following;
use super::reading::{Input, Reading};
use super::sync::Ongoing;
use super::{Project, Report, TableReport};
use crate::change::columns::{DELETED, POSITION, SOURCE_TABLE};
use crate::config::live::OnGap;
use crate::config::{Config, FormatName, MaxDeletes, OnError, Origins, SourceConfig, TableConfig};
use crate::ingest::Ingest;
use crate::lake::{DataFile, Layer, Table};
use crate::manifest::{Manifest, Step};
use crate::merge::{Applied, Mode};
use crate::raw::column_log::{Amend, Amendment, OldValue};
use crate::raw::source_table::{Names, in_source_table};
use crate::raw::{self, Floor, RawState};
use crate::source::live;
use crate::{Error, Result};

impl Project {
    /// Lets full copies delete any number of rows, whatever `max_deletes` says.
    pub fn accepting_deletes(mut self, accept: bool) -> Self {
        if accept {
            let Config { tables, defaults, .. } = Arc::make_mut(&mut self.config);
            tables.values_mut().chain([defaults]).for_each(|table| table.max_deletes = MaxDeletes::ANY);
        }
        self
    }

    /// Takes a fresh copy of one table, from an export or else from its live source. The copy outranks every event
    /// up to the highest that the source had to give, and deletes the keys that it lacks. History is kept.
    pub fn resync(&self, export: Option<&str>) -> Result<Report> {
        let [table] = self.tables()[..] else {
            return Err(Error::config("a copy is of one table").hint("name it with `--table`"));
        };
        let source = self.config.source_of(table);
        let copy = export.map(super::export_path).transpose()?.or_else(|| live::copy_of(&self.config, source, table));
        let copy = copy.or_else(|| {
            source.path.clone().filter(|path| {
                crate::source::is_delta_table(path, &self.config) && source.format == FormatName::DeltaCdf
            })
        });
        let copy = copy.ok_or_else(|| {
            Error::config(format!("`{}` has no live table to copy", table.name))
                .hint("name a full export with `--from`")
        })?;
        Ok(self.report(|report| {
            let started_ms = self.lake.now_ms();
            let manifest = self.catch_up(table, report).and_then(|()| Manifest::load(&self.lake, &source.name));
            let copied =
                manifest.as_ref().map_err(Error::clone).and_then(|own| self.take_copy(table, &copy, own, report));
            let ongoing = copied.unwrap_or_else(|error| Ongoing::failed(table, error));
            self.conclude(
                source,
                Step::Sync,
                started_ms,
                self.merge_all(vec![ongoing], Mode::Incremental, true),
                report,
            );
            self.keep_up_rejected(report);
        }))
    }

    /// Reads all that the source has logged, so that the copy can outrank it. A gap or a bad record no longer matters.
    fn catch_up(&self, table: &TableConfig, report: &mut Report) -> Result<()> {
        let own = self.config.source_of(table);
        let source = SourceConfig { on_gap: OnGap::Resync, on_error: OnError::Quarantine, ..own.clone() };
        // A log that has started again is only noticed by the first pass, and read by the second.
        let passes = if own.has_whole_files() { 0 } else { 1 + usize::from(own.url.is_some()) };
        for _ in 0..passes {
            Following { project: self, source: &source, step: Step::Ingest, read: None, searches: false }.run(report);
            report.tables.drain(..).find_map(|table| table.error).map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    fn take_copy<'a>(
        &'a self,
        table: &'a TableConfig,
        copy: &str,
        manifest: &Manifest,
        report: &mut Report,
    ) -> Result<Ongoing<'a>> {
        let (source, open) = (self.config.source_of(table), |layer| self.lake.open(layer, &table.name));
        let floor = Floor::of(&open(Layer::Raw)?, table.origins(), live_rows(&open(Layer::Current)?)?)?;
        live::await_writers(&self.config, source)?;
        let read = |ingest: &mut Ingest<'_>| ingest.read_copy(copy, floor.clone());
        let reading = Reading { project: self, source, manifest, input: Input::Other(&read) };
        let copied = reading.batch(vec![table], None, report).tables.pop();
        let Ongoing { report, raw, reached, .. } = copied.ok_or_else(|| Error::storage("the copy was not taken"))?;
        Ok(Ongoing { table, report, raw, reached })
    }

    /// Copies a table afresh if its live source has changed in a way that no event shows.
    pub(super) fn copy_if_needed<'a>(
        &'a self,
        ingested: Ongoing<'a>,
        manifest: &Manifest,
        report: &mut Report,
    ) -> Ongoing<'a> {
        let table = ingested.table;
        let reason = ingested.raw().and_then(|raw| RawState::of(raw).ok()?.needs_copy);
        let Some((reason, copy)) = reason.zip(live::copy_of(&self.config, self.config.source_of(table), table)) else {
            return ingested;
        };
        report.notes.push(format!("{} was copied afresh, as {reason}", table.name));
        let mut copied =
            self.take_copy(table, &copy, manifest, report).unwrap_or_else(|error| Ongoing::failed(table, error));
        // A copy moves no bookmark, and the manifest has not heard of this batch yet.
        copied.reached = copied.reached.and(ingested.reached);
        let TableReport { read, mut schema_changes, .. } = ingested.report;
        schema_changes.append(&mut copied.report.schema_changes);
        (copied.report.read, copied.report.schema_changes) =
            (read.zip(copied.report.read).map(|(a, b)| a + b), schema_changes);
        copied
    }
}

/// Fails if the source has values that no event has given the current table.
pub(super) fn check_nothing_is_unknown(table: &TableConfig, raw: &Table, current: &Table) -> Result<()> {
    let state = RawState::of(raw)?;
    let hint =
        format!("run `silt resync --table {}`, with `--from` and a full export if the source is not live", table.name);
    if let Some(reason) = state.needs_copy {
        return Err(Error::stopped(format!("the table may differ from its source, as {reason}")).hint(hint));
    }
    let is_shown =
        |column: &String| raw::source_fields(current.schema()).any(|field| table.column_id(field.name()) == *column);
    for (name, own) in state.sources.iter() {
        for amendment in own.columns.amendments() {
            let (Amendment { below, column, change }, reach) = (&amendment, state.sources.reach_of(name, &amendment));
            let is_unknown = *change == Amend::Fill(OldValue::Unknown) && is_shown(column);
            if is_unknown && has_row_below(table, current, below, |source_table| reach.has(source_table))? {
                let error = Error::stopped(format!(
                    "the source gave the rows that are older than `{column}` a value in it, and no event says which"
                ));
                return Err(in_source_table(error, name)
                    .hint(hint + "; if it is an older column under a new name, set `rename` and run `silt rebuild`"));
            }
        }
    }
    if table.origins() == Origins::Partitions
        && current.files().iter().any(|file| file.stats().nulls(SOURCE_TABLE) != Some(0))
        && let Some((cut, _)) = Applied::of(current)?.marks.last_cut
        && has_row_below(table, current, &cut, str::is_empty)?
    {
        return Err(Error::stopped(format!(
            "a source table was emptied or copied again, and an export's rows have no `{SOURCE_TABLE}` to say if they were in it"
        ))
        .hint(hint));
    }
    Ok(())
}

/// Only rows whose `_source_table` is `wanted` count.
fn has_row_below(table: &TableConfig, current: &Table, floor: &str, wanted: impl Fn(&str) -> bool) -> Result<bool> {
    let files = current.files_where(|file| file.stats().min(POSITION).and_then(|min| min.as_str()) < Some(floor));
    let are_named = table.origins().are_several();
    Ok(rows_in(current, &files, are_named, |position, name| position < floor && wanted(name))? > 0)
}

fn live_rows(current: &Table) -> Result<u64> {
    match current.schema().fields().find(DELETED) {
        Some(_) => rows_in(current, &current.files(), false, |_, _| true),
        None => current.live_rows(),
    }
}

/// How many rows have a position and a source table that are wanted, and are not soft-deleted.
fn rows_in(
    current: &Table,
    files: &[Arc<DataFile>],
    are_named: bool,
    wanted: impl Fn(&str, &str) -> bool,
) -> Result<u64> {
    let (schema, mut count) = (raw::schema_of(&[POSITION, DELETED, SOURCE_TABLE][..2 + usize::from(are_named)]), 0);
    for fragment in current.fragments(files)? {
        let rows = fragment.read(&schema)?;
        let (positions, names) = (rows.column(0).as_string::<i32>(), Names::of(&rows));
        let live = rows.column(1).as_boolean().iter().enumerate().filter(|(_, deleted)| *deleted != Some(true));
        count += live.filter(|&(row, _)| wanted(positions.value(row), names.get(row))).count() as u64;
    }
    Ok(count)
}
