//! Syncing tables on their schedules until told to stop.
//!
//! The tables of one source that are due together are synced together, so that their input is read
//! once. Each such group has a thread of its own, so a slow or failing one holds up no other.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};

use super::metrics::Metrics;
use super::reload::ConfigFile;
use crate::config::{Schedule, TableConfig};
use crate::job::search_name;
use crate::manifest::Manifest;
use crate::{Error, Project, Report, Result, TableReport};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);
const BACKOFF_MAX: Duration = Duration::from_secs(300);
/// The syncs that may run at once share the memory budget.
const SYNCS_MAX: usize = 4;
/// After this, running syncs are abandoned, which is safe. Service managers kill after 30 s or more.
const STOP_WITHIN: Duration = Duration::from_secs(15);
/// The wall clock can be set while a thread sleeps, and the config can change, so no sleep is longer than this.
const SLEEP_MAX: Duration = Duration::from_secs(1);

enum Message {
    /// With the names of its slots.
    Synced(Vec<String>, Report),
    Stop,
}

/// The place in the timetable of one table, or of a source's search for new ones.
struct Slot {
    table: TableConfig,
    due: DateTime<Utc>,
    /// When its running sync began.
    started: Option<DateTime<Utc>>,
    failures: u32,
}

pub struct Scheduler {
    file: ConfigFile,
    project: Project,
    slots: BTreeMap<String, Slot>,
    metrics: Metrics,
    sender: Sender<Message>,
    receiver: Receiver<Message>,
}

impl Scheduler {
    /// With no names in `only`, it runs every table.
    pub fn new(config: PathBuf, only: Vec<String>) -> Result<Self> {
        let (file, project) = ConfigFile::open(config, only)?;
        let (metrics, (sender, receiver)) = (Metrics::new(project.lake.clock.clone()), mpsc::channel());
        let mut scheduler = Self { file, project: project.clone(), slots: BTreeMap::new(), metrics, sender, receiver };
        scheduler.take_up(&project, Utc::now(), false).map(|()| scheduler)
    }

    pub fn serve_metrics(&self, address: &str) -> Result<Option<SocketAddr>> {
        self.metrics.serve(address)
    }

    /// A function that makes [`Self::run`] finish its syncs and return. Called again, it ends the wait for them.
    pub fn stopper(&self) -> impl Fn() + Send + use<> {
        let sender = self.sender.clone();
        move || drop(sender.send(Message::Stop))
    }

    /// Calls `each` with the report of every sync.
    pub fn run(&mut self, mut each: impl FnMut(&Report)) -> Result<()> {
        let (mut running, mut deadline) = (0, None::<Instant>);
        while deadline.is_none() || running > 0 {
            self.reload_if_changed();
            while deadline.is_none() && running < SYNCS_MAX && self.start_next()? {
                running += 1;
            }
            let idle = self.slots.values().filter(|slot| slot.started.is_none() && running < SYNCS_MAX);
            let until_due = idle.map(|slot| (slot.due - self.now()).to_std().unwrap_or_default()).min();
            let until_stop = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            match self.receiver.recv_timeout(until_stop.unwrap_or(until_due.unwrap_or(SLEEP_MAX).min(SLEEP_MAX))) {
                Ok(Message::Synced(names, report)) => {
                    running -= 1;
                    self.finish(&names, &report);
                    self.metrics.add(&report);
                    each(&report);
                }
                Ok(Message::Stop) if deadline.is_none() => deadline = Some(Instant::now() + STOP_WITHIN),
                Err(RecvTimeoutError::Timeout) if deadline.is_none() => {}
                _ => break,
            }
        }
        Ok(())
    }

    fn now(&self) -> DateTime<Utc> {
        DateTime::from_timestamp_micros(self.project.lake.now_micros()).unwrap_or_default()
    }

