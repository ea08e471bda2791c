//! Full exports: their parts, markers and moves.

use crate::support::Sandbox;

const ONE: &str = "id,v\n1,a\n";
const TWO: &str = "id,v\n2,a\n";
const THREE: &str = "id,v\n3,a\n";

fn exports() -> Sandbox {
    Sandbox::new("format = 'snapshot'", "key = 'id'\nhistory = true")
}

#[test]
fn an_export_that_has_moved_is_not_applied_again() {
    let moves: [fn(&Sandbox); 5] = [
        |sandbox| sandbox.rename("monday.csv", "archive/monday.csv"),
        |sandbox| sandbox.rename("monday.csv", "week-1.csv"),
        |sandbox| sandbox.backdate("monday.csv", 0),
        |sandbox| sandbox.put(&[("processed/2099-01-01.csv", ONE)]),
        |sandbox| sandbox.write("inbox/monday.csv.zst", zstd::encode_all(ONE.as_bytes(), 1).unwrap()),
    ];
    for (place, act) in moves.into_iter().enumerate() {
        let sandbox = exports();
        sandbox.after(&[("monday.csv", ONE)]);
        sandbox.after(&[("tuesday.csv", TWO)]);
        act(&sandbox);
        assert_eq!(sandbox.after(&[]), ["2,a"], "{place}");
    }
}

#[test]
fn a_new_export_with_old_bytes_is_new() {
    let nights =
        [["a.csv"; 3], ["a.csv", "b.csv", "c.csv"], ["2026-03-01/a.csv", "2026-03-02/a.csv", "2026-03-03/a.csv"]];
    for names in nights {
        let sandbox = exports();
        for (name, content) in names.into_iter().zip([ONE, TWO, ONE]) {
            assert_eq!(sandbox.after(&[(name, content)]), [content.lines().nth(1).unwrap()], "{name}");
            sandbox.remove(name);
        }
    }
}

#[test]
fn exports_apply_by_their_dates_or_else_as_they_were_written() {
    assert_eq!(exports().after(&[("1 Apr 2026.csv", TWO), ("2 Mar 2026.csv", ONE)]), ["2,a"]);
    let sandbox = exports();
    sandbox.put(&[("thursday.csv", TWO), ("wednesday.csv", ONE)]);
    sandbox.backdate("wednesday.csv", 24);
    assert_eq!(sandbox.after(&[]), ["2,a"]);
}

#[test]
fn a_date_with_two_readings_needs_dates() {
    let sandbox = exports();
    sandbox.put(&[("orders_01-04-2026.csv", TWO), ("orders_02-03-2026.csv", ONE)]);
    sandbox.fails(&["sync"], 1, &["orders_01-04-2026.csv", "`dates`"]);
    sandbox.configure("format = 'snapshot'\ndates = 'day-first'", "key = 'id'");
    assert_eq!(sandbox.after(&[]), ["2,a"]);
}

#[test]
fn an_empty_file_waits_for_its_content() {
    let sandbox = exports();
    sandbox.after(&[("2026-03-01.csv", ONE)]);
    sandbox.put(&[("2026-03-02.csv", "")]);
    sandbox.fails(&["sync"], 0, &["2026-03-02.csv", "is empty"]);
    assert_eq!(sandbox.after(&[]), ["1,a"]);
}

#[test]
fn an_export_waits_for_the_marker_that_others_had() {
    let sandbox = exports();
    sandbox.after(&[("2026-03-01/part-00000-a.csv", ONE), ("2026-03-01/_SUCCESS", "")]);
    std::fs::remove_dir_all(sandbox.path("inbox/2026-03-01")).unwrap();
    sandbox.put(&[("2026-03-02/part-00000-b.csv", TWO)]);
    for _ in 0..2 {
        sandbox.fails(&["sync"], 0, &["2026-03-02/part-00000-b.csv", "_SUCCESS"]);
    }
    assert_eq!(sandbox.after(&[]), ["1,a"]);
    assert_eq!(sandbox.after(&[("2026-03-02/_SUCCESS", "")]), ["2,a"]);
}

