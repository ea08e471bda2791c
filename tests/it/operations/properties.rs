//! What users and other engines set on our tables: retention, rules, features and transactions.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::{files_under, orders};
use crate::support::{Sandbox, copy_folder, json_lines, project_file};

const FILES: &str = "delta.deletedFileRetentionDuration";
const LOG: &str = "delta.logRetentionDuration";
const DAY: Duration = Duration::from_secs(86_400);

/// The log of one layer of `orders`.
struct Log(PathBuf);

impl Log {
    fn of(sandbox: &Sandbox, layer: &str) -> Self {
        Self(sandbox.path(format!("warehouse/{layer}/orders/_delta_log")))
    }

    fn commits(&self) -> Vec<PathBuf> {
        let mut commits = files_under(&self.0);
        commits.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
        commits.sort();
        commits
    }

    fn last(&self, kind: &str) -> Value {
        let lines: String = self.commits().iter().map(|path| fs::read_to_string(path).unwrap()).collect();
        lines.lines().rev().find_map(|line| serde_json::from_str::<Value>(line).unwrap().get(kind).cloned()).unwrap()
    }

    /// Commits as another engine would.
    fn commit(&self, action: Value) {
        let last: u64 = self.commits().last().unwrap().file_stem().unwrap().to_str().unwrap().parse().unwrap();
        fs::write(self.0.join(format!("{:020}.json", last + 1)), json_lines(&[action])).unwrap();
    }

    fn set(&self, name: &str, value: &str) {
        let mut metadata = self.last("metaData");
        metadata["configuration"][name] = value.into();
        self.commit(json!({ "metaData": metadata }));
    }

    fn property(&self, name: &str) -> Value {
        self.last("metaData")["configuration"][name].take()
    }

    fn alter_first_column(&self, key: &str, value: Value) {
        let mut metadata = self.last("metaData");
        let mut schema: Value = serde_json::from_str(metadata["schemaString"].as_str().unwrap()).unwrap();
        schema["fields"][0][key] = value;
        metadata["schemaString"] = schema.to_string().into();
        self.commit(json!({ "metaData": metadata }));
    }

    /// Makes the table's files and removals this old.
    fn age(&self, days: u32) {
        let then = SystemTime::now() - DAY * days;
        for path in self.commits() {
            let text = fs::read_to_string(&path).unwrap();
            let mut actions: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            for time in actions.iter_mut().filter_map(|action| action.pointer_mut("/remove/deletionTimestamp")) {
                *time = (then.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis() as u64).into();
            }
            fs::write(path, json_lines(&actions)).unwrap();
        }
        for path in files_under(self.0.parent().unwrap()) {
            fs::File::options().write(true).open(path).unwrap().set_modified(then).unwrap();
        }
    }
}

#[test]
fn vacuum_keeps_files_as_long_as_the_table_says() {
    let cases = [
        ("interval 30 days", 10, &[][..], true),
        ("interval 30 days", 31, &[], false),
        ("interval 1 hours", 1, &[], false),
        ("a fortnight", 400, &[], true),
        ("interval 30 days", 10, &["--retain", "7d"], false),
        ("interval 1 hours", 1, &["--retain", "7d"], true),
    ];
    for (retention, days, flags, stays) in cases {
        let sandbox = Sandbox::debezium("write = 'copy-on-write'");
        sandbox.play("c(1,a)@1");
        let log = Log::of(&sandbox, "current");
        let first = log.0.with_file_name(log.last("add")["path"].as_str().unwrap());
        sandbox.play("u(1,b)@2");
        log.set(FILES, retention);
        log.age(days);
        // The second run has only a checkpoint's tombstones to go by.
        (0..2).for_each(|_| drop(sandbox.run(&[&["maintain"], flags].concat())));
        assert_eq!(first.exists(), stays, "{retention} after {days} days, with {flags:?}");
    }
}

