//! Sources that are servers: Kafka topics, and tables in PostgreSQL, MySQL and SQLite.

pub mod database;
#[cfg(feature = "kafka")]
mod kafka;
mod pass;

use std::sync::Arc;

use self::database::{Address, Polled};
pub use self::pass::naming;
use super::{Reader, Reading, Snapshot};
use crate::config::live::{Server, Url};
use crate::config::{Config, FormatName, SourceConfig, TableConfig};
use crate::lake::Table;
use crate::{Error, Result};

/// Put before a message that is kept in base 64, so that `erase` knows that it cannot search it.
pub const BASE64_MARK: &str = "base64:";
/// The property that says that a table's live `initial` has been read.
const INITIAL: &str = "silt.initialTable";
/// A property that is never set.
const NO_BOOKMARK: &str = "silt.liveSnapshot";

pub fn open(config: &Config, reading: &Reading, raws: &[Option<&Table>]) -> Result<Box<dyn Reader>> {
    match &reading.source {
        source if is_kafka(source) => kafka::open(config, source, raws),
        source if source.has_whole_files() => open_snapshot(config, source, raws),
        source => Polled::of(config, source)?.watching(config, raws)?.open(raws),
    }
}

/// The whole table, at every sync. It has no bookmark, so that a table which has not changed commits nothing.
fn open_snapshot(config: &Config, source: &SourceConfig, raws: &[Option<&Table>]) -> Result<Box<dyn Reader>> {
    let (address, table) = (Address::of(config, source)?, source.table.clone().unwrap_or_default());
    let snapshot = Arc::new(Snapshot { name: table.clone(), time: None, adds_parts: false });
    pass::start(NO_BOOKMARK, raws, move |groups: Vec<pass::Group<()>>, out| {
        groups.iter().try_for_each(|group| database::read_whole(&address, &table, Some(&snapshot), &group.tables, out))
    })
}

/// The live table from which a table can be copied afresh, named as in `initial`.
pub fn copy_of(_config: &Config, source: &SourceConfig, table: &TableConfig) -> Option<String> {
    if let Some(initial) = table.initial.as_ref().filter(|initial| names_table(initial)) {
        return Some(initial.clone());
    }
    let polled = source.table.as_ref()?;
    match is_audit(source) {
        true => table.source_table().map(|origin| format!("table:{origin}")),
        false => (holds_rows(source) || source.has_whole_files()).then(|| format!("table:{polled}")),
    }
}

/// What can change in a table's source with no sign in the input, each with the command that checks for it.
pub fn blind_spots(source: &SourceConfig, table: &TableConfig) -> Vec<String> {
    let Some(polled) = source.table.as_ref().filter(|_| is_polled(source) && !table.is_raw_only()) else {
        return Vec::new();
    };
    let cursor = source.position.iter().flatten().chain(&source.time).next();
    let (unseen, against) = match cursor {
        _ if is_audit(source) => (
            format!("rows that are deleted from the middle of `{polled}` before they are read look like rollbacks"),
            table.source_table().map_or("EXPORT".to_owned(), |origin| format!("table:{origin}")),
        ),
        Some(cursor) if source.op.is_none() => (
            format!("polling sees no delete from `{polled}`, and no update that leaves `{cursor}` as it was"),
            if holds_rows(source) { format!("table:{polled}") } else { "EXPORT".to_owned() },
        ),
        Some(cursor) => (
            format!(
                "polling sees no row of `{polled}` that is deleted before it is read, and no update that leaves `{cursor}` as it was"
            ),
            "EXPORT".to_owned(),
        ),
        None => return Vec::new(),
    };
    vec![format!("{unseen}: check with `silt verify --table {} --against {against}`", table.name)]
}

/// Returns once every transaction that is now writing to the source's log has ended.
/// A copy that is taken afterwards holds every change at or below the highest position that was read before.
pub fn await_writers(config: &Config, source: &SourceConfig) -> Result<()> {
    match is_polled(source) {
        true => on_own_thread(|| Polled::of(config, source)?.await_writers()),
        false => Ok(()),
    }
}

