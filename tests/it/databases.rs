//! One source with many tables: those that are found, those that are quiet, and input that comes in batches.

use serde_json::{Value, json};

use crate::support::{Sandbox, envelope, json_lines};

fn following(patterns: &str, more: &str) -> Sandbox {
    let sandbox = Sandbox::debezium("");
    follow(&sandbox, patterns, more);
    sandbox
}

fn follow(sandbox: &Sandbox, patterns: &str, more: &str) {
    let source = format!("format = 'debezium'\npath = 'inbox'\ntables = {patterns}");
    sandbox.write("silt.toml", format!("warehouse = 'warehouse'\n[sources.shop]\n{source}\n{more}"));
}

/// An insert of the key `position` into `schema.table`.
fn insert(origin: &str, position: i64) -> Value {
    let (mut event, (schema, table)) =
        (envelope("c", position, json!({ "id": position, "v": origin })), origin.split_once('.').unwrap());
    (event["source"]["schema"], event["source"]["table"]) = (schema.into(), table.into());
    event
}

/// Each event after its message key, which names the table's key.
fn keyed(events: &[Value]) -> String {
    events.iter().map(|event| format!("{{\"id\":{}}}\t{event}\n", event["after"]["id"])).collect()
}

fn sync(sandbox: &Sandbox, file: &str, events: &[Value]) {
    sandbox.write(&format!("inbox/{file}.jsonl"), keyed(events));
    sandbox.run(&["sync"]);
}

fn ids(sandbox: &Sandbox, table: &str) -> Vec<String> {
    sandbox.sql(&format!("SELECT id FROM {table} ORDER BY id"))
}

fn states(sandbox: &Sandbox) -> Vec<String> {
    let status: Value = serde_json::from_str(&sandbox.run(&["status", "--json"])).unwrap();
    let state = |table: &Value| format!("{} {}", table["table"].as_str().unwrap(), table["state"].as_str().unwrap());
    status["tables"].as_array().unwrap().iter().map(state).collect()
}

fn commits(sandbox: &Sandbox, table: &str) -> usize {
    std::fs::read_dir(sandbox.path(format!("warehouse/{table}/_delta_log"))).unwrap().count()
}

#[test]
fn tables_are_found_as_they_appear_and_every_command_knows_them() {
    let sandbox = following("['*', '!tmp_*']", "[defaults]\nhistory = true\n[tables.people]\nmask.v = 'redact'");
    sync(&sandbox, "1", &[insert("public.Orders", 1), insert("public.tmp_load", 2)]);
    sync(&sandbox, "2", &[insert("public.people", 3), insert("sales.orders", 4), insert("public.../../up", 5)]);
    assert_eq!(states(&sandbox), ["______up ok", "orders ok", "people ok", "sales_orders ok"]);
    assert_eq!(sandbox.sql("SELECT v FROM history.people"), ["[redacted]"]);
    assert_eq!([ids(&sandbox, "orders"), ids(&sandbox, "as_of('sales_orders', now())")], [["1"], ["4"]]);
    for command in ["verify", "rebuild", "maintain", "merge"] {
        assert!(sandbox.fails(&[command], 0, &[]).contains("sales_orders: "), "{command}");
    }
    sandbox.run(&["erase", "--table", "sales_orders", "--key", "4"]);
    assert!(ids(&sandbox, "raw.sales_orders").is_empty());
}

#[test]
fn a_wider_pattern_finds_what_was_passed_over_and_a_found_table_can_be_given_settings() {
    let sandbox = following("['orders']", "");
    sync(&sandbox, "1", &[insert("public.orders", 1), insert("public.items", 2)]);
    follow(&sandbox, "['*']", "[tables.orders]\nhistory = true");
    sync(&sandbox, "2", &[insert("public.items", 3)]);
    assert_eq!(
        (ids(&sandbox, "raw.items"), ids(&sandbox, "history.orders")),
        (vec!["2".into(), "3".into()], vec!["1".into()])
    );
}

