//! A Delta table as a source: its rows at first, and then what each commit adds or changes.
//!
//! The log says which files are only a compaction, so the table may be rewritten at any time.

mod log;
mod rows;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use serde::{Deserialize, Serialize};

pub use self::log::Upstream;
use self::log::{Commit, Latest};
use super::parquet::Batches;
use super::{Body, Chunk, Input, Reader};
use crate::config::SourceConfig;
use crate::lake::log::{Add, protocol};
use crate::lake::{Draft, Table};
use crate::{Error, Result};

/// The properties for a source and for a table's `initial` export.
const CHANGES: &str = "silt.deltaSource";
const INITIAL: &str = "silt.deltaInitial";

#[derive(Clone, Default, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "camelCase")]
struct Bookmark {
    table_id: String,
    /// Zero until the table has been read.
    next_version: u64,
}

/// A file to read, with values to add to each of its rows.
struct Part {
    file: Add,
    constants: Vec<(String, ScalarValue)>,
}

/// Some files of one version, for the tables that have not read them.
struct Pass {
    input: Arc<Input>,
    parts: VecDeque<Part>,
    tables: Arc<[usize]>,
    rows_read: u64,
    /// A whole table with no rows must be heard of too.
    owes_chunk: bool,
}

pub struct Delta {
    upstream: Upstream,
    schema: Arc<Schema>,
    property: &'static str,
    end: Bookmark,
    /// The tables that are behind, each with why it cannot catch up, if it cannot.
    behind: BTreeMap<usize, Option<Error>>,
    passes: VecDeque<Pass>,
    batches: Batches,
    size: u64,
}

impl Delta {
    /// With `is_export`, a table reads it once and takes no later commit.
    pub fn open(upstream: Upstream, source: &SourceConfig, is_export: bool, raws: &[Option<&Table>]) -> Result<Self> {
        let latest = upstream.latest().map_err(|error| error.at(upstream.locate()))?;
        let end = Bookmark { table_id: latest.metadata.id.clone(), next_version: latest.version + 1 };
        let property = if is_export { INITIAL } else { CHANGES };
        let mut by_bookmark: BTreeMap<Bookmark, Vec<usize>> = BTreeMap::new();
        for (table, raw) in raws.iter().enumerate().filter_map(|(table, raw)| Some((table, (*raw)?))) {
            by_bookmark.entry(raw.property(property)?).or_default().push(table);
        }
        by_bookmark.retain(|from, _| *from != end && !(is_export && from.next_version > 0));
        let (mut behind, mut passes) = (BTreeMap::new(), VecDeque::new());
        for (from, tables) in by_bookmark {
            let planner = Planner { upstream: &upstream, latest: &latest, source, is_export };
            let versions = planner.versions(&from).map_err(|error| error.at(upstream.locate()));
            behind.extend(tables.iter().map(|&table| (table, versions.as_ref().err().cloned())));
            passes.extend(versions.into_iter().flatten().map(|(version, parts)| Pass {
                input: Arc::new(Input::named(format!("{}@{version}", upstream.locate()))),
                parts,
                tables: tables[..].into(),
                rows_read: 0,
                owes_chunk: source.has_whole_files() && !is_export,
            }));
        }
        let size = passes.iter().flat_map(|pass: &Pass| &pass.parts).map(|part| part.file.size).sum();
        let schema = protocol::parse_schema(&latest.metadata.schema_string)?;
        Ok(Self { upstream, schema, property, end, behind, passes, batches: Box::new(std::iter::empty()), size })
    }
}

/// Whether a table has read a Delta table as its `initial` export.
pub fn was_export(raw: &Table) -> bool {
    raw.property::<Bookmark>(INITIAL).is_ok_and(|bookmark| bookmark.next_version > 0)
}

/// Chooses the files that a format needs.
struct Planner<'a> {
    upstream: &'a Upstream,
    latest: &'a Latest,
    source: &'a SourceConfig,
    is_export: bool,
}

