//! Positions that do not give the whole order, and what else in a feed does.

use serde_json::{Value, json};

use super::{rows, synced, synced_runs, with};
use crate::support::{START_MS, Sandbox, envelope};

const DEBEZIUM: &str = "format = 'debezium'";

fn versions(sandbox: &Sandbox, id: i64) -> String {
    sandbox.sql(&format!("SELECT v FROM history.orders WHERE id = {id} ORDER BY _position")).concat()
}

/// Changes at one binlog offset, written as `1:a>b@0`: the key, its value before and after, and the row number.
fn transaction(story: &str) -> Vec<Value> {
    let change = |word: &str| {
        let [id, before, after, row] = word.split([':', '>', '@']).collect::<Vec<_>>()[..] else { panic!("{word}") };
        let image = |v: &str| (!v.is_empty()).then(|| json!({"id": id.parse::<i64>().unwrap(), "v": v}));
        let op = [(before, "c"), (after, "d")].iter().find(|(v, _)| v.is_empty()).map_or("u", |(_, op)| op);
        let source =
            json!({"db": "shop", "table": "orders", "ts_ms": START_MS, "file": "bin.000003", "pos": 500, "row": row});
        json!({"op": op, "before": image(before), "after": image(after), "source": source})
    };
    story.split_whitespace().map(change).collect()
}

#[test]
fn a_compressed_transaction_is_right_whole_in_pieces_and_again() {
    let changes = transaction("1:>a@0 2:>a@1 2:a>b@0 2:b>a@0 2:a>b@0 3:>a@0 3:a>@0 1:a>c@0");
    let (twice, singly) = ([&changes[..], &changes[..]].concat(), changes.chunks(1).collect::<Vec<_>>());
    let deliveries: [&[&[Value]]; 4] = [&[&changes, &changes], &[&twice], &[&changes[..4], &changes], &singly];
    for runs in deliveries {
        let sandbox = synced_runs(DEBEZIUM, "history = true", runs);
        assert_eq!(rows(&sandbox), ["1,c", "2,b"]);
        assert_eq!([1, 2, 3].map(|id| versions(&sandbox, id)), ["ac", "abab", "a"]);
    }
}

#[test]
fn a_partition_that_has_only_part_of_a_compressed_transaction_goes_by_its_images() {
    let sandbox = synced_runs(DEBEZIUM, "", &[&transaction("1:a>b@3 1:b>c@1 2:>a@5 2:a>@2")]);
    assert_eq!(rows(&sandbox), ["1,c"]);
}

#[test]
fn a_long_compressed_transaction_goes_on_in_the_next_run() {
    let inserts: String = (0..100).map(|row| format!("{row}:>a@{row} ")).collect();
    let runs = [transaction(&inserts), transaction("70:a>b@0"), transaction("60:a>@0")];
    let sandbox = synced_runs(DEBEZIUM, "", &runs.each_ref().map(Vec::as_slice));
    assert_eq!(sandbox.sql("SELECT id, v FROM orders WHERE id IN (60, 70)"), ["70,b"]);
}

#[test]
fn row_numbers_still_order_a_statement_that_arrives_backwards() {
    let mut changes = transaction("2:b>@0 3:>b@0 1:a>@1 2:>a@1 7:x>y@2 7:y>x@3");
    changes.reverse();
    assert_eq!(rows(&synced_runs(DEBEZIUM, "", &[&changes, &changes])), ["2,a", "3,b", "7,x"]);
}

#[test]
fn total_order_orders_a_compressed_transaction_in_any_delivery() {
    let numbered = |(change, order)| with(change, json!({"transaction": {"total_order": order}}));
    let mut changes: Vec<_> = transaction("1:>a@0 2:>a@1 2:a>b@0 1:a>@0").into_iter().zip(1..).map(numbered).collect();
    changes.reverse();
    assert_eq!(rows(&synced_runs(DEBEZIUM, "", &[&changes])), ["2,b"]);
}

