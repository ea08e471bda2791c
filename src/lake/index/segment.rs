//! One file of the key index.
//!
//! It holds sorted 16-byte entries, each a print with a row number in its low bits; then the top half
//! of every block's first entry, and of the last entry; then the names and row counts of the files covered, as JSON; then a
//! checksum of all that follows the entries. Its name gives the key's signature and the entry count.

use std::io::Write;
use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use rayon::prelude::*;

use super::Hit;
use crate::Result;
use crate::change::key::{self, Print};
use crate::lake::store::{Blob, Entry, Store};
use crate::lake::{Table, sized};

const ENTRY_BYTES: u64 = 16;
const BLOCK_ENTRIES: usize = sized(128, 4);
/// Blocks are read in runs short enough to stay in the processor's cache.
const RUN_BLOCKS_MAX: usize = sized(64, 4);
const GAP_BLOCKS_MAX: usize = 2;
/// How many entries a merge holds at once.
const MERGE_ENTRIES: usize = sized(1 << 20, 16);

/// Where the segments for one key are kept.
pub struct Shelf<'a> {
    pub store: &'a dyn Store,
    pub folder: String,
    pub signature: u64,
}

/// Data files whose rows are numbered one after another.
pub struct Covered {
    files: Vec<(String, u32)>,
    starts: Vec<u32>,
}

impl Covered {
    pub fn new(files: Vec<(String, u32)>) -> Self {
        let starts = files.iter().scan(0, |next, (_, rows)| Some(std::mem::replace(next, *next + rows))).collect();
        Self { files, starts }
    }

    pub fn start_of(&self, place: usize) -> u32 {
        self.starts[place]
    }

    /// The place of the file that a numbered row is in, and its row there.
    fn resolve(&self, number: u32) -> (usize, u32) {
        let place = self.starts.partition_point(|&start| start <= number) - 1;
        (place, number - self.starts[place])
    }

    fn rows(&self) -> u64 {
        self.files.iter().map(|(_, rows)| u64::from(*rows)).sum()
    }
}

pub struct Segment {
    path: String,
    /// Kept open, so that on a local disk another run's clean-up cannot take it away.
    blob: Box<dyn Blob>,
    covered: Covered,
    fences: Bytes,
}

fn top(entry: u128) -> u64 {
    (entry >> 64) as u64
}

impl Segment {
    /// `None` if the file is for another key, or is damaged.
    pub fn open(shelf: &Shelf<'_>, entry: &Entry) -> Result<Option<Self>> {
        let name =
            entry.path.rsplit('/').next().and_then(|name| name.strip_prefix(&format!("{:016x}-", shelf.signature)));
        let rows = name.and_then(|name| name.split('-').next()?.parse::<u64>().ok());
        let Some(rows) = rows.filter(|rows| rows.saturating_mul(ENTRY_BYTES) < entry.size) else { return Ok(None) };
        let blob = shelf.store.open(&entry.path)?;
        let trailer = blob.read(rows * ENTRY_BYTES..entry.size)?;
        let parts = trailer
            .split_last_chunk()
            .filter(|(rest, checksum)| crc32fast::hash(rest) == u32::from_le_bytes(**checksum));
        let Some((fences, files)) =
            parts.and_then(|(rest, _)| rest.split_at_checked((rows as usize).div_ceil(BLOCK_ENTRIES) * 8 + 8))
        else {
            return Ok(None);
        };
        let covered = Covered::new(serde_json::from_slice(files)?);
        Ok(Some(Self { path: entry.path.clone(), blob, covered, fences: trailer.slice_ref(fences) }))
    }

