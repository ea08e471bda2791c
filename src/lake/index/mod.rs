//! The key index, which finds the rows of a few keys without reading the key column of a large table.
//!
//! A segment lists the key prints of some data files. Data files never change, so a segment is never
//! wrong: it can only name files that have left the table, or be missing. Files that no segment covers
//! are scanned, and get a segment once they hold enough rows to be worth it. No commit names a
//! segment, other readers never see one, and any of them can be deleted at any time.

mod block;
mod segment;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, MutexGuard, PoisonError};

use rayon::prelude::*;

use self::segment::{Covered, Search, Segment, Shelf};
use super::deletion_vector::Unread;
use super::store::Store;
use super::{DataFile, Fragment, Table, sized};
use crate::change::key::{self, Key, Print};
use crate::{ErrorKind, Result};

pub(super) const FOLDER: &str = "_silt/index";
/// Fewer rows than this are quicker to scan than to index.
const SCAN_ROWS_MAX: u64 = sized(1 << 16, 24) as u64;
/// A segment is sorted in memory, at 16 bytes a row.
const BUILD_ROWS_MAX: u64 = sized(1 << 22, 32) as u64;
const MERGED_ROWS_MAX: u64 = 1 << 30;
/// Segments of about one size are merged once one key could be in this many.
const MERGE_FROM_SEGMENTS: usize = sized(8, 4);
/// A segment whose files were never committed is kept this long, in case they still will be.
const STAGED_FOR_MS: i64 = 3_600_000;
/// Up to this many files of deletion vectors are read while the keys are still being looked for.
const EARLY_VECTOR_FILES_MAX: usize = 32;

/// A few keys can have any number of rows in raw or history, so those are found this many at a time.
const HITS_MAX: usize = sized(1 << 21, 24);

/// The live rows of one file that have one of the keys.
pub struct Found {
    pub file: Arc<DataFile>,
    /// Sorted.
    pub rows: Vec<u32>,
    /// For each row, its key's place among the prints that were looked for.
    pub keys: Vec<u32>,
}

impl Found {
    /// The rows whose key's place is wanted.
    pub fn only(&self, wanted: impl Fn(usize) -> bool) -> Self {
        let (rows, keys) = self.rows.iter().zip(&self.keys).filter(|(_, key)| wanted(**key as usize)).unzip();
        Self { file: self.file.clone(), rows, keys }
    }
}

/// A row and the place of its key.
type Hit = (u32, u32);

/// Lets a search stop once it has found more rows than its caller will hold.
struct Limit {
    found: AtomicUsize,
    max: usize,
}

impl Limit {
    /// Says whether the search should go on.
    fn allows(&self, more: usize) -> bool {
        self.found.fetch_add(more, Ordering::Relaxed) + more <= self.max
    }
}

pub struct Index<'a> {
    table: &'a Table,
    key: &'a Key,
    may_write: bool,
}

impl<'a> Index<'a> {
    pub fn of(table: &'a Table, key: &'a Key) -> Self {
        Self { table, key, may_write: true }
    }

    /// An index that uses the segments that exist and makes none.
    pub fn read_only(table: &'a Table, key: &'a Key) -> Self {
        Self { table, key, may_write: false }
    }

    /// Finds keys in some of the table's files. `prints` are sorted and distinct.
    pub fn locate(&self, prints: &[Print], files: &[Arc<DataFile>]) -> Result<Vec<Found>> {
        self.locate_up_to(usize::MAX, prints, files).map(Option::unwrap_or_default)
    }

    /// The same for keys that may have very many rows, which are given to `each` a few files at a time.
    pub fn locate_in_parts(
        &self,
        prints: &[Print],
        files: &[Arc<DataFile>],
        each: &mut dyn FnMut(Vec<Found>) -> Result<()>,
    ) -> Result<()> {
        match self.locate_up_to(if files.len() > 1 { HITS_MAX } else { usize::MAX }, prints, files)? {
            Some(found) => each(found),
            None => files.chunks(files.len().div_ceil(4)).try_for_each(|part| self.locate_in_parts(prints, part, each)),
        }
    }

