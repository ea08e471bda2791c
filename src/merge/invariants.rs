//! What must hold of a merge's result, checked before it commits. Each check costs a few steps for an event.

use super::fold::{Folded, Log};
use crate::lake::Table;
use crate::lake::index::Found;
use crate::{Error, Result};

pub fn check_one_row_each(table: &Table, keys: usize, stored: &[Found]) -> Result<()> {
    let mut has_row = vec![false; keys];
    let mut all = stored.iter().flat_map(|found| &found.keys);
    let is_doubled = all.any(|&key| std::mem::replace(&mut has_row[key as usize], true));
    holds(!is_doubled, table, "a key has two live rows")
}

pub fn check_versions_follow_on(table: &Table, log: &impl Log, folded: &Folded) -> Result<()> {
    if folded.closed.is_empty() {
        return Ok(());
    }
    let mut ends = vec![i64::MIN; log.keys()];
    let closed_follow = folded.closed.iter().all(|closed| {
        let end_before = std::mem::replace(&mut ends[log.event(closed.version.opened_by).key], closed.to);
        (end_before..=closed.to).contains(&closed.version.from)
    });
    let mut open = folded.states.iter().filter(|state| state.is_live);
    let open_follow = open.all(|state| state.version.is_some_and(|version| version.from >= ends[state.key as usize]));
    holds(closed_follow && open_follow, table, "two versions of a key would overlap")
}

/// The table had `before` rows, and should have gained and lost this many since.
pub fn check_row_count(table: &Table, before: u64, gained: u64, lost: u64) -> Result<()> {
    holds(table.live_rows()? + lost == before + gained, table, "the rows would not add up")
}

fn holds(is_true: bool, table: &Table, otherwise: &str) -> Result<()> {
    let broken = || {
        Error::stopped(format!("{}: {otherwise}, so the merge was not committed", table.locate()))
            .hint("run `silt rebuild`; if no other program has written to the table, please report this")
    };
    is_true.then_some(()).ok_or_else(broken)
}
