//! Which change files a table has still to read, and from where.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use rayon::slice::ParallelSliceMut;
use xxhash_rust::xxh3::xxh3_64;

use super::files::{Pass, Plan};
use super::folders::folders;
use super::input::Reading;
use super::ledger::{Ledger, Mark};
use super::listing::{Listing, earlier_paths, identity, in_order, split_name};
use crate::lake::store::Entry;

pub fn plan(listing: &Listing, ledgers: &[Option<Ledger>]) -> Plan {
    let ledgers: Vec<_> = ledgers.iter().enumerate().filter_map(|(table, own)| Some((table, own.as_ref()?))).collect();
    let is_read =
        |ledger: &Ledger, file: &Entry| ledger.get(&file.path).is_some_and(|mark| mark.identity == identity(file));
    let mut in_place = HashSet::new();
    let unread = listing.files.iter().filter(|file| {
        let readers = ledgers.iter().filter(|(_, ledger)| is_read(ledger, file)).count();
        in_place.extend((readers > 0).then(|| xxh3_64(file.path.as_bytes())));
        readers < ledgers.len()
    });
    let mut unread: Vec<&Entry> = unread.collect();
    unread.par_sort_unstable_by(|a, b| in_order(a, b));
    let mut passes = Vec::new();
    for file in unread {
        let mut by_start: BTreeMap<Start, Vec<usize>> = BTreeMap::new();
        for (table, ledger) in ledgers.iter().filter(|(_, ledger)| !is_read(ledger, file)) {
            by_start.entry(Start::of(file, ledger, &in_place)).or_default().push(*table);
        }
        passes.extend(by_start.into_iter().map(|(Start { from, is_known, read_as }, tables)| Pass {
            file: file.clone(),
            from,
            is_known,
            read_as,
            metadata: None,
            snapshot: None,
            tables: tables.into(),
        }));
    }
    // The end of a log that was rotated comes before the log that took its name.
    passes.sort_by_key(|pass| pass.from.len() == usize::from(pass.is_known));
    Plan { passes: passes.into(), ..Plan::default() }
}

/// Where a table goes on in a file, as [`Pass`] has it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Start {
    from: Vec<Mark>,
    is_known: bool,
    read_as: Option<String>,
}

impl Start {
    /// `in_place` has the hashed paths of the files that are as they were read, and so have not moved.
    fn of(file: &Entry, ledger: &Ledger, in_place: &HashSet<u64>) -> Self {
        let has_left = |origin: u64| origin != xxh3_64(file.path.as_bytes()) && !in_place.contains(&origin);
        let renamed =
            written_keys(file).into_iter().filter_map(|key| ledger.fact(&key)).filter(|fact| has_left(fact[0]));
        let mut from: Vec<Mark> =
            renamed.map(|[_, offset, lines, digest]| Mark { identity: 0, offset, lines, digest }).collect();
        let mut left = earlier_paths(&file.path).filter(|path| has_left(xxh3_64(path.as_bytes())));
        let (moved, read_as) = left.find_map(|path| Some((ledger.get(path)?, path.to_owned()))).unzip();
        let own = ledger.get(&file.path);
        from.extend(moved.into_iter().chain(own));
        from.sort_by_key(|mark| Reverse(mark.offset));
        Self { from, is_known: own.is_some(), read_as: read_as.filter(|_| own.is_none()) }
    }
}

/// Lets a ledger forget the files that a full listing lacks.
pub fn sweep_if_due(ledger: &mut Ledger, files: &[Entry]) {
    ledger.sweep_if_due(files.iter().map(|file| file.path.clone()), files.iter().flat_map(written_keys));
}

/// Notes how far a file has been read.
pub fn enter(ledger: &mut Ledger, file: &Entry, mark: Mark, reading: &Reading) {
    ledger.set(&file.path, mark);
    // Events that have positions do no harm when they are read twice.
    if reading.source.position.is_none() && !reading.expects_json {
        let fact = [xxh3_64(file.path.as_bytes()), mark.offset, mark.lines, mark.digest];
        written_keys(file).iter().for_each(|key| ledger.set_fact(key, fact));
    }
}

/// What a file keeps when it is moved, and when it is renamed too. In another partition, its rows are other rows.
fn written_keys(file: &Entry) -> [String; 2] {
    let partitions: String = folders(&file.path).filter(|folder| folder.contains('=')).collect();
    let stem = split_name(&file.path).1.split('.').next().unwrap_or_default();
    [stem, ""].map(|name| format!("written {} {} {partitions}/{name}", file.modified_ms, file.size))
}
