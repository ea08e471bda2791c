//! `silt resync` from an export. The tests of live sources have it beside running writers.

use crate::support::{Sandbox, events};

const ROWS: &str = "SELECT id, v FROM orders ORDER BY id";
const RESYNC: [&str; 5] = ["resync", "--table", "orders", "--from", "export.csv"];

#[test]
fn a_copy_outranks_what_was_logged_before_it_and_keeps_history() {
    let sandbox = Sandbox::debezium("history = true\nsnapshots = 'partial'\ntruncates = 'ignore'");
    sandbox.play("c(1,a)@10 c(2,gone)@20");
    sandbox.deliver(&events("u(1,unread)@30"));
    sandbox.write("export.csv", "id,v,big\n1,copy,\n3,copy,\n");
    sandbox.run(&RESYNC);
    assert_eq!(sandbox.sql(ROWS), ["1,copy", "3,copy"]);
    sandbox.play("c(2,gone)@20 u(1,late)@25 u(3,after)@40");
    for command in ["verify", "rebuild"] {
        sandbox.run(&[command]);
        assert_eq!(sandbox.sql(ROWS), ["1,copy", "3,after"]);
    }
    let versions = sandbox.sql("SELECT v FROM history.orders WHERE id = 1 ORDER BY _position");
    assert_eq!(versions, ["a", "late", "unread", "copy"]);

    sandbox.write("export.csv", "id,v,big\n1,again,\n");
    sandbox.run(&RESYNC);
    sandbox.write("export.csv", "id,v,big\n4,and again,\n");
    sandbox.run(&RESYNC);
    assert_eq!(sandbox.sql(ROWS), ["4,and again"]);
}

#[test]
fn it_serves_feeds_with_no_position_and_snapshots() {
    for format in ["rows", "snapshot"] {
        let sandbox = Sandbox::new(&format!("format = '{format}'"), "key = 'id'\nmask.secret = 'redact'");
        sandbox.write("inbox/1.csv", "id,v,secret\n1,a,x\n2,a,x\n");
        sandbox.run(&["sync"]);
        sandbox.write("export.csv", "id,v,secret\n1,copy,x\n");
        sandbox.run(&RESYNC);
        assert_eq!(sandbox.sql("SELECT id, v, secret FROM orders"), ["1,copy,[redacted]"]);
        sandbox.write("inbox/2.csv", "id,v,secret\n1,after,x\n");
        sandbox.run(&["sync"]);
        assert_eq!(sandbox.sql(ROWS), ["1,after"]);
    }
}

#[test]
fn it_gets_a_table_past_a_bad_record() {
    let sandbox = Sandbox::debezium("");
    sandbox.play("c(1,a)@10");
    sandbox.write("inbox/bad.jsonl", "{\"op\": \"u\", nonsense}\n");
    sandbox.fails(&["sync"], 1, &["bad.jsonl:1"]);
    sandbox.write("export.csv", "id,v\n1,copy\n");
    sandbox.run(&RESYNC);
    sandbox.play("c(2,after)@20");
    assert_eq!(sandbox.sql(ROWS), ["1,copy", "2,after"]);
}

#[test]
fn a_missing_or_nearly_empty_export_changes_nothing() {
    let sandbox = Sandbox::debezium("");
    sandbox.play(&(1..=300).map(|key| format!("c({key},a)@{key} ")).collect::<String>());
    sandbox.fails(&RESYNC[..3], 2, &["--from"]);
    sandbox.fails(&RESYNC, 1, &["export.csv"]);
    sandbox.write("export.csv", "id,v\n1,a\n");
    sandbox.fails(&RESYNC, 1, &["299 of the table's 300", "--accept-deletes"]);
    assert_eq!(sandbox.sql("SELECT count(*) FROM orders"), ["300"]);
    sandbox.run(&[&RESYNC[..], &["--accept-deletes"]].concat());
    assert_eq!(sandbox.sql(ROWS), ["1,a"]);
}

#[test]
fn an_export_that_is_not_one_whole_table_changes_nothing() {
    let (one, two) = ("id,v\n1,x\n", "id,v\n2,x\n");
    let cases: [(&[(&str, &str)], &str); 5] = [
        (&[("orders_2026-03-01.csv", "id,v\n1,x\n2,x\n"), ("orders_2026-03-02.csv", one)], "orders_2026-03-02.csv:2"),
        (&[("orders.csv", "id,v\n1,x\n1,y\n")], "one key twice"),
        (&[("orders.csv", "")], "empty"),
        (&[("data_0.csv", one), ("data_2.csv", two)], "is missing"),
        (&[("part-00000.csv", one), ("_temporary/0/part-00001.csv", two)], "still writing"),
    ];
    for (files, phrase) in cases {
        let sandbox = Sandbox::debezium("");
        sandbox.play("c(1,a)@1 c(2,b)@2");
        files.iter().for_each(|(name, text)| sandbox.write(&format!("export/{name}"), text));
        sandbox.fails(&["resync", "--table", "orders", "--from", "export"], 1, &[phrase]);
        assert_eq!(sandbox.sql(ROWS), ["1,a", "2,b"]);
    }
}
