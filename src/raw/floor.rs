//! Where a resync's copy goes: above every event and DDL statement that raw had before the copy was taken.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use rayon::prelude::*;

use super::source_table::{Names, database_of};
use super::{RawState, schema_of, timeline};
use crate::change::columns::{CHANGED_AT, POSITION, SOURCE_TABLE};
use crate::change::position::{self, Phase, Position, Step};
use crate::config::Origins;
use crate::lake::{DataFile, Fragment, Table};
use crate::{Error, Result};

/// Positions, each with the time of an event there.
type Highest = BTreeMap<String, (String, i64)>;

#[derive(Clone, PartialEq)]
pub struct Floor {
    pub taken_at: i64,
    /// In the current table.
    pub rows: u64,
    /// By shard.
    highest: Highest,
}

impl Floor {
    pub fn of(raw: &Table, origins: Origins, rows: u64) -> Result<Self> {
        let (taken_at, sources) = (raw.lake().now_micros(), RawState::of(raw)?.sources);
        let names: Vec<&String> = sources.named.keys().filter(|_| origins == Origins::Partitions).collect();
        if let Some([one, other]) = names.windows(2).find(|pair| database_of(pair[0]) != database_of(pair[1])) {
            return Err(Error::stopped(format!(
                "`{one}` and `{other}` may be in different logs, so a copy of both has no one position"
            ))
            .hint(format!("add `{SOURCE_TABLE}` to `key`, and run `silt rebuild` first")));
        }
        let mut highest = highest_events(raw, origins == Origins::Shards)?;
        for (name, table) in sources.iter() {
            if let Some(statement) = table.columns.statements().last() {
                raise(&mut highest, origins.shard(name), &statement.at.position, taken_at);
            }
        }
        Ok(Self { taken_at, rows, highest })
    }

    /// The position and the `_snapshot` of the copy's events in a shard.
    pub fn place(&self, shard: &str) -> (String, String) {
        let start = (Position::default().begin(Phase::Export).finish(Step::Snapshot).to_owned(), 0);
        let (highest, event_time) = self.highest.get(shard).into_iter().fold(&start, Ord::max);
        let position = position::of_resync(highest, self.taken_at);
        let said = timeline::row_of_resync(&position, *event_time);
        (position, said)
    }
}

/// The highest position in raw: of each source table, or else of all under "".
pub fn highest_events(raw: &Table, by_source_table: bool) -> Result<Highest> {
    let files = raw.files();
    let at_least = files.iter().filter_map(|file| file.stats().min(POSITION)?.as_str()).max().unwrap_or_default();
    let may_be_highest = |file: &DataFile| by_source_table || file.stats().may_have_text_from(POSITION, at_least);
    let schema = schema_of(&[POSITION, CHANGED_AT, SOURCE_TABLE][..2 + usize::from(by_source_table)]);
    let highest_in = |fragment: &Fragment| {
        let (events, mut highest) = (fragment.read(&schema)?, Highest::new());
        let (names, times) = (Names::of(&events), events.column(1).as_primitive::<TimestampMicrosecondType>().values());
        for (row, position) in events.column(0).as_string::<i32>().iter().enumerate() {
            raise(&mut highest, names.get(row), position.unwrap_or_default(), times[row]);
        }
        Ok(highest)
    };
    raw.fragments(&raw.files_where(may_be_highest))?.par_iter().map(highest_in).try_reduce(
        Highest::new,
        |mut all, more| {
            more.iter().for_each(|(name, (position, time))| raise(&mut all, name, position, *time));
            Ok(all)
        },
    )
}

fn raise(highest: &mut Highest, name: &str, position: &str, time: i64) {
    match highest.get_mut(name) {
        Some(own) if (own.0.as_str(), own.1) >= (position, time) => {}
        Some(own) => {
            position.clone_into(&mut own.0);
            own.1 = time;
        }
        None => drop(highest.insert(name.to_owned(), (position.to_owned(), time))),
    }
}
