//! Events and stored rows, read from files into the [`Log`] that the fold works on.
//!
//! Only the few columns that order events are read at first. Values are read when something needs
//! them, which for a run of whole rows may be never.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray};
use arrow::compute::{filter_record_batch, nullif};
use arrow::datatypes::{Field, Int64Type, Schema, SchemaRef, TimestampMicrosecondType};
use rayon::prelude::*;

use super::fold::{Event, Log, Repeats, RowId};
use super::shape::Shape;
use super::{moves, swaps};
use crate::Result;
use crate::change::bytes::ByteColumn;
use crate::change::columns::{self as ours, field};
use crate::change::{Op, position, unsent};
use crate::config::Origins;
use crate::lake::{Fragment, conform};
use crate::raw::source_table::Names;

const NO_LSN: i64 = i64::MIN;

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

    /// What is read of a stored row. Its values come too, but for the columns that `wanted` says are not.
    pub fn of_stored(shape: &Shape, wanted: &[bool]) -> SchemaRef {
        let values = shape.values.fields().iter().enumerate().filter(|(column, _)| wanted.get(*column) != Some(&false));
        let values = Arc::new(Schema::new(values.map(|(_, field)| field.clone()).collect::<Vec<_>>()));
        match (shape.is_history, shape.soft_deletes) {
            (true, _) => schema_of(shape, Some(&values), &[ours::POSITION, ours::VALID_FROM, ours::IS_CURRENT]),
            (false, true) => schema_of(shape, Some(&values), &[ours::POSITION, ours::CHANGED_AT, ours::DELETED]),
            (false, false) => schema_of(shape, Some(&values), &[ours::POSITION, ours::CHANGED_AT]),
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

/// Rows that were added together.
pub struct Part {
    pub ids: Range<RowId>,
    /// `None` for cuts, which have no values.
    pub fragment: Option<Fragment>,
    pub values: Option<Vec<ArrayRef>>,
    bytes: Vec<ByteColumn>,
}

/// One row's place in the log, in 40 bytes.
#[derive(Clone, Copy)]
struct Head {
    time: i64,
    lsn: i64,
    arrival: i64,
    position_end: u32,
    key: u32,
    /// A place in `unsent_sets`.
    unsent: u32,
    position_length: u16,
    op: Op,
}

pub struct Events<'a> {
    shape: &'a Shape,
    keys: usize,
    heads: Vec<Head>,
    positions: String,
    /// Each distinct set of unsent columns. The first is empty.
    unsent_sets: indexmap::IndexSet<Vec<bool>>,
    /// For each row, a place in `source_names`. Empty if the table has one source table.
    sources: Vec<u32>,
    source_names: indexmap::IndexSet<String>,
    parts: Vec<Part>,
}

impl<'a> Events<'a> {
    pub fn new(shape: &'a Shape, keys: usize) -> Self {
        Self {
            shape,
            keys,
            heads: Vec::new(),
            positions: String::new(),
            unsent_sets: [Vec::new()].into(),
            sources: Vec::new(),
            source_names: indexmap::IndexSet::new(),
            parts: Vec::new(),
        }
    }

    pub fn len(&self) -> RowId {
        self.heads.len() as RowId
    }

    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// The part that a row is in, and its place there.
    #[inline]
    pub fn locate(&self, id: RowId) -> (usize, usize) {
        let part = self.parts.partition_point(|part| part.ids.end <= id);
        (part, (id - self.parts[part].ids.start) as usize)
    }

    /// Adds raw events, and returns their ids.
    pub fn add_raw(&mut self, all: Vec<Heads>) -> Result<Range<RowId>> {
        let (first, first_part) = (self.len(), self.parts.len());
        self.heads.reserve(all.iter().map(Heads::len).sum());
        for heads in all {
            let (letters, names) = (heads.text(ours::OP), heads.text(ours::UNSENT));
            let ids = self.push(&heads, ours::POSITION, ours::CHANGED_AT, |row| {
                Op::from_letter(letters.value(row).as_bytes()).unwrap_or(Op::Update)
            });
            if names.null_count() < names.len() {
                let mut known = HashMap::new();
                for (id, names) in ids.clone().zip(&names).filter_map(|(id, names)| Some((id, names?))) {
                    let lacks =
                        || self.shape.values.fields().iter().map(|field| unsent::lacks(names, field.name())).collect();
                    self.heads[id as usize].unsent =
                        *known.entry(names).or_insert_with(|| intern(&mut self.unsent_sets, lacks()));
                }
            }
            self.parts.push(Part { ids, fragment: Some(heads.fragment), values: None, bytes: Vec::new() });
        }
        if !self.shape.null_keeps.is_empty() {
            self.load_values(|part| part >= first_part)?;
            (first_part..self.parts.len()).for_each(|part| self.mark_nulls_unsent(part));
        }
        Ok(first..self.len())
    }

    /// Adds stored rows, which come with their values.
    pub fn add_stored(&mut self, all: Vec<Heads>) -> Result<Range<RowId>> {
        let first = self.len();
        for heads in all {
            let deleted = heads.batch.column_by_name(ours::DELETED).map(|flags| flags.as_boolean().clone());
            let op =
                |row| if deleted.as_ref().is_some_and(|deleted| deleted.value(row)) { Op::Delete } else { Op::Read };
            let ids = self.push(
                &heads,
                ours::POSITION,
                if self.shape.is_history { ours::VALID_FROM } else { ours::CHANGED_AT },
                op,
            );
            let values = conform(&heads.batch, &self.shape.values)?.columns().to_vec();
            let bytes = values.iter().map(ByteColumn::new).collect::<Result<_>>()?;
            self.parts.push(Part { ids, fragment: Some(heads.fragment), values: Some(values), bytes });
        }
        Ok(first..self.len())
    }

    pub fn add_cuts(&mut self, cuts: &[super::cuts::Cut]) -> Range<RowId> {
        let first = self.len();
        self.push_sources(cuts.iter().map(|cut| cut.source_table.as_str()));
        for cut in cuts {
            self.positions.push_str(&cut.position);
            let (position_end, position_length) = (self.positions.len() as u32, cut.position.len() as u16);
            let lsn = cut.lsn.unwrap_or(NO_LSN);
            self.heads.push(Head {
                time: cut.time,
                lsn,
                arrival: cut.arrival,
                position_end,
                key: u32::MAX,
                unsent: 0,
                position_length,
                op: Op::Truncate,
            });
        }
        self.parts.push(Part { ids: first..self.len(), fragment: None, values: None, bytes: Vec::new() });
        first..self.len()
    }

    fn push_sources<'n>(&mut self, names: impl Iterator<Item = &'n str>) {
        if self.shape.origins.are_several() {
            let known = &mut self.source_names;
            let place =
                |name: &str| known.get_index_of(name).unwrap_or_else(|| known.insert_full(name.to_owned()).0) as u32;
            self.sources.extend(names.map(place));
        }
    }

    fn push(&mut self, heads: &Heads, position: &str, time: &str, op: impl Fn(usize) -> Op) -> Range<RowId> {
        let (positions, times, lsns, arrivals) =
            (heads.text(position), heads.integers(time), heads.integers(ours::LSN), heads.integers(ours::ARRIVAL));
        let first = self.len();
        let names = Names::of(&heads.batch);
        self.push_sources((0..heads.len()).map(|row| names.get(row)));
        self.positions.reserve(positions.value_data().len());
        self.heads.extend((0..heads.len()).map(|row| {
            let position = positions.value(row);
            self.positions.push_str(position);
            Head {
                time: times.values()[row],
                lsn: if lsns.is_valid(row) { lsns.values()[row] } else { NO_LSN },
                arrival: arrivals.values()[row],
                position_end: self.positions.len() as u32,
                key: heads.keys[row],
                unsent: 0,
                position_length: position.len() as u16,
                op: op(row),
            }
        }));
        first..self.len()
    }

    fn mark_nulls_unsent(&mut self, part: usize) {
        let Part { ids, bytes, .. } = &self.parts[part];
        for (row, head) in self.heads[ids.start as usize..ids.end as usize]
            .iter_mut()
            .enumerate()
            .filter(|(_, head)| head.op == Op::Update)
        {
            let mut lacks = self.unsent_sets[head.unsent as usize].clone();
            lacks.resize(bytes.len(), false);
            self.shape.null_keeps.iter().for_each(|&column| lacks[column] |= bytes[column].get(row).is_none());
            head.unsent = intern(&mut self.unsent_sets, lacks);
        }
    }

    /// Removes from sorted events, which must be all those of their keys, the ones that a replay passes over: repeats,
    /// and deletes that were overtaken or left behind. Returns those.
    pub fn remove_void(&mut self, sorted: &mut Vec<RowId>) -> Result<HashSet<RowId>> {
        let repeats = Repeats::suspect(self, sorted);
        let has_swaps = self.shape.may_swap_keys && !swaps::suspects(self, sorted, vec![false; self.keys]).is_empty();
        if has_swaps || repeats.need_values(self) {
            self.load_values(|_| true)?;
        }
        let mut void = repeats.remove(self, sorted);
        let has_partitions = self.shape.origins == Origins::Partitions;
        if has_partitions {
            void.extend(moves::remove_deletes_left_behind(self, sorted));
        }
        // Without a delete that was left behind, an insert may come to be on a live row.
        if has_swaps || (has_partitions && self.shape.may_swap_keys) {
            self.load_values(|_| true)?;
            let always_sent = self.shape.key_names.len() + usize::from(has_partitions);
            void.extend(swaps::remove_overtaken_deletes(self, sorted, always_sent));
        }
        Ok(void)
    }

    /// Reads the values of the parts for which `wanted` holds, unless they have been read.
    pub fn load_values(&mut self, wanted: impl Fn(usize) -> bool) -> Result<()> {
        let missing = self.parts.iter_mut().enumerate().filter(|(place, part)| part.values.is_none() && wanted(*place));
        let (fragments, parts): (Vec<_>, Vec<_>) =
            missing.filter_map(|(_, part)| Some((part.fragment.clone()?, part))).unzip();
        parts.into_par_iter().zip(Fragment::read_all(&fragments, &self.shape.values)?).try_for_each(|(part, batch)| {
            let values = without_dropped(self.shape, &batch)?;
            part.bytes = values.iter().map(ByteColumn::new).collect::<Result<_>>()?;
            part.values = Some(values);
            Ok(())
        })
    }
}

