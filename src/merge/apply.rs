//! Applying slices: no join and no rewrite, only a probe, a mask and an append.

mod forward;
mod refold;
mod spans;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::cuts::{Cut, Cuts};
use super::events::Events;
use super::fold::{self, Folded, Log, Replay, RowId};
use super::heads::{Heads, number_keys};
use super::recall::Recall;
use super::shape::Shape;
use super::share::Share;
use super::slices::{Pending, Slice, cost_of_folding, event_bytes};
use super::state::Applied;
use super::triage::{Course, Triage};
use super::{Counts, invariants};
use crate::change::key::{Key, Print};
use crate::change::{position, time};
use crate::config::Origins;
use crate::lake::index::Index;
use crate::lake::{Draft, Table};
use crate::progress::Progress;
use crate::raw::failover;
use crate::{Error, Result};

/// The raw events that a table is to be brought up to date with.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub raw: &'a Table,
    pub shape: &'a Shape,
    pub last_arrival: i64,
    pub memory_bytes: usize,
}

#[derive(Default)]
#[cfg_attr(feature = "cluster", derive(serde::Deserialize, serde::Serialize))]
pub struct Outcome {
    pub applied: Applied,
    pub counts: Counts,
    /// Keys that a key change may tie to a key in another share. They must be folded again at the end.
    pub loose_ends: Vec<Print>,
}

impl Outcome {
    /// Adds another share's. All shares end at the same event, and have applied the same cuts.
    #[cfg(feature = "cluster")]
    pub fn include(&mut self, share: Self) {
        self.applied = share.applied.raised_to(&self.applied);
        self.counts += share.counts;
        self.loose_ends.extend(share.loose_ends);
    }
}

pub struct Merge<'a> {
    /// Where the keys' applied events are.
    raw: &'a Table,
    shape: &'a Shape,
    key: Key,
    share: Share,
    cuts: Cuts<'a>,
    /// The cuts that are still to be applied, in log order.
    waiting_cuts: Vec<Cut>,
    draft: &'a mut Draft,
    applied: Applied,
    /// Of the applied events. The bookmark lacks it, so it is known only to a merge that starts from nothing.
    highest_lsn: Option<i64>,
    last_arrival: i64,
    memory_bytes: usize,
    counts: Counts,
    loose_ends: Vec<Print>,
    /// The keys that have had late events since the arrival `late_since`. They wait until the end, so that each is
    /// folded again once however many slices it is in.
    late: BTreeSet<Print>,
    late_since: i64,
}

/// A slice that has been read and put in order, which needs nothing of the slices before it.
struct Sorted<'a> {
    events: Events<'a>,
    prints: Vec<Print>,
    /// Without cuts and repeats.
    order: Vec<RowId>,
    /// With those, but for the events that only end a copy.
    delivered: u64,
    last_arrival: i64,
}

impl<'a> Merge<'a> {
    pub fn new(work: &Work<'a>, draft: &'a mut Draft, applied: Applied) -> Result<Self> {
        let &Work { raw, shape, last_arrival, memory_bytes } = work;
        let cuts = Cuts::new(raw, shape);
        Ok(Self {
            raw,
            shape,
            key: shape.key_of(raw)?,
            share: Share::ALL,
            waiting_cuts: cuts.after(applied.arrival)?,
            cuts,
            draft,
            late: BTreeSet::new(),
            late_since: applied.arrival,
            highest_lsn: (applied.arrival == 0).then_some(i64::MIN),
            applied,
            last_arrival,
            memory_bytes,
            counts: Counts::default(),
            loose_ends: Vec::new(),
        })
    }

    /// Confines the merge to one share of the keys, whose applied events are all in `past`.
    #[cfg(feature = "cluster")]
    pub fn within(self, share: Share, past: &'a Table) -> Self {
        Self { share, raw: past, ..self }
    }

