//! Dropping the new events that were applied before, as after a consumer has gone back in its topic.
//!
//! Only the applied events at the same places in the log are read, so a redelivered event costs about what a new one
//! does, however many its key has had since.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;

use arrow::array::Array;

use super::events::Events;
use super::fold::{Log, RowId};
use super::heads::Heads;
use super::recall::{Lookup, Recall};
use super::repeats::Identities;
use crate::Result;
use crate::change::columns::{LSN, POSITION};
use crate::change::key::Print;

/// Returns those of these sorted events, none of which is a cut, that have a delivery before them among the applied.
pub fn find(applied: &Recall<'_>, prints: &[Print], events: &mut Events<'_>, new: &[RowId]) -> Result<HashSet<RowId>> {
    let mut lsns: Vec<i64> = new.iter().filter_map(|&id| events.event(id).lsn).collect();
    lsns.sort_unstable();
    let may_meet = |positions: Option<(&str, &str)>, own_lsns: Option<(i64, i64)>, has_lsns: bool| {
        let by_position = positions.is_none_or(|(lowest, highest)| {
            let first = new.partition_point(|&id| events.event(id).position < lowest);
            new.get(first).is_some_and(|&id| events.event(id).position <= highest)
        });
        let (lowest, highest) = own_lsns.unwrap_or((i64::MIN, i64::MAX));
        by_position
            || (has_lsns && lsns.get(lsns.partition_point(|&lsn| lsn < lowest)).is_some_and(|&lsn| lsn <= highest))
    };
    let mut files = applied.files(|file| {
        let stats = file.stats();
        may_meet(stats.text_bounds(POSITION), stats.integer_bounds(LSN), !stats.is_all_null(LSN))
    });
    let mut groups = applied.raw.fragments(&files)?;
    groups.retain(|group| may_meet(group.text_bounds(POSITION), group.integer_bounds(LSN), !group.is_all_null(LSN)));
    let groups: HashSet<_> = groups.iter().map(|group| (group.file.name().to_owned(), group.group)).collect();
    let names: HashSet<&str> = groups.iter().map(|(name, _)| name.as_str()).collect();
    files.retain(|file| names.contains(file.name()));
    if files.is_empty() {
        return Ok(HashSet::new());
    }

    // A short hash of a key and a place finds the few pairs whose values are worth comparing.
    let hasher = foldhash::fast::RandomState::default();
    let place = |key: usize, lsn: Option<i64>, position: &str| hasher.hash_one((key, lsn.ok_or(position)));
    let place_of = |events: &Events<'_>, id: RowId| {
        let event = events.event(id);
        place(event.key, event.lsn, event.position)
    };
    let places: HashSet<u64, foldhash::fast::RandomState> = new.iter().map(|&id| place_of(events, id)).collect();
    let at_those_places = |heads: Heads| {
        let (positions, lsns, keys) = (heads.text(POSITION), heads.integers(LSN), heads.keys.clone());
        let lsn = |row| lsns.is_valid(row).then(|| lsns.value(row));
        heads.retain(|row| places.contains(&place(keys[row] as usize, lsn(row), positions.value(row))))
    };
    let mut is_asked = vec![false; prints.len()];
    new.iter().for_each(|&id| is_asked[events.event(id).key] = true);
    let lookup = Lookup {
        is_asked: &|key| is_asked[key],
        may_hold: &|group| groups.contains(&(group.file.name().to_owned(), group.group)),
        ..Lookup::new(prints, files)
    };
    let mut redelivered = HashSet::new();
    applied.for_each(&lookup, |portion| {
        let mut old = events.empty_like();
        let old_ids = old.add_raw(portion.into_iter().map(at_those_places).collect::<Result<_>>()?)?;
        let old_ids: Vec<RowId> = old_ids.collect();
        let met: HashSet<u64, foldhash::fast::RandomState> = old_ids.iter().map(|&id| place_of(&old, id)).collect();
        let new_ids: Vec<RowId> =
            new.iter().copied().filter(|&id| !met.is_empty() && met.contains(&place_of(events, id))).collect();
        let (of_old, of_new) =
            rayon::join(|| old.run(Identities::default(), &old_ids), || events.run(Identities::default(), &new_ids));
        let by_identity: HashMap<u128, RowId> = of_new?.0.into_iter().zip(new_ids).collect();
        for (identity, old_id) in of_old?.0.iter().zip(old_ids) {
            let follows = |id: &&RowId| old.event(old_id).position <= events.event(**id).position;
            redelivered.extend(by_identity.get(identity).filter(follows));
        }
        Ok(())
    })?;
    Ok(redelivered)
}