/// Whether `initial` is `table:NAME` or `URL#NAME`, and not a path.
pub fn names_table(initial: &str) -> bool {
    initial.starts_with("table:") || Url(initial.to_owned()).server().is_ok()
}

/// `None` if `initial` does not name a live table.
pub fn open_export(
    initial: &str,
    config: &Config,
    reading: &Reading,
    raws: &[Option<&Table>],
) -> Result<Option<Box<dyn Reader>>> {
    let unclear = || {
        Error::config("`initial` names no table of a database")
            .hint("write \"table:orders\" for one in the source's database, or \"postgres://host/shop#orders\"")
    };
    let (address, table) = match initial.strip_prefix("table:") {
        Some(_) if reading.source.url.is_none() || is_kafka(&reading.source) => return Err(unclear()),
        Some(table) => (Address::of(config, &reading.source)?, table.to_owned()),
        None if !names_table(initial) => return Ok(None),
        None => {
            let (url, table) =
                initial.rsplit_once('#').filter(|(_, table)| !table.contains('@')).ok_or_else(unclear)?;
            (Address::new(Url(url.to_owned()), &config.folder), table.to_owned())
        }
    };
    let polled =
        is_polled(&reading.source).then(|| Polled::of(config, &reading.source)?.watching(config, raws)).transpose()?;
    let reader = pass::start(INITIAL, raws, move |groups: Vec<pass::Group<bool>>, out| {
        for group in groups.iter().filter(|group| !group.bookmark) {
            // A copy needs no log. If that cannot be read, the pass over it says so.
            let _ = polled.as_ref().map(|polled| polled.begin_watching(out));
            database::read_whole(&address, &table, None, &group.tables, out)?;
            out.settle(&group.tables, Ok(Some(true)));
        }
        Ok(())
    });
    reader.map(Some)
}

/// For each of a source's raw tables, how many rows or offsets the server has that it has not read.
pub fn lag(config: &Config, source: &SourceConfig, raws: &[Table]) -> Result<Vec<u64>> {
    on_own_thread(|| match source {
        _ if is_kafka(source) => kafka::lag(source, raws),
        _ if source.has_whole_files() => Ok(vec![0; raws.len()]),
        _ => Polled::of(config, source)?.lag(raws),
    })
}

/// The clients block on a runtime of their own, which cannot be done on another runtime's thread.
fn on_own_thread<T: Send>(ask: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| scope.spawn(ask).join()).unwrap_or_else(|_| Err(pass::crashed()))
}

/// With `op` or `select`, what is polled is a log, or has other columns than the table that it feeds.
fn holds_rows(source: &SourceConfig) -> bool {
    source.format == FormatName::Rows && source.op.is_none() && source.select.is_none()
}

pub fn is_polled(source: &SourceConfig) -> bool {
    source.table.is_some() && !source.has_whole_files()
}

fn is_audit(source: &SourceConfig) -> bool {
    source.format == FormatName::Audit
}

/// The database's name for a table that reads an audit log.
pub fn origin_of(table: &TableConfig) -> Result<&str> {
    table.source_table().ok_or_else(|| {
        Error::config(format!(
            "[tables.{}] follows a live database's triggers, and `from` names several tables",
            table.name
        ))
        .hint("give each source table a table of its own, and join them with UNION ALL")
    })
}

fn is_kafka(source: &SourceConfig) -> bool {
    source.url.as_ref().is_some_and(|url| url.server().is_ok_and(|server| server == Server::Kafka))
}

/// An error's text with that of its causes, which client libraries leave out of their own.
fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string);
    let text = causes.reduce(|text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") });
    text.unwrap_or_default()
}

#[cfg(not(feature = "kafka"))]
mod kafka {
    use super::*;

    pub fn open(_: &Config, _: &SourceConfig, _: &[Option<&Table>]) -> Result<Box<dyn Reader>> {
        Err(left_out())
    }

    pub fn lag(_: &SourceConfig, _: &[Table]) -> Result<Vec<u64>> {
        Err(left_out())
    }

    fn left_out() -> Error {
        Error::config("this build of silt has no Kafka client")
            .hint("install one that has: `cargo install --locked --path . --features kafka`")
    }
}
