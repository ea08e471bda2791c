//! Trying quarantined records again, and giving them up.

use crate::config::SourceConfig;
use crate::ingest::Ingest;
use crate::ingest::quarantine::{self, Rejects};
use crate::job::following::Following;
use crate::lake::Layer;
use crate::manifest::Step;
use crate::{Error, Project, Report, Result, TableReport, lake};

impl Project {
    /// Appends the quarantined records that can now be read to the raw tables. The others stay in quarantine.
    pub fn retry_rejected(&self) -> Report {
        self.report_on_all(|project, report| {
            project.config.sources.values().for_each(|source| project.retry_source(source, report))
        })
    }

    pub(in crate::job) fn retry_source(&self, source: &SourceConfig, report: &mut Report) {
        let read = |ingest: &mut Ingest<'_>| ingest.read_rejected();
        Following { project: self, source, step: Step::Ingest, read: Some(&read), searches: false }.run(report);
        let names: Vec<&str> = self.tables_of(source).map(|table| table.name.as_str()).collect();
        if let Some(first) = names.first()
            && let Err(error) = lake::retry(|| quarantine::settle(&self.lake, &source.name, &names))
        {
            report.add(TableReport::failed(first, error));
        }
    }

    /// Takes records out of quarantine for good. It fails if `chosen` names records and none is there.
    pub fn dismiss_rejected(&self, chosen: &Rejects) -> Result<Report> {
        let report = self.for_each_table(|_, table, _, notes| {
            let rejected = || self.lake.open(Layer::Rejected, &table.source);
            let count = lake::retry(|| quarantine::dismiss(&rejected()?, &table.name, chosen))?;
            notes.extend((count > 0).then(|| format!("{}: {count} bad records dismissed", table.name)));
            Ok(())
        });
        let found_none = report.notes.is_empty() && report.tables.iter().all(|table| table.error.is_none());
        match found_none && !(chosen.ids.is_empty() && chosen.inputs.is_empty()) {
            true => Err(Error::input("no bad record of these tables has that id or input")
                .hint("list them with `SELECT id, input, line, tables FROM rejected.<source>`")),
            false => Ok(report),
        }
    }
}
