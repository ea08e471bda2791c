//! Every form of "deleted" and "not sent".

use base64::Engine;
use serde_json::{Value, json};

use super::{refused, rows, synced, synced_runs, with};
use crate::support::{START_MS, Sandbox, UNSENT, envelope, json_lines};

const DEBEZIUM: &str = "format = 'debezium'";

fn kcat(topic: &str, id: i64, value: &Value) -> String {
    let payload = (!value.is_null()).then(|| value.to_string());
    json_lines(&[
        json!({"topic": topic, "partition": 0, "offset": 0, "key": json!({"id": id}).to_string(), "payload": payload}),
    ])
}

fn console(id: i64, value: &Value) -> String {
    format!("CreateTime:1\t{}\t{value}\n", json!({"id": id}))
}

fn with_schemas(id: i64, value: &Value) -> String {
    let schema = json!({"type": "struct", "fields": [{"field": "id", "type": "int32"}]});
    let value = json!({"schema": (!value.is_null()).then_some(&schema), "payload": value});
    format!("{}\t{value}\n", json!({"schema": schema, "payload": {"id": id}}))
}

fn flat(id: i64, more: Value) -> Value {
    with(json!({"id": id, "v": "a", "__op": "c"}), more)
}

#[test]
fn a_tombstone_deletes_a_flattened_record_in_every_kind_of_dump() {
    let dumps: [fn(i64, &Value) -> String; 3] = [|id, value| kcat("t", id, value), console, with_schemas];
    for dump in dumps {
        let (row, tombstone) = (|id| dump(id, &flat(id, json!({}))), |id| dump(id, &Value::Null));
        let first = [tombstone(9), row(1), row(2), row(3), tombstone(1), tombstone(3), row(3)].concat();
        assert_eq!(rows(&synced(DEBEZIUM, "", &[("1.jsonl", &first), ("2.jsonl", &tombstone(2))])), ["3,a"]);
    }
    let plain = [console(1, &json!({"id": 1, "v": "a"})), console(2, &json!({"id": 2, "v": "a"}))].concat();
    let files = [("1.jsonl", &*plain), ("2.jsonl", &*console(1, &Value::Null))];
    assert_eq!(rows(&synced("format = 'rows'", "", &files)), ["2,a"]);
}

#[test]
fn a_tombstone_is_for_the_table_of_its_topic() {
    let row = |table: &str, id| kcat(table, id, &flat(id, json!({"__table": table})));
    let first = [row("orders", 1), row("orders", 2), row("people", 1)].concat();
    let second = [kcat("people", 1, &Value::Null), kcat("orders", 2, &Value::Null)].concat();
    assert_eq!(rows(&synced(DEBEZIUM, "", &[("1.jsonl", &first), ("2.jsonl", &second)])), ["1,a"]);
}

#[test]
fn a_tombstone_that_only_follows_a_delete_is_harmless() {
    let rewritten = flat(1, json!({"__deleted": "false"}));
    for row in [envelope("c", 5, json!({"id": 1, "v": "a"})), rewritten] {
        let (row, tombstone) = (console(1, &row), console(1, &Value::Null));
        let files =
            [("1.jsonl", &*tombstone), ("2.jsonl", &*format!("{tombstone}{row}{tombstone}")), ("3.jsonl", "null\n")];
        assert_eq!(rows(&synced(DEBEZIUM, "", &files)), ["1,a"]);
    }
    let row = |op: &str| console(1, &json!({"id": 1, "v": "a", "op": op}));
    let text = [row("d"), console(1, &Value::Null), row("c")].concat();
    assert_eq!(rows(&synced("format = 'rows'\nop = 'op'", "", &[("1.jsonl", &text)])), ["1,a"]);
}

#[test]
fn a_tombstone_that_cannot_be_applied_stops_the_table() {
    let tombstone = console(1, &Value::Null);
    let cases = [
        (DEBEZIUM, console(1, &flat(1, json!({"__lsn": 7}))) + &tombstone),
        (DEBEZIUM, console(1, &flat(1, json!({"__table": "orders"}))) + &tombstone),
        (DEBEZIUM, json_lines(&[flat(1, json!({})), Value::Null])),
        ("format = 'rows'\nop = '__op'", console(1, &flat(1, json!({}))) + &tombstone),
    ];
    for (source, text) in cases {
        refused(source, "1.jsonl", &text, &["1.jsonl:2", "tombstone", "silt resync --table orders"]);
        assert_eq!(rows(&synced(&format!("{source}\ntombstones = 'skip'"), "", &[("1.jsonl", &text)])), ["1,a"]);
    }
}

#[test]
fn the_placeholder_keeps_the_value_in_feeds_that_pass_it_on() {
    let map = json!({UNSENT: UNSENT});
    let spaced = format!("{{\"{UNSENT}\" : \"{UNSENT}\"}}");
    let forms = [json!(UNSENT), json!([UNSENT]), json!(UNSENT.as_bytes()), json!(spaced), map];
    let second: Vec<_> =
        forms.iter().zip(2..).map(|(form, lsn)| json!({"id": 1, "v": form, "_ab_cdc_lsn": lsn})).collect();
    for source in ["format = 'airbyte'", "format = 'rows'"] {
        let sandbox = synced_runs(source, "", &[&[json!({"id": 1, "v": "long", "_ab_cdc_lsn": 1})], &second]);
        assert_eq!(rows(&sandbox), ["1,long"]);
    }
}

