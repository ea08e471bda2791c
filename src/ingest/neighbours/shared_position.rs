//! The order of changes that share their transaction's position.
//!
//! MySQL gives a whole compressed transaction one offset, and numbers the rows of each statement from zero. Nothing
//! marks it as compressed, so row numbers count until the changes contradict them, and then the order of ingest does.
//! The same goes for a row that returns to an earlier value, whose change would otherwise pass for a redelivery.

use std::collections::HashMap;

use foldhash::fast::RandomState;

use super::{KeyHasher, Scene, above, reposition};
use crate::Result;
use crate::change::Op;
use crate::change::position::{self, Phase, Position, Step};
use crate::config::TableConfig;
use crate::format::{Changes, Images, Mark};
use crate::raw::feed_memory::{ChangeDigest, SeenChange, Transaction};

/// Each partition of a topic may break off in a transaction of its own.
const OPEN_MAX: usize = 32;
const STORED_MAX: usize = 4;
const STORED_CHANGES_MAX: usize = 24;
/// Places in the order of ingest come after every row number.
const PAST_EVERY_ROW: i64 = 1 << 32;

pub fn place(changes: &mut Changes, open: &mut Vec<Transaction>, scene: &Scene<'_>) -> Result<()> {
    let shares = |(row, mark): (usize, &Mark)| match *mark {
        Mark::SharesPosition(images) => Some((start_of(changes.positions.value(row), images), row, images)),
        _ => None,
    };
    let mut rows: Vec<_> = changes.marks.iter().enumerate().filter_map(shares).collect();
    let key = scene.stored_key(changes);
    let Some(&(last_start, ..)) = rows.last().filter(|_| !key.is_empty()) else { return Ok(()) };
    rows.sort_by_key(|(start, ..)| *start);
    let (mut keys, mut moves) = (KeyHasher::of(changes, &key)?, Vec::new());
    for group in rows.chunk_by(|a, b| a.0 == b.0) {
        let start = group[0].0;
        let earlier = open.iter().position(|transaction| transaction.start == start).map(|place| open.remove(place));
        let stays_open = earlier.is_some() || start == last_start;
        if group.len() == 1 && !stays_open {
            continue;
        }
        let digest = |&(_, row, images): &(&str, usize, Images)| ChangeDigest {
            key: keys.hash(row, "") as u64,
            creates: changes.ops[row] == Op::Insert,
            deletes: changes.ops[row] == Op::Delete,
            row: images.row.unwrap_or(0),
            before: images.before,
            after: images.after,
        };
        let digests: Vec<ChangeDigest> = group.iter().map(digest).collect();
        let mut order = Order::of(earlier.unwrap_or(Transaction { start: start.to_owned(), ..Transaction::default() }));
        for (place, &(_, row, images)) in group.iter().enumerate() {
            let turn = order.turn_of(&digests[place..], images.row.is_some());
            moves.extend(turn.map(|turn| (row, Some(in_turn(start, turn, changes.ops[row])))));
        }
        open.extend(stays_open.then_some(order.transaction));
    }
    open.drain(..open.len().saturating_sub(OPEN_MAX));
    reposition(changes, moves);
    Ok(())
}

/// Keeps only as much as is worth storing with every commit.
pub fn abridge(open: &mut Vec<Transaction>, table: &TableConfig) {
    open.drain(..open.len().saturating_sub(STORED_MAX));
    for transaction in open {
        if transaction.changes.len() > STORED_CHANGES_MAX {
            // A later statement shows itself by having the first change's row number.
            transaction.changes.truncate(usize::from(!transaction.repeats_rows));
            (transaction.is_abridged, transaction.replayed) = (true, None);
        }
        // A short hidden value could be worked out from a digest.
        for SeenChange { what, .. } in transaction.changes.iter_mut().filter(|_| table.hides_columns()) {
            (what.before, what.after) = (0, 0);
        }
    }
}

/// A position without its step and its row number.
fn start_of(position: &str, images: Images) -> &str {
    let stem = position::stem(position);
    let before_row = || stem.strip_suffix('.')?.rfind('.').map(|end| &stem[..=end]);
    images.row.and_then(|_| before_row()).unwrap_or(stem)
}

fn in_turn(start: &str, turn: i64, op: Op) -> String {
    let mut own = Position::default();
    let step = Step::removals_first(op);
    above(
        &format!("{start}{}", char::from(step as u8)),
        own.begin(Phase::Stream).integer(PAST_EVERY_ROW + turn).finish(step),
    )
}

