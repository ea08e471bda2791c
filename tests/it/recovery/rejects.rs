use serde_json::{Value, json};

use super::{DEBEZIUM, ROWS, sync_files};
use crate::support::{Sandbox, envelope, events};

const UNORDERED: &str = "format = 'rows'\non_error = 'quarantine'";
const STRICT: &str = "key = 'id'\nhistory = true\ntypes = { v = 'int' }";
const LOOSE: &str = "key = 'id'\nhistory = true\ntypes = { v = 'text' }";

fn rejects(sandbox: &Sandbox) -> Vec<String> {
    sandbox.sql("SELECT input, line FROM rejected.shop ORDER BY 1, 2")
}

#[test]
fn a_rebuild_takes_up_the_rejects_that_the_old_key_caused() {
    let source = format!("{DEBEZIUM}\non_error = 'quarantine'");
    let sandbox = Sandbox::new(&source, "key = 'v'");
    sandbox.play("c(1,a)@1 c(2,b)@2 d(1)@3");
    sandbox.configure(&source, "key = 'id'");
    sandbox.run(&["rebuild"]);
    assert_eq!(sandbox.sql("SELECT id FROM orders"), ["2"]);
    assert!(rejects(&sandbox).is_empty());
}

#[test]
fn with_no_position_a_retried_record_keeps_its_place_among_its_keys_changes() {
    let files = [
        ("a.csv", "id,v\n1,first\n2,1\n2,second\n2,third\n3,1\n3,fourth\n3,2\n"),
        ("b.csv", "id,v\n4,fifth\n"),
        ("c.csv", "id,v\n1,7\n4,8\n"),
    ];
    let sandbox = Sandbox::new(UNORDERED, STRICT);
    sync_files(&sandbox, &files);
    // A retry that fails must not move them either.
    sandbox.run(&["ingest", "--retry-rejected"]);
    let times = "SELECT _valid_from FROM history.orders WHERE v IN ('7', '8', '2') ORDER BY id";
    let before = sandbox.sql(times);
    sandbox.configure(UNORDERED, LOOSE);
    sandbox.run(&["rebuild"]);
    assert_eq!(sandbox.sql("SELECT v FROM orders ORDER BY id"), ["7", "third", "2", "8"]);
    let versions = sandbox.sql("SELECT v FROM history.orders ORDER BY id, _position").join(" ");
    assert_eq!(versions, "first 7 1 second third 1 fourth 2 fifth 8");
    assert_eq!(sandbox.sql(times), before);
    sandbox.run(&["verify"]);
}

#[test]
fn rejects_are_dismissed_by_id_input_or_table() {
    let copy = "[tables.copy]\nsource = 'shop'\nkey = 'id'\ntypes = { v = 'int' }";
    let sandbox = Sandbox::new(UNORDERED, &format!("{STRICT}\n{copy}"));
    sync_files(&sandbox, &[("a.csv", "id,v\n1,x\n2,y\n"), ("ba.csv", "id,v\n3,z\n4,4\n")]);
    let dismiss = |more: &[&str], status, phrase| {
        sandbox.fails(&[&["ingest", "--dismiss-rejected"], more].concat(), status, &[phrase])
    };
    dismiss(&["--id", "1"], 0, "orders: 1 bad records dismissed");
    dismiss(&["--id", "1"], 1, "no bad record");
    dismiss(&["--input", "a.csv"], 0, "copy: 1 bad");
    dismiss(&["--table", "copy"], 0, "copy: 1 bad");
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT input, tables FROM rejected.shop"), ["inbox/ba.csv,orders"]);
}

#[test]
fn a_mended_file_loses_its_old_rejects_and_an_overwritten_one_keeps_them() {
    let sandbox = Sandbox::new(&format!("{ROWS}\non_error = 'quarantine'"), STRICT);
    let file = |rows: &str| format!("op,lsn,id,v\n{}\n", rows.replace(' ', "\n"));
    sync_files(&sandbox, &[("a.csv", &file("c,1,1,1 c,2,2,x c,3,3,y c,4,4,z")), ("b.csv", &file("c,5,5,x"))]);
    sync_files(&sandbox, &[("a.csv", &file("c,1,1,1 c,2,2,22 c,4,4,z")), ("b.csv", &file("c,5,5,55"))]);
    assert_eq!(rejects(&sandbox), ["inbox/a.csv,4"]);
    sandbox.write("inbox/a.csv", file("c,6,6,6 c,7,7,7"));
    sandbox.fails(&["sync"], 0, &["earlier bad ones stay"]);
    assert_eq!(rejects(&sandbox), ["inbox/a.csv,4"]);
}

#[test]
fn a_sync_of_one_table_reports_only_what_no_table_takes() {
    let sandbox = Sandbox::debezium("[tables.people]\nsource = 'shop'\nkey = 'id'");
    let mut all = events("c(1,a)@1");
    for table in ["people", "stray"] {
        all.push(envelope("c", 2, json!({ "id": 1 })));
        all.last_mut().unwrap()["source"]["table"] = json!(table);
    }
    sandbox.deliver(&all);
    let report: Value = sandbox.run(&["sync", "--table", "orders", "--json"]).parse().unwrap();
    assert_eq!(report["unrouted"], json!({ "shop.public.stray": 1 }));
}

#[test]
fn a_rebuild_clears_only_the_failures_that_it_can_have_cured() {
    let sandbox = Sandbox::new(ROWS, STRICT);
    sync_files(&sandbox, &[("a.csv", "op,lsn,id,v\nc,1,1,1\n")]);
    sandbox.write("inbox/b.csv", "op,lsn,id,v\nc,2,2,x\n");
    sandbox.fails(&["sync"], 1, &["b.csv:2"]);
    sandbox.run(&["rebuild"]);
    assert!(sandbox.run(&["status"]).contains("stopped"));
    sandbox.configure(ROWS, LOOSE);
    sandbox.run(&["rebuild"]);
    assert!(!sandbox.run(&["status"]).contains("stopped"));
}
