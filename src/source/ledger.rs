//! The ledger of input files that have been read, and how far.
//!
//! A million entries cannot be rewritten at each commit. The newest few sit in a table property, and
//! the rest in sorted, immutable segments that the property names. A source's tables share its segments. An entry is
//! six little-endian 64-bit words: two of the hashed path, then the fields of [`Mark`]. Other facts about input are
//! kept in the same form, under keys that no path can have.

use std::collections::{BTreeMap, HashSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

use super::bookmark::{self, Bookmark, FILES, Properties};
use super::tails::Tails;
use super::{SOURCES_FOLDER, folder_of};
use crate::lake::Table;
use crate::{Error, Result};

/// The property for a table's `initial` export.
pub const INITIAL: &str = "silt.initialFiles";
const OWN_FOLDER: &str = "_silt/ledger";
const ENTRY_BYTES: usize = 48;
const INLINE_ENTRIES_MAX: usize = 32;
const HOUR_MS: i64 = 3_600_000;
/// A file is forgotten once it has been missing at two sweeps in a row.
const SWEEP_EVERY_MS: i64 = 30 * 24 * HOUR_MS;

type Name = [u8; 16];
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

/// Whose files a ledger is of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner<'a> {
    Source(&'a str),
    /// One table's `initial` export.
    Table,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Stored {
    /// The digest of the listing that was last read to its end.
    listing: u64,
    recent: String,
    /// Oldest first, each with the time when it was written.
    segments: Vec<(String, i64)>,
    /// Segments in the table's own folder that a RESTORE may need again, each with the time when it was replaced.
    retired: Vec<(String, i64)>,
    /// A sum over the entries' hashes. Format version 1 has none.
    sum: Option<u64>,
    swept_ms: Option<i64>,
    /// The first segment has the entries whose files were missing at that sweep.
    has_missing: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    tails: Option<Tails>,
}

impl Stored {
    /// A retired segment is kept as long as the data files that a RESTORE would need with it.
    fn forget_expired(&mut self, raw: &Table) {
        let (now_ms, retention_ms) = (raw.lake().now_ms(), raw.file_retention_ms());
        self.retired.retain(|(_, retired_ms)| now_ms - retired_ms < retention_ms);
    }
}

pub struct Ledger {
    raw: Table,
    property: &'static str,
    /// Where new segments go.
    folder: String,
    stored: Stored,
    /// The segments and then the recent entries.
    runs: Vec<Bytes>,
    added: BTreeMap<Name, Entry>,
    /// If a sweep is due, the entries whose files are still there.
    present: Option<HashSet<Name>>,
}

impl Owner<'_> {
    fn property(self) -> &'static str {
        if self == Self::Table { INITIAL } else { FILES }
    }
}

impl Ledger {
    /// `None` if the table has already read this very listing, which spares an idle run the segments.
    pub fn unless_read(raw: &Table, owner: Owner<'_>, listing: u64) -> Result<Option<Self>> {
        let mut stored: Stored = raw.property(owner.property())?;
        let is_shareable = owner == Owner::Table || stored.sum.is_some() || stored.segments.is_empty();
        if std::mem::replace(&mut stored.listing, listing) == listing && is_shareable {
            return Ok(None);
        }
        let read = |(name, _): &(String, i64)| raw.store().read(&path_of(raw, name));
        let mut runs = stored.segments.par_iter().map(read).collect::<Result<Vec<_>>>()?;
        runs.push(BASE64_STANDARD.decode(&stored.recent).map_err(Error::storage)?.into());
        let folder = if let Owner::Source(source) = owner { shared_folder(source) } else { OWN_FOLDER.to_owned() };
        let (raw, property) = (raw.clone(), owner.property());
        Ok(Some(Self { raw, property, folder, stored, runs, added: BTreeMap::new(), present: None }))
    }

    /// Has the next run look at the listing even if it is the same, since some of it is still to be read.
    pub fn look_again(&mut self) {
        self.stored.listing = 0;
    }

    pub fn set_tails(&mut self, tails: Option<Tails>) {
        self.stored.tails = tails;
    }

    pub fn fact(&self, key: &str) -> Option<[u64; 4]> {
        self.get(&fact_path(key)).map(|mark| [mark.identity, mark.offset, mark.lines, mark.digest])
    }

    pub fn set_fact(&mut self, key: &str, [identity, offset, lines, digest]: [u64; 4]) {
        self.set(&fact_path(key), Mark { identity, offset, lines, digest });
    }

    /// As earlier runs left it.
    pub fn get(&self, path: &str) -> Option<Mark> {
        let entry = self.entry(&name_of(path))?;
        let word = |index: usize| u64::from_le_bytes(entry.as_chunks().0[index]);
        Some(Mark { identity: word(2), offset: word(3), lines: word(4), digest: word(5) })
    }

