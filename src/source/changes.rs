//! Which change files a table has still to read, and from where.

use std::collections::{BTreeMap, HashSet};

use xxhash_rust::xxh3::xxh3_64;

use super::files::{Pass, Plan};
use super::folders::folders;
use super::input::Reading;
use super::ledger::{Ledger, Mark};
use super::listing::{Listing, earlier_paths, identity};
use crate::lake::store::Entry;

pub fn plan(mut listing: Listing, ledgers: &[Option<Ledger>]) -> Plan {
    let ledgers: Vec<_> = ledgers.iter().enumerate().filter_map(|(table, own)| Some((table, own.as_ref()?))).collect();
    let is_read =
        |ledger: &Ledger, file: &Entry| ledger.get(&file.path).is_some_and(|mark| mark.identity == identity(file));
    let mut in_place = HashSet::new();
    listing.files.retain(|file| {
        let readers = ledgers.iter().filter(|(_, ledger)| is_read(ledger, file)).count();
        in_place.extend((readers > 0).then(|| xxh3_64(file.path.as_bytes())));
        readers < ledgers.len()
    });
    listing.sort();
    let mut passes = Vec::new();
    for file in listing.files {
        let mut by_mark: BTreeMap<(Option<Mark>, bool), Vec<usize>> = BTreeMap::new();
        for (table, ledger) in ledgers.iter().filter(|(_, ledger)| !is_read(ledger, &file)) {
            let (own, moved) = (ledger.get(&file.path), before_move(ledger, &file, &in_place));
            by_mark.entry((moved.or(own), own.is_some() && moved.is_none())).or_default().push(*table);
        }
        passes.extend(by_mark.into_iter().map(|((from, is_known), tables)| Pass {
            file: file.clone(),
            from,
            is_known,
            snapshot: None,
            tables: tables.into(),
        }));
    }
    // The end of a log that was rotated comes before the log that took its name.
    passes.sort_by_key(|pass| pass.is_known || pass.from.is_none());
    Plan { passes: passes.into(), ..Plan::default() }
}

/// How far a file may have been read under another path, which it has since left. Its content must still agree.
fn before_move(ledger: &Ledger, file: &Entry, in_place: &HashSet<u64>) -> Option<Mark> {
    let has_left = |origin: u64| origin != xxh3_64(file.path.as_bytes()) && !in_place.contains(&origin);
    let renamed = ledger.fact(&written_key(file)).filter(|[origin, ..]| has_left(*origin));
    renamed.map(|[_, offset, lines, digest]| Mark { identity: 0, offset, lines, digest }).or_else(|| {
        let paths = earlier_paths(&file.path).filter(|_| ledger.get(&file.path).is_none());
        paths.filter(|path| has_left(xxh3_64(path.as_bytes()))).find_map(|path| ledger.get(path))
    })
}

/// Notes how far a file has been read.
pub fn enter(ledger: &mut Ledger, file: &Entry, mark: Mark, reading: &Reading) {
    ledger.set(&file.path, mark);
    // Events that have positions do no harm when they are read twice.
    if reading.source.position.is_none() && !reading.expects_json {
        ledger.set_fact(&written_key(file), [xxh3_64(file.path.as_bytes()), mark.offset, mark.lines, mark.digest]);
    }
}

/// What a file keeps when it is renamed. In another partition, its rows are other rows.
fn written_key(file: &Entry) -> String {
    let partitions: String = folders(&file.path).filter(|folder| folder.contains('=')).collect();
    format!("written {} {} {partitions}", file.modified_ms, file.size)
}
