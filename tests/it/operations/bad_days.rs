//! Everyday mishaps: their cost must follow the mishap, and none may go unnoticed.

use std::net::TcpListener;

use super::{files_under, status};
use crate::support::Sandbox;

const ROWS: &str = "format = 'rows'\nop = 'op'\nposition = 'lsn'\ntime = 'at'";

/// Syncs one update for each position and key.
fn sync(sandbox: &Sandbox, file: &str, events: impl Iterator<Item = (u64, u64)>) {
    let lines: String =
        events.map(|(lsn, id)| format!("u,{lsn},{},{id},v{}\n", 1_767_225_600 + lsn, lsn * 7919)).collect();
    sandbox.write(&format!("inbox/{file}.csv"), format!("op,lsn,at,id,v\n{lines}"));
    sandbox.run(&["sync"]);
}

#[test]
fn a_late_event_replaces_only_the_versions_around_it_and_a_rewind_none() {
    let sandbox = Sandbox::new(ROWS, "key = 'id'\nhistory = true");
    sync(&sandbox, "all", (0..500).filter(|lsn| *lsn != 100).map(|lsn| (lsn, 1)));
    sync(&sandbox, "late", [(100, 1)].into_iter());
    assert_eq!(status(&sandbox)["dead_rows"], 2);
    sync(&sandbox, "again", (0..300).map(|lsn| (lsn, 1)));
    assert_eq!(status(&sandbox)["dead_rows"], 2);
    assert_eq!(sandbox.sql("SELECT count(*) FROM history.orders"), ["500"]);
    sandbox.run(&["verify"]);
}

#[test]
fn a_file_is_rewritten_once_its_vectors_cost_more_than_that() {
    let sandbox = Sandbox::new(ROWS, "key = 'id'");
    sync(&sandbox, "load", (0..30_000).map(|id| (id, id)));
    sync(&sandbox, "third", (0..10_000).map(|n| (30_000 + n, 3 * n)));
    for n in 0..14 {
        sync(&sandbox, &format!("drip-{n}"), [(40_000 + n, 3 * n + 1)].into_iter());
    }
    assert!(status(&sandbox)["dead_rows"].as_u64() < Some(14));
    assert_eq!(sandbox.sql("SELECT count(*), count(DISTINCT id) FROM orders"), ["30000,30000"]);
}

#[test]
fn a_run_that_is_killed_shows_in_the_status_until_a_later_one_succeeds() {
    let (sandbox, server) = (Sandbox::new(ROWS, "key = 'id'"), TcpListener::bind("127.0.0.1:0").unwrap());
    sync(&sandbox, "1", [(1, 1)].into_iter());
    let config = std::fs::read_to_string(sandbox.path("silt.toml")).unwrap();
    let silent = format!("url = 'postgres://silt@{}/shop'\ntable = 'orders'", server.local_addr().unwrap());
    sandbox.write("silent.toml", config.replace("path = 'inbox'", &silent));
    let mut run = sandbox.command(&["-c", "silent.toml", "sync"]).spawn().unwrap();
    let _connection = server.accept().unwrap();
    assert_eq!(status(&sandbox)["state"], "ok");
    run.kill().unwrap();
    run.wait().unwrap();
    let report = String::from_utf8(sandbox.run_with_input(&["status", "--max-age", "1h"], b"", 1).stdout).unwrap();
    assert!(report.contains("ended without recording why"), "{report}");
    sandbox.run(&["sync"]);
    assert_eq!(status(&sandbox)["state"], "ok");
}

#[test]
fn old_files_are_freed_even_where_nothing_can_be_committed() {
    let sandbox = Sandbox::new(ROWS, "key = 'id'");
    (1..=3).for_each(|lsn| sync(&sandbox, &lsn.to_string(), [(lsn, 1)].into_iter()));
    let folder = sandbox.path("warehouse/current/orders");
    // A folder in the next commit's place makes that fail, as a full disk does.
    std::fs::create_dir(folder.join(format!("_delta_log/{:020}.json", 3))).unwrap();
    sandbox.run_with_input(&["maintain", "--retain", "0s"], b"", 1);
    assert_eq!(
        files_under(&folder).iter().filter(|path| path.extension().is_some_and(|own| own == "parquet")).count(),
        1
    );
    assert_eq!(sandbox.sql("SELECT lsn FROM orders"), ["3"]);
}

#[test]
fn a_join_that_outgrows_the_memory_spills() {
    let sandbox = Sandbox::new(ROWS, "key = 'id'");
    let config = std::fs::read_to_string(sandbox.path("silt.toml")).unwrap();
    sandbox.write("silt.toml", format!("memory = '128MiB'\n{config}"));
    let side = "(SELECT value AS id, repeat(CAST(value AS VARCHAR), 40) AS wide FROM range(400000))";
    let query = format!("SELECT count(*) FROM {side} a JOIN {side} b ON a.id = b.id AND a.wide = b.wide");
    assert_eq!(
        sandbox.sql(&format!("SET datafusion.execution.target_partitions = 1; {query}")).last().unwrap(),
        "400000"
    );
    sandbox.fails(&["sql", &format!("SELECT max(a.wide || b.wide) FROM {side} a, {side} b")], 1, &["raise `memory`"]);
}

#[test]
fn a_sort_on_many_cores_has_room_to_start() {
    let sandbox = Sandbox::new(ROWS, "key = 'id'");
    let ranks = "SELECT row_number() OVER (PARTITION BY value % 1000 ORDER BY value) AS rank FROM range(1000000)";
    let query = format!("SET datafusion.execution.target_partitions = 64; SELECT max(rank) FROM ({ranks})");
    assert_eq!(sandbox.sql(&query).last().unwrap(), "1000");
}
