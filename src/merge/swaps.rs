//! Rows that swap or shift their keys in one statement.
//!
//! Under a deferrable key, `SET id = id + 1` can log the row that comes to key 2 before the row that leaves it. The
//! key then has an insert on a live row, and next a delete. The delete's old image shows which row it means: if that
//! is the earlier row, the insert has already replaced it, and the delete must not take the new one. If it is both,
//! one of the two is left, provided that they can have been live together: in one transaction, with no cut between.

use std::collections::{HashMap, HashSet};

use super::fold::{Log, RowId};
use crate::change::{Op, position};

#[derive(Clone, Copy, Default)]
struct Occupant {
    row: Option<RowId>,
    /// The row that was still live when this one was inserted.
    displaced: Option<RowId>,
}

/// Removes the deletes of rows that were already displaced, and returns them. Values must have been loaded.
pub fn remove_overtaken_deletes(log: &impl Log, sorted: &mut Vec<RowId>, key_columns: usize) -> HashSet<RowId> {
    let (mut keys, mut overtaken) = (vec![Occupant::default(); log.keys()], HashSet::new());
    let is_same = |a: RowId, b: RowId| (0..log.columns()).all(|column| log.value(a, column) == log.value(b, column));
    let has_image = |id: RowId| (0..log.columns()).filter_map(|column| log.value(id, column)).count() > key_columns;
    let mut last_cuts = HashMap::new();
    for &id in sorted.iter() {
        let event = log.event(id);
        if event.op == Op::Truncate {
            last_cuts.insert(log.shard(id), event.position);
            continue;
        }
        let key = &mut keys[event.key];
        let is_whole = |row: RowId| log.event(row).unsent.is_empty();
        let were_live_together = |row: RowId, displaced: RowId| {
            last_cuts.get(log.shard(id)).is_none_or(|cut| log.event(displaced).position >= *cut)
                && position::start_of_transaction(log.event(row).position)
                    == position::start_of_transaction(event.position)
        };
        let means_displaced = |(row, displaced)| {
            let spares_row = (has_image(id) && !is_same(id, row)) || were_live_together(row, displaced);
            is_whole(displaced) && is_same(id, displaced) && spares_row
        };
        *key = match event.op {
            Op::Delete if key.row.zip(key.displaced).is_some_and(means_displaced) => {
                overtaken.insert(id);
                Occupant { displaced: None, ..*key }
            }
            Op::Delete => Occupant::default(),
            op => Occupant { row: Some(id), displaced: key.row.filter(|_| op == Op::Insert) },
        };
    }
    sorted.retain(|id| !overtaken.contains(id));
    overtaken
}

/// The keys whose deletes may be overtaken, as far as operations alone can say. `may_be_live` says for each key
/// whether it may have had a row before these events.
pub fn suspects(log: &impl Log, sorted: &[RowId], mut may_be_live: Vec<bool>) -> Vec<usize> {
    let (mut is_doubled, mut suspects) = (vec![false; may_be_live.len()], Vec::new());
    for event in sorted.iter().map(|&id| log.event(id)).filter(|event| event.op != Op::Truncate) {
        if event.op == Op::Delete && is_doubled[event.key] {
            suspects.push(event.key);
        }
        is_doubled[event.key] = event.op == Op::Insert && may_be_live[event.key];
        may_be_live[event.key] = event.op != Op::Delete;
    }
    suspects
}
