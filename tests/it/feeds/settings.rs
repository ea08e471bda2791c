//! The settings of a source, and the input that would give a wrong table if it were taken at face value.

use std::io::Write;

use serde_json::json;

use super::{refused, rows, synced};
use crate::support::{Sandbox, envelope, json_lines};

const ROWS: &str = "format = 'rows'";
const CHANGED_AT: &str = "SELECT _changed_at FROM orders ORDER BY id";

#[test]
fn text_that_does_not_speak_for_itself_is_read_as_the_settings_say() {
    let settings = "columns = ['id', 'v', 'at']\ndelimiter = '~'\nnull = 'nil'\nencoding = 'windows-1252'\ntimezone = 'Asia/Tokyo'";
    let sandbox = Sandbox::new(&format!("{ROWS}\ntime = 'at'\n{settings}"), "key = ['id']");
    sandbox.write("inbox/1.txt", b"1~Zo\xeb;x~2026-01-01 09:00\n2~nil~2026-01-01T09:00:00Z\n");
    sandbox.run(&["sync"]);
    assert_eq!(rows(&sandbox), ["1,Zoë;x", "2,"]);
    assert_eq!(sandbox.sql(CHANGED_AT), ["2026-01-01T00:00:00Z", "2026-01-01T09:00:00Z"]);
    refused(ROWS, "1.csv", b"id,v\n1,Zo\xeb\n", &["1.csv:2", "`encoding`"]);
}

