//! Rows that move between partitions.
//!
//! A row may be copied to its new partition before it is deleted from the old one. So a delete takes only a row that
//! was last written in its own partition.

use std::collections::HashSet;

use super::fold::{Log, RowId};
use crate::change::Op;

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
