//! History, changing types and settings, and the ways out when a table stops.

use serde_json::{Value, json};

use crate::support::{START_MS, Sandbox, envelope, events};

const VERSIONS: &str = "SELECT id, date_part('second', _valid_from)::int, date_part('second', _valid_to)::int, v, big
    FROM history.orders ORDER BY id, _position";

fn insert(position: i64, mut row: Value) -> [Value; 1] {
    row["id"] = json!(position);
    [envelope("c", position, row)]
}

fn with_schema(position: i64, kind: Value, value: Value) -> [Value; 1] {
    let mut column = kind;
    column["field"] = json!("n");
    let row = json!({ "type": "struct", "field": "after", "fields": [{ "type": "int32", "field": "id" }, column] });
    [json!({ "schema": { "type": "struct", "fields": [row] }, "payload": insert(position, json!({ "n": value }))[0] })]
}

#[test]
fn versions_are_the_same_in_any_order() {
    let stories: [(&str, &[&str]); 4] = [
        ("c(1,a)@5 u(1,a)@15 | u(1,b)@12", &["1,5,12,a,", "1,12,15,b,", "1,15,,a,"]),
        ("c(1,a,A)@1 | u(1,b,~)@3 | u(1,a,B)@2", &["1,1,2,a,A", "1,2,3,a,B", "1,3,,b,B"]),
        ("c(1,a,A)@1 d(1)@3 c(2,a,~)@3 | u(1,a,B)@2", &["1,1,2,a,A", "1,2,3,a,B", "2,3,,a,B"]),
        ("c(1,a)@1 | t()@4 c(3,a)@5 | c(9,a)@2 t()@4", &["1,1,4,a,", "3,5,,a,", "9,2,4,a,"]),
    ];
    for (story, expected) in stories {
        let backwards: Vec<&str> = story.split_whitespace().rev().filter(|word| *word != "|").collect();
        for order in [story.to_owned(), backwards.join("|")] {
            let sandbox = Sandbox::debezium("history = true");
            sandbox.play(&order);
            assert_eq!(sandbox.sql(VERSIONS), expected, "{order}");
        }
    }
}

#[test]
fn as_of_and_changes_read_history_at_source_times() {
    let sandbox = Sandbox::debezium("history = true");
    sandbox
        .play("c(1,a)@1 c(2,a)@2 c(4,a)@3 u(1,b)@10 d(2)@11 c(3,n)@12 u(4,b)@13 u(4,a)@14 c(5,x)@15 d(5)@16 u(1,c)@20");
    assert_eq!(
        sandbox.sql("SELECT id, v FROM as_of('orders', TIMESTAMP '2026-01-01 00:00:11') ORDER BY id"),
        ["1,b", "4,a"]
    );
    let changes = "SELECT _op, id, v FROM changes('orders', '2026-01-01 00:00:05', now()) ORDER BY id";
    assert_eq!(sandbox.sql(changes), ["u,1,c", "d,2,a", "c,3,n"]);
}

#[test]
fn every_debezium_type_is_exact() {
    let sandbox = Sandbox::new("format = 'debezium'", "from = 'samples'\nkey = ['region', 'Seq No']\nhistory = true");
    sandbox.write("inbox/events.gz", include_bytes!("../recorded/pg_types.jsonl.gz"));
    sandbox.run(&["sync"]);
    sandbox.run(&["verify"]);
    let distinct = |column: &str| {
        sandbox.sql(&format!("SELECT DISTINCT {column} FROM orders WHERE {column} IS NOT NULL ORDER BY 1"))
    };
    assert_eq!(distinct("wide").last().unwrap(), "9999999999999999999999999999.9999999999");
    assert_eq!(distinct("dbl"), ["-inf", "-2.5e-300", "0.1", "1e308", "inf", "NaN"]);
    assert_eq!(distinct("day_inf"), ["0001-01-01", "2030-01-01", "9999-12-31"]);
    assert_eq!(distinct("ts_inf"), ["0001-01-01T00:00:00", "2000-01-01T00:00:00", "9999-12-31T23:59:59.999999"]);
    assert_eq!(distinct("tod"), ["00:00:00", "12:30:01.5", "23:59:59.999999"]);
    assert_eq!(distinct("nums"), ["[]", "\"[1.50,-2.25]\""]);
    assert!(distinct("free_num").contains(&"-0.000000000000000000123".to_owned()));
    let rows = sandbox.sql("SELECT count(*) FROM orders");
    assert_eq!(sandbox.read_with_deltalake("current/orders", "SELECT count(\"Seq_No\") FROM t"), rows);
}