    fn entry(&self, name: &[u8]) -> Option<&Entry> {
        self.runs.iter().rev().find_map(|run| find(run, name))
    }

    pub fn set(&mut self, path: &str, mark: Mark) {
        let (name, mut entry) = (name_of(path), [0; ENTRY_BYTES]);
        entry[..16].copy_from_slice(&name);
        entry[16..].copy_from_slice(
            [mark.identity, mark.offset, mark.lines, mark.digest].map(u64::to_le_bytes).as_flattened(),
        );
        if self.entry(&name) == Some(&entry) {
            self.added.remove(&name);
        } else {
            self.added.insert(name, entry);
        }
    }

    /// If a sweep is due, takes the paths and the facts of all the files that are there. The others are forgotten in time.
    pub fn sweep_if_due(&mut self, paths: impl Iterator<Item = String>, facts: impl Iterator<Item = String>) {
        if self.stored.swept_ms.is_some_and(|swept_ms| self.raw.lake().now_ms() - swept_ms >= SWEEP_EVERY_MS) {
            self.present = Some(paths.chain(facts.map(|key| fact_path(&key))).map(|path| name_of(&path)).collect());
        }
    }

    /// Writes any new segment, and returns the property that names it.
    pub fn save(mut self) -> Result<Properties> {
        // An export's ledger costs a commit of its table, which a listing alone is not worth.
        if self.added.is_empty() && self.property == INITIAL {
            return Ok(Vec::new());
        }
        let change =
            |(name, new): (&Name, &Entry)| xxh3_64(new).wrapping_sub(self.entry(name).map_or(0, |old| xxh3_64(old)));
        let sum = self.stored.sum.map(|sum| self.added.iter().map(change).fold(sum, u64::wrapping_add));
        let added = std::mem::take(&mut self.added).into_values().collect();
        let mut merged = merge(added, &self.runs.pop().unwrap_or_default());
        let sum = match sum.filter(|_| self.present.is_none()) {
            Some(sum) => sum,
            None => self.write_anew(&mut merged)?,
        };
        if merged.len() > INLINE_ENTRIES_MAX {
            // Taking in every segment that is not much larger leaves a logarithmic number of them.
            while self.runs.len() > usize::from(self.stored.has_missing)
                && self.runs.last().is_some_and(|run| entries(run).len() <= 4 * merged.len())
            {
                merged = merge(merged, &self.retire_last());
            }
            self.write_segment(&std::mem::take(&mut merged))?;
        }
        self.stored.forget_expired(&self.raw);
        (self.stored.sum, self.stored.recent) = (Some(sum), BASE64_STANDARD.encode(merged.as_flattened()));
        Ok(vec![bookmark::property(self.property, &self.stored)?])
    }

    /// Takes every segment into `merged`, and sweeps if that is due. Returns the sum of what is left.
    fn write_anew(&mut self, merged: &mut Vec<Entry>) -> Result<u64> {
        let was_missing = self.runs.first().filter(|_| self.stored.has_missing).cloned().unwrap_or_default();
        while !self.runs.is_empty() {
            *merged = merge(std::mem::take(merged), &self.retire_last());
        }
        let is_missing =
            |entry: &mut Entry| self.present.as_ref().is_some_and(|present| !present.contains(&entry[..16]));
        let mut missing: Vec<Entry> = merged.extract_if(.., is_missing).collect();
        missing.retain(|entry| find(&was_missing, &entry[..16]) != Some(entry));
        (self.stored.swept_ms, self.stored.has_missing) = (Some(self.raw.lake().now_ms()), !missing.is_empty());
        if self.stored.has_missing {
            self.write_segment(&missing)?;
        }
        Ok(merged.iter().chain(&missing).map(|entry| xxh3_64(entry)).fold(0, u64::wrapping_add))
    }

    fn retire_last(&mut self) -> Bytes {
        let now_ms = self.raw.lake().now_ms();
        // Vacuum spares a young file anyway, and never looks at shared ones.
        let needs_keeping = |(name, written_ms): &(String, i64)| !is_shared(name) && now_ms - written_ms > HOUR_MS;
        self.stored.retired.extend(self.stored.segments.pop().filter(needs_keeping).map(|(name, _)| (name, now_ms)));
        self.runs.pop().unwrap_or_default()
    }

    fn write_segment(&mut self, entries: &[Entry]) -> Result<()> {
        let name = format!("{}/{}", self.folder, uuid::Uuid::new_v4().simple());
        self.raw.store().put(&path_of(&self.raw, &name), entries.as_flattened())?;
        self.stored.segments.push((name, self.raw.lake().now_ms()));
        self.runs.push(Bytes::copy_from_slice(entries.as_flattened()));
        Ok(())
    }
}