    fn reload_if_changed(&mut self) {
        match self.file.changed().map(|project| self.take_up(&project?, self.now(), true)) {
            Some(Ok(())) => tracing::info!("the changed config is now in use"),
            Some(Err(error)) => {
                tracing::error!(hint = error.next_step(), "the old config stays in use: {}", error.message())
            }
            None => {}
        }
    }

    /// Gives each of a project's tables a slot. A new one with an interval is due at `start`, and one with a cron
    /// expression at its next match. `is_changed` has the waiting ones start afresh too.
    fn take_up(&mut self, project: &Project, start: DateTime<Utc>, is_changed: bool) -> Result<()> {
        let project = project.with_found()?.with_progress(false);
        let config = &project.config;
        let searches = config.sources.values().filter(|source| project.searches(source));
        let searches = searches.map(|source| TableConfig {
            name: search_name(source),
            source: source.name.clone(),
            ..config.defaults.clone()
        });
        let slot = |table: TableConfig| {
            let first = if let Some(Schedule::Cron(_)) = table.schedule {
                next_run(&table, start, self.now())
            } else {
                Some(start)
            };
            let never = || Error::config(format!("[tables.{}]: `schedule` never comes", table.name)).hint("correct it");
            let old = self.slots.get(&table.name).filter(|old| !is_changed || old.started.is_some());
            let (due, started, failures) = match old {
                Some(old) => (old.due, old.started, old.failures),
                None => (first.ok_or_else(never)?, None, 0),
            };
            Ok((table.name.clone(), Slot { table, due, started, failures }))
        };
        let slots: BTreeMap<_, _> =
            project.tables().into_iter().cloned().chain(searches).map(slot).collect::<Result<_>>()?;
        if slots.is_empty() {
            return Err(Error::config("the config has no table").hint("add `[tables.NAME]`, or `tables` to a source"));
        }
        self.metrics.follow(project.tables().into_iter().map(|table| table.name.as_str()), is_changed);
        (self.slots, self.project) = (slots, project);
        Ok(())
    }

    fn finish(&mut self, names: &[String], report: &Report) {
        let (now, mut next_turn) = (self.now(), None);
        for name in names {
            let outcome =
                report.tables.binary_search_by(|outcome| outcome.table.cmp(name)).map(|place| &report.tables[place]);
            if let Some(slot) = self.slots.get_mut(name) {
                slot.finish(!outcome.is_ok_and(|outcome| outcome.error.is_some()), now);
                next_turn = next_turn.or((!self.project.config.tables.contains_key(name)).then_some(slot.due));
            }
        }
        // A table that the search has found keeps step with it, so that they share each read of the input.
        let has_found = report.tables.iter().any(|outcome| !self.slots.contains_key(&outcome.table));
        if let Some(Err(error)) =
            next_turn.filter(|_| has_found).map(|due| self.take_up(&self.project.clone(), due, false))
        {
            tracing::error!(hint = error.next_step(), "the new tables are not scheduled yet: {}", error.message());
        }
    }

    /// Starts the table that has waited longest, with any others of its source that are due. Says whether there was one.
    fn start_next(&mut self) -> Result<bool> {
        let (now, jobs) = (self.now(), self.slots.len().min(SYNCS_MAX));
        let mut due: Vec<&mut Slot> =
            self.slots.values_mut().filter(|slot| slot.started.is_none() && slot.due <= now).collect();
        let Some(source) = due.iter().min_by_key(|slot| slot.due).map(|slot| slot.table.source.clone()) else {
            return Ok(false);
        };
        due.retain(|slot| slot.table.source == source);
        due.iter_mut().for_each(|slot| slot.started = Some(now));
        let names: Vec<String> = due.iter().map(|slot| slot.table.name.clone()).collect();
        let (config, selected) = (Arc::new(self.project.config.shared_among(jobs)), names.iter().cloned().collect());
        let project = Project { config, selected: Some(selected), ..self.project.clone() };
        let (metrics, sender) = (self.metrics.clone(), self.sender.clone());
        std::thread::Builder::new()
            .spawn(move || drop(sender.send(Message::Synced(names, sync(&project, &metrics)))))?;
        Ok(true)
    }
}

