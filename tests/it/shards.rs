//! Several source tables in one table: shards, which have `_source_table` in the key, and partitions, which do not.

use serde_json::{Value, json};

use crate::support::{Sandbox, binlog, envelope, events, in_every_order};

const DEBEZIUM: &str = "format = 'debezium'";
const SHARDS: &str = "from = '*.orders'\nkey = ['_source_table', 'id']";
const PARTITIONS: &str = "from = 'orders_*'\nkey = ['id']";
const WITH_HISTORY: &str = "history = true\nsnapshots = 'complete'";
const ROWS: &str = "SELECT id, v FROM orders ORDER BY _source_table, id";

fn shards() -> Sandbox {
    Sandbox::new(DEBEZIUM, &format!("{SHARDS}\n{WITH_HISTORY}"))
}

fn partitions() -> Sandbox {
    Sandbox::new(DEBEZIUM, &format!("{PARTITIONS}\n{WITH_HISTORY}"))
}

fn with(mut event: Value, field: &str, value: &str) -> Value {
    event["source"][field] = value.into();
    event
}

/// A story in which each event starts with its schema or, if that is a number, its partition: `eu:c(1,a)@10`.
fn story(text: &str) -> Vec<Value> {
    let event = |word: &str| {
        let (name, event) = word.split_once(':').unwrap();
        match name.parse::<u32>() {
            Ok(_) => with(events(event).remove(0), "table", &format!("orders_{name}")),
            Err(_) => with(events(event).remove(0), "schema", name),
        }
    };
    text.split_whitespace().map(event).collect()
}

fn play(sandbox: &Sandbox, text: &str) {
    sandbox.deliver(&story(text));
    sandbox.run(&["sync"]);
}

fn statement(database: &str, second: i64, sql: &str) -> Value {
    let source = &binlog("c", second, json!({}), json!({ "db": database }))["source"];
    json!({ "source": source, "databaseName": database, "ddl": sql })
}

fn insert(database: &str, second: i64, row: Value) -> Value {
    binlog("c", second, row, json!({ "db": database }))
}

#[test]
fn patterns_stop_at_dots_and_may_leave_tables_out() {
    let sandbox = Sandbox::new(DEBEZIUM, "from = ['ORDERS_*', 'eu.orders', '!orders_9']\nkey = ['id']");
    play(&sandbox, "1:c(1,a)@1 9:c(2,b)@2 eu:c(3,c)@3 us:c(4,d)@4 orders_old:c(5,e)@5");
    let names = sandbox.sql("SELECT _source_table FROM orders ORDER BY id");
    assert_eq!(names, ["shop.public.orders_1", "shop.eu.orders"]);
    sandbox.configure(DEBEZIUM, "from = []");
    sandbox.fails(&["sync"], 2, &["from", "names no source table"]);
    sandbox.configure(DEBEZIUM, &format!("{PARTITIONS}\nexclude = ['_source_table']"));
    sandbox.fails(&["sync"], 2, &["`_source_table` is hidden"]);
}

#[test]
fn a_truncate_clears_only_its_own_shard() {
    let log = story("eu:c(1,a)@900 us:c(1,b)@5 jp:c(1,c)@6 eu:t()@950 jp:t()@950 us:c(2,d)@7 eu:c(2,e)@960");
    in_every_order(&log, shards, |sandbox| {
        assert_eq!(sandbox.sql(ROWS), ["2,e", "1,b", "2,d"]);
        assert_eq!(sandbox.sql("SELECT v FROM history.orders WHERE NOT _is_current ORDER BY v"), ["a", "c"]);
    });
}

#[test]
fn a_key_change_takes_no_value_from_another_shard() {
    let log = story("eu:c(1,a,ours)@1 us:c(1,b,theirs)@1 eu:d(1)@2 us:d(1)@2 eu:c(2,a,~)@2");
    in_every_order(&log, shards, |sandbox| assert_eq!(sandbox.sql("SELECT big FROM orders"), ["ours"]));
}