#[test]
fn an_incremental_row_between_transactions_comes_before_the_next() {
    let event = |op, v, place| {
        let mut event = envelope(op, 1, json!({"id": 1, "v": v}));
        event["source"] = with(event["source"].take(), place);
        event
    };
    let read = event("r", "read", json!({"snapshot": "incremental", "sequence": r#"["70","70"]"#, "lsn": null}));
    let before = event("u", "before", json!({"sequence": r#"["50","60"]"#, "lsn": 60}));
    let after = event("u", "after", json!({"sequence": r#"["70","55"]"#, "lsn": 55}));
    assert_eq!(rows(&synced_runs(DEBEZIUM, "", &[&[read.clone(), before]])), ["1,read"]);
    assert_eq!(rows(&synced_runs(DEBEZIUM, "", &[&[after, read]])), ["1,after"]);
}

#[test]
fn mongodb_changes_keep_their_order_whatever_the_wall_clocks_say() {
    let event = |op: &str, v: &str, millis: i64, ord: i64| {
        let snapshot = if op == "r" { "incremental" } else { "false" };
        let source =
            json!({"db": "shop", "collection": "orders", "ts_ms": START_MS + millis, "ord": ord, "snapshot": snapshot});
        json!({"op": op, "after": json!({"_id": 1, "v": v}).to_string(), "source": source})
    };
    let stories = [
        vec![event("c", "old", 500, 1), event("u", "new", 400, 2)],
        vec![event("c", "old", 999, 80), event("u", "new", 999, 1)],
        vec![event("r", "old", 9000, 1), event("u", "new", 2000, 1)],
        vec![event("c", "old", 100, 1), event("r", "old", 9000, 1), event("u", "new", 2000, 1)],
        vec![event("c", "old", 100, 1), event("r", "new", 9000, 1)],
    ];
    for story in stories {
        let sandbox = Sandbox::new(DEBEZIUM, "");
        for event in &story {
            sandbox.deliver(std::slice::from_ref(event));
            sandbox.run(&["sync"]);
        }
        assert_eq!(sandbox.sql("SELECT v FROM orders"), ["new"], "{story:?}");
    }
}

fn airbyte(id: i64, v: &str, second: i64, place: Value) -> Value {
    let time = format!("2026-01-01T00:00:{second:02}Z");
    let row =
        json!({"id": id, "v": v, "_ab_cdc_updated_at": time, "_ab_cdc_deleted_at": (v == "gone").then_some(&time)});
    with(row, place)
}

#[test]
fn airbyte_orders_a_transaction_by_its_cursor() {
    let changes = [(1, "a", 2), (1, "gone", 1), (2, "a", 2), (2, "b", 2), (2, "a", 1)];
    let places: [fn(i64) -> Value; 2] = [
        |serial| json!({"_ab_cdc_lsn": "00000027:00000758:0005", "_ab_cdc_event_serial_no": serial}),
        |_| json!({"_ab_cdc_log_file": "bin.000001", "_ab_cdc_log_pos": 4}),
    ];
    for place in places {
        let row = |((id, v, serial), cursor)| with(airbyte(id, v, 0, place(serial)), json!({"_ab_cdc_cursor": cursor}));
        let records: Vec<_> = changes.into_iter().zip(100..105).map(row).rev().collect();
        assert_eq!(rows(&synced_runs("format = 'airbyte'", "", &[&records])), ["2,a"]);
    }
}

#[test]
fn an_airbyte_change_that_commits_later_wins_with_a_lower_lsn() {
    let at = |lsn: i64| json!({"_ab_cdc_lsn": lsn});
    let first = [airbyte(1, "a", 1, at(10)), airbyte(1, "gone", 1, at(30))];
    let sandbox = synced_runs("format = 'airbyte'", "", &[&first, &[airbyte(1, "b", 2, at(20))], &first]);
    assert_eq!(rows(&sandbox), ["1,b"]);
}

const BERLIN: &str = "format = 'rows'\ntimezone = 'Europe/Berlin'\ntime = 'at'";

#[test]
fn the_log_shows_which_pass_of_the_repeated_hour_is_meant() {
    let source = format!("{BERLIN}\nposition = ['n']");
    let sandbox = Sandbox::new(&source, "key = ['id']\nhistory = true");
    sandbox.write("inbox/1.csv", "n,id,v,at\n1,1,a,2025-10-26 02:50:00\n");
    sandbox.fails(&["sync"], 1, &["1.csv:2", "ambiguous", "repeated_hour"]);
    for (name, row) in [("2.csv", "2,1,b,2025-10-26 02:10:00"), ("3.csv", "3,1,c,2025-10-26 02:55:00")] {
        sandbox.write(&format!("inbox/{name}"), format!("n,id,v,at\n{row}\n"));
        sandbox.run(&["sync"]);
    }
    let starts = "SELECT to_char(_valid_from, '%H:%M') FROM history.orders ORDER BY _position";
    assert_eq!(sandbox.sql(starts), ["00:50", "01:10", "01:55"]);
    let alone = [("1.csv", "n,id,v,at\n1,1,a,2025-10-26 02:50:00\n")];
    assert_eq!(synced(&format!("{source}\nrepeated_hour = 'first'"), "history = true", &alone).sql(starts), ["00:50"]);
    let zoned = [("1.csv", "n,id,v,at\n1,1,a,2025-10-26 02:50:00+02:00\n")];
    assert_eq!(synced(&source, "history = true", &zoned).sql(starts), ["00:50"]);
    assert_eq!(rows(&synced(&source, "", &alone)), ["1,a"]);
}

#[test]
fn a_repeated_hour_cannot_be_the_position_of_two_changes_to_a_key() {
    let first = "id,v,at\n1,a,2025-10-26 02:50:00\n2,a,2025-10-26 02:10:00\n";
    let sandbox = synced(&format!("{BERLIN}\nposition = ['at']"), "", &[("1.csv", first), ("2.csv", first)]);
    sandbox.write("inbox/3.csv", "id,v,at\n1,b,2025-10-26 02:20:00\n");
    sandbox.fails(&["sync"], 1, &["3.csv:2", "ambiguous", "`position`"]);
}

#[test]
fn dynamodb_sequence_numbers_and_times_stop_until_an_epoch_parts_them() {
    let record = |v: &str, second: i64, number: Option<&str>| {
        let key = json!({"id": {"N": "1"}});
        let image = with(key.clone(), json!({"v": {"S": v}}));
        let change = json!({"Keys": key, "NewImage": image, "ApproximateCreationDateTime": START_MS / 1000 + second});
        let number = number.map_or(json!({}), |number| json!({"SequenceNumber": number.repeat(21)}));
        json!({"eventName": "MODIFY", "dynamodb": with(change, number)})
    };
    let source = "format = 'dynamodb'";
    let sandbox = synced_runs(source, "", &[&[record("a", 1, None)], &[record("b", 2, Some("1"))]]);
    sandbox.deliver(&[record("c", 9, None)]);
    sandbox.fails(&["sync"], 1, &["sequence number", "`epochs`"]);
    sandbox.configure(&format!("{source}\nepochs = ['2026-01-01T00:00:05Z']"), "key = ['id']");
    sandbox.run(&["rebuild"]);
    sandbox.run(&["sync"]);
    assert_eq!(rows(&sandbox), ["1,c"]);
}

fn dms(operation: &str, second: i64, data: Value) -> Value {
    let kind = if data.is_null() { "control" } else { "data" };
    let time = format!("2026-01-01T00:00:{second:02}Z");
    json!({"data": data, "metadata": {"record-type": kind, "operation": operation, "timestamp": time, "table-name": "orders"}})
}

#[test]
fn a_later_dms_load_outranks_the_changes_before_it() {
    let row = |id: i64, v: &str| json!({"id": id, "v": v});
    let truncate = |second| dms("truncate-table", second, Value::Null);
    let start = [truncate(0), dms("load", 1, row(1, "a")), dms("update", 3, row(1, "b")), dms("load", 2, row(2, "a"))];
    let (reload, change) = (dms("load", 20, row(1, "c")), dms("insert", 21, row(3, "a")));
    let sandbox = synced_runs("format = 'dms'", "", &[&start]);
    assert_eq!(rows(&sandbox), ["1,b", "2,a"]);
    sandbox.deliver(&[truncate(10), reload.clone()]);
    sandbox.run(&["sync"]);
    assert_eq!(rows(&sandbox), ["1,c"]);
    let sandbox = synced_runs("format = 'dms'", "", &[&start]);
    sandbox.deliver(&[reload, change]);
    sandbox.fails(&["sync"], 1, &["snapshots"]);
    sandbox.configure("format = 'dms'", "key = ['id']\nsnapshots = 'complete'");
    sandbox.run(&["sync"]);
    assert_eq!(rows(&sandbox), ["1,c", "3,a"]);
}

#[test]
fn a_part_of_a_snowflake_unload_joins_it_in_a_later_run() {
    let part = |row: &str| format!("id,v,METADATA$ACTION\n{row}\n");
    let (new, old) = (part("1,new,INSERT"), part("1,old,DELETE"));
    let sandbox = synced("format = 'snowflake'", "", &[("data_0_0_0.csv", &new), ("data_0_1_0.csv", &old)]);
    assert_eq!(rows(&sandbox), ["1,new"]);
    sandbox.write("inbox/data_0_0_0.csv", part("1,new,DELETE"));
    sandbox.run(&["sync"]);
    assert!(rows(&sandbox).is_empty());
}
