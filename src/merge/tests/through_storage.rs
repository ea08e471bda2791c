//! Files in, tables out, against the model after every run. In these tests the sizes at which the
//! engine slices, indexes and adopts files are tiny, so that short logs reach every path.

use std::time::Duration;

use arrow::array::{Array, RecordBatch};
use serde_json::{Value, json};

use super::model::{self, Change, Rules, Tables};
use super::scenario::Scenario;
use crate::Project;
use crate::change::{Op, time, types};
use crate::lake::{self, Lake, Layer, Urgency, store};
use crate::merge::{Job, Mode};
use crate::raw::ROLES;

#[test]
fn the_tables_equal_a_plain_replay_after_every_run() {
    super::seeds(40).for_each(|seed| check(seed, "warehouse", "", |project| project));
}

#[cfg(feature = "cluster")]
#[test]
fn so_they_do_when_folded_in_shares_by_tasks_that_may_run_twice() {
    use crate::cluster::tests::in_process;
    super::seeds(16)
        .for_each(|seed| check(seed, "warehouse", "cluster_from_rows = 0", |project| in_process(project, seed)));
}

#[cfg(feature = "cluster")]
#[test]
#[ignore = "needs a cluster and a bucket: .ci/cluster"]
fn so_they_do_on_a_real_cluster() {
    let [cluster, bucket] = ["SILT_TEST_CLUSTER", "SILT_TEST_S3"].map(|name| std::env::var(name).unwrap());
    let settings = format!("cluster = '{cluster}'\ncluster_from_rows = 0");
    super::seeds(8)
        .for_each(|seed| check(seed, &format!("{bucket}/{}", uuid::Uuid::new_v4()), &settings, |project| project));
}

/// `settings` are more lines for the top of the config.
fn check(seed: u64, warehouse: &str, settings: &str, prepare: impl Fn(Project) -> Project) {
    let random = &mut fastrand::Rng::with_seed(seed);
    let Scenario { rules, delivered } = Scenario::new(random);
    let folder = tempfile::tempdir().unwrap();
    let (write, memory) =
        (["deletion-vectors", "copy-on-write"][usize::from(random.u8(..4) == 0)], ["16MiB", "1GiB"][random.usize(..2)]);
    let (text_keys, history_from) =
        (random.bool(), if random.u8(..5) == 0 { random.usize(..delivered.len()) } else { 0 });
    let open = |history: bool| {
        let config = format!("warehouse = '{warehouse}'\n{settings}\n{}", config(rules, write, memory, history));
        std::fs::write(folder.path().join("silt.toml"), config).unwrap();
        prepare(Project::open(folder.path().join("silt.toml")).unwrap())
    };
    let lake = Lake::new(store::connect(warehouse, folder.path(), &Default::default()).unwrap()).with_roles(ROLES);
    let passes = |report: crate::Report| {
        report.into_result().map(drop).unwrap_or_else(|error| panic!("seed {seed}: {rules:?}: {error}"))
    };
    std::fs::create_dir(folder.path().join("inbox")).unwrap();

    let (mut done, longest_run) = (0, random.usize(8..120));
    while done < delivered.len() {
        let run = &delivered[done..delivered.len().min(done + random.usize(1..longest_run))];
        let lines: String = run.iter().map(|change| format!("{}\n", record(change, rules, text_keys))).collect();
        std::fs::write(folder.path().join(format!("inbox/{done}.jsonl")), lines).unwrap();
        done += run.len();
        let (history, project) = (done > history_from, open(done > history_from));
        match random.u8(..12) {
            0 | 1 if done < delivered.len() => {
                passes(project.ingest());
                continue;
            }
            2 => [project.ingest(), project.maintain(Duration::ZERO), project.merge()].map(passes).len(),
            3 => [project.sync(), project.rebuild()].map(passes).len(),
            4 | 5 if history => [overtake_long_jobs(&project, &lake, random.bool())].map(passes).len(),
            _ => [project.sync()].map(passes).len(),
        };
        let expected = model::replay(&delivered[..done], rules);
        let expected = Tables { history: if history { expected.history } else { Vec::new() }, ..expected };
        assert_eq!(stored(&lake), expected, "seed {seed}, after {done} events: {rules:?}");
    }
    if seed.is_multiple_of(4) {
        passes(open(true).verify());
    }
}