    fn locate_up_to(&self, max: usize, prints: &[Print], files: &[Arc<DataFile>]) -> Result<Option<Vec<Found>>> {
        if prints.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let limit = Limit { found: AtomicUsize::new(0), max };
        let vectors = Some(Unread::of(self.table, files));
        let early = vectors.filter(|vectors| vectors.are_few(prints.len().min(EARLY_VECTOR_FILES_MAX)));
        let (hits, read) = rayon::join(|| self.hits(prints, files, &limit), || early.map_or(Ok(()), Unread::read));
        if hits.is_ok() && !limit.allows(0) {
            return Ok(None);
        }
        let hits: Vec<_> = files.iter().zip(read.and(hits)?).filter(|(_, hits)| !hits.is_empty()).collect();
        Unread::of(self.table, hits.iter().map(|(file, _)| *file)).read()?;
        let live = hits.into_par_iter().map(|(file, mut hits)| {
            // Two runs can each have indexed one file.
            hits.sort_unstable();
            hits.dedup();
            let dead = file.dead(self.table)?;
            let (rows, keys) = hits.into_iter().filter(|(row, _)| !dead.contains(*row)).unzip();
            Ok(Found { file: file.clone(), rows, keys })
        });
        Ok(Some(live.collect::<Result<Vec<_>>>()?.into_iter().filter(|found| !found.rows.is_empty()).collect()))
    }

    /// For each file, the rows that have one of the keys, dead rows included.
    fn hits(&self, prints: &[Print], files: &[Arc<DataFile>], limit: &Limit) -> Result<Vec<Vec<Hit>>> {
        let (covered, opened) = rayon::join(|| self.cover(files), || self.open_newest(files));
        let (segments, loose) = opened.and(covered)?;
        let places: HashMap<&str, usize> = files.iter().enumerate().map(|(place, file)| (file.name(), place)).collect();
        let look_up = |segment: &Segment| {
            let wanted = segment.file_names().map(|name| places.contains_key(name)).collect();
            let search = Search { prints, wanted, limit };
            self.dropping_if_lost(std::slice::from_ref(segment), segment.look_up(self.table, &search))
        };
        let mut hits: Vec<Vec<Hit>> = vec![Vec::new(); files.len()];
        let (indexed, scanned) =
            rayon::join(|| segments.par_iter().map(look_up).collect::<Result<Vec<_>>>(), || self.scan(prints, &loose));
        for (name, found) in indexed?.into_iter().flatten().chain(scanned?) {
            if let Some(&place) = places.get(name.as_str()) {
                hits[place].extend(found);
            }
        }
        Ok(hits)
    }

    /// Fetches from a bucket the ends of the files that are likely too new to be in a segment.
    fn open_newest(&self, files: &[Arc<DataFile>]) -> Result<()> {
        if !self.table.store().is_remote() {
            return Ok(());
        }
        let (mut files, mut rows) = (files.to_vec(), 0);
        files.sort_by_key(|file| Reverse(file.add.modification_time));
        let newest = files.iter().take_while(|file| {
            rows += file.stats().rows().unwrap_or(SCAN_ROWS_MAX);
            rows < SCAN_ROWS_MAX
        });
        files[..newest.count()].par_iter().try_for_each(|file| file.parquet(self.table).map(drop))
    }

    /// Indexes these files now if they are due, so that the next probe does not have to. A run that has
    /// just written the whole table, of `new_rows`, can also afford to merge its segments into one.
    pub fn refresh(&self, files: &[Arc<DataFile>], new_rows: u64) -> Result<()> {
        let indexed = self.indexed().clone();
        let loose: Vec<_> = files.iter().filter(|file| !indexed.contains(file.name())).cloned().collect();
        if new_rows == 0 && self.rows_in(&loose)? < SCAN_ROWS_MAX {
            return Ok(());
        }
        let (mut segments, _) = self.cover(files)?;
        segments.sort_by_key(Segment::rows);
        let mut rows = 0;
        let affordable = segments.iter().take_while(|segment| {
            rows += segment.rows();
            rows <= (2 * new_rows).min(MERGED_ROWS_MAX)
        });
        segments.truncate(affordable.count());
        if Segment::depth(&segments) >= MERGE_FROM_SEGMENTS / 2 { self.merge(segments).map(drop) } else { Ok(()) }
    }

    /// Gives the table one segment for these files, from a private index. The process that commits them
    /// then has only the smallest left to index.
    #[cfg(feature = "cluster")]
    pub fn publish(&self, files: &[Arc<DataFile>]) -> Result<()> {
        let (segments, _) = self.cover(files)?;
        let is_wanted = |name: &str| files.iter().any(|file| file.name() == name);
        if segments.is_empty() {
            Ok(())
        } else {
            Segment::merge(&self.shelf_in(self.table.store()), &segments, is_wanted).map(drop)
        }
    }

