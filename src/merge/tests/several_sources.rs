//! Several source tables in one table, after every run.

use fastrand::Rng;
use serde_json::Value;

use super::model::{self, Change, Rules};
use super::scenario::Scenario;
use super::through_storage::{config, record, stored_of};
use crate::Project;
use crate::lake::{Lake, store};

const NAMES: [&str; 3] = ["a", "b", "c"];

/// The shards' logs use the same keys and the same positions, and each must come out as it would alone.
#[test]
fn each_shard_equals_a_plain_replay_of_its_own_log() {
    for seed in super::seeds(8) {
        let random = &mut Rng::with_seed(seed);
        let rules = Rules { is_flat: false, ..Scenario::new(random).rules };
        let mut logs = NAMES.map(|_| Scenario::under(rules, random).delivered.into_iter());
        let mut delivered = Vec::new();
        while logs.iter().any(|log| log.len() > 0) {
            let shard = random.usize(..NAMES.len());
            delivered.extend(logs[shard].by_ref().take(random.usize(1..12)).map(|change| (NAMES[shard], change)));
        }
        play(seed, rules, "['_source_table', 'id']", &delivered, |lake, so_far| {
            for name in NAMES {
                let own: Vec<Change> =
                    so_far.iter().filter(|(own, _)| *own == name).map(|(_, change)| change.clone()).collect();
                assert_eq!(
                    stored_of(lake, Some(name)),
                    model::replay(&own, rules),
                    "seed {seed}, shard {name}: {rules:?}"
                );
            }
        });
    }
}

/// Each event of one log is in any partition, so rows move all the time.
#[test]
fn partitions_equal_their_definition_in_sql() {
    for seed in super::seeds(6) {
        let random = &mut Rng::with_seed(seed);
        let rules = Rules { is_flat: false, ..Scenario::new(random).rules };
        let partition = |change: &Change| NAMES[Rng::with_seed((change.place.1 * 64 + change.key) as u64).usize(..2)];
        let log = Scenario::under(rules, random).delivered;
        let delivered: Vec<_> = log.into_iter().map(|change| (partition(&change), change)).collect();
        play(seed, rules, "['id']", &delivered, |_, _| {});
    }
}

fn play(seed: u64, rules: Rules, key: &str, delivered: &[(&str, Change)], check: impl Fn(&Lake, &[(&str, Change)])) {
    let (random, folder) = (&mut Rng::with_seed(seed), tempfile::tempdir().unwrap());
    let table = config(rules, "deletion-vectors", ["16MiB", "1GiB"][random.usize(..2)], true);
    let config =
        format!("warehouse = 'warehouse'\n{}", table.replace("key = ['id']", &format!("from = '*'\nkey = {key}")));
    std::fs::write(folder.path().join("silt.toml"), config).unwrap();
    std::fs::create_dir(folder.path().join("inbox")).unwrap();
    let project = Project::open(folder.path().join("silt.toml")).unwrap();
    let lake = Lake::new(store::connect("warehouse", folder.path(), &Default::default()).unwrap());
    let passes = |report: crate::Report| {
        report.into_result().map(drop).unwrap_or_else(|error| panic!("seed {seed}: {rules:?}: {error}"))
    };
    let line = |(name, change): &(&str, Change)| {
        let mut event = record(change, rules, false);
        event["source"]["table"] = Value::from(*name);
        // The model knows nothing of swapped keys, so no delete may have the image of an earlier row.
        event.get_mut("before").into_iter().for_each(|image| image["v"] = "gone".into());
        format!("{event}\n")
    };
    let (mut done, longest_run) = (0, random.usize(20..200));
    while done < delivered.len() {
        let run = &delivered[done..delivered.len().min(done + random.usize(1..longest_run))];
        std::fs::write(folder.path().join(format!("inbox/{done}.jsonl")), run.iter().map(line).collect::<String>())
            .unwrap();
        done += run.len();
        passes(project.sync());
        check(&lake, &delivered[..done]);
    }
    passes(project.verify());
    passes(project.rebuild());
    passes(project.verify());
}
