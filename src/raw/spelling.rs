//! The `_spelling` column of raw tables from format version 1. Nothing is added to it any more, but `rebuild`
//! still gives those events their values as they were written when a column is made text or masked.
//!
//! It has `column=pattern` pairs, parted by `;`. In a pattern `#` stands for the value's next digit, so `##.##`
//! makes 10.5 into `10.50`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};

use crate::Result;
use crate::change::columns::SPELLING;
use crate::change::types;
use crate::format::typing::{Cells, Kind};

fn entries(spelling: &str) -> impl Iterator<Item = (&str, &str)> {
    spelling.split(';').filter_map(|entry| entry.split_once('='))
}

/// One column of stored events as text. A value with no pattern is written as `printed` has it.
pub fn restore(events: &RecordBatch, column: &str, printed: &StringArray) -> Result<Cells> {
    let plain = types::to_text(super::column(events, column)?)?;
    let spellings = spellings(events);
    let written = printed.iter().zip(&plain).zip(&spellings).map(|((printed, plain), spelling)| {
        let Some((_, pattern)) = spelling.into_iter().flat_map(entries).find(|(name, _)| *name == column) else {
            return printed.map(str::to_owned);
        };
        let mut digits = plain.unwrap_or_default().chars().filter(char::is_ascii_digit);
        Some(pattern.chars().map(|sign| if sign == '#' { digits.next().unwrap_or('0') } else { sign }).collect())
    });
    Ok(Cells::of_text(written.collect(), Kind::Bare))
}

/// The `_spelling` of stored events, for only the columns that `rename` gives a name.
pub fn renamed(events: &RecordBatch, rename: impl Fn(&str) -> Option<String>) -> ArrayRef {
    let of_row = |spelling: Option<&str>| {
        let kept = entries(spelling?).filter_map(|(name, pattern)| Some(format!("{}={pattern}", rename(name)?)));
        Some(kept.collect::<Vec<_>>().join(";")).filter(|kept| !kept.is_empty())
    };
    Arc::new(spellings(events).iter().map(of_row).collect::<StringArray>())
}

fn spellings(events: &RecordBatch) -> StringArray {
    let stored = events.column_by_name(SPELLING).and_then(|column| column.as_string_opt().cloned());
    stored.unwrap_or_else(|| StringArray::new_null(events.num_rows()))
}
