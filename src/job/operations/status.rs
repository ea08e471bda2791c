//! Where each table stands, read from the warehouse and, for its lag, from a live source.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use rayon::prelude::*;
use serde::Serialize;

use crate::config::{SourceConfig, TableConfig};
use crate::format::Format;
use crate::ingest::quarantine;
use crate::job::derived_layers;
use crate::lake::{self, Layer, Table};
use crate::manifest::{Entry, Failure, Manifest, Run};
use crate::merge::{Applied, expire};
use crate::raw::{self, RawState, Settings, drift};
use crate::source::live;
use crate::{Error, ErrorKind, Project, Result};

/// `silt.schema_changes` has the older ones.
const DRIFT_NOTES_MAX: usize = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    #[default]
    Ok,
    Stale,
    Stopped,
}

/// As JSON, this is the output of `status --json`, so fields are only ever added.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TableStatus {
    pub table: String,
    pub state: State,
    /// In the current table, or in raw if the table has no key.
    pub rows: u64,
    /// Events that are in raw and not yet applied.
    pub pending: u64,
    /// Rows or offsets that a live source has and raw lacks.
    pub source_lag: Option<u64>,
    /// The source's time of the newest applied change, and the seconds since.
    pub newest_change: Option<DateTime<Utc>>,
    pub age_seconds: Option<u64>,
    /// When the last run began that read all of its input, with or without events.
    pub last_sync: Option<DateTime<Utc>>,
    /// The last run that committed or failed.
    pub last_run: Option<DateTime<Utc>>,
    pub rejected: u64,
    /// In all layers.
    pub files: usize,
    pub dead_rows: u64,
    pub error: Option<Failure>,
    pub notes: Vec<String>,
}

impl TableStatus {
    fn stopped(table: String, error: &Error) -> Self {
        Self { table, state: State::Stopped, error: Some(Failure::of(error, None)), ..Self::default() }
    }

    pub fn is_ok(&self) -> bool {
        self.state == State::Ok
    }
}

impl Project {
    /// With `max_age`, a table is stale if no run has read its input for that long, or merged the events that wait.
    pub(crate) fn status(&self, max_age: Option<Duration>) -> Result<Vec<TableStatus>> {
        let mut statuses = Vec::new();
        for source in self.config.sources.values() {
            let (dead, manifest) = (Run::dead(&self.lake, &source.name)?, Manifest::load(&self.lake, &source.name)?);
            let project = self.with_found_in(&manifest, source);
            let (tables, lags): (Vec<_>, _) =
                (project.tables_of(source).collect(), project.source_lags(source, &manifest));
            statuses.par_extend(tables.into_par_iter().map(|table| {
                let entry = manifest.tables.get(&table.name).cloned().unwrap_or_default();
                let mut status = project.judged(table, &entry, lags.get(table.name.as_str()), max_age);
                if let (None, Some(death)) =
                    (&status.error, dead.iter().find_map(|run| run.failure_of(&table.name, &entry)))
                {
                    (status.state, status.error) = (State::Stopped, Some(death));
                }
                status
            }));
            let clashes = manifest.clashes(&project.config, source).into_iter().filter(|_| self.searches(source));
            statuses.extend(clashes.map(|(origin, error)| TableStatus::stopped(origin, &error)));
        }
        statuses.sort_by(|a, b| a.table.cmp(&b.table));
        Ok(statuses)
    }

    fn judged(
        &self,
        table: &TableConfig,
        entry: &Entry,
        lag: Option<&Result<u64>>,
        max_age: Option<Duration>,
    ) -> TableStatus {
        let status = lake::retry(|| self.status_of(table, entry));
        let mut status = status.unwrap_or_else(|error| TableStatus::stopped(table.name.clone(), &error));
        match lag {
            Some(Ok(unread)) => status.source_lag = Some(*unread),
            Some(Err(error)) => status.notes.push(format!("the source's lag is unknown: {}", error.message())),
            None => {}
        }
        let is_old = |time_ms: Option<i64>| {
            let age = time_ms.map(|time_ms| Duration::from_millis((self.lake.now_ms() - time_ms).max(0) as u64));
            max_age.is_some_and(|max_age| age.is_none_or(|age| age > max_age))
        };
        status.state = match &status.error {
            Some(_) => State::Stopped,
            None if is_old(entry.read_ms) || (status.pending > 0 && is_old(entry.merged_ms)) => State::Stale,
            None => State::Ok,
        };
        status
    }

    /// What each table of a live source has yet to read. The server is asked once for all of them.
    pub(super) fn source_lags(&self, source: &SourceConfig, manifest: &Manifest) -> BTreeMap<String, Result<u64>> {
        let names: Vec<&String> = self.tables_of(source).map(|table| &table.name).collect();
        if source.url.is_none() || names.is_empty() {
            return BTreeMap::new();
        }
        let with_bookmark = |name: &&String| {
            let recorded = manifest.tables.get(*name).and_then(|entry| manifest.bookmark(entry.progress?.bookmark));
            recorded.map_or_else(|| self.lake.open(Layer::Raw, name), |own| Ok(own.laid_over(&self.lake.no_table())))
        };
        let raws = names.iter().map(with_bookmark).collect::<Result<Vec<_>>>();
        let lags = raws.and_then(|raws| live::lag(&self.config, source, &raws));
        let lag = |place: usize| lags.as_ref().map(|lags| lags[place]).map_err(Clone::clone);
        names.into_iter().enumerate().map(|(place, name)| (name.clone(), lag(place))).collect()
    }

