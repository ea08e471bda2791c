//! What Debezium sends in place of a large value that an update left alone, and other tools pass on.

use arrow::array::{Array, AsArray, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::nullif;
use arrow::datatypes::DataType;

use super::typing::{CellsBuilder, Kind};
use super::{Column, Values};
use crate::Result;

const TEXT: &str = "__debezium_unavailable_value";

/// The placeholder as text, JSON, base64 and hex; in arrays of each of those, of UUIDs and of integers; and in maps.
const FORMS: [&str; 15] = [
    TEXT,
    r#""__debezium_unavailable_value""#,
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    "5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",
    r"\x5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",
    r#"["__debezium_unavailable_value"]"#,
    r#"["X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="]"#,
    r#"["5f5f646562657a69756d5f756e617661696c61626c655f76616c7565"]"#,
    r#"["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]"#,
    "[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101]",
    // The same integers as days, once Avro or Parquet has made dates of them.
    concat!(
        r#"["1970-04-06","1970-04-06","1970-04-11","1970-04-12","1970-04-09","1970-04-12","1970-05-03","1970-04-16","#,
        r#""1970-04-28","1970-04-20","1970-04-06","1970-04-28","1970-04-21","1970-04-08","1970-04-29","1970-04-08","#,
        r#""1970-04-16","1970-04-19","1970-04-08","1970-04-09","1970-04-19","1970-04-12","1970-04-06","1970-04-29","#,
        r#""1970-04-08","1970-04-19","1970-04-28","1970-04-12"]"#
    ),
    "{__debezium_unavailable_value}",
    r#"{"__debezium_unavailable_value":"__debezium_unavailable_value"}"#,
    r#"[["__debezium_unavailable_value","__debezium_unavailable_value"]]"#,
    r#"[{"key":"__debezium_unavailable_value","value":"__debezium_unavailable_value"}]"#,
];

#[inline]
pub fn is_placeholder(text: &str) -> bool {
    // Its length and first four bytes rule nearly every value out. JSON within text may have spaces after those.
    let start = text.as_bytes().first_chunk::<4>();
    text.len() >= TEXT.len() && FORMS.iter().any(|form| form.as_bytes().first_chunk() == start && is_form(text, form))
}

#[cold]
fn is_form(text: &str, form: &str) -> bool {
    let is_nested = form.starts_with(['[', '{']);
    text.bytes().filter(|&byte| byte != b' ' || !is_nested).eq(form.bytes())
}

/// Marks the placeholders in a column of flat rows as not sent.
pub fn mark_unsent(column: &mut Column) -> Result<()> {
    let array = column.array();
    let found = match array.data_type() {
        DataType::Utf8 => {
            let texts = array.as_string::<i32>();
            if texts.offsets().lengths().max() < Some(TEXT.len()) {
                return Ok(());
            }
            rows_where(array, |row| is_placeholder(texts.value(row)))
        }
        DataType::Binary => rows_where(array, |row| array.as_binary::<i32>().value(row) == TEXT.as_bytes()),
        DataType::List(_) if may_hold_one(array) => {
            let texts = column.text()?;
            rows_where(array, |row| is_placeholder(texts.value(row)))
        }
        _ => return Ok(()),
    };
    if found.true_count() == 0 {
        return Ok(());
    }
    column.values = match &column.values {
        Values::Typed(array) => Values::Typed(nullif(array, &found)?),
        Values::Cells(cells, reading) => {
            let mut marked = CellsBuilder::default();
            for (row, (kind, text)) in cells.iter().enumerate() {
                let (kind, text) = if found.value(row) { (Kind::Unsent, "") } else { (kind, text) };
                marked.set_bytes(row, kind, text.as_bytes());
            }
            Values::Cells(marked.finish(found.len())?, reading.clone())
        }
    };
    column.unsent = Some(found);
    Ok(())
}

fn rows_where(array: &dyn Array, test: impl Fn(usize) -> bool) -> BooleanArray {
    BooleanBuffer::collect_bool(array.len(), |row| test(row) && array.is_valid(row)).into()
}

/// Whether some list has one element, or one for each byte of the text.
fn may_hold_one(lists: &dyn Array) -> bool {
    lists.as_list::<i32>().offsets().lengths().any(|length| length == 1 || length == TEXT.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arrays_hold_the_bytes_of_the_text() {
        let days = TEXT.bytes().map(|byte| chrono::NaiveDate::default() + chrono::Days::new(byte.into()));
        assert!(is_placeholder(&format!("{:?}", days.map(|day| day.to_string()).collect::<Vec<_>>())));
        assert!(is_placeholder(&format!("{:?}", TEXT.as_bytes())));
        assert!(!is_placeholder(&format!("{TEXT} ")));
    }
}
