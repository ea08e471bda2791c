//! Deciding, key by key, how much of the past a slice needs.
//!
//! Lateness is judged for each key. A lagging Kafka partition puts old positions in every batch, yet
//! each key's own events are in order, and those keys go forward at no extra cost.

use std::collections::HashSet;
use std::ops::Range;

use super::events::Events;
use super::fold::{self, Event, Log, Repeats, RowId};
use super::recall::{Bounds, Halves, Recall};
use super::shape::Shape;
use super::state::Applied;
use super::swaps;
use crate::Result;
use crate::change::key::Print;
use crate::change::{Op, position};
use crate::config::Origins;
use crate::lake::index::Found;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Course {
    /// Its new events all follow its applied ones, so its stored row stands for its past.
    Forward,
    /// Some applied events come later, but all are whole rows, and the last one simply wins.
    Outrank,
    /// Its new events were all delivered before.
    Repeat,
    /// It must be folded again from its first event.
    Refold,
}

pub struct Triage<'a> {
    pub shape: &'a Shape,
    pub applied: Recall<'a>,
    pub bookmark: &'a Applied,
    pub prints: &'a [Print],
    /// The keys' rows in the table.
    pub stored: &'a [Found],
}

impl Triage<'_> {
    /// `events` holds the slice, of which `new` are the keyed events, and gains the applied events that
    /// overlap them. Returns each key's course, and the events of those that can be folded now, in order.
    pub fn run(
        &self,
        events: &mut Events<'_>,
        new: Vec<RowId>,
        cuts: Range<RowId>,
    ) -> Result<(Vec<Course>, Vec<RowId>)> {
        let mut courses = vec![Course::Forward; self.prints.len()];
        let overlap = self.recall_overlap(events, &new)?;
        let mut order: Vec<RowId> = new.into_iter().chain(cuts).chain(overlap.clone()).collect();
        fold::sort(events, &mut order);
        let suspects = Repeats::suspect(events, &order);
        if suspects.need_values(events) {
            events.load_values(|_| true)?;
        }
        let repeats = suspects.remove(events, &mut order);
        if !overlap.is_empty() {
            self.judge_overlap(events, &order, overlap.clone(), &repeats, &mut courses);
        }
        if self.shape.may_swap_keys {
            let mut may_be_live = vec![false; courses.len()];
            self.stored.iter().flat_map(|found| &found.keys).for_each(|&key| may_be_live[key as usize] = true);
            overlap.for_each(|id| may_be_live[events.event(id).key] = true);
            for key in swaps::suspects(events, &order, may_be_live) {
                courses[key] = if courses[key] == Course::Repeat { Course::Repeat } else { Course::Refold };
            }
        }
        let keyed = || order.iter().map(|&id| events.event(id)).filter(|event| event.op != Op::Truncate);
        if self.bookmark.has_cuts() {
            let under = order.iter().filter(|&&id| self.is_under_cut(events, id));
            under.for_each(|&id| courses[events.event(id).key] = Course::Refold);
        }
        // Only a key's past says whether its row is still in the partition that a delete is from.
        if self.shape.origins == Origins::Partitions {
            keyed().filter(|event| event.op == Op::Delete).for_each(|event| courses[event.key] = Course::Refold);
        }
        // A key change whose other half is already applied ties this key to that one's past.
        if self.applied.may_have_partial_rows() || keyed().any(|event| event.is_partial_insert()) {
            let halves = Halves::of(keyed().filter(|event| courses[event.key] != Course::Repeat));
            let met: HashSet<String> = self.applied.other_halves(&halves)?.into_iter().map(|(stem, _)| stem).collect();
            let tied = keyed().filter(|event| !met.is_empty() && met.contains(position::stem(event.position)));
            tied.for_each(|event| courses[event.key] = Course::Refold);
        }
        if courses.iter().any(|course| !course.folds_now()) {
            order.retain(|&id| courses.get(events.event(id).key).is_none_or(|course| course.folds_now()));
        }
        Ok((courses, order))
    }

    /// Whether a keyed event lies below a cut of its own log that has been applied.
    fn is_under_cut(&self, events: &Events<'_>, id: RowId) -> bool {
        let (event, marks) = (events.event(id), self.bookmark.marks_of(events.shard(id)));
        let last_cut = marks.and_then(|marks| marks.last_cut.as_ref()).filter(|_| event.op != Op::Truncate);
        last_cut.is_some_and(|(position, time)| {
            event.position <= position.as_str() || (self.shape.is_history && event.time < *time)
        })
    }

    fn recall_overlap(&self, events: &mut Events<'_>, new: &[RowId]) -> Result<Range<RowId>> {
        let history = self.shape.is_history;
        let reach = |id: &RowId| {
            let event = events.event(*id);
            // The insert that has overtaken a delete is earlier in its transaction.
            let is_suspect = self.shape.may_swap_keys && event.op == Op::Delete;
            Event {
                position: if is_suspect { position::start_of_transaction(event.position) } else { event.position },
                ..event
            }
        };
        let files = self.applied.files_reaching(
            &new.iter().map(reach).fold(Bounds::NONE, |earliest, event| earliest.with(&event, history)),
        );
        if files.is_empty() {
            return Ok(0..0);
        }
        // While nothing has been deleted, as in a first load, only a key with a row has a past.
        let mut has_past = vec![self.bookmark.has_cuts() || self.applied.may_have_deletes(); self.prints.len()];
        self.stored.iter().flat_map(|found| &found.keys).for_each(|&key| has_past[key as usize] = true);
        if !has_past.contains(&true) {
            return Ok(0..0);
        }
        let mut earliest = vec![Bounds::NONE; self.prints.len()];
        for event in new.iter().map(reach).filter(|event| has_past[event.key]) {
            earliest[event.key] = earliest[event.key].with(&event, history);
        }
        let overlap = self.applied.reaching(&files, self.prints, &earliest)?;
        events.add_raw(overlap)
    }

    fn judge_overlap(
        &self,
        events: &Events<'_>,
        order: &[RowId],
        overlap: Range<RowId>,
        repeats: &HashSet<RowId>,
        courses: &mut [Course],
    ) {
        overlap.clone().for_each(|id| courses[events.event(id).key] = Course::Repeat);
        let keyed = || order.iter().map(|&id| (id, events.event(id))).filter(|(_, event)| event.op != Op::Truncate);
        let mut lowest_new_lsn = vec![None; courses.len()];
        for (_, event) in keyed().filter(|(id, _)| !overlap.contains(id)) {
            lowest_new_lsn[event.key] = lowest_new_lsn[event.key].into_iter().chain(event.lsn).min();
            if courses[event.key] == Course::Repeat {
                courses[event.key] = if self.shape.is_plain() { Course::Outrank } else { Course::Refold };
            }
        }
        let has_key_changes = keyed().any(|(_, event)| event.is_partial_insert());
        for (id, event) in keyed() {
            // An applied event that is above the new ones by position alone may be a replay of a lower one.
            let may_be_replay = overlap.contains(&id) && event.lsn.is_some() && event.lsn < lowest_new_lsn[event.key];
            let needs_past = !event.unsent.is_empty() || (has_key_changes && event.op == Op::Delete) || may_be_replay;
            if needs_past && courses[event.key] == Course::Outrank {
                courses[event.key] = Course::Refold;
            }
        }
        // An applied event has lost to a new delivery of itself at a lower position.
        for event in repeats.iter().filter(|id| overlap.contains(id)).map(|&id| events.event(id)) {
            if courses[event.key] != Course::Repeat {
                courses[event.key] = Course::Refold;
            }
        }
    }
}

impl Course {
    pub fn folds_now(self) -> bool {
        matches!(self, Self::Forward | Self::Outrank)
    }
}
