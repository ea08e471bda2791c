//! Values keep their meaning, from each kind of schema to SQL.

mod declared;
mod files;
mod schema_changes;
mod select;

use serde_json::{Value, json};

use crate::support::{START_MS, Sandbox};

/// Where a MySQL event of `orders` is in the binlog. Its time is `position` seconds after the start.
fn binlog(position: i64) -> Value {
    json!({
        "connector": "mysql", "db": "shop", "table": "orders", "snapshot": "false", "server_id": 1,
        "file": "binlog.000001", "pos": position, "row": 0, "ts_ms": START_MS + 1000 * position,
    })
}

fn insert(position: i64, row: Value) -> Value {
    json!({ "op": "c", "after": row, "source": binlog(position) })
}

/// An event with a Connect schema for `id` and, unless `field` is null, for `v`.
fn with_schema(event: Value, mut field: Value) -> Value {
    let mut fields = vec![json!({ "field": "id", "type": "int32", "optional": false })];
    if let Some(own) = field.as_object_mut() {
        own.entry("optional").or_insert(true.into());
        own.insert("field".into(), "v".into());
        fields.push(field);
    }
    let after = json!({ "field": "after", "type": "struct", "fields": fields });
    json!({ "schema": { "type": "struct", "fields": [after] }, "payload": event })
}

/// A table of plain rows, after a sync of each CSV file in turn.
fn from_csv(source: &str, table: &str, files: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new(&format!("format = 'rows'\n{source}"), &format!("key = ['id']\n{table}"));
    for (number, text) in files.iter().enumerate() {
        sandbox.write(&format!("inbox/{number}.csv"), text);
        sandbox.run(&["sync"]);
    }
    sandbox
}

fn values(sandbox: &Sandbox) -> Vec<String> {
    let rows = sandbox.sql("SELECT id, v FROM orders ORDER BY id");
    rows.iter().map(|row| row.split_once(',').unwrap().1.to_owned()).collect()
}
