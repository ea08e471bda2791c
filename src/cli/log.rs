//! The log of `silt run`: one line for each thing that happened, with its time, its level and its table.

use std::io::{IsTerminal, stderr};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::prelude::*;

use super::report::summary;
use crate::{Error, Report, Result};

/// Starts logging to standard error, at the levels that `RUST_LOG` gives.
pub fn start(json: bool) -> Result<()> {
    let levels = match std::env::var("RUST_LOG").ok().filter(|levels| !levels.is_empty()) {
        Some(levels) => levels.parse().map_err(|error| {
            Error::config(format!("RUST_LOG cannot be read: {error}")).hint("set it to `warn`, `info` or `debug`")
        })?,
        None => Targets::new().with_default(LevelFilter::INFO),
    };
    // The libraries' own lines can hold a query's values or a request's credentials.
    let is_ours = filter_fn(|line| line.target().starts_with(env!("CARGO_CRATE_NAME")));
    let lines = tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false).log_internal_errors(false);
    let has_colour = stderr().is_terminal() && console::colors_enabled_stderr();
    let lines = if json { lines.json().flatten_event(true).boxed() } else { lines.with_ansi(has_colour).boxed() };
    tracing_subscriber::registry()
        .with(lines.with_filter(levels).with_filter(is_ours))
        .try_init()
        .map_err(Error::storage)
}

/// Logs a sync. `new_notes` are those that the one before did not have.
pub fn sync(report: &Report, new_notes: &[&String]) {
    for outcome in &report.tables {
        let table = outcome.table.as_str();
        match summary(outcome) {
            Some(summary) if !outcome.is_idle() => tracing::info!(table, seconds = report.seconds, "{summary}"),
            _ => tracing::debug!(table, seconds = report.seconds, "nothing to apply"),
        }
        outcome.schema_changes.iter().for_each(|change| tracing::info!(table, "{change}"));
        if let Some(error) = &outcome.error {
            tracing::error!(table, hint = error.next_step(), "{}", error.message());
        }
    }
    for (origin, events) in &report.unrouted {
        tracing::warn!(source_table = origin, events, "no table takes these events");
    }
    for (source, records) in &report.rejected {
        tracing::warn!(source, records, "bad records are in rejected.{source}");
    }
    new_notes.iter().for_each(|note| tracing::warn!("{note}"));
}
