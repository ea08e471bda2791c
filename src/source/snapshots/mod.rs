//! Full exports: which files make up each, when it was taken, and what a table has still to read of it.

mod dating;
mod group;
mod markers;
mod memory;
mod naming;
mod parts;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rayon::prelude::*;
use regex::{Regex, RegexBuilder};

use self::group::{File, Group};
pub use self::markers::describes_export;
use self::markers::{Contents, Kind, Markers};
use self::memory::{Memory, Standing, Tally};
pub use self::naming::{dated_name, partitions};
use super::Snapshot;
use super::files::{Pass, Plan};
use super::input::{Reading, content_of};
use super::ledger::{Ledger, Mark};
use super::listing::{Listing, split_name};
use crate::config::SourceConfig;
use crate::lake::store::Store;
use crate::{Error, Result};

/// What a table is to read of one snapshot.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Delivery {
    /// Each by its place in the group, and whether its path was read before.
    files: Vec<(usize, bool)>,
    adds_parts: bool,
}

enum Verdict {
    Known,
    Waits(String),
    Read(Delivery),
}

/// Decides what each table reads, and enters that in its ledger, which is saved only if the reading succeeds.
pub fn plan(mut listing: Listing, reading: &Reading, ledgers: &mut [Option<Ledger>]) -> Plan {
    let mut plan = Plan::default();
    if ledgers.iter().all(Option::is_none) {
        return plan;
    }
    listing.sort();
    let markers = Markers::new(listing.store.as_ref(), &listing.markers);
    let groups = Group::all(&listing.files, &markers, &reading.source);
    let habits = groups.iter().flat_map(Group::paths).flat_map(|path| {
        Kind::ALL.into_iter().filter(|kind| markers.covers(path, *kind)).map(|kind| habit(path, kind))
    });
    let judge = Judge { store: &listing.store, reading, markers: &markers, habits: habits.collect() };
    let mut deliveries: BTreeMap<(usize, Delivery), Vec<usize>> = BTreeMap::new();
    for (table, ledger) in ledgers.iter_mut().enumerate() {
        let Some(ledger) = ledger else { continue };
        let mut memory = Memory::new(ledger, groups.iter().flat_map(|group| &group.files));
        judge.habits.iter().for_each(|habit| memory.add_habit(habit));
        let verdicts = groups.iter().map(|group| judge.verdict(group, &mut memory)).collect::<Result<Vec<_>>>();
        for (place, verdict) in
            verdicts.map_err(|error| plan.stops.insert(table, error)).into_iter().flatten().enumerate()
        {
            match verdict {
                Verdict::Known => {}
                Verdict::Read(delivery) => deliveries.entry((place, delivery)).or_default().push(table),
                Verdict::Waits(note) => {
                    ledger.look_again();
                    plan.notes.insert(note);
                }
            }
        }
    }
    for ((place, Delivery { files, adds_parts }), tables) in deliveries {
        let (group, tables) = (&groups[place], Arc::<[usize]>::from(tables));
        let snapshot = Arc::new(Snapshot { name: group.name.clone(), time: group.known_time(), adds_parts });
        plan.passes.extend(files.into_iter().map(|(file, is_known)| Pass {
            file: group.files[file].entry.clone(),
            from: Vec::new(),
            is_known,
            read_as: None,
            metadata: None,
            snapshot: Some(snapshot.clone()),
            tables: tables.clone(),
        }));
    }
    plan
}

/// Fails if the files of a resync show that their export is not whole, since the keys that it lacks will be deleted.
pub fn check_copy(mut listing: Listing, source: &SourceConfig) -> Result<()> {
    listing.set_aside(describes_export);
    listing.sort();
    let store = listing.store.as_ref();
    let markers = Markers::new(store, &listing.markers);
    for group in Group::all(&listing.files, &markers, source) {
        let refuse = |fault: &str| {
            let first = group.paths().next().unwrap_or_default();
            Err(Error::input(fault).at(store.locate(first)).hint("run again once the export is whole"))
        };
        if group.paths().any(|path| markers.is_being_written(path)) {
            return refuse("a job is still writing this export");
        }
        if listing.files.iter().all(|file| file.size == 0) && !markers.ends(&group) {
            return refuse("the file is empty");
        }
        group.check_whole(&markers.contents(&group)?, store)?;
    }
    Ok(())
}

/// That files which are named like this one come with a marker of this kind.
fn habit(path: &str, kind: Kind) -> String {
    let word = split_name(path).1.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
    format!("{} {word}", kind.name())
}

struct Judge<'a> {
    store: &'a Arc<dyn Store>,
    reading: &'a Reading,
    markers: &'a Markers<'a>,
    /// Those that the listing shows.
    habits: BTreeSet<String>,
}

/// A file of a snapshot, as one table sees it.
struct Seen<'a> {
    place: usize,
    file: &'a File,
    content: Mark,
    standing: Standing,
}

