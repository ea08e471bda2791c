//! Applying one slice: no join and no rewrite, only a probe, a mask and an append.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use arrow::array::AsArray;
use rayon::prelude::*;

use super::Counts;
use super::cuts::{Cut, Cuts};
use super::events::{Events, Heads, schema_of};
use super::fold::{self, Folded, Log, Prior, RowId};
use super::moves;
use super::output::Output;
use super::recall::{Bounds, Halves, Recall, read_found};
use super::shape::Shape;
use super::share::Share;
use super::slices::{EVENT_BYTES, Pending, Slice};
use super::state::Applied;
use super::triage::{Course, Triage};
use crate::change::columns::IS_CURRENT;
use crate::change::key::{self, Key, Print};
use crate::change::{Op, position, time};
use crate::config::Origins;
use crate::lake::index::{Found, Index};
use crate::lake::{DataFile, Draft, Fragment, Table};
use crate::progress::Progress;
use crate::raw::failover;
use crate::raw::source_table::Names;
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
    last_arrival: i64,
    memory_bytes: usize,
    counts: Counts,
    loose_ends: Vec<Print>,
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
        while self.applied.arrival < self.last_arrival {
            let slice = pending.slice(self.applied.arrival, self.next_snapshot_end(), self.memory_bytes)?;
            progress.advance((slice.last_arrival - self.applied.arrival) as u64);
            self.apply(slice)?;
        }
        self.counts.skipped =
            self.counts.events.saturating_sub(self.counts.inserted + self.counts.updated + self.counts.deleted);
        Ok(Outcome { applied: self.applied, counts: self.counts, loose_ends: self.loose_ends })
    }

    /// Folds the shares' loose ends again, now that every key's events and rows can be seen.
    pub fn tie_up(mut self, loose_ends: &[Print]) -> Result<()> {
        let distinct: BTreeSet<Print> = loose_ends.iter().copied().collect();
        self.refold(&Vec::from_iter(distinct), self.last_arrival)
    }

    /// A slice stops where a snapshot ends, so that the next snapshot's rows are not late for it.
    fn next_snapshot_end(&self) -> Option<i64> {
        let ends = self
            .waiting_cuts
            .iter()
            .filter(|cut| position::is_snapshot(&cut.position) && cut.arrival > self.applied.arrival);
        ends.map(|cut| cut.arrival).min()
    }

    fn recall(&self, last_arrival: i64) -> Recall<'_> {
        Recall { raw: self.raw, shape: self.shape, key: &self.key, last_arrival }
    }

    fn apply(&mut self, slice: Slice) -> Result<()> {
        let heads = Heads::read(slice.fragments, &Heads::of_raw(self.shape, Some(self.key.schema())))?;
        self.counts.events += heads.iter().map(|heads| (heads.len() - heads.ends_of_copies()) as u64).sum::<u64>();
        let mut heads = heads.into_iter().map(Heads::keyed).collect::<Result<Vec<_>>>()?;
        let prints = number_keys(&mut heads, &self.key)?;
        let open_files = self.shape.open_files(self.draft);
        let (mut events, index) = (Events::new(self.shape, prints.len()), Index::of(self.draft, &self.key));
        let (stored, new) = rayon::join(|| index.locate(&prints, &open_files), || events.add_raw(heads));
        let (stored, new) = (stored?, new?);

        let mut applied = self.applied.clone();
        let new: Vec<RowId> = new.collect();
        if self.share != Share::ALL {
            let halves = new.iter().map(|&id| events.event(id)).filter(fold::Event::is_partial_insert);
            self.loose_ends.extend(halves.map(|event| prints[event.key]));
        }
        applied.newest_change = applied.newest_change.max(new.iter().map(|&id| events.event(id).time).max());
        let highest = highest_positions(&events, &new);
        let cuts = self.take_due_cuts(&highest, slice.last_arrival);
        highest.into_iter().for_each(|(shard, position)| applied.marks_mut(shard).raise(position));
        for cut in &cuts {
            let marks = applied.marks_mut(self.shape.origins.shard(&cut.source_table));
            marks.raise(&cut.position);
            let time = marks.last_cut.as_ref().map_or(cut.time, |(_, time)| cut.time.max(*time));
            marks.last_cut = Some((cut.position.clone(), time));
        }
        applied.arrival = slice.last_arrival;

        let cut_ids = events.add_cuts(&cuts);
        let triage = Triage {
            shape: self.shape,
            applied: self.recall(self.applied.arrival),
            bookmark: &self.applied,
            prints: &prints,
            stored: &stored,
        };
        let (courses, order) = triage.run(&mut events, new, cut_ids)?;
        if self.shape.origins == Origins::Partitions {
            self.check_partitions(&events, &stored, &prints)?;
        }
        self.go_forward(events, &order, &prints, &courses, stored, &cuts)?;
        let of_course = |wanted: fn(Course) -> bool| {
            prints
                .iter()
                .zip(&courses)
                .filter(|(_, course)| wanted(**course))
                .map(|(print, _)| *print)
                .collect::<Vec<_>>()
        };
        self.refold(&of_course(|course| course == Course::Refold), slice.last_arrival)?;
        if !cuts.is_empty() {
            self.sweep(&open_files, &of_course(Course::folds_now), &cuts)?;
        }
        self.applied = applied;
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

    /// Looks at all that raw has of the keys which are in more than one partition.
    fn check_partitions(&self, slice: &Events<'_>, stored: &[Found], prints: &[Print]) -> Result<()> {
        let rows = self.open_rows(read_found(
            self.draft,
            stored,
            &schema_of(self.shape, None, self.shape.is_history.then_some(IS_CURRENT).as_slice()),
        )?)?;
        let names: Vec<Names> = rows.iter().map(|heads| Names::of(&heads.batch)).collect();
        let of_rows = rows.iter().zip(&names).flat_map(|(heads, names)| {
            heads.keys.iter().enumerate().map(move |(row, &key)| (key as usize, names.get(row)))
        });
        let of_events = (0..slice.len()).map(|id| (slice.event(id).key, slice.source_table(id)));
        let moved: Vec<Print> =
            moves::keys_in_several(prints.len(), of_rows.chain(of_events)).iter().map(|&key| prints[key]).collect();
        if moved.is_empty() {
            return Ok(());
        }
        let (recall, mut events) = (self.recall(self.last_arrival), Events::new(self.shape, moved.len()));
        let ids = events.add_raw(recall.read(&recall.locate(&moved)?)?)?;
        let mut order: Vec<RowId> = ids.chain(events.add_cuts(self.cuts.all()?)).collect();
        fold::sort(&events, &mut order);
        moves::check_no_key_is_shared(&events, &order)
    }

    /// Folds the keys whose stored row, if it is needed at all, stands for their past.
    fn go_forward(
        &mut self,
        mut events: Events<'_>,
        order: &[RowId],
        prints: &[Print],
        courses: &[Course],
        mut stored: Vec<Found>,
        cuts: &[Cut],
    ) -> Result<()> {
        stored.iter_mut().for_each(|found| *found = found.only(|key| courses[key].folds_now()));
        let (needs_row, columns) = self.needs(&events, order);
        let needed: Vec<Found> = stored
            .iter()
            .map(|found| found.only(|key| needs_row[key]))
            .filter(|found| !found.rows.is_empty())
            .collect();
        let rows = self.open_rows(read_found(self.draft, &needed, &Heads::of_stored(self.shape, &columns))?)?;
        if self.shape.is_history {
            stored = found_in(&rows);
        }
        let priors = self.add_priors(&mut events, rows, prints, cuts)?;
        let folded = self.fold(&mut events, order, &priors)?;
        let first_new = self.applied.arrival + 1;
        self.write(&mut events, &folded, &priors, &stored, |stamp| {
            stamp.op == Op::Truncate || stamp.arrival >= first_new
        })
    }

    /// For each key, whether its stored row is needed; and for each column, if only some are.
    fn needs(&self, events: &Events<'_>, order: &[RowId]) -> (Vec<bool>, Vec<bool>) {
        if !self.shape.is_plain() {
            return (vec![true; events.keys()], Vec::new());
        }
        let (mut rows, mut columns) = (vec![false; events.keys()], vec![false; events.columns()]);
        let has_key_changes = order.iter().any(|&id| events.event(id).is_partial_insert());
        for event in order.iter().map(|&id| events.event(id)) {
            if !event.unsent.is_empty() || (has_key_changes && event.op == Op::Delete) {
                rows[event.key] = true;
                columns.iter_mut().zip(event.unsent).for_each(|(needed, unsent)| *needed |= unsent);
            }
        }
        (rows, columns)
    }

    /// Another engine's compaction can put closed versions in a file with open ones.
    fn open_rows(&self, rows: Vec<Heads>) -> Result<Vec<Heads>> {
        let open = rows.into_iter().map(|heads| {
            match heads.batch.column_by_name(IS_CURRENT).map(|flags| flags.as_boolean().clone()) {
                Some(is_current) => heads.retain(|row| is_current.value(row)),
                None => Ok(heads),
            }
        });
        open.collect()
    }

    fn add_priors(
        &self,
        events: &mut Events<'_>,
        rows: Vec<Heads>,
        prints: &[Print],
        cuts: &[Cut],
    ) -> Result<Vec<Prior>> {
        let ids = events.add_stored(rows)?;
        let mut witnessed = vec![false; if cuts.is_empty() { 0 } else { prints.len() }];
        // A snapshot row that changes nothing leaves no mark in history, so only raw knows of it.
        let ends_snapshot = |cut: &&Cut| self.shape.is_history && position::is_snapshot(&cut.position);
        if let Some(lowest) = cuts.iter().find(ends_snapshot) {
            let mut floors = vec![Bounds::NONE; prints.len()];
            for row in ids.clone() {
                let first = cuts.iter().find(|cut| fold::reaches(&cut.source_table, events.source_table(row)));
                if let Some(cut) = first.filter(ends_snapshot) {
                    floors[events.event(row).key].position = &cut.position;
                }
            }
            let (recall, lowest) =
                (self.recall(self.applied.arrival), Bounds { position: &lowest.position, ..Bounds::NONE });
            let seen = recall.reaching(&recall.files_reaching(&lowest), prints, &floors)?;
            seen.iter().flat_map(|heads| &heads.keys).for_each(|&key| witnessed[key as usize] = true);
        }
        Ok(ids.map(|row| Prior { row, witnessed: witnessed.get(events.event(row).key) == Some(&true) }).collect())
    }

    /// Folds keys again from all their events, with the keys that key changes tie them to.
    fn refold(&mut self, seeds: &[Print], last_arrival: i64) -> Result<()> {
        if seeds.is_empty() {
            return Ok(());
        }
        let (recall, mut prints) =
            (Recall { raw: self.raw, shape: self.shape, key: &self.key, last_arrival }, seeds.to_vec());
        let (mut events, ids) = loop {
            let found = recall.locate(&prints)?;
            if seeds.len() > 1 && memory_of(self.raw, &found)? > self.memory_bytes as u64 {
                let (first, second) = seeds.split_at(seeds.len() / 2);
                return self.refold(first, last_arrival).and_then(|()| self.refold(second, last_arrival));
            }
            let mut events = Events::new(self.shape, prints.len());
            let ids = events.add_raw(recall.read(&found)?)?;
            let known = prints.len();
            if recall.may_have_partial_rows() {
                for (_, print) in recall.other_halves(&Halves::of(ids.clone().map(|id| events.event(id))))? {
                    if self.share.has(print) { prints.push(print) } else { self.loose_ends.push(print) }
                }
                prints.sort_unstable();
                prints.dedup();
            }
            if prints.len() == known {
                break (events, ids);
            }
        };
        let cuts: Vec<Cut> = self.cuts.all()?.iter().filter(|cut| !self.waiting_cuts.contains(cut)).cloned().collect();
        let mut order: Vec<RowId> = ids.chain(events.add_cuts(&cuts)).collect();
        fold::sort(&events, &mut order);
        events.load_values(|_| true)?;
        events.remove_void(&mut order)?;
        let folded = self.fold(&mut events, &order, &[])?;
        let stored = Index::of(self.draft, &self.key).locate(&prints, &self.draft.files())?;
        self.write(&mut events, &folded, &[], &stored, |_| true)
    }

    /// Applies cuts to the rows of keys that had no event in the slice.
    fn sweep(&mut self, files: &[Arc<DataFile>], done: &[Print], cuts: &[Cut]) -> Result<()> {
        let names: HashSet<&str> = files.iter().map(|file| file.name()).collect();
        let files = self.draft.files_where(|file| names.contains(file.name()));
        let truncates = cuts.iter().any(|cut| !position::is_snapshot(&cut.position) && cut.source_table.is_empty());
        if truncates && self.shape.is_plain() && self.share == Share::ALL {
            self.counts.deleted +=
                files.iter().map(|file| Ok(self.draft.rows_in(file)? - file.dead_rows())).sum::<Result<u64>>()?;
            self.draft.remove(&files);
            return Ok(());
        }
        for portion in Fragment::in_portions(&self.draft.fragments(&files)?, self.memory_bytes / 2) {
            let untouched = self
                .open_rows(Heads::read(portion.to_vec(), &Heads::of_stored(self.shape, &[]))?)?
                .into_par_iter()
                .map(|heads| {
                    let (prints, names) = (self.key.prints(&heads.batch)?, Names::of(&heads.batch));
                    let is_cut = |row| cuts.iter().any(|cut| fold::reaches(&cut.source_table, names.get(row)));
                    heads.retain(|row| {
                        is_cut(row) && self.share.has(prints[row]) && done.binary_search(&prints[row]).is_err()
                    })
                });
            let mut rows = untouched.collect::<Result<Vec<_>>>()?;
            let prints = number_keys(&mut rows, &self.key)?;
            let (mut events, stored) = (Events::new(self.shape, prints.len()), found_in(&rows));
            let order: Vec<RowId> = events.add_cuts(cuts).collect();
            let priors = self.add_priors(&mut events, rows, &prints, cuts)?;
            let folded = self.fold(&mut events, &order, &priors)?;
            self.write(&mut events, &folded, &priors, &stored, |stamp| stamp.op == Op::Truncate)?;
        }
        Ok(())
    }

    fn fold(&self, events: &mut Events<'_>, order: &[RowId], priors: &[Prior]) -> Result<Folded> {
        // History compares each event with the version before it, if any key has one.
        if self.shape.is_history && (!priors.is_empty() || has_repeated_key(events, order)) {
            events.load_values(|_| true)?;
        }
        let folded = fold::replay(events, order, priors, self.shape.is_history.then_some(&self.shape.tracked));
        match self.shape.detects_restarts.then(|| folded.restart(events, order)).flatten() {
            Some((loser, winner)) => Err(restarted(events.event(winner).time, events.event(loser).time)),
            None => Ok(folded),
        }
    }

    /// Masks the stored rows of the keys that changed, and appends their new ones.
    fn write(
        &mut self,
        events: &mut Events<'_>,
        folded: &Folded,
        priors: &[Prior],
        stored: &[Found],
        is_news: impl Fn(&fold::Event<'_>) -> bool,
    ) -> Result<()> {
        let output = Output::of(self.shape, events, folded, priors, is_news);
        self.counts += output.count(events, folded, priors, stored, self.applied.arrival);
        let dead: Vec<_> =
            stored.iter().map(|found| (found.file.clone(), found.only(|key| output.replaces(key)).rows)).collect();
        self.draft.mask(&dead)?;
        output.write(self.draft, self.raw, events, folded)
    }
}

/// Gives each row its key's place among the sorted, distinct prints, which are returned.
fn number_keys(all: &mut [Heads], key: &Key) -> Result<Vec<Print>> {
    let mut entries = all.par_iter().map(|heads| key.prints(&heads.batch)).collect::<Result<Vec<_>>>()?.concat();
    entries.iter_mut().zip(0_u32..).for_each(|(entry, row)| *entry |= u128::from(row));
    key::sort(&mut entries);
    let (mut places, mut distinct) = (vec![0; entries.len()], 0);
    for index in 0..entries.len() {
        let (print, row) = key::split(entries[index]);
        if distinct == 0 || entries[distinct - 1] != print {
            entries[distinct] = print;
            distinct += 1;
        }
        places[row as usize] = distinct as u32 - 1;
    }
    entries.truncate(distinct);
    let mut places = places.into_iter();
    all.iter_mut().for_each(|heads| heads.keys = places.by_ref().take(heads.len()).collect());
    Ok(entries)
}

/// The highest position of some events in each shard.
fn highest_positions<'a>(events: &'a Events<'_>, ids: &[RowId]) -> BTreeMap<&'a str, &'a str> {
    let mut highest = BTreeMap::new();
    for run in ids.chunk_by(|&a, &b| events.shard(a) == events.shard(b)) {
        let own = highest.entry(events.shard(run[0])).or_default();
        *own = run.iter().map(|&id| events.event(id).position).fold(*own, Ord::max);
    }
    highest
}

