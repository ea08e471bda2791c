//! The main job: files in, a right current table out.

use std::io::Write;

use serde_json::json;

use crate::support::{Sandbox, envelope, events, json_lines};

const ROWS: &str = "format = 'rows'\nop = 'op'\nposition = ['lsn']";

#[test]
fn the_latest_position_wins_in_any_order() {
    let stories: [(&str, &[&str]); 6] = [
        ("c(1,a)@1 u(1,c)@10 u(1,b)@9", &["1,c"]),
        ("c(2,x)@1 c(1,a)@2 | d(1)@9 | u(1,z)@3", &["2,x"]),
        ("u(1,a)@101 | d(1)@97", &["1,a"]),
        ("c(1,a)@1 d(1)@2 c(1,b)@3", &["1,b"]),
        ("c(1,a)@1 c(2,a)@2 | u(1,b)@3 d(2)@4 | c(1,a)@1 c(2,a)@2", &["1,b"]),
        ("c(1,a)@1 | u(1,-)@2", &["1,"]),
    ];
    for (story, expected) in stories {
        let backwards: Vec<&str> = story.split_whitespace().rev().filter(|word| *word != "|").collect();
        for order in [story.to_owned(), backwards.join("|")] {
            let sandbox = Sandbox::debezium("");
            sandbox.play(&order);
            assert_eq!(
                sandbox.read_with_deltalake("current/orders", "SELECT id, v FROM t ORDER BY id"),
                expected,
                "{order}"
            );
        }
    }
}