#[test]
fn of_two_source_tables_with_one_name_the_later_stops_and_loses_nothing() {
    let sandbox = following("['*']", "");
    sync(&sandbox, "1", &[insert("sales.orders", 1)]);
    sandbox.write("inbox/2.jsonl", keyed(&[insert("public.sales_orders", 2), insert("sales.orders", 3)]));
    for _ in 0..2 {
        sandbox.fails(&["sync"], 1, &["shop.public.sales_orders", "`sales_orders`", "from ="]);
    }
    assert_eq!(states(&sandbox), ["sales_orders ok", "shop.public.sales_orders stopped"]);
    follow(&sandbox, "['*']", "[tables.other]\nfrom = 'public.sales_orders'");
    sandbox.run(&["sync"]);
    assert_eq!((ids(&sandbox, "sales_orders").join(" "), ids(&sandbox, "other").join(" ")), ("1 3".into(), "2".into()));
}

#[test]
fn a_found_table_with_no_key_keeps_raw_until_it_has_one() {
    let sandbox = following("['*']", "");
    sandbox.deliver(&[insert("public.orders", 1)]);
    sandbox.fails(&["sync"], 0, &["orders has no known key"]);
    assert_eq!(ids(&sandbox, "raw.orders"), ["1"]);
    sync(&sandbox, "2", &[insert("public.orders", 2)]);
    assert_eq!(ids(&sandbox, "orders"), ["1", "2"]);
}

#[test]
fn standard_input_finds_tables_and_a_statement_alone_finds_none() {
    let sandbox = following("['*']", "");
    let statement = json!({ "source": { "file": "b.1", "pos": 4 }, "databaseName": "mysql", "ddl": "DROP TABLE user" });
    let input = keyed(&[insert("public.orders", 1)]) + &json_lines(&[statement]);
    sandbox.run_with_input(&["ingest", "--source", "shop", "-"], input.as_bytes(), 0);
    sandbox.run(&["sync"]);
    assert_eq!((states(&sandbox), ids(&sandbox, "orders")), (vec!["orders ok".into()], vec!["1".into()]));
}

#[test]
fn a_quiet_table_gets_no_commit_and_a_lost_manifest_repeats_nothing() {
    let sandbox = following("['*']", "");
    sync(&sandbox, "1", &[insert("public.orders", 1), insert("public.items", 2)]);
    let manifest = sandbox.path("warehouse/_silt/sources/shop/manifest.json");
    let old = std::fs::read(&manifest).unwrap();
    (3..40).for_each(|n| sandbox.write(&format!("inbox/{n}.jsonl"), keyed(&[insert("public.items", n)])));
    sandbox.run(&["sync"]);
    assert_eq!(commits(&sandbox, "raw/orders"), 1);
    // As if the run had died just before it wrote the manifest.
    std::fs::write(&manifest, old).unwrap();
    sync(&sandbox, "40", &[insert("public.items", 40)]);
    std::fs::remove_file(&manifest).unwrap();
    sync(&sandbox, "41", &[insert("public.orders", 41)]);
    assert_eq!((ids(&sandbox, "raw.items").len(), ids(&sandbox, "raw.orders").len()), (39, 2));
}

#[test]
fn tables_that_are_synced_apart_each_get_their_events_once() {
    let sandbox = following("['*']", "");
    sync(&sandbox, "1", &[insert("public.orders", 1), insert("public.items", 2)]);
    sandbox.write(
        "inbox/2.jsonl",
        keyed(&[insert("public.orders", 3), insert("public.items", 4), insert("public.new", 5)]),
    );
    sandbox.run(&["sync", "--table", "orders"]);
    assert_eq!(ids(&sandbox, "items"), ["2"]);
    sandbox.run(&["sync"]);
    let all = ["orders", "items", "new"].map(|table| ids(&sandbox, &format!("raw.{table}")).join(" "));
    assert_eq!(all, ["1 3", "2 4", "5"]);
    let manifest: Value =
        serde_json::from_slice(&std::fs::read(sandbox.path("warehouse/_silt/sources/shop/manifest.json")).unwrap())
            .unwrap();
    assert_eq!(manifest["bookmarks"].as_object().unwrap().len(), 1);
}

