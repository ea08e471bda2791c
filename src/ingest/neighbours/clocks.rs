//! Positions that the events' other evidence contradicts, where the order of ingest shows which is right.

use std::cell::LazyCell;

use super::{above, reposition};
use crate::change::Op;
use crate::change::position::{self, Phase, Position, Step};
use crate::change::time::SECOND;
use crate::format::{Changes, Mark};
use crate::raw::feed_memory::WallClock;

/// How far from the wall clock's second the cluster's may turn over.
const TURNOVER_MILLIS: i64 = 10;
/// A row with no log position that was read this long after a change is not of the first sync.
const REFRESH_AFTER: i64 = 600 * SECOND;

/// Debezium places MongoDB's changes by the server's wall clock, and the rows of an incremental snapshot by its own.
pub fn follow_wall_clock(changes: &mut Changes, latest: &mut Option<WallClock>) {
    if !changes.are_documents {
        return;
    }
    let (mut moves, lowest_after) = (Vec::new(), LazyCell::new(|| lowest_after_each(changes)));
    for (row, given) in changes.positions.iter().enumerate().filter_map(|(row, given)| Some((row, given?))) {
        match changes.marks[row] {
            Mark::WallClock { millis, ordinal } => {
                let held_millis = latest.as_ref().map_or(millis, |latest| held(latest, millis, ordinal));
                let mut position = given.to_owned();
                if held_millis != millis {
                    let mut held = Position::default();
                    position = held
                        .begin(Phase::Stream)
                        .integer(held_millis)
                        .integer(ordinal.into())
                        .finish(Step::Change)
                        .to_owned();
                    moves.push((row, Some(position.clone())));
                }
                *latest = Some(WallClock { position, millis, held_millis, ordinal });
            }
            Mark::SharesPosition(_) => given.clone_into(&mut latest.get_or_insert_default().position),
            // It was sent where the stream stood: after the change before it, and before any that follows.
            Mark::AheadOfStream => {
                let before = latest.as_ref().map(|latest| latest.position.as_str());
                let position = match (before, lowest_after[row].filter(|next| Some(*next) <= before && *next < given)) {
                    (_, Some(next)) => position::with_step(next, Step::Snapshot),
                    (Some(before), None) if before < given => above(before, given),
                    (Some(_), None) => continue,
                    (None, None) => position::before_stream(given),
                };
                moves.push((row, Some(position)));
            }
            _ => {}
        }
    }
    reposition(changes, moves);
}

/// For each row, the lowest position of the changes that follow it.
fn lowest_after_each(changes: &Changes) -> Vec<Option<&str>> {
    let (mut lowest, mut found) = (None, vec![None; changes.len()]);
    for (row, given) in changes.positions.iter().enumerate().rev() {
        found[row] = lowest;
        lowest = lowest.into_iter().chain(given.filter(|_| changes.ops[row] != Op::Read)).min();
    }
    found
}

/// The time that puts a change after the `latest`, if its number within the second says that it is.
fn held(latest: &WallClock, millis: i64, ordinal: u32) -> i64 {
    let from_second = millis.rem_euclid(1000).min((-millis).rem_euclid(1000));
    if millis.div_euclid(1000) == latest.millis.div_euclid(1000) && ordinal > latest.ordinal {
        millis.max(latest.held_millis)
    } else if millis == latest.millis && ordinal < latest.ordinal && (1..=TURNOVER_MILLIS).contains(&from_second) {
        // Whole seconds are left out, since older connectors give the cluster's own.
        latest.held_millis.saturating_add(1)
    } else {
        millis
    }
}

/// Airbyte gives a change's own place in the log, though a transaction that began earlier may commit later, and a
/// new server starts its log again. Such a change goes after the highest before it.
pub fn follow_commits(changes: &mut Changes, highest: &mut Option<(String, i64)>) {
    let first_field = |position| position::first_field(position::fields(position));
    let (mut moves, mut own) = (Vec::new(), Position::default());
    let mut top = highest.as_ref().map(|(position, time)| (position.as_str(), *time));
    for (row, (given, time)) in changes.positions.iter().zip(&changes.times).enumerate() {
        let Some((given, time)) = given.zip(time).filter(|_| changes.marks[row] == Mark::Committed) else { continue };
        let is_in_log = position::is_in(given, Phase::Stream);
        match top {
            Some((floor, committed)) if first_field(given) < first_field(floor) => {
                if time > committed.saturating_add(if is_in_log { 0 } else { REFRESH_AFTER }) {
                    moves.push((row, Some(above(floor, own.begin(Phase::Stream).integer(time).finish_with(given)))));
                }
            }
            _ => top = top.max(is_in_log.then_some((given, time))),
        }
    }
    *highest = top.map(|(position, time)| (position.to_owned(), time));
    reposition(changes, moves);
}