fn without_dropped(shape: &Shape, values: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let (mut columns, names) = (values.columns().to_vec(), Names::of(values));
    for (&column, tables) in &shape.dropped_from {
        let is_dropped = (0..values.num_rows()).map(|row| Some(tables.iter().any(|table| table == names.get(row))));
        columns[column] = nullif(&columns[column], &is_dropped.collect())?;
    }
    Ok(columns)
}

fn intern(sets: &mut indexmap::IndexSet<Vec<bool>>, lacks: Vec<bool>) -> u32 {
    if lacks.contains(&true) { sets.insert_full(lacks).0 as u32 } else { 0 }
}

impl Log for Events<'_> {
    fn keys(&self) -> usize {
        self.keys
    }

    fn columns(&self) -> usize {
        self.shape.values.fields().len()
    }

    #[inline(always)]
    fn event(&self, id: RowId) -> Event<'_> {
        let head = &self.heads[id as usize];
        let end = head.position_end as usize;
        Event {
            key: head.key as usize,
            op: head.op,
            position: self.positions.get(end - usize::from(head.position_length)..end).unwrap_or_default(),
            time: head.time,
            lsn: (head.lsn != NO_LSN).then_some(head.lsn),
            arrival: head.arrival,
            unsent: if head.unsent == 0 { &[] } else { &self.unsent_sets[head.unsent as usize] },
        }
    }

    #[inline]
    fn value(&self, id: RowId, column: usize) -> Option<&[u8]> {
        let (part, row) = self.locate(id);
        self.parts[part].bytes[column].get(row)
    }

    #[inline]
    fn source_table(&self, id: RowId) -> &str {
        self.sources.get(id as usize).map_or("", |&place| &self.source_names[place as usize])
    }

    #[inline]
    fn shard(&self, id: RowId) -> &str {
        self.shape.origins.shard(self.source_table(id))
    }
}
