//! Full exports, once their files have been found: what is stored, and what is refused.

use crate::support::Sandbox;

const ROWS: &str = "SELECT id, v FROM orders ORDER BY id";

fn nightly(source: &str, table: &str, files: &[(&str, &str)]) -> Sandbox {
    let sandbox =
        Sandbox::new(&format!("format = 'snapshot'\n{source}"), &format!("key = 'id'\nhistory = true\n{table}"));
    for (name, text) in files {
        sandbox.write(&format!("inbox/{name}"), text);
        sandbox.run(&["sync"]);
    }
    sandbox
}

#[test]
fn an_unchanged_row_is_stored_once_whatever_the_files_type_and_order() {
    let csv = "id,price,seen\n1,1.50,2026-03-01 10:00:00\n2,3,\n";
    let json = r#"{"seen":null,"id":2,"price":3.0,"new":null} {"seen":"2026-03-01T10:00:00","price":1.5,"id":1}"#;
    for files in [[("a.csv", csv), ("b.jsonl", json)], [("a.jsonl", json), ("b.csv", csv)]] {
        assert_eq!(nightly("", "", &files).sql("SELECT count(id) FROM raw.orders"), ["2"]);
    }
}

#[test]
fn a_column_that_widens_changes_no_row() {
    let sandbox = nightly("", "", &[("a.csv", "id,v\n1,5\n"), ("b.csv", "id,v\n1,5\n2,0.5\n")]);
    assert_eq!(sandbox.sql("SELECT id, v FROM raw.orders WHERE id > 0 ORDER BY id"), ["1,5.00", "2,0.50"]);
}

#[test]
fn a_column_dates_a_snapshot_only_if_all_rows_agree_on_it() {
    let files = [
        ("a.csv", "id,v,at\n1,new,2026-03-02\n2,same,2026-03-02\n"),
        ("b.csv", "id,v,at\n1,old,2026-03-01\n2,same,2026-03-01\n"),
    ];
    let sandbox = nightly("time = 'at'", "", &files);
    let versions = "SELECT id, v, date_part('day', _valid_from) FROM history.orders ORDER BY id, _position";
    assert_eq!(sandbox.sql(versions), ["1,old,1", "1,new,2", "2,same,1"]);

    // The newest row is deleted, so the latest time goes down.
    let files = [("a.csv", "id,v,at\n1,a,2026-03-01\n2,b,2026-03-02\n"), ("b.csv", "id,v,at\n1,a,2026-03-01\n")];
    assert_eq!(nightly("time = 'at'", "", &files).sql(ROWS), ["1,a"]);
}

#[test]
fn an_export_that_would_delete_most_rows_waits_for_a_word() {
    let keys = |count: u32| (0..count).fold("id,v\n".to_owned(), |text, key| text + &format!("{key},a\n"));
    let count = "SELECT count(*) FROM orders";
    for kept in [0, 10] {
        let sandbox = nightly("", "", &[("2026-03-01.csv", &keys(1000))]);
        sandbox.write("inbox/2026-03-02.csv", keys(kept));
        let counts = format!("delete {} of the table's 1000 rows", 1000 - kept);
        sandbox.fails(&["sync"], 1, &["2026-03-02", &counts, "--accept-deletes"]);
        assert_eq!(sandbox.sql(count), ["1000"]);
        sandbox.run(&["sync", "--accept-deletes"]);
        assert_eq!(sandbox.sql(count), [kept.to_string()]);
    }
    assert_eq!(
        nightly("", "max_deletes = '90%'", &[("a.csv", &keys(1000)), ("b.csv", &keys(100))]).sql(count),
        ["100"]
    );
    assert_eq!(nightly("", "", &[("a.csv", &keys(100)), ("b.csv", &keys(0))]).sql(count), ["0"]);
}

#[test]
fn a_bad_snapshot_is_named_and_leaves_the_table_as_it_was() {
    let first = [("2026-03-01/a_part_0.csv", "id,v\n1,a\n2,a\n")];
    let cases = [
        ("2026-03-02.csv", "id,v\n1,b\n1,c\n", ["2026-03-02.csv:3", "the key", "twice"]),
        ("2026-03-02.csv", "id,v\n7,b\n8,b\n7,c\n", ["2026-03-02.csv:4", "the key", "twice"]),
        ("2026-03-01/a_part_1.csv", "id,v\n3,b\n2,b\n", ["a_part_1.csv:3", "the key", "twice"]),
        ("other_20260301.csv", "id,v\n1,b\n2,a\n", ["other_20260301.csv", "2026-03-01", "rows differ"]),
    ];
    for (name, text, phrases) in cases {
        let sandbox = nightly("", "", &first);
        sandbox.write(&format!("inbox/{name}"), text);
        sandbox.fails(&["sync"], 1, &phrases);
        assert_eq!(sandbox.sql(ROWS), ["1,a", "2,a"]);
    }
    let same_again = nightly("", "", &[first[0], ("other_20260301.csv", "v,id\na,2\na,1\n")]);
    assert_eq!(same_again.sql("SELECT count(*) FROM history.orders"), ["2"]);
}

