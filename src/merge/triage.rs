//! Deciding, key by key, how much of the past a slice needs.
//!
//! Lateness is judged for each key. A lagging Kafka partition puts old positions in every batch, yet
//! each key's own events are in order, and those keys go forward at no extra cost.

use std::collections::{BTreeSet, HashSet};

use super::events::Events;
use super::fold::{Event, Log, RowId};
use super::links::{self, Half};
use super::recall::{Lookup, Recall};
use super::shape::Shape;
use super::state::Applied;
use super::{redelivery, swaps};
use crate::Result;
use crate::change::columns::{CHANGED_AT, LSN, POSITION};
use crate::change::key::Print;
use crate::change::{Op, position};
use crate::config::Origins;
use crate::lake::DataFile;
use crate::lake::index::Found;
use crate::raw::failover::RESTART_GAP;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Course {
    /// Its new events change nothing: they were delivered before, or a later whole row has been applied.
    Settled,
    /// Its stored row stands for all of its past that matters.
    Forward,
    /// Its applied events must be folded again, with the new ones among them.
    Refold,
}

/// What a slice and the applied events show of one key.
#[derive(Clone, Copy, Default)]
struct Facts {
    has_events: bool,
    /// A cut, another key or another partition has a part in what its new events mean.
    is_entangled: bool,
    /// Some applied event does not simply come before all the new ones.
    is_late: bool,
    /// Some applied event comes after them all.
    is_outranked: bool,
    /// It is not enough to know which event is the last, as when some leave values out.
    needs_past: bool,
}

impl Facts {
    /// `is_plain` says that the table keeps nothing but each key's last row.
    fn course(self, is_plain: bool) -> Course {
        match self {
            Self { has_events: false, .. } => Course::Settled,
            Self { is_entangled: true, .. } => Course::Refold,
            Self { is_late: true, needs_past, .. } if needs_past || !is_plain => Course::Refold,
            Self { is_outranked: true, .. } => Course::Settled,
            _ => Course::Forward,
        }
    }
}

/// A position, log address and time: the lowest of each among some events, or the highest.
#[derive(Clone, Copy)]
struct Bounds<'a> {
    position: &'a str,
    lsn: i64,
    time: i64,
}

impl<'a> Bounds<'a> {
    const HIGHEST: Self = Self { position: "\u{10ffff}", lsn: i64::MAX, time: i64::MAX };
    const LOWEST: Self = Self { position: "", lsn: i64::MIN, time: i64::MIN };

    /// The highest figures that a raw file could hold.
    fn latest_in(file: &'a DataFile) -> Self {
        let stats = file.stats();
        let unknown_lsn = if stats.is_all_null(LSN) { i64::MIN } else { i64::MAX };
        Self {
            position: stats.text_bounds(POSITION).map_or(Self::HIGHEST.position, |(_, highest)| highest),
            lsn: stats.integer_bounds(LSN).map_or(unknown_lsn, |(_, highest)| highest),
            time: stats.max_time(CHANGED_AT).unwrap_or(i64::MAX),
        }
    }

    #[inline]
    fn min(self, other: Self) -> Self {
        Self {
            position: self.position.min(other.position),
            lsn: self.lsn.min(other.lsn),
            time: self.time.min(other.time),
        }
    }

    #[inline]
    fn max(self, other: Self) -> Self {
        Self {
            position: self.position.max(other.position),
            lsn: self.lsn.max(other.lsn),
            time: self.time.max(other.time),
        }
    }

    /// Whether new events that start here are late for an applied one: by position, by address, or by time.
    #[inline]
    fn is_late_for(&self, applied: &Bounds<'_>) -> bool {
        applied.position >= self.position
            || (self.lsn < i64::MAX && applied.lsn >= self.lsn)
            || applied.time > self.time
    }
}

pub struct Triage<'a> {
    pub shape: &'a Shape,
    pub applied: Recall<'a>,
    pub bookmark: &'a Applied,
    /// Of the applied events, if this merge has applied them all.
    pub highest_lsn: Option<i64>,
    pub prints: &'a [Print],
    /// The keys' rows in the table.
    pub stored: &'a [Found],
    /// The keys that earlier slices have left to be folded again.
    pub waiting: &'a BTreeSet<Print>,
}