#[test]
fn recorded_streams_end_as_their_source_tables() {
    let recordings = [
        ("pg_orders", "from = 'public.orders'\nkey = ['id']"),
        ("pg_ddl", "from = 'items'\nkey = ['id']"),
        ("pg_resnapshot", "from = 'contacts'\nkey = ['id']\nsnapshots = 'complete'"),
        ("mysql_orders", "key = ['id']\nexclude = ['tracking', 'synced_at']"),
    ];
    for (name, table) in recordings {
        let (sandbox, folder) =
            (Sandbox::new("format = 'debezium'", table), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recorded"));
        sandbox.write("inbox/events.jsonl.gz", std::fs::read(format!("{folder}/{name}.jsonl.gz")).unwrap());
        sandbox.run(&["sync"]);
        sandbox.run(&["verify", "--against", &format!("{folder}/{name}.csv")]);
    }
}

#[test]
fn a_large_batch_is_masked_and_indexed_in_a_way_that_deltalake_reads() {
    let sandbox = Sandbox::new(ROWS, "key = ['id']\nhistory = true");
    let lines = |keys: std::ops::Range<u32>, op: &str, base: u32| {
        keys.map(|id| format!("{op},{},k{id},{base}\n", base + id)).collect::<String>()
    };
    sandbox.write("inbox/1.csv", format!("op,lsn,id,n\n{}", lines(0..70_000, "c", 0)));
    sandbox.run(&["sync"]);
    sandbox.write(
        "inbox/2.csv",
        format!("op,lsn,id,n\n{}{}", lines(0..5000, "u", 100_000), lines(4000..4500, "d", 200_000)),
    );
    let report: serde_json::Value = serde_json::from_str(&sandbox.run(&["sync", "--json"])).unwrap();
    assert_eq!(
        report["tables"][0]["merged"],
        json!({ "events": 5500, "inserted": 0, "updated": 4500, "deleted": 500, "skipped": 500 })
    );
    sandbox.run(&["maintain", "--retain", "7d"]);
    assert_eq!(sandbox.read_with_deltalake("current/orders", "SELECT count(id), sum(n) FROM t"), ["69500,450000000"]);
    assert_eq!(
        sandbox.read_with_deltalake("history/orders", "SELECT count(id), count(_valid_to) FROM t"),
        ["75000,5500"]
    );
    assert_eq!(sandbox.sql("SELECT n FROM orders WHERE id IN ('k7', 'k4100', 'k69999') ORDER BY n"), ["0", "100000"]);
}

#[test]
fn a_table_with_checkpoints_reads_the_same_in_deltalake() {
    let sandbox = Sandbox::debezium("");
    (1..=40).for_each(|position| {
        sandbox.play(&format!("u({},v{position})@{position} c({},x)@{position}", position % 3, position + 10))
    });
    assert!(sandbox.path("warehouse/current/orders/_delta_log/_last_checkpoint").exists());
    let query = "SELECT id, v FROM t WHERE id < 12 ORDER BY id";
    assert_eq!(sandbox.read_with_deltalake("current/orders", query), ["0,v39", "1,v40", "2,v38", "11,x"]);
    assert_eq!(sandbox.read_with_deltalake("raw/orders", "SELECT count(id) FROM t"), ["80"]);
}

#[test]
fn an_idle_run_and_a_dry_run_write_nothing() {
    let sandbox = Sandbox::debezium("");
    let commits =
        |layer: &str| std::fs::read_dir(sandbox.path(format!("warehouse/{layer}/orders/_delta_log"))).unwrap().count();
    sandbox.play("c(1,a)@1 c(2,a)@2");
    sandbox.run(&["sync"]);
    assert_eq!((commits("raw"), commits("current")), (1, 1));
    sandbox.deliver(&events("u(1,b)@3 d(2)@4 c(3,a)@5"));
    sandbox.run(&["ingest"]);
    sandbox.fails(&["merge", "--dry-run"], 0, &["1 inserted, 1 updated, 1 deleted"]);
    assert_eq!((commits("current"), sandbox.sql("SELECT v FROM orders")), (1, vec!["a".to_owned(); 2]));
}

#[test]
fn a_growing_file_is_read_from_where_it_stopped() {
    let sandbox = Sandbox::debezium("");
    let text = json_lines(&events("c(1,a)@1 c(2,b)@2 c(3,c)@3"));
    let mut file = std::fs::File::create(sandbox.path("inbox/live.jsonl")).unwrap();
    let (first_end, second_end) = (text.find('\n').unwrap(), text.trim_end().rfind('\n').unwrap());
    for (part, rows) in
        [(&text[..first_end], "1"), (&text[first_end..second_end - 9], "1"), (&text[second_end - 9..], "3")]
    {
        file.write_all(part.as_bytes()).unwrap();
        sandbox.run(&["sync"]);
        assert_eq!(sandbox.sql("SELECT count(*) FROM raw.orders"), [rows]);
    }
    sandbox.write("inbox/live.jsonl", &text);
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT _line FROM raw.orders ORDER BY 1"), ["1", "2", "3"]);
}

#[test]
fn a_csv_field_that_was_cut_short_is_read_again_whole() {
    let sandbox = Sandbox::new(ROWS, "key = ['id']");
    for text in ["op,lsn,id,v\nc,1,1,ab", "op,lsn,id,v\nc,1,1,abc\nc,2,2,d\n"] {
        sandbox.write("inbox/live.csv", text);
        sandbox.run(&["sync"]);
    }
    assert_eq!(sandbox.sql("SELECT v FROM orders ORDER BY id"), ["abc", "d"]);
}

#[test]
fn with_no_position_files_count_in_natural_order() {
    let sandbox = Sandbox::new("format = 'rows'", "key = ['region', 'id']");
    sandbox.write("inbox/part-10.csv", "region,id,v\nn,007,last\n,7,b\n");
    sandbox.write("inbox/part-9.csv", "region,id,v\nn,007,first\nn,7,a\n");
    sandbox.write("inbox/_SUCCESS", "not a change file");
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT region, id, v FROM orders ORDER BY v"), ["n,7,a", ",7,b", "n,007,last"]);
}

#[test]
fn one_source_feeds_many_tables_and_one_added_later_starts_from_the_beginning() {
    let sandbox = Sandbox::debezium("");
    let mut person = envelope("c", 2, json!({ "name": "Ada" }));
    person["source"]["table"] = json!("People");
    sandbox.write(
        "inbox/dump",
        format!("{{\"id\":1}}\t{}\n{{\"name\":\"Ada\"}}\t{person}\n{{\"id\":9}}\tnull\n", events("c(1,a)@1")[0]),
    );
    sandbox.fails(&["sync"], 0, &["no table takes shop.public.People"]);
    sandbox.configure(
        "format = 'debezium'",
        "key = ['id']\n[tables.people]\nsource = 'shop'\n[tables.outbox]\nsource = 'shop'\nfrom = 'people'\nkey = []",
    );
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT name FROM people UNION ALL SELECT name FROM raw.outbox"), ["Ada", "Ada"]);
    assert_eq!(sandbox.sql("SELECT count(*) FROM raw.orders"), ["1"]);
    assert!(!sandbox.path("warehouse/current/outbox").exists());
}

#[test]
fn a_bad_record_is_named_and_the_mended_file_applies_once() {
    let good: Vec<String> = events("c(1,a)@1 c(2,b)@2 c(3,c)@3").iter().map(ToString::to_string).collect();
    let faults = [
        (r#"{"op":"u","after":{"id":"#.to_owned(), "not valid JSON"),
        (good[1].replace(r#""id":2"#, r#""id":null"#), "the key `id` is null"),
        (good[1].replace(r#""op":"c""#, r#""op":"q""#), "unknown operation `q`"),
        (good[1].replace(r#""lsn":2,"sequence":"[\"2\",\"2\"]""#, r#""lsn":null"#), "is null"),
        (good[1].replace(r#""b""#, &format!("{}{}", "[".repeat(9999), "]".repeat(9999))), "nested over 128 deep"),
    ];
    for (bad, reason) in faults {
        let sandbox = Sandbox::debezium("");
        sandbox.write("inbox/day.jsonl", format!("{}\n{bad}\n{}\n", good[0], good[2]));
        sandbox.fails(&["sync"], 1, &["day.jsonl:2", reason, "hint:"]);
        sandbox.write("inbox/day.jsonl", good.join("\n"));
        sandbox.run(&["sync"]);
        assert_eq!(sandbox.sql("SELECT id FROM raw.orders ORDER BY id"), ["1", "2", "3"]);
    }
}

#[test]
fn bad_usage_exits_with_two() {
    Sandbox::debezium("histroy = true").fails(&["sync"], 2, &["histroy", "did you mean `history`"]);
    Sandbox::debezium("").fails(&["sync", "--table", "order"], 2, &["did you mean `orders`"]);
    Sandbox::new("format = 'debezum'", "").fails(&["sync"], 2, &["did you mean `debezium`"]);
}

#[test]
fn standard_input_is_ingested() {
    let sandbox = Sandbox::debezium("");
    sandbox.run_with_input(&["ingest", "--source", "shop", "-"], json_lines(&events("c(1,a)@1")).as_bytes(), 0);
    sandbox.run(&["merge"]);
    assert_eq!(
        sandbox.run(&["sql", "--format", "jsonl", "SELECT id, v, big FROM orders"]),
        "{\"id\":1,\"v\":\"a\",\"big\":null}\n"
    );
}

#[test]
fn a_table_from_a_later_format_is_refused() {
    let sandbox = Sandbox::debezium("");
    sandbox.play("c(1,a)@1");
    let commit = "warehouse/current/orders/_delta_log/00000000000000000000.json";
    let text = std::fs::read_to_string(sandbox.path(commit)).unwrap();
    sandbox.write(commit, text.replace(r#""silt.formatVersion":"2""#, r#""silt.formatVersion":"3""#));
    sandbox.deliver(&events("c(2,a)@2"));
    sandbox.fails(&["sync"], 1, &["format version 3", "upgrade silt"]);
}
