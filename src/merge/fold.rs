//! The rules of the promise, and the only place that knows them: events in, rows and versions out.
//!
//! The fold replays events in log order. It reads no file and copies no value: a row in its result
//! only says which event each of its values comes from.

use std::collections::{HashMap, HashSet};

use siphasher::sip128::{Hasher128, SipHasher13};

use crate::change::Op;
use crate::change::bytes::hash_value;
use crate::change::position;
use crate::raw::failover::RESTART_GAP;

/// An event, or a stored row that stands for the events before it.
pub type RowId = u32;

#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    /// Below [`Log::keys`]. It means nothing in a cut.
    pub key: usize,
    /// [`Op::Truncate`] is a cut: a truncate, or the end of a complete snapshot if it has that position.
    pub op: Op,
    pub position: &'a str,
    pub time: i64,
    pub lsn: Option<i64>,
    pub arrival: i64,
    /// For each column, whether it was not sent. Empty if all were.
    pub unsent: &'a [bool],
}

impl Event<'_> {
    fn is_cut(&self) -> bool {
        self.op == Op::Truncate
    }

    fn ends_snapshot(&self) -> bool {
        self.is_cut() && position::is_snapshot(self.position)
    }

    /// The insert half of a key change can take its unsent values from the delete half.
    pub fn is_partial_insert(&self) -> bool {
        self.op == Op::Insert && !self.unsent.is_empty()
    }
}

pub trait Log {
    fn keys(&self) -> usize;
    fn columns(&self) -> usize;
    fn event(&self, id: RowId) -> Event<'_>;
    /// Equal values have equal bytes. It is called only where [`Repeats::need_values`] or history asks.
    fn value(&self, id: RowId, column: usize) -> Option<&[u8]>;

    /// Its `_source_table`, or "" if it has none.
    fn source_table(&self, _id: RowId) -> &str {
        ""
    }

    /// The same where that is in the key. Positions mean nothing from one shard to another.
    fn shard(&self, _id: RowId) -> &str {
        ""
    }
}

/// Whether a cut of one source table, or of all if it names none, is about a row of another.
pub fn reaches(cut: &str, row: &str) -> bool {
    cut.is_empty() || cut == row
}

/// Puts events in log order. Those that share a position go in the order of ingest.
pub fn sort(log: &impl Log, ids: &mut [RowId]) {
    ids.sort_by(|&a, &b| {
        let (a, b) = (log.event(a), log.event(b));
        a.position.cmp(b.position).then_with(|| (a.ends_snapshot(), a.arrival).cmp(&(b.ends_snapshot(), b.arrival)))
    });
}

/// The events of a sorted list that might have been delivered more than once.
pub struct Repeats(Vec<RowId>);

impl Repeats {
    pub fn suspect(log: &impl Log, sorted: &[RowId]) -> Self {
        let advances = |a: &Event<'_>, b: &Event<'_>| a.position != b.position && (a.lsn < b.lsn || a.lsn.is_none());
        if sorted.iter().map(|&id| log.event(id)).is_sorted_by(advances) {
            return Self(Vec::new());
        }
        let slot = |event: &Event<'_>| if event.is_cut() { log.keys() } else { event.key };
        let mut previous: Vec<Option<RowId>> = vec![None; log.keys() + 1];
        let mut suspect = vec![false; log.keys() + 1];
        for &id in sorted {
            let event = log.event(id);
            if let Some(before) = previous[slot(&event)].replace(id).map(|before| log.event(before)) {
                suspect[slot(&event)] |=
                    before.position == event.position || (before.lsn.is_some() && event.lsn <= before.lsn);
            }
        }
        let candidates = if suspect.contains(&true) { sorted } else { &[] };
        Self(candidates.iter().copied().filter(|&id| suspect[slot(&log.event(id))]).collect())
    }

    pub fn need_values(&self, log: &impl Log) -> bool {
        self.0.iter().map(|&id| log.event(id)).any(|event| event.lsn.is_none() && !event.is_cut())
    }

    /// Removes every delivery of an event but its first in log order, and returns those removed.
    pub fn remove(self, log: &impl Log, sorted: &mut Vec<RowId>) -> HashSet<RowId> {
        let mut seen = HashSet::new();
        let is_repeat = |&id: &RowId| {
            let event = log.event(id);
            // A replay can move a PostgreSQL change's position, but not its address in the log.
            let identity = event.lsn.ok_or_else(|| (event.position, (!event.is_cut()).then(|| content(log, id))));
            !seen.insert(((!event.is_cut()).then_some(event.key), event.op, identity, log.source_table(id)))
        };
        let repeats: HashSet<RowId> = self.0.into_iter().filter(is_repeat).collect();
        if !repeats.is_empty() {
            sorted.retain(|id| !repeats.contains(id));
        }
        repeats
    }
}

