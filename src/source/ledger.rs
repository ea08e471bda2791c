//! The ledger of input files that a raw table has read, and how far.
//!
//! A million entries cannot be rewritten at each commit. The newest few sit in a table property, and
//! the rest in sorted, immutable segments that the property names. An entry is six little-endian
//! 64-bit words: two of the hashed path, then the fields of [`Mark`]. Other facts about input are kept in the same
//! form, under keys that no path can have.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::lake::{Draft, Table};
use crate::{Error, Result};

/// The properties for a source's files and for a table's `initial` export.
pub const CHANGES: &str = "silt.files";
pub const INITIAL: &str = "silt.initialFiles";
const ENTRY_BYTES: usize = 48;
const INLINE_ENTRIES_MAX: usize = 32;
const HOUR_MS: i64 = 3_600_000;

type Entry = [u8; ENTRY_BYTES];

/// How far a file was read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    pub identity: u64,
    /// In bytes of unpacked UTF-8 text.
    pub offset: u64,
    pub lines: u64,
    /// Of everything before the offset.
    pub digest: u64,
}

impl Mark {
    /// For files that were read to their ends. Version 1 gave no Parquet file an offset.
    pub fn has_content_of(self, other: Self) -> bool {
        self.digest == other.digest && (self.offset == other.offset || self.offset == 0)
    }
}

#[derive(Default, Deserialize, Serialize)]
struct Stored {
    /// The digest of the listing that was last read to its end.
    listing: u64,
    recent: String,
    /// Oldest first, each with the time when it was written.
    segments: Vec<(String, i64)>,
    /// Segments that a RESTORE may need again, each with the time when it was replaced.
    retired: Vec<(String, i64)>,
}

impl Stored {
    /// A retired segment is kept as long as the data files that a RESTORE would need with it.
    fn forget_expired(&mut self, raw: &Table) {
        let (now_ms, retention_ms) = (raw.lake().now_ms(), raw.file_retention_ms());
        self.retired.retain(|(_, retired_ms)| now_ms - retired_ms < retention_ms);
    }
}

pub struct Ledger {
    property: &'static str,
    stored: Stored,
    /// The segments and then the recent entries.
    runs: Vec<Bytes>,
    added: BTreeMap<[u8; 16], Entry>,
}

impl Ledger {
    /// `None` if the table has already read this very listing, which spares an idle run the segments.
    pub fn unless_read(raw: &Table, property: &'static str, listing: u64) -> Result<Option<Self>> {
        let mut stored: Stored = raw.property(property)?;
        if std::mem::replace(&mut stored.listing, listing) == listing {
            return Ok(None);
        }
        let mut runs = stored
            .segments
            .par_iter()
            .map(|(name, _)| raw.store().read(&raw.path_of(name)))
            .collect::<Result<Vec<_>>>()?;
        runs.push(BASE64_STANDARD.decode(&stored.recent).map_err(Error::storage)?.into());
        Ok(Some(Self { property, stored, runs, added: BTreeMap::new() }))
    }

    /// Has the next run look at the listing even if it is the same, since some of it is still to be read.
    pub fn look_again(&mut self) {
        self.stored.listing = 0;
    }

    pub fn fact(&self, key: &str) -> Option<[u64; 4]> {
        self.get(&format!("\0{key}")).map(|mark| [mark.identity, mark.offset, mark.lines, mark.digest])
    }

    pub fn set_fact(&mut self, key: &str, [identity, offset, lines, digest]: [u64; 4]) {
        self.set(&format!("\0{key}"), Mark { identity, offset, lines, digest });
    }

    /// As earlier runs left it.
    pub fn get(&self, path: &str) -> Option<Mark> {
        let name = name_of(path);
        let entry = self
            .runs
            .iter()
            .rev()
            .map(|run| entries(run))
            .find_map(|run| run.get(run.binary_search_by(|entry| entry[..16].cmp(&name)).ok()?))?;
        let word = |index: usize| u64::from_le_bytes(entry.as_chunks().0[index]);
        Some(Mark { identity: word(2), offset: word(3), lines: word(4), digest: word(5) })
    }

    pub fn set(&mut self, path: &str, mark: Mark) {
        let (name, mut entry) = (name_of(path), [0; ENTRY_BYTES]);
        entry[..16].copy_from_slice(&name);
        entry[16..].copy_from_slice(
            [mark.identity, mark.offset, mark.lines, mark.digest].map(u64::to_le_bytes).as_flattened(),
        );
        if self.get(path) == Some(mark) {
            self.added.remove(&name);
        } else {
            self.added.insert(name, entry);
        }
    }

    /// Says whether there was anything to save.
    pub fn save(mut self, raw: &mut Draft) -> Result<bool> {
        if self.added.is_empty() {
            return Ok(false);
        }
        let now_ms = raw.lake().now_ms();
        let mut merged = merge(self.added.into_values().collect(), &self.runs.pop().unwrap_or_default());
        if merged.len() > INLINE_ENTRIES_MAX {
            // Taking in every segment that is not much larger leaves a logarithmic number of them.
            while let Some(run) = self.runs.pop_if(|run| entries(run).len() <= 4 * merged.len()) {
                merged = merge(merged, &run);
                // Vacuum spares a young file anyway.
                let old = self.stored.segments.pop().filter(|(_, written_ms)| now_ms - written_ms > HOUR_MS);
                self.stored.retired.extend(old.map(|(name, _)| (name, now_ms)));
            }
            let name = format!("_silt/ledger/{}", uuid::Uuid::new_v4().simple());
            raw.store().put(&raw.path_of(&name), std::mem::take(&mut merged).as_flattened())?;
            self.stored.segments.push((name, now_ms));
        }
        self.stored.forget_expired(raw);
        self.stored.recent = BASE64_STANDARD.encode(merged.as_flattened());
        raw.set_property(self.property, &self.stored)?;
        Ok(true)
    }
}

pub fn has_entries(raw: &Table, property: &str) -> Result<bool> {
    raw.property::<Stored>(property).map(|stored| !stored.recent.is_empty() || !stored.segments.is_empty())
}

/// The segments that vacuum must keep.
pub fn segment_files(raw: &Table) -> Result<Vec<String>> {
    let mut stored =
        [CHANGES, INITIAL].map(|property| raw.property::<Stored>(property)).into_iter().collect::<Result<Vec<_>>>()?;
    stored.iter_mut().for_each(|stored| stored.forget_expired(raw));
    Ok(stored.into_iter().flat_map(|stored| [stored.segments, stored.retired].concat()).map(|(name, _)| name).collect())
}

fn name_of(path: &str) -> [u8; 16] {
    xxh3_128(path.as_bytes()).to_le_bytes()
}

fn entries(run: &[u8]) -> &[Entry] {
    run.as_chunks().0
}

fn merge(mut newer: Vec<Entry>, older: &[u8]) -> Vec<Entry> {
    newer.extend_from_slice(entries(older));
    newer.sort_by(|a, b| a[..16].cmp(&b[..16]));
    newer.dedup_by(|later, kept| later[..16] == kept[..16]);
    newer
}
