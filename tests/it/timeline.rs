//! Failovers, later snapshots and swapped keys: where a position alone would give the wrong order.

use serde_json::{Value, json};

use crate::support::{START_MS, Sandbox, binlog, envelope, in_every_order};

const VERSIONS: &str = "SELECT id, v FROM history.orders ORDER BY id, _position";
const ROWS: &str = "SELECT id, v FROM orders ORDER BY id";

fn with_history() -> Sandbox {
    Sandbox::debezium("history = true\nsnapshots = 'complete'")
}

/// An update of key 1 by a server, which may be a GTID, at a file and an offset.
fn written(v: &str, second: i64, server: Value, file: u32, pos: u32) -> Value {
    let writer = if server.is_string() { "gtid" } else { "server_id" };
    let source = json!({ writer: server, "file": format!("binlog.{file:06}"), "pos": pos });
    binlog("u", second, json!({ "id": 1, "v": v }), source)
}

#[test]
fn a_failover_that_the_events_show_is_followed() {
    let gtid = |server: char, number: u32| json!(format!("{0}{0}{0}-0000:{number}", server));
    let stories = [
        // To another server and back, in other files and in files of one name.
        [
            written("a", 0, json!(1), 412, 900),
            written("b", 60, json!(2), 3, 157),
            written("c", 120, json!(1), 412, 950),
        ],
        [written("a", 0, json!(1), 4, 900), written("b", 60, json!(2), 9, 157), written("c", 120, json!(1), 4, 950)],
        [written("a", 0, json!(1), 7, 900), written("b", 1, json!(2), 7, 157), written("c", 2, json!(2), 7, 300)],
        // The server's id stays the same, and only the GTID tells.
        [
            written("a", 0, gtid('a', 800), 9, 900),
            written("b", 5, gtid('b', 1), 2, 157),
            written("c", 9, gtid('c', 1), 1, 4),
        ],
        // The last transaction of the old server is read from the new one's log, in the same second.
        [
            written("a", 0, gtid('a', 800), 9, 900),
            written("b", 0, gtid('a', 801), 2, 157),
            written("c", 9, gtid('b', 1), 2, 400),
        ],
    ];
    for story in stories {
        in_every_order(&story, with_history, |sandbox| assert_eq!(sandbox.sql(VERSIONS), ["1,a", "1,b", "1,c"]));
    }
}

#[test]
fn statements_and_snapshots_of_a_new_server_come_after_the_old_ones_changes() {
    let at = |file: u32, pos: u32| json!({ "server_id": file, "file": format!("binlog.{file:06}"), "pos": pos });
    let statement = |second: i64, pos: u32, sql: &str| json!({ "source": binlog("c", second, json!({}), at(3, pos))["source"], "databaseName": "shop", "ddl": sql });
    let old = binlog("c", 0, json!({ "id": 1 }), at(412, 900));
    let new = binlog("c", 70, json!({ "id": 2, "v": "sent" }), at(3, 300));
    let added = statement(60, 100, "ALTER TABLE orders ADD w VARCHAR(9) DEFAULT 'filled'");
    let story = [old, added, statement(65, 200, "ALTER TABLE orders RENAME COLUMN w TO v"), new.clone()];
    in_every_order(&story, with_history, |sandbox| assert_eq!(sandbox.sql(ROWS), ["1,filled", "2,sent"]));

    let mut copied = binlog("r", 60, json!({ "id": 3, "v": "copied" }), at(3, 100));
    copied["source"]["snapshot"] = "last".into();
    let story = [written("deleted unseen", 0, json!(1), 412, 900), copied, new];
    in_every_order(&story, with_history, |sandbox| assert_eq!(sandbox.sql(ROWS), ["2,sent", "3,copied"]));
}

#[test]
fn two_servers_that_write_to_one_log_are_no_failover() {
    let sandbox = with_history();
    sandbox.deliver(&[
        written("a", 10, json!(1), 7, 100),
        written("b", 5, json!(2), 7, 200),
        written("c", 12, json!(2), 7, 300),
    ]);
    sandbox.deliver(&[written("d", 11, json!(1), 7, 400)]);
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql(VERSIONS), ["1,a", "1,b", "1,c", "1,d"]);
}