fn content(log: &impl Log, id: RowId) -> u128 {
    let mut hasher = SipHasher13::new();
    (0..log.columns()).for_each(|column| hash_value(&mut hasher, log.value(id, column)));
    std::hash::Hash::hash(log.event(id).unsent, &mut hasher);
    hasher.finish128().as_u128()
}

/// A row's values: those of one event, but for any that it did not send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Values {
    pub base: RowId,
    /// Where its sources start in [`Folded::sources`], plus one. Zero for a whole row.
    kept: u32,
}

impl Values {
    pub fn is_whole(self) -> bool {
        self.kept == 0
    }
}

/// A row over a span of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    pub values: Values,
    pub opened_by: RowId,
    pub from: i64,
}

#[derive(Clone, Copy, Debug)]
pub struct Closed {
    pub version: Version,
    pub closed_by: RowId,
    pub to: i64,
}

/// Where a key stands.
#[derive(Clone, Copy, Debug)]
pub struct KeyState {
    /// Its open version, or the one that its delete closed. `None` if it has never had a row.
    pub version: Option<Version>,
    pub is_live: bool,
    /// The event that last wrote or deleted its row.
    pub stamp: Option<RowId>,
    /// Its last event, even one that did nothing.
    pub last: Option<RowId>,
    /// The latest time so far, below which no version may start.
    clock: i64,
    /// It has an event, outside this fold, in the snapshot that the first cut to reach it ends.
    witnessed: bool,
}

/// A key's stored row, as a row of the log: a delete if it is soft-deleted, else a read.
#[derive(Clone, Copy, Debug)]
pub struct Prior {
    pub row: RowId,
    pub witnessed: bool,
}

pub struct Folded {
    pub keys: Vec<KeyState>,
    /// Only with history.
    pub closed: Vec<Closed>,
    /// For each partial row, the row that each column's value is in, if any.
    sources: Vec<Option<RowId>>,
}

impl Folded {
    /// The row that holds one of these values. `None` is a null.
    #[inline]
    pub fn source(&self, values: Values, column: usize) -> Option<RowId> {
        if values.is_whole() { Some(values.base) } else { self.sources[values.kept as usize - 1 + column] }
    }

    /// A change that came after its key's winner and lost to it by position, though it is far newer.
    pub fn restart(&self, log: &impl Log, order: &[RowId]) -> Option<(RowId, RowId)> {
        if order.iter().map(|&id| log.event(id).arrival).is_sorted() {
            return None;
        }
        order.iter().find_map(|&id| {
            let loser = log.event(id);
            let winner = self
                .keys
                .get(loser.key)?
                .last
                .filter(|&last| last != id && !matches!(loser.op, Op::Read | Op::Truncate))?;
            let won = log.event(winner);
            (loser.arrival > won.arrival && loser.time > won.time.saturating_add(RESTART_GAP)).then_some((id, winner))
        })
    }
}

/// Replays sorted events, with no repeats, over the stored rows. With `tracked`, the columns whose
/// change opens a version, it keeps history.
pub fn replay(log: &impl Log, order: &[RowId], priors: &[Prior], tracked: Option<&[usize]>) -> Folded {
    let unseen = KeyState { version: None, is_live: false, stamp: None, last: None, clock: i64::MIN, witnessed: false };
    let folded = Folded { keys: vec![unseen; log.keys()], closed: Vec::new(), sources: Vec::new() };
    let follows_key_changes = order.iter().any(|&id| log.event(id).is_partial_insert());
    let mut replay =
        Replay { log, tracked, folded, live: Vec::new(), handed_over: follows_key_changes.then(HashMap::new) };
    for &Prior { row, witnessed } in priors {
        let stored = log.event(row);
        let version = Some(Version { values: Values { base: row, kept: 0 }, opened_by: row, from: stored.time });
        replay.folded.keys[stored.key] = KeyState {
            version,
            is_live: stored.op != Op::Delete,
            stamp: Some(row),
            last: None,
            clock: stored.time,
            witnessed,
        };
        replay.live.push(stored.key as u32);
    }
    for &id in order {
        let event = log.event(id);
        match event.op {
            Op::Truncate => replay.cut(id, &event),
            Op::Delete => replay.delete(id, &event),
            Op::Insert | Op::Update | Op::Read => replay.write(id, &event),
        }
    }
    replay.folded
}

