//! The contract's rules, written as plainly as they can be, for a table `(id, v, big)`.

use std::collections::BTreeMap;

use crate::change::Op;

pub type Value = Option<String>;
/// The last commit before it, its address in the log, and its step.
pub type Place = (i64, i64, u8);

#[derive(Clone, Debug)]
pub struct Change {
    pub op: Op,
    pub key: i64,
    /// `None` is not sent.
    pub values: [Option<Value>; 2],
    pub place: Place,
    pub time: i64,
    pub is_last_of_snapshot: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// Flat rows with shared positions, and not PostgreSQL's envelopes.
    pub is_flat: bool,
    pub soft_deletes: bool,
    pub tracks_big: bool,
    pub null_keeps: bool,
    pub applies_truncates: bool,
    pub snapshots_are_complete: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Tables {
    /// Key, values, time of change, and whether it is soft-deleted.
    pub current: Vec<(i64, [Value; 2], i64, bool)>,
    /// Key, from, to and values.
    pub history: Vec<(i64, i64, Option<i64>, [Value; 2])>,
}

impl Tables {
    pub fn sorted(mut self) -> Self {
        self.current.sort();
        self.history.sort();
        self
    }
}

impl Change {
    pub fn lsn(&self, rules: Rules) -> Option<i64> {
        (!rules.is_flat && self.op != Op::Read).then_some(self.place.1)
    }

    pub fn is_unsent(&self, column: usize, rules: Rules) -> bool {
        self.values[column].is_none()
            || (rules.null_keeps && self.op == Op::Update && self.values[column] == Some(None))
    }

    fn repeats(&self, other: &Self, rules: Rules) -> bool {
        let same_content = self.place == other.place && (self.op == Op::Truncate || self.values == other.values);
        (self.op, self.key) == (other.op, other.key)
            && self.lsn(rules).map_or(same_content, |lsn| Some(lsn) == other.lsn(rules))
    }
}

/// The cut that ends the second snapshot, once its last row or a change after it has come.
pub fn end_of_snapshot(delivered: &[Change], rules: Rules) -> Option<Change> {
    let row = delivered.iter().find(|change| !rules.is_flat && change.op == Op::Read && change.place.0 > 0)?;
    let ends = |change: &Change| match change.op {
        Op::Read => change.is_last_of_snapshot && change.place == row.place,
        _ => change.place > row.place,
    };
    let end = Change { op: Op::Truncate, key: -1, is_last_of_snapshot: true, ..row.clone() };
    (rules.snapshots_are_complete && delivered.iter().any(ends)).then_some(end)
}

#[derive(Clone, Default)]
struct Key {
    row: Option<[Value; 2]>,
    is_live: bool,
    written_at: Place,
    changed_at: i64,
    clock: i64,
    open_version: usize,
}

/// `delivered` is in the order of ingest.
pub fn replay(delivered: &[Change], rules: Rules) -> Tables {
    let mut log: Vec<Change> =
        delivered.iter().filter(|change| change.op != Op::Truncate || rules.applies_truncates).cloned().collect();
    log.extend(end_of_snapshot(delivered, rules));
    log.sort_by_key(|change| change.place);
    let (mut keys, mut tables) = (BTreeMap::<i64, Key>::new(), Tables::default());
    let mut handed_over = BTreeMap::new();
    for (index, change) in log.iter().enumerate() {
        if log[..index].iter().any(|earlier| change.repeats(earlier, rules)) {
            continue;
        }
        let delete = |key: &mut Key, tables: &mut Tables| {
            key.clock = key.clock.max(change.time);
            if std::mem::take(&mut key.is_live) {
                (tables.history[key.open_version].2, key.changed_at) = (Some(key.clock), change.time);
            }
        };
        if change.op == Op::Truncate {
            let is_cut =
                |key: &&mut Key| key.is_live && !(change.is_last_of_snapshot && key.written_at == change.place);
            keys.values_mut().filter(is_cut).for_each(|key| delete(key, &mut tables));
            continue;
        }
        let (key, stem) = (keys.entry(change.key).or_default(), (change.place.0, change.place.1));
        let old = key.row.clone().filter(|_| key.is_live);
        if change.op == Op::Delete {
            handed_over.insert(stem, old);
            delete(key, &mut tables);
            continue;
        }
        let is_partial = (0..2).any(|column| change.is_unsent(column, rules));
        let kept =
            if change.op == Op::Insert && is_partial { handed_over.remove(&stem).flatten() } else { old.clone() };
        let row = [0, 1].map(|column| match change.is_unsent(column, rules) {
            true => kept.as_ref().and_then(|kept| kept[column].clone()),
            false => change.values[column].clone().flatten(),
        });
        key.clock = key.clock.max(change.time);
        if old.is_some_and(|old| old[0] == row[0] && (old[1] == row[1] || !rules.tracks_big)) {
            tables.history[key.open_version].3 = row.clone();
        } else {
            delete(key, &mut tables);
            key.open_version = tables.history.len();
            tables.history.push((change.key, key.clock, None, row.clone()));
        }
        (key.row, key.is_live, key.written_at, key.changed_at) = (Some(row), true, change.place, change.time);
    }
    let shown = keys.into_iter().filter(|(_, key)| key.is_live || rules.soft_deletes);
    tables.current = shown.filter_map(|(id, key)| Some((id, key.row?, key.changed_at, !key.is_live))).collect();
    tables.sorted()
}
