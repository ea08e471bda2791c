//! Change files: their folders, their moves, lines in mid-write, and Fabric's metadata.

use crate::support::{Sandbox, events, json_lines};

fn upserts(settings: &str) -> Sandbox {
    Sandbox::new(&format!("format = 'rows'\n{settings}"), "key = 'id'")
}

#[test]
fn a_partition_folder_is_a_column_unless_the_file_has_it() {
    let sandbox = upserts("");
    let rows = sandbox.after(&[
        ("month=10/v=north%2Feast/1.csv", "id\n1\n"),
        ("month=10/v=__HIVE_DEFAULT_PARTITION__/1.jsonl", "{\"id\":2}\n"),
        ("month=10/v=folder/1.csv", "id,V\n3,file\n"),
    ]);
    assert_eq!(rows, ["1,north/east", "2,", "3,file"]);
    sandbox.after(&[("month=01/v=x/1.csv", "id\n4\n")]);
    assert_eq!(sandbox.sql("SELECT sum(month) FROM orders"), ["31"]);
}

#[test]
fn an_initial_export_has_its_partitions_and_an_envelope_feed_does_not() {
    let sandbox = Sandbox::debezium("initial = 'export'");
    sandbox.write("export/v=eu/part-0.csv", "id\n1\n");
    assert_eq!(sandbox.after(&[("partition=0/1.jsonl", &json_lines(&events("c(2,us)@1")))]), ["1,eu", "2,us"]);
    assert!(!sandbox.run(&["sql", "SELECT * FROM orders"]).contains("partition"));
}

#[test]
fn a_file_that_has_only_moved_is_not_read_again() {
    for moved in ["archive/new/1.csv", "done/1.csv", "new/1.csv.done", "new/z.csv"] {
        let sandbox = upserts("");
        sandbox.after(&[("new/1.csv", "id,v\n1,old\n")]);
        sandbox.after(&[("new/2.csv", "id,v\n1,newer\n")]);
        sandbox.rename("new/1.csv", moved);
        assert_eq!(sandbox.after(&[]), ["1,newer"], "{moved}");
        assert_eq!(sandbox.after(&[("new/3.csv", "id,v\n1,old\n")]), ["1,old"], "{moved}");
    }
}

#[test]
fn the_end_of_a_rotated_log_is_read_before_its_successor() {
    let sandbox = upserts("");
    sandbox.after(&[("log.csv", "id,v\n1,a\n")]);
    assert_eq!(sandbox.after(&[("log.csv.1", "id,v\n1,a\n2,b\n"), ("log.csv", "id,v\n2,c\n")]), ["1,a", "2,c"]);
    assert_eq!(sandbox.sql("SELECT count(*) FROM raw.orders"), ["3"]);
}

#[test]
fn a_record_of_several_lines_is_read_again_from_its_start() {
    let sandbox = upserts("");
    sandbox.after(&[("1.csv", "id,note,v\n1,\"a\nb\",x")]);
    assert_eq!(sandbox.after(&[("1.csv", "id,note,v\n1,\"a\nb\",xy\n2,c,z\n")]), ["1,xy", "2,z"]);
    assert_eq!(sandbox.sql("SELECT DISTINCT _line FROM raw.orders ORDER BY 1"), ["2", "4"]);
}

#[test]
fn a_total_under_the_rows_is_not_one_of_them() {
    let sandbox = upserts("");
    sandbox.put(&[("1.csv", "id,v\r\n1,2\r\n2,3\r\nTotal,5\r\n")]);
    sandbox.fails(&["sync"], 1, &["1.csv:4", "total"]);
    assert_eq!(upserts("").after(&[("1.csv", "id,v\nShell,2\nTotal,5\n")]), ["Shell,2", "Total,5"]);
}

#[test]
fn a_line_that_was_cut_leaves_no_trace() {
    let sandbox = upserts("");
    assert_eq!(sandbox.after(&[("1.csv", "v,id\na,7\nb,12")]), ["7,a", "12,b"]);
    assert_eq!(sandbox.after(&[("1.csv", "v,id\na,7\nb,1234\n")]), ["7,a", "1234,b"]);
    assert_eq!(sandbox.sql("SELECT count(*) FROM raw.orders"), ["2"]);
    // The file is replaced, and cut at the same line.
    sandbox.after(&[("1.csv", "v,id\nc,8\nd,9")]);
    assert_eq!(sandbox.after(&[("1.csv", "v,id\nc,8\nd,99\n")]), ["7,a", "8,c", "99,d", "1234,b"]);
}

#[test]
fn fabric_metadata_names_the_key_and_how_text_is_written() {
    let metadata = r#"{"KeyColumns": ["id"], "FileExtension": "psv",
        "SchemaDefinition": {"Columns": [{"Name": "id", "DataType": "Int32"}, {"Name": "v", "DataType": "String"}]},
        "fileFormatTypeProperties": {"columnSeparator": "|", "QuoteCharacter": "'", "NullValue": "N/A"}}"#;
    let sandbox = Sandbox::new("format = 'fabric'", "");
    let rows = sandbox.after(&[
        ("orders/_metadata.json", metadata),
        ("orders/_ProcessedFiles/00000000000000000001.psv", "'id'|'v'\r\n1|1.10\r\n2|2\r\n"),
    ]);
    assert_eq!(rows, ["1,1.10", "2,2"]);
    let rows = sandbox.after(&[
        ("orders/00000000000000000002.psv", "id|v|__rowMarker__\r\n2|N/A|1\r\n3|'it\\'s|\\\\'|0\r\n4|\\\\host|0\r\n"),
        ("orders/_00000000000000000003.psv", "id|v|__rowMarker__\r\n1||2\r\n"),
    ]);
    assert_eq!(rows, ["1,1.10", "2,", "3,it's|\\", "4,\\\\host"]);
    sandbox.put(&[("orders/_metadata.json", "{\"keyCol"), ("orders/00000000000000000003.psv", "id|v\r\n5|a\r\n")]);
    sandbox.fails(&["sync"], 1, &["_metadata.json", "not JSON"]);
}

#[test]
fn fabric_files_with_no_numbers_apply_as_they_were_written() {
    let sandbox = Sandbox::new("format = 'fabric'", "");
    sandbox.put(&[
        ("orders/_metadata.json", r#"{"keyColumns": ["id"], "fileDetectionStrategy": "LastUpdateTimeFileDetection"}"#),
        ("orders/a.csv", "id,v\n1,new\n"),
        ("orders/b.csv", "id,v\n1,old\n"),
        ("people/_metadata.json", r#"{"keyColumns": ["id"], "fileDetectionStrategy": "LastUpdateTimeFileDetection"}"#),
        ("people/a.csv", "id,v\n2,person\n"),
    ]);
    sandbox.backdate("orders/b.csv", 1);
    assert_eq!(sandbox.after(&[]), ["1,new"]);
}