struct Replay<'a, L> {
    log: &'a L,
    tracked: Option<&'a [usize]>,
    folded: Folded,
    /// Every key that is live, and some that no longer are, so that a cut need not visit them all.
    live: Vec<u32>,
    /// By shard and position, the values of a row just deleted, for the insert that completes its key change.
    handed_over: Option<HashMap<(&'a str, &'a str), Option<Values>>>,
}

impl<'a, L: Log> Replay<'a, L> {
    #[inline]
    fn write(&mut self, id: RowId, event: &Event<'a>) {
        let state = self.advance(event.key, id, event.time);
        let open = state.version.filter(|_| state.is_live);
        let values = match (event.unsent.is_empty(), event.op) {
            (true, _) => Values { base: id, kept: 0 },
            (false, Op::Insert) => {
                let place = (self.log.shard(id), position::stem(event.position));
                let old_key = self.handed_over.as_mut().and_then(|rows| rows.remove(&place)).flatten();
                self.complete(id, event.unsent, old_key)
            }
            (false, _) => self.complete(id, event.unsent, open.map(|version| version.values)),
        };
        let version = match open.zip(self.tracked) {
            Some((open, tracked)) if self.same(open.values, values, tracked.iter().copied()) => {
                // The version takes any untracked change. With none at all, its stored row can stay.
                if self.same(open.values, values, 0..self.log.columns()) { open } else { Version { values, ..open } }
            }
            _ => {
                self.close(event.key, id);
                Version { values, opened_by: id, from: state.clock }
            }
        };
        if open.is_none() {
            self.live.push(event.key as u32);
        }
        self.folded.keys[event.key] = KeyState { version: Some(version), is_live: true, stamp: Some(id), ..state };
    }

    fn delete(&mut self, id: RowId, event: &Event<'a>) {
        let state = self.advance(event.key, id, event.time);
        if let Some(rows) = &mut self.handed_over {
            rows.insert(
                (self.log.shard(id), position::stem(event.position)),
                state.version.filter(|_| state.is_live).map(|version| version.values),
            );
        }
        self.close(event.key, id);
    }

    /// A truncate deletes every row of its source table. The end of a snapshot deletes those that the snapshot lacked.
    fn cut(&mut self, id: RowId, cut: &Event<'a>) {
        let mut live = std::mem::take(&mut self.live);
        live.sort_unstable();
        live.dedup();
        for key in live {
            let state = &mut self.folded.keys[key as usize];
            if state.stamp.is_some_and(|stamp| !reaches(self.log.source_table(id), self.log.source_table(stamp))) {
                self.live.push(key);
                continue;
            }
            let seen = std::mem::take(&mut state.witnessed)
                || state.stamp.is_some_and(|stamp| self.log.event(stamp).position >= cut.position);
            if state.is_live && cut.ends_snapshot() && seen {
                self.live.push(key);
            } else if state.is_live {
                self.advance(key as usize, id, cut.time);
                self.close(key as usize, id);
            }
        }
    }

    #[inline]
    fn advance(&mut self, key: usize, id: RowId, time: i64) -> KeyState {
        let state = &mut self.folded.keys[key];
        (state.last, state.clock) = (Some(id), state.clock.max(time));
        *state
    }

    #[inline]
    fn close(&mut self, key: usize, id: RowId) {
        let state = &mut self.folded.keys[key];
        if std::mem::take(&mut state.is_live) {
            state.stamp = Some(id);
            let kept = state.version.filter(|_| self.tracked.is_some());
            self.folded.closed.extend(kept.map(|version| Closed { version, closed_by: id, to: state.clock }));
        }
    }

    /// Fills the columns that an event did not send from the row before it.
    fn complete(&mut self, id: RowId, unsent: &[bool], before: Option<Values>) -> Values {
        let kept = self.folded.sources.len() as u32 + 1;
        for (column, &unsent) in unsent.iter().enumerate() {
            let source = if unsent { before.and_then(|before| self.folded.source(before, column)) } else { Some(id) };
            self.folded.sources.push(source);
        }
        Values { base: id, kept }
    }

    fn same(&self, a: Values, b: Values, mut columns: impl Iterator<Item = usize>) -> bool {
        let value = |values, column| self.folded.source(values, column).and_then(|row| self.log.value(row, column));
        columns.all(|column| value(a, column) == value(b, column))
    }
}
