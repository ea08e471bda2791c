//! Sources that are servers: Kafka topics, and tables in PostgreSQL, MySQL and SQLite.

pub mod database;
#[cfg(feature = "kafka")]
mod kafka;
mod pass;

use self::database::{Address, Polled};
use super::{Reader, Reading};
use crate::config::live::{Server, Url};
use crate::config::{Config, SourceConfig};
use crate::lake::Table;
use crate::{Error, Result};

/// Put before a message that is kept in base 64, so that `erase` knows that it cannot search it.
pub const BASE64_MARK: &str = "base64:";
/// The property that says that a table's live `initial` has been read.
const INITIAL: &str = "silt.initialTable";

pub fn open(config: &Config, reading: &Reading, raws: &[Option<&Table>]) -> Result<Box<dyn Reader>> {
    match is_kafka(&reading.source) {
        true => kafka::open(config, &reading.source, raws),
        false => Polled::of(config, &reading.source)?.open(raws),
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
    let reader = pass::start(INITIAL, raws, move |groups: Vec<pass::Group<bool>>, out| {
        for group in groups.iter().filter(|group| !group.bookmark) {
            database::read_whole(&address, &table, &group.tables, out)?;
            out.settle(&group.tables, Ok(Some(true)));
        }
        Ok(())
    });
    reader.map(Some)
}

/// For each of a source's raw tables, how many rows or offsets the server has that it has not read.
pub fn lag(config: &Config, source: &SourceConfig, raws: &[Table]) -> Result<Vec<u64>> {
    let ask = || match is_kafka(source) {
        true => kafka::lag(source, raws),
        false => Polled::of(config, source)?.lag(raws),
    };
    // The clients block on a runtime of their own, which cannot be done on another runtime's thread.
    std::thread::scope(|scope| scope.spawn(ask).join()).unwrap_or_else(|_| Err(pass::crashed()))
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
