//! How values of inferred type were written, so that a column which turns to text gets them back as they came.
//!
//! Raw's `_spelling` has `column=pattern` for each value that its type would print otherwise, parted by `;`. In a
//! pattern `#` stands for the value's next digit, so `##.##` makes 10.5 into `10.50`. Rows then share a few texts,
//! which take little room. No stored column name, number or time holds `;`, `=` or `#`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, StringBuilder};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use rayon::prelude::*;

use crate::Result;
use crate::change::columns::{POSITION, SPELLING};
use crate::change::position::{Phase, Position};
use crate::change::time::Tz;
use crate::change::types;
use crate::format::typing::{Cells, Evidence, Kind, Reading};
use crate::format::{Changes, Faults, Values};
use crate::lake::{Draft, Fragment, Table};
use crate::raw::source_fields;

/// The `_spelling` column for these changes.
pub fn of_changes(changes: &Changes, inferred: &BTreeMap<String, Evidence>) -> ArrayRef {
    let at_risk = changes.frame.columns.iter().filter_map(|column| match &column.values {
        Values::Cells(cells, _) if inferred.get(&column.name)?.may_respell() && cells.kinds().contains(&Kind::Bare) => {
            Some((&column.name, cells))
        }
        _ => None,
    });
    let at_risk: Vec<_> = at_risk.collect();
    if at_risk.is_empty() {
        return Arc::new(StringArray::new_null(changes.len()));
    }
    let (mut spellings, mut entries) = (StringBuilder::with_capacity(changes.len(), 0), String::new());
    for row in 0..changes.len() {
        entries.clear();
        for (name, cells) in &at_risk {
            let text = cells.text().value(row);
            if cells.kinds()[row] == Kind::Bare && !prints_back(text) {
                entries.extend([";", name, "="]);
                push_pattern(text, &mut entries);
            }
        }
        spellings.append_option(entries.get(1..));
    }
    Arc::new(spellings.finish())
}

fn prints_back(text: &str) -> bool {
    matches!(text, "true" | "false") || (is_plain_number(text) && !(text.ends_with('0') && text.contains('.')))
}

fn push_pattern(text: &str, pattern: &mut String) {
    let clock = ["Z", "+00", "+00:00"].into_iter().find_map(|zone| text.strip_suffix(zone)).unwrap_or(text);
    let (implied, literal) = text.split_at(if is_plain_time(clock) || is_plain_number(text) { clock.len() } else { 0 });
    pattern.extend(implied.bytes().map(|byte| if byte.is_ascii_digit() { '#' } else { char::from(byte) }));
    pattern.push_str(literal);
}

fn is_plain_number(text: &str) -> bool {
    let unsigned = text.strip_prefix('-').unwrap_or(text).as_bytes();
    unsigned.first().is_some_and(u8::is_ascii_digit)
        && unsigned.len() <= types::DECIMAL_DIGITS_MAX.into()
        && unsigned.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.'))
        && unsigned.iter().filter(|&&byte| byte == b'.').count() <= 1
}

/// Whether a time has its digits where the printed time has them. A leap second prints as the next minute.
fn is_plain_time(text: &str) -> bool {
    let fits = |(byte, model): (u8, &u8)| match model {
        b'?' => !byte.is_ascii_alphanumeric() || byte == b'T',
        b'0'..=b'9' => (b'0'..=*model).contains(&byte),
        _ => byte == *model,
    };
    matches!(text.len(), 10 | 16 | 19 | 21..=29) && text.bytes().zip(b"9999?99?99?99:99:59.999999999").all(fits)
}

fn entries(spelling: &str) -> impl Iterator<Item = (&str, &str)> {
    spelling.split(';').filter_map(|entry| entry.split_once('='))
}

/// One column of stored events, as it was written.
pub fn restore(events: &RecordBatch, column: &str) -> Result<Cells> {
    let printed = types::to_text(events.column(events.schema_ref().index_of(column)?))?;
    let spellings = spellings(events);
    let written = printed.iter().zip(&spellings).map(|(printed, spelling)| {
        let Some((_, pattern)) = spelling.into_iter().flat_map(entries).find(|(name, _)| *name == column) else {
            return printed.map(str::to_owned);
        };
        let mut digits = printed.unwrap_or_default().chars().filter(char::is_ascii_digit);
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

/// Whether raw holds nothing but an export, whose text in this column can all be read as `declared`.
pub fn exports_fit(raw: &Table, column: &str, declared: &DataType, zone: Tz) -> Result<bool> {
    let past_exports = Position::default().begin(Phase::FirstSnapshot).finish_with("").to_owned();
    if !raw.files_where(|file| file.stats().may_have_text_from(POSITION, &past_exports)).is_empty() {
        return Ok(false);
    }
    let schema = Arc::new(Schema::new(vec![Field::new(column, DataType::Utf8, true)]));
    let fits = |fragment: &Fragment| {
        let (text, mut faults) = (fragment.read(&schema)?.column(0).as_string().clone(), Faults::new());
        let values = Reading::Plain(declared.clone()).read(&Cells::of_text(text, Kind::Bare), zone, &mut faults)?;
        Ok(faults.is_empty() && values.data_type() == declared)
    };
    raw.fragments(&raw.files())?.par_iter().map(fits).try_reduce(|| true, |a, b| Ok(a && b))
}

/// Reads stored values again from their spelling where `schema` gives them a type that a cast would get wrong: to or
/// from text, or from a date, whose infinity is not a time's. Says whether any event may have changed.
pub fn retype(raw: &mut Draft, schema: &SchemaRef, zone: Tz) -> Result<bool> {
    let old = raw.schema().clone();
    let needs_spelling = |new: &&FieldRef| {
        old.field_with_name(new.name()).is_ok_and(|old| match (old.data_type(), new.data_type()) {
            (DataType::Utf8 | DataType::Date32, _) | (_, DataType::Utf8) => old.data_type() != new.data_type(),
            _ => false,
        })
    };
    let (retyped, mut holders): (Vec<_>, _) = (source_fields(schema).filter(needs_spelling).collect(), Vec::new());
    for file in raw.files_where(|_| !retyped.is_empty()) {
        let parquet = file.parquet(raw)?;
        let held = |name: &str| parquet.schema().field_with_name(name).ok().map(Field::data_type);
        let has_spellings = held(SPELLING).is_some() && !file.stats().is_all_null(SPELLING);
        if retyped.iter().filter_map(|field| held(field.name())).any(|held| has_spellings || *held == DataType::Utf8) {
            holders.push(file);
        }
    }
    raw.sort_by_age(&mut holders);
    raw.transform(&holders, &old, schema, |events| {
        let column = |(field, stored): (&FieldRef, &ArrayRef)| {
            let Some(new) = retyped.iter().find(|new| new.name() == field.name()) else {
                return Ok((field.name().clone(), stored.clone()));
            };
            let (cells, mut faults) = (restore(&events, field.name())?, Faults::new());
            let values = Reading::Plain(new.data_type().clone()).read(&cells, zone, &mut faults)?;
            faults.pop().map_or(Ok((field.name().clone(), values)), |(_, fault)| Err(fault))
        };
        let columns = old.fields().iter().zip(events.columns()).map(column).collect::<Result<Vec<_>>>()?;
        Ok(RecordBatch::try_from_iter(columns)?)
    })?;
    Ok(!holders.is_empty())
}
