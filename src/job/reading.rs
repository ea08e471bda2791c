//! Reading one batch of a source into raw, until every table has committed it or has failed for good.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;

use super::sync::Ongoing;
use super::{Project, Report, derived_layers};
use crate::config::{SourceConfig, TableConfig};
use crate::ingest::{Ingest, Intake, Outcome, Search, Summary};
use crate::lake::{self, Layer, is_lost_race};
use crate::manifest::{Entry, Manifest, settings_digest};
use crate::source::{Batching, Bookmark, Listing, live};
use crate::{ErrorKind, Result};

pub type Read<'a> = &'a (dyn Fn(&mut Ingest<'_>) -> Result<()> + Sync);

/// Where a batch comes from.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    /// What is new in the source. It comes with a place to keep a long listing in.
    Source(&'a Mutex<Option<Listing>>),
    /// What a function reads, such as a stream, the rejected records or a copy. Every table is opened for it.
    Other(Read<'a>),
}

pub struct Reading<'a> {
    pub project: &'a Project,
    pub source: &'a SourceConfig,
    pub manifest: &'a Manifest,
    pub input: Input<'a>,
}

/// The tables after a batch has been read.
#[derive(Default)]
pub struct Batch<'a> {
    pub tables: Vec<Ongoing<'a>>,
    pub search: Option<Search>,
    pub has_more: bool,
}

impl<'a> Reading<'a> {
    /// With `search_from`, it also looks for new tables. A table that fails in one file keeps the files before it.
    pub fn batch(
        &self,
        tables: Vec<&'a TableConfig>,
        search_from: Option<&Bookmark>,
        report: &mut Report,
    ) -> Batch<'a> {
        let (mut outcomes, mut batch) = self.until_settled(tables, search_from, None, report);
        let mut by_file: BTreeMap<String, Vec<&TableConfig>> = BTreeMap::new();
        for Outcome { table, failed_in, result, .. } in outcomes.values() {
            let is_of_input =
                result.as_ref().is_err_and(|error| error.kind() != ErrorKind::Storage && !is_lost_race(error));
            failed_in
                .iter()
                .filter(|_| is_of_input)
                .for_each(|file| by_file.entry(file.clone()).or_default().push(table));
        }
        let mut stops = BTreeMap::new();
        for (file, tables) in by_file {
            let (again, _) = self.until_settled(tables, None, Some(&file), report);
            for (name, outcome) in again.into_iter().filter(|(_, outcome)| outcome.result.is_ok()) {
                stops.extend(outcomes.insert(name, outcome).and_then(|failed| Some((name, failed.result.err()?))));
            }
        }
        for (name, outcome) in outcomes {
            let mut ongoing = Ongoing::after(outcome, self.is_upkeep_due(self.manifest.tables.get(name)));
            stops.remove(name).into_iter().for_each(|error| ongoing.stop(error));
            batch.tables.push(ongoing);
        }
        batch
    }

    /// A table whose commit loses a race reads its input again, from the winner's bookmark.
    fn until_settled(
        &self,
        mut waiting: Vec<&'a TableConfig>,
        mut search_from: Option<&Bookmark>,
        stop_before: Option<&str>,
        report: &mut Report,
    ) -> (BTreeMap<&'a str, Outcome<'a>>, Batch<'a>) {
        let (mut outcomes, mut batch) = (BTreeMap::<&str, Outcome<'_>>::new(), Batch::default());
        let _ = lake::retry(|| {
            if waiting.is_empty() && search_from.is_none() {
                return Ok(());
            }
            let retried: BTreeSet<&str> = outcomes.keys().copied().collect();
            let intake = |table: &'a TableConfig| self.intake(table, retried.contains(table.name.as_str()));
            let intakes = std::mem::take(&mut waiting).into_par_iter().with_max_len(1).map(intake).collect();
            let (ended, mut summary) = self.read(intakes, search_from.cloned().map(Search::from), stop_before);
            let mut lost = None;
            if let Some(search) = summary.search.take() {
                lost = search.failure.clone().filter(is_lost_race);
                (search_from, batch.search) = (search_from.filter(|_| lost.is_some()), Some(search));
            }
            for mut outcome in ended {
                if let Some(error) = outcome.result.as_ref().err().filter(|error| is_lost_race(error)) {
                    waiting.push(outcome.table);
                    lost = Some(error.clone());
                }
                let name = outcome.table.name.as_str();
                outcome.known_drift = outcomes.get(name).and_then(|first| first.known_drift).or(outcome.known_drift);
                outcomes.insert(name, outcome);
            }
            batch.has_more |= summary.has_more;
            add_to(report, self.source, summary);
            if let (Input::Source(listing), Some(_)) = (self.input, &lost) {
                *listing.lock().unwrap_or_else(PoisonError::into_inner) = None;
            }
            lost.map_or(Ok(()), Err)
        });
        (outcomes, batch)
    }

    fn read(
        &self,
        intakes: Vec<Intake<'a>>,
        search: Option<Search>,
        stop_before: Option<&str>,
    ) -> (Vec<Outcome<'a>>, Summary) {
        let Project { config, lake, show_progress, .. } = self.project;
        let mut ingest = Ingest::new(config, self.source, lake, intakes, search, *show_progress);
        let ended = match self.input {
            Input::Source(listing) => ingest.read_source(&Batching { stop_before, listing: Some(listing) }),
            Input::Other(read) => read(&mut ingest),
        };
        ingest.commit(ended)
    }

    fn intake(&self, table: &'a TableConfig, must_open: bool) -> Intake<'a> {
        let entry = self.manifest.tables.get(&table.name);
        let has_same_settings = entry.is_some_and(|entry| entry.settings == settings_digest(table, self.source));
        let closed = |entry: &Entry| {
            let progress = entry.progress?;
            Some(Intake::closed(
                table,
                self.manifest.bookmark(progress.bookmark)?.clone(),
                progress,
                entry.routing.clone(),
            ))
        };
        let may_stay_closed = |entry: &&Entry| !must_open && has_same_settings && self.needs_nothing(table, entry);
        entry.filter(may_stay_closed).and_then(closed).unwrap_or_else(|| {
            // Under its earlier settings it took nothing, and under these it may want what it has passed over.
            let starts_again = entry.is_some_and(|entry| entry.settings != 0) && !has_same_settings;
            Intake::open(table, self.source, self.project.lake.open(Layer::Raw, &table.name), |raw| {
                if starts_again && !raw.exists() {
                    Bookmark::default()
                } else {
                    self.manifest.bookmark_of(&table.name, raw)
                }
            })
        })
    }

    /// Whether a run has nothing to do for a table unless the input has an event for it.
    fn needs_nothing(&self, table: &TableConfig, entry: &Entry) -> bool {
        let (lake, layers) = (&self.project.lake, || [&Layer::Raw].into_iter().chain(derived_layers(table)));
        let has_other_input = table.initial.is_some() || live::is_polled(self.source);
        // On a disk it costs next to nothing to see that no other engine has touched it.
        let is_untouched = || {
            let is_at = |(layer, version): (&Layer, &u64)| lake.is_at(*layer, &table.name, *version).unwrap_or(false);
            lake.store.is_remote() || layers().zip(&entry.versions).all(is_at)
        };
        matches!(self.input, Input::Source(_))
            && !has_other_input
            && entry.failures.is_empty()
            && entry.versions.len() == layers().count()
            && !entry.routing.is_in_transaction
            && !self.is_upkeep_due(Some(entry))
            && is_untouched()
    }

    fn is_upkeep_due(&self, entry: Option<&Entry>) -> bool {
        super::upkeep::is_due(entry.and_then(|entry| entry.upkeep_ms), &self.project.lake)
    }
}

fn add_to(report: &mut Report, source: &SourceConfig, summary: Summary) {
    if summary.rejected > 0 {
        *report.rejected.entry(source.name.clone()).or_default() += summary.rejected;
    }
    report.unrouted.extend(summary.unrouted);
    summary.notes.into_iter().for_each(|note| report.note(note));
}