    /// `portions` are sorted within and between themselves, and have one entry for each covered row.
    pub fn write(
        shelf: &Shelf<'_>,
        covered: Covered,
        portions: impl Iterator<Item = Result<Vec<u128>>>,
    ) -> Result<Self> {
        let Shelf { store, folder, signature } = shelf;
        let path = format!("{folder}/{signature:016x}-{}-{}.keys", covered.rows(), uuid::Uuid::new_v4().simple());
        let mut upload = store.create(&path)?;
        let (mut trailer, mut written, mut last) = (Vec::new(), 0_usize, 0);
        for entries in portions {
            let entries = entries?;
            let first_in_block =
                entries.iter().skip(written.next_multiple_of(BLOCK_ENTRIES) - written).step_by(BLOCK_ENTRIES);
            trailer.extend(first_in_block.flat_map(|&entry| top(entry).to_le_bytes()));
            for run in entries.chunks(RUN_BLOCKS_MAX * BLOCK_ENTRIES * 4) {
                upload.write_all(run.iter().map(|entry| entry.to_le_bytes()).collect::<Vec<_>>().as_flattened())?;
            }
            (written, last) = (written + entries.len(), entries.last().copied().unwrap_or(last));
        }
        trailer.extend(top(last).to_le_bytes());
        let fences = Bytes::copy_from_slice(&trailer);
        serde_json::to_writer(&mut trailer, &covered.files)?;
        trailer.extend(crc32fast::hash(&trailer).to_le_bytes());
        upload.write_all(&trailer)?;
        upload.finish()?;
        Ok(Self { blob: store.open(&path)?, path, covered, fences })
    }

    /// One segment for the files of several that are still in use, merged a range of prints at a time.
    pub fn merge(shelf: &Shelf<'_>, segments: &[Self], is_live: impl Fn(&str) -> bool) -> Result<Self> {
        let mut files: Vec<(String, u32)> = Vec::new();
        let mut place_in_merged = |file: &(String, u32)| {
            (is_live(&file.0) && !files.contains(file)).then(|| {
                files.push(file.clone());
                files.len() - 1
            })
        };
        let places: Vec<Vec<Option<usize>>> =
            segments.iter().map(|segment| segment.covered.files.iter().map(&mut place_in_merged).collect()).collect();
        let covered = Covered::new(files);
        let starts = covered.starts.clone();

        let mut fences: Vec<u64> = segments
            .iter()
            .flat_map(|segment| segment.fences().iter().map(|fence| u64::from_le_bytes(*fence)))
            .collect();
        fences.sort_unstable();
        let mut lows: Vec<u64> = fences.into_iter().step_by(MERGE_ENTRIES / BLOCK_ENTRIES).collect();
        lows.dedup();
        let portions = lows.iter().enumerate().map(|(index, &low)| {
            let tops = low..=lows.get(index + 1).map_or(u64::MAX, |next| next - 1);
            let renumbered = segments.par_iter().zip(&places).map(|(segment, places)| {
                let bytes = segment.blob.read(
                    segment.bytes_of(segment.blocks_of(*tops.start()).start..segment.blocks_of(*tops.end()).end),
                )?;
                let inside = entries(&bytes)
                    .iter()
                    .map(|entry| u128::from_le_bytes(*entry))
                    .filter(|&entry| tops.contains(&top(entry)));
                let moved = inside.map(key::split).filter_map(|(print, number)| {
                    let (place, row) = segment.covered.resolve(number);
                    Some(print | u128::from(starts[places[place]?] + row))
                });
                Ok(moved.collect())
            });
            let mut entries = renumbered.collect::<Result<Vec<Vec<u128>>>>()?.concat();
            // The stable sort finds the runs that are already in order.
            entries.par_sort();
            Ok(entries)
        });
        Self::write(shelf, covered, portions)
    }

    pub fn rows(&self) -> u64 {
        self.covered.rows()
    }

    pub fn file_names(&self) -> impl Iterator<Item = &str> {
        self.covered.files.iter().map(|(name, _)| name.as_str())
    }

    pub fn into_path(self) -> String {
        self.path
    }

    fn fences(&self) -> &[[u8; 8]] {
        self.fences[..self.fences.len() - 8].as_chunks().0
    }

    /// The top halves of its lowest and highest prints.
    fn span(&self) -> RangeInclusive<u64> {
        let top = |bytes: Option<&[u8; 8]>| bytes.map_or(0, |bytes| u64::from_le_bytes(*bytes));
        top(self.fences.first_chunk())..=top(self.fences.last_chunk())
    }

    /// How many of these segments one key could be in. Rising integer keys give segments that do not overlap.
    pub fn depth(segments: &[Self]) -> usize {
        let holding = |top: u64| segments.iter().filter(|segment| segment.span().contains(&top)).count();
        segments.iter().map(|segment| holding(*segment.span().start())).max().unwrap_or(0)
    }