/// Rows that have been read, as a probe would have found them.
fn found_in(rows: &[Heads]) -> Vec<Found> {
    let of_file = |parts: &[Heads]| Found {
        file: parts[0].fragment.file.clone(),
        rows: parts.iter().flat_map(|heads| heads.fragment.row_numbers()).collect(),
        keys: parts.iter().flat_map(|heads| &heads.keys).copied().collect(),
    };
    rows.chunk_by(|a, b| Arc::ptr_eq(&a.fragment.file, &b.fragment.file)).map(of_file).collect()
}

fn has_repeated_key(events: &Events<'_>, order: &[RowId]) -> bool {
    let mut seen = vec![false; events.keys()];
    order.iter().any(|&id| seen.get_mut(events.event(id).key).is_some_and(|seen| std::mem::replace(seen, true)))
}

fn memory_of(raw: &Table, found: &[Found]) -> Result<u64> {
    let of_file = |found: &Found| {
        Ok(raw.fragments_at(&found.file, &found.rows)?.iter().map(Fragment::memory).sum::<u64>()
            + EVENT_BYTES * found.rows.len() as u64)
    };
    found.iter().map(of_file).sum()
}

fn restarted(winner_time: i64, loser_time: i64) -> Error {
    let (before, after) = (time::display(winner_time), time::display(loser_time));
    failover::started_again(format!(
        "a change from {after} has a lower log position than one to the same row from {before}"
    ))
}