fn sync(project: &Project, metrics: &Metrics) -> Report {
    let report = catch_unwind(AssertUnwindSafe(|| project.sync())).unwrap_or_else(|_| {
        let crashed = Error::storage("the sync crashed").hint("please report this, with the lines above");
        let failed = project.selected.iter().flatten().map(|name| TableReport::failed(name, crashed.clone()));
        Report { tables: failed.collect(), ..Report::default() }
    });
    if metrics.is_served() {
        measure_lags(project, metrics);
    }
    report
}

/// Read back from the warehouse, since another process may have applied changes too.
fn measure_lags(project: &Project, metrics: &Metrics) {
    for source in project.config.sources.values().filter(|source| project.tables_of(source).next().is_some()) {
        let manifest = Manifest::load(&project.lake, &source.name).unwrap_or_default();
        let mut source_lags = project.source_lags(source, &manifest);
        for table in project.tables_of(source) {
            let versions = manifest.tables.get(&table.name).map_or(&[][..], |entry| &entry.versions);
            if !metrics.has_measured(&table.name, versions)
                && let Ok(newest) = project.newest_change_of(table)
            {
                metrics.set_newest_change(&table.name, newest, versions);
            }
            metrics.set_source_lag(&table.name, source_lags.remove(&table.name).and_then(Result::ok));
        }
    }
}

impl Slot {
    fn finish(&mut self, succeeded: bool, now: DateTime<Utc>) {
        let started = self.started.take().unwrap_or(now);
        self.failures = if succeeded { 0 } else { self.failures.saturating_add(1) };
        let due = if succeeded { next_run(&self.table, started, now) } else { after(now, backoff(self.failures)) };
        self.due = due.unwrap_or(DateTime::<Utc>::MAX_UTC);
    }
}

/// Turns that were missed while a sync ran are not made up for.
fn next_run(table: &TableConfig, started: DateTime<Utc>, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
    match &table.schedule {
        Some(Schedule::Cron(cron)) => {
            cron.find_next_occurrence(&chrono::SubsecRound::trunc_subsecs(now, 0), false).ok()
        }
        Some(Schedule::Every(interval)) => after(started.min(now), *interval),
        None => after(started.min(now), DEFAULT_INTERVAL),
    }
}

fn after(time: DateTime<Utc>, wait: Duration) -> Option<DateTime<Utc>> {
    time.checked_add_signed(TimeDelta::from_std(wait).ok()?)
}

/// Doubles from two seconds on. It is the same for all tables, so that those which fail together retry together.
fn backoff(failures: u32) -> Duration {
    Duration::from_secs(2_u64.saturating_pow(failures)).min(BACKOFF_MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slot(schedule: &str, started: DateTime<Utc>) -> Slot {
        let table = TableConfig { schedule: Some(schedule.parse().unwrap()), ..TableConfig::default() };
        Slot { table, due: started, started: Some(started), failures: 0 }
    }

    fn at(time: &str) -> DateTime<Utc> {
        format!("2026-01-01T{time}Z").parse().unwrap()
    }

    #[test]
    fn an_interval_counts_from_the_start_and_cron_skips_missed_turns() {
        for (schedule, due) in [("30s", "10:00:30"), ("*/5 * * * *", "10:10:00"), ("* * * * * *", "10:07:01")] {
            let mut slot = slot(schedule, at("10:00:00"));
            slot.finish(true, at("10:07:00.250"));
            assert_eq!(slot.due, at(due));
        }
    }

    #[test]
    fn failures_double_the_wait_up_to_a_limit_and_a_success_ends_it() {
        let (mut slot, now) = (slot("0 3 * * *", at("01:00:00")), at("01:00:00"));
        let mut wait = |succeeded| {
            slot.finish(succeeded, now);
            (slot.due - now).num_seconds()
        };
        assert_eq!([false; 10].map(&mut wait), [2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);
        assert_eq!([true, false].map(wait), [7200, 2]);
    }
}
