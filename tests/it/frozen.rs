//! The stored format. `tests/frozen` has warehouses that every later version must be able to go on with.

use std::path::Path;

use serde_json::json;

use crate::support::{Sandbox, copy_folder, events, project_file};

const FROZEN: &str = "tests/frozen/v1";
const KEYS: u32 = 40;

/// The input that the frozen warehouse has read, run by run. It must never change: a file is known by its bytes.
fn runs() -> [Vec<(String, String)>; 2] {
    let file = |name: &str, rows: &str| (format!("inbox/{name}.csv"), format!("op,lsn,at,id,email,total\n{rows}"));
    // One file for each key is more than the ledger keeps in the log, so it has a segment too.
    let insert = |n| file(&format!("load-{n}"), &format!("c,{n},2026-01-01,k{n},user{n}@example.com,{n}.50\n"));
    let changes = "u,110,2026-01-05,k1,user1@example.com,100\nd,120,2026-01-06,k2,,\n";
    [(1..=KEYS).map(insert).collect(), vec![file("changes", changes)]]
}

fn project() -> Sandbox {
    let mut sandbox = Sandbox::new(
        "format = 'rows'\nop = 'op'\nposition = ['lsn']\ntime = 'at'",
        "key = ['id']\nhistory = true\nmask = { email = 'hash' }",
    );
    sandbox.environment.push(("SILT_MASK_KEY".into(), "frozen".into()));
    sandbox
}

fn holds(folder: &Path, wanted: &str) -> bool {
    folder.read_dir().unwrap().any(|entry| entry.unwrap().file_name().to_string_lossy().contains(wanted))
}

#[test]
fn a_warehouse_of_format_version_one_goes_on() {
    let sandbox = project();
    copy_folder(&project_file(FROZEN), &sandbox.path("warehouse"));
    let parts = [
        ("current/orders", "deletion_vector"),
        ("history/orders", "deletion_vector"),
        ("raw/orders/_delta_log", ".checkpoint."),
        ("raw/orders/_silt", "ledger"),
    ];
    for (folder, name) in parts {
        assert!(holds(&sandbox.path("warehouse").join(folder), name), "{folder} has no {name}");
    }
    sandbox.run(&["verify"]);

    // These files have new times, as they would after a move to another machine, and must not be read again.
    runs().concat().iter().for_each(|(name, text)| sandbox.write(name, text));
    let report: serde_json::Value = serde_json::from_str(&sandbox.run(&["sync", "--json"])).unwrap();
    assert_eq!(report["tables"][0]["read"], 0, "{report}");

    // A late update, one that loses to a delete, a delete, and a new key with an address that is already hashed.
    let more = "u,105,2026-01-03,k1,user1@example.com,50\nu,115,2026-01-04,k2,user2@example.com,60\n\
                d,130,2026-01-07,k3,,\nc,140,2026-01-08,k0,user4@example.com,0.25\n";
    let (name, text) = &runs()[1][0];
    sandbox.write(name, format!("{text}{more}"));
    let report: serde_json::Value = serde_json::from_str(&sandbox.run(&["sync", "--json"])).unwrap();
    assert_eq!(report["tables"][0]["merged"]["events"], 4, "{report}");

    let check = || {
        sandbox.run(&["verify"]);
        let totals = "SELECT count(id), count(DISTINCT email), sum(total) FROM t";
        assert_eq!(sandbox.read_with_deltalake("current/orders", totals), ["39,38,932.75"]);
        let versions =
            "SELECT total, date_part('day', _valid_to) FROM history.orders WHERE id = 'k1' ORDER BY _position";
        assert_eq!(sandbox.sql(versions), ["1.50,3", "50.00,5", "100.00,"]);
    };
    check();
    sandbox.run(&["maintain", "--retain", "0s"]);
    check();
}

/// A project that version 1 wrote, whose input has since been cleared away. `releases` has `_spelling`, `stores` two
/// whole snapshots, and `orders` a second Debezium snapshot whose last row, of key 3, ends it.
fn with_other_feeds(settings_of_releases: &str) -> Sandbox {
    let sandbox = project();
    copy_folder(&project_file("tests/frozen/v1-feeds"), &sandbox.path(""));
    ["sheets", "nightly"].iter().for_each(|folder| std::fs::create_dir(sandbox.path(folder)).unwrap());
    sandbox.write("sheets/2.csv", "id,version,shipped,born\n3,2.25,true,1992-05-06\n");
    sandbox.run(&["sync"]);
    let config = std::fs::read_to_string(sandbox.path("silt.toml")).unwrap();
    sandbox.write("silt.toml", config + settings_of_releases);
    sandbox
}

#[test]
fn the_spelling_that_version_one_kept_is_given_back_or_hidden_with_its_column() {
    let sandbox = with_other_feeds("types = { version = 'text', shipped = 'text' }\nmask.born = 'redact'");
    assert_eq!(sandbox.sql("SELECT count(*) FROM raw.releases WHERE _spelling LIKE '%2 Feb 1990%'"), ["1"]);
    sandbox.run(&["rebuild"]);
    assert_eq!(
        sandbox.sql("SELECT version, shipped FROM releases ORDER BY id"),
        ["1.10,TRUE", "1.1,false", "2.25,true"]
    );
    assert_eq!(sandbox.sql("SELECT count(_spelling) FROM raw.releases"), ["0"]);
}

#[test]
fn the_snapshots_that_version_one_stored_go_on() {
    let sandbox = with_other_feeds("");
    sandbox.write("nightly/c.csv", "id,city\n1,Lund\n3,Riga\n");
    sandbox.deliver(&events("u(1,late)@50 u(2,late)@60"));
    sandbox.run(&["sync"]);
    sandbox.run(&["erase", "--table", "orders", "--key", "3"]);
    assert_eq!(
        sandbox.sql("SELECT _op, id FROM raw.stores WHERE _input LIKE '%c.csv' AND id > 0 ORDER BY id"),
        ["d,2", "r,3"]
    );
    for command in ["verify", "rebuild"] {
        sandbox.run(&[command]);
        assert_eq!(sandbox.sql("SELECT id, city FROM stores ORDER BY id"), ["1,Lund", "3,Riga"]);
        assert_eq!(sandbox.sql("SELECT id, v FROM orders"), ["1,second"]);
    }
}

#[test]
fn a_required_column_is_not_taken_for_new_by_a_table_of_version_one() {
    let sandbox = with_other_feeds("");
    let field = |name, kind| json!({ "field": name, "type": kind, "optional": false });
    let after = json!({ "field": "after", "type": "struct", "fields": [field("id", "int64"), field("v", "string")] });
    let change = &events("c(4,new)@200")[0];
    sandbox.deliver(&[json!({ "schema": { "type": "struct", "fields": [after] }, "payload": change })]);
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT count(*) FROM orders"), ["3"]);
}

#[test]
#[ignore = "writes the frozen warehouse, once for each version of the format"]
fn freeze() {
    assert!(!project_file(FROZEN).exists(), "a frozen warehouse is never written again");
    let sandbox = project();
    for (run, files) in runs().iter().enumerate() {
        files.iter().for_each(|(name, text)| sandbox.write(name, text));
        sandbox.run(&["sync"]);
        if run == 0 {
            sandbox.run(&["maintain"]);
        }
    }
    copy_folder(&sandbox.path("warehouse"), &project_file(FROZEN));
}
