use super::{files_under, status};
use crate::support::{Sandbox, events};

#[test]
fn status_counts_rows_pending_events_and_dead_rows() {
    let sandbox = Sandbox::debezium("");
    assert_eq!(status(&sandbox)["rows"], 0);
    sandbox.play("c(1,a)@1 c(2,a)@2 c(3,a)@3 | u(1,b)@4");
    sandbox.deliver(&events("d(2)@5 d(3)@6"));
    sandbox.run(&["ingest"]);
    let status = status(&sandbox);
    assert_eq!([&status["rows"], &status["pending"], &status["dead_rows"]], [3, 2, 1]);
    assert_eq!([&status["state"], &status["newest_change"]], ["ok", "2026-01-01T00:00:04Z"]);
}

#[test]
fn max_age_judges_the_last_good_sync_and_not_the_last_change() {
    let sandbox = Sandbox::debezium("");
    let is_stale =
        |age| sandbox.run_with_input(&["status", "--max-age", age], b"", 1).stdout.starts_with(b"orders: stale");
    assert!(is_stale("500years"));
    sandbox.deliver(&events("c(1,a)@1"));
    sandbox.run(&["ingest"]);
    assert!(is_stale("500years"));
    sandbox.run(&["merge"]);
    sandbox.run(&["status", "--max-age", "15m"]);
    assert!(is_stale("0s"));
}

#[test]
fn a_failed_table_is_stopped_until_its_step_succeeds() {
    let sandbox = Sandbox::debezium("");
    sandbox.play("c(1,a)@1");
    sandbox.write("inbox/bad.jsonl", "nonsense\n");
    sandbox.fails(&["ingest"], 1, &["bad.jsonl:1"]);
    sandbox.run(&["merge"]);
    assert!(status(&sandbox)["error"]["message"].as_str().unwrap().contains("bad.jsonl:1"));
    sandbox.fails(&["status", "--max-age", "500years"], 1, &[]);
    sandbox.write("inbox/bad.jsonl", "");
    sandbox.run(&["sync"]);
    assert_eq!(status(&sandbox)["state"], "ok");
}

#[test]
fn a_changed_setting_shows_before_any_run_and_an_idle_run_writes_nothing() {
    let sandbox = Sandbox::debezium("");
    sandbox.play("c(1,a)@1");
    let before = files_under(&sandbox.path("warehouse"));
    sandbox.run(&["sync"]);
    assert_eq!(files_under(&sandbox.path("warehouse")), before);
    sandbox.configure("format = 'debezium'", "key = ['id']\ndeletes = 'soft'");
    assert_eq!(status(&sandbox)["state"], "stopped");
    sandbox.fails(&["sync"], 1, &["rebuild"]);
    sandbox.run(&["rebuild"]);
    assert_eq!(status(&sandbox)["state"], "ok");
}

#[test]
fn history_on_ingest_times_is_said() {
    let sandbox = Sandbox::new("format = 'rows'", "key = ['id']\nhistory = true");
    sandbox.write("inbox/a.csv", "id,v\n1,a\n");
    sandbox.run(&["sync"]);
    assert!(sandbox.run(&["status"]).contains("history rests on ingest times"));
}

#[test]
fn a_live_source_shows_its_lag() {
    let sandbox = Sandbox::debezium("");
    let source = "format = 'audit'\nurl = 'sqlite://shop.db'\ntable = 'audit'";
    sandbox.write(
        "silt.toml",
        format!("warehouse = 'w'\n[sources.shop]\n{source}\n[tables.orders]\nsource = 'shop'\nkey = 'id'"),
    );
    assert!(status(&sandbox)["notes"].to_string().contains("lag is unknown"));
    let setup =
        "CREATE TABLE audit (id INTEGER PRIMARY KEY, table_name TEXT, operation TEXT, changed_at TEXT, data TEXT);
        INSERT INTO audit VALUES (1, 'orders', 'insert', '2026-01-01T00:00:00Z', '{\"id\": 1}')";
    rusqlite::Connection::open(sandbox.path("shop.db")).unwrap().execute_batch(setup).unwrap();
    assert_eq!(status(&sandbox)["source_lag"], 1);
    sandbox.run(&["sync"]);
    assert_eq!(status(&sandbox)["source_lag"], 0);
}
