//! Key changes, which link one key's events to another's.
//!
//! A key change is a delete and an insert at one position. If the insert leaves values out, it takes them from the row
//! that the delete removed, so the two keys can only be folded together.

use std::collections::{BTreeSet, HashMap, HashSet};

use arrow::array::Array;

use super::fold::Event;
use super::heads::Heads;
use super::recall::{PORTION_ROWS, Recall};
use crate::Result;
use crate::change::columns::{OP, POSITION, UNSENT};
use crate::change::key::Print;
use crate::change::{Op, position};
use crate::lake::in_runs;

/// An event that may be one half of a key change. Both halves have the same stem: a position less its step.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Half {
    pub stem: String,
    pub is_insert: bool,
    pub key: Print,
}

impl Half {
    pub fn of(event: &Event<'_>, key: Print) -> Option<Self> {
        let is_insert = event.is_partial_insert();
        (is_insert || event.op == Op::Delete).then(|| Self {
            stem: position::stem(event.position).into(),
            is_insert,
            key,
        })
    }

    /// Those among some raw events. `key_of` is given a row.
    pub fn among(heads: &Heads, key_of: impl Fn(usize) -> Print) -> Vec<Self> {
        let [ops, positions, unsent] = [OP, POSITION, UNSENT].map(|name| heads.text(name));
        let half = |row| {
            let is_insert = ops.value(row) == Op::Insert.letter() && unsent.is_valid(row);
            let is_half = is_insert || ops.value(row) == Op::Delete.letter();
            is_half.then(|| Self { stem: position::stem(positions.value(row)).into(), is_insert, key: key_of(row) })
        };
        (0..heads.len()).filter_map(half).collect()
    }
}

/// The stems of some deletes, and those of some inserts.
struct Stems<'a>([BTreeSet<&'a str>; 2]);

impl<'a> Stems<'a> {
    fn of(halves: &'a [Half]) -> Self {
        let stems = |inserts| halves.iter().filter(|half| half.is_insert == inserts).map(|half| &*half.stem).collect();
        Self([stems(false), stems(true)])
    }

    fn complete(&self, half: &Half) -> bool {
        self.0[usize::from(!half.is_insert)].contains(&*half.stem)
    }

    /// Whether events between two positions could include the other half of any of these.
    fn may_meet_within(&self, bounds: Option<(&str, &str)>, has_partial_rows: bool) -> bool {
        let any_within = |stems: &BTreeSet<&str>| match bounds {
            // A position sorts just after its own stem.
            Some((lowest, highest)) => {
                stems.range::<&str, _>(position::stem(lowest)..).next().is_some_and(|stem| *stem <= highest)
            }
            None => !stems.is_empty(),
        };
        any_within(&self.0[1]) || (has_partial_rows && any_within(&self.0[0]))
    }
}

/// The events in raw that complete these halves. Whole key changes that lie near them come too, so that a long chain
/// is found in a few reads.
pub fn other_halves(recall: &Recall<'_>, halves: &[Half]) -> Result<Vec<Half>> {
    let wanted = Stems::of(halves);
    let files = recall
        .files(|file| wanted.may_meet_within(file.stats().text_bounds(POSITION), !file.stats().is_all_null(UNSENT)));
    let mut likely = recall.raw.fragments(&files)?;
    likely.retain(|fragment| wanted.may_meet_within(fragment.text_bounds(POSITION), !fragment.is_all_null(UNSENT)));
    let (schema, mut others) = (Heads::of_raw(recall.shape, Some(recall.key.schema())), Vec::new());
    for portion in in_runs(&likely, PORTION_ROWS as u64, |fragment| fragment.len() as u64) {
        let mut near = Vec::new();
        for heads in Heads::read(portion.to_vec(), &schema)? {
            let heads = recall.arrived(heads)?;
            let prints = recall.key.prints(&heads.batch)?;
            near.extend(Half::among(&heads, |row| prints[row]));
        }
        let nearby = Stems::of(&near);
        others.extend(near.iter().filter(|half| wanted.complete(half) || nearby.complete(half)).cloned());
    }
    Ok(others)
}

/// These sorted keys and all that key changes link them to, group by group. Each comes after a key that names its group.
pub fn groups(recall: &Recall<'_>, keys: &[Print]) -> Result<Vec<(Print, Print)>> {
    let (mut links, mut unread) = (Links::default(), keys.to_vec());
    let mut groups: Vec<_> = keys.iter().map(|&key| (key, key)).collect();
    while !unread.is_empty() && recall.may_have_partial_rows() {
        recall.for_each(&recall.all_of(&unread), |portion| {
            let own = portion.iter().flat_map(|heads| Half::among(heads, |row| unread[heads.keys[row] as usize]));
            let own: Vec<Half> = own.collect();
            other_halves(recall, &own).map(|others| links.add([own, others].concat()))
        })?;
        let read: HashSet<Print> = groups.iter().map(|(_, key)| *key).collect();
        groups = links.groups(keys);
        unread = groups.iter().map(|(_, key)| *key).filter(|key| !read.contains(key)).collect();
        unread.sort_unstable();
    }
    Ok(groups)
}

/// For each key, some that it is linked to: enough to reach them all.
#[derive(Default)]
struct Links(HashMap<Print, HashSet<Print>>);

impl Links {
    fn add(&mut self, mut halves: Vec<Half>) {
        halves.sort_unstable();
        let together = halves.chunk_by(|a, b| a.stem == b.stem);
        for halves in together.filter(|halves| halves[0].is_insert != halves[halves.len() - 1].is_insert) {
            for other in &halves[1..] {
                self.0.entry(halves[0].key).or_default().insert(other.key);
                self.0.entry(other.key).or_default().insert(halves[0].key);
            }
        }
    }

    fn groups(&self, keys: &[Print]) -> Vec<(Print, Print)> {
        let (mut groups, mut seen) = (Vec::new(), HashSet::new());
        for &first in keys {
            let mut waiting = vec![first];
            while let Some(key) = waiting.pop() {
                if seen.insert(key) {
                    groups.push((first, key));
                    waiting.extend(self.0.get(&key).into_iter().flatten());
                }
            }
        }
        groups
    }
}
