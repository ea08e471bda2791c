use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use serde_json::json;

use super::{QUARANTINE, files_under, orders, status, stored_text};
use crate::support::{Sandbox, envelope, events, json_lines};

const ROWS: &str = "format = 'rows'\non_error = 'quarantine'";
const STRICT: &str = "key = ['id']\ntypes = { v = 'int' }";
const RETRY: [&str; 2] = ["ingest", "--retry-rejected"];

/// Loosens the type that `v` was rejected for, and tries again.
fn mend_and_retry(sandbox: &Sandbox, source: &str, more: &str) {
    sandbox.configure(source, &format!("key = ['id']\ntypes = {{ v = 'text' }}\n{more}"));
    for command in [&["rebuild"][..], &RETRY, &RETRY, &["merge"]] {
        sandbox.run(command);
    }
}

#[test]
fn bad_records_are_kept_once_and_a_retry_takes_those_that_can_now_be_read() {
    let sandbox = Sandbox::new(QUARANTINE, STRICT);
    let pretty = serde_json::to_string_pretty(&events("c(2,two)@2")[0]).unwrap();
    let text = [json_lines(&events("c(1,1)@1")).as_bytes(), b"{\"cut\n\xff\n", pretty.as_bytes(), b"\n"].concat();
    sandbox.write("inbox/a.json", text);
    sandbox.run(&["sync"]);
    sandbox.run(&RETRY);
    assert_eq!(sandbox.sql("SELECT line, tables FROM rejected.shop ORDER BY 1"), ["2,orders", "3,orders", "4,orders"]);
    assert_eq!(status(&sandbox)["rejected"], 3);

    std::fs::remove_file(sandbox.path("inbox/a.json")).unwrap();
    mend_and_retry(&sandbox, QUARANTINE, "");
    assert_eq!(orders(&sandbox), ["1,1,", "2,two,"]);
    assert_eq!(sandbox.sql("SELECT _line FROM raw.orders ORDER BY 1"), ["1", "4"]);
    assert_eq!(sandbox.sql("SELECT line FROM rejected.shop ORDER BY 1"), ["2", "3"]);
}

#[test]
fn csv_and_parquet_rows_come_back_as_they_were() {
    let sandbox = Sandbox::new(ROWS, STRICT);
    sandbox.write("inbox/a.csv", "id;v;big\r\n1;1;x\r\n2;\"two\nlines\";y\r\n");
    let columns: [(&str, ArrayRef); 2] =
        [("id", Arc::new(Int64Array::from(vec![3, 4]))), ("v", Arc::new(StringArray::from(vec!["3", "four"])))];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    sandbox.write("inbox/b.parquet", writer.into_inner().unwrap());
    sandbox.run(&["sync"]);
    assert_eq!(orders(&sandbox), ["1,1,x", "3,3,"]);
    mend_and_retry(&sandbox, ROWS, "");
    assert_eq!(orders(&sandbox).join("|"), "1,1,x|2,\"two|lines\",y|3,3,|4,four,");
}

#[test]
fn a_retry_that_dies_before_it_tidies_up_appends_nothing_twice() {
    let sandbox = Sandbox::new(QUARANTINE, STRICT);
    sandbox.play("c(1,1)@1 c(2,two)@2");
    mend_and_retry(&sandbox, QUARANTINE, "");
    std::fs::remove_file(files_under(&sandbox.path("warehouse/rejected/shop/_delta_log")).iter().max().unwrap())
        .unwrap();
    assert_eq!(sandbox.sql("SELECT count(*) FROM rejected.shop"), ["1"]);
    sandbox.run(&RETRY);
    assert_eq!(sandbox.sql("SELECT (SELECT count(*) FROM rejected.shop), count(*) AS n FROM raw.orders"), ["0,2"]);
}

#[test]
fn a_record_that_one_table_took_goes_only_to_the_other() {
    let lenient = "[tables.copy]\nsource = 'shop'\nfrom = 'orders'\nkey = ['id']";
    let sandbox = Sandbox::new(QUARANTINE, &format!("{STRICT}\n{lenient}"));
    sandbox.play("c(1,1)@1 c(2,two)@2");
    mend_and_retry(&sandbox, QUARANTINE, lenient);
    assert_eq!(sandbox.sql("SELECT (SELECT count(*) FROM raw.copy), count(*) AS n FROM raw.orders"), ["2,2"]);
}