#[test]
fn the_log_is_kept_as_long_as_the_table_says() {
    let cases = [
        (LOG, "interval 90 days", 40, true),
        (LOG, "interval 2 days", 3, false),
        (LOG, "2 moons", 400, true),
        ("delta.enableExpiredLogCleanup", "false", 400, true),
        ("delta.enableExpiredLogCleanup", "true", 40, false),
    ];
    for (name, value, days, stays) in cases {
        let sandbox = Sandbox::debezium("");
        sandbox.play("c(1,a)@1 | c(2,a)@2");
        let log = Log::of(&sandbox, "raw");
        let first = log.commits().remove(0);
        log.set(name, value);
        sandbox.run(&["maintain"]);
        log.age(days);
        sandbox.run(&["maintain"]);
        assert_eq!(first.exists(), stays, "{name} = {value} after {days} days");
        sandbox.play("u(1,b)@3");
        assert_eq!(orders(&sandbox), ["1,b,", "2,a,"]);
    }
}

#[test]
fn retain_files_reaches_every_layer_even_with_no_new_input() {
    let sandbox = Sandbox::debezium("history = true\nretain_files = '36h'");
    let retentions = || ["raw", "current", "history"].map(|layer| Log::of(&sandbox, layer).property(FILES));
    sandbox.play("c(1,a)@1");
    assert_eq!(retentions(), ["interval 36 hours"; 3]);
    sandbox.configure("format = 'debezium'", "key = ['id']\nhistory = true\nretain_files = '90d'");
    sandbox.run(&["sync"]);
    assert_eq!(retentions(), ["interval 90 days"; 3]);
    let commits = Log::of(&sandbox, "raw").commits();
    sandbox.run(&["sync"]);
    assert_eq!(Log::of(&sandbox, "raw").commits(), commits);
}

#[test]
fn properties_comments_and_features_outlive_a_new_column_and_a_rebuild() {
    let sandbox = Sandbox::new("format = 'rows'", "key = ['id']\nwrite = 'copy-on-write'");
    sandbox.write("inbox/1.csv", "id,v\n1,a\n");
    sandbox.run(&["sync"]);
    let logs = ["raw", "current"].map(|layer| Log::of(&sandbox, layer));
    for log in &logs {
        log.set("owner", "finance");
        log.alter_first_column("metadata", json!({ "comment": "from the till" }));
        log.commit(json!({ "protocol": { "minReaderVersion": 1, "minWriterVersion": 3 } }));
    }
    sandbox.write("inbox/2.csv", "id,v,at\n2,b,2026-01-01 10:00:00\n");
    sandbox.run(&["sync"]);
    for write in ["deletion-vectors", "copy-on-write"] {
        sandbox.configure("format = 'rows'", &format!("key = ['id']\nwrite = '{write}'"));
        sandbox.run(&["rebuild"]);
    }
    for log in &logs {
        assert_eq!(log.property("owner"), "finance");
        assert!(log.last("metaData")["schemaString"].as_str().unwrap().contains("from the till"));
    }
    let features = ["appendOnly", "invariants", "checkConstraints", "timestampNtz", "deletionVectors"];
    assert_eq!(logs[1].last("protocol")["writerFeatures"], json!(features));
    assert_eq!(sandbox.read_with_deltalake("current/orders", "SELECT id FROM t ORDER BY id"), ["1", "2"]);
}

#[test]
fn a_rule_that_we_would_break_stops_the_table() {
    type Change = fn(&Log);
    let cases: [(&str, Change); 7] = [
        ("delta.appendOnly", |log| log.set("delta.appendOnly", "TRUE")),
        ("delta.enableChangeDataFeed", |log| log.set("delta.enableChangeDataFeed", "true")),
        ("delta.constraints.positive", |log| log.set("delta.constraints.positive", "id > 0")),
        ("NOT NULL on `id`", |log| log.alter_first_column("nullable", false.into())),
        ("an invariant on `id`", |log| log.alter_first_column("metadata", json!({ "delta.invariants": "{}" }))),
        ("GENERATED ALWAYS", |log| log.alter_first_column("metadata", json!({ "delta.generationExpression": "1" }))),
        ("rowTracking", |log| {
            let mut protocol = log.last("protocol");
            protocol["writerFeatures"].as_array_mut().unwrap().push("rowTracking".into());
            log.commit(json!({ "protocol": protocol }));
        }),
    ];
    for (named, add_rule) in cases {
        let sandbox = Sandbox::debezium("");
        sandbox.play("c(1,a)@1");
        add_rule(&Log::of(&sandbox, "current"));
        sandbox.deliver(&crate::support::events("u(1,b)@2"));
        sandbox.fails(&["sync"], 1, &[named]);
        sandbox.fails(&["maintain"], 1, &[named]);
        assert_eq!(orders(&sandbox), ["1,a,"]);
    }
}