#[test]
fn gtids_that_contradict_their_offsets_stop_the_table_until_epochs_says_when() {
    let sandbox = with_history();
    sandbox.deliver(&[written("a", 0, json!("aaa:800"), 7, 900), written("b", 60, json!("aaa:801"), 7, 157)]);
    sandbox.fails(&["sync"], 1, &["GTIDs", "epochs"]);
    sandbox.configure("format = 'debezium'\nepochs = ['2026-01-01T00:00:30Z']", "key = 'id'");
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql(ROWS), ["1,b"]);
}

#[test]
fn a_binlog_that_is_reset_stops_the_table_until_epochs_says_when() {
    let sandbox = with_history();
    sandbox.deliver(&[written("a", 0, json!(1), 412, 900), written("b", 60, json!(1), 1, 157)]);
    sandbox.fails(&["sync"], 1, &["first file", "epochs"]);
    sandbox.configure("format = 'debezium'\nepochs = ['2026-01-01T00:00:30Z']", "key = 'id'");
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql(ROWS), ["1,b"]);
}

fn snapshot_row(lsn: i64, id: i64, v: &str, mark: &str) -> Value {
    let mut row = envelope("r", lsn, json!({ "id": id, "v": v }));
    (row["source"]["snapshot"], row["source"]["sequence"]) = (mark.into(), format!("[null,\"{lsn}\"]").into());
    row
}

#[test]
fn a_second_snapshot_is_right_in_any_order() {
    // It was open during the second snapshot, so its own address is lower.
    let mut in_flight = envelope("u", 95, json!({ "id": 1, "v": "last" }));
    (in_flight["source"]["sequence"], in_flight["source"]["ts_ms"]) =
        ("[null,\"95\"]".into(), (START_MS + 101_000).into());
    let story = [
        snapshot_row(10, 1, "first", "true"),
        snapshot_row(10, 2, "deleted unseen", "last"),
        envelope("u", 20, json!({ "id": 1, "v": "changed" })),
        snapshot_row(100, 1, "second", "last"),
        in_flight,
    ];
    in_every_order(&story, with_history, |sandbox| {
        assert_eq!(sandbox.sql(VERSIONS), ["1,first", "1,changed", "1,second", "1,last", "2,deleted unseen"]);
        assert_eq!(sandbox.sql(ROWS), ["1,last"]);
    });
}

#[test]
fn a_snapshot_from_a_new_server_does_not_lose_to_the_old_ones_changes() {
    let sandbox = with_history();
    sandbox.play("c(1,old)@500");
    let mut row = snapshot_row(10, 1, "new", "last");
    row["source"]["ts_ms"] = (START_MS + 86_400_000).into();
    sandbox.deliver(&[row]);
    sandbox.fails(&["sync"], 1, &["snapshot", "epochs"]);
}

#[test]
fn snapshots_that_are_stamped_by_the_clock_are_told_apart() {
    let event = |op: &str, second: i64, id: i64, v: &str| {
        let is_row = op == "r";
        let source = json!({ "connector": "mongodb", "ts_ms": START_MS + 1000 * second, "ord": if is_row { -1 } else { 1 },
            "snapshot": is_row.to_string(), "db": "shop", "collection": "orders" });
        json!({ "op": op, "after": json!({ "_id": id, "v": v }).to_string(), "source": source })
    };
    let story = [
        event("r", 0, 2, "deleted unseen"),
        event("r", 3, 1, "first"),
        event("u", 1, 1, "changed"),
        event("r", 7200, 1, "second"),
        event("r", 7203, 3, "second"),
        event("u", 7202, 3, "last"),
    ];
    in_every_order(
        &story,
        || Sandbox::new("format = 'debezium'", "snapshots = 'complete'"),
        |sandbox| {
            assert_eq!(sandbox.sql("SELECT _id, v FROM orders ORDER BY _id"), ["1,second", "3,last"]);
        },
    );
}

