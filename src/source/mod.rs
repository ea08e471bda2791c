//! Where records come from, and the bookmark that says how far each table has read.
//!
//! A source knows nothing of what records mean. It cuts its input into chunks that can be decoded
//! on any core, and keeps its bookmark in the same commit as the events that the bookmark covers.

pub mod avro;
pub mod bookmark;
mod changes;
pub mod csv;
mod delta;
pub mod fabric;
mod files;
pub mod folders;
#[cfg(test)]
pub mod fuzz;
mod input;
pub mod ledger;
mod listing;
pub mod live;
pub mod parquet;
mod single;
pub mod snapshots;
mod tails;
mod text;

use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;

pub use self::bookmark::{Bookmark, Properties};
use self::delta::{Delta, Upstream};
pub use self::files::Batching;
use self::files::Files;
pub use self::input::Reading;
pub use self::listing::{Listing, matcher, split_pattern};
pub use self::single::Single;
use crate::config::Config;
use crate::lake::{ParquetFile, Table};
use crate::{Error, Result};

const SOURCES_FOLDER: &str = "_silt/sources";

/// Where the warehouse keeps what it knows of a source.
pub fn folder_of(source: &str) -> String {
    format!("{SOURCES_FOLDER}/{source}")
}

/// A reader of the next batch of what is new in a source. `raws` has a place for each bookmark, as a table that
/// holds it. An empty place reads nothing.
pub fn open(
    config: &Config,
    reading: Reading,
    raws: &[Option<&Table>],
    batching: &Batching<'_>,
) -> Result<Option<Box<dyn Reader>>> {
    match (&reading.source.path.clone(), &reading.source.url) {
        (Some(path), _) => Ok(Some(match Upstream::find(path, config)? {
            Some(upstream) => Box::new(Delta::open(upstream, &reading.source, false, raws)?),
            None => Box::new(Files::of_source(path, config, reading, raws, batching)?),
        })),
        (_, Some(_)) => live::open(config, &reading, raws).map(Some),
        _ => Ok(None),
    }
}

/// A reader of what is new in the `initial` export of the one table in `raws`.
pub fn open_export(
    path: &str,
    config: &Config,
    reading: Reading,
    raws: &[Option<&Table>],
) -> Result<Option<Box<dyn Reader>>> {
    if let Some(reader) = live::open_export(path, config, &reading, raws)? {
        return Ok(Some(reader));
    }
    if let Some(upstream) = Upstream::find(path, config)? {
        return Ok(Some(Box::new(Delta::open(upstream, &reading.source, true, raws)?)));
    }
    let was_read = || {
        raws.iter()
            .flatten()
            .any(|raw| ledger::has_entries(raw, ledger::INITIAL).unwrap_or(false) || delta::was_export(raw))
    };
    match Listing::of(path, config) {
        // Once it has been read, an export may be thrown away.
        Err(_) if was_read() => Ok(None),
        listing => Ok(Some(Box::new(Files::of_export(listing?, reading, raws)?))),
    }
}

pub fn is_delta_table(path: &str, config: &Config) -> bool {
    Upstream::find(path, config).is_ok_and(|table| table.is_some())
}

pub fn not_utf8(what: &str) -> Error {
    Error::input(format!("{what} is not UTF-8")).hint("set `encoding`, for example to \"windows-1252\" or \"utf-16le\"")
}

/// A run of whole records from one input.
pub struct Chunk {
    pub input: Arc<Input>,
    /// The line, or the row, of its first record. Both count from 1.
    pub first_line: u64,
    pub body: Body,
    /// The tables that have not read it yet, by their place in the list that the reader was given.
    pub tables: Arc<[usize]>,
    /// Its share of [`Reader::size`].
    pub size: u64,
}

/// A file, or whatever else records are counted within.
#[derive(Debug, Default)]
pub struct Input {
    /// As it is shown in errors and stored in `_input`.
    pub name: String,
    /// A file's path below the source's folder.
    pub path: String,
    /// Set if its JSON was made from Avro, whose schema gives the types.
    pub avro: Option<Arc<avro::Schema>>,
    /// Set if it is the whole table, or a part of it. All the chunks of one snapshot come in a row.
    pub snapshot: Option<Arc<Snapshot>>,
    /// It was read before with other content, and is now read again from its start.
    pub is_rewritten: bool,
    /// When a file was last written, in microseconds.
    pub modified: Option<i64>,
    /// Set in a Fabric landing zone, if its table's folder has any.
    pub metadata: Option<Arc<fabric::Metadata>>,
}

/// One full export, in one input or in several.
#[derive(Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// The same for all of its parts, in every run.
    pub name: String,
    /// The time that its path gives, in microseconds.
    pub time: Option<i64>,
    /// Its other parts were read in an earlier run, and these are only the new ones.
    pub adds_parts: bool,
}

/// A last line that was read while it was still being written, and is read again now that it is whole.
#[derive(Clone, Debug)]
pub struct CutLine {
    /// The path below the source's folder at which the file was read then.
    pub path: String,
    pub line: u64,
}

impl Input {
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// A file's name without its folders and extensions.
    pub fn stem(&self) -> &str {
        self.path.rsplit('/').next().and_then(|name| name.split('.').next()).unwrap_or_default()
    }
}

pub enum Body {
    Json(Bytes),
    Csv(Arc<csv::Layout>, Bytes),
    /// A row group, left for the core that decodes it to read.
    Parquet(Arc<ParquetFile>, usize),
    Rows(RecordBatch),
}

impl Body {
    /// About how much memory it takes once decoded.
    pub fn memory(&self) -> usize {
        match self {
            Self::Json(text) => text.len() / 2,
            Self::Csv(_, text) => text.len() * 2,
            Self::Parquet(file, group) => file.memory_of(*group) as usize,
            Self::Rows(batch) => batch.get_array_memory_size(),
        }
    }
}

/// One pass over what is new in a source, for several tables at once.
pub trait Reader: Send {
    /// Chunks come in the order of ingest.
    fn next_chunk(&mut self) -> Result<Option<Chunk>>;

    /// About how much there is to read, for the progress bar.
    fn size(&self) -> u64;

    /// Once every chunk has been taken, the properties that move a bookmark past them.
    fn bookmark(&mut self, table: usize) -> Result<Properties>;

    /// Once every chunk has been taken, whether input was left for another batch.
    fn has_more(&self) -> bool {
        false
    }

    /// After a failure, the path of the file that was being read.
    fn current_file(&self) -> Option<&str> {
        None
    }

    /// Why one table cannot go on though the others can, such as a gap after its own bookmark.
    fn stops(&self, _table: usize) -> Option<Error> {
        None
    }

    /// Once every chunk has been taken, the lines whose events from earlier runs a table must take back.
    fn cut_lines(&self, _table: usize) -> Vec<CutLine> {
        Vec::new()
    }

    /// Once every chunk has been taken, why a table must be copied afresh: its source changed in a way that no event shows.
    fn needs_copy(&self, _table: usize) -> Option<String> {
        None
    }

    /// Once every chunk has been taken, whether a resync found that a table's log has started again from its first id.
    /// The bookmark then starts over, and the new log is left for the next pass.
    fn log_restarted(&self, _table: usize) -> bool {
        false
    }

    /// What the user should know about this pass.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }
}