    /// The segments that cover any of `files`, and the files that are left to be scanned.
    fn cover(&self, files: &[Arc<DataFile>]) -> Result<(Vec<Segment>, Vec<Arc<DataFile>>)> {
        if self.rows_in(files)? < SCAN_ROWS_MAX {
            return Ok((Vec::new(), files.to_vec()));
        }
        let mut segments = self.segments(&self.shelf(), self.may_write)?;
        self.drop_spent(&mut segments)?;
        let shared =
            self.table.private_index.as_ref().map(|_| self.segments(&self.shelf_in(self.table.store()), false));
        let shared = shared.transpose()?.unwrap_or_default();
        let covered: HashSet<&str> = segments.iter().chain(&shared).flat_map(Segment::file_names).collect();
        let mut loose: Vec<_> = files.iter().filter(|file| !covered.contains(file.name())).cloned().collect();
        if self.may_write && self.rows_in(&loose)? >= SCAN_ROWS_MAX {
            while !loose.is_empty() {
                let mut rows = 0;
                let fits = loose.iter().take_while(|file| {
                    rows += file.stats().rows().unwrap_or(BUILD_ROWS_MAX);
                    rows <= BUILD_ROWS_MAX
                });
                let portion: Vec<_> = loose.drain(..fits.count().max(1)).collect();
                segments.push(self.build(&portion)?);
            }
            segments = self.tidy(segments)?;
        }
        segments.extend(shared);
        let wanted: HashSet<&str> = files.iter().map(|file| file.name()).collect();
        segments.retain(|segment| segment.file_names().any(|name| wanted.contains(name)));
        self.indexed().extend(segments.iter().flat_map(Segment::file_names).map(str::to_owned));
        Ok((segments, loose))
    }

    fn indexed(&self) -> MutexGuard<'a, HashSet<String>> {
        self.table.indexed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn rows_in(&self, files: &[Arc<DataFile>]) -> Result<u64> {
        files.iter().map(|file| self.table.rows_in(file)).sum()
    }

