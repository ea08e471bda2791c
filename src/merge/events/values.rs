//! Keeping in memory only the values that the next steps need, so that no number or width of rows passes the budget.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::nullif;
use rayon::prelude::*;

use super::Events;
use crate::Result;
use crate::change::bytes::ByteColumn;
use crate::lake::{Fragment, conform};
use crate::merge::fold::{Pass, RowId};
use crate::merge::shape::Shape;
use crate::raw::source_table::Names;

/// The values of a part's rows.
pub struct Held {
    /// The sorted places in the part of the rows that are here, unless all are.
    places: Option<Vec<u32>>,
    arrays: Vec<ArrayRef>,
    pub bytes: Vec<ByteColumn>,
}

impl Events<'_> {
    /// Takes a pass through these events.
    pub fn run<P: Pass>(&mut self, mut pass: P, mut ids: &[RowId]) -> Result<P> {
        while !ids.is_empty() {
            let held;
            (held, ids) = ids.split_at(self.hold(ids, |log, &id, rows| pass.needs(log, id, rows))?);
            held.iter().for_each(|&id| pass.step(self, id));
        }
        Ok(pass)
    }

    pub fn all_values_fit(&self) -> bool {
        self.value_bytes <= self.held_bytes_max
    }

    /// Reads the values that the first steps need. Says for how many steps, which is at least one.
    pub fn hold<T>(&mut self, steps: &[T], needs: impl Fn(&Self, &T, &mut Vec<RowId>)) -> Result<usize> {
        let mut rows = Vec::new();
        if self.all_values_fit() {
            let mut is_needed = vec![false; self.parts.len()];
            for step in steps {
                needs(self, step, &mut rows);
                rows.drain(..).for_each(|id| is_needed[self.locate(id).0] = true);
            }
            let missing = (0..self.parts.len()).filter(|&part| is_needed[part] && self.parts[part].held.is_none());
            return self.read(missing.map(|part| (part, None)).collect()).map(|()| steps.len());
        }
        let (mut count, mut bytes, mut is_needed) = (0, 0, vec![false; self.len() as usize]);
        while count < steps.len() && bytes <= self.held_bytes_max {
            needs(self, &steps[count], &mut rows);
            let new = rows.drain(..).filter(|&id| !std::mem::replace(&mut is_needed[id as usize], true));
            bytes += new.map(|id| self.parts[self.locate(id).0].row_bytes).sum::<u64>();
            count += 1;
        }
        let places = self.parts.iter().map(|part| {
            let flags = &is_needed[part.ids.start as usize..part.ids.end as usize];
            (0..).zip(flags).filter(|(_, is_needed)| **is_needed).map(|(place, _)| place).collect::<Vec<u32>>()
        });
        let wanted: Vec<_> = places.enumerate().filter(|(_, places)| !places.is_empty()).collect();
        let is_held = |(part, places): &(usize, Vec<u32>)| {
            self.parts[*part].held.as_ref().is_some_and(|held| places.iter().all(|&place| held.row_of(place).is_some()))
        };
        if !wanted.iter().all(is_held) {
            self.parts.iter_mut().for_each(|part| part.held = None);
            self.read(wanted.into_iter().map(|(part, places)| (part, Some(places))).collect())?;
        }
        Ok(count)
    }

    /// Reads some parts, each with the places of the rows that are wanted unless all are.
    fn read(&mut self, wanted: Vec<(usize, Option<Vec<u32>>)>) -> Result<()> {
        let parts = &self.parts;
        let read_alike = |wanted: &[(usize, Option<Vec<u32>>)]| {
            let fragments = wanted.iter().filter_map(|(part, places)| {
                let all = parts[*part].fragment.as_ref()?;
                Some(places.as_ref().map_or_else(|| all.clone(), |places| all.picked(places)))
            });
            Fragment::read_all(&fragments.collect::<Vec<_>>(), &parts[wanted[0].0].columns)
        };
        let alike = wanted.par_chunk_by(|(a, _), (b, _)| Arc::ptr_eq(&parts[*a].columns, &parts[*b].columns));
        let batches = alike.map(read_alike).collect::<Result<Vec<_>>>()?;
        for ((part, places), batch) in wanted.into_iter().zip(batches.into_iter().flatten()) {
            let arrays = without_dropped(self.shape, &conform(&batch, &self.shape.values)?)?;
            let bytes = arrays.iter().map(ByteColumn::new).collect::<Result<_>>()?;
            self.parts[part].held = Some(Held { places, arrays, bytes });
        }
        Ok(())
    }

    /// The part that a row is in, and its place among that part's [`Self::arrays`].
    #[inline]
    pub fn locate_values(&self, id: RowId) -> (usize, usize) {
        let (part, place) = self.locate(id);
        let row = self.parts[part].held.as_ref().and_then(|held| held.row_of(place as u32));
        (part, row.expect("a step has said which values it needs"))
    }

    /// For each part, the values of one column that are in memory.
    pub fn arrays(&self, column: usize) -> impl Iterator<Item = Option<&ArrayRef>> {
        self.parts.iter().map(move |part| Some(&part.held.as_ref()?.arrays[column]))
    }

    /// About how much memory a row takes, of the widest that are held.
    pub fn widest_row_bytes(&self) -> u64 {
        self.parts.iter().filter(|part| part.held.is_some()).map(|part| part.row_bytes).max().unwrap_or(0)
    }
}

impl Held {
    #[inline]
    fn row_of(&self, place: u32) -> Option<usize> {
        self.places.as_ref().map_or(Some(place as usize), |places| places.binary_search(&place).ok())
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
