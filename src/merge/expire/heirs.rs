//! The keys that took values over from keys which are about to leave raw.
//!
//! The insert half of a key change may leave out values that the old key had. Once the old key's
//! events are gone, a replay would lose them, so the insert is first made whole.

use std::collections::HashSet;

use arrow::array::{RecordBatch, new_null_array};

use crate::Result;
use crate::change::columns::UNSENT;
use crate::change::key::Print;
use crate::change::{Op, position};
use crate::lake::Table;
use crate::merge::cuts::Cuts;
use crate::merge::events::Events;
use crate::merge::fold::{self, Log, RowId};
use crate::merge::recall::{Halves, Recall};
use crate::merge::shape::Shape;

/// Whole raw rows to replace the partial inserts, known by `_arrival`, that follow deletes of `keys`.
pub fn heirs(raw: &Table, shape: &Shape, keys: &RecordBatch) -> Result<Vec<RecordBatch>> {
    let key = shape.key_of(raw)?;
    let recall = Recall { raw, shape, key: &key, last_arrival: i64::MAX };
    if !recall.may_have_partial_rows() {
        return Ok(Vec::new());
    }
    let leaving: HashSet<Print> = key.prints(keys)?.into_iter().collect();
    let (mut prints, mut known) = (Vec::from_iter(leaving.iter().copied()), 0);
    let mut events = Events::new(shape, 0);
    loop {
        prints.sort_unstable();
        prints.dedup();
        if std::mem::replace(&mut known, prints.len()) == prints.len() {
            break;
        }
        events = Events::new(shape, prints.len());
        let ids = events.add_raw(recall.read(&recall.locate(&prints)?)?)?;
        let others = recall.other_halves(&Halves::of(ids.map(|id| events.event(id))))?;
        prints.extend(others.into_iter().map(|(_, print)| print));
    }
    let deliveries = 0..events.len();
    let mut order: Vec<RowId> = deliveries.clone().chain(events.add_cuts(Cuts::new(raw, shape).all()?)).collect();
    fold::sort(&events, &mut order);
    events.load_values(|_| true)?;
    events.remove_void(&mut order)?;

    let leaves = |id: RowId| leaving.contains(&prints[events.event(id).key]);
    let deletes = deliveries.clone().filter(|&id| events.event(id).op == Op::Delete && leaves(id));
    let stems: HashSet<&str> = deletes.map(|id| position::stem(events.event(id).position)).collect();
    let mut rows = Vec::new();
    for (place, &id) in order.iter().enumerate() {
        let insert = events.event(id);
        if !insert.is_partial_insert() || leaves(id) || !stems.contains(position::stem(insert.position)) {
            continue;
        }
        let folded = fold::replay(&events, &order[..=place], &[], None);
        let Some(version) = folded.keys[insert.key].version else { continue };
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
    let (part, row) = events.locate(id);
    let Some(fragment) = &events.parts()[part].fragment else { return Ok(None) };
    let mut columns = fragment.read(raw.schema())?.slice(row, 1).columns().to_vec();
    for (column, field) in shape.values.fields().iter().enumerate().filter(|(at, _)| events.event(id).unsent[*at]) {
        let held = source(column).map(|source| events.locate(source));
        if let Some(value) =
            held.and_then(|(part, row)| Some(events.parts()[part].values.as_ref()?[column].slice(row, 1)))
        {
            columns[raw.schema().index_of(field.name())?] = value;
        }
    }
    let unsent = raw.schema().index_of(UNSENT)?;
    columns[unsent] = new_null_array(columns[unsent].data_type(), 1);
    Ok(Some(RecordBatch::try_new(raw.schema().clone(), columns)?))
}