impl Triage<'_> {
    /// `order` is the slice's keyed events, sorted and with no repeats. Only those that go forward are left in it.
    pub fn run(&self, events: &mut Events<'_>, order: &mut Vec<RowId>) -> Result<Vec<Course>> {
        let mut facts = vec![Facts::default(); self.prints.len()];
        let mut has_row = vec![false; self.prints.len()];
        self.stored.iter().flat_map(|found| &found.keys).for_each(|&key| has_row[key as usize] = true);
        // While nothing has been deleted, as in a first load, only a key with a row has a past.
        let has_dead_keys = self.bookmark.has_cuts() || self.applied.may_have_deletes();
        let waits = |key: usize| !self.waiting.is_empty() && self.waiting.contains(&self.prints[key]);
        let has_past_to_read = |key: usize| (has_dead_keys || has_row[key]) && !waits(key);
        let mut with_past = order.clone();
        with_past.retain(|&id| has_past_to_read(events.event(id).key));
        self.keep_keys_that_may_be_late(events, &mut with_past);

        let redelivered = redelivery::find(&self.applied, self.prints, events, &with_past)?;
        if !redelivered.is_empty() {
            [&mut *order, &mut with_past].into_iter().for_each(|ids| ids.retain(|id| !redelivered.contains(id)));
        }
        self.judge_lateness(events, &with_past, &mut facts)?;

        let has_key_changes = order.iter().any(|&id| events.event(id).is_partial_insert());
        let (has_cuts, has_partitions) = (self.bookmark.has_cuts(), self.shape.origins == Origins::Partitions);
        for &id in order.iter() {
            let event = events.event(id);
            let (own, is_delete) = (&mut facts[event.key], event.op == Op::Delete);
            own.has_events = true;
            own.needs_past |= !event.unsent.is_empty() || (has_key_changes && is_delete);
            // Only a key's past says whether its row is still in the partition that a delete is from.
            own.is_entangled |=
                waits(event.key) || (has_partitions && is_delete) || (has_cuts && self.is_under_cut(events, id));
        }
        if self.shape.may_swap_keys {
            let may_be_live = has_row.iter().zip(&facts).map(|(has_row, own)| *has_row || own.is_late).collect();
            let suspects = swaps::suspects(events, order, may_be_live);
            facts.iter_mut().zip(suspects).for_each(|(own, is_suspect)| own.is_entangled |= is_suspect);
        }
        if has_key_changes || self.applied.may_have_partial_rows() {
            self.find_links(events, order, &mut facts)?;
        }
        let courses: Vec<Course> = facts.iter().map(|own| own.course(self.shape.is_plain())).collect();
        if courses.iter().any(|course| *course != Course::Forward) {
            order.retain(|&id| courses[events.event(id).key] == Course::Forward);
        }
        Ok(courses)
    }

    /// A file's statistics cannot rule it out if it also has events that are yet to be applied, as every file of raw
    /// has in a rebuild after another engine has sorted it. But then the merge has seen all the applied events itself.
    fn keep_keys_that_may_be_late(&self, events: &Events<'_>, new: &mut Vec<RowId>) {
        let Some(lsn) = self.highest_lsn.filter(|_| !new.is_empty()) else { return };
        let latest = Bounds {
            position: self.bookmark.highest_position(),
            lsn,
            time: self.bookmark.newest_change.unwrap_or(i64::MIN),
        };
        let mut may_be_late = vec![false; self.prints.len()];
        for event in new.iter().map(|&id| events.event(id)) {
            may_be_late[event.key] |= self.start_of(&event).is_late_for(&latest);
        }
        new.retain(|&id| may_be_late[events.event(id).key]);
    }

    /// Whether an event lies below a cut of its own log that has been applied.
    fn is_under_cut(&self, events: &Events<'_>, id: RowId) -> bool {
        let (event, marks) = (events.event(id), self.bookmark.marks_of(events.shard(id)));
        marks.and_then(|marks| marks.last_cut.as_ref()).is_some_and(|(position, time)| {
            event.position <= position.as_str() || (self.shape.is_history && event.time < *time)
        })
    }

    /// A key change whose other half is already applied ties this key to that one's past.
    fn find_links(&self, events: &Events<'_>, order: &[RowId], facts: &mut [Facts]) -> Result<()> {
        let own = || order.iter().map(|&id| events.event(id));
        let halves: Vec<Half> = own().filter_map(|event| Half::of(&event, self.prints[event.key])).collect();
        let met: HashSet<_> = links::other_halves(&self.applied, &halves)?.into_iter().map(|half| half.stem).collect();
        let linked = own().filter(|event| !met.is_empty() && met.contains(position::stem(event.position)));
        linked.for_each(|event| facts[event.key].is_entangled = true);
        Ok(())
    }

    /// From where on applied events matter to a new one. Only history depends on times.
    #[inline]
    fn start_of<'e>(&self, event: &Event<'e>) -> Bounds<'e> {
        // The insert that has overtaken a delete is earlier in its transaction.
        let may_be_overtaken = self.shape.may_swap_keys && event.op == Op::Delete;
        Bounds {
            position: if may_be_overtaken { position::start_of_transaction(event.position) } else { event.position },
            lsn: event.lsn.unwrap_or(i64::MAX),
            time: if self.shape.is_history { event.time } else { i64::MAX },
        }
    }

    /// Reads the applied events that the new ones are late for, and keeps only what they show.
    fn judge_lateness(&self, events: &Events<'_>, new: &[RowId], facts: &mut [Facts]) -> Result<()> {
        let new = || new.iter().map(|&id| events.event(id));
        let earliest = new().map(|event| self.start_of(&event)).fold(Bounds::HIGHEST, Bounds::min);
        let files = self.applied.files(|file| earliest.is_late_for(&Bounds::latest_in(file)));
        let Some(latest) = files.iter().map(|file| Bounds::latest_in(file)).reduce(Bounds::max) else { return Ok(()) };
        let mut spans = vec![(Bounds::HIGHEST, Bounds::LOWEST); self.prints.len()];
        for event in new() {
            let time = if event.op == Op::Read { i64::MIN } else { event.time };
            let end = Bounds { position: event.position, lsn: event.lsn.unwrap_or(i64::MAX), time };
            let (first, last) = spans[event.key];
            spans[event.key] = (first.min(self.start_of(&event)), last.max(end));
        }
        let Shape { may_swap_keys, origins, .. } = *self.shape;
        let deletes_need_past = may_swap_keys || origins == Origins::Partitions || self.applied.may_have_partial_rows();
        let is_asked = |key: usize| !spans[key].1.position.is_empty() && spans[key].0.is_late_for(&latest);
        self.applied.for_each(&Lookup { is_asked: &is_asked, ..Lookup::new(self.prints, files.clone()) }, |portion| {
            let mut applied = events.empty_like();
            for event in applied.add_raw(portion)?.map(|id| applied.event(id)) {
                let ((first, last), own) = (&spans[event.key], &mut facts[event.key]);
                let lsn = event.lsn.unwrap_or(i64::MIN);
                if !first.is_late_for(&Bounds { position: event.position, lsn, time: event.time }) {
                    continue;
                }
                let is_above = event.position > last.position;
                // Where position and address disagree, one event may be a replay of another.
                let may_be_replay = event.lsn.is_some_and(|lsn| (lsn > last.lsn) != is_above);
                let may_be_restart = is_above && last.time > event.time.saturating_add(RESTART_GAP);
                let depends_on_past = match event.op {
                    Op::Delete => deletes_need_past,
                    op => !event.unsent.is_empty() || (may_swap_keys && op == Op::Insert),
                };
                (own.is_late, own.is_outranked) = (true, own.is_outranked || is_above);
                own.needs_past |= may_be_replay || may_be_restart || depends_on_past;
            }
            Ok(())
        })
    }
}
