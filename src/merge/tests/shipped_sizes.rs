//! The same model against a built `silt`, in which the sizes are the shipped ones. Each key is there thousands of
//! times over, so that runs are still large enough to be sliced, indexed and adopted.

use std::process::Command;

use super::model::{self, Change, Rules, Tables};
use super::scenario::Scenario;
use super::through_storage::{config, record, stored_where};
use crate::change::Op;
use crate::lake::{Lake, Layer, store};

const COPIES: i64 = 3000;

#[test]
#[ignore = "needs a release build: SILT=target/release/silt"]
fn the_tables_equal_a_plain_replay_at_the_shipped_sizes() {
    let silt = std::path::absolute(std::env::var("SILT").unwrap()).unwrap();
    for seed in super::seeds(6) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let rules = Rules { is_flat: false, ..Scenario::new(random).rules };
        let (delivered, folder) = (Scenario::under(rules, random).delivered, tempfile::tempdir().unwrap());
        let settings = format!("warehouse = 'warehouse'\n{}", config(rules, "deletion-vectors", "1GiB", true));
        std::fs::write(folder.path().join("silt.toml"), settings).unwrap();
        std::fs::create_dir(folder.path().join("inbox")).unwrap();
        let text_keys = random.bool();
        for (number, run) in delivered.chunks(random.usize(20..60)).enumerate() {
            let lines: String =
                run.iter().flat_map(copies).map(|own| format!("{}\n", record(&own, rules, text_keys))).collect();
            std::fs::write(folder.path().join(format!("inbox/{number}.jsonl")), lines).unwrap();
            assert!(
                Command::new(&silt).arg("sync").current_dir(folder.path()).status().unwrap().success(),
                "seed {seed}"
            );
        }
        let lake = Lake::new(store::connect("warehouse", folder.path(), &Default::default()).unwrap());
        let expected = model::replay(&delivered, rules);
        let rows =
            [Layer::Current, Layer::History].map(|layer| lake.open(layer, "orders").unwrap().live_rows().unwrap());
        assert_eq!(rows, [expected.current.len(), expected.history.len()].map(|rows| rows as u64 * COPIES as u64));
        let copy = random.i64(0..COPIES);
        let Tables { mut current, mut history } = stored_where(&lake, None, |key| key % COPIES == copy);
        current.iter_mut().for_each(|row| row.0 /= COPIES);
        history.iter_mut().for_each(|row| row.0 /= COPIES);
        assert_eq!(Tables { current, history }, expected, "seed {seed}: {rules:?}");
    }
}

fn copies(change: &Change) -> impl Iterator<Item = Change> {
    let (last_commit, lsn, step) = change.place;
    (0..if change.op == Op::Truncate { 1 } else { COPIES }).map(move |copy| Change {
        key: change.key * COPIES + copy,
        place: (last_commit * COPIES, lsn * COPIES + copy, step),
        is_last_of_snapshot: change.is_last_of_snapshot && copy + 1 == COPIES,
        ..change.clone()
    })
}