    /// Applies the unapplied events in `events`, which is raw or a share's part of it.
    pub fn run(mut self, events: &Table, progress: &Progress) -> Result<Outcome> {
        let pending = Pending::between(events, self.applied.arrival, self.last_arrival)?;
        // A slice stops where a snapshot ends, so that the next snapshot's rows are not late for it.
        let ends = self.waiting_cuts.iter().filter(|cut| position::is_snapshot(&cut.position));
        let ends: BTreeSet<i64> = ends.map(|cut| cut.arrival).collect();
        let (shape, key, memory_bytes, last_arrival) =
            (self.shape, self.key.clone(), self.memory_bytes, self.last_arrival);
        let read_after = |arrival: i64| {
            let read = || {
                let slice =
                    pending.slice(arrival, ends.range(arrival + 1..).next().copied(), memory_bytes, |events| {
                        cost_of_folding(shape, events)
                    })?;
                Sorted::read(slice, shape, &key, memory_bytes)
            };
            (arrival < last_arrival).then(read).transpose()
        };
        let (rows_before, mut next) = (self.draft.live_rows()?, read_after(self.applied.arrival)?);
        while let Some(slice) = next {
            let end = slice.last_arrival;
            progress.advance((end - self.applied.arrival) as u64);
            let (applied, read) = rayon::join(|| self.apply(slice), || read_after(end));
            next = applied.and(read)?;
            if next.is_none() || self.late.len() >= self.events_max() / 2 {
                self.refold_late()?;
            }
        }
        let Counts { events, inserted, updated, deleted, .. } = self.counts;
        if shape.is_plain() {
            invariants::check_row_count(self.draft, rows_before, inserted, deleted)?;
        }
        self.counts.skipped = events.saturating_sub(inserted + updated + deleted);
        Ok(Outcome { applied: self.applied, counts: self.counts, loose_ends: self.loose_ends })
    }

    /// Folds the shares' loose ends again, now that every key's events and rows can be seen.
    pub fn tie_up(mut self, loose_ends: &[Print]) -> Result<()> {
        (self.late, self.late_since) = (loose_ends.iter().copied().collect(), 0);
        self.refold_late()
    }

