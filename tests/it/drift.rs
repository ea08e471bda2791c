//! Schema changes: applied to old rows where the feed says how, and always reported.

use serde_json::{Value, json};

use crate::support::{Sandbox, binlog, envelope, in_every_order};

fn insert(second: i64, row: Value) -> Value {
    binlog("c", second, row, Value::Null)
}

fn ddl(second: i64, clauses: &str) -> Value {
    let (source, changes) =
        (&insert(second, Value::Null)["source"], json!([{ "type": "ALTER", "id": "\"shop\".\"orders\"" }]));
    json!({ "source": source, "databaseName": "shop", "ddl": format!("ALTER TABLE orders {clauses}"), "tableChanges": changes })
}

/// A PostgreSQL insert with a schema, in which any column `tier` is described by `tier`.
fn with_schema(position: i64, row: Value, tier: Option<Value>) -> Value {
    let fields: Vec<_> =
        [json!({ "field": "id", "type": "int32", "optional": false })].into_iter().chain(tier).collect();
    let schema = json!({ "type": "struct", "fields": [{ "field": "after", "type": "struct", "fields": fields }] });
    json!({ "schema": schema, "payload": envelope("c", position, row) })
}

fn with_history() -> Sandbox {
    Sandbox::debezium("history = true")
}

fn columns_of(sandbox: &Sandbox, table: &str) -> String {
    let header = sandbox.run(&["sql", "--format", "csv", &format!("SELECT * FROM {table}")]);
    let mut names: Vec<_> = header.lines().next().unwrap().split(',').filter(|name| !name.starts_with('_')).collect();
    names.sort_unstable();
    names.join(",")
}

#[test]
fn adds_renames_and_drops_leave_old_rows_as_the_source_has_them() {
    let story = [
        insert(1, json!({ "id": 1, "cost": 5, "old": "x" })),
        ddl(2, "ADD COLUMN tier INT DEFAULT 4, RENAME COLUMN cost TO fee"),
        ddl(3, "DROP COLUMN old"),
        insert(4, json!({ "id": 2, "fee": 6, "tier": null })),
    ];
    in_every_order(&story, with_history, |sandbox| {
        assert_eq!(sandbox.sql("SELECT id, fee, tier FROM orders ORDER BY id"), ["1,5,4", "2,6,"]);
        assert_eq!(
            [columns_of(sandbox, "orders"), columns_of(sandbox, "history.orders")],
            ["fee,id,tier", "fee,id,old,tier"]
        );
    });
}

#[test]
fn a_default_in_the_schema_fills_only_the_rows_from_before_its_column() {
    let tier = || Some(json!({ "field": "tier", "type": "int32", "optional": true, "default": 4 }));
    let story = [
        with_schema(1, json!({ "id": 1 }), None),
        with_schema(2, json!({ "id": 2, "tier": 9 }), tier()),
        with_schema(3, json!({ "id": 3, "tier": null }), tier()),
    ];
    in_every_order(&story, with_history, |sandbox| {
        assert_eq!(sandbox.sql("SELECT id, tier FROM orders ORDER BY id"), ["1,4", "2,9", "3,"]);
    });
}

#[test]
fn a_default_leaves_the_nulls_of_an_export_that_has_its_column() {
    let sandbox = Sandbox::debezium("initial = 'export.csv'");
    sandbox.write("export.csv", "id,tier\n1,\n");
    let tier = json!({ "field": "tier", "type": "int32", "optional": true, "default": 4 });
    sandbox.deliver(&[with_schema(2, json!({ "id": 2, "tier": 9 }), Some(tier))]);
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT id, tier FROM orders ORDER BY id"), ["1,", "2,9"]);
}

#[test]
fn a_column_that_comes_as_another_goes_is_not_filled_with_its_default() {
    let column = |name| Some(json!({ "field": name, "type": "int32", "optional": true, "default": 4 }));
    let sandbox = Sandbox::debezium("");
    sandbox.deliver(&[with_schema(1, json!({ "id": 1, "rank": 7 }), column("rank"))]);
    sandbox.deliver(&[with_schema(2, json!({ "id": 2, "tier": 9 }), column("tier"))]);
    sandbox.fails(&["sync"], 1, &["`tier`", "`rename`"]);
    sandbox.configure("format = 'debezium'", "key = 'id'\nrename.rank = 'tier'");
    sandbox.run(&["rebuild"]);
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT id, tier FROM orders ORDER BY id"), ["1,7", "2,9"]);
}

