//! Events and stored rows, read from files into the [`Log`] that the fold works on.
//!
//! Only the few columns that order events are held for all of them. Values are read when something needs them, which
//! for a run of whole rows may be never.

mod values;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::datatypes::SchemaRef;

use self::values::Held;
use super::fold::{Event, Log, RowId};
use super::heads::Heads;
use super::repeats::{self, Identities};
use super::shape::Shape;
use super::swaps::Swaps;
use super::{moves, swaps};
use crate::Result;
use crate::change::columns as ours;
use crate::change::{Op, unsent};
use crate::config::Origins;
use crate::lake::Fragment;
use crate::raw::source_table::Names;

const NO_LSN: i64 = i64::MIN;

/// Rows that were added together.
pub struct Part {
    pub ids: Range<RowId>,
    /// `None` for cuts, which have no values.
    pub fragment: Option<Fragment>,
    /// The columns that are read from it. Any other is taken to be null.
    columns: SchemaRef,
    /// About how much memory one row's values take.
    row_bytes: u64,
    held: Option<Held>,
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
    /// What all the values would take, and how much of them may be in memory at once.
    value_bytes: u64,
    held_bytes_max: u64,
}

impl<'a> Events<'a> {
    /// Values get a third of `memory_bytes`, since reading and writing them takes as much again.
    pub fn new(shape: &'a Shape, keys: usize, memory_bytes: usize) -> Self {
        Self {
            shape,
            keys,
            heads: Vec::new(),
            positions: String::new(),
            unsent_sets: [Vec::new()].into(),
            sources: Vec::new(),
            source_names: indexmap::IndexSet::new(),
            parts: Vec::new(),
            value_bytes: 0,
            held_bytes_max: memory_bytes as u64 / 3,
        }
    }

    /// No events, for the same keys.
    pub fn empty_like(&self) -> Self {
        Self { held_bytes_max: self.held_bytes_max, ..Self::new(self.shape, self.keys, 0) }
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
        let first = self.len();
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
            self.push_part(ids, Some(heads.fragment), &self.shape.values);
        }
        if !self.shape.null_keeps.is_empty() {
            self.mark_nulls_unsent(first..self.len())?;
        }
        Ok(first..self.len())
    }

    /// Adds stored rows, of which only these columns will be needed.
    pub fn add_stored(&mut self, all: Vec<Heads>, columns: &SchemaRef) -> Range<RowId> {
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
            self.push_part(ids, Some(heads.fragment), columns);
        }
        first..self.len()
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
        self.push_part(first..self.len(), None, &self.shape.values);
        first..self.len()
    }

    fn push_part(&mut self, ids: Range<RowId>, fragment: Option<Fragment>, columns: &SchemaRef) {
        let bytes = fragment.as_ref().map_or(0, Fragment::memory);
        self.value_bytes += bytes;
        let row_bytes = bytes.div_ceil(ids.len().max(1) as u64);
        self.parts.push(Part { ids, fragment, columns: columns.clone(), row_bytes, held: None });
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

    fn mark_nulls_unsent(&mut self, ids: Range<RowId>) -> Result<()> {
        let updates: Vec<RowId> = ids.filter(|&id| self.heads[id as usize].op == Op::Update).collect();
        let mut rest = &updates[..];
        while !rest.is_empty() {
            let held;
            (held, rest) = rest.split_at(self.hold(rest, |_, &id, rows| rows.push(id))?);
            for &id in held {
                let mut lacks = self.event(id).unsent.to_vec();
                lacks.resize(self.columns(), false);
                self.shape.null_keeps.iter().for_each(|&column| lacks[column] |= self.value(id, column).is_none());
                self.heads[id as usize].unsent = intern(&mut self.unsent_sets, lacks);
            }
        }
        Ok(())
    }

    /// Removes from sorted events every delivery of an event but its first, and returns those.
    pub fn remove_repeats(&mut self, sorted: &mut Vec<RowId>) -> Result<HashSet<RowId>> {
        let suspects = repeats::suspects(self, sorted);
        let repeats = self.run(Identities::default(), &suspects)?.repeats(&suspects);
        if !repeats.is_empty() {
            sorted.retain(|id| !repeats.contains(id));
        }
        Ok(repeats)
    }

    /// Removes from sorted events, which must be all those of their keys, the ones that a replay passes over: repeats,
    /// and deletes that were overtaken or left behind. Returns those.
    pub fn remove_void(&mut self, sorted: &mut Vec<RowId>) -> Result<HashSet<RowId>> {
        let mut void = self.remove_repeats(sorted)?;
        let has_partitions = self.shape.origins == Origins::Partitions;
        if has_partitions {
            void.extend(moves::remove_deletes_left_behind(self, sorted));
        }
        if self.shape.may_swap_keys {
            let is_suspect = swaps::suspects(self, sorted, vec![false; self.keys]);
            let mut suspects = sorted.clone();
            suspects.retain(|&id| is_suspect.get(self.event(id).key) != Some(&false));
            let always_sent = self.shape.key_names.len() + usize::from(has_partitions);
            let overtaken = self.run(Swaps::new(self.keys, always_sent), &suspects)?.overtaken;
            sorted.retain(|id| !overtaken.contains(id));
            void.extend(overtaken);
        }
        Ok(void)
    }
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
        let (part, row) = self.locate_values(id);
        self.parts[part].held.as_ref()?.bytes[column].get(row)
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