#[test]
fn a_glob_takes_only_its_files_packed_or_not() {
    let sandbox = Sandbox::new(ROWS, "key = ['id']");
    let config = std::fs::read_to_string(sandbox.path("silt.toml")).unwrap();
    sandbox.write("silt.toml", config.replace("inbox", "inbox/*/orders*"));
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(b"id\tv\n1\ta\n").unwrap();
    sandbox.write("inbox/mon/orders.tsv.gz", gzip.finish().unwrap());
    sandbox.write("inbox/tue/orders.json.zst", zstd::encode_all(&br#"[{"id":2,"v":"b"}]"#[..], 1).unwrap());
    sandbox.write("inbox/tue/people.csv", "id,v\n3,c\n");
    sandbox.write("inbox/tue/orders.csv.tmp", "id,v\n4,d\n");
    sandbox.run(&["sync"]);
    assert_eq!(rows(&sandbox), ["1,a", "2,b"]);
}

#[test]
fn an_audit_table_may_have_its_own_names() {
    let source = "format = 'audit'\nop = 'kind'\nposition = 'n'\ntime = 'at'\npayload = 'row'\ntable_column = 'of'";
    let entry = |n: i64, of, v| json!({ "n": n, "of": of, "kind": "Upsert", "at": n, "row": { "id": 1, "v": v } });
    let log = json_lines(&[entry(10, "orders", "new"), entry(9, "orders", "old"), entry(11, "people", "other")]);
    let sandbox = synced(source, "", &[("1.jsonl", &log)]);
    assert_eq!(rows(&sandbox), ["1,new"]);
    assert_eq!(sandbox.sql(CHANGED_AT), ["1970-01-01T00:00:10Z"]);
}

#[test]
fn a_position_that_would_sort_in_the_wrong_place_is_a_bad_record() {
    let source = "format = 'rows'\nposition = 'at'";
    let row = |at: &str, v| json!({ "id": 1, "v": v, "at": at });
    for at in ["02/01/2026", "2/1/26 9:00", "02-JAN-26", "Fri, 02 Jan 2026 09:00:00 GMT"] {
        refused(source, "1.jsonl", json_lines(&[row(at, "a")]), &["1.jsonl:1", "`at` is not a time", "`dates`"]);
    }
    refused(source, "1.csv", "id,at\n1,7\n1,NULL\n", &["1.csv:3", "`at` is null"]);
    let log = json_lines(&[row("01/02/2026", "new"), row("31/01/2026", "old")]);
    assert_eq!(rows(&synced(&format!("{source}\ndates = 'day-first'"), "", &[("1.jsonl", &log)])), ["1,new"]);
}

#[test]
fn a_time_in_plain_digits_is_not_a_count() {
    let sandbox = synced("format = 'rows'\ntime = 'at'", "", &[("1.csv", "id,at\n1,20260131\n2,20260131140500\n")]);
    assert_eq!(sandbox.sql(CHANGED_AT), ["2026-01-31T00:00:00Z", "2026-01-31T14:05:00Z"]);
}

#[test]
fn one_part_of_an_export_is_not_taken_for_the_whole_table() {
    let source = "format = 'snapshot'";
    for name in ["part-00001-9f3c-c000.csv", "data_0_1_0.csv", "orders0001_part_00", "orders-000000000001.csv"] {
        refused(source, name, "id,v\n1,a\n", &[name, "of this export is missing"]);
    }
    for name in ["part-00000-9f3c-c000.csv", "orders-10.csv", "data_2026_01_31.csv", "orders-202601311405.csv"] {
        assert_eq!(rows(&synced(source, "", &[(name, "id,v\n1,a\n")])), ["1,a"]);
    }
}

#[test]
fn a_dms_file_that_lacks_a_listed_column_is_not_shifted() {
    refused("format = 'dms'\ncolumns = ['id', 'v', 'added']", "20260101-000000000.csv", "U,1,a\n", &["out of place"]);
}

#[test]
fn airbyte_rows_with_no_offset_come_first_and_a_spelt_null_deletes_nothing() {
    let first_sync = json!({ "id": 1, "v": "loaded", "_ab_cdc_updated_at": "2026-01-01T00:00:00Z" });
    let change = json!({ "id": 1, "v": "new", "_ab_cdc_updated_at": "2026-01-01T00:00:00Z", "_ab_cdc_lsn": 9 });
    let files = [("1.jsonl", &json_lines(&[change])[..]), ("2.jsonl", &json_lines(&[first_sync]))];
    assert_eq!(rows(&synced("format = 'airbyte'", "", &files)), ["1,new"]);
    refused("format = 'airbyte'", "1.csv", "id,_ab_cdc_lsn,_ab_cdc_deleted_at\n1,9,NULL\n", &["1.csv:2", "`null`"]);
}

#[test]
fn where_a_debezium_transaction_shares_a_position_a_delete_may_follow_its_insert() {
    let row = |id: i64| json!({ "_id": id, "id": id, "v": "a" });
    let sources = [
        json!({ "collection": "orders", "ts_ms": 1000, "ord": 1 }),
        json!({ "table": "orders", "commit_lsn": "2a:f10:3" }),
        json!({ "table": "orders", "scn": "90" }),
    ];
    for source in sources {
        let image = |id| if source["ord"].is_null() { row(id) } else { row(id).to_string().into() };
        let event =
            |op, id| json!({ "op": op, "source": source, if op == "d" { "before" } else { "after" }: image(id) });
        let log = json_lines(&[event("c", 1), event("d", 1), event("d", 2), event("c", 2)]);
        let sandbox = synced("format = 'debezium'", "key_differs = true", &[("1.jsonl", &log), ("2.jsonl", &log)]);
        assert_eq!(rows(&sandbox), ["2,a"], "{source}");
    }
    refused("format = 'debezium'", "1.jsonl", r#"{"id":1,"__op":"u","__pos":4}"#, &["1.jsonl:1", "`file`"]);
}

#[test]
fn json_with_thousands_of_rare_fields_is_read_in_parts() {
    let wide: String = (0..4000).map(|n| format!(",\"c{n}\":1")).collect();
    let text = format!("{{\"id\":0{wide}}}\n{}", "{\"id\":1}\n".repeat(13_000));
    let sandbox = Sandbox::new(ROWS, "key = 'id'");
    sandbox.write("inbox/1.jsonl", text);
    sandbox.run(&["ingest"]);
    assert_eq!(sandbox.sql("SELECT count(DISTINCT _line), max(_line), sum(c3999) FROM raw.orders"), ["13001,13001,1"]);
}

#[test]
fn a_stray_quote_is_never_read_past() {
    for text in ["1,\"5 inch\n2,b\n3,6\" pipe\n", "1,\"Hi\" she said\n", "1,\"a \\\"b\\\"\"\n"] {
        refused(ROWS, "1.csv", format!("id,v\n{text}"), &["1.csv:2", "`quotes"]);
    }
    let forms = [
        ("doubled", "id,v\r\n1,\"\"\"a\\\"\r\n2,\"b\"\"\""),
        ("backslash", "id,v\r\n1,\"\\\"a\\\\\"\r\n2,\"b\\\"\""),
        ("plain", "id,v\r\n1,\"a\\\r\n2,b\""),
    ];
    for (quotes, text) in forms {
        let sandbox = synced(&format!("{ROWS}\nquotes = '{quotes}'"), "", &[("1.csv", text)]);
        assert_eq!(sandbox.sql("SELECT replace(v, '\"', '_') FROM orders ORDER BY id"), ["_a\\", "b_"], "{quotes}");
    }
}

#[test]
fn a_key_with_an_idle_fraction_waits_for_a_type() {
    let files = [("1.csv", "id,v\n7,old\n"), ("2.csv", "id,v\n7.0,new\n")];
    refused(ROWS, files[1].0, files[1].1, &["`id`", "bigint"]);
    assert_eq!(rows(&synced(ROWS, "types = { id = 'bigint' }", &files)), ["7,new"]);
}

#[test]
fn whole_numbers_in_an_envelope_may_have_a_point() {
    let change = |row: f64, v| {
        let source = json!({ "table": "orders", "file": "bin.1", "pos": 4.0, "row": row, "ts_ms": 1000.0 });
        json!({ "op": "u", "source": source, "after": { "id": 1, "v": v } })
    };
    let log = json_lines(&[change(1.0, "new"), change(0.0, "old")]);
    let sandbox = synced("format = 'debezium'", "", &[("1.jsonl", &log)]);
    assert_eq!(sandbox.sql("SELECT v, _changed_at FROM orders"), ["new,1970-01-01T00:00:01Z"]);
}

#[test]
fn a_blank_file_is_no_snapshot() {
    let files = [("1.csv", "id,v\n1,a\n"), ("2.csv", "\r\n,\r\n"), ("3.json", " \n"), ("4.json", "")];
    assert_eq!(rows(&synced("format = 'snapshot'", "", &files)), ["1,a"]);
    refused("format = 'snapshot'", "1.json", "null\n", &["not a JSON object"]);
}

#[test]
fn select_has_the_functions_that_the_planner_rewrites() {
    let source =
        "format = 'rows'\nselect = \"SELECT id, coalesce(v, 'none') AS v FROM input WHERE now() > '2020-01-01'\"";
    assert_eq!(rows(&synced(source, "", &[("1.csv", "id,v\n1,a\n2,\n")])), ["1,a", "2,none"]);
}

#[test]
fn a_local_time_in_the_hour_that_repeats_is_the_earlier() {
    let source = "format = 'rows'\ntime = 'at'\ntimezone = 'Europe/Berlin'";
    let sandbox = synced(source, "", &[("1.csv", "id,at\n1,2026-10-25T02:30:00\n2,2026-10-25 02:30:00\n")]);
    assert_eq!(sandbox.sql(CHANGED_AT), ["2026-10-25T00:30:00Z"; 2]);
}

#[test]
fn an_envelope_takes_its_order_from_dotted_paths() {
    let change = |n: i64, v| envelope("u", 10 - n, json!({ "id": 1, "v": v, "n": n }));
    let log = json_lines(&[change(2, "new"), change(1, "old")]);
    let sandbox = synced("format = 'debezium'\nposition = 'after.n'\ntime = 'after.n'", "", &[("1.jsonl", &log)]);
    assert_eq!(sandbox.sql("SELECT v, _changed_at FROM orders"), ["new,1970-01-01T00:00:02Z"]);
    refused("format = 'debezium'\ntime = 'source.tsms'", "1.jsonl", log, &["`source.tsms`", "did you mean `ts_ms`"]);
    let wrapped = envelope("c", 1, json!({ "shop.orders.Value": { "id": 1 } }));
    refused("format = 'debezium'", "1.jsonl", wrapped.to_string(), &["Avro printed as JSON"]);
}
