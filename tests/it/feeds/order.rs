//! Each feed's order rule and its traps. Every file in `input` tells one story, which ends in [`END`].

use super::{refused, rows, synced};
use crate::support::Sandbox;

const END: [&str; 2] = ["1,new", "3,moved"];

fn input(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/it/feeds/input/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn a_feed_with_positions_ends_the_same_backwards_and_twice() {
    let feeds = [
        ("debezium", "debezium-sqlserver.jsonl"),
        ("debezium", "debezium-oracle.jsonl"),
        ("debezium", "debezium-mariadb.jsonl"),
        ("debezium", "debezium-flattened.jsonl"),
        ("debezium", "debezium-mongodb.jsonl"),
        ("sqlserver", "sqlserver.csv"),
        ("datastream", "datastream.jsonl"),
        ("dynamodb", "dynamodb.jsonl"),
        ("dynamodb", "dynamodb-export.jsonl"),
        ("mongodb", "mongodb.jsonl"),
        ("cosmos", "cosmos.jsonl"),
        ("wal2json", "wal2json-1.jsonl"),
        ("audit", "audit.csv"),
        ("delta-cdf", "delta-cdf.csv"),
        ("airbyte", "airbyte.jsonl"),
        ("fivetran", "fivetran.csv"),
    ];
    for (format, name) in feeds {
        let text = input(name);
        let mut lines: Vec<&str> = text.split_inclusive('\n').collect();
        lines[usize::from(name.ends_with(".csv"))..].reverse();
        let sandbox =
            Sandbox::new(&format!("format = '{format}'"), if name.contains("mongodb") { "" } else { "key = ['id']" });
        for (folder, content) in [("a", &lines.concat()), ("b", &text)] {
            sandbox.write(&format!("inbox/{folder}{name}"), content);
            sandbox.run(&["sync"]);
            assert_eq!(rows(&sandbox), END, "{name}");
        }
        sandbox.run(&["verify"]);
    }
}

#[test]
fn a_wal2json_row_belongs_to_its_commit_even_in_a_later_run() {
    let text = input("wal2json-2.jsonl");
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    for cut in [1, 3, 6, 7] {
        let (first, second) = (lines[..cut].concat(), lines[cut..].concat());
        assert_eq!(rows(&synced("format = 'wal2json'", "", &[("1.jsonl", &first), ("2.jsonl", &second)])), END);
    }
    refused("format = 'wal2json'", "1.jsonl", lines[1], &["1.jsonl:1", "include-transaction"]);
}

#[test]
fn dms_loads_come_first_and_files_go_by_name_and_folder() {
    assert_eq!(rows(&synced("format = 'dms'", "", &[("1.jsonl", &input("dms.jsonl"))])), END);
    let files = [
        ("shop/orders/2026/01/02/20260102-000000000.csv", "U,1,new\nD,2,NULL\n"),
        ("shop/orders/2026/01/01/20260101-235959999.csv", "U,1,old\nI,3,moved\n"),
        ("shop/people/20260103-000000000.csv", "D,1,x\n"),
        ("shop/orders/LOAD0000000A.csv", "1,loaded\n2,loaded\n"),
    ];
    assert_eq!(rows(&synced("format = 'dms'\ncolumns = ['id', 'v']", "", &files)), END);
    let error = refused("format = 'dms'", "20260101-000000000.csv", "U,a,secret\n", &["`columns`"]);
    assert!(!error.contains("secret"));
}

#[test]
fn fabric_files_go_by_number_and_then_by_row() {
    let files = [
        ("orders/00000000000000000010.csv", "id,v,__rowMarker__\n1,old,1\n1,new,4\n2,,2\n3,moved,0\n"),
        ("orders/00000000000000000009.csv", "id,v\n1,loaded\n2,loaded\n"),
    ];
    assert_eq!(rows(&synced("format = 'fabric'", "", &files)), END);
}

#[test]
fn in_one_snowflake_unload_the_insert_wins_whichever_file_has_it() {
    let sandbox = synced(
        "format = 'snowflake'",
        "history = true",
        &[("1.csv", "ID,V,METADATA$ACTION\n1,old,INSERT\n2,x,INSERT\n")],
    );
    sandbox.write("inbox/2/data_0_0_0.csv", "ID,V,METADATA$ACTION\n1,new,INSERT\n3,moved,INSERT\n");
    sandbox.write("inbox/2/data_0_1_0.csv", "ID,V,METADATA$ACTION\n1,old,DELETE\n2,x,DELETE\n");
    sandbox.write("inbox/3/data_0_0_0.csv", "ID,V,METADATA$ACTION\n3,moved,INSERT\n3,moved,DELETE\n");
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT \"ID\", \"V\" FROM orders ORDER BY 1"), END);
    assert_eq!(sandbox.sql("SELECT count(*) FROM history.orders WHERE \"ID\" = 3"), ["1"]);
}