    fn status_of(&self, table: &TableConfig, entry: &Entry) -> Result<TableStatus> {
        let open = |&layer: &Layer| self.lake.open(layer, &table.name);
        let derived = derived_layers(table).iter().map(open).collect::<Result<Vec<_>>>()?;
        let raw = open(&Layer::Raw)?;
        let (state, layers) = (RawState::of(&raw)?, || derived.iter().chain([&raw]));
        let applied = derived.iter().map(Applied::of).collect::<Result<Vec<_>>>()?;
        let behind = |applied: &Applied| match applied.raw_edition == state.edition {
            _ if state.key.is_none() => 0,
            true => state.last_arrival - applied.arrival,
            false => state.last_arrival,
        };
        let newest = newest_change(derived.first().unwrap_or(&raw), table)?;
        let failure = entry.latest_failure().cloned();
        let committed = layers().filter_map(Table::committed_ms).filter_map(DateTime::from_timestamp_millis);
        let files: Vec<_> = layers().flat_map(Table::files).collect();
        let notes = [
            (
                table.history && state.has_ingest_times,
                "history rests on ingest times, as the feed gave none: set `time`",
            ),
            (table.history && expire::has_expired(&raw)?, "history lacks the events that `retain_raw` took earlier"),
            (state.key.is_none() && state.last_arrival > 0, "its key is not known, so only raw is kept: set `key`"),
            (state.must_scrub, "old files may still hold erased or masked values: run `silt maintain`"),
        ];
        let notes = notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_owned());
        let source = self.config.source_of(table);
        let of_format = Format::of(source).blind_spots.iter().map(|&spot| spot.to_owned());
        let blind_spots = of_format.chain(live::blind_spots(source, table));
        let drift = drift::after(&raw, drift::count(&raw)?.saturating_sub(DRIFT_NOTES_MAX))?;
        let drift = drift.iter().map(|change| format!("{}: {change}", change.seen_at.format("%F %T UTC")));
        Ok(TableStatus {
            table: table.name.clone(),
            state: State::Ok,
            rows: derived.first().unwrap_or(&raw).live_rows()?,
            pending: applied.iter().map(behind).max().unwrap_or(0).max(0) as u64,
            source_lag: None,
            newest_change: newest.and_then(DateTime::from_timestamp_micros),
            age_seconds: newest.map(|newest| self.lake.now_micros().saturating_sub(newest).max(0) as u64 / 1_000_000),
            last_sync: entry.read_ms.and_then(DateTime::from_timestamp_millis),
            last_run: committed.chain(failure.as_ref().and_then(|failure| failure.at)).max(),
            rejected: quarantine::waiting_for(&self.lake.open(Layer::Rejected, &table.source)?, &table.name)?,
            files: files.len(),
            dead_rows: files.iter().map(|file| file.dead_rows()).sum(),
            error: failure.or_else(|| {
                // Whoever asks for the status need not have the mask key, whose absence is a config error.
                let stop = self.check_settings(table, &raw, &derived).err()?;
                (stop.kind() != ErrorKind::Config).then(|| Failure::of(&stop, None))
            }),
            notes: notes.chain(blind_spots).chain(drift).collect(),
        })
    }

    /// Fails if the next run is bound to, because the config has changed.
    fn check_settings(&self, table: &TableConfig, raw: &Table, derived: &[Table]) -> Result<()> {
        let state = RawState::of(raw)?;
        if state.last_arrival > 0 {
            Settings::of_raw(table, self.config.source_of(table))?.check_against(&state.settings, &table.name)?;
        }
        derived.iter().zip(derived_layers(table)).filter(|(stored, _)| stored.exists()).try_for_each(
            |(stored, &layer)| {
                Applied::of(stored)?
                    .continues_as(&Applied::fresh(table, layer, raw, &state), &state, &table.name)
                    .map(drop)
            },
        )
    }

    /// In microseconds.
    pub(super) fn newest_change_of(&self, table: &TableConfig) -> Result<Option<i64>> {
        let layer = derived_layers(table).first().copied().unwrap_or(Layer::Raw);
        newest_change(&self.lake.open(layer, &table.name)?, table)
    }
}

/// `stored` is the current table, or raw if the table has no key.
fn newest_change(stored: &Table, table: &TableConfig) -> Result<Option<i64>> {
    match table.is_raw_only() {
        true => Ok(raw::newest_time(stored)),
        false => Applied::of(stored).map(|applied| applied.newest_change),
    }
}
