//! What a scheduler has done so far, served as Prometheus text at `/metrics` and as a verdict at `/health`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tiny_http::{Header, Response, Server};

use crate::lake::Clock;
use crate::merge::Counts;
use crate::{Error, Report, Result};

const DURATION_BUCKETS: [f64; 7] = [0.01, 0.1, 1.0, 10.0, 60.0, 600.0, f64::INFINITY];

#[derive(Default)]
struct OfTable {
    runs: u64,
    errors: u64,
    failures_in_a_row: u64,
    read: u64,
    schema_changes: u64,
    merged: Counts,
    seconds: f64,
    runs_within: [u64; DURATION_BUCKETS.len()],
    /// In microseconds since 1970.
    last_success: Option<i64>,
    newest_change: Option<i64>,
    /// The versions of its layers when that was read, so that a quiet table need not be opened again.
    measured_at: Option<Vec<u64>>,
    source_lag: Option<u64>,
}

#[derive(Default)]
struct Figures {
    tables: BTreeMap<String, OfTable>,
    rejected: BTreeMap<String, u64>,
    is_served: bool,
}

#[derive(Clone)]
pub struct Metrics {
    figures: Arc<Mutex<Figures>>,
    clock: Clock,
}

impl Metrics {
    pub fn new(clock: Clock) -> Self {
        Self { figures: Arc::default(), clock }
    }

