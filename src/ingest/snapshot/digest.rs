//! Telling whether a row has changed by 64 bits, and keeping those bits so that a night need not read raw's values.

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, SchemaRef};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

use crate::Result;
use crate::change::bytes::ByteColumn;
use crate::change::key::Key;
use crate::lake::{Fragment, Table, sized};

/// A smaller row group is quicker to read again.
const KEEP_FROM_ROWS: usize = sized(1 << 15, 3);
/// So are narrow rows, whose digests would add over a sixth to their size.
const KEEP_FROM_ROW_BYTES: usize = sized(48, 0);

/// How rows are told apart and compared.
pub struct Digester {
    pub key: Key,
    /// The source columns that have a type.
    pub values: SchemaRef,
    /// The column that dates a snapshot, which differs every night.
    ignored: Option<String>,
    /// Only for its folder.
    raw: Table,
}

impl Digester {
    pub fn new(raw: &Table, key: Key, values: SchemaRef, ignored: Option<String>) -> Self {
        Self { key, values, ignored, raw: raw.clone() }
    }

    fn compares(&self, field: &Field) -> bool {
        self.ignored.as_ref() != Some(field.name()) && self.key.schema().fields().find(field.name()).is_none()
    }

    /// A sum over the values that are not null, so that neither the order of columns nor a new, empty one changes it.
    pub fn digests(&self, rows: &RecordBatch) -> Result<Vec<u64>> {
        let mut digests = vec![0_u64; rows.num_rows()];
        for (field, values) in rows.schema_ref().fields().iter().zip(rows.columns()) {
            if self.compares(field) {
                let seed = xxh3_64(field.name().as_bytes());
                ByteColumn::new(values)?.for_each(
                    #[inline(always)]
                    |row, value| digests[row] = digests[row].wrapping_add(xxh3_64_with_seed(value, seed)),
                );
            }
        }
        Ok(digests)
    }

    /// The digests of stored rows. Those of a whole row group are kept in a file, which is never stale since data
    /// files never change. No commit names it, so vacuum takes it in time, and the next comparison makes it again.
    pub fn stored_digests(&self, fragment: &Fragment) -> Result<Vec<u64>> {
        let work_out = || self.digests(&fragment.read(&self.values)?);
        let (group, rows) = (fragment.parquet.group(fragment.group), fragment.len());
        let is_wide = group.compressed_size() as usize >= KEEP_FROM_ROW_BYTES * rows;
        if rows < group.num_rows() as usize || rows < KEEP_FROM_ROWS || !is_wide {
            return work_out();
        }
        let (store, path) = (self.raw.store(), self.path_for(fragment));
        if let Some(kept) = store.read_if_there(&path)?.filter(|kept| kept.len() == 8 * rows) {
            return Ok(kept.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect());
        }
        let digests = work_out()?;
        store.put(&path, digests.iter().map(|digest| digest.to_le_bytes()).collect::<Vec<_>>().as_flattened())?;
        Ok(digests)
    }

    /// Named by all that the digests depend on.
    fn path_for(&self, fragment: &Fragment) -> String {
        let compared = self.values.fields().iter().filter(|field| self.compares(field));
        let columns: Vec<String> = compared.map(|field| format!("{} {}", field.name(), field.data_type())).collect();
        let recipe = format!("{} {} {}", fragment.file.name(), fragment.group, columns.join(","));
        self.raw.path_of(&format!("_silt/digests/{:032x}", xxh3_128(recipe.as_bytes())))
    }
}