#[test]
fn only_what_a_databricks_job_committed_is_read() {
    let sandbox = exports();
    let (old, new) = ("part-00000-tid-1-a-1-c000.csv", "part-00003-tid-2-b-7-c000.csv");
    sandbox.after(&[
        (old, ONE),
        ("_started_1", ""),
        ("_committed_1", &format!(r#"{{"added":["{old}"],"removed":[]}}"#)),
    ]);
    sandbox.backdate("_committed_1", 1);
    assert_eq!(sandbox.after(&[(new, TWO), ("_started_2", "")]), ["1,a"]);
    assert_eq!(sandbox.after(&[("_committed_2", &format!(r#"{{"added":["{new}"],"removed":["{old}"]}}"#))]), ["2,a"]);
}

#[test]
fn a_part_is_read_once_its_manifest_lists_it() {
    let manifest = |name: &str| format!(r#"{{"entries": [{{"url": "s3://b/x/{name}"}}]}}"#);
    let sandbox = exports();
    sandbox.after(&[("0000_part_00", ONE), ("manifest", &manifest("0000_part_00"))]);
    assert_eq!(sandbox.after(&[("0001_part_00", TWO)]), ["1,a"]);
    assert_eq!(sandbox.after(&[("manifest", &manifest("0001_part_00"))]), ["2,a"]);
}

#[test]
fn checksums_show_that_a_job_skipped_a_number() {
    let files = [
        ("part-00000-b.csv", "id,v\n"),
        ("part-00002-b.csv", TWO),
        (".part-00000-b.csv.crc", "x"),
        (".part-00002-b.csv.crc", "x"),
        (".part-00001-a.csv.crc", "x"),
    ];
    assert_eq!(exports().after(&files), ["2,a"]);
}

#[test]
fn a_missing_or_cut_part_is_named_and_changes_nothing() {
    let manifest = r#"{"entries": [{"url": "s3://b/x/0000_part_00"}, {"url": "s3://b/x/0001_part_00", "meta": {"content_length": 9}}]}"#;
    type Files<'a> = &'a [(&'a str, &'a str)];
    let cases: [(Files<'_>, &[&str]); 5] = [
        (&[("part-00000-a.csv", TWO), ("part-00002-a.csv", THREE)], &["part 1", "part-00002-a.csv"]),
        (&[("orders_1_of_2.csv", TWO)], &["part 2", "orders_1_of_2.csv"]),
        (&[("0000_part_00", TWO), ("manifest", manifest)], &["0001_part_00", "missing"]),
        (&[("0000_part_00", TWO), ("0001_part_00", "id,v\n"), ("manifest", manifest)], &["0001_part_00", "5 bytes"]),
        (&[("part-0.csv", TWO), ("part-1.csv", "id,v\n3")], &["part-1.csv", "cut short"]),
    ];
    for (files, phrases) in cases {
        let sandbox = exports();
        sandbox.after(&[("2026-03-01.csv", ONE)]);
        files.iter().for_each(|(name, content)| sandbox.write(&format!("inbox/2026-03-02/{name}"), content));
        sandbox.fails(&["sync"], 1, phrases);
        assert_eq!(sandbox.sql("SELECT id FROM orders"), ["1"]);
    }
}

#[test]
fn a_folder_that_only_dates_an_export_is_no_column() {
    let sandbox = exports();
    let rows = sandbox.after(&[("v=eu/dt=2026-03-01/a.csv", "id\n1\n"), ("v=eu/dt=2026-03-02/a.csv", "id\n1\n")]);
    assert_eq!(rows, ["1,eu"]);
    assert_eq!(sandbox.sql("SELECT count(*) FROM history.orders"), ["1"]);
}

#[test]
fn parts_and_partitions_are_one_export() {
    let layouts = [
        ["data_0_0_0.csv", "data_0_1_0.csv"],
        ["x=1/data_0.csv", "x=2/data_0.csv"],
        ["2026-03-01/north.csv", "2026-03-01/south.csv"],
    ];
    for [first, second] in layouts {
        assert_eq!(exports().after(&[(first, ONE), (second, TWO)]), ["1,a", "2,a"], "{first}");
    }
}

#[test]
fn a_late_part_joins_its_export_even_after_the_others_have_left() {
    let sandbox = exports();
    sandbox.after(&[("2026-03-01/part-0.csv", ONE)]);
    assert_eq!(sandbox.after(&[("2026-03-01/part-1.csv", TWO)]), ["1,a", "2,a"]);
    sandbox.remove("2026-03-01/part-0.csv");
    assert_eq!(sandbox.after(&[("2026-03-01/part-2.csv", THREE)]), ["1,a", "2,a", "3,a"]);
    sandbox.put(&[("2026-03-01/part-2.csv", "id,v\n3,b\n")]);
    sandbox.fails(&["sync"], 1, &["part-2.csv", "have left"]);
    assert_eq!(sandbox.after(&[("2026-03-01/part-0.csv", ONE)]), ["1,a", "2,a", "3,b"]);
}

#[test]
fn parts_that_are_written_again_under_new_names_replace_the_old() {
    for folder in ["", "2026-03-01/"] {
        let sandbox = exports();
        let name = |number: u32, job: &str| format!("{folder}part-0000{number}-{job}.csv");
        sandbox.after(&[(&name(0, "a"), ONE), (&name(1, "a"), TWO)]);
        (0..2).for_each(|number| sandbox.remove(&name(number, "a")));
        assert_eq!(sandbox.after(&[(&name(0, "b"), ONE), (&name(1, "b"), THREE)]), ["1,a", "3,a"], "{folder}");
        (0..2).for_each(|number| sandbox.remove(&name(number, "b")));
        assert_eq!(sandbox.after(&[(&name(0, "c"), ONE)]), ["1,a"], "{folder}");
    }
}