#[test]
fn a_default_that_no_event_gives_fails_each_sync_until_a_resync() {
    for clauses in
        ["ADD COLUMN v VARCHAR(40) DEFAULT (uuid())", "DROP COLUMN w, ADD COLUMN v INT, RENAME COLUMN v TO w"]
    {
        let sandbox = with_history();
        sandbox.deliver(&[insert(1, json!({ "id": 1, "w": 5 })), ddl(2, clauses)]);
        sandbox.fails(&["sync"], 1, &["no event says which", "silt resync --table orders"]);
        sandbox.fails(&["sync"], 1, &["no event says which"]);
        sandbox.write("export.csv", "id,v,w\n1,a,6\n");
        sandbox.run(&["resync", "--table", "orders", "--from", "export.csv"]);
        sandbox.run(&["sync"]);
        assert_eq!(sandbox.sql("SELECT w FROM history.orders ORDER BY _position"), ["5", "6"]);
    }
}

#[test]
fn a_masked_columns_default_and_its_new_name_stay_masked() {
    let sandbox = Sandbox::debezium("mask.email = 'redact'");
    sandbox.deliver(&[insert(1, json!({ "id": 1 })), ddl(2, "ADD email VARCHAR(40) DEFAULT 'secret@example.com'")]);
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT email FROM orders"), ["[redacted]"]);
    let log = std::fs::read_to_string(sandbox.path(format!("warehouse/raw/orders/_delta_log/{:020}.json", 0))).unwrap();
    assert!(!log.contains("secret@"));
    sandbox.deliver(&[
        ddl(3, "RENAME COLUMN email TO contact"),
        insert(4, json!({ "id": 2, "contact": "b@example.com" })),
    ]);
    sandbox.fails(&["sync"], 1, &["contact", "rename = "]);
}

#[test]
fn a_column_that_comes_as_a_hidden_one_goes_stops_the_table_whatever_else_changed() {
    let (old, new) = (r#"{"id":1,"email":"a@example.com"}"#, r#"{"id":2,"contact":"b@example.com","tier":1}"#);
    let (old_csv, new_csv) = ("id,email\n1,a@example.com\n", "id,contact,tier\n2,b@example.com,1\n");
    let both = format!("{old}\n{new}\n");
    let deliveries: [&[&[&str]]; 5] =
        [&[&[old], &[new]], &[&[&both]], &[&[old_csv], &[new_csv]], &[&[old_csv, new_csv]], &[&[new_csv, old_csv]]];
    for runs in deliveries {
        let sandbox = Sandbox::new("format = 'rows'", "key = 'id'\nmask.email = 'hash'");
        for (run, files) in runs.iter().enumerate() {
            files.iter().enumerate().for_each(|(file, text)| sandbox.write(&format!("inbox/{run}-{file}.txt"), text));
            if run + 1 < runs.len() {
                sandbox.run(&["sync"]);
            }
        }
        sandbox.fails(&["sync"], 1, &["`contact` may be the hidden `email`"]);
    }
}

#[test]
fn drift_is_in_the_report_the_status_and_a_table() {
    let sandbox = Sandbox::new("format = 'rows'", "key = 'id'");
    sandbox.write("inbox/1.csv", "id,total,old\n1,5,x\n");
    sandbox.fails(&["sync"], 0, &["orders: the table was created"]);
    sandbox.write("inbox/2.csv", "id,total,channel\n2,5.25,web\n");
    let lines =
        ["`total` was retyped from bigint to decimal(38,2)", "`old` has vanished", "`channel` was added as text"];
    sandbox.fails(&["sync"], 0, &lines);
    sandbox.write("inbox/3.csv", "id,total,channel\n3,1,web\n");
    assert!(!sandbox.fails(&["sync"], 0, &[]).contains("column"));
    sandbox.run(&["maintain", "--retain", "0s"]);
    let status = sandbox.run(&["status"]);
    assert!(lines.iter().all(|line| status.contains(line)), "{status}");
    assert_eq!(
        sandbox.sql("SELECT \"table\", \"column\", change, before FROM silt.schema_changes ORDER BY seen_at, change"),
        ["orders,,created,", "orders,channel,added,", "orders,total,retyped,bigint", "orders,old,vanished,text"]
    );
}
