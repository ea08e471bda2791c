//! One file of the key index.
//!
//! It holds sorted entries, each a print with a row number in its low bits, packed in blocks. A trailer follows: the
//! top half of every block's first entry, and of the last entry; the length of every block; the names and row counts
//! of the files covered, as JSON; and a checksum. Its name gives the key's signature, the entry count and the
//! trailer's length.

use std::io::Write;
use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use rayon::prelude::*;

use super::block::{Block, top};
use super::{Hit, Limit};
use crate::change::key::{self, Print};
use crate::lake::store::{Blob, Entry, Store};
use crate::lake::{Table, sized};
use crate::{Error, ErrorKind, Result};

const BLOCK_ENTRIES: usize = sized(128, 4);
/// From a bucket, a segment up to this size comes whole with its trailer, which saves a round trip.
const WHOLE_BYTES_MAX: u64 = sized(1 << 20, 256) as u64;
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

pub struct Search<'a> {
    /// Sorted.
    pub prints: &'a [Print],
    /// For each file that the segment covers, whether its rows count.
    pub wanted: Vec<bool>,
    pub(super) limit: &'a Limit,
}

pub struct Segment {
    path: String,
    pub written_ms: i64,
    /// Kept open, so that on a local disk another run's clean-up cannot take it away.
    blob: Box<dyn Blob>,
    covered: Covered,
    fences: Bytes,
    /// Where each block starts, and then where the last one ends.
    offsets: Vec<u64>,
}

/// The bytes that the fences and the lengths of the blocks take in the trailer.
fn trailer_parts(rows: u64) -> (usize, usize) {
    let blocks = (rows as usize).div_ceil(BLOCK_ENTRIES);
    (8 * blocks + 8, 2 * blocks)
}

impl Segment {
    /// `None` if the file is for another key, or is damaged.
    pub fn open(shelf: &Shelf<'_>, entry: &Entry) -> Result<Option<Self>> {
        let name =
            entry.path.rsplit('/').next().and_then(|name| name.strip_prefix(&format!("{:016x}-", shelf.signature)));
        let number = |place| name?.split('-').nth(place)?.parse::<u32>().ok().map(u64::from);
        let start = number(1).and_then(|trailer_bytes| entry.size.checked_sub(trailer_bytes));
        let Some((rows, start)) = number(0).zip(start) else { return Ok(None) };
        let blob = match shelf.store.is_remote() && entry.size <= WHOLE_BYTES_MAX {
            true => Box::new(shelf.store.read(&entry.path)?),
            false => shelf.store.open(&entry.path)?,
        };
        let trailer = blob.read(start..entry.size)?;
        let segment = Self::with_trailer(entry.path.clone(), blob, rows, &trailer);
        Ok(segment.map(|segment| Self { written_ms: entry.modified_ms, ..segment }))
    }

    fn with_trailer(path: String, blob: Box<dyn Blob>, rows: u64, trailer: &Bytes) -> Option<Self> {
        let (rest, _) =
            trailer.split_last_chunk().filter(|(rest, sum)| crc32fast::hash(rest) == u32::from_le_bytes(**sum))?;
        let (fence_bytes, length_bytes) = trailer_parts(rows);
        let (fences, rest) = rest.split_at_checked(fence_bytes)?;
        let (lengths, files) = rest.split_at_checked(length_bytes)?;
        let mut offsets = vec![0; lengths.len() / 2 + 1];
        for (block, length) in lengths.as_chunks().0.iter().enumerate() {
            offsets[block + 1] = offsets[block] + u64::from(u16::from_le_bytes(*length));
        }
        let covered = Covered::new(serde_json::from_slice(files).ok()?);
        Some(Self { path, written_ms: i64::MAX, blob, covered, fences: trailer.slice_ref(fences), offsets })
    }

