//! Trying quarantined records again.

use crate::ingest::quarantine;
use crate::{Project, Report, lake};

impl Project {
    /// Appends the quarantined records that can now be read to the raw tables. The others stay in quarantine.
    pub fn retry_rejected(&self) -> Report {
        self.report(|report| {
            for source in self.config.sources.values() {
                let first = report.tables.len();
                self.ingest_with(source, &|ingest, _| ingest.read_rejected(&self.lake), report);
                let names: Vec<&str> = report.tables[first..].iter().map(|table| table.table.as_str()).collect();
                if !names.is_empty() {
                    let settled = lake::retry(|| quarantine::settle(&self.lake, &source.name, &names));
                    report.tables[first].note(settled);
                }
            }
        })
    }
}
