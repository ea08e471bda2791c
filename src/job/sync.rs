//! The main job: ingest, merge, and the upkeep that is due.

use std::io::Read;
use std::sync::Arc;

use arrow::array::RecordBatch;

use super::following::Following;
use super::recording::Recording;
use super::upkeep::{Upkeep, note_untidy};
use super::{Project, Report, TableReport};
use crate::config::{SourceConfig, TableConfig};
use crate::ingest::{Ingest, Outcome, Reached};
use crate::lake::store::Scratch;
use crate::lake::{Lake, Table};
use crate::manifest::{Manifest, Marker, Progress, Routing, Run, Step};
use crate::merge::Mode;
use crate::raw::drift;
use crate::source::{Bookmark, Single};
use crate::{Error, Result};

/// A table between the steps of a run.
pub(super) struct Ongoing<'a> {
    pub table: &'a TableConfig,
    pub report: TableReport,
    pub raw: Option<Upkeep>,
    pub reached: Option<Standing>,
}

/// A table at the end of a run.
pub(super) struct Finished<'a> {
    pub table: &'a TableConfig,
    pub report: TableReport,
    pub reached: Option<Standing>,
    /// As [`Entry::versions`](crate::manifest::Entry::versions).
    pub versions: Vec<u64>,
}

/// Where an ingest has left a table.
#[derive(Clone)]
pub(super) struct Standing {
    pub bookmark: Bookmark,
    pub progress: Progress,
    pub routing: Routing,
    pub was_closed: bool,
    /// It has read only the files before one that it failed in.
    pub was_stopped: bool,
    is_new: bool,
    is_upkeep_due: bool,
}

impl Project {
    /// Appends new input to the raw tables, applies it, and does any upkeep that is due.
    pub fn sync(&self) -> Report {
        self.follow_sources(Step::Sync)
    }

    /// Appends new input to the raw tables.
    pub fn ingest(&self) -> Report {
        self.follow_sources(Step::Ingest)
    }

    fn follow_sources(&self, step: Step) -> Report {
        self.report(|report| {
            for source in self.config.sources.values() {
                Following { project: self, source, step, read: None, searches: self.searches(source) }.run(report);
            }
            self.keep_up_rejected(report);
        })
    }

    /// Appends a stream to the raw tables of one source. It is new input whatever it holds.
    pub fn ingest_stream(&self, source: &str, name: &str, mut stream: impl Read) -> Result<Report> {
        let source = self.config.source(source)?;
        // An unnamed file, so that values which are to be masked cannot be left behind.
        let mut copy = tempfile::tempfile()?;
        std::io::copy(&mut stream, &mut copy).map_err(|error| Error::from(error).at(name))?;
        let read =
            |ingest: &mut Ingest<'_>| ingest.read_for_all(&mut Single::spooled(name, &copy, &ingest.reading()?)?);
        Ok(self.follow_handed_over(source, Step::Ingest, &read))
    }

