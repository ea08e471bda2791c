//! The rules of the promise, and the only place that knows them: events in, rows and versions out.
//!
//! The fold replays events in log order. It reads no file and copies no value: a row in its result
//! only says which event each of its values comes from.

use crate::change::Op;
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
    pub fn is_cut(&self) -> bool {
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
    /// Equal values have equal bytes. It is called only for the rows that a [`Pass`] has said it needs.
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

/// A walk over events that looks at some values. It says which beforehand, so that they need not all be in memory.
pub trait Pass {
    /// Adds the rows whose values the step for this event may look at. The steps just before it may still be to come,
    /// and what those need is at hand too.
    fn needs(&self, log: &impl Log, id: RowId, rows: &mut Vec<RowId>);
    fn step(&mut self, log: &impl Log, id: RowId);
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
    pub key: u32,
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
    /// In the order in which the keys were met, so that a run of distinct keys goes straight through memory.
    pub states: Vec<KeyState>,
    /// For each key, its place among those.
    places: Vec<u32>,
    /// Only with history.
    pub closed: Vec<Closed>,
    /// For each partial row, the row that each column's value is in.
    sources: Vec<RowId>,
}

const NO_SOURCE: RowId = RowId::MAX;

impl Folded {
    #[inline]
    pub fn state(&self, key: usize) -> Option<&KeyState> {
        self.states.get(*self.places.get(key)? as usize)
    }

    #[inline]
    fn state_mut(&mut self, key: usize) -> &mut KeyState {
        if self.places[key] as usize >= self.states.len() {
            self.places[key] = self.states.len() as u32;
            let (key, clock) = (key as u32, i64::MIN);
            self.states.push(KeyState {
                key,
                version: None,
                is_live: false,
                stamp: None,
                last: None,
                clock,
                witnessed: false,
            });
        }
        &mut self.states[self.places[key] as usize]
    }

    /// The row that holds one of these values. `None` is a null.
    #[inline]
    pub fn source(&self, values: Values, column: usize) -> Option<RowId> {
        let row = if values.is_whole() { values.base } else { self.sources[values.kept as usize - 1 + column] };
        (row != NO_SOURCE).then_some(row)
    }

    /// Adds the rows that hold these values.
    #[inline]
    pub fn add_sources(&self, values: Values, columns: usize, rows: &mut Vec<RowId>) {
        rows.push(values.base);
        if !values.is_whole() {
            let sources = self.sources[values.kept as usize - 1..][..columns].chunk_by(|a, b| a == b).map(|run| run[0]);
            rows.extend(sources.filter(|row| ![values.base, NO_SOURCE].contains(row)));
        }
    }

    /// A change that came after its key's winner and lost to it by position, though it is far newer.
    pub fn restart(&self, log: &impl Log, order: &[RowId]) -> Option<(RowId, RowId)> {
        if order.iter().map(|&id| log.event(id).arrival).is_sorted() {
            return None;
        }
        order.iter().find_map(|&id| {
            let loser = log.event(id);
            let winner = self
                .state(loser.key)?
                .last
                .filter(|&last| last != id && !matches!(loser.op, Op::Read | Op::Truncate))?;
            let won = log.event(winner);
            (loser.arrival > won.arrival && loser.time > won.time.saturating_add(RESTART_GAP)).then_some((id, winner))
        })
    }
}

/// Replays sorted events, with no repeats, over the stored rows.
pub struct Replay<'a> {
    /// With history, the columns whose change opens a version.
    tracked: Option<&'a [usize]>,
    folded: Folded,
    /// With history, whether each key has more than one row, so that its values must be compared.
    is_compared: Vec<bool>,
    /// Every key that is live, and some that no longer are, so that a cut need not visit them all.
    live: Vec<u32>,
    /// The deletes at the latest position, one for each shard, with the values of the row that each removed. They
    /// wait for the insert that completes a key change.
    handed_over: Vec<(RowId, Option<Values>)>,
}

impl Pass for Replay<'_> {
    #[inline]
    fn needs(&self, log: &impl Log, id: RowId, rows: &mut Vec<RowId>) {
        if self.tracked.is_none() {
            return;
        }
        let event = log.event(id);
        if event.is_cut() || !(self.is_compared[event.key] || event.is_partial_insert()) {
            return;
        }
        rows.extend((event.op != Op::Delete).then_some(id));
        let own = self.folded.state(event.key).and_then(|state| Some(state.version?.values));
        let others = self.handed_over.iter().filter(|_| event.is_partial_insert()).filter_map(|(_, values)| *values);
        own.into_iter().chain(others).for_each(|values| self.folded.add_sources(values, log.columns(), rows));
    }

    #[inline]
    fn step(&mut self, log: &impl Log, id: RowId) {
        let event = log.event(id);
        match event.op {
            Op::Truncate => self.cut(log, id, &event),
            Op::Delete => self.delete(log, id, &event),
            Op::Insert | Op::Update | Op::Read => self.write(log, id, &event),
        }
    }
}