#[test]
fn of_two_capture_instances_the_one_with_more_columns_wins() {
    let head = "__$start_lsn,__$operation,id,v";
    let (wide, narrow) =
        (format!("{head},added\n0000002A00000F1000E3,5,1,a,kept\n"), format!("{head}\n0x0000002a00000f1000e3,5,1,a\n"));
    let sandbox = synced("format = 'sqlserver'", "", &[("1.csv", &wide), ("2.csv", &narrow)]);
    assert_eq!(sandbox.sql("SELECT added FROM orders"), ["kept"]);
    refused("format = 'sqlserver'", "1.csv", format!("{head}\n2.1E+15,2,1,a\n"), &["1.csv:2", "not ten bytes"]);
}

#[test]
fn snapshots_may_repeat_grow_or_be_empty() {
    let (a, b) = ("id,v\n1,a\n2,a\n", "id,v\n1,a\n3,b\n");
    let sandbox = synced("format = 'snapshot'", "history = true", &[("1.csv", a), ("2.csv", b), ("3.csv", a)]);
    assert_eq!(
        sandbox.sql("SELECT id, _is_current FROM history.orders ORDER BY 1, _position"),
        ["1,true", "2,false", "2,true", "3,false"]
    );
    let later = [
        ("3.csv", format!("{a}4,c\n"), 3),
        ("3.csv", format!("{a}4,c\n"), 3),
        ("4.csv", "id,v\n".into(), 0),
        ("5.csv", a.into(), 2),
        ("6.json", "[]".into(), 0),
    ];
    for (name, content, count) in later {
        sandbox.write(&format!("inbox/{name}"), content);
        sandbox.run(&["sync"]);
        assert_eq!(rows(&sandbox).len(), count, "{name}");
    }
    sandbox.run(&["verify"]);
    refused("format = 'snapshot'", "1.csv", "id,v\n1,a\n1,b\n", &["1.csv:3", "twice"]);
    refused("format = 'snapshot'", "note.txt", "Exports go here\n", &["no column `id`"]);
    refused("format = 'snapshot'", "1.csv", "id,v\n1,a\n2", &["cut short"]);
    refused("format = 'snapshot'", "1.json", "[{\"id\":1},\n", &["cut short"]);
}

#[test]
fn tagged_values_become_plain_ones() {
    let sandbox = synced("format = 'dynamodb'", "", &[("1.jsonl", &input("dynamodb.jsonl"))]);
    assert_eq!(sandbox.sql("SELECT id FROM orders WHERE m = '{\"l\":[1.5,null,[\"a\"]]}'"), ["3"]);
    let sandbox = Sandbox::new("format = 'mongodb'", "");
    sandbox.write("inbox/1.jsonl", input("mongodb.jsonl"));
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT to_unixtime(\"at\"), tags FROM orders WHERE id = 1"), ["1767225600,[1]"]);
}

#[test]
fn an_event_that_cannot_give_the_row_names_the_producers_setting() {
    let nested = input("mongodb.jsonl").replace(r#""updatedFields":{"v":"new"}"#, r#""updatedFields":{"tags.0":2}"#);
    refused("format = 'mongodb'", "1.jsonl", nested, &["1.jsonl:5", "updateLookup"]);
    let keys_only = r#"{"eventName":"MODIFY","dynamodb":{"Keys":{"id":{"N":"1"}},"SequenceNumber":"1"}}"#;
    refused("format = 'dynamodb'", "1.jsonl", keys_only, &["NEW_IMAGE"]);
}

#[test]
fn input_of_another_format_says_which() {
    let mixed_up = [
        ("debezium", "sqlserver.csv", "`sqlserver`"),
        ("debezium", "mongodb.jsonl", "`mongodb`"),
        ("rows", "debezium-oracle.jsonl", "`debezium`"),
        ("rows", "delta-cdf.csv", "`delta-cdf`"),
        ("rows", "debezium-flattened.jsonl", "`debezium`"),
        ("dms", "wal2json-2.jsonl", "`wal2json`"),
        ("sqlserver", "audit.csv", "`audit`"),
    ];
    for (format, name, likeness) in mixed_up {
        refused(&format!("format = '{format}'"), name, input(name), &["looks like", likeness]);
    }
}
