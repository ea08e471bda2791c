//! Types that Parquet and Avro files declare.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use parquet::arrow::ArrowWriter;
use parquet::data_type::{FixedLenByteArrayType, Int32Type, Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde_json::json;

use super::{from_csv, values};
use crate::support::Sandbox;

fn sync_parquet(sandbox: &Sandbox, id: i32, count: i64, data_type: DataType) {
    let ids: ArrayRef = Arc::new(Int32Array::from(vec![id]));
    let batch =
        RecordBatch::try_from_iter([("id", ids), ("v", cast(&Int64Array::from(vec![count]), &data_type).unwrap())])
            .unwrap();
    let file = File::create(sandbox.path(format!("inbox/{id}.parquet"))).unwrap();
    let mut writer = ArrowWriter::try_new(file, batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
    sandbox.run(&["sync"]);
}

#[test]
fn a_duration_is_in_microseconds_whatever_its_unit() {
    let sandbox = from_csv("", "", &[]);
    sync_parquet(&sandbox, 1, 90, DataType::Duration(TimeUnit::Second));
    sync_parquet(&sandbox, 2, 90_000, DataType::Duration(TimeUnit::Millisecond));
    assert_eq!(values(&sandbox), ["90000000", "90000000"]);
    sync_parquet(&sandbox, 3, 1500, DataType::Duration(TimeUnit::Nanosecond));
    assert_eq!(values(&sandbox), ["90000000.000", "90000000.000", "1.500"]);
}

#[test]
fn the_end_of_the_day_and_a_far_year_are_kept() {
    let cases = [
        (86_400_000_000, DataType::Time64(TimeUnit::Microsecond), "24:00:00"),
        (253_402_300_800_000, DataType::Timestamp(TimeUnit::Millisecond, None), "+10000-01-01T00:00:00"),
    ];
    for (count, data_type, stored) in cases {
        let sandbox = from_csv("", "", &[]);
        sync_parquet(&sandbox, 1, count, data_type);
        assert_eq!(values(&sandbox), [stored]);
    }
}

#[test]
fn a_nested_interval_keeps_its_months_and_an_int96_its_nanoseconds() {
    let sandbox = from_csv("", "", &[]);
    let schema = "message m { required int32 id; \
                  required group s { required fixed_len_byte_array(12) span (INTERVAL); required int96 at; } }";
    let (file, schema) = (File::create(sandbox.path("inbox/1.parquet")).unwrap(), parse_message_type(schema).unwrap());
    let mut writer = SerializedFileWriter::new(file, Arc::new(schema), Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let (span, mut at) = ([14_u32, 2, 3500].map(u32::to_le_bytes).concat(), Int96::new());
    at.set_data(7, 0, 5_373_484);
    for place in 0..3 {
        let mut column = group.next_column().unwrap().unwrap();
        match place {
            0 => column.typed::<Int32Type>().write_batch(&[1], None, None),
            1 => column.typed::<FixedLenByteArrayType>().write_batch(&[span.clone().into()], None, None),
            _ => column.typed::<Int96Type>().write_batch(&[at], None, None),
        }
        .unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    writer.close().unwrap();
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT s['span'], s['at'] FROM orders"), ["P14M2DT3.5S,9999-12-31T00:00:00.000000007"]);
}

/// An Avro container with one record, from the bytes of its datum.
pub fn avro(fields: serde_json::Value, datum: &[u8]) -> Vec<u8> {
    let sized = |bytes: &[u8]| {
        let zigzag = bytes.len() * 2;
        [&[zigzag as u8 | 0x80, (zigzag >> 7) as u8], bytes].concat()
    };
    let schema = json!({ "type": "record", "name": "Row", "fields": fields }).to_string();
    [b"Obj\x01\x02", &sized(b"avro.schema")[..], &sized(schema.as_bytes()), &[0; 17], &[2], &sized(datum), &[0; 16]]
        .concat()
}

#[test]
fn avro_gives_the_same_types_as_a_connect_schema() {
    let unsigned =
        json!({ "type": "long", "connect.parameters": { "__debezium.source.column.type": "BIGINT UNSIGNED" } });
    let duration = json!({ "type": "fixed", "name": "Span", "size": 12, "logicalType": "duration" });
    let fields = json!([{ "name": "id", "type": "int" }, { "name": "v", "type": unsigned }, { "name": "span", "type": duration }]);
    let sandbox = from_csv("", "", &[]);
    sandbox.write("inbox/1.avro", avro(fields, &[2, 3, 14, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0]));
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT v, span FROM orders"), ["18446744073709551614,P14M2DT0S"]);
}
