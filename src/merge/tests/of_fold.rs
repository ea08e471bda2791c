//! The fold alone, against the model.

use super::model::{self, Change, Tables};
use super::scenario::Scenario;
use crate::change::Op;
use crate::merge::fold::{self, Event, Log, Pass, Replay, RowId};
use crate::merge::repeats::{self, Identities};

struct InMemory {
    changes: Vec<(Change, String, Vec<bool>, Option<i64>)>,
}

impl Log for InMemory {
    fn keys(&self) -> usize {
        40
    }

    fn columns(&self) -> usize {
        2
    }

    fn event(&self, id: RowId) -> Event<'_> {
        let (change, position, unsent, lsn) = &self.changes[id as usize];
        Event {
            key: change.key as usize,
            op: change.op,
            position,
            time: change.time,
            lsn: *lsn,
            arrival: id.into(),
            unsent,
        }
    }

    fn value(&self, id: RowId, column: usize) -> Option<&[u8]> {
        self.changes[id as usize].0.values[column].as_ref()?.as_deref().map(str::as_bytes)
    }
}

#[test]
fn the_fold_equals_a_plain_replay() {
    for seed in super::seeds(2000) {
        let Scenario { rules, delivered } = Scenario::new(&mut fastrand::Rng::with_seed(seed));
        let applied = delivered.iter().filter(|change| change.op != Op::Truncate || rules.applies_truncates).cloned();
        let changes = applied.chain(model::end_of_snapshot(&delivered, rules)).map(|change| {
            let position = format!("{:05}.{:05}.{}", change.place.0, change.place.1, change.place.2);
            let unsent = Some([0, 1].map(|column| change.is_unsent(column, rules)).to_vec())
                .filter(|unsent| unsent.contains(&true));
            let lsn = change.lsn(rules).filter(|_| change.key >= 0);
            (change, position, unsent.unwrap_or_default(), lsn)
        });
        let log = InMemory { changes: changes.collect() };

        let mut order: Vec<RowId> = (0..log.changes.len() as RowId).collect();
        fold::sort(&log, &mut order);
        let (suspects, mut identities) = (repeats::suspects(&log, &order), Identities::default());
        suspects.iter().for_each(|&id| identities.step(&log, id));
        let repeats = identities.repeats(&suspects);
        order.retain(|id| !repeats.contains(id));
        let mut replay = Replay::new(&log, &order, &[], Some(if rules.tracks_big { &[0, 1] } else { &[0] }));
        order.iter().for_each(|&id| replay.step(&log, id));
        let folded = replay.finish();

        let row = |values| {
            [0, 1].map(|column| log.changes[folded.source(values, column)? as usize].0.values[column].clone()?)
        };
        let key = |version: fold::Version| log.event(version.opened_by).key as i64;
        let mut tables = Tables::default();
        for (state, version) in folded.states.iter().filter_map(|state| Some((state, state.version?))) {
            let present = (key(version), row(version.values), log.event(state.stamp.unwrap()).time, !state.is_live);
            tables.current.extend((state.is_live || rules.soft_deletes).then_some(present));
            tables.history.extend(state.is_live.then(|| (key(version), version.from, None, row(version.values))));
        }
        let closed = folded
            .closed
            .iter()
            .map(|closed| (key(closed.version), closed.version.from, Some(closed.to), row(closed.version.values)));
        tables.history.extend(closed);
        assert_eq!(tables.sorted(), model::replay(&delivered, rules), "seed {seed}: {rules:?}");
    }
}