#[test]
fn each_shard_has_its_own_snapshots() {
    let read = |schema, lsn, id, word| {
        with(with(envelope("r", lsn, json!({ "id": id, "v": schema })), "schema", schema), "snapshot", word)
    };
    let first = [read("eu", 900, 1, "true"), read("eu", 900, 2, "last"), read("us", 5, 1, "last")];
    let log = [&first[..], &story("us:c(2,new)@7"), &[read("eu", 990, 2, "last")]].concat();
    in_every_order(&log, shards, |sandbox| assert_eq!(sandbox.sql(ROWS), ["2,eu", "1,us", "2,new"]));
    let sandbox = Sandbox::new(DEBEZIUM, SHARDS);
    sandbox.deliver(&log[..4]);
    sandbox.run(&["sync"]);
}

fn written(name: (&str, &str), op: &str, v: &str, second: i64, (server, file): (u32, u32)) -> Value {
    let source = json!({ "db": name.0, "table": name.1, "server_id": server, "file": format!("binlog.{file:06}") });
    binlog(op, second, json!({ "id": 1, "v": v }), source)
}

#[test]
fn a_failover_is_one_shards_alone_and_all_partitions_together() {
    let (eu, us) = (("eu", "orders"), ("us", "orders"));
    let log = [
        written(eu, "u", "old", 1, (1, 412)),
        written(us, "u", "old", 2, (7, 2)),
        written(eu, "u", "new", 60, (2, 3)),
        written(us, "u", "new", 61, (7, 2)),
    ];
    in_every_order(&log, shards, |sandbox| assert_eq!(sandbox.sql(ROWS), ["1,new", "1,new"]));
    let (one, two) = (("shop", "orders_1"), ("shop", "orders_2"));
    let log =
        [written(one, "c", "a", 1, (1, 412)), written(one, "d", "a", 60, (2, 3)), written(two, "c", "b", 61, (2, 3))];
    in_every_order(&log, partitions, |sandbox| {
        assert_eq!(
            sandbox.sql("SELECT v, _is_current FROM history.orders ORDER BY _valid_from"),
            ["a,false", "b,true"]
        );
    });
}

#[test]
fn ddl_reaches_each_shard_in_its_own_time() {
    let log = [
        insert("eu", 1, json!({ "id": 1, "w": "a" })),
        insert("us", 2, json!({ "id": 1, "w": "b" })),
        statement("eu", 3, "ALTER TABLE orders ADD tier INT DEFAULT 4"),
        statement("eu", 4, "ALTER TABLE orders RENAME COLUMN w TO v"),
    ];
    in_every_order(&log, shards, |sandbox| {
        assert_eq!(sandbox.sql("SELECT v, w, tier FROM orders ORDER BY _source_table"), ["a,,4", ",b,"]);
        sandbox.deliver(&[statement("us", 9, "ALTER TABLE orders RENAME COLUMN w TO v")]);
        sandbox.run(&["sync"]);
        assert_eq!(sandbox.sql(ROWS), ["1,a", "1,b"]);
        sandbox.fails(&["sql", "SELECT w FROM orders"], 1, &[]);
    });
}

#[test]
fn a_column_stays_for_the_shards_that_have_not_dropped_it() {
    let row = |database, second| insert(database, second, json!({ "id": 1, "v": database }));
    let log = [row("eu", 1), statement("eu", 2, "ALTER TABLE orders DROP COLUMN v"), row("us", 3)];
    in_every_order(&log, shards, |sandbox| {
        assert_eq!(sandbox.sql(ROWS), ["1,", "1,us"]);
        assert_eq!(sandbox.sql("SELECT v FROM history.orders ORDER BY v"), ["eu", "us"]);
    });
}

