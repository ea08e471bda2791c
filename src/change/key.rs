//! Keys of any type and number of parts, reduced to one sortable 96-bit print.
//!
//! An integer key is its own print, so keys that are close stay close in the index. Any other key is
//! hashed with SipHash under a secret of its table, so that source data cannot aim at a collision.
//! Among a billion keys, the chance that any two collide is under one in a hundred billion.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, Schema, SchemaRef};
use rayon::slice::ParallelSliceMut;
use siphasher::sip128::{Hasher128, SipHasher13};

use super::bytes::{ByteColumn, hash_value};
use crate::Result;

/// The top 96 bits stand for a key. The low 32 are zero, and free to carry a row number.
pub type Print = u128;
const ROW_BITS: u128 = u32::MAX as u128;
const PARALLEL_SORT_FROM: usize = 1 << 18;

/// Splits a print that carries a row number.
#[inline]
pub fn split(entry: u128) -> (Print, u32) {
    (entry & !ROW_BITS, entry as u32)
}

/// Sorts prints, with or without row numbers.
pub fn sort(entries: &mut [u128]) {
    if entries.len() < PARALLEL_SORT_FROM { entries.sort_unstable() } else { entries.par_sort_unstable() }
}

/// A table's key columns, and the means to print them.
#[derive(Clone)]
pub struct Key {
    schema: SchemaRef,
    hasher: SipHasher13,
}

impl Key {
    /// `secret` is any text that is particular to the table and never changes.
    pub fn new(table: &Schema, columns: &[String], secret: &str) -> Result<Self> {
        let fields = columns.iter().map(|name| table.field_with_name(name).cloned());
        let schema = Arc::new(Schema::new(fields.collect::<Result<Vec<_>, _>>()?));
        Ok(Self { schema, hasher: SipHasher13::new_with_key(&SipHasher13::new().hash(secret.as_bytes()).as_bytes()) })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Differs whenever prints might. Nested keys go through Arrow's row format, hence the version.
    pub fn signature(&self) -> u64 {
        let fields = self.schema.fields().iter().map(|field| match field.data_type() {
            nested if nested.is_nested() => format!("{} {nested} {}", field.name(), arrow::ARROW_VERSION),
            plain => format!("{} {plain}", field.name()),
        });
        self.hasher.hash(fields.collect::<Vec<_>>().join(",").as_bytes()).h1
    }

    /// The print of each row of a batch that has the key columns.
    pub fn prints(&self, batch: &RecordBatch) -> Result<Vec<Print>> {
        let schema = batch.schema();
        let columns = self.schema.fields().iter().map(|field| Ok(batch.column(schema.index_of(field.name())?)));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        if let [column] = columns[..]
            && column.data_type().is_signed_integer()
        {
            let integers = cast(column, &DataType::Int64)?;
            let values = integers.as_primitive::<Int64Type>().values();
            return Ok(values.iter().map(|&value| u128::from((value ^ i64::MIN) as u64) << 64).collect());
        }
        let columns = columns.into_iter().map(ByteColumn::new).collect::<Result<Vec<_>>>()?;
        let print = |row| {
            let hash = match &columns[..] {
                [column] => self.hasher.hash(column.get(row).unwrap_or_default()),
                _ => {
                    let mut hasher = self.hasher;
                    columns.iter().for_each(|column| hash_value(&mut hasher, column.get(row)));
                    hasher.finish128()
                }
            };
            split(hash.as_u128()).0
        };
        Ok((0..batch.num_rows()).map(print).collect())
    }
}
