//! Wherever a growing file is cut, its runs together must give the records of the whole.

use serde_json::Value;

use super::*;
use crate::config::SourceConfig;
use crate::source::fuzz;

/// The text of each chunk, and how far that got.
fn read(text: &[u8], name: &str, from: Option<Mark>) -> Result<(Vec<bytes::Bytes>, Mark)> {
    let source =
        SourceConfig { delimiter: Some(','), columns: Some(vec!["a".into(), "b".into()]), ..SourceConfig::default() };
    let reading = Reading { source, expects_json: false, known_columns: Vec::new() };
    let mut cutter = Text::open(Box::new(std::io::Cursor::new(text.to_vec())), name, text.len() as u64, &reading)?;
    if !from.map_or(Ok(true), |from| cutter.resume(from))? {
        return Err(Error::input("the file is read again whole"));
    }
    let mut chunks = Vec::new();
    while let Some((_, Body::Json(chunk) | Body::Csv(_, chunk), _)) = cutter.next_body()? {
        chunks.push(chunk);
    }
    Ok((chunks, cutter.mark()))
}

fn in_two_runs(text: &[u8], name: &str, cut: usize) -> Result<Vec<bytes::Bytes>> {
    let (first, mark) = read(&text[..cut], name, None)?;
    Ok([first, read(text, name, Some(mark))?.0].concat())
}

#[test]
fn fuzz_json_cutting() {
    let samples = [
        "{\"a\":\"}\\\"{\",\"b\":[{\"c\":null},\n{}]}\n{\"a\":2}\r\n{\"a\":3}",
        "{\n  \"a\": {\n    \"b\": null\n  },\n  \"c\": [\n{\"d\": 1}\n]\n}\n{\n  \"a\": 2\n}\n",
        "{\"a\":1}{\"a\":\"\\\\\"}{\"a\":{}}",
    ];
    let objects = |text: &[u8]| {
        let values = serde_json::Deserializer::from_slice(text).into_iter::<Value>();
        values.map(|value| value.ok().filter(Value::is_object)).collect::<Option<Vec<_>>>()
    };
    fuzz::run(&samples, |_, text, random| {
        let cut = random.usize(..=text.len());
        let chunks = in_two_runs(text, "a.json", cut);
        // A line that has its newline is taken to be whole.
        if text[..cut].rsplit(|&byte| byte == b'\n').next().unwrap().trim_ascii().is_empty() {
            return;
        }
        if let Some(whole) = objects(text).filter(|_| !text.contains(&b'\t')) {
            let parts: Option<Vec<_>> = chunks.unwrap().iter().map(|chunk| objects(chunk)).collect();
            assert_eq!(parts.map(|parts| parts.concat()), Some(whole));
        }
    });
}

#[test]
fn a_record_over_many_lines_waits_wherever_it_is_cut() {
    let text = b"{\n  \"a\": [\n{\"b\": 1}\n]\n}\n";
    for cut in 0..text.len() - 1 {
        assert_eq!(read(&text[..cut], "a.json", None).unwrap().1.offset, 0, "cut at {cut}");
    }
}

#[test]
fn fuzz_csv_cutting() {
    let samples = ["1,\"x\n\"\"y\"\",\"\r\n2,5\" nail\n\"\",\n3,z\n", "1,x\r2,\"\r\"\r", "1,x\n\u{feff}2,y\n"];
    let records = |text: &[u8]| {
        let (mut records, mut all) = (csv::Records::new(text, b','), Vec::new());
        while let Some(record) = records.next() {
            all.push(record.fields().map(|(field, _)| field.to_vec()).collect::<Vec<_>>());
        }
        all
    };
    let layout = csv::Layout { delimiter: b',', columns: Vec::new() };
    fuzz::run(&samples, |_, text, random| {
        let cut = random.usize(..=text.len());
        drop(in_two_runs(text, "a.csv", cut));
        let (mut reader, mut field, mut plain) = (csv_core::Reader::new(), vec![0; text.len() + 1], Vec::new());
        let mut rest = &[b"\n", text].concat()[..];
        loop {
            let (mut result, read, wrote) = reader.read_field(rest, &mut field);
            rest = &rest[read..];
            if result == csv_core::ReadFieldResult::InputEmpty {
                result = reader.read_field(&[], &mut [0]).0;
            }
            if result == csv_core::ReadFieldResult::End {
                break;
            }
            plain.push(field[..wrote].to_vec());
        }
        assert_eq!(records(text).concat(), plain);
        let end = layout.end_of_records(&text[..cut], false);
        assert_eq!([records(&text[..end]), records(&text[end..])].concat(), records(text), "cut at {cut}");
    });
}
