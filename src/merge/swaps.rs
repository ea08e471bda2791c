//! Rows that swap or shift their keys in one statement.
//!
//! Under a deferrable key, `SET id = id + 1` can log the row that comes to key 2 before the row that leaves it. The
//! key then has an insert on a live row, and next a delete. The delete's old image shows which row it means: if that
//! is the earlier row, the insert has already replaced it, and the delete must not take the new one. If it is both,
//! one of the two is left, provided that they can have been live together: in one transaction, with no cut between.

use std::collections::{HashMap, HashSet};

use super::fold::{Log, Pass, RowId};
use crate::change::{Op, position};

#[derive(Clone, Copy, Default)]
struct Occupant {
    row: Option<RowId>,
    /// The row that was still live when this one was inserted.
    displaced: Option<RowId>,
}

/// Finds the deletes of rows that were already displaced.
pub struct Swaps {
    keys: Vec<Occupant>,
    /// By shard.
    last_cuts: HashMap<String, RowId>,
    /// How many columns even a delete with no old image has.
    always_sent: usize,
    pub overtaken: HashSet<RowId>,
}

impl Swaps {
    pub fn new(keys: usize, always_sent: usize) -> Self {
        Self {
            keys: vec![Occupant::default(); keys],
            last_cuts: HashMap::new(),
            always_sent,
            overtaken: HashSet::new(),
        }
    }

    fn means_displaced(&self, log: &impl Log, delete: RowId, row: RowId, displaced: RowId) -> bool {
        let columns = || 0..log.columns();
        let is_image_of = |row: RowId| columns().all(|column| log.value(delete, column) == log.value(row, column));
        let has_image = columns().filter_map(|column| log.value(delete, column)).count() > self.always_sent;
        let position = |id: RowId| log.event(id).position;
        let were_live_together =
            self.last_cuts.get(log.shard(delete)).is_none_or(|&cut| position(displaced) >= position(cut))
                && position::start_of_transaction(position(row)) == position::start_of_transaction(position(delete));
        let spares_row = (has_image && !is_image_of(row)) || were_live_together;
        log.event(displaced).unsent.is_empty() && is_image_of(displaced) && spares_row
    }
}

impl Pass for Swaps {
    fn needs(&self, log: &impl Log, id: RowId, rows: &mut Vec<RowId>) {
        if let Some(&Occupant { row, displaced }) = self.keys.get(log.event(id).key) {
            rows.extend([Some(id), row, displaced].into_iter().flatten());
        }
    }

    fn step(&mut self, log: &impl Log, id: RowId) {
        let event = log.event(id);
        if event.is_cut() {
            self.last_cuts.insert(log.shard(id).to_owned(), id);
            return;
        }
        let key = self.keys[event.key];
        let is_overtaken = |(row, displaced)| self.means_displaced(log, id, row, displaced);
        self.keys[event.key] = match event.op {
            Op::Delete if key.row.zip(key.displaced).is_some_and(is_overtaken) => {
                self.overtaken.insert(id);
                Occupant { displaced: None, ..key }
            }
            Op::Delete => Occupant::default(),
            op => Occupant { row: Some(id), displaced: key.row.filter(|_| op == Op::Insert) },
        };
    }
}

/// For each key, whether a delete of it may be overtaken, as far as operations alone can say. `may_be_live` says for each key
/// whether it may have had a row before these events.
pub fn suspects(log: &impl Log, sorted: &[RowId], mut may_be_live: Vec<bool>) -> Vec<bool> {
    let (mut is_doubled, mut suspects) = (vec![false; may_be_live.len()], vec![false; may_be_live.len()]);
    for event in sorted.iter().map(|&id| log.event(id)).filter(|event| event.op != Op::Truncate) {
        suspects[event.key] |= event.op == Op::Delete && is_doubled[event.key];
        is_doubled[event.key] = event.op == Op::Insert && may_be_live[event.key];
        may_be_live[event.key] = event.op != Op::Delete;
    }
    suspects
}