#[test]
fn a_tombstone_is_a_delete_from_the_shard_whose_topic_it_is_in() {
    let message = |shard: &str, is_row: bool| {
        let row = json!({ "id": 1, "v": shard, "__op": "c", "__db": shard, "__table": "orders" });
        let payload = is_row.then(|| row.to_string());
        json!({ "topic": shard, "partition": 0, "offset": 1, "key": "{\"id\":1}", "payload": payload })
    };
    let sandbox = shards();
    sandbox.deliver(&[message("eu", true), message("us", true), message("jp", true), message("eu", false)]);
    sandbox.run(&["sync"]);
    sandbox.deliver(&[message("jp", false), message("other", false)]);
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql(ROWS), ["1,us"]);
}

#[test]
fn a_dropped_table_or_database_takes_only_its_own_rows() {
    let row = |database, second| insert(database, second, json!({ "id": 1, "v": database }));
    let log = [
        row("eu", 1),
        row("us", 2),
        row("jp", 3),
        statement("eu", 4, "DROP TABLE orders"),
        statement("jp", 5, "DROP DATABASE jp"),
    ];
    in_every_order(&log, shards, |sandbox| assert_eq!(sandbox.sql(ROWS), ["1,us"]));
}

#[test]
fn a_row_belongs_to_the_partition_that_last_wrote_it() {
    let log = story("1:c(1,a)@1 1:c(2,b)@2 1:c(3,c)@3 2:c(4,d)@4 2:c(1,e)@5 1:d(1)@6 1:d(2)@7 2:c(2,f)@8 1:t()@9");
    in_every_order(&log, partitions, |sandbox| assert_eq!(sandbox.sql(ROWS), ["1,e", "2,f", "4,d"]));
}

#[test]
fn a_later_snapshot_may_show_a_row_in_a_partition_that_had_no_event() {
    let read = |table, lsn, id, word| {
        with(with(envelope("r", lsn, json!({ "id": id, "v": table })), "table", table), "snapshot", word)
    };
    let later = [read("orders_1", 50, 2, "last_in_data_collection"), read("orders_2", 50, 1, "last")];
    let log = [&story("1:c(1,a)@10 1:c(2,b)@20 1:c(3,c)@30")[..], &later, &story("1:c(4,d)@60")].concat();
    let rows = "SELECT id, v FROM orders ORDER BY id";
    in_every_order(&log, partitions, |sandbox| assert_eq!(sandbox.sql(rows), ["1,orders_2", "2,orders_1", "4,d"]));
}

#[test]
fn a_move_between_schemas_waits_for_its_delete() {
    let sandbox = Sandbox::debezium("from = '*.orders'");
    sandbox.deliver(&story("live:c(1,a)@1 old:c(1,b)@3"));
    sandbox.fails(&["sync"], 1, &["deliver its delete"]);
    play(&sandbox, "live:d(1)@2");
    assert_eq!(sandbox.sql(ROWS), ["1,b"]);
}

#[test]
fn exports_name_each_rows_shard() {
    let sandbox = Sandbox::new(DEBEZIUM, &format!("{SHARDS}\ninitial = 'first.csv'"));
    sandbox.write("first.csv", "_source_table,id,v\neu.orders,1,x\nshop.us.orders,3,y\n");
    play(&sandbox, "eu:c(2,a)@900 us:c(1,b)@5");
    assert_eq!(sandbox.sql(ROWS), ["1,x", "2,a", "1,b", "3,y"]);
    sandbox.write("bare.csv", "id,v\n1,x\n");
    sandbox.fails(&["resync", "--table", "orders", "--from", "bare.csv"], 1, &["has no `_source_table`"]);
    sandbox.write("all.csv", "_source_table,id,v\neu.orders,1,p\nus.orders,1,q\n");
    sandbox.run(&["resync", "--table", "orders", "--from", "all.csv"]);
    assert_eq!(sandbox.sql(ROWS), ["1,p", "1,q"]);
    play(&sandbox, "us:u(1,later)@6 eu:u(1,earlier)@800");
    assert_eq!(sandbox.sql(ROWS), ["1,p", "1,later"]);
    sandbox.run(&["verify"]);
}

