//! Bringing one source's tables forward, batch by batch, and finding its new ones.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::reading::{Batch, Input, Read, Reading};
use super::recording::Recording;
use super::sync::{Finished, Ongoing};
use super::{Project, Report, TableReport, search_name};
use crate::config::{FormatName, SourceConfig};
use crate::ingest::Search;
use crate::manifest::{self, Manifest, Marker, Progress, Step};
use crate::merge::Mode;
use crate::source::Bookmark;
use crate::{Error, Result};

pub struct Following<'a> {
    pub project: &'a Project,
    pub source: &'a SourceConfig,
    /// [`Step::Sync`] or [`Step::Ingest`].
    pub step: Step,
    /// What reads the input, if that is not the source's own.
    pub read: Option<Read<'a>>,
    /// Whether to look for new tables.
    pub searches: bool,
}

impl Following<'_> {
    pub fn run(&self, report: &mut Report) {
        let chosen = |project: &Project| -> BTreeSet<String> {
            project.tables_of(self.source).map(|table| table.name.clone()).collect()
        };
        if chosen(self.project).is_empty() && self.source.tables.is_none() {
            return;
        }
        let mut manifest = match Manifest::load(&self.project.lake, &self.source.name) {
            Ok(manifest) => manifest,
            Err(error) => return self.fail(chosen(self.project), &error, report),
        };
        let mut project = self.project.with_found_in(&manifest, self.source);
        let (mut wanted, mut searches, listing) = (chosen(&project), self.searches, Mutex::new(None));
        while searches || !wanted.is_empty() {
            let started_ms = project.lake.now_ms();
            let marker = self.read.is_none().then(|| self.project.mark(self.source, self.step, started_ms)).flatten();
            let input = self.read.map_or(Input::Source(&listing), Input::Other);
            let search_from = searches.then(|| manifest.finder_bookmark(&project.config, self.source));
            let tables = project.config.tables_of(self.source).filter(|table| wanted.contains(&table.name)).collect();
            let before = manifest.clone();
            let reading = Reading { project: &project, source: self.source, manifest: &before, input };
            let Batch { tables, search, has_more } = reading.batch(tables, search_from.as_ref(), report);
            let finished = self.finish(&project, &before, tables, report);
            let search = search.zip(search_from);
            let recorded = self.record(&project, &mut manifest, &finished, search.as_ref(), started_ms);
            marker.filter(|_| recorded.is_ok()).into_iter().for_each(Marker::remove);

            let going = finished.iter().filter(|table| has_more && table.report.error.is_none());
            let is_new = |name: &&String| !project.config.tables.contains_key(*name);
            let next = project.with_found_in(&manifest, self.source);
            wanted =
                going.map(|table| &table.table.name).chain(next.config.tables.keys().filter(is_new)).cloned().collect();
            let has_failures = finished.iter().any(|table| table.report.error.is_some());
            finished.into_iter().for_each(|table| report.add(table.report));
            let (has_found, failure) = search.map_or((false, None), |(own, _)| (!own.origins.is_empty(), own.failure));
            searches &= has_more && failure.is_none();
            if let Some(error) = failure.filter(|_| !has_failures && wanted.is_empty()) {
                self.fail(BTreeSet::new(), &error, report);
            }
            match recorded {
                Err(error) if has_more || has_found => return self.fail(wanted, &error, report),
                recorded => super::upkeep::note_untidy(recorded, report),
            }
            project = next;
        }
        if self.searches {
            let clashes = manifest.clashes(&project.config, self.source);
            clashes.into_iter().for_each(|(origin, error)| report.add(TableReport::failed(&origin, error)));
        }
        if self.step == Step::Sync {
            super::upkeep::note_untidy(project.tidy_ledger_if_due(self.source, &mut manifest), report);
        }
    }

    /// With no table to report it, a failure goes under the name of the search.
    fn fail(&self, mut tables: BTreeSet<String>, error: &Error, report: &mut Report) {
        tables.extend(tables.is_empty().then(|| search_name(self.source)));
        tables.iter().for_each(|table| report.add(TableReport::failed(table, error.clone())));
    }

    fn finish<'a>(
        &'a self,
        project: &'a Project,
        manifest: &'a Manifest,
        tables: Vec<Ongoing<'a>>,
        report: &mut Report,
    ) -> Vec<Finished<'a>> {
        for ongoing in tables.iter().filter(|ongoing| ongoing.lacks_key()) {
            let name = &ongoing.table.name;
            report.note(format!("{name} has no known key, so only raw.{name} is kept: set `key` in [tables.{name}]"));
        }
        if self.step == Step::Ingest {
            return tables.into_iter().map(Ongoing::finish).collect();
        }
        let tables = tables.into_iter().map(|ongoing| project.copy_if_needed(ongoing, manifest, report)).collect();
        project.merge_all(tables, Mode::Incremental, true)
    }

    /// The search comes with the bookmark that it started from.
    fn record(
        &self,
        project: &Project,
        manifest: &mut Manifest,
        finished: &[Finished<'_>],
        search: Option<&(Search, Bookmark)>,
        started_ms: i64,
    ) -> Result<()> {
        let (source, lake, entries) = (self.source, &project.lake, manifest.tables.clone());
        let recording =
            Recording { source, step: self.step, is_routine: self.read.is_none(), started_ms, entries: &entries };
        // Another source may have found a table of the same name.
        let has_found = search.is_some_and(|(search, _)| !search.origins.is_empty());
        let all = has_found.then(|| manifest::with_all_found(&project.config, lake)).transpose()?;
        manifest.update(lake, |manifest| {
            manifest.tidied_ms.get_or_insert(started_ms);
            finished.iter().for_each(|table| recording.apply(manifest, table));
            if let Some((Search { bookmark, origins, failure }, start)) = search {
                // A wal2json change takes its position from a line that may lie before the search's start.
                let start = if source.format == FormatName::Wal2json { &Bookmark::default() } else { start };
                let start = Progress::new(manifest.keep_bookmark(start), &lake.no_table());
                let (config, end) = (all.as_deref().unwrap_or(&project.config), failure.is_none().then_some(bookmark));
                manifest.record_search(config, source, origins, start, end);
            }
        })
    }
}
