use serde_json::json;

use crate::support::{Sandbox, envelope, events, json_lines};

fn with_files(files: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::debezium("");
    std::fs::remove_file(sandbox.path("silt.toml")).unwrap();
    files.iter().for_each(|(name, text)| sandbox.write(&format!("inbox/{name}"), text));
    sandbox
}

fn config(sandbox: &Sandbox) -> String {
    std::fs::read_to_string(sandbox.path("silt.toml")).unwrap()
}

/// In each, key 1 ends as `b`, and key 2 comes and goes where the feed can say so.
#[test]
fn init_then_sync_works_for_every_format() {
    let debezium = json_lines(&events("u(1,b)@3 c(1,a)@1 c(2,x)@2 d(2)@4"));
    let samples = [
        ("debezium", "a.jsonl", debezium.as_str()),
        ("rows", "orders.csv", "op,lsn,id,v\nU,3,1,b\nI,1,1,a\nI,2,2,x\nD,4,2,x\n"),
        ("rows", "orders.csv", "id,v,item,__op\n1,b,tea,c\n2,x,tea,d\n"),
        ("rows", "orders.jsonl", r#"{"id":1,"v":"b","Item":"tea"}"#),
        ("dynamodb", "orders.json", r#"{"Item":{"id":{"N":"1"},"v":{"S":"b"}}}"#),
        (
            "audit",
            "a.jsonl",
            r#"{"id":1,"table_name":"orders","operation":"INSERT","data":{"id":1,"v":"b"},"changed_at":"2026-01-01 10:00:00"}"#,
        ),
        (
            "sqlserver",
            "orders_CT.csv",
            "__$start_lsn,__$seqval,__$operation,id,v\n0x0000002A00000F100002,0x0000002A00000F100002,4,1,b\n",
        ),
        ("dms", "shop/orders/20260101-101500123.csv", "Op,id,v\nI,1,a\nI,2,x\nU,1,b\nD,2,x\n"),
        (
            "datastream",
            "a.jsonl",
            r#"{"read_method":"mysql-cdc-binlog","source_timestamp":"2026-01-01T10:00:00Z","source_metadata":{"table":"orders","database":"shop","primary_keys":["id"],"log_file":"bin.000001","log_position":4,"change_type":"INSERT","is_deleted":false},"payload":{"id":1,"v":"b"}}"#,
        ),
        (
            "dynamodb",
            "orders.json",
            r#"{"eventName":"INSERT","dynamodb":{"Keys":{"id":{"N":"1"}},"NewImage":{"id":{"N":"1"},"v":{"S":"b"}},"SequenceNumber":"100"}}"#,
        ),
        (
            "mongodb",
            "a.jsonl",
            r#"{"operationType":"insert","clusterTime":{"$timestamp":{"t":1767225600,"i":1}},"ns":{"db":"shop","coll":"orders"},"documentKey":{"_id":1},"fullDocument":{"_id":1,"id":1,"v":"b"}}"#,
        ),
        (
            "cosmos",
            "orders.jsonl",
            r#"{"current":{"id":"1","v":"b"},"metadata":{"operationType":"create","lsn":5,"crts":1767225600}}"#,
        ),
        (
            "wal2json",
            "a.jsonl",
            "{\"action\":\"B\",\"lsn\":\"0/20\"}\n{\"action\":\"I\",\"lsn\":\"0/10\",\"schema\":\"public\",\"table\":\"orders\",\"columns\":[{\"name\":\"id\",\"type\":\"integer\",\"value\":1},{\"name\":\"v\",\"type\":\"text\",\"value\":\"b\"}]}\n",
        ),
        ("fabric", "orders/00000000000000000001.csv", "id,v,__rowMarker__\n1,a,0\n2,x,0\n1,b,1\n2,,2\n"),
        ("delta-cdf", "orders.csv", "id,v,_change_type,_commit_version\n1,b,update_postimage,2\n1,a,insert,1\n"),
        ("airbyte", "orders.csv", "id,v,_ab_cdc_lsn,_ab_cdc_deleted_at\n1,b,1,\n2,x,2,2026-01-01T10:00:00Z\n"),
        (
            "fivetran",
            "orders.csv",
            "id,v,_fivetran_synced,_fivetran_deleted\n1,b,2026-01-01T10:00:00Z,false\n2,x,2026-01-01T10:00:00Z,true\n",
        ),
        ("snowflake", "orders.csv", "id,v,METADATA$ACTION,METADATA$ISUPDATE\n1,b,INSERT,TRUE\n1,a,DELETE,TRUE\n"),
    ];
    for (format, name, text) in samples {
        let sandbox = with_files(&[(name, text)]);
        sandbox.run(&["init", "inbox"]);
        assert!(config(&sandbox).contains(&format!("format = \"{format}\"")), "{format}: {}", config(&sandbox));
        sandbox.run(&["sync"]);
        assert_eq!(sandbox.sql("SELECT id, v FROM orders"), ["1,b"], "{format}");
        sandbox.run(&["verify"]);
    }
}

#[test]
fn what_is_guessed_of_plain_rows_is_said() {
    let known = with_files(&[("orders.csv", "id,action,updated_at\n1,delete,2026-01-01\n")]);
    known.fails(&["init", "inbox"], 0, &["`action` is taken for the operation", "`updated_at` orders"]);
    let unknown = with_files(&[("orders.csv", "id,op\n1,D\n2,before\n")]);
    unknown.fails(&["init", "inbox"], 0, &["no row is a delete", "arrival orders"]);
}

#[test]
fn snapshots_and_headerless_files_take_a_flag() {
    let snapshots = with_files(&[("orders-1.csv", "id,v\n1,a\n2,x\n"), ("orders-2.csv", "id,v\n1,b\n")]);
    let headerless = with_files(&[("orders/LOAD00000001.csv", "1,a\n"), ("orders/20260101-101500123.csv", "U,1,b\n")]);
    for (sandbox, flags) in [(snapshots, ["--format", "snapshot"]), (headerless, ["--columns", "id,v"])] {
        sandbox.run(&["init", "inbox", flags[0], flags[1]]);
        sandbox.run(&["sync"]);
        assert_eq!(sandbox.sql("SELECT id, v FROM orders"), ["1,b"]);
    }
}

#[test]
fn every_table_is_found_whatever_it_is_called() {
    let change = |schema: &str, table: &str, row| {
        let mut event = envelope("c", 1, row);
        (event["source"]["schema"], event["source"]["table"]) = (schema.into(), table.into());
        event
    };
    let log = json_lines(&[
        change("eu", "orders", json!({ "order_id": 1 })),
        change("us", "orders", json!({ "order_id": 2 })),
        change("eu", "Order \"Lines\"\n", json!({ "order_id": 1, "line": 7 })),
        change("eu", "clicks", json!({ "page": "home" })),
    ]);
    let sandbox = with_files(&[("a.jsonl", &log)]);
    sandbox.run(&["init", "inbox", "--key", "order_id", "--key", "order__lines__=order_id,line"]);
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT e.order_id, u.order_id FROM eu_orders e, us_orders u"), ["1,2"]);
    assert_eq!(sandbox.sql("SELECT line, page FROM order__lines__, raw.clicks"), ["7,home"]);
}

#[test]
fn files_with_different_names_and_columns_are_different_tables() {
    let sandbox = with_files(&[
        ("orders_1.csv", "order_id,status\n1,new\n"),
        ("orders_2.csv", "order_id,status\n1,paid\n"),
        ("orders_notes.csv", "id,note\n5,fragile\n"),
        ("people/2026/a.csv", "op,id,name\nI,9,Ada\n"),
    ]);
    sandbox.run(&["init", "inbox"]);
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT status, note, name FROM orders, orders_notes, people"), ["paid,fragile,Ada"]);
}

#[test]
fn files_with_the_same_columns_are_one_table_only_if_they_have_one_subject() {
    let cases: [(&[&str], &[&str]); 15] = [
        (&["dbo_customers.csv", "dbo_suppliers.csv"], &["dbo_customers", "dbo_suppliers"]),
        (&["public.orders.csv", "public.people.csv"], &["public_orders", "public_people"]),
        (&["full_customers.csv", "customers_changes.csv"], &["customers"]),
        (&["orders-full.csv", "orders-changes-1.csv"], &["orders"]),
        (&["2026-01-01/customers.csv", "2026-01-01/orders.csv"], &["customers", "orders"]),
        (&["order.csv", "order-items.csv", "order lines.csv"], &["order", "order_items", "order_lines"]),
        (&["parts.csv", "feed.csv", "ads.csv"], &["ads", "feed", "parts"]),
        (&["orders__1.csv", "people_.csv", "items(2).csv"], &["items", "orders", "people"]),
        (&["a,b_orders.csv", "a,b_orders_old.csv", "people.csv"], &["a_b_orders", "people"]),
        (&["orders/east.csv", "orders/west.csv", "people/east.csv"], &["orders", "people"]),
        (&["orders/part-0.csv", "people/f3a9.csv"], &["orders", "people"]),
        (&["orders/ZINl91huSS6A.csv", "orders/qwerTYzxc.csv", "orders/beef2.csv"], &["orders"]),
        (&["ap_invoices/part-0.csv", "ar_invoices/part-0.csv"], &["ap_invoices", "ar_invoices"]),
        (&["abcd0123-feed-4bad-9ace/orders.csv", "face0123-dead-4bed-9ace/orders.csv"], &["orders"]),
        (&["monday/a.csv", "tuesday/a.csv"], &["inbox"]),
    ];
    for (names, tables) in cases {
        let sandbox = with_files(&Vec::from_iter(names.iter().map(|name| (*name, "id,v\n1,a\n"))));
        sandbox.run(&["init", "inbox"]);
        let config: toml::Table = config(&sandbox).parse().unwrap();
        assert_eq!(config["tables"].as_table().unwrap().keys().collect::<Vec<_>>(), tables);
        let report: serde_json::Value = serde_json::from_str(&sandbox.run(&["ingest", "--json"])).unwrap();
        let read = report["tables"].as_array().unwrap().iter().map(|table| table["read"].as_u64().unwrap());
        assert_eq!(read.sum::<u64>(), names.len() as u64, "{names:?}");
    }
}

#[test]
fn tables_in_dated_folders_stay_apart_and_take_their_later_files() {
    for start in ["", "dt=", "export_"] {
        let sandbox = with_files(&[
            (&format!("{start}2026-01-01/customers.csv"), "id,name\n1,Ann\n"),
            (&format!("{start}2026-01-01/orders.csv"), "id,total\n1,5\n"),
            ("data.csv", "id,other\n1,x\n"),
        ]);
        sandbox.run(&["init", "inbox"]);
        sandbox.write(&format!("inbox/{start}2026-01-02/orders_0900.csv"), "id,total\n1,6\n");
        sandbox.run(&["sync"]);
        assert_eq!(sandbox.sql("SELECT name, total, other FROM customers, orders, inbox"), ["Ann,6,x"]);
    }
}

#[test]
fn an_export_beside_its_changes_becomes_the_initial_load() {
    for changes in ["id,v\n1,new\n", "op,lsn,id,v\nU,7,1,new\n"] {
        let sandbox = with_files(&[("orders_changes.csv", changes), ("orders_full.csv", "id,v\n1,old\n2,kept\n")]);
        sandbox.run(&["init", "inbox"]);
        sandbox.run(&["sync"]);
        assert_eq!(sandbox.sql("SELECT id, v FROM orders ORDER BY id"), ["1,new", "2,kept"]);
    }
}

#[test]
fn an_export_that_is_only_the_newest_file_is_read_in_its_turn() {
    let sandbox =
        with_files(&[("orders_2026-01-01.csv", "id,v\n1,old\n"), ("orders_snapshot_2026-02-01.csv", "id,v\n1,new\n")]);
    sandbox.run(&["init", "inbox"]);
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT v FROM orders"), ["new"]);
}

#[test]
fn an_empty_key_keeps_a_log() {
    let sandbox = with_files(&[("outbox.csv", "id,type\n1,paid\n1,paid\n")]);
    sandbox.run(&["init", "inbox", "--key", ""]);
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT count(*) FROM raw.outbox"), ["2"]);
    assert!(!sandbox.path("warehouse/current").exists());
}

#[test]
fn columns_that_need_types_are_pointed_out_with_lines_that_work() {
    let row =
        json!({ "id": 1, "status": "paid", "total": "BNI=", "ship_date": 20454, "paid_at": 1_767_225_600_000_i64 });
    let sandbox = with_files(&[("a.jsonl", &json_lines(&[envelope("c", 1, row)]))]);
    sandbox.run(&["init", "inbox"]);
    sandbox.write("silt.toml", config(&sandbox).replace("# types.", "types.").replace("SCALE", "2"));
    sandbox.run(&["sync"]);
    assert_eq!(
        sandbox.sql("SELECT status, total, ship_date, paid_at FROM orders"),
        ["paid,12.34,2026-01-01,2026-01-01T00:00:00"]
    );
}

#[test]
fn what_init_cannot_tell_is_asked_for_and_nothing_is_overwritten() {
    let sandbox = with_files(&[("stock.csv", "sku,count\na,1\n")]);
    sandbox.fails(&["init", "inbox"], 2, &["cannot tell the key of `stock` among sku, count", "--key"]);
    sandbox.fails(&["init", "inbox", "--key", "skew"], 2, &["no column `skew`"]);
    sandbox.fails(&["init", "inbox", "--key", "stok=sku"], 2, &["did you mean `stock`?"]);
    sandbox.fails(&["init", "."], 2, &["folder of change files"]);
    assert!(!sandbox.path("silt.toml").exists());

    sandbox.write("silt.toml", "mine");
    sandbox.fails(&["init", "inbox", "--key", "sku"], 2, &["already exists", "--force"]);
    assert_eq!(config(&sandbox), "mine");
    sandbox.run(&["init", "inbox", "--key", "sku", "--force"]);
    assert!(config(&sandbox).contains("key = [\"sku\"]"));
}
