//! Seeded logs with every hard case at once, and a bad delivery of each.

use fastrand::Rng;

use super::model::{Change, Rules};
use crate::change::Op;

pub struct Scenario {
    pub rules: Rules,
    /// In the order of ingest.
    pub delivered: Vec<Change>,
}

impl Scenario {
    pub fn new(random: &mut Rng) -> Self {
        let rules = Rules {
            is_flat: random.u8(..4) == 0,
            soft_deletes: random.u8(..3) == 0,
            tracks_big: random.u8(..3) > 0,
            null_keeps: random.u8(..4) == 0,
            applies_truncates: random.u8(..5) > 0,
            snapshots_are_complete: random.u8(..4) > 0,
        };
        Self::under(rules, random)
    }

    pub fn under(rules: Rules, random: &mut Rng) -> Self {
        let mut writer = Writer {
            rules,
            keys: random.i64(1..40),
            has_partial_rows: !rules.is_flat && random.bool(),
            lsn: 0,
            log: Vec::new(),
        };
        if !rules.is_flat {
            writer.snapshot(random, 0);
        }
        writer.changes(random);
        if !rules.is_flat && random.u8(..3) == 0 {
            // Far enough on that no transaction before it can commit after it.
            writer.lsn += 10;
            writer.snapshot(random, writer.lsn);
            writer.changes(random);
        }
        let (log, mut delivered) = (writer.log, Vec::new());
        // From a little disorder, which leaves most keys on the quick path, to a full shuffle.
        let reach = [1.0, 4.0, 30.0, 1000.0][random.usize(..4)];
        for (index, change) in log.iter().enumerate() {
            delivered.push((index as f64 + random.f64() * reach, change.clone()));
            if random.u8(..6) == 0 {
                delivered.push((index as f64 + random.f64() * reach * 8.0, again(random, change, rules)));
            }
        }
        delivered.sort_by(|a, b| a.0.total_cmp(&b.0));
        Self { rules, delivered: delivered.into_iter().map(|(_, change)| change).collect() }
    }
}

/// PostgreSQL can replay a change under another last commit.
fn again(random: &mut Rng, change: &Change, rules: Rules) -> Change {
    let moves = change.lsn(rules).is_some() && random.u8(..3) == 0;
    let last_commit = if moves { (change.place.0 + random.i64(-3..4)).max(1) } else { change.place.0 };
    Change { place: (last_commit, change.place.1, change.place.2), ..change.clone() }
}

struct Writer {
    rules: Rules,
    keys: i64,
    has_partial_rows: bool,
    lsn: i64,
    log: Vec<Change>,
}

impl Writer {
    fn change(&self, random: &mut Rng, op: Op, key: i64, place: (i64, i64)) -> Change {
        let mut value = |choices: u8| match random.u8(..choices + 2) {
            _ if matches!(op, Op::Delete | Op::Truncate) => Some(None),
            0 if self.has_partial_rows && op != Op::Read => None,
            0 | 1 => Some(None),
            letter => Some(Some(char::from(b'a' + letter).to_string())),
        };
        let values = [value(2), value(4)];
        let step = match op {
            Op::Read => 0,
            Op::Delete if !self.rules.is_flat => 1,
            _ => 2,
        };
        // Now and then a clock runs backwards.
        let time = 100 + place.1 - if op != Op::Read && (place.1 * 7 + key) % 8 == 0 { key % 4 } else { 0 };
        Change {
            op,
            key: if op == Op::Truncate { 0 } else { key },
            values,
            place: (place.0, place.1, step),
            time,
            is_last_of_snapshot: false,
        }
    }

    fn snapshot(&mut self, random: &mut Rng, lsn: i64) {
        for key in 0..self.keys {
            if key + 1 == self.keys || random.u8(..4) > 0 {
                let row = self.change(random, Op::Read, key, (lsn, 0));
                self.log.push(Change { time: 100 + lsn, is_last_of_snapshot: key + 1 == self.keys, ..row });
            }
        }
        self.lsn += 10;
    }

    /// The log need not be one that a database could write, since no part of one need be either.
    fn changes(&mut self, random: &mut Rng) {
        let truncates = random.u8(..3) == 0;
        for _ in 0..random.usize(1..90) {
            self.lsn += if self.rules.is_flat { random.i64(0..2) } else { 1 };
            // Interleaved transactions commit in another order than they wrote in.
            let place = (if self.rules.is_flat { 1 } else { self.lsn + random.i64(-2..3) }, self.lsn);
            let ops: &[Op] = match random.u8(..40) {
                0 if truncates => &[Op::Truncate],
                0..5 if !self.rules.is_flat => &[Op::Delete, Op::Insert],
                0..11 => &[Op::Delete],
                11..18 => &[Op::Insert],
                _ => &[Op::Update],
            };
            for &op in ops {
                let key = random.i64(0..self.keys);
                self.log.push(self.change(random, op, key, place));
            }
        }
    }
}
