//! Changes on their way to being rows of raw.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, StringBuilder, TimestampMicrosecondArray,
};

use super::columns::Columns;
use crate::Result;
use crate::change::position::{Phase, Position, Step};
use crate::change::time::Tz;
use crate::change::{Op, columns as ours, unsent};
use crate::format::{Changes, Column, Frame};
use crate::raw::timeline::Placements;
use crate::source::Input;

pub struct Piece {
    pub changes: Changes,
    pub input: Arc<Input>,
    /// Its `_snapshot` column, unless that is all null.
    pub said: Option<StringArray>,
    /// Its events of the operation `t` only record that a snapshot was taken, and delete nothing.
    pub is_record: bool,
    /// Its `_source_table`, or "" if it has none.
    pub source_table: String,
}

/// What all the pieces of one write share.
pub struct Batching<'a> {
    pub columns: &'a Columns,
    pub placements: &'a Placements,
    pub zone: Tz,
    pub batch_id: i64,
    pub now_micros: i64,
}

impl Piece {
    pub fn new(changes: Changes, input: &Arc<Input>) -> Self {
        Self { changes, input: input.clone(), said: None, is_record: false, source_table: String::new() }
    }

    pub fn of(self, source_table: &str) -> Self {
        Self { source_table: source_table.to_owned(), ..self }
    }

    /// The event with no key that ends a full copy, or stands for a statement that empties the table.
    pub fn cut(position: &str, time: i64, input: &Arc<Input>) -> Self {
        let mut end = Changes::new(Frame { columns: Vec::new(), lines: vec![0] }, vec![Op::Truncate]);
        (end.positions, end.times) = (vec![position].into(), vec![time].into());
        Self::new(end, input)
    }

    pub fn to_batch(&self, first_arrival: i64, batching: &Batching<'_>) -> Result<RecordBatch> {
        let (changes, rows) = (&self.changes, self.changes.len());
        let times: Vec<i64> = changes.times.iter().map(|time| time.unwrap_or(batching.now_micros)).collect();
        let said = self.said.clone().unwrap_or_else(|| StringArray::new_null(rows));
        let name = self.source_table.as_str();
        let positions =
            batching.placements.of(name).positions(&by_arrival(&changes.positions, first_arrival..), &said, &times);
        let clears = |(op, position): (&Op, _)| if *op == Op::Truncate && !self.is_record { position } else { None };
        let clears_below: StringArray = match changes.ops.contains(&Op::Truncate) {
            true => changes.ops.iter().zip(&positions).map(clears).collect(),
            false => StringArray::new_null(rows),
        };
        let times: ArrayRef = Arc::new(TimestampMicrosecondArray::from(times).with_timezone("UTC"));
        let own: [(&str, ArrayRef); 14] = [
            (ours::OP, Arc::new(StringArray::from_iter_values(changes.ops.iter().map(|op| op.letter())))),
            (ours::POSITION, Arc::new(positions)),
            (ours::CHANGED_AT, times.clone()),
            (ours::BATCH_ID, Arc::new(Int64Array::from_value(batching.batch_id, rows))),
            (ours::ARRIVAL, Arc::new(Int64Array::from_iter_values(first_arrival..first_arrival + rows as i64))),
            (ours::INPUT, Arc::new(StringArray::new_repeated(&self.input.name, rows))),
            (ours::LINE, Arc::new(Int64Array::from_iter_values(changes.frame.lines.iter().map(|&line| line as i64)))),
            (ours::UNSENT, unsent_names(changes, !name.is_empty())),
            (ours::LSN, Arc::new(changes.lsns.clone())),
            (ours::CLEARS_BELOW, Arc::new(clears_below)),
            (ours::SNAPSHOT, Arc::new(said)),
            (ours::VALID_FROM, times),
            (ours::IS_CURRENT, Arc::new(BooleanArray::from(arrow::buffer::BooleanBuffer::new_set(rows)))),
            (ours::DELETED, Arc::new(BooleanArray::from(arrow::buffer::BooleanBuffer::new_unset(rows)))),
        ];
        let names = || (ours::SOURCE_TABLE, Arc::new(StringArray::new_repeated(name, rows)) as ArrayRef);
        let own = own.into_iter().chain((!name.is_empty()).then(names)).map(|(name, array)| (name.to_owned(), array));
        Ok(RecordBatch::try_from_iter(batching.columns.typed(changes, batching.zone)?.into_iter().chain(own))?)
    }
}

/// Gives each event that has no position its place in the order of ingest.
pub fn by_arrival(given: &StringArray, arrivals: impl Iterator<Item = i64>) -> StringArray {
    if given.null_count() == 0 {
        return given.clone();
    }
    let (mut positions, mut own) = (StringBuilder::with_capacity(given.len(), given.len() * 16), Position::default());
    for (given, arrival) in given.iter().zip(arrivals) {
        positions.append_value(given.unwrap_or_else(|| own.begin(Phase::Stream).integer(arrival).finish(Step::Change)));
    }
    positions.finish()
}

/// The `_unsent` column for these changes.
fn unsent_names(changes: &Changes, has_source_table: bool) -> ArrayRef {
    let columns = &changes.frame.columns;
    if columns.iter().all(|column| column.unsent.is_none()) && !changes.sparse.contains(&true) {
        return Arc::new(StringArray::new_null(changes.len()));
    }
    let of_row = |(row, &sparse): (usize, &bool)| {
        let is_unsent = |column: &Column| column.unsent.as_ref().is_some_and(|unsent| unsent.value(row));
        let mut names: Vec<&str> =
            columns.iter().filter(|column| is_unsent(column) != sparse).map(|column| column.name.as_str()).collect();
        // In one order, so that the same event always reads the same.
        names.sort_unstable();
        names.extend((sparse && has_source_table).then_some(ours::SOURCE_TABLE));
        let writes = changes.ops[row] != Op::Delete;
        (writes && (sparse || !names.is_empty()))
            .then(|| format!("{}{}", if sparse { unsent::ONLY } else { "" }, names.join(",")))
    };
    Arc::new(changes.sparse.iter().enumerate().map(of_row).collect::<StringArray>())
}