    /// Has these tables show from now on. With `only`, the others go.
    pub fn follow<'a>(&self, tables: impl Iterator<Item = &'a str>, only: bool) {
        let (mut figures, names) = (self.figures(), BTreeSet::from_iter(tables));
        figures.tables.retain(|name, _| !only || names.contains(name.as_str()));
        for name in names {
            figures.tables.entry(name.to_owned()).or_default();
        }
    }

    fn figures(&self) -> MutexGuard<'_, Figures> {
        self.figures.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, report: &Report) {
        let mut figures = self.figures();
        for outcome in &report.tables {
            // A source table that has no name here goes by its own, which a label could not hold.
            let name = outcome.table.replace(|c: char| c.is_control() || "\"\\".contains(c), "_");
            let table = figures.tables.entry(name).or_default();
            table.runs += 1;
            table.read += outcome.read.unwrap_or_default();
            table.merged += outcome.merged.unwrap_or_default();
            table.schema_changes += outcome.schema_changes.len() as u64;
            table.seconds += report.seconds;
            let buckets = table.runs_within.iter_mut().zip(DURATION_BUCKETS);
            buckets.for_each(|(runs, bound)| *runs += u64::from(report.seconds <= bound));
            match outcome.error {
                Some(_) => (table.errors, table.failures_in_a_row) = (table.errors + 1, table.failures_in_a_row + 1),
                None => (table.last_success, table.failures_in_a_row) = (Some((self.clock)()), 0),
            }
        }
        for (source, records) in &report.rejected {
            *figures.rejected.entry(source.clone()).or_default() += records;
        }
    }

    pub fn is_served(&self) -> bool {
        self.figures().is_served
    }

    pub fn has_measured(&self, table: &str, versions: &[u64]) -> bool {
        self.figures().tables.get(table).is_some_and(|table| table.measured_at.as_deref() == Some(versions))
    }

    pub fn set_newest_change(&self, table: &str, micros: Option<i64>, versions: &[u64]) {
        let mut figures = self.figures();
        let table = figures.tables.entry(table.to_owned()).or_default();
        (table.newest_change, table.measured_at) = (micros, Some(versions.to_vec()));
    }

    pub fn set_source_lag(&self, table: &str, unread: Option<u64>) {
        self.figures().tables.entry(table.to_owned()).or_default().source_lag = unread;
    }

    /// Answers requests on a thread of its own until the process ends. Returns the address that it took.
    pub fn serve(&self, address: &str) -> Result<Option<SocketAddr>> {
        let server = Server::http(address).map_err(|error| {
            Error::config(format!("cannot listen on {address}: {error}"))
                .hint("give a free address, as in `--metrics 127.0.0.1:9464`")
        })?;
        self.figures().is_served = true;
        let (metrics, taken) = (self.clone(), server.server_addr().to_ip());
        std::thread::Builder::new().spawn(move || {
            for request in server.incoming_requests() {
                let (status, body) = match request.url().split('?').next() {
                    Some("/metrics") => (200, metrics.text()),
                    Some("/health") => metrics.health(),
                    _ => (404, "try /metrics or /health\n".to_owned()),
                };
                let mut response = Response::from_string(body).with_status_code(status);
                if let Ok(header) = Header::from_bytes("Content-Type", "text/plain; version=0.0.4; charset=utf-8") {
                    response.add_header(header);
                }
                // The client has gone, and there is nobody to tell.
                let _ = request.respond(response);
            }
        })?;
        Ok(taken)
    }

    /// Names tables and no more, since an error may name a path or a server.
    fn health(&self) -> (u16, String) {
        let figures = self.figures();
        let failing = figures.tables.iter().filter(|(_, table)| table.failures_in_a_row > 0);
        match failing.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ") {
            names if names.is_empty() => (200, "ok\n".to_owned()),
            names => (503, format!("failing: {names}\n")),
        }
    }

    fn text(&self) -> String {
        let (figures, now, mut out) = (self.figures(), (self.clock)(), String::new());
        let mut family = |name: &str, kind: &str, help: &str, samples: Vec<(String, f64)>| {
            let _ = writeln!(out, "# HELP silt_{name} {help}\n# TYPE silt_{name} {kind}");
            out.extend(samples.iter().map(|(labels, value)| format!("silt_{name}{labels} {value}\n")));
        };
        let each = |suffix: &str, labels: &str, value: &dyn Fn(&OfTable) -> Option<f64>| -> Vec<(String, f64)> {
            let sample = |(name, table)| Some((format!("{suffix}{{table=\"{name}\"{labels}}}"), value(table)?));
            figures.tables.iter().filter_map(sample).collect()
        };
        let count = |value: fn(&OfTable) -> u64| each("", "", &|table| Some(value(table) as f64));
        let seconds = |micros: i64| micros as f64 / 1e6;
        family("runs_total", "counter", "Syncs, failed ones included.", count(|table| table.runs));
        family("errors_total", "counter", "Syncs that failed.", count(|table| table.errors));
        family(
            "consecutive_failures",
            "gauge",
            "Failures since the last success.",
            count(|table| table.failures_in_a_row),
        );
        family("events_read_total", "counter", "Events appended to raw.", count(|table| table.read));
        family("events_applied_total", "counter", "Events applied.", count(|table| table.merged.events));
        family("rows_inserted_total", "counter", "Keys that gained a row.", count(|table| table.merged.inserted));
        family("rows_updated_total", "counter", "Keys whose row changed.", count(|table| table.merged.updated));
        family("rows_deleted_total", "counter", "Keys that lost their row.", count(|table| table.merged.deleted));
        family(
            "schema_changes_total",
            "counter",
            "New tables and changed columns.",
            count(|table| table.schema_changes),
        );
        let lag = each("", "", &|table| Some(seconds(now.saturating_sub(table.newest_change?).max(0))));
        family("lag_seconds", "gauge", "Age of the newest applied change, by the source's time.", lag);
        let unread = each("", "", &|table| table.source_lag.map(|unread| unread as f64));
        family("source_lag", "gauge", "Rows or offsets that a live source had and raw lacked, after a sync.", unread);
        let success = each("", "", &|table| table.last_success.map(seconds));
        family("last_success_timestamp_seconds", "gauge", "When a sync last succeeded.", success);
        let rejected =
            figures.rejected.iter().map(|(name, &records)| (format!("{{source=\"{name}\"}}"), records as f64));
        family("rejected_total", "counter", "Records quarantined.", rejected.collect());
        let buckets = DURATION_BUCKETS.iter().enumerate().flat_map(|(place, bound)| {
            let labels = format!(",le=\"{}\"", bound.to_string().replace("inf", "+Inf"));
            each("_bucket", &labels, &|table| Some(table.runs_within[place] as f64))
        });
        let totals =
            [each("_sum", "", &|table| Some(table.seconds)), each("_count", "", &|table| Some(table.runs as f64))];
        family("run_duration_seconds", "histogram", "How long syncs took.", buckets.chain(totals.concat()).collect());
        out
    }
}
