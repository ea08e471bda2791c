//! The rows that a commit has really changed, where no change file says.
//!
//! To change one row, a writer removes its file and adds a copy with that row altered. The rows that
//! are in both were only carried over, and are left out.

use std::collections::HashMap;
use std::iter;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::row::{RowConverter, SortField};
use xxhash_rust::xxh3::xxh3_128;

use super::rows::{Scan, flatten};
use super::upstream::LoggedFile;
use crate::source::parquet::Batches;
use crate::{Error, Result};

/// How many hashes of rows are held at once. A larger commit is compared a share at a time.
const HASHES_MAX: u64 = 1 << 23;

pub struct Difference {
    pub added: Batches,
    pub removed: Batches,
}

/// Both scans must have the same columns. `join` makes one stream of each part of the difference.
pub fn between(mut removed: Scan, mut added: Scan, join: fn(Difference) -> Batches) -> Batches {
    let mut by_path: HashMap<_, _> = removed.files.drain(..).map(|file| (file.path.clone(), file)).collect();
    let mut revectored = Vec::new();
    for new in std::mem::take(&mut added.files) {
        match by_path.remove(&new.path) {
            Some(old) => revectored.push((old, new)),
            None => added.files.push(new),
        }
    }
    removed.files = by_path.into_values().collect();
    removed.files.sort_by(|a, b| a.path.cmp(&b.path));
    let scan = Scan { files: Vec::new(), ..added.clone() };
    let of_vectors = revectored.into_iter().map(move |(old, new)| by_vectors(&scan, old, new).map(join));
    let of_values = iter::once_with(move || {
        if removed.files.is_empty() || added.files.is_empty() {
            return Ok(join(Difference { added: added.live_rows(), removed: removed.live_rows() }));
        }
        let rows = removed
            .files
            .iter()
            .chain(&added.files)
            .map(|file| Ok(removed.upstream.open(file)?.map_or(0, |file| file.rows())));
        let shares = rows.sum::<Result<u64>>()?.div_ceil(HASHES_MAX).max(1);
        let of_share = move |share| by_values(&removed, &added, move |hash| hash as u64 % shares == share).map(join);
        Ok(flatten((0..shares).map(of_share)))
    });
    flatten(of_vectors.chain(of_values))
}

/// A file that has only been given another deletion vector.
fn by_vectors(scan: &Scan, old: LoggedFile, new: LoggedFile) -> Result<Difference> {
    let (was_dead, is_dead) = (scan.upstream.dead_rows(&old)?, scan.upstream.dead_rows(&new)?);
    let [restored, deleted] = [(&was_dead - &is_dead, new), (&is_dead - &was_dead, old)].map(|(rows, file)| {
        if rows.is_empty() {
            Ok(Box::new(iter::empty()) as _)
        } else {
            scan.rows_of(file, None, move |row| rows.contains(row))
        }
    });
    Ok(Difference { added: restored?, removed: deleted? })
}

fn by_values(
    removed: &Scan,
    added: &Scan,
    in_share: impl Fn(u128) -> bool + Copy + Send + 'static,
) -> Result<Difference> {
    let sorted_hashes = |scan: &Scan| {
        let mut all = Vec::new();
        for batch in scan.clone().live_rows() {
            all.extend(hashes(&batch?)?.into_iter().filter(|&hash| in_share(hash)));
        }
        all.sort_unstable();
        Ok::<_, Error>(all)
    };
    let not_among = |others: Vec<u128>| move |hash| in_share(hash) && others.binary_search(&hash).is_err();
    Ok(Difference {
        added: rows_where(added, not_among(sorted_hashes(removed)?)),
        removed: rows_where(removed, not_among(sorted_hashes(added)?)),
    })
}

fn rows_where(scan: &Scan, wanted: impl Fn(u128) -> bool + Send + 'static) -> Batches {
    Box::new(scan.clone().live_rows().map(move |batch| {
        let batch = batch?;
        Ok(filter_record_batch(&batch, &hashes(&batch)?.into_iter().map(&wanted).collect::<BooleanArray>())?)
    }))
}

fn hashes(batch: &RecordBatch) -> Result<Vec<u128>> {
    let fields = batch.columns().iter().map(|column| SortField::new(column.data_type().clone()));
    let rows = RowConverter::new(fields.collect())?.convert_columns(batch.columns())?;
    Ok(rows.iter().map(|row| xxh3_128(row.data())).collect())
}
