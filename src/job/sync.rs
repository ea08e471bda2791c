//! The main job: ingest, merge, and the upkeep that is due.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use arrow::array::RecordBatch;
use rayon::prelude::*;

use super::operations::failures::Step;
use super::upkeep::Upkeep;
use super::{Project, Report, TableReport};
use crate::config::{SourceConfig, TableConfig};
use crate::ingest::Ingest;
use crate::lake::store::Scratch;
use crate::lake::{self, Lake, Layer, Table};
use crate::merge::Mode;
use crate::raw::drift;
use crate::source::Single;
use crate::{Error, ErrorKind, Result};

type ReadInput<'a> = &'a (dyn Fn(&mut Ingest<'_>, usize) -> Result<()> + Sync);

/// A table between the steps of a run.
pub(super) struct Ongoing<'a> {
    pub table: &'a TableConfig,
    pub report: TableReport,
    pub raw: Option<Upkeep>,
}

impl Project {
    /// Appends new input to the raw tables, applies it, and does any upkeep that is due.
    pub fn sync(&self) -> Report {
        self.report(|report| {
            let ingested = self.ingest_sources(report);
            let ingested = ingested.into_iter().map(|ongoing| self.copy_if_needed(ongoing, report)).collect();
            report.tables = self.merge_all(ingested, Mode::Incremental, true);
            self.conclude(Step::Sync, report);
        })
    }

    /// Appends new input to the raw tables.
    pub fn ingest(&self) -> Report {
        self.report(|report| {
            report.tables = self.ingest_sources(report).into_iter().map(Ongoing::finish).collect();
            self.conclude(Step::Ingest, report);
        })
    }

    /// Appends a stream to the raw tables of one source. It is new input whatever it holds.
    pub fn ingest_stream(&self, source: &str, name: &str, mut stream: impl Read) -> Result<Report> {
        let source = self.config.source(source)?;
        // An unnamed file, so that values which are to be masked cannot be left behind.
        let mut copy = tempfile::tempfile()?;
        std::io::copy(&mut stream, &mut copy).map_err(|error| Error::from(error).at(name))?;
        let read = |ingest: &mut Ingest<'_>, tables| {
            ingest.read(&mut Single::spooled(name, &copy, &ingest.reading()?, tables)?)
        };
        Ok(self.report(|report| {
            self.ingest_with(source, &read, report);
            self.keep_up_rejected(report);
        }))
    }

    /// Appends what `read` reads to the raw tables of one source.
    pub(super) fn ingest_with(&self, source: &SourceConfig, read: ReadInput<'_>, report: &mut Report) {
        let ingested = self.ingest_source(source, read, report);
        report.tables.extend(ingested.into_iter().map(Ongoing::finish));
    }

    /// Appends Arrow batches to the raw tables of one source, as if they were a Parquet file, and applies them.
    pub fn sync_batches(&self, source: &str, batches: &[RecordBatch]) -> Result<Report> {
        let source = self.config.source(source)?;
        let read = |ingest: &mut Ingest<'_>, tables| {
            ingest.read(&mut Single::batches("batches", batches.to_vec(), &ingest.reading()?, tables))
        };
        Ok(self.report(|report| {
            let ingested = self.ingest_source(source, &read, report);
            report.tables = self.merge_all(ingested, Mode::Incremental, true);
            self.keep_up_rejected(report);
        }))
    }

    /// Applies the raw events that the current and history tables lack.
    pub fn merge(&self) -> Report {
        let mut report = self.merge_only(Mode::Incremental);
        self.conclude(Step::Merge, &mut report);
        report
    }

    /// Counts what [`Self::merge`] would do, and writes nothing to the warehouse.
    pub fn dry_run(&self) -> Result<Report> {
        let lake = Lake { store: Arc::new(Scratch::over(self.lake.store.clone())?), ..self.lake.clone() };
        Ok(Self { lake, ..self.clone() }.with_cluster(None).merge_only(Mode::DryRun))
    }

    fn merge_only(&self, mode: Mode) -> Report {
        let waiting = |table| Ongoing { table, report: TableReport::new(&table.name), raw: None };
        self.report(|report| {
            report.tables = self.merge_all(self.tables().into_iter().map(waiting).collect(), mode, false)
        })
    }

    fn ingest_sources(&self, report: &mut Report) -> Vec<Ongoing<'_>> {
        self.config
            .sources
            .values()
            .flat_map(|source| self.ingest_source(source, &|ingest, _| ingest.read_source(), report))
            .collect()
    }

    pub(super) fn ingest_source(
        &self,
        source: &SourceConfig,
        read: ReadInput<'_>,
        report: &mut Report,
    ) -> Vec<Ongoing<'_>> {
        let tables = self.tables().into_iter().filter(|table| table.source == source.name).collect();
        self.ingest_tables(tables, source, read, report)
    }

    /// A table whose commit loses a race reads its input again, from the winner's bookmark.
    pub(super) fn ingest_tables<'a>(
        &self,
        mut waiting: Vec<&'a TableConfig>,
        source: &SourceConfig,
        read: ReadInput<'_>,
        report: &mut Report,
    ) -> Vec<Ongoing<'a>> {
        let (mut done, mut known_drift) = (BTreeMap::new(), BTreeMap::new());
        let _ = lake::retry(|| {
            if waiting.is_empty() {
                return Ok(());
            }
            let raws: Vec<_> =
                waiting.par_iter().map(|&table| (table, self.lake.open(Layer::Raw, &table.name))).collect();
            let vacuums_due: Vec<bool> =
                raws.iter().map(|(_, raw)| raw.as_ref().is_ok_and(Table::last_changed_before_today)).collect();
            for (table, raw) in raws.iter().filter_map(|(table, raw)| Some((*table, raw.as_ref().ok()?))) {
                known_drift.entry(&table.name).or_insert_with(|| drift::count(raw).unwrap_or_default());
            }
            let mut ingest = Ingest::new(&self.config, source, raws, self.show_progress);
            let ended = read(&mut ingest, waiting.len());
            let (results, summary) = ingest.commit(ended);
            let mut lost = Ok(());
            for ((table, result), vacuum_due) in std::mem::take(&mut waiting).into_iter().zip(results).zip(vacuums_due)
            {
                if let Some(error) = result
                    .as_ref()
                    .err()
                    .filter(|error| matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Missing))
                {
                    waiting.push(table);
                    lost = Err(error.clone());
                }
                let mut outcome = TableReport::new(&table.name);
                let ingested = outcome.note(result);
                outcome.read = ingested.as_ref().map(|ingested| ingested.events);
                if let Some((ingested, &known)) = ingested.as_ref().zip(known_drift.get(&table.name)) {
                    outcome.schema_changes = outcome.note(drift::after(&ingested.raw, known)).unwrap_or_default();
                }
                done.insert(
                    &table.name,
                    Ongoing {
                        table,
                        report: outcome,
                        raw: ingested.map(|ingested| Upkeep::new(ingested.raw, vacuum_due)),
                    },
                );
            }
            if summary.rejected > 0 {
                *report.rejected.entry(source.name.clone()).or_default() += summary.rejected;
            }
            report.unrouted.extend(summary.unrouted);
            report
                .notes
                .extend(summary.notes.into_iter().filter(|note| !report.notes.contains(note)).collect::<Vec<_>>());
            lost
        });
        done.into_values().collect()
    }
}

impl<'a> Ongoing<'a> {
    pub fn failed(table: &'a TableConfig, error: Error) -> Self {
        Self { table, report: TableReport { error: Some(error), ..TableReport::new(&table.name) }, raw: None }
    }

    /// Raw as the run's ingest left it, unless that failed.
    pub fn raw(&self) -> Option<&Table> {
        self.raw.as_ref().map(|raw| &raw.table)
    }

    fn finish(mut self) -> TableReport {
        self.report.note(self.raw.as_mut().map_or(Ok(()), Upkeep::checkpoint_if_due));
        self.report
    }
}