#[test]
fn a_table_whose_from_was_misspelt_reads_from_the_start_once_it_is_mended() {
    let sandbox = Sandbox::debezium("from = 'odrers'");
    sandbox.play("c(1,a)@1");
    sandbox.configure("format = 'debezium'", "key = 'id'");
    sandbox.play("c(2,a)@2");
    assert_eq!(ids(&sandbox, "orders"), ["1", "2"]);
}

#[test]
fn a_bad_file_holds_back_only_itself_and_what_follows() {
    for bad in [&b"nonsense\n"[..], b"PK\x03\x04"] {
        let sandbox = following("['*']", "");
        sandbox.write("inbox/1.jsonl", keyed(&[insert("public.orders", 1)]));
        sandbox.write("inbox/2.jsonl", bad);
        sandbox.write("inbox/3.jsonl", keyed(&[insert("public.orders", 3)]));
        for _ in 0..2 {
            sandbox.fails(&["sync"], 1, &["2.jsonl"]);
        }
        assert_eq!(ids(&sandbox, "orders"), ["1"]);
        sync(&sandbox, "2", &[insert("public.items", 2)]);
        assert_eq!(
            (ids(&sandbox, "raw.orders").join(" "), ids(&sandbox, "items").join(" ")),
            ("1 3".into(), "2".into())
        );
    }
}

#[test]
fn a_long_backlog_lands_in_batches() {
    let sandbox = Sandbox::new("format = 'rows'", "key = 'id'");
    (0..10_005).for_each(|n| {
        sandbox.write(&format!("inbox/{n}.csv"), if n % 2501 == 0 { format!("id\n{n}\n") } else { String::new() })
    });
    sandbox.fails(&["sync"], 0, &["5 events read, 5 inserted"]);
    assert_eq!(sandbox.sql("SELECT count(DISTINCT _batch_id) FROM raw.orders"), ["2"]);
}

#[test]
fn between_full_listings_only_the_end_of_a_dated_folder_is_listed() {
    let source = |every: &str| format!("format = 'rows'\nlist_all_every = '{every}'");
    let sandbox = Sandbox::new(&source("1h"), "key = 'id'");
    (1000..1600).for_each(|n| sandbox.write(&format!("inbox/orders/2026-03-02/{n}.csv"), ""));
    sandbox.run(&["sync"]);
    sandbox.write("inbox/orders/2026-03-01/late.csv", "id\n1\n");
    sandbox.write("inbox/orders/2026-03-03/new.csv", "id\n2\n");
    sandbox.run(&["sync"]);
    assert_eq!(ids(&sandbox, "orders"), ["2"]);
    sandbox.configure(&source("1ms"), "key = 'id'");
    sandbox.run(&["sync"]);
    assert_eq!(ids(&sandbox, "raw.orders"), ["1", "2"]);
}

#[test]
fn init_writes_the_short_form_for_a_whole_database() {
    let sandbox = Sandbox::debezium("");
    sandbox.write(
        "inbox/1.jsonl",
        keyed(&[insert("public.orders", 1), insert("sales.orders", 2), insert("sales.lines", 3)]),
    );
    sandbox.run(&["init", "inbox", "--force"]);
    let config = std::fs::read_to_string(sandbox.path("silt.toml")).unwrap();
    assert!(config.contains("tables = [\"*\"]") && !config.contains("orders"), "{config}");
    sync(&sandbox, "2", &[insert("public.later", 4)]);
    assert_eq!(states(&sandbox), ["later ok", "lines ok", "orders ok", "sales_orders ok"]);
}