#[test]
fn inferred_types_widen_to_the_same_values_in_any_order() {
    let rows = [json!({ "n": 9_007_199_254_740_993_i64, "late": null }), json!({ "n": 1.5, "late": 7 })];
    for order in [[0, 1], [1, 0]] {
        let sandbox = Sandbox::debezium("history = true");
        for place in order {
            sandbox.deliver(&insert(place as i64, rows[place].clone()));
            sandbox.run(&["sync"]);
        }
        let query = "SELECT n, late + 1 FROM t ORDER BY id";
        assert_eq!(sandbox.read_with_deltalake("history/orders", query), ["9007199254740993.00,", "1.50,8"]);
    }
}

#[test]
fn a_change_of_type_that_would_lose_data_stops_the_table_until_it_is_made_text() {
    let sandbox = Sandbox::debezium("");
    sandbox.deliver(&with_schema(1, json!({ "type": "int64" }), json!(9_007_199_254_740_993_i64)));
    sandbox.run(&["sync"]);
    sandbox.deliver(&with_schema(2, json!({ "type": "double" }), json!(0.5)));
    sandbox.fails(&["sync"], 1, &["column `n`", "do not all fit", "silt rebuild"]);
    assert_eq!(sandbox.sql("SELECT n FROM raw.orders"), ["9007199254740993"]);
    sandbox.configure("format = 'debezium'", "key = ['id']\ntypes = { n = 'text' }");
    sandbox.run(&["rebuild"]);
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT n FROM orders ORDER BY id"), ["9007199254740993", "0.5"]);
}

#[test]
fn types_read_what_a_feed_without_a_schema_encodes() {
    let sandbox = Sandbox::debezium("");
    sandbox.deliver(&insert(1, json!({ "total": "BNI=", "day": 20454, "at": 1_767_225_600_000_001_i64 })));
    sandbox.run(&["sync"]);
    sandbox.configure(
        "format = 'debezium'",
        "key = ['id']\ntypes = { total = 'decimal(12,2)', day = 'date', at = 'timestamp(us)' }",
    );
    sandbox.fails(&["sync"], 1, &["`types` changed", "silt rebuild"]);
    sandbox.run(&["rebuild"]);
    assert_eq!(sandbox.sql("SELECT total, day, \"at\" FROM orders"), ["12.34,2026-01-01,2026-01-01T00:00:00.000001"]);
    sandbox.deliver(&insert(2, json!({ "total": "1234" })));
    sandbox.fails(&["sync"], 1, &["could be digits or base64", "decimal(12,2,digits)"]);
}

#[test]
fn awkward_column_names_work_in_every_command() {
    let sandbox = Sandbox::new(
        "format = 'debezium'",
        "key = ['Order No']\nhistory = true\nrename = { name = 'select' }\ntrack = ['select']",
    );
    let row = |name: &str, value: &str| json!({ "Order No": 1, name: value, "_batch_id": 5, "it's \"x\".#": "{{y}}" });
    sandbox.deliver(&[envelope("c", 1, row("name", "a")), envelope("u", 2, row("select", "b"))]);
    ["sync", "verify", "rebuild", "maintain"].iter().for_each(|command| drop(sandbox.run(&[command])));
    let query = "SELECT \"Order_No\", \"select\", source_batch_id, \"it's_\"\"x\"\".#\" FROM as_of('orders', '2026-01-01 00:00:01')";
    assert_eq!(sandbox.sql(query), ["1,a,5,{{y}}"]);
    assert_eq!(sandbox.sql("SELECT _op, \"select\" FROM changes('orders', '2026-01-01 00:00:01', now())"), ["u,b"]);
}

#[test]
fn a_stopped_table_holds_up_no_other() {
    let sandbox =
        Sandbox::debezium("schema_changes = 'stop'\n[tables.copy]\nsource = 'shop'\nfrom = 'orders'\nkey = ['id']");
    sandbox.play("c(1,a)@1");
    sandbox.deliver(&insert(2, json!({ "fresh": true })));
    sandbox.fails(&["sync"], 1, &["orders: column `fresh` was added"]);
    assert_eq!(sandbox.sql("SELECT (SELECT count(*) FROM orders) AS n, (SELECT count(*) FROM copy)"), ["1,2"]);
}

