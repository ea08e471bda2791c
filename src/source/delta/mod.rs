//! A Delta table as a source: its rows at first, and then what each commit adds or changes.
//!
//! The log says which files are only a compaction, so the table may be rewritten at any time.

mod columns;
mod difference;
mod plan;
mod rows;
mod upstream;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::plan::{Planner, Takes, Version};
pub use self::upstream::Upstream;
use super::{Body, Chunk, Input, Properties, Reader, Snapshot, bookmark};
use crate::config::live::OnGap;
use crate::config::{FormatName, SourceConfig};
use crate::lake::Table;
use crate::{Error, ErrorKind, Result};

/// The property for a table's `initial` export.
const INITIAL: &str = "silt.deltaInitial";
/// The way out when changes were lost before they were read.
const RESYNC: &str =
    "run `silt resync` with `--from` and a full export; for `delta-cdf`, the Delta table itself is one";

#[derive(Clone, Default, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "camelCase")]
struct Bookmark {
    table_id: String,
    /// Zero until the table has been read.
    next_version: u64,
}

impl Bookmark {
    /// Whether the table that was read has since been made again, or put back from a backup.
    fn is_lost_to(&self, end: &Self) -> bool {
        self.next_version > 0 && (self.table_id != end.table_id || self.next_version > end.next_version)
    }
}

/// One version, for the tables that have not read it.
struct Pass {
    input: Arc<Input>,
    version: Version,
    tables: Arc<[usize]>,
    rows_read: u64,
    /// A snapshot with no rows must be heard of too.
    owes_chunk: bool,
}

pub struct Delta {
    property: &'static str,
    end: Bookmark,
    /// The tables that are behind, each with why it cannot catch up, if it cannot.
    behind: BTreeMap<usize, Option<Error>>,
    /// The tables whose bookmarks are in a log that is no longer there.
    restarted: Vec<usize>,
    /// A resync is about to take a full copy, which makes up for whatever cannot be read.
    skips_gaps: bool,
    passes: VecDeque<Pass>,
    size: u64,
}

impl Delta {
    /// With `is_export`, a table reads it once and takes no later commit.
    pub fn open(upstream: Upstream, source: &SourceConfig, is_export: bool, raws: &[Option<&Table>]) -> Result<Self> {
        let latest = upstream.latest().map_err(|error| error.at(&upstream.name))?;
        let table_id = latest.table_configuration().metadata().id().to_owned();
        let end = Bookmark { table_id, next_version: latest.version() + 1 };
        let property = if is_export { INITIAL } else { bookmark::DELTA };
        let mut by_bookmark: BTreeMap<Bookmark, Vec<usize>> = BTreeMap::new();
        for (table, raw) in raws.iter().enumerate().filter_map(|(table, raw)| Some((table, (*raw)?))) {
            by_bookmark.entry(raw.property(property)?).or_default().push(table);
        }
        by_bookmark.retain(|from, _| *from != end && !(is_export && from.next_version > 0));
        let is_snapshot = source.has_whole_files() && !is_export;
        let takes = match source.format {
            _ if is_export || is_snapshot => Takes::Table,
            FormatName::DeltaCdf => Takes::Changes,
            _ => Takes::NewRows,
        };
        let planner = Planner { upstream: &upstream, latest: &latest, source, takes };
        let skips_gaps = matches!(source.on_gap, OnGap::Resync);
        let (mut behind, mut restarted, mut passes) = (BTreeMap::new(), Vec::new(), VecDeque::new());
        for (from, tables) in by_bookmark {
            let versions = if takes != Takes::Table && from.is_lost_to(&end) {
                restarted.extend(&tables);
                Err(Error::stopped("this is not the Delta table that was read before").hint(RESYNC))
            } else {
                planner.versions(from.next_version)
            };
            let error = versions.as_ref().err().filter(|error| !(skips_gaps && is_gap(error)));
            behind.extend(tables.iter().map(|&table| (table, error.map(|error| error.clone().at(&upstream.name)))));
            passes.extend(versions.into_iter().flatten().map(|version| {
                let name = format!("{}@{}", upstream.name, version.number);
                // The id tells this version from the same one of a table that was made again.
                let snapshot = Snapshot { name: format!("{name} ({})", end.table_id), time: None, adds_parts: false };
                let input = Arc::new(Input { snapshot: is_snapshot.then(|| Arc::new(snapshot)), ..Input::named(name) });
                Pass { input, version, tables: tables[..].into(), rows_read: 0, owes_chunk: is_snapshot }
            }));
        }
        let size = passes.iter().map(|pass: &Pass| pass.version.bytes).sum();
        Ok(Self { property, end, behind, restarted, skips_gaps, passes, size })
    }
}

fn is_gap(error: &Error) -> bool {
    error.kind() == ErrorKind::Stopped
}

/// Whether a table has read a Delta table as its `initial` export.
pub fn was_export(raw: &Table) -> bool {
    raw.property::<Bookmark>(INITIAL).is_ok_and(|bookmark| bookmark.next_version > 0)
}

impl Reader for Delta {
    fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        while let Some(pass) = self.passes.front_mut() {
            let first_line = pass.rows_read + 1;
            let next = pass.version.rows.next().filter(|next| !(self.skips_gaps && next.as_ref().is_err_and(is_gap)));
            let body = match next.transpose().map_err(|error| error.at(&pass.input.name))? {
                Some(batch) if batch.num_rows() == 0 => continue,
                Some(batch) => {
                    pass.rows_read += batch.num_rows() as u64;
                    Body::Rows(batch)
                }
                None if pass.owes_chunk => Body::Json(bytes::Bytes::new()),
                None => {
                    self.passes.pop_front();
                    continue;
                }
            };
            // For the progress bar, rows take about a quarter of their memory in a file.
            let size = pass.version.bytes.min(body.memory() as u64 / 4);
            (pass.owes_chunk, pass.version.bytes) = (false, pass.version.bytes - size);
            return Ok(Some(Chunk { input: pass.input.clone(), first_line, body, tables: pass.tables.clone(), size }));
        }
        Ok(None)
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn bookmark(&mut self, table: usize) -> Result<Properties> {
        self.behind.get(&table).into_iter().map(|_| bookmark::property(self.property, &self.end)).collect()
    }

    fn log_restarted(&self, table: usize) -> bool {
        self.restarted.contains(&table)
    }

    fn stops(&self, table: usize) -> Option<Error> {
        self.behind.get(&table)?.clone()
    }
}
