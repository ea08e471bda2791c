//! Feeds whose order is that of ingest, but in which a load is one thing however its rows arrive.

use arrow::array::{BooleanArray, StringArray};
use xxhash_rust::xxh3::xxh3_64;

use super::{Scene, reposition};
use crate::Result;
use crate::change::Op;
use crate::change::position::{Phase, Position, Step};
use crate::format::{Changes, Context, Mark, Stamp};
use crate::raw::feed_memory::{Loads, Unload};

const UNLOADS_MAX: usize = 8;

/// Gives all the parts of a Snowflake unload the place of the first, even in a later run.
pub fn place_unload(changes: &mut Changes, unloads: &mut Vec<Unload>, scene: &Scene<'_>) {
    let Context::Export(name) = std::mem::take(&mut changes.context) else { return };
    let part = xxh3_64(scene.input.name.as_bytes()) as u32;
    let earlier = unloads.iter().position(|unload| unload.name == name).map(|place| unloads.remove(place));
    // A part's name that comes again starts the next unload to the same folder.
    let mut unload = earlier.filter(|unload| !unload.parts.contains(&part)).unwrap_or(Unload {
        name,
        arrival: scene.next_arrival,
        parts: Vec::new(),
        new_parts: Vec::new(),
    });
    if !unload.new_parts.contains(&part) {
        unload.new_parts.push(part);
    }
    let [removal, change] = [Step::Removal, Step::Change]
        .map(|step| Position::default().begin(Phase::Stream).integer(unload.arrival).finish(step).to_owned());
    let position = |op: &Op| if *op == Op::Delete { &removal } else { &change };
    changes.positions = StringArray::from_iter_values(changes.ops.iter().map(position));
    unloads.push(unload);
    unloads.drain(..unloads.len().saturating_sub(UNLOADS_MAX));
}

/// DMS sends a table's changes only once its load is done. So a load row that was written after a change, or after
/// a truncate, is of a later load, and must not rank below those.
pub fn place_messages(changes: &mut Changes, memory: &mut Option<Loads>, scene: &Scene<'_>) -> Result<()> {
    let (mut moves, mut keep, mut arrival) = (Vec::new(), vec![true; changes.len()], scene.next_arrival);
    for (row, (mark, op)) in changes.marks.iter_mut().zip(&changes.ops).enumerate() {
        if let Mark::Written(written) = *mark {
            let loads = memory.get_or_insert_default();
            match op {
                // It prepared the table for the first load, or for one that another partition has already brought.
                Op::Truncate if arrival == 1 || loads.load_row > Some(written) => keep[row] = false,
                Op::Truncate => loads.truncate = loads.truncate.max(Some(written)),
                Op::Read => {
                    loads.load_row = loads.load_row.max(Some(written));
                    if let Some(start) = reload_of(loads, written, arrival) {
                        let mut position = Position::default();
                        moves.push((
                            row,
                            Some(position.begin(Phase::FirstSnapshot).integer(start).finish(Step::Snapshot).to_owned()),
                        ));
                        *mark = Mark::unnumbered_snapshot_row(Stamp::Log);
                    } else if loads.truncate.is_some_and(|truncate| truncate <= written) {
                        moves.push((row, None));
                    }
                }
                _ => loads.change = loads.change.max(Some(written)),
            }
        }
        arrival += i64::from(keep[row]);
    }
    reposition(changes, moves);
    if keep.contains(&false) {
        *changes = changes.filter(&BooleanArray::from(keep))?;
    }
    Ok(())
}

/// If a load row follows changes with no truncate between, the place of its load in the order of ingest.
fn reload_of(loads: &mut Loads, written: i64, arrival: i64) -> Option<i64> {
    if let Some(change) = loads.change.filter(|&change| change < written)
        && loads.reload.is_none_or(|(followed, _)| followed < change)
    {
        loads.reload = Some((change, arrival));
    }
    let (followed, start) = loads.reload?;
    (followed < written && loads.truncate < Some(followed)).then_some(start)
}