    /// Appends Arrow batches to the raw tables of one source, as if they were a Parquet file, and applies them.
    pub fn sync_batches(&self, source: &str, batches: &[RecordBatch]) -> Result<Report> {
        let read = |ingest: &mut Ingest<'_>| {
            ingest.read_for_all(&mut Single::batches("batches", batches.to_vec(), &ingest.reading()?))
        };
        Ok(self.follow_handed_over(self.config.source(source)?, Step::Sync, &read))
    }

    fn follow_handed_over(&self, source: &SourceConfig, step: Step, read: super::reading::Read<'_>) -> Report {
        self.report(|report| {
            Following { project: self, source, step, read: Some(read), searches: self.searches(source) }.run(report);
            self.keep_up_rejected(report);
        })
    }

    /// Applies the raw events that the current and history tables lack. Unlike a sync, it opens every table.
    pub fn merge(&self) -> Report {
        self.report_on_all(|project, report| {
            for source in project.config.sources.values() {
                let started_ms = project.lake.now_ms();
                let marker = project.mark(source, Step::Merge, started_ms);
                let waiting = project.tables_of(source).map(Ongoing::waiting).collect();
                project.conclude(
                    source,
                    Step::Merge,
                    started_ms,
                    project.merge_all(waiting, Mode::Incremental, false),
                    report,
                );
                marker.into_iter().for_each(Marker::remove);
            }
        })
    }

    /// Counts what [`Self::merge`] would do, and writes nothing to the warehouse.
    pub fn dry_run(&self) -> Result<Report> {
        let lake = Lake { store: Arc::new(Scratch::over(self.lake.store.clone())?), ..self.lake.clone() };
        Ok(Self { lake, ..self.clone() }.with_cluster(None).report_on_all(|project, report| {
            let waiting = project.tables().into_iter().map(Ongoing::waiting).collect();
            project.merge_all(waiting, Mode::DryRun, false).into_iter().for_each(|table| report.add(table.report));
        }))
    }

    /// Leaves word that a run is under way.
    pub(super) fn mark(&self, source: &SourceConfig, step: Step, started_ms: i64) -> Option<Marker> {
        Run { step, started_ms, tables: self.selected.clone() }.mark(&self.lake, &source.name)
    }

    /// Records and reports what a job has done to some of a source's tables.
    pub(super) fn conclude(
        &self,
        source: &SourceConfig,
        step: Step,
        started_ms: i64,
        finished: Vec<Finished<'_>>,
        report: &mut Report,
    ) {
        let record = |mut manifest: Manifest| {
            let entries = manifest.tables.clone();
            let recording = Recording { source, step, is_routine: true, started_ms, entries: &entries };
            manifest.update(&self.lake, |manifest| finished.iter().for_each(|table| recording.apply(manifest, table)))
        };
        let recorded =
            if finished.is_empty() { Ok(()) } else { Manifest::load(&self.lake, &source.name).and_then(record) };
        finished.into_iter().for_each(|table| report.add(table.report));
        note_untidy(recorded, report);
    }
}

impl<'a> Ongoing<'a> {
    fn waiting(table: &'a TableConfig) -> Self {
        Self { table, report: TableReport::new(&table.name), raw: None, reached: None }
    }

    pub fn failed(table: &'a TableConfig, error: Error) -> Self {
        Self { report: TableReport::failed(&table.name, error), ..Self::waiting(table) }
    }

    pub fn after(Outcome { table, result, known_drift, .. }: Outcome<'a>, is_upkeep_due: bool) -> Self {
        let Reached { bookmark, progress, routing, ingested } = match result {
            Ok(reached) => reached,
            Err(error) => return Self::failed(table, error),
        };
        let mut report = TableReport::new(&table.name);
        report.read = Some(ingested.as_ref().map_or(0, |ingested| ingested.events));
        if let Some((ingested, known)) = ingested.as_ref().zip(known_drift) {
            report.schema_changes = report.note(drift::after(&ingested.raw, known)).unwrap_or_default();
        }
        let (was_closed, is_new) = (ingested.is_none(), ingested.as_ref().is_some_and(|ingested| ingested.is_new));
        let reached = Standing { bookmark, progress, routing, was_closed, was_stopped: false, is_new, is_upkeep_due };
        let raw = ingested.map(|ingested| Upkeep::new(ingested.raw, is_upkeep_due && !is_new));
        Self { table, report, raw, reached: Some(reached) }
    }

    /// Adds why the ingest went no further.
    pub fn stop(&mut self, error: Error) {
        self.report.error = Some(error);
        self.reached.iter_mut().for_each(|reached| reached.was_stopped = true);
    }

    /// Raw as the run's ingest left it, unless that failed or never opened it.
    pub fn raw(&self) -> Option<&Table> {
        self.raw.as_ref().map(|raw| &raw.table)
    }

    pub fn was_closed(&self) -> bool {
        self.reached.as_ref().is_some_and(|reached| reached.was_closed)
    }

    /// Whether it has just been given events that it cannot merge.
    pub fn lacks_key(&self) -> bool {
        self.report.read > Some(0) && self.reached.as_ref().is_some_and(|reached| reached.routing.key.is_none())
    }

    /// Ends a run that merges nothing.
    pub fn finish(self) -> Finished<'a> {
        let Self { table, mut report, mut raw, reached } = self;
        report.note(raw.as_mut().map_or(Ok(()), Upkeep::checkpoint_if_due));
        Finished { table, report, reached, versions: raw.iter().map(|raw| raw.table.next_version()).collect() }
    }
}

impl Standing {
    /// Whether the table needs no daily upkeep after this step.
    pub fn is_kept_up(&self, step: Step) -> bool {
        self.is_new || (self.is_upkeep_due && step == Step::Sync)
    }
}
