//! Decoding some chunks on all cores.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use super::Feed;
use super::intake::Knowledge;
use super::prepare::{Plan, Prepared};
use crate::config::TableConfig;
use crate::format::{self, Changes, Reject, Route};
use crate::source::{Body, Chunk};
use crate::{Error, Result};

/// What even a null takes.
const CELL_BYTES_MIN: usize = 5;

pub struct DecodedChunk {
    /// Its `tables` are now places among the run's tables.
    pub chunk: Chunk,
    /// The search for new tables has not read it yet.
    pub is_searched: bool,
    pub pieces: Vec<(usize, Result<Prepared>)>,
    /// The changes of tables that were closed.
    pub unprepared: Vec<(usize, Changes)>,
    pub rejects: Vec<Reject>,
    pub unrouted: BTreeMap<String, u64>,
    /// The records that did not fit, which must be taken in next.
    pub rest: Option<Chunk>,
}

/// Why the input cannot be read on.
pub struct Unreadable {
    pub error: Error,
    /// The file's path, if the input is files.
    pub path: Option<String>,
}

/// Each chunk comes with whether it is to be searched. It stops taking them once they have filled `bytes_max`, which
/// sparse records do long before their text would.
pub fn decode(
    mut chunks: impl Iterator<Item = Result<(Chunk, bool), Unreadable>> + Send,
    feed: Feed<'_>,
    tables: &[Knowledge<'_>],
    bytes_max: usize,
) -> Vec<Result<DecodedChunk, Unreadable>> {
    let failed = TableConfig::default();
    let routes: Vec<Route<'_>> = tables.iter().map(|table| table.route().unwrap_or(Route::new(&failed))).collect();
    let bytes = AtomicUsize::new(0);
    let decode = |(mut chunk, is_searched): (Chunk, bool)| {
        let (decoded, rest) = format::decode_some(&mut chunk, feed.format, feed.source, &routes)
            .map_err(|error| Unreadable { error: at_input(error, &chunk), path: Some(chunk.input.path.clone()) })?;
        let cells = decoded.changes.iter().map(|(_, changes)| changes.len() * changes.frame.columns.len());
        bytes.fetch_add(cells.sum::<usize>() * CELL_BYTES_MIN, Ordering::Relaxed);
        let format::Decoded { changes: unprepared, rejects, unrouted, .. } = decoded;
        let mut decoded = DecodedChunk { chunk, is_searched, pieces: Vec::new(), unprepared, rejects, unrouted, rest };
        decoded.prepare(feed, |table| if let Knowledge::Plan(plan) = &tables[table] { Some(plan) } else { None });
        Ok(decoded)
    };
    let chunks = std::iter::from_fn(|| (bytes.load(Ordering::Relaxed) <= bytes_max).then(|| chunks.next())?);
    let mut wave: Vec<_> =
        chunks.enumerate().par_bridge().map(|(place, chunk)| (place, chunk.and_then(decode))).collect();
    wave.sort_by_key(|(place, _)| *place);
    wave.into_iter().map(|(_, decoded)| decoded).collect()
}

impl DecodedChunk {
    /// Prepares the changes of the tables that have a plan.
    pub fn prepare<'p>(&mut self, feed: Feed<'_>, plan_of: impl Fn(usize) -> Option<&'p Plan<'p>>) {
        for (table, changes) in std::mem::take(&mut self.unprepared) {
            match plan_of(table) {
                Some(plan) => {
                    let prepared = plan.prepare(changes, table, feed.format, &mut self.rejects);
                    self.pieces.push((table, prepared.map_err(|error| at_input(error, &self.chunk))));
                }
                None => self.unprepared.push((table, changes)),
            }
        }
        // The text is needed no longer, unless it has bad records.
        if self.unprepared.is_empty() && self.rejects.is_empty() {
            self.chunk.body = Body::Json(bytes::Bytes::new());
        }
    }

    /// The tables that it may leave a mark on though they get no event: those of its bad records, or all if it is of
    /// a file that may have been mended.
    pub fn troubled_tables(&self) -> Vec<usize> {
        match self.chunk.input.is_rewritten || self.rejects.iter().any(|reject| reject.table.is_none()) {
            true => self.chunk.tables.to_vec(),
            false => self.rejects.iter().filter_map(|reject| reject.table).collect(),
        }
    }
}

fn at_input(error: Error, chunk: &Chunk) -> Error {
    if error.message().contains(&chunk.input.name) { error } else { error.at(&chunk.input.name) }
}
