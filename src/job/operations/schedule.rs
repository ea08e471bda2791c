//! Syncing tables on their schedules until told to stop.
//!
//! The tables of one source that are due together are synced together, so that their input is read
//! once. Each such group has a thread of its own, so a slow or failing one holds up no other.

use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};

use super::metrics::Metrics;
use crate::config::{Schedule, TableConfig};
use crate::{Error, Project, Report, Result, TableReport};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);
const BACKOFF_MAX: Duration = Duration::from_secs(300);
/// The syncs that may run at once share the memory budget.
const SYNCS_MAX: usize = 4;
/// After this, running syncs are abandoned, which is safe. Service managers kill after 30 s or more.
const STOP_WITHIN: Duration = Duration::from_secs(15);
/// The wall clock can be set while a thread sleeps, so no sleep is longer than this.
const SLEEP_MAX: Duration = Duration::from_secs(10);

enum Message {
    Synced(Report),
    Stop,
}

/// One table's place in the timetable.
struct Slot {
    table: TableConfig,
    due: DateTime<Utc>,
    /// When its running sync began.
    started: Option<DateTime<Utc>>,
    failures: u32,
}

pub struct Scheduler {
    project: Project,
    metrics: Metrics,
    sender: Sender<Message>,
    receiver: Receiver<Message>,
}

impl Scheduler {
    pub fn new(project: Project) -> Self {
        let names = project.tables().into_iter().map(|table| table.name.as_str());
        let (metrics, (sender, receiver)) = (Metrics::new(names, project.lake.clock.clone()), mpsc::channel());
        let config = Arc::new(project.config.shared_among(project.tables().len().min(SYNCS_MAX)));
        Self { project: Project { config, ..project }.with_progress(false), metrics, sender, receiver }
    }

    pub fn serve_metrics(&self, address: &str) -> Result<Option<SocketAddr>> {
        self.metrics.serve(address)
    }

    /// A function that makes [`Self::run`] finish its syncs and return. Called again, it ends the wait for them.
    pub fn stopper(&self) -> impl Fn() + Send + 'static {
        let sender = self.sender.clone();
        move || drop(sender.send(Message::Stop))
    }

    /// Calls `each` with the report of every sync.
    pub fn run(&self, mut each: impl FnMut(&Report)) -> Result<()> {
        let mut slots = self.timetable()?;
        let (mut running, mut deadline) = (0, None::<Instant>);
        while deadline.is_none() || running > 0 {
            while deadline.is_none() && running < SYNCS_MAX && self.start_next(&mut slots)? {
                running += 1;
            }
            let idle = slots.iter().filter(|slot| slot.started.is_none() && running < SYNCS_MAX);
            let until_due = idle.map(|slot| (slot.due - self.now()).to_std().unwrap_or_default()).min();
            let until_stop = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            match self.receiver.recv_timeout(until_stop.unwrap_or(until_due.unwrap_or(SLEEP_MAX).min(SLEEP_MAX))) {
                Ok(Message::Synced(report)) => {
                    running -= 1;
                    for outcome in &report.tables {
                        let slot = slots.iter_mut().find(|slot| slot.table.name == outcome.table);
                        slot.into_iter().for_each(|slot| slot.finish(outcome.error.is_none(), self.now()));
                    }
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

    /// A table with an interval starts at once, and one with a cron expression at its next match.
    fn timetable(&self) -> Result<Vec<Slot>> {
        let now = self.now();
        let slot = |table: &TableConfig| {
            let first = match &table.schedule {
                Some(Schedule::Cron(_)) => next_run(table, now, now),
                _ => Some(now),
            };
            let never = || Error::config(format!("[tables.{}]: `schedule` never comes", table.name)).hint("correct it");
            Ok(Slot { table: table.clone(), due: first.ok_or_else(never)?, started: None, failures: 0 })
        };
        match self.project.tables() {
            tables if tables.is_empty() => Err(Error::config("the config has no table").hint("add `[tables.NAME]`")),
            tables => tables.into_iter().map(slot).collect(),
        }
    }

    /// Starts the table that has waited longest, with any others of its source that are due. Says whether there was one.
    fn start_next(&self, slots: &mut [Slot]) -> Result<bool> {
        let now = self.now();
        let mut due: Vec<&mut Slot> =
            slots.iter_mut().filter(|slot| slot.started.is_none() && slot.due <= now).collect();
        let Some(source) = due.iter().min_by_key(|slot| slot.due).map(|slot| slot.table.source.clone()) else {
            return Ok(false);
        };
        due.retain(|slot| slot.table.source == source);
        due.iter_mut().for_each(|slot| slot.started = Some(now));
        let names: Vec<&str> = due.iter().map(|slot| slot.table.name.as_str()).collect();
        let (project, metrics, sender) =
            (self.project.clone().only(&names)?, self.metrics.clone(), self.sender.clone());
        std::thread::Builder::new().spawn(move || drop(sender.send(Message::Synced(sync(&project, &metrics)))))?;
        Ok(true)
    }
}

fn sync(project: &Project, metrics: &Metrics) -> Report {
    let report = catch_unwind(AssertUnwindSafe(|| project.sync())).unwrap_or_else(|_| {
        let crashed = Error::storage("the sync crashed").hint("please report this, with the lines above");
        let failed =
            |table: &&TableConfig| TableReport { error: Some(crashed.clone()), ..TableReport::new(&table.name) };
        Report { tables: project.tables().iter().map(failed).collect(), ..Report::default() }
    });
    if metrics.is_served() {
        measure_lags(project, metrics);
    }
    report
}

/// Read back from the warehouse, since another process may have applied changes too.
fn measure_lags(project: &Project, metrics: &Metrics) {
    let mut source_lags = project.source_lags();
    for table in project.tables() {
        if let Ok(newest) = project.newest_change_of(table) {
            metrics.set_newest_change(&table.name, newest);
        }
        metrics.set_source_lag(&table.name, source_lags.remove(table.name.as_str()).and_then(Result::ok));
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