/// Whether `next` can be made to the row that `last` has left.
fn can_follow(last: &ChangeDigest, next: &ChangeDigest) -> bool {
    last.deletes == next.creates && (last.after == next.before || last.after == 0 || next.before == 0)
}

/// Whether a key's two changes can only have been made in this order, whatever their row numbers.
fn must_follow(last: &ChangeDigest, next: &ChangeDigest) -> bool {
    let is_chained = last.after != 0 && last.after == next.before;
    can_follow(last, next) && (!can_follow(next, last) || (is_chained && next.deletes))
}

/// A transaction, with the means to look its changes up.
struct Order {
    transaction: Transaction,
    first_with: HashMap<ChangeDigest, usize, RandomState>,
    last_of_key: HashMap<u64, usize, RandomState>,
    first_at_row: HashMap<u32, usize, RandomState>,
}

impl Order {
    fn of(mut transaction: Transaction) -> Self {
        let changes = std::mem::take(&mut transaction.changes);
        let (first_with, last_of_key, first_at_row) = Default::default();
        let mut order = Self { transaction, first_with, last_of_key, first_at_row };
        changes.into_iter().for_each(|change| order.record(change));
        order
    }

    fn record(&mut self, change: SeenChange) {
        let place = self.transaction.changes.len();
        self.first_with.entry(change.what).or_insert(place);
        self.first_at_row.entry(change.what.row).or_insert(place);
        self.last_of_key.insert(change.what.key, place);
        self.transaction.changes.push(change);
    }

    /// The place in the order of ingest of the first of `upcoming`, if it needs one.
    fn turn_of(&mut self, upcoming: &[ChangeDigest], has_rows: bool) -> Option<i64> {
        let what = upcoming[0];
        let last = self.last_of_key.get(&what.key).map(|&place| self.transaction.changes[place]);
        self.transaction.replayed = self.first_delivery(upcoming, last.map(|last| last.what));
        let transaction = &mut self.transaction;
        if let Some(place) = transaction.replayed {
            return transaction.changes[place].turn;
        }
        // The halves of a key change have one row number.
        let are_halves = |other: &ChangeDigest| {
            other.row == what.row
                && ((other.deletes && what.creates) || (other.creates && what.deletes && other.key != what.key))
        };
        let rival = self.first_at_row.get(&what.row).map(|&place| transaction.changes[place].what);
        transaction.repeats_rows |= rival.is_some_and(|rival| !are_halves(&rival));
        let would_lose = last.is_some_and(|SeenChange { what: last, .. }| {
            let sorts_lower = has_rows && (what.row, !what.deletes) < (last.row, !last.deletes);
            sorts_lower && (transaction.repeats_rows || must_follow(&last, &what))
        });
        let needs_turn = transaction.turns > 0
            || would_lose
            || self.first_with.contains_key(&what)
            || (transaction.is_abridged && transaction.repeats_rows);
        let other_half = transaction.changes.last().filter(|other| are_halves(&other.what));
        let shared =
            other_half.and_then(|other| other.turn).filter(|&turn| last.is_none_or(|last| last.turn != Some(turn)));
        let turn = shared.or_else(|| needs_turn.then_some(transaction.turns + 1));
        transaction.turns = turn.unwrap_or(0);
        transaction.repeats_rows |= needs_turn;
        self.record(SeenChange { what, turn });
        turn
    }

    /// If the first of `upcoming` is a redelivery, the place of what it repeats. `last` is its key's last change.
    fn first_delivery(&self, upcoming: &[ChangeDigest], last: Option<ChangeDigest>) -> Option<usize> {
        let (Transaction { changes, replayed, repeats_rows, .. }, what) = (&self.transaction, upcoming[0]);
        let next =
            replayed.map(|place| place + 1).filter(|&place| changes.get(place).is_some_and(|seen| seen.what == what));
        next.or_else(|| {
            let first = *self.first_with.get(&what)?;
            // To go through everything twice leaves the same rows as to go through it once.
            let all_comes_again = || changes.iter().map(|seen| &seen.what).eq(upcoming.iter().take(changes.len()));
            let is_made_again = *repeats_rows && last.is_some_and(|last| last != what && can_follow(&last, &what));
            (!is_made_again || all_comes_again()).then_some(first)
        })
    }
}
