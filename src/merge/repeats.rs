//! Telling the deliveries of one event from different events. Only the first in log order counts.

use std::collections::HashSet;
use std::hash::Hash;

use siphasher::sip128::{Hasher128, SipHasher13};

use super::fold::{Event, Log, Pass, RowId};
use crate::change::bytes::hash_value;

/// The events of a sorted list that might have been delivered more than once.
pub fn suspects(log: &impl Log, sorted: &[RowId]) -> Vec<RowId> {
    let advances = |a: &Event<'_>, b: &Event<'_>| a.position != b.position && (a.lsn < b.lsn || a.lsn.is_none());
    if sorted.iter().map(|&id| log.event(id)).is_sorted_by(advances) {
        return Vec::new();
    }
    let slot = |event: &Event<'_>| if event.is_cut() { log.keys() } else { event.key };
    let mut previous = vec![u32::MAX; log.keys() + 1];
    let (mut shares_position, mut has_lsn_out_of_turn) = (vec![false; sorted.len()], vec![false; log.keys() + 1]);
    for (turn, event) in sorted.iter().map(|&id| log.event(id)).enumerate() {
        let turn_before = std::mem::replace(&mut previous[slot(&event)], turn as u32) as usize;
        let Some(before) = sorted.get(turn_before).map(|&id| log.event(id)) else { continue };
        if before.position == event.position {
            (shares_position[turn_before], shares_position[turn]) = (true, true);
        }
        has_lsn_out_of_turn[slot(&event)] |= before.lsn.is_some() && event.lsn <= before.lsn;
    }
    let is_suspect = |&(&id, shares_position): &(&RowId, bool)| {
        let event = log.event(id);
        shares_position || (event.lsn.is_some() && has_lsn_out_of_turn[slot(&event)])
    };
    sorted.iter().zip(shares_position).filter(is_suspect).map(|(&id, _)| id).collect()
}

/// For each event that it passes, a digest that all its deliveries share.
#[derive(Default)]
pub struct Identities(pub Vec<u128>);

impl Pass for Identities {
    fn needs(&self, log: &impl Log, id: RowId, rows: &mut Vec<RowId>) {
        rows.extend(is_known_by_values(&log.event(id)).then_some(id));
    }

    fn step(&mut self, log: &impl Log, id: RowId) {
        let (event, mut hasher) = (log.event(id), SipHasher13::new());
        // A replay can move a PostgreSQL change's position, but not its address in the log.
        let place = event.lsn.ok_or(event.position);
        ((!event.is_cut()).then_some(event.key), event.op, place, log.source_table(id)).hash(&mut hasher);
        if is_known_by_values(&event) {
            (0..log.columns()).for_each(|column| hash_value(&mut hasher, log.value(id, column)));
            event.unsent.hash(&mut hasher);
        }
        self.0.push(hasher.finish128().as_u128());
    }
}

fn is_known_by_values(event: &Event<'_>) -> bool {
    event.lsn.is_none() && !event.is_cut()
}

impl Identities {
    /// Those of the events that were passed which repeat one before them.
    pub fn repeats(self, passed: &[RowId]) -> HashSet<RowId> {
        let mut seen = HashSet::<_, foldhash::fast::RandomState>::default();
        passed.iter().zip(self.0).filter(|(_, identity)| !seen.insert(*identity)).map(|(&id, _)| id).collect()
    }
}