/// Starts a rebuild or a compaction of each table, and lets a sync commit first.
fn overtake_long_jobs(project: &Project, lake: &Lake, rebuilds: bool) -> crate::Report {
    let [raw, current, history] =
        [Layer::Raw, Layer::Current, Layer::History].map(|layer| lake.open(layer, "orders").unwrap());
    let (report, table) = (project.sync(), &project.config().tables["orders"]);
    for (layer, mut stale) in [(Layer::Current, current), (Layer::History, history)] {
        let source = project.config().source_of(table);
        let job = Job {
            table,
            source,
            layer,
            mode: Mode::Rebuild,
            memory_bytes: 1 << 24,
            show_progress: false,
            spread: None,
        };
        let ended =
            if rebuilds { job.run(&raw, &mut stale).map(drop) } else { stale.compact(&[], Urgency::Now).map(drop) };
        // One that cannot catch up, as after a late truncate, is left for another attempt.
        assert!(ended.as_ref().err().is_none_or(lake::is_lost_race), "{ended:?}");
    }
    report
}

pub fn config(rules: Rules, write: &str, memory: &str, history: bool) -> String {
    let either = |flag: bool, yes: &'static str, no: &'static str| if flag { yes } else { no };
    format!(
        "memory = '{memory}'\n[sources.shop]\npath = 'inbox'\n{}\n[tables.orders]\nsource = 'shop'\n\
         key = ['id']\nhistory = {history}\nwrite = '{write}'\nnull_keeps = {}\ndeletes = '{}'\ntruncates = '{}'\nsnapshots = '{}'\n{}",
        either(rules.is_flat, "format = 'rows'\nop = 'op'\nposition = ['lsn']\ntime = 'at'", "format = 'debezium'"),
        if rules.null_keeps { "['v', 'big']" } else { "false" },
        either(rules.soft_deletes, "soft", "hard"),
        either(rules.applies_truncates, "apply", "ignore"),
        either(rules.snapshots_are_complete, "complete", "partial"),
        either(rules.tracks_big, "", "track = ['v']"),
    )
}

pub fn record(change: &Change, rules: Rules, text_keys: bool) -> Value {
    let [v, big] = change.values.clone().map(|value| value.unwrap_or(Some("__debezium_unavailable_value".to_owned())));
    let id = if text_keys { json!(change.key.to_string()) } else { json!(change.key) };
    let (op, (last_commit, lsn, _)) = (change.op.letter(), change.place);
    if rules.is_flat {
        return json!({ "op": op, "lsn": lsn, "at": change.time, "id": id, "v": v, "big": big });
    }
    let source = match change.op {
        Op::Read => {
            json!({ "lsn": last_commit, "snapshot": if change.is_last_of_snapshot { "last" } else { "true" }, "ts_ms": change.time * 1000 })
        }
        _ => json!({ "lsn": lsn, "sequence": format!("[\"{last_commit}\",\"{lsn}\"]"), "ts_ms": change.time * 1000 }),
    };
    json!({ "op": op, "source": source, if change.op == Op::Delete { "before" } else { "after" }: { "id": id, "v": v, "big": big } })
}

pub fn stored(lake: &Lake) -> Tables {
    stored_of(lake, None)
}

/// The rows that have this `_source_table`.
pub fn stored_of(lake: &Lake, source_table: Option<&str>) -> Tables {
    stored_where(lake, source_table, |_| true)
}

/// The same for some keys.
pub fn stored_where(lake: &Lake, source_table: Option<&str>, is_wanted: impl Fn(i64) -> bool + Copy) -> Tables {
    let rows = |layer| {
        let table = lake.open(layer, "orders").unwrap();
        let batches = table
            .fragments(&table.files())
            .unwrap()
            .into_iter()
            .map(move |fragment| fragment.read(table.schema()).unwrap());
        batches.flat_map(move |batch| {
            let keys = types::to_text(batch.column_by_name("id").unwrap()).unwrap();
            let rows = (0..batch.num_rows()).filter(move |&row| is_wanted(keys.value(row).parse().unwrap()));
            rows.map(move |row| batch.slice(row, 1))
        })
    };
    let text = |row: &RecordBatch, name: &str| {
        let column = types::to_text(row.column_by_name(name)?).unwrap();
        column.is_valid(0).then(|| column.value(0).to_owned())
    };
    let seconds =
        |row: &RecordBatch, name: &str| Some(time::parse(&text(row, name)?, time::UTC)?.micros / time::SECOND);
    let key = |row: &RecordBatch| text(row, "id").unwrap().parse().unwrap();
    let values = |row: &RecordBatch| [text(row, "v"), text(row, "big")];
    let is_deleted = |row: &RecordBatch| text(row, "_deleted").is_some_and(|flag| flag == "true");
    let rows = |layer| rows(layer).filter(|row| text(row, "_source_table").as_deref() == source_table);
    let current = rows(Layer::Current)
        .map(|row| (key(&row), values(&row), seconds(&row, "_changed_at").unwrap(), is_deleted(&row)));
    let history = rows(Layer::History)
        .map(|row| (key(&row), seconds(&row, "_valid_from").unwrap(), seconds(&row, "_valid_to"), values(&row)));
    Tables { current: current.collect(), history: history.collect() }.sorted()
}