    /// The most segments that do not overlap each other, if that is several, and the rest. A probe reads
    /// no more of such a run than it would of one segment, so merging it gains nothing.
    pub fn set_apart(mut segments: Vec<Self>) -> (Vec<Self>, Vec<Self>) {
        segments.sort_by_key(|segment| *segment.span().end());
        let (mut apart, mut rest) = (Vec::<Self>::new(), Vec::new());
        for segment in segments {
            let follows = apart.last().is_none_or(|last| last.span().end() < segment.span().start());
            if follows { apart.push(segment) } else { rest.push(segment) }
        }
        if apart.len() == 1 {
            rest.append(&mut apart);
        }
        (apart, rest)
    }

    /// The blocks that may hold entries with this top half.
    fn blocks_of(&self, top: u64) -> Range<usize> {
        self.blocks_from(0, top)
    }

    /// The same, for a caller that knows that they start at `first` or later, and probably soon after.
    fn blocks_from(&self, first: usize, top: u64) -> Range<usize> {
        let fences = self.fences();
        let below = first + gallop(&fences[first..], |fence| u64::from_le_bytes(*fence) < top);
        below.saturating_sub(1)..below + gallop(&fences[below..], |fence| u64::from_le_bytes(*fence) == top)
    }

    fn bytes_of(&self, blocks: Range<usize>) -> Range<u64> {
        let offset = |block: usize| ((block * BLOCK_ENTRIES) as u64).min(self.rows()) * ENTRY_BYTES;
        offset(blocks.start)..offset(blocks.end)
    }

    /// For each covered file, the rows that have one of these sorted prints.
    pub fn look_up(&self, table: &Table, prints: &[Print]) -> Result<Vec<(String, Vec<Hit>)>> {
        // Runs of blocks, each with the range of prints to look for in it.
        let mut runs: Vec<(Range<usize>, Range<usize>)> = Vec::new();
        let mut first = 0;
        let (span, before) = (self.span(), |limit: u64| prints.partition_point(|&print| top(print) < limit));
        let within =
            prints.iter().enumerate().skip(before(*span.start())).take_while(|(_, print)| top(**print) <= *span.end());
        for (place, &print) in within {
            let blocks = self.blocks_from(first, top(print));
            first = blocks.start;
            match runs.last_mut() {
                _ if blocks.is_empty() => {}
                Some((run, places))
                    if blocks.start <= run.end + GAP_BLOCKS_MAX && blocks.end - run.start <= RUN_BLOCKS_MAX =>
                {
                    (run.end, places.end) = (blocks.end, place + 1);
                }
                _ => runs.push((blocks, place..place + 1)),
            }
        }
        let runs_per_request = if table.store().is_remote() { 256 } else { 1 };
        let no_hits = || vec![Vec::new(); self.covered.files.len()];
        let searched = runs.par_chunks(runs_per_request).try_fold(no_hits, |mut hits: Vec<Vec<Hit>>, runs| {
            let ranges: Vec<_> = runs.iter().map(|(blocks, _)| self.bytes_of(blocks.clone())).collect();
            for ((_, places), bytes) in runs.iter().zip(self.blob.read_many(&ranges)?) {
                let mut rest = entries(&bytes);
                for place in places.clone() {
                    rest = &rest[gallop(rest, |entry| u128::from_le_bytes(*entry) < prints[place])..];
                    let same = rest
                        .iter()
                        .map(|entry| key::split(u128::from_le_bytes(*entry)))
                        .take_while(|(print, _)| *print == prints[place]);
                    for (file, row) in same.map(|(_, number)| self.covered.resolve(number)) {
                        hits[file].push((row, place as u32));
                    }
                }
            }
            Ok(hits)
        });
        let named = |hits| self.file_names().map(str::to_owned).zip(hits);
        Ok(searched.collect::<Result<Vec<_>>>()?.into_iter().flat_map(named).collect())
    }
}

fn entries(bytes: &[u8]) -> &[[u8; ENTRY_BYTES as usize]] {
    bytes.as_chunks().0
}

/// Like `partition_point`, and quicker when the answer is near the start.
#[inline]
fn gallop<T>(items: &[T], before: impl Fn(&T) -> bool) -> usize {
    let mut end = 1;
    while end <= items.len() && before(&items[end - 1]) {
        end *= 4;
    }
    end / 4 + items[end / 4..(end - 1).min(items.len())].partition_point(before)
}
