//! The few columns that order events and stored rows, as they are read from files.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, Int64Array, RecordBatch, StringArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Field, Int64Type, Schema, SchemaRef, TimestampMicrosecondType};
use rayon::prelude::*;

use super::shape::Shape;
use crate::Result;
use crate::change::columns::{self as ours, field};
use crate::change::key::{self, Key, Print};
use crate::change::{Op, position};
use crate::lake::Fragment;

/// The ordering columns of some rows of one row group.
#[derive(Clone)]
pub struct Heads {
    pub fragment: Fragment,
    pub batch: RecordBatch,
    /// For each row, its key's place among the keys being folded. Empty until that is known.
    pub keys: Vec<u32>,
}

impl Heads {
    /// What is read of a raw event, after any `key` columns.
    pub fn of_raw(shape: &Shape, key: Option<&SchemaRef>) -> SchemaRef {
        schema_of(shape, key, &[ours::OP, ours::POSITION, ours::CHANGED_AT, ours::ARRIVAL, ours::LSN, ours::UNSENT])
    }

    /// The same of a stored row.
    pub fn of_stored(shape: &Shape, key: Option<&SchemaRef>) -> SchemaRef {
        match (shape.is_history, shape.soft_deletes) {
            (true, _) => schema_of(shape, key, &[ours::POSITION, ours::VALID_FROM, ours::IS_CURRENT]),
            (false, true) => schema_of(shape, key, &[ours::POSITION, ours::CHANGED_AT, ours::DELETED]),
            (false, false) => schema_of(shape, key, &[ours::POSITION, ours::CHANGED_AT]),
        }
    }

    pub fn read(fragments: Vec<Fragment>, schema: &SchemaRef) -> Result<Vec<Self>> {
        let batches = Fragment::read_all(&fragments, schema)?;
        Ok(fragments
            .into_iter()
            .zip(batches)
            .map(|(fragment, batch)| Self { fragment, batch, keys: Vec::new() })
            .collect())
    }

    pub fn len(&self) -> usize {
        self.batch.num_rows()
    }

    pub fn text(&self, name: &str) -> StringArray {
        self.batch
            .column_by_name(name)
            .and_then(|column| column.as_string_opt().cloned())
            .unwrap_or_else(|| StringArray::new_null(self.len()))
    }

    /// Integers or times.
    pub fn integers(&self, name: &str) -> Int64Array {
        let column = self.batch.column_by_name(name);
        let times = || Some(column?.as_primitive_opt::<TimestampMicrosecondType>()?.reinterpret_cast::<Int64Type>());
        column
            .and_then(|column| column.as_primitive_opt().cloned())
            .or_else(times)
            .unwrap_or_else(|| Int64Array::new_null(self.len()))
    }

    /// How many of the rows are no event of the feed's, and only end a full copy.
    pub fn ends_of_copies(&self) -> usize {
        let (ops, positions) = (self.text(ours::OP), self.text(ours::POSITION));
        let ends_copy =
            |&row: &usize| ops.value(row) == Op::Truncate.letter() && position::is_snapshot(positions.value(row));
        if self.has_truncates() { (0..self.len()).filter(ends_copy).count() } else { 0 }
    }

    fn has_truncates(&self) -> bool {
        memchr::memchr(Op::Truncate.letter().as_bytes()[0], self.text(ours::OP).value_data()).is_some()
    }

    /// Another engine's compaction can put history's closed versions in a file with open ones.
    pub fn without_closed(self) -> Result<Self> {
        match self.batch.column_by_name(ours::IS_CURRENT).map(|flags| flags.as_boolean().clone()) {
            Some(is_current) => self.retain(|row| is_current.value(row)),
            None => Ok(self),
        }
    }

    /// Without truncates, which have no key and are applied as cuts.
    pub fn keyed(self) -> Result<Self> {
        let ops = self.text(ours::OP);
        if self.has_truncates() { self.retain(|row| ops.value(row) != Op::Truncate.letter()) } else { Ok(self) }
    }

    pub fn retain(self, keep: impl Fn(usize) -> bool) -> Result<Self> {
        let keep = BooleanArray::from(arrow::buffer::BooleanBuffer::collect_bool(self.len(), keep));
        if !keep.has_false() {
            return Ok(self);
        }
        let keys = keep.values().set_indices().filter_map(|row| self.keys.get(row).copied()).collect();
        Ok(Self { fragment: self.fragment.filtered(&keep), batch: filter_record_batch(&self.batch, &keep)?, keys })
    }
}

/// It has `_source_table` wherever the table does.
pub fn schema_of(shape: &Shape, first: Option<&SchemaRef>, own: &[&str]) -> SchemaRef {
    let lacks_source =
        shape.origins.are_several() && first.is_none_or(|first| first.fields().find(ours::SOURCE_TABLE).is_none());
    let own = own.iter().copied().chain(lacks_source.then_some(ours::SOURCE_TABLE));
    let first = first.into_iter().flat_map(|schema| schema.fields()).map(|field| field.as_ref().clone());
    Arc::new(Schema::new(first.chain(own.map(field)).collect::<Vec<Field>>()))
}

/// Gives each row its key's place among the sorted, distinct prints, which are returned.
pub fn number_keys(all: &mut [Heads], key: &Key) -> Result<Vec<Print>> {
    let mut entries = all.par_iter().map(|heads| key.prints(&heads.batch)).collect::<Result<Vec<_>>>()?.concat();
    entries.iter_mut().zip(0_u32..).for_each(|(entry, row)| *entry |= u128::from(row));
    key::sort(&mut entries);
    let (mut places, mut distinct) = (vec![0; entries.len()], 0);
    for index in 0..entries.len() {
        let (print, row) = key::split(entries[index]);
        if distinct == 0 || entries[distinct - 1] != print {
            entries[distinct] = print;
            distinct += 1;
        }
        places[row as usize] = distinct as u32 - 1;
    }
    entries.truncate(distinct);
    let mut places = places.into_iter();
    all.iter_mut().for_each(|heads| heads.keys = places.by_ref().take(heads.len()).collect());
    Ok(entries)
}
