//! Files as people and sinks save them, `select`, and the limits.

use std::io::Write;

use apache_avro::types::Value;
use apache_avro::{Codec, Schema, Writer};

use super::{refused, rows, synced};
use crate::support::{Sandbox, events};

const ROWS: &str = "format = 'rows'";

#[test]
fn a_csv_reads_the_same_however_it_was_saved() {
    let forms = [
        "sep=;\r\nid;v\r\n1;007\r\n2;b\r\n",
        "Orders, as of today\n\nid,v\n1,007\n2,b\n",
        "id         ,v    \n-----------,-----\n          1,007  \n          2,b    \n\n(2 rows affected)\n",
        "id, v\n1, 007\n2, \"b\"\n",
        "id,v\n1,007\n\u{feff}id,v\n2,b\n",
        "id|v\n--|-\n1|007\n2|b\n(2 rows)",
    ];
    for form in forms {
        assert_eq!(rows(&synced(ROWS, "", &[("1.csv", form)])), ["1,007", "2,b"], "{form}");
    }
    assert_eq!(rows(&synced("format = 'rows'\ncolumns = ['id', 'v']", "", &[("1.csv", "v,id\na,1\n")])), ["1,a"]);
}

#[test]
fn what_has_two_readings_waits_for_a_setting() {
    let text = "id;v;n\n1;01/02/2026;1.234,5\n";
    refused(ROWS, "1.csv", text, &["`v`", "`dates`"]);
    refused("format = 'rows'\ndates = 'day-first'", "1.csv", text, &["`n`", "`decimal`"]);
    let read = |settings: &str, table| synced(&format!("{ROWS}\n{settings}"), table, &[("1.csv", text)]);
    let query = "SELECT v, CAST(n AS DOUBLE) FROM orders";
    assert_eq!(read("dates = 'day-first'\ndecimal = ','", "").sql(query), ["2026-02-01,1234.5"]);
    assert_eq!(read("dates = 'month-first'\ndecimal = ','", "").sql(query), ["2026-01-02,1234.5"]);
    assert_eq!(rows(&read("", "types = { v = 'text', n = 'text' }")), ["1,01/02/2026"]);
}

#[test]
fn select_filters_and_computes_before_anything_else() {
    let source = "format = 'rows'\nop = 'op'\nselect = \"SELECT Id AS id, n * 2 AS v, CASE WHEN gone THEN 'd' ELSE 'u' END AS op FROM input WHERE n > 0\"";
    let text = "Id,n,gone\n1,10,false\n2,0,false\n3,1,false\n3,1,true\n";
    assert_eq!(rows(&synced(source, "", &[("1.csv", text)])), ["1,20"]);
    refused(source, "1.csv", "Id,n,gone\n1,0,false\n,1,false\n", &["1.csv:3", "null"]);
    let sandbox = Sandbox::new("format = 'rows'\nselect = 'SELECT max(n) AS id FROM input'", "key = ['id']");
    sandbox.write("inbox/1.csv", text);
    sandbox.fails(&["sync"], 2, &["row by row"]);
    let error = refused(
        "format = 'rows'\nselect = 'SELECT CAST(v AS INT) AS id FROM input'",
        "1.csv",
        "v,w\nsecret,1\n",
        &["TRY_CAST"],
    );
    assert!(!error.contains("secret"));
}

fn avro(schema: &str, codec: Codec, records: Vec<Vec<(&str, Value)>>) -> Vec<u8> {
    let schema = Schema::parse_str(schema).unwrap();
    let mut writer = Writer::with_codec(&schema, Vec::new(), codec).unwrap();
    for fields in records {
        writer
            .append_value(Value::Record(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()))
            .unwrap();
        writer.flush().unwrap();
    }
    writer.into_inner().unwrap()
}

#[test]
fn avro_gives_its_types_and_is_read_from_where_it_stopped() {
    let schema = r#"{"type":"record","name":"r","fields":[{"name":"id","type":"int"},
        {"name":"v","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}},
        {"name":"day","type":["null",{"type":"int","logicalType":"date"}]},{"name":"b","type":"bytes"}]}"#;
    // In base64 the bytes are `0xAB`, which must not be taken for hex.
    let record = |id| {
        vec![
            ("id", Value::Int(id)),
            ("v", Value::Decimal(apache_avro::Decimal::new([0xff, 0x6a]).unwrap())),
            ("day", Value::Union(1, Box::new(Value::Date(20_454)))),
            ("b", Value::Bytes(vec![0xd3, 0x10, 0x01])),
        ]
    };
    for codec in [Codec::Null, Codec::Snappy, Codec::Deflate(Default::default()), Codec::Zstandard(Default::default())]
    {
        let (sandbox, file) = (Sandbox::new(ROWS, "key = ['id']"), avro(schema, codec, vec![record(1), record(2)]));
        let (body, sync) = file.split_at(file.len() - 16);
        let first_block = body.windows(16).rposition(|window| window == sync).unwrap() + 16;
        for end in [first_block, file.len()] {
            sandbox.write("inbox/1.avro", &file[..end]);
            sandbox.run(&["sync"]);
        }
        let raw = sandbox.sql("SELECT id, v, day, encode(b, 'hex') FROM raw.orders ORDER BY id");
        assert_eq!(raw, ["1,-1.50,2026-01-01,d31001", "2,-1.50,2026-01-01,d31001"]);
        refused(ROWS, "1.avro", body, &["ends too soon"]);
    }
}

