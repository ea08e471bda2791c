//! A CSV column's type follows from all its values, so how they were split over syncs must leave no mark.

use serde_json::json;

use super::{rows, synced};
use crate::support::{Sandbox, envelope};

const ROWS: &str = "format = 'rows'";
const FAMILIES: [&[&str]; 5] = [
    &["1", "-20", "1.10", "1.1", "0.50", "-0.0", ".5", "1.5e3", "100", "7.000", "0.125", "1e+308"],
    &["true", "TRUE", "False"],
    &["2026-01-31", "2026/01/31", "2026/1/3", "31 Jan 2026", "2026-01-31 10:00", "2026-01-31T10:00:00.120", "infinity"],
    &[
        "2026-01-31 10:00:00+00",
        "2026-01-31T10:00:00.5Z",
        "2026-01-31 00:30:00+01:00",
        "2016-12-31T23:59:60Z",
        "-infinity",
    ],
    &["1.10.1", "n/a", "007"],
];

#[test]
fn a_table_is_the_same_whether_its_rows_came_in_one_sync_or_many() {
    let (mut random, events, width) = (fastrand::Rng::with_seed(1), 5, 36);
    let mut column = |place: usize| -> Vec<&str> {
        let pick = |row| match random.u8(..8) {
            _ if row == events - 1 && place.is_multiple_of(3) => "the end",
            0 => "",
            1 => random.choice(random.clone().choice(FAMILIES).unwrap()).unwrap(),
            _ => random.choice(FAMILIES[place % 4]).unwrap(),
        };
        (0..events).map(pick).collect()
    };
    let columns: Vec<_> = (0..width).map(&mut column).collect();
    let header = format!("id,{}\n", (0..width).map(|place| format!("c{place}")).collect::<Vec<_>>().join(","));
    let line = |row: usize| {
        format!(
            "{},{}\n",
            row % 3,
            columns.iter().map(|column| format!("\"{}\"", column[row])).collect::<Vec<_>>().join(",")
        )
    };
    let files: Vec<_> = (0..events).map(|row| (format!("{row}.csv"), header.clone() + &line(row))).collect();
    let apart =
        synced(ROWS, "history = true", &Vec::from_iter(files.iter().map(|(name, text)| (&name[..], &text[..]))));
    let together =
        synced(ROWS, "history = true", &[("all.csv", &(header + &(0..events).map(line).collect::<String>()))]);
    for (table, order) in [("raw.orders", "_arrival"), ("orders", "id"), ("history.orders", "_position")] {
        let both = |place| format!("c{place}, arrow_typeof(c{place}) AS t{place}");
        let query =
            format!("SELECT {} FROM {table} ORDER BY {order}", (0..width).map(both).collect::<Vec<_>>().join(","));
        assert_eq!(apart.sql(&query), together.sql(&query), "{table}");
    }
    let ended_as_text = (0..width).step_by(3).map(|place| format!("c{place}")).collect::<Vec<_>>().join(", ");
    let written = |row| columns.iter().step_by(3).map(|column| column[row]).collect::<Vec<&str>>().join("|");
    assert_eq!(
        apart.sql(&format!("SELECT concat_ws('|', {ended_as_text}) FROM raw.orders ORDER BY _arrival")),
        (0..events).map(written).collect::<Vec<_>>()
    );
}

#[test]
fn a_key_of_times_that_turns_to_text_is_not_split() {
    let files = [("1.csv", "id,v\n2026-01-31 10:00,a\n"), ("2.csv", "id,v\nnever,b\n2026-01-31 10:00,c\n")];
    assert_eq!(rows(&synced(ROWS, "", &files)), ["2026-01-31 10:00,c", "never,b"]);
}

#[test]
fn a_column_that_is_renamed_and_later_set_to_text_gets_its_values_as_they_came() {
    let sandbox = synced(ROWS, "", &[("1.csv", "id,version\n1,1.10\n2,1.1\n")]);
    for types in ["", "types = { v = 'text' }"] {
        sandbox.configure(ROWS, &format!("key = 'id'\nrename = {{ version = 'v' }}\n{types}"));
        sandbox.run(&["rebuild"]);
    }
    assert_eq!(rows(&sandbox), ["1,1.10", "2,1.1"]);
}

#[test]
fn select_passes_a_column_on_as_it_was_written() {
    let files = [("1.csv", "sku,v\n2,a\n"), ("2.csv", "sku,v\n2,b\n1.1,c\n1.10,d\n9,\n")];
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