#[test]
fn with_a_hidden_column_the_record_is_not_stored_and_a_retry_reads_its_file() {
    let sandbox = Sandbox::new(QUARANTINE, &format!("{STRICT}\nexclude = ['big']"));
    sandbox.play("c(1,1,hush)@1 c(2,two,hush)@2 | c(3,three,hush)@3");
    std::fs::remove_file(sandbox.path("inbox/00002.jsonl")).unwrap();
    mend_and_retry(&sandbox, QUARANTINE, "exclude = ['big']");
    sandbox.fails(&RETRY, 0, &["00002.jsonl:1", "cannot be read again"]);
    assert_eq!(sandbox.sql("SELECT v FROM orders ORDER BY id"), ["1", "two"]);
    assert_eq!(sandbox.sql("SELECT input, record FROM rejected.shop"), ["inbox/00002.jsonl,"]);
    assert!(!stored_text(&sandbox).contains("hush"));
}

#[test]
fn a_record_that_could_not_be_retried_alone_stops_the_table() {
    let sandbox = Sandbox::new(ROWS, STRICT);
    sandbox.write("inbox/a.json", json!([{ "id": 1, "v": 1 }, { "id": 2, "v": "two" }]).to_string());
    sandbox.fails(&["sync"], 1, &["a.json:1", "no line of its own"]);
}

#[test]
fn the_rejected_table_is_compacted_as_it_grows() {
    let sandbox = Sandbox::new(QUARANTINE, "key = ['id']");
    for position in 0..20 {
        sandbox.deliver(&[envelope("q", position, json!({ "id": 1 }))]);
        sandbox.run(&["ingest"]);
    }
    sandbox.run(&["maintain", "--retain", "0s"]);
    let files = std::fs::read_dir(sandbox.path("warehouse/rejected/shop")).unwrap().count();
    assert_eq!((files, sandbox.read_with_deltalake("rejected/shop", "SELECT count(*) FROM t")), (2, vec!["20".into()]));
}

#[test]
fn an_avro_record_keeps_its_types_without_its_file() {
    let sandbox = Sandbox::new(ROWS, STRICT);
    let day = json!({ "type": "int", "logicalType": "date" });
    let fields =
        json!([{ "name": "id", "type": "long" }, { "name": "v", "type": "string" }, { "name": "big", "type": day }]);
    let schema = apache_avro::Schema::parse(json!({ "type": "record", "name": "row", "fields": fields })).unwrap();
    let mut writer = apache_avro::Writer::new(&schema, Vec::new()).unwrap();
    for (id, v) in [(1_i64, "1"), (2, "two")] {
        let row = [("id", id.into()), ("v", v.into()), ("big", apache_avro::types::Value::Date(1))];
        writer
            .append_value(apache_avro::types::Value::Record(row.map(|(name, value)| (name.to_owned(), value)).into()))
            .unwrap();
    }
    sandbox.write("inbox/a.avro", writer.into_inner().unwrap());
    sandbox.run(&["sync"]);
    std::fs::remove_file(sandbox.path("inbox/a.avro")).unwrap();
    mend_and_retry(&sandbox, ROWS, "");
    assert_eq!(orders(&sandbox), ["1,1,1970-01-02", "2,two,1970-01-02"]);
}

#[test]
fn a_position_of_over_1024_bytes_is_a_bad_record() {
    let source = "format = 'rows'\nposition = 'lsn'";
    let sandbox = Sandbox::new(source, "key = ['id']");
    // Nine bytes of the encoding go around the letters. The last length would wrap round in 16 bits.
    let rows = [1015, 1016, 70_000].map(|length| format!("{length},{},{}\n", "x".repeat(length), "x".repeat(1100)));
    sandbox.write("inbox/a.csv", format!("id,lsn,big\n{}", rows.concat()));
    sandbox.fails(&["sync"], 1, &["a.csv:3: the position takes 1025 bytes, and the limit is 1024", "`position`"]);
    sandbox.configure(&format!("{source}\non_error = 'quarantine'"), "key = ['id']");
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT id, length(_position) FROM orders"), ["1015,1024"]);
    assert_eq!(sandbox.sql("SELECT line FROM rejected.shop ORDER BY 1"), ["3", "4"]);
    sandbox.configure("format = 'rows'\nposition = 'big'", "key = ['id']");
    sandbox.fails(&["rebuild"], 1, &["a.csv:2: the position takes 1109 bytes"]);
}
