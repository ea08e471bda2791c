//! Types that a Connect schema or `types` declares.

use serde_json::{Value, json};

use super::{from_csv, insert, values, with_schema};
use crate::support::Sandbox;

fn logical(physical: &str, name: &str) -> Value {
    json!({ "type": physical, "name": format!("io.debezium.{name}") })
}

#[test]
fn each_logical_type_keeps_its_value() {
    let unsigned = json!({ "type": "int64", "parameters": { "__debezium.source.column.type": "BIGINT UNSIGNED" } });
    let bits = json!({ "type": "bytes", "name": "io.debezium.data.Bits", "parameters": { "length": "17" } });
    let parts = json!({ "year": 2026, "month": 1, "day": 2, "hour": 3, "minute": 4, "second": 5, "nanos": 0, "offsetSeconds": -3600 });
    let cases = [
        (unsigned, json!(-2), "18446744073709551614"),
        (bits, json!("AQI="), r"\x000201"),
        (logical("string", "time.ZonedTimestamp"), json!("+20261-01-02T03:04:05.000000Z"), "+20261-01-02T03:04:05Z"),
        (logical("int32", "time.Date"), json!(-735_160), "-0043-03-15"),
        (logical("int32", "time.Date"), json!(-2_147_472_692), "9999-12-31"),
        (logical("string", "time.IsoTime"), json!("10:00:00.500Z"), "10:00:00.5"),
        (logical("int64", "time.MicroTime"), json!(-90_000_000_000_i64), "-25:00:00"),
        (logical("struct", "time.StructuredZonedTimestamp"), parts, "2026-01-02T04:04:05Z"),
        (logical("struct", "time.StructuredDate"), json!({ "year": 0, "month": 0, "day": 0 }), ""),
        (logical("struct", "time.StructuredDuration"), json!({ "years": 1, "months": 2, "hours": 1 }), "P14M0DT3600S"),
        (logical("struct", "data.VariableScaleDecimal"), json!({ "scale": 1, "value": "fQ==" }), "12.50"),
    ];
    for (field, value, stored) in cases {
        let sandbox = Sandbox::debezium("history = true");
        sandbox.deliver(&[with_schema(insert(1, json!({ "id": 1, "v": value })), field)]);
        sandbox.run(&["sync"]);
        assert_eq!(values(&sandbox), [stored]);
        assert_eq!(sandbox.read_with_deltalake("current/orders", "SELECT count(*) FROM t WHERE id = 1"), ["1"]);
    }
}

#[test]
fn a_scale_and_its_bytes_are_a_number_with_no_schema() {
    let sandbox = Sandbox::debezium("");
    sandbox
        .deliver(&[insert(1, json!({ "id": { "scale": 0, "value": "AQ==" }, "v": { "scale": 1, "value": "fQ==" } }))]);
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT id + v FROM orders"), ["13.50"]);
}

#[test]
fn nanoseconds_give_the_same_text_however_the_events_are_split() {
    let event =
        |id, time| with_schema(insert(id, json!({ "id": id, "v": time })), logical("string", "time.IsoTimestamp"));
    let events = [
        event(1, "2026-01-01T00:00:00Z"),
        event(2, "2026-01-01T00:00:00.0000001Z"),
        event(3, "2026-01-01T00:00:00.5Z"),
    ];
    for size in [1, 3] {
        let sandbox = Sandbox::debezium("");
        for run in events.chunks(size) {
            sandbox.deliver(run);
            sandbox.run(&["sync"]);
        }
        assert_eq!(
            values(&sandbox),
            ["2026-01-01T00:00:00", "2026-01-01T00:00:00.000000100", "2026-01-01T00:00:00.500"]
        );
    }
}

#[test]
fn a_decimal_that_the_source_turns_to_text_keeps_its_scale() {
    let parameters = json!({ "scale": "2", "connect.decimal.precision": "10" });
    let decimal = json!({ "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": parameters });
    let sandbox = Sandbox::debezium("");
    for (id, value, field) in [(1, "AJY=", decimal), (2, "n/a", json!({ "type": "string" }))] {
        sandbox.deliver(&[with_schema(insert(id, json!({ "id": id, "v": value })), field)]);
        sandbox.run(&["sync"]);
    }
    assert_eq!(values(&sandbox), ["1.50", "n/a"]);
}

#[test]
fn a_zero_date_is_null_and_a_spreadsheet_counts_from_1900() {
    let dates = "id,v\n1,2026-01-02 03:04:05\n2,0000-00-00 00:00:00\n";
    for table in ["", "types = { v = 'timestamp' }"] {
        assert_eq!(values(&from_csv("", table, &[dates])), ["2026-01-02T03:04:05", ""]);
    }
    let sandbox = from_csv("", "types = { v = 'timestamp(spreadsheet)' }", &["id,v\n1,46054.75\n"]);
    assert_eq!(values(&sandbox), ["2026-02-01T18:00:00"]);
}

#[test]
fn a_value_that_its_type_would_change_is_a_bad_record() {
    let cases = [
        ("int", "yes", "does not fit int"),
        ("double", "1e999", "does not fit double"),
        ("date", "46054", "date(spreadsheet)"),
        ("timestamp(s)", "1772373900000", "its unit"),
    ];
    for (data_type, value, phrase) in cases {
        let sandbox = from_csv("", &format!("types = {{ v = '{data_type}' }}"), &[]);
        sandbox.write("inbox/1.csv", format!("id,v\n1,{value}\n"));
        sandbox.fails(&["sync"], 1, &["1.csv:2", phrase]);
    }
}
