//! Printing a job's report: in words on standard error, or as JSON on standard output.

use std::io::Write;

use indicatif::HumanCount;

use crate::{Error, Report, TableReport};

/// With more tables, those that had nothing new are only counted.
const TABLES_LISTED_MAX: usize = 20;

/// Nobody can be told that a closed pipe could not be written to, so such failures are dropped.
pub fn print(report: &Report, json: bool) {
    if json {
        let _ = writeln!(std::io::stdout(), "{}", serde_json::json!(report));
    }
    let mut lines = Vec::new();
    if !json {
        let is_quiet =
            |table: &&TableReport| table.read.is_some() && table.is_idle() && report.tables.len() > TABLES_LISTED_MAX;
        let (quiet, others): (Vec<_>, Vec<_>) = report.tables.iter().partition(is_quiet);
        lines.extend(others.into_iter().filter_map(|table| Some(format!("{}: {}", table.table, summary(table)?))));
        lines.extend((!quiet.is_empty()).then(|| format!("{} tables had nothing new", HumanCount(quiet.len() as u64))));
        let drift = |table: &TableReport| -> Vec<_> {
            table.schema_changes.iter().map(|change| format!("{}: {change}", table.table)).collect()
        };
        lines.extend(report.tables.iter().flat_map(drift));
        lines.extend(
            report
                .unrouted
                .iter()
                .map(|(origin, events)| format!("no table takes {origin}: {} events left out", HumanCount(*events))),
        );
        lines.extend(
            report
                .rejected
                .iter()
                .map(|(source, records)| format!("{} bad records are in rejected.{source}", HumanCount(*records))),
        );
        lines.extend(report.notes.iter().map(|note| format!("note: {note}")));
    }
    // One bad line stops every table of its source, and is said once.
    let mut failures: indexmap::IndexMap<String, Vec<&str>> = indexmap::IndexMap::new();
    for table in &report.tables {
        table.error.iter().for_each(|error| failures.entry(error.to_string()).or_default().push(&table.table));
    }
    if !json && failures.is_empty() {
        lines.push(format!("done in {:.3} s", report.seconds));
    }
    lines.extend(failures.iter().map(|(error, tables)| format!("{} {}: {error}", error_label(), tables.join(", "))));
    lines.iter().for_each(|line| drop(writeln!(std::io::stderr(), "{line}")));
}

pub fn print_error(error: &Error, json: bool) {
    if json {
        let _ = writeln!(std::io::stdout(), "{}", serde_json::json!({ "error": error }));
    }
    let _ = writeln!(std::io::stderr(), "{} {error}", error_label());
}

/// Red on a terminal, unless `NO_COLOR` is set.
fn error_label() -> console::StyledObject<&'static str> {
    console::style("error:").for_stderr().red().bold()
}

pub fn summary(table: &TableReport) -> Option<String> {
    let merged = table.merged.into_iter().flat_map(|counts| {
        [
            (counts.inserted, "inserted"),
            (counts.updated, "updated"),
            (counts.deleted, "deleted"),
            (counts.skipped, "skipped"),
        ]
    });
    let read = table.read.or(table.merged.map(|counts| counts.events)).map(|events| (events, "events read"));
    let files = [(table.files_compacted, "files compacted"), (table.files_vacuumed, "files deleted")];
    let figures =
        read.into_iter().chain(merged).chain(files.into_iter().filter_map(|(count, what)| Some((count? as u64, what))));
    let figures: Vec<_> = figures
        .filter(|_| {
            table.error.is_none() || table.read > Some(0) || table.merged.is_some_and(|counts| counts.events > 0)
        })
        .collect();
    let agreed =
        table.differences.iter().filter(|(_, found)| found.is_empty()).map(|(layer, _)| format!("{layer} is right"));
    let parts: Vec<String> =
        figures.iter().map(|(count, what)| format!("{} {what}", HumanCount(*count))).chain(agreed).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}