#[test]
fn debezium_avro_keeps_its_logical_types() {
    let schema = r#"{"type":"record","name":"Envelope","namespace":"shop","fields":[
        {"name":"before","type":["null",{"type":"record","name":"Value","fields":[{"name":"id","type":"int"},
            {"name":"v","type":{"type":"long","connect.name":"io.debezium.time.MicroTimestamp"}}]}]},
        {"name":"after","type":["null","Value"]},
        {"name":"source","type":{"type":"record","name":"Source","fields":[{"name":"lsn","type":"long"}]}},
        {"name":"op","type":"string"}]}"#;
    // The crate's writer would drop `connect.name`, so the file is put together here.
    let long = |value: usize| [(value * 2 % 128 + 128) as u8, (value * 2 / 128) as u8];
    let datum = b"\0\x02\x02\x04\x12\x02c";
    let head = [b"Obj\x01\x02\x16avro.schema", &long(schema.len())[..], schema.as_bytes(), &[0; 17]].concat();
    let sandbox = Sandbox::debezium("");
    sandbox.write("inbox/1.avro", [&head[..], &long(1), &long(datum.len()), datum, &[0; 16]].concat());
    sandbox.run(&["sync"]);
    assert_eq!(rows(&sandbox), ["1,1970-01-01T00:00:00.000002"]);
}

#[test]
fn pubsub_and_kcat_wrappers_are_taken_off() {
    let event = events("c(1,a)@1")[0].to_string();
    let schema = r#"{"type":"record","name":"PubsubMessage","fields":[{"name":"data","type":"bytes"}]}"#;
    let dump = serde_json::json!({ "topic": "t", "partition": 0, "offset": 1, "key": null, "payload": event });
    for content in
        [avro(schema, Codec::Null, vec![vec![("data", Value::Bytes(event.clone().into()))]]), dump.to_string().into()]
    {
        let sandbox = Sandbox::debezium("");
        sandbox.write("inbox/1", content);
        sandbox.run(&["sync"]);
        assert_eq!(rows(&sandbox), ["1,a"]);
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    refused(ROWS, "1.json", format!("{{\"id\":{}{}}}\n", "[".repeat(200), "]".repeat(200)), &["1.json:1", "128 deep"]);
    let names: String = (0..5000).map(|n| format!(",c{n}")).collect();
    refused(ROWS, "1.csv", format!("id{names}\n1{names}\n"), &["4096 columns"]);
    refused(ROWS, "1.csv", format!("id,v\n1,a\n2,b\n3{}x\n", ",".repeat(100_000)), &["1.csv:4", "4096 columns"]);
    refused(ROWS, "1.xlsx", b"PK\x03\x04rest", &["Excel"]);
    let mut packed = zstd::Encoder::new(Vec::new(), 1).unwrap();
    packed.write_all(b"{\"id\":\"").unwrap();
    (0..257).for_each(|_| packed.write_all(&[b'a'; 1 << 20]).unwrap());
    refused(ROWS, "1.json.zst", packed.finish().unwrap(), &["over 256 MiB"]);
}

#[test]
fn joined_files_lose_no_row_and_mix_no_column() {
    let rows = "format = 'rows'";
    refused(rows, "1.csv", "id,v\n1,a\nid,v,w\n4,b,c\n5,b,c\n", &["1.csv", "line 3 is another header"]);
    refused(rows, "1.csv", "id,v,w\n1,a,b\nid,w,v\n2,c,d\n", &["line 3 is another header"]);
    refused(rows, "1.csv", "1,a\n2,b\nid,v\n3,c\n", &["above the header"]);
    for title in ["ID,4711\nDate,2026-01-01\n\n", "Sorted by:,id\nRun by:,ann\n", "2026,Orders,\n"] {
        assert_eq!(
            super::rows(&synced(rows, "", &[("1.csv", &format!("{title}id,v,w\n1,a,b\n2,c,d\n"))])),
            ["1,a", "2,c"]
        );
    }
    assert_eq!(super::rows(&synced(rows, "", &[("1.csv", "id,v\n1,a\nID,V\n2,b\n")])), ["1,a", "2,b"]);
}

#[test]
fn a_second_download_is_read_after_the_first() {
    let sandbox = Sandbox::new("format = 'snapshot'", "key = 'id'");
    sandbox.write("inbox/orders.csv", "id,v\n1,old\n");
    sandbox.write("inbox/orders (1).csv", "id,v\n1,new\n");
    sandbox.run(&["sync"]);
    assert_eq!(rows(&sandbox), ["1,new"]);
}

#[test]
fn a_whole_table_that_is_packed_later_is_not_applied_again() {
    let old = "id,v\n1,old\n";
    let sandbox = synced("format = 'snapshot'", "", &[("1.csv", old), ("2.csv", "id,v\n1,new\n")]);
    std::fs::remove_file(sandbox.path("inbox/1.csv")).unwrap();
    sandbox.write("inbox/1.csv.zst", zstd::encode_all(old.as_bytes(), 1).unwrap());
    sandbox.run(&["sync"]);
    assert_eq!(rows(&sandbox), ["1,new"]);
}
