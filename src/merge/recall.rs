//! Looking back into raw for the applied events of some keys, a bounded number at a time.
//!
//! Statistics rule out every file for a batch that arrives in order, and the key index finds the rows in the files
//! that are left.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use rayon::prelude::*;

use super::heads::Heads;
use super::shape::Shape;
use crate::Result;
use crate::change::Op;
use crate::change::columns::{ARRIVAL, OP, UNSENT};
use crate::change::key::{Key, Print};
use crate::lake::index::{Found, Index};
use crate::lake::{DataFile, Fragment, Table, in_runs, sized};

/// How many rows' ordering columns are read at once.
pub const PORTION_ROWS: usize = sized(1 << 19, 20);

/// Raw as it was up to one arrival.
#[derive(Clone, Copy)]
pub struct Recall<'a> {
    pub raw: &'a Table,
    pub shape: &'a Shape,
    pub key: &'a Key,
    pub last_arrival: i64,
}

/// Where to look for the rows of some keys.
pub struct Lookup<'a> {
    /// Sorted. Each row that is found gets its key's place among these.
    pub prints: &'a [Print],
    pub is_asked: &'a dyn Fn(usize) -> bool,
    pub files: Vec<Arc<DataFile>>,
    /// Whether a row group of those files may have a row that matters.
    pub may_hold: &'a dyn Fn(&Fragment) -> bool,
}

impl<'a> Lookup<'a> {
    pub fn new(prints: &'a [Print], files: Vec<Arc<DataFile>>) -> Self {
        Self { prints, is_asked: &|_| true, files, may_hold: &|_| true }
    }

    pub fn for_each(
        &self,
        table: &Table,
        key: &Key,
        schema: &SchemaRef,
        mut each: impl FnMut(Vec<Heads>) -> Result<()>,
    ) -> Result<()> {
        if self.files.is_empty() {
            return Ok(());
        }
        let asked: Vec<u32> = (0..self.prints.len() as u32).filter(|&key| (self.is_asked)(key as usize)).collect();
        let prints: Vec<Print> = asked.iter().map(|&key| self.prints[key as usize]).collect();
        Index::of(table, key).locate_in_parts(&prints, &self.files, &mut |mut found| {
            found.iter_mut().flat_map(|found| &mut found.keys).for_each(|key| *key = asked[*key as usize]);
            let mut rest = fragments_of(table, &found)?;
            rest.retain(|(fragment, _)| (self.may_hold)(fragment));
            let mut portions = in_runs(&rest, PORTION_ROWS as u64, |(fragment, _)| fragment.len() as u64);
            portions.try_for_each(|portion| each(read(portion, schema)?))
        })
    }
}

impl Recall<'_> {
    pub fn files(&self, wanted: impl Fn(&DataFile) -> bool) -> Vec<Arc<DataFile>> {
        self.raw.files_where(|file| file.stats().may_have_integer_up_to(ARRIVAL, self.last_arrival) && wanted(file))
    }

    pub fn may_have_deletes(&self) -> bool {
        let delete = Op::Delete.letter();
        !self
            .files(|file| file.stats().may_have_text_from(OP, delete) && file.stats().may_have_text_up_to(OP, delete))
            .is_empty()
    }

    pub fn may_have_partial_rows(&self) -> bool {
        !self.files(|file| !file.stats().is_all_null(UNSENT)).is_empty()
    }

    pub fn for_each(&self, lookup: &Lookup<'_>, mut each: impl FnMut(Vec<Heads>) -> Result<()>) -> Result<()> {
        lookup.for_each(self.raw, self.key, &Heads::of_raw(self.shape, None), |portion| {
            each(portion.into_iter().map(|heads| self.arrived(heads)).collect::<Result<_>>()?)
        })
    }

    /// A look-up of every event of these keys.
    pub fn all_of<'p>(&self, prints: &'p [Print]) -> Lookup<'p> {
        Lookup::new(prints, self.files(|_| true))
    }

    /// How many events each key has at most, from the index alone.
    pub fn count(&self, prints: &[Print]) -> Result<Vec<usize>> {
        let mut counts = vec![0; prints.len()];
        Index::of(self.raw, self.key).locate_in_parts(prints, &self.files(|_| true), &mut |found| {
            found.iter().flat_map(|found| &found.keys).for_each(|&key| counts[key as usize] += 1);
            Ok(())
        })?;
        Ok(counts)
    }

    pub fn arrived(&self, heads: Heads) -> Result<Heads> {
        let arrivals = heads.integers(ARRIVAL);
        heads.retain(|row| arrivals.value(row) <= self.last_arrival)?.keyed()
    }
}

/// Reads the rows that a probe found.
pub fn read_found(table: &Table, found: &[Found], schema: &SchemaRef) -> Result<Vec<Heads>> {
    read(&fragments_of(table, found)?, schema)
}

/// Each with the keys of its rows.
fn fragments_of<'f>(table: &Table, found: &'f [Found]) -> Result<Vec<(Fragment, &'f [u32])>> {
    let of_file = |found: &'f Found| {
        let mut keys = &found.keys[..];
        let with_keys = |fragment: Fragment| Some((keys.split_off(..fragment.len())?, fragment));
        let fragments = table.fragments_at(&found.file, &found.rows)?.into_iter().filter_map(with_keys);
        Ok(fragments.map(|(keys, fragment)| (fragment, keys)).collect())
    };
    Ok(found.par_iter().map(of_file).collect::<Result<Vec<Vec<_>>>>()?.concat())
}

fn read(fragments: &[(Fragment, &[u32])], schema: &SchemaRef) -> Result<Vec<Heads>> {
    let all = Heads::read(fragments.iter().map(|(fragment, _)| fragment.clone()).collect(), schema)?;
    Ok(all.into_iter().zip(fragments).map(|(heads, (_, keys))| Heads { keys: keys.to_vec(), ..heads }).collect())
}