impl Judge<'_> {
    fn verdict(&self, group: &Group, memory: &mut Memory<'_>) -> Result<Verdict> {
        let surveyed = self.survey(group, memory);
        let has_news = surveyed.as_ref().map_or(true, |(_, seen)| has_news(group, seen, memory));
        // What is still being written may well be unreadable, which is no fault yet.
        if let Some(awaited) = has_news.then(|| self.awaited(group, memory)).flatten() {
            let first = group.paths().next().unwrap_or_default();
            return Ok(Verdict::Waits(format!("the export with {} waits for {awaited}", self.store.locate(first))));
        }
        let (contents, seen) = surveyed?;
        let delivery = has_news.then(|| self.delivery(group, &contents, &seen, memory)).transpose()?;
        seen.iter().for_each(|seen| memory.saw(group, seen.file, seen.content));
        Ok(delivery.map_or(Verdict::Known, Verdict::Read))
    }

    /// A snapshot's files, but for those that its manifest leaves out, which an earlier or a failed job left behind.
    fn survey<'g>(&self, group: &'g Group, memory: &Memory<'_>) -> Result<(Contents, Vec<Seen<'g>>)> {
        let is_unchanged = group.files.iter().all(|file| memory.unchanged(file).is_some());
        let contents = if is_unchanged { Contents::default() } else { self.markers.contents(group)? };
        let content = |file: &File| match memory.unchanged(file) {
            Some(content) => Ok(content),
            None => file.content.get_or_init(|| content_of(self.store, &file.entry, self.reading)).clone(),
        };
        let see = |(place, file)| {
            content(file).map(|content| Seen { place, file, content, standing: memory.standing(group, file, content) })
        };
        let files = group.files.par_iter().enumerate().filter(|(_, file)| contents.has(&file.entry.path));
        let seen = files.map(see).collect::<Result<_>>()?;
        Ok((contents, seen))
    }

    /// What must come before a snapshot is read.
    fn awaited(&self, group: &Group, memory: &Memory<'_>) -> Option<String> {
        if group.paths().any(|path| self.markers.is_being_written(path)) {
            return Some("the job that is writing it".to_owned());
        }
        let lacks = |path: &str, kind: Kind| {
            let habit = habit(path, kind);
            !self.markers.covers(path, kind) && (self.habits.contains(&habit) || memory.has_habit(&habit))
        };
        let is_lone_file = group.files.len() == 1 && group.paths().eq([group.name.as_str()]);
        let lacking = Kind::ALL.into_iter().find(|kind| !is_lone_file && group.paths().any(|path| lacks(path, *kind)));
        let is_empty =
            group.files.iter().all(|file| file.entry.size == 0) && (is_lone_file || !self.markers.ends(group));
        (lacking.map(|kind| format!("its {}, which other exports came with", kind.name())))
            .or(is_empty.then(|| "its content: the file is empty".to_owned()))
    }

    fn delivery(
        &self,
        group: &Group,
        contents: &Contents,
        seen: &[Seen<'_>],
        memory: &mut Memory<'_>,
    ) -> Result<Delivery> {
        let locate = |file: &File| self.store.locate(&file.entry.path);
        if let (Some(Err(error)), None) = (group.time(), &self.reading.source.time) {
            return Err(error.clone().at(locate(&group.files[0])));
        }
        let any = |standing: Standing| seen.iter().any(|seen| seen.standing == standing);
        let is_new = |seen: &Seen<'_>| seen.standing == Standing::New;
        let tally = memory.tally(&group.name);
        let kept = seen.iter().filter(|seen| !is_new(seen) && memory.has_slot(group, seen.file)).count() as u64;
        let gone = tally.map_or(0, |tally| tally.parts.saturating_sub(kept));
        // A folder in which nothing old is left holds a new export, if it has no date or a job has ended there.
        let is_written_again = kept == 0 && self.markers.ends(group);
        let is_continued = (group.time().is_some() && !is_written_again) || (gone == 0 && any(Standing::Untouched));
        let adds_parts =
            tally.is_some() && any(Standing::New) && !any(Standing::Changed) && is_continued && !contents.is_exact;
        if !adds_parts && gone > 0 && any(Standing::Untouched) && !contents.is_exact {
            let changed = seen.iter().find(|seen| seen.standing != Standing::Untouched).unwrap_or(&seen[0]);
            return Err(Error::stopped(format!(
                "this part has changed, and {gone} of the export's other parts have left"
            ))
            .at(locate(changed.file))
            .hint("put them back; if the parts that are left are the whole export, write or touch them all"));
        }
        if !adds_parts || gone == 0 {
            group.check_whole(contents, self.store.as_ref())?;
        }
        let given: Vec<_> = seen.iter().filter(|seen| !adds_parts || is_new(seen)).collect();
        let files = given.iter().map(|seen| (seen.place, memory.has_path(seen.file))).collect();
        let read: Vec<_> = given.iter().map(|seen| (seen.file, seen.content)).collect();
        memory.read(group, &read, tally.filter(|_| adds_parts).unwrap_or_default());
        Ok(Delivery { files, adds_parts })
    }
}

fn has_news(group: &Group, seen: &[Seen<'_>], memory: &Memory<'_>) -> bool {
    let now = seen.iter().fold(Tally::default(), |tally, seen| tally.with(seen.file, seen.content));
    let is_other_set = match memory.tally(&group.name) {
        // An export that is written again may differ only in which parts it has.
        Some(before) => before != now && seen.iter().all(|seen| seen.standing == Standing::Touched),
        // Each was taken for a whole table, before a marker showed them to be one.
        None => seen.len() > 1 && group.paths().any(|path| memory.tally(path).is_some()),
    };
    // With no file seen, a manifest lists only files that are missing.
    seen.is_empty()
        || is_other_set
        || seen.iter().any(|seen| matches!(seen.standing, Standing::Changed | Standing::New))
}

/// One of this module's own patterns, which match in any case.
#[expect(clippy::expect_used, reason = "no input goes into a pattern")]
fn pattern(text: &str) -> Regex {
    RegexBuilder::new(text).case_insensitive(true).build().expect("a valid pattern")
}

#[cfg(test)]
mod tests;