#[test]
fn a_column_that_the_feed_lacks_is_named() {
    for setting in ["track = ['vv']", "types = { vv = 'int' }", "null_keeps = ['vv']"] {
        let sandbox = Sandbox::debezium(setting);
        sandbox.deliver(&events("c(1,a)@1"));
        sandbox.fails(&["sync"], 1, &["never had a column `vv`", "did you mean `v`"]);
    }
}

#[test]
fn an_initial_export_ranks_below_every_change() {
    let sandbox = Sandbox::debezium("history = true\ninitial = 'start.csv'");
    sandbox.write("start.csv", "ID;V\n1;old\n2;old\n3;old\n");
    sandbox.play("u(1,new)@0 d(2)@1");
    std::fs::remove_file(sandbox.path("start.csv")).unwrap();
    sandbox.play("c(4,new)@2");
    assert_eq!(sandbox.sql("SELECT id, v FROM orders ORDER BY id"), ["1,new", "3,old", "4,new"]);
    assert_eq!(sandbox.sql("SELECT count(*) FROM as_of('orders', '1970-01-01')"), ["3"]);
}

#[test]
fn a_truncate_right_after_a_second_snapshot_is_applied() {
    let sandbox = Sandbox::debezium("snapshots = 'complete'");
    for position in [5, 50] {
        let mut row = envelope("r", position, json!({ "id": 1 }));
        row["source"]["snapshot"] = json!("true");
        sandbox.deliver(&[row]);
    }
    sandbox.play("t()@60 | c(2,a)@61");
    assert_eq!(sandbox.sql("SELECT id FROM orders"), ["2"]);
}

#[test]
fn a_log_that_starts_again_is_noticed_even_within_one_batch() {
    let sandbox = Sandbox::debezium("history = true");
    let mut both = events("c(1,a)@900 u(1,b)@4");
    both[1]["source"]["ts_ms"] = json!(START_MS + 86_400_000);
    sandbox.deliver(&both);
    sandbox.fails(&["sync"], 1, &["started again", "epochs"]);
    sandbox.configure("format = 'debezium'\nepochs = [2026-01-01T12:00:00Z]", "key = ['id']\nhistory = true");
    sandbox.run(&["rebuild"]);
    assert_eq!(sandbox.sql("SELECT v FROM history.orders ORDER BY _position"), ["a", "b"]);
}

#[test]
fn rebuild_applies_a_new_key_and_position_and_drops_a_poisoned_batch() {
    let sandbox = Sandbox::new("format = 'rows'\nposition = ['a']", "key = ['v']");
    for (name, rows) in [("1", "1,1,2,x\n1,2,1,y\n"), ("2", "1,3,3,poison\n")] {
        sandbox.write(&format!("inbox/{name}.csv"), format!("id,a,b,v\n{rows}"));
        sandbox.run(&["sync"]);
    }
    sandbox.configure("format = 'rows'\nposition = ['b']", "key = ['id']");
    sandbox.fails(&["sync"], 1, &["`key` and `position` changed"]);
    sandbox.fails(&["rebuild", "--drop-batch", "9"], 1, &["no batch 9"]);
    sandbox.run(&["rebuild", "--drop-batch", &sandbox.sql("SELECT _batch_id FROM raw.orders WHERE v = 'poison'")[0]]);
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT id, v FROM orders"), ["1,x"]);
}

#[test]
fn verify_finds_rows_that_differ() {
    let sandbox = Sandbox::debezium("");
    sandbox.play("c(1,a)@1 c(2,b)@2 c(3,c)@3");
    sandbox.write("export.csv", "id,v\n1,a\n2,other\n4,d\n");
    sandbox.fails(
        &["verify", "--against", "export.csv"],
        1,
        &["1 differ, such as key 2", "1 extra, such as key 3", "1 missing, such as key 4"],
    );

    sandbox.play("d(3)@4");
    let commit = "warehouse/current/orders/_delta_log/00000000000000000001.json";
    let text = std::fs::read_to_string(sandbox.path(commit)).unwrap();
    sandbox.write(
        commit,
        text.lines()
            .filter(|line| !line.contains("deletionVector\"") && !line.contains("\"remove\""))
            .collect::<Vec<_>>()
            .join("\n"),
    );
    sandbox.fails(&["verify"], 1, &["1 extra, such as key 3", "silt rebuild"]);
    sandbox.run(&["rebuild"]);
    sandbox.run(&["verify"]);
}
