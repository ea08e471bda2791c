//! The commands for running unattended.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use chrono::{DateTime, Utc};
use indicatif::HumanCount;
use tokio::signal::unix::{SignalKind, signal};

use super::arguments::Tables;
use crate::job::operations::{Scheduler, TableStatus};
use crate::{Project, Result, TableReport};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Sync each table on its schedule until stopped
    #[command(after_help = "Example:\n  silt run --metrics 127.0.0.1:9464")]
    Run {
        #[command(flatten)]
        tables: Tables,
        /// Serve /metrics and /health at this address
        #[arg(long, value_name = "ADDR")]
        metrics: Option<String>,
    },
    /// Show each table's size, lag and failures
    #[command(after_help = "Example:\n  silt status --max-age 15m")]
    Status {
        #[command(flatten)]
        tables: Tables,
        /// Exit with 1 if a table is stopped, or has had no good sync for this long
        #[arg(long, value_name = "DURATION")]
        max_age: Option<humantime::Duration>,
    },
    /// Remove keys from every table, file and log, and block their replay
    #[command(after_help = "Example:\n  silt erase --table customers --key 4711")]
    Erase {
        /// The table that the keys belong to
        #[arg(long, value_name = "NAME")]
        table: String,
        /// A key's value, or its parts in order; several keys may follow one another
        #[arg(long, value_name = "VALUE", required = true, num_args = 1.., allow_negative_numbers = true)]
        key: Vec<String>,
    },
}

pub fn run(command: &Command, config: &Path, open: impl Fn() -> Result<Project>, json: bool) -> Result<ExitCode> {
    match command {
        Command::Run { tables, metrics } => {
            schedule(Scheduler::new(config.to_owned(), tables.table.clone())?, metrics.as_deref(), json)
        }
        Command::Status { tables, max_age } => {
            let statuses = open()?.only(&tables.table)?.status(max_age.map(Into::into))?;
            let text = match json {
                true => serde_json::json!({ "tables": statuses }).to_string(),
                false => statuses.iter().map(describe).collect::<Vec<_>>().join("\n"),
            };
            // Nobody can be told that a closed pipe could not be written to.
            let _ = writeln!(std::io::stdout(), "{text}");
            Ok(ExitCode::from(u8::from(max_age.is_some() && !statuses.iter().all(TableStatus::is_ok))))
        }
        Command::Erase { table, key } => Ok(super::finish(&open()?.only(&[table])?.erase(key)?, json)),
    }
}

fn schedule(mut scheduler: Scheduler, metrics: Option<&str>, json: bool) -> Result<ExitCode> {
    super::log::start(json)?;
    on_signals(scheduler.stopper())?;
    if let Some(address) = metrics.map(|address| scheduler.serve_metrics(address)).transpose()?.flatten() {
        tracing::info!("serving http://{address}/metrics and /health");
    }
    let mut last_notes = Vec::new();
    scheduler.run(|report| {
        let new_notes: Vec<&String> = report.notes.iter().filter(|note| !last_notes.contains(*note)).collect();
        super::log::sync(report, &new_notes);
        // A year of idle runs leaves no line.
        let is_news =
            !report.tables.iter().all(TableReport::is_idle) || !report.rejected.is_empty() || !new_notes.is_empty();
        if json && is_news {
            let _ = writeln!(std::io::stdout(), "{}", serde_json::json!(report));
        }
        if !report.notes.is_empty() {
            last_notes.clone_from(&report.notes);
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Calls `stop` at each SIGTERM or SIGINT from now on.
fn on_signals(stop: impl Fn() + Send + 'static) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let listen = |kind| runtime.block_on(async { signal(kind) });
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    std::thread::Builder::new().spawn(move || {
        loop {
            runtime.block_on(async {
                tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            });
            stop();
        }
    })?;
    Ok(())
}

fn describe(status: &TableStatus) -> String {
    let age = |seconds| humantime::format_duration(Duration::from_secs(seconds)).to_string();
    let roughly = |seconds| age(seconds).split(' ').take(2).collect::<Vec<_>>().join(" ");
    let count = |count: u64| Some(HumanCount(count).to_string());
    let time =
        |time: Option<DateTime<Utc>>| Some(time.map_or("none".to_owned(), |time| time.format("%F %T UTC").to_string()));
    let lines = [
        ("rows", count(status.rows)),
        ("pending events", count(status.pending)),
        ("source lag", status.source_lag.and_then(count)),
        (
            "newest change",
            Some(status.age_seconds.map_or("none".to_owned(), |seconds| format!("{} ago", roughly(seconds)))),
        ),
        ("last sync", time(status.last_sync)),
        ("last run", time(status.last_run)),
        ("rejected", count(status.rejected)),
        ("files", count(status.files as u64)),
        ("dead rows", count(status.dead_rows)),
        ("error", status.error.as_ref().map(|failure| failure.message.clone())),
        ("hint", status.error.as_ref().and_then(|failure| failure.hint.clone())),
    ];
    let notes = status.notes.iter().map(|note| ("note", Some(note.clone())));
    let lines = lines.into_iter().chain(notes).filter_map(|(name, value)| Some(format!("\n  {name:<15} {}", value?)));
    format!("{}: {}{}", status.table, format!("{:?}", status.state).to_lowercase(), lines.collect::<String>())
}