impl Planner<'_> {
    fn versions(&self, from: &Bookmark) -> Result<Vec<(u64, VecDeque<Part>)>> {
        let (last, afresh) = (self.latest.version, "give the table a new name, so that it reads from the start");
        let whole = || {
            let time_ms = self.upstream.commit(last)?.and_then(|commit| commit.time_ms);
            Ok(vec![(
                last,
                self.parts(last, Commit { added: self.latest.files.clone(), time_ms, ..Commit::default() })?,
            )])
        };
        if from.next_version == 0 || self.source.has_whole_files() {
            return whole();
        }
        if from.table_id != self.latest.metadata.id || from.next_version > last {
            return Err(Error::stopped("this is not the Delta table that was read before").hint(afresh));
        }
        let expired =
            |version| Error::stopped(format!("version {version} left the log before it was read")).hint(afresh);
        let read = |version| {
            Ok((version, self.parts(version, self.upstream.commit(version)?.ok_or_else(|| expired(version))?)?))
        };
        (from.next_version..=last).map(read).collect()
    }

    fn parts(&self, version: u64, commit: Commit) -> Result<VecDeque<Part>> {
        if self.source.format != "delta-cdf" || self.is_export {
            // Rows that were written again are redeliveries, unless only their arrival orders them.
            if !commit.removed.is_empty()
                && self.source.format == "rows"
                && self.source.position.as_ref().is_none_or(Vec::is_empty)
            {
                return Err(Error::stopped(format!(
                    "version {version} changes or deletes rows, which a log of changes does not"
                ))
                .hint("read it with `format = \"delta-cdf\"`, or name the columns that order it in `position`"));
            }
            return Ok(commit.added.into_iter().map(|file| Part { file, constants: Vec::new() }).collect());
        }
        let micros = commit.time_ms.map(|millis| millis.saturating_mul(1000));
        let part = |file: Add, change_type: Option<&str>| {
            let mut constants = vec![
                ("_commit_version".to_owned(), ScalarValue::from(version as i64)),
                ("_commit_timestamp".to_owned(), ScalarValue::TimestampMicrosecond(micros, Some("UTC".into()))),
            ];
            constants.extend(change_type.map(|word| ("_change_type".to_owned(), word.into())));
            Part { file, constants }
        };
        // A commit that only adds or drops whole files has no change files.
        Ok(match commit.change_files.is_empty() {
            false => commit.change_files.into_iter().map(|file| part(file, None)).collect(),
            true => {
                let deletes = commit.removed.into_iter().map(|file| part(file, Some("delete")));
                deletes.chain(commit.added.into_iter().map(|file| part(file, Some("insert")))).collect()
            }
        })
    }
}

impl Reader for Delta {
    fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        let mut size = 0;
        while let Some(pass) = self.passes.front_mut() {
            let first_line = pass.rows_read + 1;
            let body =
                if let Some(batch) = self.batches.next().transpose().map_err(|error| error.at(&pass.input.name))? {
                    pass.rows_read += batch.num_rows() as u64;
                    Body::Rows(batch)
                } else if let Some(part) = pass.parts.pop_front() {
                    (self.batches, size) = (rows::read(&self.upstream, &self.schema, &part)?, size + part.file.size);
                    continue;
                } else if pass.owes_chunk {
                    Body::Json(bytes::Bytes::new())
                } else {
                    self.passes.pop_front();
                    continue;
                };
            pass.owes_chunk = false;
            return Ok(Some(Chunk { input: pass.input.clone(), first_line, body, tables: pass.tables.clone(), size }));
        }
        Ok(None)
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn bookmark(&mut self, table: usize, raw: &mut Draft) -> Result<bool> {
        self.behind.get(&table).map_or(Ok(false), |_| raw.set_property(self.property, &self.end).map(|()| true))
    }

    fn stops(&self, table: usize) -> Option<Error> {
        self.behind.get(&table)?.clone()
    }
}