    /// `portions` are sorted within and between themselves, and have one entry for each covered row.
    pub fn write(
        shelf: &Shelf<'_>,
        covered: Covered,
        portions: impl Iterator<Item = Result<Vec<u128>>>,
    ) -> Result<Self> {
        let Shelf { store, folder, signature } = shelf;
        let (rows, files) = (covered.rows(), serde_json::to_vec(&covered.files)?);
        let (fence_bytes, length_bytes) = trailer_parts(rows);
        let trailer_bytes = fence_bytes + length_bytes + files.len() + size_of::<u32>();
        let path = format!("{folder}/{signature:016x}-{rows}-{trailer_bytes}-{}.keys", uuid::Uuid::new_v4().simple());
        let mut upload = store.create(&path)?;
        let (mut trailer, mut lengths, mut packed, mut last) = (Vec::new(), Vec::new(), Vec::new(), 0);
        let mut write_block = |entries: &[u128]| {
            packed.clear();
            Block::pack(entries, &mut packed);
            trailer.extend(top(entries[0]).to_le_bytes());
            lengths.extend((packed.len() as u16).to_le_bytes());
            last = entries[entries.len() - 1];
            upload.write_all(&packed)
        };
        let mut waiting = Vec::new();
        for entries in portions {
            waiting = if waiting.is_empty() { entries? } else { [waiting, entries?].concat() };
            let rest = waiting.split_off(waiting.len() - waiting.len() % BLOCK_ENTRIES);
            std::mem::replace(&mut waiting, rest).chunks(BLOCK_ENTRIES).try_for_each(&mut write_block)?;
        }
        waiting.chunks(BLOCK_ENTRIES).try_for_each(write_block)?;
        trailer.extend(top(last).to_le_bytes().into_iter().chain(lengths).chain(files));
        trailer.extend(crc32fast::hash(&trailer).to_le_bytes());
        upload.write_all(&trailer)?;
        upload.finish()?;
        let blob = store.open(&path)?;
        Self::with_trailer(path.clone(), blob, rows, &trailer.into()).ok_or_else(|| damaged(&path))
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
                let blocks = segment.blocks_of(*tops.start()).start..segment.blocks_of(*tops.end()).end;
                let bytes = segment.blob.read(segment.bytes_of(blocks.clone()))?;
                let blocks = blocks.clone().map(|block| segment.block(&bytes, blocks.start, block));
                let blocks = blocks.collect::<Result<Vec<_>>>()?;
                let all = blocks.iter().flat_map(|block| block.entries_from(0));
                let inside = all.filter(|&entry| tops.contains(&top(entry)));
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

    pub fn path(&self) -> &str {
        &self.path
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
        self.offsets[blocks.start]..self.offsets[blocks.end]
    }

    /// One block, out of bytes that start with the block `first`.
    fn block<'a>(&self, bytes: &'a [u8], first: usize, block: usize) -> Result<Block<'a>> {
        let [start, end] = [block, block + 1].map(|block| (self.offsets[block] - self.offsets[first]) as usize);
        bytes.get(start..end).and_then(Block::open).ok_or_else(|| damaged(&self.path))
    }

    /// The top halves that a block's entries lie between.
    fn span_of(&self, block: usize) -> RangeInclusive<u64> {
        let fence = |block: usize| u64::from_le_bytes(self.fences.as_chunks().0[block]);
        fence(block)..=fence(block + 1)
    }

    /// For each covered file, the rows that have one of the prints.
    pub fn look_up(&self, table: &Table, search: &Search<'_>) -> Result<Vec<(String, Vec<Hit>)>> {
        let prints = search.prints;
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
                    if (run.start..=run.end + GAP_BLOCKS_MAX).contains(&blocks.start)
                        && blocks.end - run.start <= RUN_BLOCKS_MAX =>
                {
                    (run.end, places.end) = (blocks.end, place + 1);
                }
                // One key may fill any number of blocks.
                _ => runs.extend(
                    blocks
                        .clone()
                        .step_by(RUN_BLOCKS_MAX)
                        .map(|first| (first..blocks.end.min(first + RUN_BLOCKS_MAX), place..place + 1)),
                ),
            }
        }
        let runs_per_request = if table.store().is_remote() { 256 } else { 1 };
        let no_hits = || vec![Vec::new(); self.covered.files.len()];
        let searched = runs.par_chunks(runs_per_request).try_fold(no_hits, |mut hits: Vec<Vec<Hit>>, runs| {
            if !search.limit.allows(0) {
                return Ok(hits);
            }
            let ranges: Vec<_> = runs.iter().map(|(blocks, _)| self.bytes_of(blocks.clone())).collect();
            for ((blocks, places), bytes) in runs.iter().zip(self.blob.read_many(&ranges)?) {
                search.limit.allows(self.search(blocks.clone(), &bytes, search, places.clone(), &mut hits)?);
            }
            Ok(hits)
        });
        let named = |hits| self.file_names().map(str::to_owned).zip(hits);
        Ok(searched.collect::<Result<Vec<_>>>()?.into_iter().flat_map(named).collect())
    }

    /// Looks for the prints at some places in a run of blocks, which are in `bytes`. Counts its hits.
    fn search(
        &self,
        blocks: Range<usize>,
        bytes: &[u8],
        Search { prints, wanted, .. }: &Search<'_>,
        mut places: Range<usize>,
        hits: &mut [Vec<Hit>],
    ) -> Result<usize> {
        let mut count = 0;
        for block in blocks.clone() {
            let span = self.span_of(block);
            places.start += gallop(&prints[places.clone()], |&print| top(print) < *span.start());
            let mut inside = places.clone().take_while(|&place| top(prints[place]) <= *span.end()).peekable();
            if inside.peek().is_none() {
                continue;
            }
            let (block, mut at) = (self.block(bytes, blocks.start, block)?, 0);
            for place in inside {
                at = block.seek(at, top(prints[place]));
                let same = block.entries_with(at, top(prints[place])).map(key::split);
                let same = same.filter(|(print, _)| *print == prints[place]);
                for (file, row) in same.map(|(_, number)| self.covered.resolve(number)) {
                    if wanted[file] {
                        hits[file].push((row, place as u32));
                        count += 1;
                    }
                }
            }
        }
        Ok(count)
    }
}

/// A damaged segment is as good as gone: the index drops it, and the next attempt makes it again.
fn damaged(path: &str) -> Error {
    Error::new(ErrorKind::Missing, format!("{path}: the key index is damaged")).hint("delete the file and run again")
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