    /// Where new segments go.
    fn shelf(&self) -> Shelf<'a> {
        self.shelf_in(self.table.private_index.as_deref().unwrap_or(self.table.store()))
    }

    fn shelf_in(&self, store: &'a dyn Store) -> Shelf<'a> {
        Shelf { store, folder: self.table.path_of(FOLDER), signature: self.key.signature() }
    }

    fn segments(&self, shelf: &Shelf<'_>, delete_useless: bool) -> Result<Vec<Segment>> {
        let listed = shelf.store.list(&shelf.folder, "")?;
        let opened = listed.par_iter().filter(|entry| !entry.path.ends_with(".tmp")).map(|entry| {
            match Segment::open(shelf, entry) {
                Ok(None) if delete_useless => shelf.store.delete(std::slice::from_ref(&entry.path)).map(|()| None),
                Err(error) if error.kind() == ErrorKind::Missing => Ok(None),
                other => other,
            }
        });
        Ok(opened.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// Every row's print, dead rows included, since a RESTORE can bring them back.
    fn with_prints<T: Send>(
        &self,
        files: &[Arc<DataFile>],
        each: impl Fn(usize, u32, Vec<Print>) -> T + Sync,
    ) -> Result<Vec<T>> {
        let of_file = |(place, file)| {
            let of_group = |fragment: &Fragment| {
                let prints = self.key.prints(&fragment.read(self.key.schema())?)?;
                Ok(each(place, fragment.parquet.rows_of(fragment.group).start as u32, prints))
            };
            self.table.physical_fragments(file)?.par_iter().map(of_group).collect()
        };
        Ok(files.par_iter().enumerate().map(of_file).collect::<Result<Vec<Vec<T>>>>()?.into_iter().flatten().collect())
    }

    fn scan(&self, prints: &[Print], files: &[Arc<DataFile>]) -> Result<Vec<(String, Vec<Hit>)>> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        // Most rows match nothing, and one bit says so sooner than a search does.
        let bits = (prints.len() * 16).next_power_of_two().max(64);
        let bit = |print: &Print| {
            (((print >> 64) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - bits.ilog2())) as usize
        };
        let mut sieve = vec![0_u64; bits / 64];
        prints.iter().map(bit).for_each(|bit| sieve[bit / 64] |= 1 << (bit % 64));
        self.with_prints(files, |place, first_row, stored| {
            let likely =
                (first_row..).zip(&stored).filter(|(_, print)| sieve[bit(print) / 64] >> (bit(print) % 64) & 1 == 1);
            let hits = likely.filter_map(|(row, print)| Some((row, prints.binary_search(print).ok()? as u32)));
            (files[place].name().to_owned(), hits.collect())
        })
    }

    fn build(&self, files: &[Arc<DataFile>]) -> Result<Segment> {
        let counted = files.iter().map(|file| Ok((file.name().to_owned(), self.table.rows_in(file)? as u32)));
        let covered = Covered::new(counted.collect::<Result<_>>()?);
        let numbered = self.with_prints(files, |place, first_row, mut prints| {
            prints
                .iter_mut()
                .zip(covered.start_of(place) + first_row..)
                .for_each(|(print, row)| *print |= u128::from(row));
            prints
        })?;
        let mut entries = Vec::with_capacity(numbered.iter().map(Vec::len).sum());
        numbered.into_iter().for_each(|prints| entries.extend(prints));
        key::sort(&mut entries);
        Segment::write(&self.shelf(), covered, std::iter::once(Ok(entries)))
    }

    /// Leaves out the segments that have none of the table's files, and deletes those that no other run can need.
    fn drop_spent(&self, segments: &mut Vec<Segment>) -> Result<()> {
        let mut others: Vec<_> =
            segments.extract_if(.., |own| !own.file_names().any(|name| self.is_live(name))).collect();
        // A rebuild's files and the table's each have segments while it runs.
        let removed: HashSet<&str> = self.table.removed.iter().map(|remove| remove.path.as_str()).collect();
        others.retain(|segment| {
            let is_old = self.table.lake.now_ms().saturating_sub(segment.written_ms) > STAGED_FOR_MS;
            self.may_write
                && !self.table.is_draft
                && (is_old || segment.file_names().any(|name| removed.contains(name)))
        });
        self.delete(&others)
    }

    /// Merges the segments of one size, so that a probe reads only a few.
    fn tidy(&self, segments: Vec<Segment>) -> Result<Vec<Segment>> {
        let mut classes: BTreeMap<u32, Vec<Segment>> = BTreeMap::new();
        segments.into_iter().for_each(|segment| {
            classes.entry(segment.rows().max(1).ilog(MERGE_FROM_SEGMENTS as u64)).or_default().push(segment)
        });
        let merged = classes.into_values().map(|class| {
            let is_crowded = class.len() >= 8 * MERGE_FROM_SEGMENTS;
            let (mut apart, rest) = if is_crowded { (Vec::new(), class) } else { Segment::set_apart(class) };
            let is_due = is_crowded || Segment::depth(&rest) >= MERGE_FROM_SEGMENTS;
            let fits = rest.iter().map(Segment::rows).sum::<u64>() <= MERGED_ROWS_MAX;
            apart.extend(if is_due && fits { vec![self.merge(rest)?] } else { rest });
            Ok(apart)
        });
        Ok(merged.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    fn is_live(&self, file: &str) -> bool {
        self.table.files.contains_key(file)
    }

    fn merge(&self, segments: Vec<Segment>) -> Result<Segment> {
        let merged = Segment::merge(&self.shelf(), &segments, |name| self.is_live(name));
        let merged = self.dropping_if_lost(&segments, merged)?;
        self.delete(&segments).map(|()| merged)
    }

    /// Deletes segments if reading them has shown that one is damaged or gone, so that the next attempt does without.
    fn dropping_if_lost<T>(&self, segments: &[Segment], read: Result<T>) -> Result<T> {
        if self.may_write && read.as_ref().is_err_and(|error| error.kind() == ErrorKind::Missing) {
            self.delete(segments)?;
        }
        read
    }

    fn delete(&self, segments: &[Segment]) -> Result<()> {
        let paths: Vec<String> = segments.iter().map(|segment| segment.path().to_owned()).collect();
        if paths.is_empty() { Ok(()) } else { self.shelf().store.delete(&paths) }
    }
}

/// Deletes a table's index.
pub(super) fn clear(table: &Table) -> Result<()> {
    let listed = table.store().list(&table.path_of(FOLDER), "")?;
    table.store().delete(&listed.into_iter().map(|entry| entry.path).collect::<Vec<_>>())
}