impl<'a> Replay<'a> {
    /// `order` has the events that are to be stepped through.
    pub fn new(log: &impl Log, order: &[RowId], priors: &[Prior], tracked: Option<&'a [usize]>) -> Self {
        let (states, places) = (Vec::with_capacity(log.keys()), vec![u32::MAX; log.keys()]);
        let mut folded = Folded { states, places, closed: Vec::new(), sources: Vec::new() };
        let mut live = Vec::new();
        for &Prior { row, witnessed } in priors {
            let stored = log.event(row);
            let version = Some(Version { values: Values { base: row, kept: 0 }, opened_by: row, from: stored.time });
            let is_live = stored.op != Op::Delete;
            let state = folded.state_mut(stored.key);
            *state = KeyState { version, is_live, stamp: Some(row), clock: stored.time, witnessed, ..*state };
            live.push(stored.key as u32);
        }
        let (mut is_seen, mut is_compared) = (vec![false; log.keys()], vec![false; log.keys()]);
        let rows = priors.iter().map(|prior| &prior.row).chain(order).take_while(|_| tracked.is_some());
        for event in rows.map(|&id| log.event(id)).filter(|event| !event.is_cut()) {
            is_compared[event.key] = std::mem::replace(&mut is_seen[event.key], true);
        }
        Self { tracked, folded, is_compared, live, handed_over: Vec::new() }
    }

    /// For a key whose earlier events are left out: the latest time among them.
    pub fn start_clock(&mut self, key: usize, time: i64) {
        self.folded.state_mut(key).clock = time;
    }

    pub fn so_far(&self) -> &Folded {
        &self.folded
    }

    pub fn finish(self) -> Folded {
        self.folded
    }

    #[inline]
    fn write(&mut self, log: &impl Log, id: RowId, event: &Event<'_>) {
        let state = self.advance(event.key, id, event.time);
        let open = state.version.filter(|_| state.is_live);
        let values = match (event.unsent.is_empty(), event.op) {
            (true, _) => Values { base: id, kept: 0 },
            (false, Op::Insert) => {
                let is_other_half =
                    |&(delete, _): &(RowId, _)| shares_stem(log, delete, id) && log.shard(delete) == log.shard(id);
                let old_key = self.handed_over.iter().position(is_other_half);
                let old_key = old_key.and_then(|place| self.handed_over.swap_remove(place).1);
                self.complete(id, event.unsent, old_key)
            }
            (false, _) => self.complete(id, event.unsent, open.map(|version| version.values)),
        };
        let version = match open.zip(self.tracked) {
            Some((open, tracked)) if self.same(log, open.values, values, tracked.iter().copied()) => {
                // The version takes any untracked change. With none at all, its stored row can stay.
                if self.same(log, open.values, values, 0..log.columns()) { open } else { Version { values, ..open } }
            }
            _ => {
                self.close(event.key, id);
                Version { values, opened_by: id, from: state.clock }
            }
        };
        if open.is_none() {
            self.live.push(event.key as u32);
        }
        *self.folded.state_mut(event.key) =
            KeyState { version: Some(version), is_live: true, stamp: Some(id), ..state };
    }

    fn delete(&mut self, log: &impl Log, id: RowId, event: &Event<'_>) {
        let state = self.advance(event.key, id, event.time);
        self.handed_over.retain(|&(delete, _)| log.shard(delete) != log.shard(id) && shares_stem(log, delete, id));
        self.handed_over.push((id, state.version.filter(|_| state.is_live).map(|version| version.values)));
        self.close(event.key, id);
    }

    /// A truncate deletes every row of its source table. The end of a snapshot deletes those that the snapshot lacked.
    fn cut(&mut self, log: &impl Log, id: RowId, cut: &Event<'_>) {
        let mut live = std::mem::take(&mut self.live);
        live.sort_unstable();
        live.dedup();
        for key in live {
            let state = self.folded.state_mut(key as usize);
            if state.stamp.is_some_and(|stamp| !reaches(log.source_table(id), log.source_table(stamp))) {
                self.live.push(key);
                continue;
            }
            let seen = std::mem::take(&mut state.witnessed)
                || state.stamp.is_some_and(|stamp| log.event(stamp).position >= cut.position);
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
        let state = self.folded.state_mut(key);
        (state.last, state.clock) = (Some(id), state.clock.max(time));
        *state
    }

    #[inline]
    fn close(&mut self, key: usize, id: RowId) {
        let state = self.folded.state_mut(key);
        if std::mem::take(&mut state.is_live) {
            state.stamp = Some(id);
            let (kept, to) = (state.version.filter(|_| self.tracked.is_some()), state.clock);
            self.folded.closed.extend(kept.map(|version| Closed { version, closed_by: id, to }));
        }
    }

    /// Fills the columns that an event did not send from the row before it.
    fn complete(&mut self, id: RowId, unsent: &[bool], before: Option<Values>) -> Values {
        let kept = self.folded.sources.len() as u32 + 1;
        for (column, &unsent) in unsent.iter().enumerate() {
            let source = if unsent { before.and_then(|before| self.folded.source(before, column)) } else { Some(id) };
            self.folded.sources.push(source.unwrap_or(NO_SOURCE));
        }
        Values { base: id, kept }
    }

    fn same(&self, log: &impl Log, a: Values, b: Values, mut columns: impl Iterator<Item = usize>) -> bool {
        let value = |values, column| self.folded.source(values, column).and_then(|row| log.value(row, column));
        columns.all(|column| value(a, column) == value(b, column))
    }
}

fn shares_stem(log: &impl Log, a: RowId, b: RowId) -> bool {
    position::stem(log.event(a).position) == position::stem(log.event(b).position)
}
