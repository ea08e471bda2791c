//! Each stop that `types` causes, and the cure that its hint names.

use serde_json::json;

use super::{DEBEZIUM, ROWS, sync_files};
use crate::support::{Sandbox, envelope};

fn typed(name: &str) -> String {
    format!("key = 'id'\ntypes = {{ v = '{name}' }}")
}

fn rebuild_as(sandbox: &Sandbox, source: &str, name: &str) {
    sandbox.configure(source, &typed(name));
    sandbox.run(&["rebuild"]);
}

#[test]
fn a_stored_value_that_does_not_fit_asks_for_the_setting_that_reads_it() {
    let sandbox = Sandbox::new(ROWS, &typed("text"));
    sync_files(&sandbox, &[("a.csv", "op,lsn,id,v\nc,1,1,31/01/2026\n")]);
    sandbox.configure(ROWS, &typed("date"));
    let said = sandbox.fails(&["rebuild"], 1, &["a.csv:2", "`dates`", "--drop-batch 1"]);
    assert!(!said.contains("mend"), "{said}");
    rebuild_as(&sandbox, &format!("{ROWS}\ndates = 'day-first'"), "date");
    assert_eq!(sandbox.sql("SELECT v FROM orders"), ["2026-01-31"]);
}

#[test]
fn a_decimal_that_needs_more_places_gets_them() {
    let sandbox = Sandbox::new(DEBEZIUM, &typed("decimal(12,2)"));
    sandbox.deliver(&[envelope("c", 1, json!({ "id": 1, "v": "1.25" }))]);
    sandbox.run(&["sync"]);
    sandbox.deliver(&[envelope("c", 2, json!({ "id": 2, "v": "1.125" }))]);
    sandbox.fails(&["sync"], 1, &["`types`"]);
    sandbox.configure(DEBEZIUM, &typed("decimal(12,3)"));
    sandbox.fails(&["rebuild"], 1, &["decimal(12,3,digits)"]);
    rebuild_as(&sandbox, DEBEZIUM, "decimal(12,3,digits)");
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT v FROM orders ORDER BY id"), ["1.250", "1.125"]);
}

#[test]
fn a_unit_is_changed_with_the_stored_times_kept_or_fetched_again() {
    let start = || {
        let sandbox = Sandbox::new(ROWS, &typed("timestamp(s)"));
        sync_files(&sandbox, &[("a.csv", "op,lsn,id,v\nc,1,1,86400000\n")]);
        sandbox.configure(ROWS, &typed("timestamp(ms)"));
        sandbox.fails(&["rebuild"], 1, &["\"timestamp\"", "`exclude`", "silt resync"]);
        sandbox
    };
    let kept = start();
    ["timestamp", "timestamp(ms)"].iter().for_each(|name| rebuild_as(&kept, ROWS, name));
    assert_eq!(kept.sql("SELECT v FROM orders"), ["1972-09-27T00:00:00"]);

    let fetched = start();
    fetched.configure(ROWS, &format!("{}\nexclude = ['v']", typed("timestamp(ms)")));
    fetched.run(&["rebuild"]);
    rebuild_as(&fetched, ROWS, "timestamp(ms)");
    fetched.write("export.csv", "id,v\n1,86400000\n");
    fetched.run(&["resync", "--table", "orders", "--from", "export.csv"]);
    assert_eq!(fetched.sql("SELECT v FROM orders"), ["1970-01-02T00:00:00"]);
}
