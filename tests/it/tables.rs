//! The settings of a table, and the rules for its columns.

use serde_json::json;

use crate::support::{Sandbox, envelope, events};

#[test]
fn only_a_tracked_column_opens_a_version() {
    for setting in ["track = ['v']", "untracked = ['big']"] {
        let sandbox = Sandbox::debezium(&format!("history = true\n{setting}"));
        sandbox.play("c(1,a,A)@1 u(1,a,B)@2 | u(1,b,B)@3");
        assert_eq!(sandbox.sql("SELECT v, big FROM history.orders ORDER BY _position"), ["a,B", "b,B"], "{setting}");
    }
}

#[test]
fn a_sources_position_and_time_are_not_tracked() {
    let sandbox = Sandbox::new("format = 'rows'\nposition = 'lsn'\ntime = 'day'", "key = ['id']\nhistory = true");
    sandbox.write("inbox/1.csv", "id,v,lsn,day\n1,a,1,2026-01-01\n1,a,2,2026-01-02\n");
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT lsn, _valid_from FROM history.orders"), ["2,2026-01-01T00:00:00Z"]);
}

#[test]
fn deletes_truncates_and_nulls_mean_what_the_table_says() {
    let cases: [(&str, &str, &[&str]); 5] = [
        ("deletes = 'soft'", "c(1,a,A)@1 | d(1)@2", &["1,a,A"]),
        ("truncates = 'ignore'", "c(1,a,A)@1 | t()@2", &["1,a,A"]),
        ("null_keeps = true", "c(1,a,A)@1 | u(1,-,-)@2", &["1,a,A"]),
        ("null_keeps = ['big']", "c(1,a,A)@1 | u(1,-,-)@2", &["1,,A"]),
        ("write = 'copy-on-write'", "c(1,a,A)@1 c(2,b,B)@2 | d(1)@3", &["2,b,B"]),
    ];
    for (setting, story, expected) in cases {
        let sandbox = Sandbox::debezium(setting);
        sandbox.play(story);
        assert_eq!(sandbox.read_with_deltalake("current/orders", "SELECT id, v, big FROM t"), expected, "{setting}");
        sandbox.run(&["verify"]);
    }
}

#[test]
fn a_second_snapshot_stops_the_table_until_it_is_told_what_that_means() {
    for (meaning, expected) in [("partial", &["1", "2"][..]), ("complete", &["2"])] {
        let sandbox = Sandbox::debezium("");
        for (id, position) in [(1, 5), (2, 50)] {
            let mut row = envelope("r", position, json!({ "id": id }));
            row["source"]["snapshot"] = json!("last");
            sandbox.deliver(&[row]);
        }
        sandbox.fails(&["sync"], 1, &["snapshots"]);
        sandbox.configure("format = 'debezium'", &format!("key = ['id']\nsnapshots = '{meaning}'"));
        sandbox.run(&["sync"]);
        assert_eq!(sandbox.sql("SELECT id FROM orders ORDER BY id"), expected);
    }
}

#[test]
fn history_that_is_turned_on_later_is_filled_from_raw() {
    let sandbox = Sandbox::debezium("");
    sandbox.play("c(1,a)@1 | u(1,b)@2");
    sandbox.configure("format = 'debezium'", "key = ['id']\nhistory = true");
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT v, _is_current FROM history.orders ORDER BY _position"), ["a,false", "b,true"]);
}

#[test]
fn two_source_tables_of_one_name_stop_the_table_until_from_chooses() {
    let (sandbox, mut both) = (Sandbox::debezium(""), events("c(1,a)@1 c(2,b)@2"));
    both[1]["source"]["schema"] = json!("archive");
    sandbox.deliver(&both);
    sandbox.fails(&["sync"], 1, &["shop.public.orders", "shop.archive.orders", "from ="]);
    sandbox.configure("format = 'debezium'", "key = ['id']\nfrom = 'Archive.Orders'");
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT id FROM orders"), ["2"]);
}

#[test]
fn a_part_of_the_key_may_change_to_null_and_back() {
    let sandbox = Sandbox::new("format = 'debezium'", "key = ['id', 'part']");
    let row = |part: Option<&str>| json!({ "id": 1, "part": part });
    sandbox.deliver(&[envelope("c", 1, row(Some("a")))]);
    for (position, old, new, expected) in [(2, Some("a"), None, "1,"), (3, None, Some("b"), "1,b")] {
        let mut update = envelope("u", position, row(new));
        update["before"] = row(old);
        sandbox.deliver(&[update]);
        sandbox.run(&["sync"]);
        assert_eq!(sandbox.sql("SELECT id, part FROM orders"), [expected]);
    }
}

#[test]
fn columns_come_and_go_but_two_are_never_stored_as_one() {
    let sandbox = Sandbox::debezium("");
    for (id, column) in [(1, "old"), (2, "new")] {
        sandbox.deliver(&[envelope("c", id, json!({ "id": id, column: { "a": [id] } }))]);
        sandbox.run(&["sync"]);
    }
    assert_eq!(sandbox.sql("SELECT json_get_int(old, 'a', 0), json_length(new) FROM orders ORDER BY id"), ["1,", ",1"]);
    sandbox.deliver(&[envelope("c", 3, json!({ "id": 3, "a b": 1, "a_b": 2 }))]);
    sandbox.fails(&["sync"], 1, &["`a b` and `a_b` would both be stored"]);
}

#[test]
fn settings_that_contradict_themselves_are_refused() {
    let cases = [
        ("key = ['id', 'ID']", "a column twice"),
        ("rename = { a = 'b', b = 'a' }", "in a circle"),
        ("rename = { a = 'b', b = 'c', c = 'a' }", "in a circle"),
        ("track = 'a'\nuntracked = 'b'", "both set"),
        ("history = true\nretain_raw = '30d'", "cannot go with `history`"),
        ("key = []\nhistory = true", "needs a key"),
        ("key = 'id'\nexclude = ['id']", "excluded or redacted"),
        ("types = { a = 'varchar' }", "is not a type"),
    ];
    for (settings, phrase) in cases {
        Sandbox::new("format = 'rows'", settings).fails(&["sync"], 2, &[phrase, "hint:"]);
    }
}
