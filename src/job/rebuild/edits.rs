//! Making the edits to raw that a new key calls for.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray, UInt32Array, new_null_array,
};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast, filter_record_batch, is_not_null, take, take_record_batch};
use arrow::datatypes::Int64Type;

use crate::Result;
use crate::change::columns::{self as ours, ARRIVAL, CLEARS_BELOW, OP, POSITION, SNAPSHOT, SPELLING, UNSENT};
use crate::change::position::{self, Step};
use crate::change::{Op, types, unsent};
use crate::lake::Draft;
use crate::raw::{column, source_fields, with_columns};

/// Some rows of `sql/rekey/edits.sql`.
pub struct Edits<'a> {
    arrivals: &'a [i64],
    actions: StringArray,
    ops: StringArray,
    positions: StringArray,
    key_values: &'a [ArrayRef],
    old_key: &'a [String],
    key: &'a [String],
    null_keeps: &'a [String],
}

impl<'a> Edits<'a> {
    pub fn new(
        edits: &'a RecordBatch,
        old_key: &'a [String],
        key: &'a [String],
        null_keeps: &'a [String],
    ) -> Result<Self> {
        let text = |place| types::to_text(edits.column(place));
        Ok(Self {
            arrivals: edits.column(0).as_primitive::<Int64Type>().values(),
            actions: text(1)?,
            ops: text(2)?,
            positions: text(3)?,
            key_values: &edits.columns()[4..],
            old_key,
            key,
            null_keeps,
        })
    }

    /// Added events are numbered on from `last_arrival`.
    pub fn apply(&self, raw: &mut Draft, last_arrival: &mut i64) -> Result<()> {
        let (Some(&first), Some(&last)) = (self.arrivals.first(), self.arrivals.last()) else { return Ok(()) };
        let mut files = raw.files_where(|file| {
            file.stats().may_have_integer_from(ARRIVAL, first) && file.stats().may_have_integer_up_to(ARRIVAL, last)
        });
        raw.sort_by_age(&mut files);
        let (schema, added) = (raw.schema().clone(), Mutex::new(Vec::new()));
        raw.transform(&files, &schema, &schema, |events| {
            let deletes = self.deletes_for(&events)?;
            added.lock().unwrap_or_else(PoisonError::into_inner).push(deletes);
            self.without_dropped(&self.changed(&events)?)
        })?;
        let mut writer = raw.writer(schema);
        for deletes in added.into_inner().unwrap_or_else(PoisonError::into_inner) {
            let arrivals = Int64Array::from_iter_values((*last_arrival + 1..).take(deletes.num_rows()));
            *last_arrival += deletes.num_rows() as i64;
            writer.write(&with_columns(&deletes, [(ARRIVAL, Arc::new(arrivals) as ArrayRef)])?)?;
        }
        raw.add(writer.finish()?);
        Ok(())
    }

    /// For each event, its edit with this action, if it has one.
    fn find(&self, events: &RecordBatch, action: &str) -> Result<UInt32Array> {
        let of_event = |arrival: &i64| {
            let from = self.arrivals.partition_point(|other| other < arrival);
            let mut own = (from..self.arrivals.len()).take_while(|&edit| self.arrivals[edit] == *arrival);
            own.find(|&edit| self.actions.value(edit) == action).map(|edit| edit as u32)
        };
        Ok(column(events, ARRIVAL)?.as_primitive::<Int64Type>().values().iter().map(of_event).collect())
    }

    /// The events with the operations and keys of these edits.
    fn overwritten(&self, events: &RecordBatch, edits: &UInt32Array) -> Result<RecordBatch> {
        let ops: ArrayRef = Arc::new(self.ops.clone());
        let mut replaced = Vec::new();
        for (name, values) in self.key.iter().map(String::as_str).zip(self.key_values).chain([(OP, &ops)]) {
            let stored = column(events, name)?;
            replaced.push((
                name,
                zip(&is_not_null(edits)?, &cast(&take(values, edits, None)?, stored.data_type())?, stored)?,
            ));
        }
        with_columns(events, replaced)
    }

    fn changed(&self, events: &RecordBatch) -> Result<RecordBatch> {
        let changed = self.overwritten(events, &self.find(events, "change")?)?;
        // Only in an update does null keep a value, so one that has become an insert must list those columns.
        let (was, now) = (column(events, OP)?.as_string::<i32>(), column(&changed, OP)?.as_string::<i32>());
        let listed = column(events, UNSENT)?.as_string::<i32>().iter().enumerate().map(|(row, listed)| {
            let is_kept = |name: &&String| changed.column_by_name(name).is_some_and(|values| values.is_null(row));
            let was_update = was.value(row) == Op::Update.letter() && now.value(row) == Op::Insert.letter();
            let kept: Vec<_> = self.null_keeps.iter().filter(|name| was_update && is_kept(name)).collect();
            if kept.is_empty() {
                return listed.map(str::to_owned);
            }
            let names = source_fields(events.schema_ref()).map(|field| field.name());
            let lacked =
                names.filter(|name| kept.contains(name) || listed.is_some_and(|listed| unsent::lacks(listed, name)));
            Some(lacked.map(String::as_str).collect::<Vec<_>>().join(","))
        });
        with_columns(&changed, [(UNSENT, Arc::new(listed.collect::<StringArray>()) as ArrayRef)])
    }

    /// An event that completes a snapshot also acts on other keys, so that much of it stays.
    fn without_dropped(&self, events: &RecordBatch) -> Result<RecordBatch> {
        let (dropped, floors) = (is_not_null(&self.find(events, "drop")?)?, column(events, CLEARS_BELOW)?);
        let ops = zip(&dropped, &StringArray::new_scalar(Op::Truncate.letter()), column(events, OP)?)?;
        let stays: BooleanArray =
            (0..events.num_rows()).map(|row| Some(!dropped.value(row) || floors.is_valid(row))).collect();
        Ok(filter_record_batch(&with_columns(events, [(OP, ops)])?, &stays)?)
    }

    /// The deletes of the keys that these events' rows had before. Of the row, each holds only the two keys.
    fn deletes_for(&self, events: &RecordBatch) -> Result<RecordBatch> {
        let found = self.find(events, "add")?;
        let (rows, edits): (Vec<u32>, Vec<u32>) =
            (0..).zip(&found).filter_map(|(row, edit)| Some((row, edit?))).unzip();
        let edits = UInt32Array::from(edits);
        let deletes = self.overwritten(&take_record_batch(events, &UInt32Array::from(rows))?, &edits)?;
        let positions = take(&self.positions, &edits, None)?;
        // `_snapshot` ends in the position that the event came with, from which it may be placed again.
        let is_removal = positions.as_string::<i32>().iter().zip(column(&deletes, POSITION)?.as_string::<i32>());
        let said = column(&deletes, SNAPSHOT)?.as_string::<i32>().iter().zip(is_removal).map(|(said, (new, old))| {
            said.map(|said| if new == old { said.to_owned() } else { position::with_step(said, Step::Removal) })
        });
        let said: ArrayRef = Arc::new(said.collect::<StringArray>());
        let is_emptied = |name: &String| match ours::is_ours(name) {
            true => [UNSENT, CLEARS_BELOW, SPELLING].contains(&name.as_str()),
            false => !self.old_key.contains(name) && !self.key.contains(name),
        };
        let emptied = events.schema_ref().fields().iter().filter(|field| is_emptied(field.name()));
        let nulls = emptied.map(|field| (field.name().as_str(), new_null_array(field.data_type(), edits.len())));
        with_columns(&deletes, nulls.chain([(POSITION, positions), (SNAPSHOT, said)]))
    }
}
