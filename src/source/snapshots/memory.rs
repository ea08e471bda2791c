//! What a table remembers of the snapshots that it has read, kept as facts in its ledger.

use std::collections::HashSet;

use xxhash_rust::xxh3::xxh3_64;

use super::naming::is_archived;
use super::{File, Group};
use crate::source::ledger::{Ledger, Mark};
use crate::source::listing::{earlier_paths, identity};

/// How a file stands to those that a table has read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Untouched,
    /// Written again with the same content.
    Touched,
    /// Read under another path.
    Moved,
    /// In the place of a part that had other content.
    Changed,
    New,
}

/// The parts of a snapshot that a table has, as their number and a sum of their contents.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub parts: u64,
    sum: u64,
}

impl Tally {
    pub fn with(self, file: &File, content: Mark) -> Self {
        let digest = xxh3_64(content_key(file, content).as_bytes());
        Self { parts: self.parts + 1, sum: self.sum.wrapping_add(digest) }
    }
}

pub struct Memory<'a> {
    ledger: &'a mut Ledger,
    /// The hashed paths of the files that are as they were read, and so have not moved.
    in_place: HashSet<u64>,
}

impl<'a> Memory<'a> {
    pub fn new<'f>(ledger: &'a mut Ledger, files: impl Iterator<Item = &'f File>) -> Self {
        let mut memory = Self { ledger, in_place: HashSet::new() };
        memory.in_place = files.filter(|file| memory.unchanged(file).is_some()).map(hashed_path).collect();
        memory
    }

    /// A file's content, if the listing alone shows that it is as it was read.
    pub fn unchanged(&self, file: &File) -> Option<Mark> {
        self.ledger.get(&file.entry.path).filter(|mark| mark.identity == identity(&file.entry))
    }

    pub fn standing(&self, group: &Group, file: &File, content: Mark) -> Standing {
        let (path, time) = (&file.entry.path, group.known_time());
        let written = self.ledger.fact(&written_key(file, content));
        let before = self.ledger.get(path);
        if before.is_some_and(|before| before.has_content_of(content)) {
            let is_untouched = written.is_some() || self.unchanged(file).is_some();
            return if is_untouched { Standing::Untouched } else { Standing::Touched };
        }
        // A move keeps the time of writing, which a new export of the same bytes does not have.
        let was_renamed = written.is_some_and(|[origin, is_dated, old_time, _]| {
            let is_redated = is_dated == 1 && time.is_some_and(|time| time as u64 != old_time);
            origin != hashed_path(file) && !self.in_place.contains(&origin) && !is_redated
        });
        let was_read_at = |time| self.ledger.fact(&dated_key(file, content, time)).is_some();
        if was_renamed || (is_archived(path) && was_read_at(None)) {
            return Standing::Moved;
        }
        let in_slot = self.ledger.fact(&slot_key(group, file));
        if in_slot.is_some_and(|[digest, ..]| digest != content.digest) {
            return Standing::Changed;
        }
        let had_content = |path: &str| self.ledger.get(path).is_some_and(|mark| mark.has_content_of(content));
        if earlier_paths(path).any(had_content) {
            return Standing::Moved;
        }
        if time.is_some() && was_read_at(time) {
            return if in_slot.is_some() { Standing::Touched } else { Standing::Moved };
        }
        if before.is_some() || in_slot.is_some() { Standing::Changed } else { Standing::New }
    }

    pub fn has_path(&self, file: &File) -> bool {
        self.ledger.get(&file.entry.path).is_some()
    }

    pub fn has_slot(&self, group: &Group, file: &File) -> bool {
        self.ledger.fact(&slot_key(group, file)).is_some()
    }

    pub fn tally(&self, name: &str) -> Option<Tally> {
        self.ledger.fact(&format!("snapshot {name}")).map(|[parts, sum, ..]| Tally { parts, sum })
    }

    /// Notes that a file with this content is at its path.
    pub fn saw(&mut self, group: &Group, file: &File, content: Mark) {
        let time = group.known_time();
        self.ledger.set(&file.entry.path, Mark { identity: identity(&file.entry), ..content });
        let written = [hashed_path(file), u64::from(time.is_some()), time.unwrap_or_default() as u64, 0];
        self.ledger.set_fact(&written_key(file, content), written);
        if time.is_some() || !is_archived(&file.entry.path) {
            self.ledger.set_fact(&dated_key(file, content, time), [0; 4]);
        }
    }

    /// Notes that these files are read as a snapshot, beside the parts in `tally`.
    pub fn read(&mut self, group: &Group, files: &[(&File, Mark)], mut tally: Tally) {
        for &(file, content) in files {
            self.ledger.set_fact(&slot_key(group, file), [content.digest, 0, 0, 0]);
            tally = tally.with(file, content);
        }
        self.ledger.set_fact(&format!("snapshot {}", group.name), [tally.parts, tally.sum, 0, 0]);
    }

    pub fn has_habit(&self, habit: &str) -> bool {
        self.ledger.fact(&format!("habit {habit}")).is_some()
    }

    pub fn add_habit(&mut self, habit: &str) {
        self.ledger.set_fact(&format!("habit {habit}"), [0; 4]);
    }
}

fn hashed_path(file: &File) -> u64 {
    xxh3_64(file.entry.path.as_bytes())
}

/// The same bytes in another partition are other rows.
fn content_key(file: &File, content: Mark) -> String {
    let partitions =
        file.naming.partitions.iter().map(|own| format!("/{}={}", own.name, own.value.as_deref().unwrap_or("")));
    format!("{} {}{}", content.digest, content.offset, partitions.collect::<String>())
}

fn written_key(file: &File, content: Mark) -> String {
    format!("written {} {}", file.entry.modified_ms, content_key(file, content))
}

fn dated_key(file: &File, content: Mark, time: Option<i64>) -> String {
    format!("dated {} {}", time.map_or(String::new(), |time| time.to_string()), content_key(file, content))
}

fn slot_key(group: &Group, file: &File) -> String {
    format!("slot {} {}", group.name, file.naming.slot)
}
