//! Which format some input looks like.

use super::Format;
use super::decode::for_each_record;
use super::feeds::{FORMATS, dms};
use super::json::Json;
use crate::config::FormatName;
use crate::source::{Body, Chunk};

/// Heartbeats and schema changes may come before the first row.
const RECORDS_MAX: usize = 1000;

/// The format whose signs a chunk has, or else `rows`. A `snapshot` has none.
pub fn recognise(chunk: &Chunk) -> &'static Format {
    let names = |schema: &arrow::datatypes::Schema| schema.fields().iter().map(|field| field.name().clone()).collect();
    let columns: Vec<String> = match &chunk.body {
        Body::Json(text) => return of_json(text).unwrap_or(Format::rows()),
        Body::Csv(layout, _) => layout.columns.clone(),
        Body::Parquet(file, _) => names(file.schema()),
        Body::Rows(batch) => names(batch.schema_ref()),
    };
    let by_name = || {
        FORMATS.iter().find(|format| format.name == FormatName::Dms && dms::Name::of(&chunk.input) != dms::Name::Other)
    };
    let fits = |format: &&Format| !(format.expects_json() && matches!(chunk.body, Body::Csv(..)));
    of_columns(columns.iter().map(String::as_str)).filter(fits).or_else(by_name).unwrap_or(Format::rows())
}

/// The format whose own columns are among these.
pub fn of_columns<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Option<&'static Format> {
    with_signs(|sign| names.clone().any(|name| name.eq_ignore_ascii_case(sign)))
}

fn with_signs(has: impl Fn(&str) -> bool) -> Option<&'static Format> {
    FORMATS.iter().find(|format| format.signs.iter().any(|signs| signs.iter().all(|sign| has(sign))))
}

fn of_json(text: &[u8]) -> Option<&'static Format> {
    let (mut found, mut records) = (None, 0);
    for_each_record(text, 1, |_, record| {
        records += 1;
        if let (Ok(record), None, ..=RECORDS_MAX) = (record, found, records) {
            let value = record.value.get("payload").filter(|_| record.value.has("schema")).unwrap_or(record.value);
            found = with_signs(|path| has_path(value, path));
        }
    });
    found
}

/// A path goes through an array by its first element, and `*` is any field.
fn has_path(json: Json<'_>, path: &str) -> bool {
    let json = json.elements().next().unwrap_or(json);
    match path.split_once('.') {
        Some(("*", rest)) => json.fields().any(|(_, inner)| has_path(inner, rest)),
        Some((name, rest)) => json.get(name).is_some_and(|inner| has_path(inner, rest)),
        None => json.has(path),
    }
}
