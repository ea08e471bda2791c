//! CSV records as a frame of cells.

use crate::format::frame::check_width;
use crate::format::typing::{Cell, CellsBuilder, Kind};
use crate::format::{Column, Frame, Reject};
use crate::source::csv::{FIELDS_MAX, Layout, Record, Records};
use crate::source::not_utf8;
use crate::{Error, Result};

/// An unquoted field is null if it is empty, or is `null`.
pub fn read(layout: &Layout, text: &[u8], first_line: u64, null: &str) -> Result<(Frame, Vec<Reject>)> {
    check_width(layout.columns.len())?;
    let null = null.as_bytes();
    let all_utf8 = simdutf8::basic::from_utf8(text).is_ok();
    let mut builders: Vec<CellsBuilder> = layout.columns.iter().map(|_| CellsBuilder::default()).collect();
    let (mut records, mut lines, mut rejects) = (Records::new(text, layout.delimiter), Vec::new(), Vec::new());
    while let Some(record) = records.next() {
        let line = first_line + record.line;
        if record.is_blank() || record.is_trailer() {
            continue;
        }
        match record.as_header(&layout.columns) {
            Some(true) => continue,
            // The rows below would be read into the wrong columns, past any mask.
            Some(false) => {
                return Err(Error::input(format!(
                    "line {line} is another header, whose columns differ from the first's"
                ))
                .hint("split the file there"));
            }
            None => {}
        }
        if let Err(error) = check(record, layout, text, all_utf8).and_then(|()| check_not_total(record, text)) {
            rejects.push(Reject { line, error, table: None });
            continue;
        }
        for (cells, (field, quoted)) in builders.iter_mut().zip(record.fields()) {
            match !quoted && (field.is_empty() || field == null) {
                true => cells.set(lines.len(), &Cell::NULL),
                // This is how `bcp` tells an empty string from null.
                false if field == b"\0" => cells.set_bytes(lines.len(), Kind::Bare, b""),
                false => cells.set_bytes(lines.len(), Kind::Bare, field),
            }
        }
        lines.push(line);
    }
    let mut columns = Vec::new();
    for (index, (name, cells)) in layout.columns.iter().zip(builders).enumerate() {
        let cells = cells.finish(lines.len())?;
        // Spreadsheets pad the header with empty cells.
        if !name.is_empty() || cells.text().iter().any(|text| text.is_some_and(|text| !text.is_empty())) {
            columns.push(Column::of_cells(
                if name.is_empty() { format!("column_{}", index + 1) } else { name.clone() },
                cells,
                None,
            ));
        }
    }
    Ok((Frame { columns, lines }, rejects))
}

/// A `Total` under a column of numbers would become a row, and turn the column into text.
#[inline]
fn check_not_total(record: &Record, text: &[u8]) -> Result<()> {
    let is_under_number = || {
        let above = text[..record.span.start].trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        above
            .split(|byte| b",;|\t".contains(byte))
            .next()
            .is_some_and(|first| !first.is_empty() && first.iter().all(u8::is_ascii_digit))
    };
    match record.is_total() && is_under_number() {
        true => Err(Error::input("this looks like a total under the rows")
            .hint("remove it; if it is a row of the table, put its first field in quotes")),
        false => Ok(()),
    }
}

fn check(record: &Record, layout: &Layout, text: &[u8], all_utf8: bool) -> Result<()> {
    let (written, expected) = (&text[record.span.clone()], layout.columns.len());
    if !all_utf8 && std::str::from_utf8(written).is_err() {
        return Err(not_utf8("the text"));
    }
    if record.span.end == text.len() && layout.end_of_records(&[written, b"\n"].concat(), false) == 0 {
        return Err(
            Error::input("a quote is never closed").hint("close it, or set `quotes = \"plain\"` if no field is quoted")
        );
    }
    if record.len() > FIELDS_MAX {
        return check_width(record.len());
    }
    if record.has_stray_quote {
        return Err(Error::input("a quoted field goes on after its closing quote")
            .hint("double the quotes inside it, or set `quotes` to \"backslash\" or \"plain\""));
    }
    if record.len() < expected || record.fields().skip(expected).any(|(field, _)| !field.is_empty()) {
        return Err(Error::input(format!("the row has {} fields, and the header {expected}", record.len()))
            .hint(format!("quote fields that hold `{}`, or set `delimiter`", layout.delimiter.escape_ascii())));
    }
    Ok(())
}