#[test]
fn only_the_last_snapshot_can_be_dropped() {
    let sandbox = nightly("", "", &[("a.csv", "id,v\n1,a\n"), ("b.csv", "id,v\n1,b\n"), ("c.csv", "id,v\n1,b\n2,c\n")]);
    let batches = sandbox.sql("SELECT DISTINCT _batch_id FROM raw.orders ORDER BY 1");
    sandbox.fails(&["rebuild", "--drop-batch", &batches[1]], 1, &["later snapshots"]);
    sandbox.run(&["rebuild", "--drop-batch", &batches[2]]);
    assert_eq!(sandbox.sql(ROWS), ["1,b"]);
}

#[test]
fn a_key_may_have_a_part_that_is_always_null() {
    let sandbox = Sandbox::new("format = 'snapshot'", "key = ['id', 'part']\nhistory = true");
    for (name, text) in [("a", "1,,x\n"), ("b", "1,,x\n2,,y\n"), ("c", "1,,x\n2,5,y\n")] {
        sandbox.write(&format!("inbox/{name}.csv"), format!("id,part,v\n{text}"));
        sandbox.run(&["sync"]);
    }
    let versions = "SELECT id, part, _is_current FROM history.orders ORDER BY id, _position";
    assert_eq!(sandbox.sql(versions), ["1,,true", "2,,false", "2,5,true"]);
}

#[test]
fn the_first_snapshot_deletes_what_only_the_initial_export_had() {
    let sandbox = nightly("", "initial = 'start.csv'", &[]);
    sandbox.write("start.csv", "id,v\n1,a\n2,a\n");
    sandbox.write("inbox/2026-03-01.csv", "id,v\n1,b\n");
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql(ROWS), ["1,b"]);
}

#[test]
fn a_late_part_joins_its_snapshot_though_its_time_column_differs() {
    let parts = [
        ("2026-03-01/part-00000.csv", "id,v,at\n1,a,2026-03-01 02:00:00\n"),
        ("2026-03-01/part-00001.csv", "id,v,at\n2,b,2026-03-01 02:00:03\n"),
    ];
    assert_eq!(nightly("time = 'at'", "", &parts).sql(ROWS), ["1,a", "2,b"]);
}

#[test]
fn a_job_that_overwrites_its_folder_replaces_the_partitions_that_it_no_longer_has() {
    let sandbox = nightly("", "", &[("2026-03-01/region=eu/part-00000.csv", "id,v\n1,a\n")]);
    std::fs::remove_dir_all(sandbox.path("inbox/2026-03-01")).unwrap();
    sandbox.write("inbox/2026-03-01/region=us/part-00000.csv", "id,v\n2,b\n");
    sandbox.write("inbox/2026-03-01/_SUCCESS", "");
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql(ROWS), ["2,b"]);
}

#[test]
fn a_week_dates_an_export() {
    let sandbox =
        nightly("", "", &[("orders_2026-W10.csv", "id,v\n1,new\n"), ("orders_2026-W09.csv", "id,v\n1,old\n")]);
    assert_eq!(sandbox.sql(ROWS), ["1,new"]);
    assert_eq!(sandbox.sql("SELECT v FROM as_of('orders', TIMESTAMP '2026-03-01')"), ["old"]);
}

#[test]
fn kept_digests_find_the_same_changes_and_go_with_an_erased_key() {
    let export = |changed: u32| {
        let mut random = fastrand::Rng::with_seed(1);
        let line = |id| {
            let text: String = std::iter::repeat_with(|| random.alphabetic()).take(70).collect();
            format!("{id},{text}{}\n", if id == changed { "!" } else { "" })
        };
        format!("id,v\n{}", (0..40_000).map(line).collect::<String>())
    };
    let nights = [1, 2, 3].map(|night| (format!("2026-03-0{night}.csv"), export(night)));
    let sandbox = nightly("", "", &nights.each_ref().map(|(name, text)| (name.as_str(), text.as_str())));
    let kept = || std::fs::read_dir(sandbox.path("warehouse/raw/orders/_silt/digests")).map_or(0, Iterator::count);
    assert_eq!(kept(), 1);
    assert_eq!(sandbox.sql("SELECT count(*) FROM raw.orders WHERE _op = 'r'"), ["40004"]);
    sandbox.run(&["erase", "--table", "orders", "--key", "7"]);
    assert_eq!(kept(), 0);
}