#[test]
fn a_truncate_stops_at_exported_rows_of_no_known_partition() {
    let sandbox = Sandbox::new(DEBEZIUM, &format!("{PARTITIONS}\ninitial = 'first.csv'"));
    sandbox.write("first.csv", "id,v\n1,x\n2,y\n3,z\n");
    play(&sandbox, "1:d(3)@1 2:c(4,a)@2");
    assert_eq!(sandbox.sql("SELECT id FROM orders ORDER BY id"), ["1", "2", "4"]);
    sandbox.deliver(&story("1:t()@3"));
    sandbox.fails(&["sync"], 1, &["no `_source_table`", "silt resync"]);
    sandbox.write("all.csv", "id,v\n2,y\n");
    sandbox.run(&["resync", "--table", "orders", "--from", "all.csv"]);
    assert_eq!(sandbox.sql(ROWS), ["2,y"]);
    sandbox.run(&["verify"]);
}

#[test]
fn one_table_becomes_partitions_and_then_shards() {
    let sandbox = Sandbox::debezium("from = 'eu.orders'");
    play(&sandbox, "eu:c(1,a)@10 eu:c(2,b)@11");
    sandbox.configure(DEBEZIUM, "from = '*.orders'\nkey = ['id']");
    sandbox.fails(&["sync"], 1, &["`from` changed"]);
    sandbox.run(&["rebuild"]);
    sandbox.deliver(&story("us:c(1,c)@20"));
    sandbox.fails(&["sync"], 1, &["`shop.eu.orders` and `shop.us.orders` have the same key", "add `_source_table`"]);
    sandbox.configure(DEBEZIUM, SHARDS);
    sandbox.run(&["rebuild"]);
    assert_eq!(sandbox.sql(ROWS), ["1,a", "2,b", "1,c"]);
    play(&sandbox, "us:t()@21");
    sandbox.configure(DEBEZIUM, "from = '*.orders'\nkey = ['_source_table', 'v']");
    sandbox.run(&["rebuild"]);
    assert_eq!(sandbox.sql(ROWS), ["1,a", "2,b"]);
    sandbox.configure(DEBEZIUM, "from = '*.orders'\nkey = ['v']");
    sandbox.fails(&["rebuild"], 1, &["a table with a new name"]);
}

#[test]
fn erasure_and_expiry_keep_shards_apart() {
    let sandbox = Sandbox::new(DEBEZIUM, &format!("{SHARDS}\nretain_raw = '1s'"));
    play(&sandbox, "eu:c(1,a)@1 us:c(1,b)@1 us:u(1,c)@2 jp:c(1,d)@1 jp:t()@9");
    sandbox.run(&["maintain"]);
    sandbox.fails(&["erase", "--table", "orders", "--key", "au.orders", "1"], 2, &["no shard `au.orders`"]);
    sandbox.run(&["erase", "--table", "orders", "--key", "eu.orders", "1"]);
    play(&sandbox, "eu:u(1,back)@3");
    assert_eq!(sandbox.sql(ROWS), ["1,c"]);
    sandbox.run(&["verify"]);
}

#[test]
fn events_that_do_not_say_which_table_they_are_of_stop_it() {
    let sandbox = shards();
    sandbox.deliver(&[story("eu:c(1,a)@1").remove(0), with(story("eu:c(1,a)@2").remove(0), "db", "")]);
    sandbox.fails(&["sync"], 1, &["`shop.eu.orders` and `eu.orders` may be one source table or two"]);
    let sandbox = shards();
    sandbox.deliver(&[with(with(with(events("c(1,a)@1").remove(0), "table", ""), "schema", ""), "db", "")]);
    sandbox.fails(&["sync"], 1, &["the event names none"]);
}