    /// The applied events.
    fn recall(&self) -> Recall<'_> {
        Recall { raw: self.raw, shape: self.shape, key: &self.key, last_arrival: self.applied.arrival }
    }

    /// How many events can be folded at once.
    fn events_max(&self) -> usize {
        let may_be_partial = !self.shape.null_keeps.is_empty() || self.recall().may_have_partial_rows();
        self.memory_bytes / (2 * event_bytes(self.shape, may_be_partial) as usize)
    }

    fn apply(&mut self, slice: Sorted<'a>) -> Result<()> {
        let Sorted { mut events, prints, mut order, delivered, last_arrival } = slice;
        self.counts.events += delivered;
        let open_files = self.shape.open_files(self.draft);
        let stored = Index::of(self.draft, &self.key).locate(&prints, &open_files)?;
        let all = || (0..events.len()).map(|id| events.event(id));
        if self.share != Share::ALL {
            self.loose_ends.extend(all().filter(fold::Event::is_partial_insert).map(|event| prints[event.key]));
        }
        if self.shape.origins == Origins::Partitions {
            self.check_partitions(&events, &stored, &prints)?;
        }

        let mut applied = Applied { arrival: last_arrival, ..self.applied.clone() };
        applied.newest_change = applied.newest_change.max(all().map(|event| event.time).max());
        let highest_lsn = self.highest_lsn.map(|lsn| all().filter_map(|event| event.lsn).fold(lsn, i64::max));
        let highest = highest_positions(&events);
        let cuts = self.take_due_cuts(&highest, last_arrival);
        highest.into_iter().for_each(|(shard, position)| applied.marks_mut(shard).raise(position));
        for cut in &cuts {
            let marks = applied.marks_mut(self.shape.origins.shard(&cut.source_table));
            marks.raise(&cut.position);
            let time = marks.last_cut.as_ref().map_or(cut.time, |(_, time)| cut.time.max(*time));
            marks.last_cut = Some((cut.position.clone(), time));
        }

        let triage = Triage {
            shape: self.shape,
            applied: self.recall(),
            bookmark: &self.applied,
            highest_lsn: self.highest_lsn,
            prints: &prints,
            stored: &stored,
            waiting: &self.late,
        };
        let courses = triage.run(&mut events, &mut order)?;
        let of_course =
            |wanted| prints.iter().zip(&courses).filter(move |(_, own)| **own == wanted).map(|(key, _)| *key);
        self.late.extend(of_course(Course::Refold));
        if !cuts.is_empty() {
            order.extend(events.add_cuts(&cuts));
            fold::sort(&events, &mut order);
        }
        let stored = stored.iter().map(|found| found.only(|key| courses[key] == Course::Forward)).collect();
        self.go_forward(events, &order, &prints, stored, &cuts)?;
        if !cuts.is_empty() {
            self.sweep(&open_files, &of_course(Course::Forward).collect::<Vec<_>>(), &cuts)?;
        }
        (self.applied, self.highest_lsn) = (applied, highest_lsn);
        Ok(())
    }

    /// A cut is due once it has arrived, and so is every cut of its shard below it or below an event of the slice.
    fn take_due_cuts(&mut self, highest: &BTreeMap<&str, &str>, last_arrival: i64) -> Vec<Cut> {
        let (mut due, mut waiting, mut reached) = (Vec::new(), Vec::new(), HashSet::new());
        for cut in std::mem::take(&mut self.waiting_cuts).into_iter().rev() {
            let shard = self.shape.origins.shard(&cut.source_table);
            if cut.arrival <= last_arrival || highest.get(shard).is_some_and(|highest| cut.position.as_str() < *highest)
            {
                reached.insert(shard.to_owned());
            }
            if reached.contains(shard) { due.push(cut) } else { waiting.push(cut) }
        }
        self.waiting_cuts = waiting.into_iter().rev().collect();
        due.into_iter().rev().collect()
    }

    fn tracked(&self) -> Option<&'a [usize]> {
        self.shape.is_history.then_some(&self.shape.tracked)
    }

    fn fold(&self, replay: Replay<'_>, events: &mut Events<'_>, order: &[RowId]) -> Result<Folded> {
        let folded = events.run(replay, order)?.finish();
        match self.shape.detects_restarts.then(|| folded.restart(events, order)).flatten() {
            Some((loser, winner)) => Err(restarted(events.event(winner).time, events.event(loser).time)),
            None => Ok(folded),
        }
    }
}

impl<'a> Sorted<'a> {
    fn read(slice: Slice, shape: &'a Shape, key: &Key, memory_bytes: usize) -> Result<Self> {
        let heads = Heads::read(slice.fragments, &Heads::of_raw(shape, Some(key.schema())))?;
        let delivered = heads.iter().map(|heads| (heads.len() - heads.ends_of_copies()) as u64).sum();
        let mut heads = heads.into_iter().map(Heads::keyed).collect::<Result<Vec<_>>>()?;
        let prints = number_keys(&mut heads, key)?;
        let mut events = Events::new(shape, prints.len(), memory_bytes);
        let mut order: Vec<RowId> = events.add_raw(heads)?.collect();
        fold::sort(&events, &mut order);
        if prints.len() < order.len() {
            events.remove_repeats(&mut order)?;
        }
        Ok(Self { events, prints, order, delivered, last_arrival: slice.last_arrival })
    }
}

/// The highest position of the events in each shard.
fn highest_positions<'a>(events: &'a Events<'_>) -> BTreeMap<&'a str, &'a str> {
    let (mut highest, ids) = (BTreeMap::new(), Vec::from_iter(0..events.len()));
    for run in ids.chunk_by(|&a, &b| events.shard(a) == events.shard(b)) {
        let own = highest.entry(events.shard(run[0])).or_default();
        *own = run.iter().map(|&id| events.event(id).position).fold(*own, Ord::max);
    }
    highest
}

fn restarted(winner_time: i64, loser_time: i64) -> Error {
    let (before, after) = (time::display(winner_time), time::display(loser_time));
    failover::started_again(format!(
        "a change from {after} has a lower log position than one to the same row from {before}"
    ))
}