#[test]
fn transactions_keep_their_times_in_checkpoints() {
    let sandbox = Sandbox::debezium("");
    sandbox.play("c(1,a)@1");
    let log = Log::of(&sandbox, "raw");
    assert!(log.last("txn")["lastUpdated"].is_i64());
    log.commit(json!({ "txn": { "appId": "theirs", "version": 3, "lastUpdated": 12345 } }));
    sandbox.run(&["maintain"]);
    sandbox.play("c(2,a)@2");
    sandbox.run(&["maintain"]);
    let checkpoint = fs::File::open(log.commits().pop().unwrap().with_extension("checkpoint.parquet")).unwrap();
    let mut rows = arrow::json::ArrayWriter::new(Vec::new());
    for batch in parquet::arrow::arrow_reader::ParquetRecordBatchReader::try_new(checkpoint, 1024).unwrap() {
        rows.write(&batch.unwrap()).unwrap();
    }
    rows.finish().unwrap();
    let rows: Vec<Value> = serde_json::from_slice(&rows.into_inner()).unwrap();
    let time_of =
        |name: &str| rows.iter().find(|row| row["txn"]["appId"] == name).unwrap()["txn"]["lastUpdated"].as_i64();
    assert_eq!(time_of("theirs"), Some(12345));
    assert!(time_of("silt.arrivals") > Some(12345));
}

#[test]
fn a_table_of_format_version_one_becomes_version_two_with_our_first_commit() {
    let sandbox = Sandbox::debezium("");
    copy_folder(&project_file("tests/frozen/v1"), &sandbox.path("warehouse"));
    let log = Log::of(&sandbox, "current");
    sandbox.sql("SELECT * FROM orders");
    assert_eq!(log.property("silt.formatVersion"), "1");
    sandbox.run(&["maintain", "--retain", "0s"]);
    assert_eq!(log.property("silt.formatVersion"), "2");
}

#[test]
fn a_replaced_ledger_segment_stays_as_long_as_data_files_do() {
    for (retention, segments) in [("30d", 2), ("1ms", 1)] {
        let sandbox = Sandbox::debezium(&format!("retain_files = '{retention}'"));
        let sync_many_files = |story| {
            (0..40).for_each(|_| sandbox.deliver(&[]));
            sandbox.play(story);
        };
        sync_many_files("c(1,a)@1");
        sync_many_files("c(2,a)@2");
        // The first daily look finds a segment unused, and the next comes ten days later.
        let edit = |name: &str, change: &dyn Fn(&mut Value)| {
            let path = format!("warehouse/_silt/sources/shop/{name}.json");
            let mut json: Value = serde_json::from_slice(&std::fs::read(sandbox.path(&path)).unwrap()).unwrap();
            change(&mut json);
            sandbox.write(&path, json.to_string());
        };
        let tidy = || {
            edit("manifest", &|manifest| manifest["tidiedMs"] = 0.into());
            sandbox.run(&["sync"]);
        };
        tidy();
        edit("unused", &|unused| {
            let times = unused.as_object_mut().unwrap().values_mut();
            times.for_each(|since| *since = (since.as_i64().unwrap() - 10 * 86_400_000).into());
        });
        tidy();
        assert_eq!(files_under(&sandbox.path("warehouse/_silt/sources/shop/ledger")).len(), segments, "{retention}");
        sandbox.play("c(3,a)@3");
        assert_eq!(sandbox.sql("SELECT count(*) FROM raw.orders"), ["3"]);
    }
}
