//! Rows that move between partitions.
//!
//! A row may be copied to its new partition before it is deleted from the old one. So a delete takes only a row that
//! was last written in its own partition. Source tables that turn out to share a key are no partitions at all.

use std::collections::{BTreeMap, HashSet};

use super::fold::{self, Log, RowId};
use crate::change::columns::SOURCE_TABLE;
use crate::change::{Op, position};
use crate::{Error, Result};

/// Removes the deletes of rows that had already moved on, and returns them. `sorted` has all its keys' events.
pub fn remove_deletes_left_behind(log: &impl Log, sorted: &mut Vec<RowId>) -> HashSet<RowId> {
    let (mut holders, mut left_behind) = (vec![""; log.keys()], HashSet::new());
    for &id in sorted.iter() {
        let (event, partition) = (log.event(id), log.source_table(id));
        match event.op {
            Op::Truncate => {}
            Op::Delete if ["", partition].contains(&holders[event.key]) => {}
            Op::Delete => drop(left_behind.insert(id)),
            _ => holders[event.key] = partition,
        }
    }
    sorted.retain(|id| !left_behind.contains(id));
    left_behind
}

/// The keys that some events and stored rows, each given as its key and source table, show in more than one.
pub fn keys_in_several<'a>(keys: usize, seen: impl Iterator<Item = (usize, &'a str)>) -> Vec<usize> {
    let (mut first, mut several) = (vec![None; keys], vec![false; keys]);
    for (key, name) in seen.filter(|(key, name)| *key < keys && !name.is_empty()) {
        several[key] |= *first[key].get_or_insert(name) != name;
    }
    (0..keys).filter(|&key| several[key]).collect()
}

/// Fails if a row has lost its key to another source table's, and was never deleted. Within one schema that may be a
/// move whose delete is late, unless one snapshot has both rows. `sorted` has all its keys' events, and every cut.
pub fn check_no_key_is_shared(log: &impl Log, sorted: &[RowId]) -> Result<()> {
    let (mut live, mut last_writes, mut cuts) = (BTreeMap::new(), vec![None; log.keys()], Vec::new());
    for (turn, &id) in sorted.iter().enumerate() {
        let (event, name) = (log.event(id), log.source_table(id));
        match event.op {
            Op::Truncate => cuts.push((turn, id)),
            Op::Delete => drop(live.remove(&(event.key, name))),
            _ if name.is_empty() => {}
            _ => {
                live.insert((event.key, name), (turn, id));
                last_writes[event.key] = Some(id);
            }
        }
    }
    for ((key, name), (turn, id)) in live {
        let Some(winner) = last_writes[key].filter(|&winner| winner != id) else { continue };
        let (row, other) = (log.event(id), log.source_table(winner));
        let clears = |&(cut_turn, cut): &(usize, RowId)| {
            let floor = log.event(cut).position;
            let is_own_snapshot = position::is_snapshot(floor) && floor == row.position;
            cut_turn > turn && !is_own_snapshot && fold::reaches(log.source_table(cut), name)
        };
        let share_a_snapshot = position::is_snapshot(row.position) && row.position == log.event(winner).position;
        if (schema_of(name) != schema_of(other) || share_a_snapshot) && !cuts.iter().any(clears) {
            return Err(Error::stopped(format!(
                "rows of `{name}` and `{other}` have the same key, and one would be lost"
            ))
            .hint(format!(
                "add `{SOURCE_TABLE}` to `key`, and run `silt rebuild`; or, if the row has moved, deliver its delete"
            )));
        }
    }
    Ok(())
}

fn schema_of(source_table: &str) -> Option<&str> {
    source_table.rsplit_once('.').map(|(schema, _)| schema)
}