/// The same for two ledgers that have the same entries and have read the same listing.
pub fn digest_of(json: &str) -> Option<u64> {
    let stored: Stored = serde_json::from_str(json).ok()?;
    Some(xxh3_64_with_seed(&stored.listing.to_le_bytes(), stored.sum?))
}

pub fn tails_of(raw: &Table) -> Result<Option<Tails>> {
    raw.property::<Stored>(FILES).map(|stored| stored.tails)
}

pub fn has_entries(raw: &Table, property: &str) -> Result<bool> {
    raw.property::<Stored>(property).map(|stored| !stored.recent.is_empty() || !stored.segments.is_empty())
}

/// The segments in a table's own folder that vacuum must keep.
pub fn segment_files(raw: &Table) -> Result<Vec<String>> {
    let mut stored =
        [FILES, INITIAL].map(|property| raw.property::<Stored>(property)).into_iter().collect::<Result<Vec<_>>>()?;
    stored.iter_mut().for_each(|stored| stored.forget_expired(raw));
    let names = stored.into_iter().flat_map(|stored| [stored.segments, stored.retired].concat()).map(|(name, _)| name);
    Ok(names.filter(|name| !is_shared(name)).collect())
}

/// The paths of the shared segments that a bookmark needs.
pub fn shared_segments(bookmark: &Bookmark) -> Result<Vec<String>> {
    let stored: Stored = bookmark.property_json(FILES).map(serde_json::from_str).transpose()?.unwrap_or_default();
    Ok(stored.segments.into_iter().map(|(name, _)| name).filter(|name| is_shared(name)).collect())
}

pub fn shared_folder(source: &str) -> String {
    format!("{}/ledger", folder_of(source))
}

/// A shared segment is named from the top of the warehouse, and any other from its table's folder.
fn is_shared(name: &str) -> bool {
    name.starts_with(SOURCES_FOLDER)
}

fn path_of(raw: &Table, name: &str) -> String {
    if is_shared(name) { name.to_owned() } else { raw.path_of(name) }
}

fn fact_path(key: &str) -> String {
    format!("\0{key}")
}

fn name_of(path: &str) -> Name {
    xxh3_128(path.as_bytes()).to_le_bytes()
}

fn entries(run: &[u8]) -> &[Entry] {
    run.as_chunks().0
}

fn find<'a>(run: &'a [u8], name: &[u8]) -> Option<&'a Entry> {
    entries(run).get(entries(run).binary_search_by(|entry| entry[..16].cmp(name)).ok()?)
}

fn merge(mut newer: Vec<Entry>, older: &[u8]) -> Vec<Entry> {
    newer.extend_from_slice(entries(older));
    newer.sort_by(|a, b| a[..16].cmp(&b[..16]));
    newer.dedup_by(|later, kept| later[..16] == kept[..16]);
    newer
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

    use super::*;
    use crate::lake::Lake;
    use crate::lake::store::Local;

    #[test]
    fn a_file_is_forgotten_once_two_sweeps_have_missed_it() {
        let (folder, now) = (tempfile::tempdir().unwrap(), Arc::new(AtomicI64::new(0)));
        let clock = now.clone();
        let store = Arc::new(Local::new(folder.path().to_owned()));
        let lake = Lake { clock: Arc::new(move || clock.load(SeqCst) * 1000), ..Lake::new(store) };
        let open = |bookmark: &Bookmark| {
            let listing = fastrand::u64(1..);
            Ledger::unless_read(&bookmark.laid_over(&lake.no_table()), Owner::Source("shop"), listing).unwrap().unwrap()
        };
        let sync = |bookmark: &Bookmark, files: std::ops::Range<u32>| {
            let mut ledger = open(bookmark);
            ledger.sweep_if_due(files.clone().map(|file| file.to_string()), std::iter::empty());
            files.for_each(|file| ledger.set(&file.to_string(), Mark::default()));
            let saved = bookmark.with(&ledger.save().unwrap());
            now.fetch_add(SWEEP_EVERY_MS, SeqCst);
            saved
        };
        let known = |bookmark: &Bookmark| {
            let ledger = open(bookmark);
            ((0..300).filter(|file| ledger.get(&file.to_string()).is_some()).count(), ledger.stored.sum)
        };
        let second = sync(&sync(&Bookmark::default(), 0..100), 50..200);
        assert_eq!(known(&second).0, 200);
        let fourth = sync(&sync(&second, 100..300), 100..300);
        assert_eq!(known(&fourth), known(&sync(&Bookmark::default(), 100..300)));
        assert_eq!(known(&fourth).0, 200);
    }
}
