//! A column with no declared type gets one at its first commit, which then only widens.

use serde_json::json;

use super::{rows, synced};
use crate::support::{Sandbox, envelope};

const ROWS: &str = "format = 'rows'";

fn type_of_v(sandbox: &Sandbox) -> String {
    sandbox.sql("SELECT DISTINCT arrow_typeof(v) FROM orders").concat()
}

#[test]
fn a_value_that_would_turn_a_column_into_text_is_a_bad_record() {
    let cases = [("10.50", "N/A"), ("7", "007"), ("true", "maybe"), ("2026-01-31", "soon"), ("7", "true")];
    for (first, misfit) in cases {
        let sandbox = synced(ROWS, "", &[("1.csv", &format!("id,v\n1,{first}\n"))]);
        let before = type_of_v(&sandbox);
        sandbox.write("inbox/2.csv", format!("id,v\n2,{first}\n3,{misfit}\n"));
        sandbox.fails(&["sync"], 1, &["2.csv:3", "`v` does not fit", "`types`"]);
        sandbox.configure(&format!("{ROWS}\non_error = 'quarantine'"), "key = 'id'");
        sandbox.run(&["sync"]);
        assert_eq!((rows(&sandbox), type_of_v(&sandbox)), (vec![format!("1,{first}"), format!("2,{first}")], before));
    }
}

#[test]
fn the_way_out_of_a_misfit_keeps_the_earlier_values() {
    let sandbox = synced(ROWS, "", &[("1.csv", "id,v\n1,10.50\n")]);
    sandbox.write("inbox/2.jsonl", "{\"id\":2,\"v\":\"N/A\"}\n");
    sandbox.fails(&["sync"], 1, &["2.jsonl:1"]);
    sandbox.configure(ROWS, "key = 'id'\ntypes.v = 'text'");
    sandbox.run(&["rebuild"]);
    sandbox.run(&["sync"]);
    assert_eq!(rows(&sandbox), ["1,10.50", "2,N/A"]);
}

#[test]
fn a_fixed_type_widens_without_loss() {
    let cases = [
        ("7", "0.125", ["1,7.000000", "2,0.125000"]),
        ("1.5", "NaN", ["1,1.5", "2,NaN"]),
        ("2026-01-31", "2026-02-01 10:00", ["1,2026-01-31T00:00:00", "2,2026-02-01T10:00:00"]),
        ("\"\"", "7", ["1,", "2,7"]),
    ];
    for (first, second, expected) in cases {
        let files = [format!("id,v\n1,{first}\n"), format!("id,v\n2,{second}\n")];
        assert_eq!(rows(&synced(ROWS, "history = true", &[("1.csv", &files[0]), ("2.csv", &files[1])])), expected);
    }
}

#[test]
fn the_first_commit_goes_by_all_its_values_even_if_some_were_already_written() {
    let sandbox = Sandbox::new(ROWS, "key = 'id'");
    let config = std::fs::read_to_string(sandbox.path("silt.toml")).unwrap();
    sandbox.write("silt.toml", format!("memory = '16MiB'\n{config}"));
    for file in 0..4 {
        let numbers: String = (0..50_000).map(|row| format!("{},1.10\n", file * 50_000 + row)).collect();
        sandbox.write(&format!("inbox/{file}.csv"), format!("id,v\n{numbers}"));
    }
    sandbox.write("inbox/9.csv", "id,v\n-1,1.10.1\n");
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT v, count(*) FROM raw.orders GROUP BY v ORDER BY v"), ["1.10,200000", "1.10.1,1"]);
    assert_eq!(sandbox.sql("SELECT min(_batch_id) FROM raw.orders"), ["2"], "the types were committed first");
}

#[test]
fn a_field_of_documents_that_has_mixed_types_becomes_json() {
    let hex = "65a1b2c3d4e5f60718293a4b";
    let ids = [json!(7), json!("7"), json!({ "$oid": hex }), json!(hex)];
    let insert = |place: usize| {
        let (time, id) = (json!({ "$timestamp": { "t": 1_767_225_600, "i": place } }), &ids[place]);
        json!({ "operationType": "insert", "clusterTime": time, "documentKey": { "_id": id }, "fullDocument": { "_id": id, "n": place } })
    };
    for runs in [vec![vec![0, 1, 2, 3]], vec![vec![0], vec![1, 2], vec![3]], vec![vec![2], vec![3], vec![0, 1]]] {
        let sandbox = Sandbox::new("format = 'mongodb'", "history = true");
        for run in runs {
            sandbox.deliver(&run.into_iter().map(insert).collect::<Vec<_>>());
            sandbox.run(&["sync"]);
        }
        sandbox.run(&["verify"]);
        let stored = sandbox.sql("SELECT replace(_id, '\"', chr(39)) FROM orders ORDER BY n");
        assert_eq!(stored, ["7".into(), "'7'".into(), format!("{{'$oid':'{hex}'}}"), format!("'{hex}'")]);
    }
}

#[test]
fn select_passes_a_column_on_as_it_was_written() {
    let files = [("1.csv", "sku,v\n2,a\n1.1,c\n"), ("2.csv", "sku,v\n2,b\n1.10,d\n9,\n")];
    for id in ["sku", "CAST(sku AS TEXT)", "sku || ''", "concat(sku)"] {
        let source = format!("{ROWS}\nselect = \"SELECT * FROM (SELECT {id} AS id, v FROM input WHERE v <> 'z')\"");
        assert_eq!(rows(&synced(&source, "", &files)), ["1.1,c", "1.10,d", "2,b"], "{id}");
    }
}

#[test]
fn an_export_and_its_feed_agree_on_types_whichever_sync_read_them() {
    let field = |name, kind| json!({ "field": name, "type": kind });
    let after = json!({ "field": "after", "type": "struct", "fields": [field("id", "int64"), field("v", "boolean"), field("b", "bytes")] });
    let change = envelope("u", 1, json!({ "id": 1, "v": true, "b": "3q0=" }));
    let change = json!({ "schema": { "type": "struct", "fields": [after] }, "payload": change });
    for is_export_first in [false, true] {
        let sandbox = Sandbox::debezium("history = true\ninitial = 'export.csv'");
        sandbox.write("export.csv", "id,v,b\n1,t,\\xdead\n2,f,\n");
        if is_export_first {
            sandbox.run(&["sync"]);
        }
        sandbox.deliver(std::slice::from_ref(&change));
        sandbox.run(&["sync"]);
        sandbox.run(&["verify"]);
        assert_eq!(sandbox.sql("SELECT id, NOT v, b FROM history.orders ORDER BY id"), ["1,false,\\xdead", "2,true,"]);
    }

    let sandbox = Sandbox::debezium("history = true\ninitial = 'export.parquet'");
    sandbox.run(&["sql", "COPY (SELECT 1 AS id, 1.5::decimal(4,2) AS v) TO 'export.parquet'"]);
    sandbox.deliver(&[envelope("u", 1, json!({ "id": 1, "v": "1.50" }))]);
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT v * 2 FROM history.orders"), ["3.00"]);
}

#[test]
fn a_typed_export_waits_for_the_feed_to_name_the_key() {
    let sandbox = Sandbox::new("format = 'debezium'", "initial = 'export.parquet'");
    sandbox.run(&["sql", "COPY (SELECT 2 AS id, 'b' AS v) TO 'export.parquet'"]);
    sandbox.write("inbox/1.jsonl", format!("{{\"id\":1}}\t{}\n", envelope("c", 1, json!({ "id": 1, "v": "a" }))));
    sandbox.run(&["sync"]);
    assert_eq!(rows(&sandbox), ["1,a", "2,b"]);
}
