//! The keys that took values over from keys which are about to leave raw.
//!
//! The insert half of a key change may leave out values that the old key had. Once the old key's
//! events are gone, a replay would lose them, so the insert is first made whole.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::{Schema, SchemaRef};

use crate::Result;
use crate::change::columns::UNSENT;
use crate::change::key::Print;
use crate::change::{Op, position};
use crate::lake::Table;
use crate::merge::cuts::Cuts;
use crate::merge::events::Events;
use crate::merge::fold::{self, Log, Pass, Replay, RowId};
use crate::merge::links;
use crate::merge::recall::Recall;
use crate::merge::shape::Shape;

/// Whole raw rows to replace the partial inserts, known by `_arrival`, that follow deletes of `keys`.
pub fn heirs(raw: &Table, shape: &Shape, keys: &RecordBatch, memory_bytes: usize) -> Result<Vec<RecordBatch>> {
    let key = shape.key_of(raw)?;
    let recall = Recall { raw, shape, key: &key, last_arrival: i64::MAX };
    if !recall.may_have_partial_rows() {
        return Ok(Vec::new());
    }
    let leaving: BTreeSet<Print> = key.prints(keys)?.into_iter().collect();
    let linked = links::groups(&recall, &Vec::from_iter(leaving.iter().copied()))?;
    let prints = Vec::from_iter(linked.into_iter().map(|(_, key)| key).collect::<BTreeSet<_>>());
    let mut events = Events::new(shape, prints.len(), memory_bytes);
    recall.for_each(&recall.all_of(&prints), |portion| events.add_raw(portion).map(drop))?;
    let deliveries = 0..events.len();
    let mut order: Vec<RowId> = deliveries.clone().chain(events.add_cuts(Cuts::new(raw, shape).all()?)).collect();
    fold::sort(&events, &mut order);
    events.remove_void(&mut order)?;

    let leaves = |id: RowId| leaving.contains(&prints[events.event(id).key]);
    let deletes = deliveries.clone().filter(|&id| events.event(id).op == Op::Delete && leaves(id));
    let stems: HashSet<&str> = deletes.map(|id| position::stem(events.event(id).position)).collect();
    let (mut rows, mut replay) = (Vec::new(), Replay::new(&events, &order, &[], None));
    for &id in &order {
        replay.step(&events, id);
        let (insert, folded) = (events.event(id), replay.so_far());
        if !insert.is_partial_insert() || leaves(id) || !stems.contains(position::stem(insert.position)) {
            continue;
        }
        let Some(version) = folded.state(insert.key).and_then(|state| state.version) else { continue };
        // Every delivery is made whole, so that they still look alike.
        let twins = deliveries.clone().filter(|&twin| {
            let twin = events.event(twin);
            twin.is_partial_insert() && (twin.key, twin.position) == (insert.key, insert.position)
        });
        for twin in twins {
            rows.push(whole_row(raw, shape, &events, twin, |column| folded.source(version.values, column))?);
        }
    }
    Ok(rows.into_iter().flatten().collect())
}

/// An event's raw row, with each value that it did not send taken from the event that `source` names.
fn whole_row(
    raw: &Table,
    shape: &Shape,
    events: &Events<'_>,
    id: RowId,
    source: impl Fn(usize) -> Option<RowId>,
) -> Result<Option<RecordBatch>> {
    let read = |id: RowId, schema: &SchemaRef| {
        let (part, row) = events.locate(id);
        events.parts()[part].fragment.as_ref().map(|rows| rows.picked(&[row as u32]).read(schema)).transpose()
    };
    let Some(mut columns) = read(id, raw.schema())?.map(|row| row.columns().to_vec()) else { return Ok(None) };
    for (column, field) in shape.values.fields().iter().enumerate().filter(|(at, _)| events.event(id).unsent[*at]) {
        let alone = Arc::new(Schema::new([field.clone()]));
        if let Some(value) = source(column).map(|source| read(source, &alone)).transpose()?.flatten() {
            columns[raw.schema().index_of(field.name())?] = value.column(0).clone();
        }
    }
    let unsent = raw.schema().index_of(UNSENT)?;
    columns[unsent] = new_null_array(columns[unsent].data_type(), 1);
    Ok(Some(RecordBatch::try_new(raw.schema().clone(), columns)?))
}
