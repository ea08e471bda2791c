//! The layout of a CSV file, found from its first lines, and its records one by one.

use std::ops::Range;

use csv_core::ReadFieldResult;
use memchr::{memchr, memrchr2};

use super::Reading;
use crate::change::columns::folded;
use crate::{Error, Result};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// The header is looked for in this many records.
const HEAD_RECORDS: usize = 32;

#[derive(Debug)]
pub struct Layout {
    pub delimiter: u8,
    pub columns: Vec<String>,
}

impl Layout {
    /// The layout, and where the records start.
    pub fn find(head: &[u8], reading: &Reading) -> Result<(Self, usize)> {
        let known: Vec<String> = reading.known_columns.iter().map(|name| folded(name)).collect();
        let delimiters = reading.source.delimiter.map_or(DELIMITERS.to_vec(), |delimiter| vec![delimiter as u8]);
        let candidates = delimiters.into_iter().rev().flat_map(|delimiter| {
            let rows = first_rows(head, delimiter);
            let scored = rows.iter().enumerate().rev().map(|(index, (fields, end))| {
                let named = known.iter().filter(|name| fields.iter().any(|field| folded(field) == **name)).count();
                let agreeing = rows[index..].iter().filter(|(other, _)| other.len() == fields.len()).count();
                // A title is one cell, perhaps padded with empty ones.
                let several = fields.iter().filter(|field| !field.is_empty()).count() > 1;
                ((named, several, agreeing, fields.len()), delimiter, fields.clone(), *end)
            });
            scored.collect::<Vec<_>>()
        });
        let (delimiter, header, end) =
            candidates.max_by_key(|(score, ..)| *score).map_or((b',', Vec::new(), 0), |(_, d, h, e)| (d, h, e));
        if let Some(columns) = &reading.source.columns {
            let first = first_rows(head, delimiter).into_iter().next().map(|(fields, _)| fields).unwrap_or_default();
            let leading = reading.source.leading_column().filter(|_| first.len() == columns.len() + 1);
            let columns: Vec<String> = leading.map(str::to_owned).into_iter().chain(columns.iter().cloned()).collect();
            let repeats_them = header.iter().map(|name| folded(name)).eq(columns.iter().map(|name| folded(name)));
            return Ok((Self { delimiter, columns }, if repeats_them { end } else { 0 }));
        }
        if header.iter().any(|name| name.contains(['\u{fffd}', '\0'])) {
            return Err(
                Error::input("the header is not UTF-8 text").hint("set `encoding`, for example to \"windows-1252\"")
            );
        }
        Ok((Self { delimiter, columns: header }, end))
    }

    /// The end of the last whole record. At the end of a file, that may lack its newline.
    pub fn end_of_records(&self, text: &[u8], ended: bool) -> usize {
        let (mut end, mut at) = (0, 0);
        let open_quote = loop {
            let quote = memchr(b'"', &text[at..]).map(|found| at + found);
            end =
                memrchr2(b'\n', b'\r', &text[at..quote.unwrap_or(text.len())]).map_or(end, |newline| at + newline + 1);
            let Some(quote) = quote else { break false };
            // A quote in the middle of a field is only a character.
            let opens = quote == 0
                || [self.delimiter, b'\n', b'\r'].contains(&text[quote - 1])
                || (quote == at && text[quote - 1] == b'"');
            match memchr(b'"', &text[quote + 1..]) {
                _ if !opens => at = quote + text[quote..].iter().take_while(|&&byte| byte == b'"').count(),
                Some(closing) => at = quote + closing + 2,
                None => break true,
            }
        };
        let whole = || match open_quote {
            // A quote that is still open at a newline is a fault for the parser to name.
            true => text.ends_with(b"\n"),
            false => Records::new(&text[end..], self.delimiter)
                .next()
                .is_none_or(|record| record.len() >= self.columns.len()),
        };
        if ended && whole() { text.len() } else { end }
    }
}

/// The trimmed fields of the first records that are not blank, each with where it ends.
fn first_rows(head: &[u8], delimiter: u8) -> Vec<(Vec<String>, usize)> {
    let (mut records, mut rows) = (Records::new(head, delimiter), Vec::new());
    while let Some(record) = records.next().filter(|_| rows.len() < HEAD_RECORDS) {
        if !record.is_blank() {
            let fields = record.fields().map(|(text, _)| String::from_utf8_lossy(text).trim().to_owned()).collect();
            rows.push((fields, record.span.end));
        }
    }
    rows
}

/// Reads records, and unlike the `csv` crate tells `""` from nothing, as database exports do.
pub struct Records<'a> {
    text: &'a [u8],
    reader: csv_core::Reader,
    record: Record,
}

#[derive(Default)]
pub struct Record {
    /// Counted from zero.
    pub line: u64,
    pub span: Range<usize>,
    bytes: Vec<u8>,
    /// Where each field ends, and whether it was quoted.
    ends: Vec<(usize, bool)>,
}

impl Record {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn fields(&self) -> impl Iterator<Item = (&[u8], bool)> {
        self.ends
            .iter()
            .scan(0, |start, &(end, quoted)| Some((&self.bytes[std::mem::replace(start, end)..end], quoted)))
    }

    pub fn is_blank(&self) -> bool {
        self.fields().all(|(text, _)| text.trim_ascii().is_empty())
    }
}

impl<'a> Records<'a> {
    pub fn new(text: &'a [u8], delimiter: u8) -> Self {
        Self { text, reader: csv_core::ReaderBuilder::new().delimiter(delimiter).build(), record: Record::default() }
    }

    pub fn next(&mut self) -> Option<&Record> {
        let record = &mut self.record;
        let gap = self.text[record.span.end..].iter().take_while(|byte| b"\r\n".contains(byte));
        let (newlines, start) =
            gap.fold((0, record.span.end), |(newlines, at), &byte| (newlines + u64::from(byte == b'\n'), at + 1));
        self.text.get(start)?;
        self.reader.set_line(self.reader.line() + newlines);
        record.line = self.reader.line() - 1;
        record.ends.clear();
        let (mut at, mut written, mut quoted) = (start, 0, self.text[start] == b'"');
        loop {
            let (result, read, wrote) = self.reader.read_field(&self.text[at..], &mut record.bytes[written..]);
            (at, written) = (at + read, written + wrote);
            match result {
                ReadFieldResult::InputEmpty => {}
                ReadFieldResult::OutputFull => record.bytes.resize((written * 2).max(1024), 0),
                ReadFieldResult::Field { record_end: false } => {
                    record.ends.push((written, quoted));
                    quoted = self.text.get(at) == Some(&b'"');
                }
                ReadFieldResult::Field { record_end: true } | ReadFieldResult::End => break,
            }
        }
        record.ends.push((written, quoted));
        record.span = start..at;
        Some(record)
    }
}
