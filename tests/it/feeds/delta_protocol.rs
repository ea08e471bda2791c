//! Delta sources with features that only other engines write. The logs are made by hand, as the protocol describes them.

use std::cell::Cell;
use std::sync::Arc;

use arrow::datatypes::DataType::{Date32, Float32, Int32, Int64, Struct, Utf8};
use arrow::datatypes::{DataType, Field, Schema};
use parquet::arrow::ArrowWriter;
use parquet::data_type::{Int64Type, Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use serde_json::{Value, json};

use super::rows;
use crate::support::{START_MS, Sandbox, json_lines};

/// A Delta table in a sandbox's inbox.
struct Source {
    sandbox: Sandbox,
    version: Cell<i64>,
    start_ms: Cell<i64>,
}

impl Source {
    fn new(source: &str, table: &str) -> Self {
        Self {
            sandbox: Sandbox::new(source, &format!("key = ['id']\n{table}")),
            version: 0.into(),
            start_ms: START_MS.into(),
        }
    }

    fn commit(&self, actions: &[Value]) {
        let version = self.version.replace(self.version.get() + 1);
        let time = json!({ "commitInfo": { "timestamp": self.start_ms.get() + 1000 * version } });
        self.sandbox.write(&format!("inbox/_delta_log/{version:020}.json"), json_lines(&[&[time], actions].concat()));
    }

    fn sync(&self, actions: &[Value]) {
        self.commit(actions);
        self.sandbox.run(&["sync"]);
    }

    /// Writes a data file, and returns the action that adds it.
    fn file(&self, name: &str, fields: &[Field], rows: &[Value]) -> Value {
        let schema = Arc::new(Schema::new(fields.to_vec()));
        let mut decoder = arrow::json::ReaderBuilder::new(schema.clone()).build_decoder().unwrap();
        decoder.serialize(rows).unwrap();
        let mut writer = ArrowWriter::try_new(Vec::new(), schema, None).unwrap();
        writer.write(&decoder.flush().unwrap().unwrap()).unwrap();
        self.add(name, &writer.into_inner().unwrap())
    }

    fn add(&self, name: &str, content: &[u8]) -> Value {
        self.sandbox.write(&format!("inbox/{name}"), content);
        let (path, size) = (name.replace('%', "%25").replace(' ', "%20"), content.len());
        json!({ "add": { "path": path, "size": size, "partitionValues": {}, "modificationTime": START_MS, "dataChange": true } })
    }

    /// A file of `(id, v)`.
    fn pairs(&self, name: &str, rows: &[(i64, &str)]) -> Value {
        let rows: Vec<Value> = rows.iter().map(|(id, v)| json!({ "id": id, "v": v })).collect();
        self.file(name, &[field("id", Int64), field("v", Utf8)], &rows)
    }
}

fn field(name: &str, data_type: DataType) -> Field {
    Field::new(name, data_type, true)
}

fn protocol(features: &[&str]) -> Value {
    json!({ "protocol": { "minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features } })
}

fn column(name: &str, data_type: impl Into<Value>) -> Value {
    json!({ "name": name, "type": data_type.into(), "nullable": true, "metadata": {} })
}

/// A column that files know as `col-<id>`, or by that id.
fn mapped(id: u32, name: &str, data_type: impl Into<Value>) -> Value {
    let mut column = column(name, data_type);
    column["metadata"] =
        json!({ "delta.columnMapping.id": id, "delta.columnMapping.physicalName": format!("col-{id}") });
    column
}

fn struct_of(columns: &[Value]) -> Value {
    json!({ "type": "struct", "fields": columns })
}

fn metadata(columns: &[Value], partitions: &[&str], mapping: &str) -> Value {
    json!({ "metaData": {
        "id": "0b6f1c1e-55c4-4a57-9c0e-3f1d2a7b8c90", "format": { "provider": "parquet", "options": {} },
        "schemaString": struct_of(columns).to_string(), "partitionColumns": partitions,
        "configuration": { "delta.columnMapping.mode": mapping, "delta.columnMapping.maxColumnId": "9" },
    } })
}

fn plain() -> Value {
    metadata(&[column("id", "long"), column("v", "string")], &[], "none")
}

fn with(mut add: Value, key: &str, value: Value) -> Value {
    add["add"][key] = value;
    add
}

/// As little as the protocol asks of a writer.
fn removal(add: &Value) -> Value {
    json!({ "remove": { "path": add["add"]["path"], "dataChange": true, "deletionVector": add["add"]["deletionVector"] } })
}

fn masked(add: &Value, rows: &[u64]) -> Value {
    let mut bytes = 1_681_511_377_u32.to_le_bytes().to_vec();
    rows.iter().collect::<roaring::RoaringTreemap>().serialize_into(&mut bytes).unwrap();
    let size = bytes.len();
    bytes.resize(size.next_multiple_of(4), 0);
    let vector = json!({ "storageType": "i", "pathOrInlineDv": z85::encode(bytes), "sizeInBytes": size, "cardinality": rows.len() });
    with(add.clone(), "deletionVector", vector)
}

#[test]
fn partitions_of_every_type_are_read_from_a_v2_checkpoint() {
    let partitions = [
        ("string", "a/b %20=é", "a/b %20=é"),
        ("integer", "-7", "-7"),
        ("double", "1.5E10", "15000000000.0"),
        ("decimal(6,3)", "1.5", "1.500"),
        ("boolean", "true", "true"),
        ("date", "2026-02-03", "2026-02-03"),
        ("timestamp", "2026-02-03T04:05:06.000007Z", "2026-02-03T04:05:06.000007Z"),
        ("timestamp_ntz", "2026-02-03 04:05:06", "2026-02-03T04:05:06"),
        ("binary", "\\u0001\\u00FF", "01ff"),
    ];
    let names: Vec<String> = (0..partitions.len()).map(|place| format!("p{place}")).collect();
    let named = || names.iter().zip(partitions);
    let columns: Vec<Value> =
        named().map(|(name, (kind, ..))| column(name, kind)).chain([column("id", "long")]).collect();
    for format in ["delta-cdf", "snapshot"] {
        let source = Source::new(&format!("format = '{format}'"), "");
        let file = |name, id: i64, values: Value| {
            with(source.file(name, &[field("id", Int64)], &[json!({ "id": id })]), "partitionValues", values)
        };
        let checkpoint = [
            json!({ "checkpointMetadata": { "version": 5 } }),
            protocol(&["v2Checkpoint", "timestampNtz"]),
            metadata(&columns, &names.iter().map(String::as_str).collect::<Vec<_>>(), "none"),
            file("p0=a%2Fb c/1.parquet", 1, named().map(|(name, (_, text, _))| (name, text)).collect()),
        ];
        let name = format!("inbox/_delta_log/{:020}.checkpoint.80a083e8-7026-4e79-81be-64bd76c43a11.json", 5);
        source.sandbox.write(&name, json_lines(&checkpoint));
        source.version.set(6);
        source.sync(&[file("2.parquet", 2, names.iter().map(|name| (name, Value::Null)).collect())]);
        let query = format!("SELECT {} FROM t ORDER BY id", names.join(", "));
        let expected = [partitions.map(|(.., shown)| shown).join(","), ",".repeat(names.len() - 1)];
        assert_eq!(source.sandbox.read_with_deltalake("current/orders", &query), expected, "{format}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn partitions_are_read_from_a_classic_checkpoint() {
    let source = Source::new("format = 'delta-cdf'", "");
    let file = source.file("1.parquet", &[field("id", Int64)], &[json!({ "id": 1 })]);
    let file = with(file, "partitionValues", json!({ "v": "eu" }));
    let protocol = json!({ "protocol": { "minReaderVersion": 1, "minWriterVersion": 2 } });
    source.commit(&[protocol, metadata(&[column("id", "long"), column("v", "string")], &["v"], "none"), file.clone()]);
    let table = deltalake::open_table(url::Url::from_directory_path(source.sandbox.path("inbox")).unwrap()).await;
    deltalake::checkpoints::create_checkpoint(&table.unwrap(), None).await.unwrap();
    source.sync(&[]);
    assert_eq!(rows(&source.sandbox), ["1,eu"]);
    source.sync(&[removal(&file)]);
    assert_eq!(source.sandbox.sql("SELECT id, v FROM raw.orders"), ["1,eu", "1,eu"]);
    assert!(rows(&source.sandbox).is_empty());
}

#[test]
fn mapped_columns_follow_renames_and_drops() {
    for mode in ["name", "id"] {
        let source = Source::new("format = 'delta-cdf'", "");
        // Under ids, the names in a file mean nothing.
        let name = |id: u32| format!("col-{}", if mode == "id" { 10 - id } else { id });
        let stored =
            |id: u32, kind| field(&name(id), kind).with_metadata([("PARQUET:field_id".into(), id.to_string())].into());
        let fields = [
            stored(1, Int64),
            stored(2, Utf8),
            stored(3, Struct(vec![stored(4, Utf8)].into())),
            field("_row-id-col", Int64),
        ];
        let row = json!({ name(1): 1, name(2): "old", name(3): { name(4): "Lund" }, "_row-id-col": 0 });
        let table = |second: Value, inner: &str| {
            let address = mapped(3, "address", struct_of(&[mapped(4, inner, "string")]));
            metadata(&[mapped(1, "id", "long"), second, address], &[], mode)
        };
        let file = source.file("1.parquet", &fields, &[row]);
        source.sync(&[protocol(&["columnMapping"]), table(mapped(2, "v", "string"), "city"), file]);
        assert_eq!(source.sandbox.sql("SELECT id, v, address.city FROM orders"), ["1,old,Lund"], "{mode}");
        assert!(!source.sandbox.run(&["sql", "SELECT * FROM raw.orders"]).contains("row-id"));
        source.sync(&[table(mapped(2, "w", "string"), "town")]);
        assert_eq!(source.sandbox.sql("SELECT id, w, address.town FROM orders"), ["1,old,Lund"], "{mode}");
        source.sync(&[table(mapped(5, "w", "string"), "town")]);
        assert_eq!(source.sandbox.sql("SELECT id, w FROM orders"), ["1,"], "{mode}: dropped and added again");
    }
}

#[test]
fn old_files_are_read_in_the_widened_types() {
    let source = Source::new("format = 'snapshot'", "");
    let fields = [
        field("id", Int32),
        field("f", Float32),
        field("d", Date32),
        Field::new_list("l", field("element", Int32), true),
    ];
    let file = source.file("1.parquet", &fields, &[json!({ "id": 1, "f": 0.5, "d": "2026-02-03", "l": [4] })]);
    let list = json!({ "type": "array", "elementType": "long", "containsNull": true });
    let columns =
        [column("id", "decimal(12,2)"), column("f", "double"), column("d", "timestamp_ntz"), column("l", list)];
    source.sync(&[protocol(&["typeWidening", "timestampNtz"]), metadata(&columns, &[], "none"), file]);
    let query = "SELECT id, arrow_typeof(f), d, arrow_typeof(l[1]) FROM t";
    assert_eq!(source.sandbox.read_with_deltalake("current/orders", query), ["1.00,Float64,2026-02-03T00:00:00,Int64"]);
}

#[test]
fn sparks_int96_times_keep_the_year_9999_at_any_depth() {
    let layout =
        "message spark { required int64 id; required int96 at; required group span { required int96 until; } }";
    let layout = Arc::new(parquet::schema::parser::parse_message_type(layout).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), layout, Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    for place in 0..3 {
        let mut leaf = group.next_column().unwrap().unwrap();
        match place {
            0 => leaf.typed::<Int64Type>().write_batch(&[1], None, None).unwrap(),
            _ => leaf.typed::<Int96Type>().write_batch(&[Int96::from(vec![0, 0, 5_373_484])], None, None).unwrap(),
        };
        leaf.close().unwrap();
    }
    group.close().unwrap();
    let source = Source::new("format = 'snapshot'", "");
    let columns =
        [column("id", "long"), column("at", "timestamp"), column("span", struct_of(&[column("until", "timestamp")]))];
    source.sync(&[
        protocol(&[]),
        metadata(&columns, &[], "none"),
        source.add("1.parquet", &writer.into_inner().unwrap()),
    ]);
    let query = "SELECT date_part('year', at) AS a, date_part('year', span.until) AS b FROM orders";
    assert_eq!(source.sandbox.sql(query), ["9999,9999"]);
}

#[test]
fn without_change_files_only_the_rows_that_changed_are_events() {
    let source = Source::new("format = 'delta-cdf'", "history = true");
    let first = source.pairs("1.parquet", &[(1, "a"), (2, "a"), (3, "a"), (4, "a")]);
    source.sync(&[protocol(&["deletionVectors"]), plain(), first.clone()]);
    let second = source.pairs("2.parquet", &[(4, "a"), (2, "b"), (1, "a")]);
    source.commit(&[removal(&first), second.clone()]);
    source.sync(&[masked(&second, &[0]), removal(&second)]);
    assert_eq!(rows(&source.sandbox), ["1,a", "2,b"]);
    source.sync(&[removal(&masked(&second, &[0])), masked(&second, &[1])]);
    assert_eq!(rows(&source.sandbox), ["1,a", "4,a"]);
    assert_eq!(source.sandbox.sql("SELECT count(*) FROM raw.orders WHERE id = 1"), ["1"]);
    let versions = source.sandbox.sql("SELECT id, count(*) FROM history.orders GROUP BY id ORDER BY id");
    assert_eq!(versions, ["1,1", "2,2", "3,1", "4,2"]);
}

#[test]
fn a_log_with_no_position_is_read_in_the_order_of_its_commits() {
    let source = Source::new("format = 'rows'\nop = 'op'", "");
    let fields = [field("op", Utf8), field("id", Int64), field("v", Utf8)];
    let events = [json!({ "op": "c", "id": 1, "v": "old" }), json!({ "op": "u", "id": 1, "v": "new" })];
    let files = [source.file("1.parquet", &fields, &events[..1]), source.file("2.parquet", &fields, &events[1..])];
    let columns = [column("op", "string"), column("id", "long"), column("v", "string")];
    source.commit(&[protocol(&[]), metadata(&columns, &[], "none"), files[0].clone()]);
    source.commit(&files[1..]);
    let compacted = source.file("3.parquet", &fields, &[events[1].clone(), events[0].clone()]);
    let moved = files.map(|file| json!({ "remove": { "path": file["add"]["path"], "dataChange": false } }));
    source.sync(&[&moved[..], &[with(compacted, "dataChange", false.into())]].concat());
    assert_eq!(rows(&source.sandbox), ["1,new"]);
}

#[test]
fn a_shallow_clone_is_read_and_an_emptied_snapshot_empties_the_table() {
    let source = Source::new("format = 'snapshot'", "");
    let path = format!("file:{}", source.sandbox.path("original.parquet").display());
    let file = with(source.pairs("../original.parquet", &[(1, "a")]), "path", path.into());
    source.sync(&[protocol(&[]), plain(), file.clone()]);
    assert_eq!(rows(&source.sandbox), ["1,a"]);
    source.sync(&[removal(&file)]);
    assert!(rows(&source.sandbox).is_empty());
}

#[test]
fn what_cannot_be_read_stops_the_table() {
    let source = Source::new("format = 'delta-cdf'", "");
    source.sync(&[protocol(&[]), plain(), source.pairs("1.parquet", &[(1, "a")])]);
    source.commit(&[source.pairs("2.parquet", &[(2, "a")])]);
    std::fs::remove_file(source.sandbox.path("inbox/2.parquet")).unwrap();
    source.sandbox.fails(&["sync"], 1, &["2.parquet was vacuumed"]);
    source.commit(&[protocol(&["timeMachine"])]);
    source.sandbox.fails(&["sync"], 1, &["timeMachine"]);
    assert_eq!(rows(&source.sandbox), ["1,a"]);
}

#[test]
fn a_resync_goes_on_after_a_vacuum_an_expired_commit_and_a_new_table() {
    let source = Source::new("format = 'delta-cdf'", "");
    let resync = |cause| {
        source.sandbox.fails(&["sync"], 1, &[cause, "silt resync"]);
        source.sandbox.run(&["resync", "--table", "orders", "--from", "inbox"]);
        source.sandbox.run(&["sync"]);
        rows(&source.sandbox)
    };
    let files = [1, 2, 3].map(|id| source.pairs(&format!("{id}.parquet"), &[(id, "a")]));
    source.sync(&[protocol(&[]), plain(), files[0].clone()]);
    source.commit(&[removal(&files[0]), files[1].clone()]);
    std::fs::remove_file(source.sandbox.path("inbox/1.parquet")).unwrap();
    assert_eq!(resync("vacuumed"), ["2,a"]);

    let checkpoint = [json!({ "checkpointMetadata": { "version": 2 } }), protocol(&["v2Checkpoint"]), plain()];
    let name = format!("inbox/_delta_log/{:020}.checkpoint.80a083e8-7026-4e79-81be-64bd76c43a11.json", 2);
    source.sandbox.write(&name, json_lines(&[&checkpoint, &files[2..]].concat()));
    source.version.set(3);
    source.commit(&[]);
    assert_eq!(resync("left the log"), ["3,a"]);

    std::fs::remove_dir_all(source.sandbox.path("inbox/_delta_log")).unwrap();
    source.version.set(0);
    source.commit(&[protocol(&[]), plain(), files[1].clone()]);
    assert_eq!(resync("not the Delta table"), ["2,a"]);
    source.start_ms.set(chrono::Utc::now().timestamp_millis());
    source.sync(&[removal(&files[1]), source.pairs("4.parquet", &[(2, "b")])]);
    assert_eq!(rows(&source.sandbox), ["2,b"]);
}
