//! No input may make a parser or a feed panic, and those with a reference must agree with it.

use std::sync::Arc;

use super::json::Tape;
use super::typing::{Cells, Evidence, Kind, Reading};
use super::{Faults, Format, Route, Values, decode, recognise};
use crate::change::number::Number;
use crate::change::position::{Phase, Position, Step};
use crate::change::time::{self, Tz};
use crate::config::{ColumnType, DateOrder, SourceConfig, TableConfig};
use crate::source::{self, Body, Chunk, Input, avro, csv, fuzz};

/// Decodes a chunk as the format that it looks like, and reads every column that has a declared type.
fn read(body: Body, input: Input, source: &SourceConfig) {
    let chunk = Chunk { input: Arc::new(input), first_line: 1, body, tables: Arc::new([0]), size: 0 };
    let (table, key) = (TableConfig { name: "orders".into(), ..TableConfig::default() }, ["id".to_owned()]);
    let format: &Format = recognise(&chunk);
    let Ok(decoded) = decode(&chunk, format, source, &[Route { key: Some(&key), ..Route::new(&table) }]) else {
        return;
    };
    for (_, changes) in decoded.changes {
        for column in &changes.frame.columns {
            assert_eq!(column.array().len(), changes.len());
            if let Values::Cells(cells, Some(reading)) = &column.values {
                drop(reading.read(cells, time::UTC, &mut Faults::new()));
            }
        }
    }
}

/// The input that each feed's test reads.
fn inputs(extension: &str) -> Vec<Vec<u8>> {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/feeds/input")).unwrap();
    let mut paths: Vec<_> =
        folder.map(|entry| entry.unwrap().path()).filter(|path| path.extension().unwrap() == extension).collect();
    paths.sort();
    paths.iter().map(|path| std::fs::read(path).unwrap()).collect()
}

#[test]
fn fuzz_json_tape() {
    let samples =
        [r#"{"a":[1,-0.5e-3,true,null,{}],"b\u00e9":"long enough \\ \" \ud83e\udd80","c": [ ]}"#, "[[0,\"\"],-1E+2]"];
    fuzz::run(&samples, |_, bytes, _| {
        let Ok(text) = std::str::from_utf8(bytes) else { return };
        let theirs = serde_json::from_str::<serde_json::Value>(text.trim_ascii_end());
        let mut written = String::new();
        let ours = Tape::default().parse(text).map(|json| json.write(&mut written));
        if !theirs.as_ref().is_err_and(|error| error.to_string().contains("out of range")) {
            assert_eq!(ours.ok().map(|()| serde_json::from_str::<serde_json::Value>(&written).unwrap()), theirs.ok());
        }
    });
}

#[test]
fn fuzz_json_feeds() {
    let lines = inputs("jsonl").concat();
    let samples: Vec<&[u8]> = lines.split_inclusive(|&byte| byte == b'\n').collect();
    fuzz::run(&samples, |_, text, _| {
        read(Body::Json(text.to_vec().into()), Input::default(), &SourceConfig::default())
    });
}

#[test]
fn fuzz_csv() {
    let mut samples = inputs("csv");
    samples.push("sep=;\nTitle\nid ;v   \n---;----\n1  ;1.234,5\n2;\"31.01.2026\"\n\n(2 rows affected)\n".into());
    fuzz::run(&samples, |_, text, random| {
        let source = SourceConfig {
            dates: Some(DateOrder::DayFirst),
            decimal: random.bool().then_some(','),
            ..SourceConfig::default()
        };
        let reading = source::Reading { source, expects_json: false, known_columns: vec!["id".into()] };
        if let Ok(csv::Head { layout, end: start, .. }) = csv::Layout::find(text, &reading) {
            read(Body::Csv(Arc::new(layout), text[start..].to_vec().into()), Input::default(), &reading.source);
        }
    });
}

#[test]
fn fuzz_numbers_and_times() {
    let samples = [
        "-12.50e-3",
        "9007199254740993",
        "0.1",
        "2026-03-29 02:30:00.1234567+01:00",
        "1 Mar 2026 2:05 PM",
        "2026/03/29 02:30",
        "BNI=",
        "1A/2B00",
    ];
    let types =
        ["int", "double", "decimal(38,9)", "decimal(9,2,base64)", "date", "timestamp(ns)", "timestamptz(s)", "binary"];
    let readings = types.map(|name| Reading::of_setting(&ColumnType::try_from(name.to_owned()).unwrap(), true));
    let position = |text: &str| Position::default().begin(Phase::Stream).value(text).finish(Step::Change).to_owned();
    fuzz::run(&samples, |sample, bytes, random| {
        let Ok(text) = std::str::from_utf8(bytes) else { return };
        let (cells, zone) = (
            Cells::of_text(vec![text].into(), if random.bool() { Kind::Bare } else { Kind::Text }),
            Tz::Europe__Berlin,
        );
        time::parse_change_time(text, zone);
        for reading in readings.iter().chain(&[Reading::TimeOfDay(time::Unit::Micros), Reading::LooseDecimal(Some(2))])
        {
            reading.read(&cells, zone, &mut Faults::new()).unwrap();
        }
        // The type that is inferred for a value holds it.
        let mut faults = Faults::new();
        Reading::Plain(Evidence::of(&cells, false).data_type()).read(&cells, zone, &mut faults).unwrap();
        assert!(faults.is_empty());
        let number = |text: &str| Number::parse(text).map(|number| (number.canonical(), text.parse::<f64>().unwrap()));
        if let (Some((own, a)), Some((other, b))) = (number(text), number(samples[sample])) {
            assert_eq!(own.parse::<f64>().unwrap(), a);
            assert!(a == b || (a < b) == (position(&own) < position(&other)));
        }
    });
}

#[test]
fn fuzz_avro() {
    let schema = br#"{"type":"record","name":"r","fields":[{"name":"id","type":"long"},
        {"name":"d","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}},
        {"name":"m","type":{"type":"map","values":"float"}},{"name":"next","type":{"type":"array","items":["string","r"]}}]}"#;
    let datum = b"\x02\x04\x04\xd2\x02\x02k\0\0\x80\x3f\0\x04\0\x02s\x02\x04\x02\x01\0\0\0";
    fuzz::run(&[&schema[..], datum], |sample, damaged, _| {
        let Ok(schema) = avro::Schema::parse(if sample == 0 { damaged } else { schema }) else { return };
        let mut json = Vec::new();
        if schema.write_json(&mut if sample == 0 { datum } else { damaged }, &mut json).is_ok() {
            assert!(Tape::default().parse(std::str::from_utf8(&json).unwrap()).is_ok());
            read(
                Body::Json(json.into()),
                Input { avro: Some(Arc::new(schema)), ..Input::default() },
                &SourceConfig::default(),
            );
        }
    });
}