#[test]
fn a_second_dms_load_outranks_the_changes_before_it_and_not_those_after() {
    let source = "format = 'dms'\ncolumns = ['id', 'v']";
    let sandbox = Sandbox::new(source, "key = 'id'");
    let write = |hour: u64, name: &str, text: &str| {
        sandbox.write(&format!("inbox/{name}.csv"), text);
        let file = std::fs::File::open(sandbox.path(format!("inbox/{name}.csv"))).unwrap();
        file.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(START_MS as u64 / 1000 + 3600 * hour))
            .unwrap();
    };
    write(0, "LOAD00000001", "1,a\n2,a\n3,a\n");
    write(1, "20260101-010000000", "U,1,b\n");
    sandbox.run(&["sync"]);
    write(2, "20260101-020000000", "U,1,c\n");
    write(3, "LOAD00000001", "1,reloaded\n3,reloaded\n");
    write(4, "20260101-040000000", "U,3,after\n");
    sandbox.fails(&["sync"], 1, &["snapshots"]);
    sandbox.configure(source, "key = 'id'\nsnapshots = 'complete'");
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql(ROWS), ["1,reloaded", "3,after"]);
}

#[test]
fn rows_that_swap_keys_both_survive_and_can_swap_back() {
    let moved = |commit: i64, lsn: i64, from: i64, to: i64, v: &str| {
        [envelope("d", lsn, json!({ "id": from, "v": v })), envelope("c", lsn, json!({ "id": to, "v": v }))].map(
            |mut half| {
                half["source"]["sequence"] = format!("[\"{commit}\",\"{lsn}\"]").into();
                half
            },
        )
    };
    // Equal rows that shift, with no image to tell them apart.
    let equal = [1, 2].map(|id| envelope("c", id, json!({ "id": id, "v": "a" })));
    let shift = [equal, moved(9, 10, 1, 2, "a"), moved(9, 11, 2, 3, "a")].concat();
    in_every_order(&shift, with_history, |sandbox| assert_eq!(sandbox.sql(ROWS), ["2,a", "3,a"]));
    // Here a truncate took the first of the two.
    let brief = [moved(9, 10, 1, 2, "a"), moved(9, 11, 2, 3, "a")].concat();
    let story = [&shift[1..2], &[envelope("t", 5, Value::Null)], &brief[1..3]].concat();
    in_every_order(&story, with_history, |sandbox| assert_eq!(sandbox.sql("SELECT count(*) FROM orders"), ["0"]));

    let start = [envelope("c", 1, json!({ "id": 1, "v": "a" })), envelope("c", 2, json!({ "id": 2, "v": "b" }))];
    let story =
        [start, moved(9, 10, 1, 2, "a"), moved(9, 11, 2, 1, "b"), moved(19, 20, 1, 2, "b"), moved(19, 21, 2, 1, "a")];
    in_every_order(
        &story[..3].concat(),
        || Sandbox::debezium(""),
        |sandbox| assert_eq!(sandbox.sql(ROWS), ["1,b", "2,a"]),
    );
    in_every_order(&story.concat(), with_history, |sandbox| {
        assert_eq!(sandbox.sql(ROWS), ["1,a", "2,b"]);
        assert_eq!(sandbox.sql(VERSIONS), ["1,a", "1,b", "1,a", "2,b", "2,a", "2,b"]);
    });
}

#[test]
fn rows_that_swap_keys_keep_the_large_values_that_only_their_old_images_have() {
    let columns = |row: Value| -> Vec<Value> {
        row.as_object().unwrap().iter().map(|(name, value)| json!({ "name": name, "value": value })).collect()
    };
    let change = |action: &str, new: Value, old: Value| json!({ "action": action, "table": "orders", "columns": columns(new), "identity": columns(old) });
    let (a, b) = (json!({ "id": 1, "v": "a" }), json!({ "id": 2, "v": "b" }));
    let sandbox = Sandbox::new("format = 'wal2json'", "key = 'id'");
    sandbox.deliver(&[change("I", a.clone(), json!({})), change("I", b.clone(), json!({}))]);
    sandbox.deliver(&[change("U", json!({ "id": 2 }), a), change("U", json!({ "id": 1 }), b)]);
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql(ROWS), ["1,b", "2,a"]);
}

#[test]
fn a_key_that_lacks_a_part_of_the_feeds_stops_the_table_until_it_is_vouched_for() {
    let sandbox = Sandbox::new("format = 'debezium'", "key = 'v'");
    sandbox.write("inbox/1.jsonl", format!("{{\"id\":1}}\t{}\n", envelope("c", 1, json!({ "id": 1, "v": "a" }))));
    sandbox.fails(&["sync"], 1, &["`id`", "key_differs"]);
    sandbox.configure("format = 'debezium'", "key = 'v'\nkey_differs = true");
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql(ROWS), ["1,a"]);
}
