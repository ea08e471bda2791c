//! Changes on their way to being rows of raw.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, StringBuilder, TimestampMicrosecondArray,
};

use crate::Result;
use crate::change::position::{self, Phase, Position, Step};
use crate::change::{Op, columns as ours};
use crate::config::SourceConfig;
use crate::format::Changes;
use crate::format::typing::Evidence;
use crate::ingest::columns::{Columns, unsent_names};
use crate::ingest::spelling;
use crate::source::Input;

/// Changes that have their place in the order of ingest.
pub struct Piece {
    pub changes: Changes,
    pub input: Arc<Input>,
    pub first_arrival: i64,
    /// By row, for the few events that complete a snapshot.
    pub clears_below: Vec<(usize, String)>,
}

impl Piece {
    pub fn to_batch(
        &self,
        columns: &Columns,
        inferred: &BTreeMap<String, Evidence>,
        source: &SourceConfig,
        batch_id: i64,
        now_micros: i64,
    ) -> Result<RecordBatch> {
        let (changes, rows) = (&self.changes, self.changes.len());
        let times: Vec<i64> = changes.times.iter().map(|time| time.unwrap_or(now_micros)).collect();
        let positions = final_positions(&changes.positions, self.first_arrival.., &times, &source.epochs);
        let mut clears_below = StringBuilder::new();
        for (row, op) in changes.ops.iter().enumerate() {
            match self.clears_below.iter().find(|(at, _)| *at == row) {
                Some((_, floor)) => clears_below.append_value(position::in_epoch(floor, &source.epochs, times[row])),
                None => clears_below.append_option((*op == Op::Truncate).then(|| positions.value(row))),
            }
        }
        let times: ArrayRef = Arc::new(TimestampMicrosecondArray::from(times).with_timezone("UTC"));
        let own: [(&str, ArrayRef); 14] = [
            (ours::OP, Arc::new(StringArray::from_iter_values(changes.ops.iter().map(|op| op.letter())))),
            (ours::POSITION, Arc::new(positions)),
            (ours::CHANGED_AT, times.clone()),
            (ours::BATCH_ID, Arc::new(Int64Array::from_value(batch_id, rows))),
            (
                ours::ARRIVAL,
                Arc::new(Int64Array::from_iter_values(self.first_arrival..self.first_arrival + rows as i64)),
            ),
            (ours::INPUT, Arc::new(StringArray::new_repeated(&self.input.name, rows))),
            (ours::LINE, Arc::new(Int64Array::from_iter_values(changes.frame.lines.iter().map(|&line| line as i64)))),
            (ours::UNSENT, unsent_names(changes)),
            (ours::LSN, Arc::new(changes.lsns.clone())),
            (ours::CLEARS_BELOW, Arc::new(clears_below.finish())),
            (ours::SPELLING, spelling::of_changes(changes, inferred)),
            (ours::VALID_FROM, times),
            (ours::IS_CURRENT, Arc::new(BooleanArray::from(arrow::buffer::BooleanBuffer::new_set(rows)))),
            (ours::DELETED, Arc::new(BooleanArray::from(arrow::buffer::BooleanBuffer::new_unset(rows)))),
        ];
        let own = own.map(|(name, array)| (name.to_owned(), array));
        Ok(RecordBatch::try_from_iter(columns.typed(changes, source.zone())?.into_iter().chain(own))?)
    }
}

/// Gives each position its epoch, and an event with none its place in the order of ingest.
pub fn final_positions(
    given: &StringArray,
    arrivals: impl Iterator<Item = i64>,
    times: &[i64],
    epochs: &[i64],
) -> StringArray {
    if given.null_count() == 0 && epochs.is_empty() {
        return given.clone();
    }
    let (mut positions, mut by_arrival) =
        (StringBuilder::with_capacity(given.len(), given.len() * 16), Position::default());
    for ((given, arrival), &time) in given.iter().zip(arrivals).zip(times) {
        let position = given.unwrap_or_else(|| by_arrival.begin(Phase::Stream).integer(arrival).finish(Step::Change));
        match epochs.is_empty() {
            true => positions.append_value(position),
            false => positions.append_value(position::in_epoch(position, epochs, time)),
        }
    }
    positions.finish()
}