#[test]
fn a_sql_server_mask_is_read_in_its_own_encoding_or_stops_the_table() {
    let change = |lsn: u8, op: u8, mask: &str, v: &str| {
        let lsn = base64::prelude::BASE64_STANDARD.encode([0, 0, 0, 0, 0, 0, 0, 0, 0, lsn]);
        let others: String = (3..18).map(|n| format!(r#","c{n}":0"#)).collect();
        format!(r#"{{"__$start_lsn":"{lsn}","__$operation":{op},"__$update_mask":"{mask}","id":1,"v":{v}{others}}}"#)
            + "\n"
    };
    let insert = change(1, 2, "Af//", "\"long\"");
    for (mask, want) in [("AAAE", "1,long"), ("AAAC", "1,")] {
        let text = format!("{insert}{}", change(2, 4, mask, "null"));
        assert_eq!(rows(&synced("format = 'sqlserver'", "", &[("1.jsonl", &text)])), [want]);
    }
    let narrow = |v: &str| format!("__$start_lsn,__$operation,__$update_mask,id,v\n0x{:020},4,0x0100,1,{v}\n", 1);
    refused("format = 'sqlserver'", "1.csv", narrow("NULL"), &["1.csv:2", "`v` is null", "__$update_mask"]);
    assert_eq!(rows(&synced("format = 'sqlserver'", "", &[("1.csv", &narrow("a"))])), ["1,a"]);
}

fn mongodb(count: i64, kind: &str, more: Value) -> Value {
    let time = json!({"$timestamp": {"t": START_MS / 1000, "i": count}});
    let (name, key) = (json!({"db": "shop", "coll": "orders"}), json!({"_id": 1}));
    with(json!({"operationType": kind, "clusterTime": time, "ns": name, "documentKey": key}), more)
}

#[test]
fn a_collection_is_emptied_with_its_database_and_stopped_by_a_rename() {
    let sandbox = Sandbox::new("format = 'mongodb'", "");
    let dropped = |count, db: &str| mongodb(count, "dropDatabase", json!({"ns": {"db": db}}));
    for (event, count) in [
        (mongodb(1, "insert", json!({"fullDocument": {"_id": 1}})), "1"),
        (dropped(2, "other"), "1"),
        (dropped(3, "shop"), "0"),
    ] {
        sandbox.deliver(&[event]);
        sandbox.run(&["sync"]);
        assert_eq!(sandbox.sql("SELECT count(*) FROM orders"), [count]);
    }
    let (ours, other) = (json!({"db": "shop", "coll": "orders"}), json!({"db": "shop", "coll": "staging"}));
    for (from, to) in [(&ours, &other), (&other, &ours)] {
        let text = json_lines(&[mongodb(4, "rename", json!({"ns": from, "to": to}))]);
        refused("format = 'mongodb'", "1.jsonl", text, &["shop.staging", "silt resync"]);
    }
}

#[test]
fn a_looked_up_document_that_is_later_than_its_update_adds_nothing_early() {
    let update = |count, fields| {
        let latest = json!({"_id": 1, "v": "c", "w": "y"});
        mongodb(count, "update", json!({"updateDescription": {"updatedFields": fields}, "fullDocument": latest}))
    };
    let sandbox = Sandbox::new("format = 'mongodb'", "history = true");
    let insert = mongodb(1, "insert", json!({"fullDocument": {"_id": 1, "v": "a", "w": "x"}}));
    sandbox.deliver(&[insert, update(2, json!({"v": "b"})), update(3, json!({"v": "c", "w": "y"}))]);
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT v, w FROM history.orders ORDER BY _position"), ["a,x", "b,x", "c,y"]);
}

#[test]
fn init_says_what_the_feed_cannot_show() {
    let sandbox = Sandbox::debezium("");
    std::fs::remove_file(sandbox.path("silt.toml")).unwrap();
    sandbox.write("inbox/shop/orders/20260101-000000000.csv", "Op,id,v\nI,1,a\n");
    sandbox.fails(&["init", "inbox"], 0, &["key change", "silt verify --against"]);
}

#[test]
fn a_quarantined_sql_server_update_does_not_leave_its_old_image_as_a_delete() {
    let head = "__$start_lsn,__$seqval,__$operation,id,v\n";
    let row = |lsn: u8, operation: u8, v: &str| format!("0x{lsn:020X},0x{lsn:020X},{operation},1,{v}\n");
    let files = [format!("{head}{}", row(1, 2, "5")), format!("{head}{}{}", row(2, 3, "5"), row(2, 4, "N/A"))];
    let sandbox =
        synced("format = 'sqlserver'\non_error = 'quarantine'", "", &[("1.csv", &files[0]), ("2.csv", &files[1])]);
    assert_eq!(rows(&sandbox), ["1,5"]);
}
