//! The layout of a CSV file, found from its first lines, and its records one by one.

use std::collections::BTreeSet;
use std::ops::Range;

use csv_core::ReadFieldResult;
use memchr::{memchr, memchr_iter, memchr2, memrchr2};

use super::{Reading, not_utf8};
use crate::change::columns::folded;
use crate::change::number::Number;
use crate::{Error, Result};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const TOTALS: [&str; 4] = ["total", "totals", "total:", "grand total"];
/// The header is looked for in this many records.
const HEAD_RECORDS: usize = 32;
/// A field takes 12 bytes once found, and as few as 1 in the text, so a record stops counting here.
pub const FIELDS_MAX: usize = 1 << 16;

#[derive(Debug)]
pub struct Layout {
    pub delimiter: u8,
    pub columns: Vec<String>,
}

/// What a file's first lines say.
pub struct Head {
    pub layout: Layout,
    /// Where the records start.
    pub end: usize,
    /// Its fields are filled out with spaces, as `sqlcmd` does without `-W`.
    pub is_padded: bool,
}

impl Layout {
    pub fn find(head: &[u8], reading: &Reading) -> Result<Head> {
        let known: Vec<String> = reading.known_columns.iter().map(|name| folded(name)).collect();
        // Excel takes the delimiter from a first line such as `sep=;`.
        let stated =
            head.strip_prefix(b"sep=").filter(|rest| matches!(rest, [_, b'\r' | b'\n', ..])).map(|rest| rest[0]);
        let (skipped, head) = if stated.is_some() { (6, &head[6..]) } else { (0, head) };
        let given = reading.source.delimiter.map(|delimiter| delimiter as u8).or(stated);
        let delimiters = given.map_or(DELIMITERS.to_vec(), |delimiter| vec![delimiter]);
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
        let (header, end) = first_table(first_rows(&head[..end], delimiter), &known)?.unwrap_or((header, end));
        let rule =
            first_rows(&head[end..], delimiter).into_iter().next().filter(|(fields, _)| is_rule(fields, &header));
        let is_padded = rule
            .as_ref()
            .is_some_and(|(dashes, _)| dashes.iter().zip(&header).any(|(dashes, name)| dashes.len() > name.len()));
        // Typed by a person, as in `id, name`.
        let header_line = head[..end].trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        let is_spaced = header.len() > 1 && first_rows_are_spaced(header_line, &head[end..], delimiter);
        let is_padded = is_padded || is_spaced;
        let end = skipped + end + rule.map_or(0, |(_, end)| end);
        if let Some(columns) = &reading.source.columns {
            let first = first_rows(head, delimiter).into_iter().next().map(|(fields, _)| fields).unwrap_or_default();
            let leading = reading.source.leading_column().filter(|_| first.len() == columns.len() + 1);
            let columns: Vec<String> = leading.map(str::to_owned).into_iter().chain(columns.iter().cloned()).collect();
            let sorted = |names: &[String]| names.iter().map(|name| folded(name)).collect::<BTreeSet<_>>();
            return Ok(match sorted(&header) == sorted(&columns) {
                true => Head { layout: Self { delimiter, columns: header }, end, is_padded },
                false => Head { layout: Self { delimiter, columns }, end: skipped, is_padded: false },
            });
        }
        if header.iter().any(|name| name.contains(['\u{fffd}', '\0'])) {
            return Err(not_utf8("the header"));
        }
        // Taking data for names would lose a row, and show its values in messages.
        let is_value =
            |name: &String| Number::parse(name).is_some() || name.starts_with("0x") || name.find('@') > Some(0);
        let has_op = reading.source.leading_column().is_some()
            && header.first().is_some_and(|op| ["I", "U", "D"].contains(&op.as_str()));
        if has_op || (header.iter().any(is_value) && !header.iter().any(|name| known.contains(&folded(name)))) {
            return Err(Error::input("the first row holds values, and not the names of columns")
                .hint("add a header, or list the names in `columns`"));
        }
        Ok(Head { layout: Self { delimiter, columns: header }, end, is_padded })
    }

    /// The same records without the spaces around their fields.
    pub fn unpadded(&self, text: &[u8]) -> Vec<u8> {
        let (mut plain, mut in_quotes) = (Vec::with_capacity(text.len()), false);
        for piece in text.split_inclusive(|&byte| byte == self.delimiter || byte == b'\n') {
            let end = piece.last().filter(|&&last| last == self.delimiter || last == b'\n');
            let field = &piece[..piece.len() - end.iter().len()];
            let field = if in_quotes { field } else { field.trim_ascii_start() };
            in_quotes ^= (in_quotes || field.starts_with(b"\"")) && memchr_iter(b'"', field).count() % 2 == 1;
            plain.extend(if in_quotes { field } else { field.trim_ascii_end() }.iter().chain(end));
        }
        plain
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
                .is_none_or(|record| record.len() >= self.columns.len() || record.is_trailer()),
        };
        if ended && whole() { text.len() } else { end }
    }
}

/// The header that comes first, where `rows` end in a later one, as in files that were joined after a column was
/// added. What is above a header is skipped, so it must not be data.
fn first_table(rows: Vec<(Vec<String>, usize)>, known: &[String]) -> Result<Option<(Vec<String>, usize)>> {
    let Some(((last, _), above)) = rows.split_last() else { return Ok(None) };
    let is_known = |field: &String| known.contains(&folded(field));
    let heads_rows = |pair: &&[(Vec<String>, usize)]| {
        let (names, below) = (&pair[0].0, &pair[1].0);
        let shared = names.iter().filter(|name| !name.is_empty() && last.iter().any(|own| folded(own) == folded(name)));
        names.len() == below.len() && names.iter().any(is_known) && shared.count() > 1
    };
    if let Some(pair) = above.windows(2).find(heads_rows) {
        return Ok(Some(pair[0].clone()));
    }
    let is_row = |(fields, _): &(Vec<String>, usize)| {
        let has_number = |(name, field): (&String, &String)| is_known(name) && Number::parse(field).is_some();
        fields.len() == last.len()
            && fields.len() > 1
            && fields.iter().all(|field| !field.is_empty())
            && last.iter().zip(fields).any(has_number)
    };
    match above.iter().any(is_row) {
        true => Err(Error::input("there are rows of values above the header").hint("move the header to the top")),
        false => Ok(None),
    }
}

/// Whether a space follows every delimiter of the header, and the first of the row below it.
fn first_rows_are_spaced(header: &[u8], rest: &[u8], delimiter: u8) -> bool {
    let is_spaced = |field: &[u8]| field.starts_with(b" ");
    header.split(|&byte| byte == delimiter).skip(1).all(is_spaced)
        && rest.split(|&byte| byte == delimiter).nth(1).is_some_and(is_spaced)
}

/// The line of dashes that `sqlcmd` draws under the header: at least as long as each name, unlike a row of `-`.
fn is_rule(fields: &[String], header: &[String]) -> bool {
    let underlines =
        |(dashes, name): (&String, &String)| dashes.len() >= name.len() && dashes.bytes().all(|byte| byte == b'-');
    fields.len() == header.len()
        && fields.iter().zip(header).all(underlines)
        && fields.iter().any(|dashes| dashes.len() > 1)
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
    delimiter: u8,
    reader: csv_core::Reader,
    record: Record,
}

#[derive(Default)]
pub struct Record {
    /// Counted from zero.
    pub line: u64,
    pub span: Range<usize>,
    /// A quoted field goes on after its closing quote, or has none.
    pub has_stray_quote: bool,
    bytes: Vec<u8>,
    /// Where each field is in `bytes`, and whether it was quoted.
    fields: Vec<(Range<u32>, bool)>,
}

impl Record {
    pub fn len(&self) -> usize {
        self.fields.len()
    }

    #[inline]
    pub fn fields(&self) -> impl Iterator<Item = (&[u8], bool)> {
        self.fields.iter().map(|(span, quoted)| (&self.bytes[span.start as usize..span.end as usize], *quoted))
    }

    /// Most lines need only be cut up, since no quoted field holds a quote or a newline. `None` for any other.
    #[inline]
    fn split(&mut self, line: &[u8], delimiter: u8) -> Option<()> {
        self.fields.clear();
        let mut at = 0;
        while at <= line.len() {
            let quoted = line.get(at) == Some(&b'"');
            let start = at + usize::from(quoted);
            let end = match quoted {
                true => start + memchr(b'"', &line[start..])?,
                false => memchr(delimiter, &line[start..]).map_or(line.len(), |length| start + length),
            };
            at = end + usize::from(quoted) + 1;
            if line.get(at - 1).is_some_and(|&next| next != delimiter) || self.len() > FIELDS_MAX {
                return None;
            }
            self.fields.push((start as u32..end as u32, quoted));
        }
        self.bytes.clear();
        self.bytes.extend_from_slice(line);
        Some(())
    }

    /// `source` is the field as the file has it, and `end` is where the reader has written it up to.
    #[inline]
    fn end_field(&mut self, source: &[u8], end: usize) {
        if self.len() > FIELDS_MAX {
            return;
        }
        let start = self.fields.last().map_or(0, |(before, _)| before.end);
        let value = &self.bytes[start as usize..end];
        let is_quoted = source.starts_with(b"\"");
        // After a closing quote the reader copies what follows, quotes too, so they are no longer halved.
        let quotes = |text: &[u8]| memchr_iter(b'"', text).count();
        let is_closed = || {
            source.iter().rfind(|byte| !b"\r\n".contains(byte)) == Some(&b'"')
                && (!value.ends_with(b"\"") || quotes(source) == 2 + 2 * quotes(value))
        };
        self.has_stray_quote |= is_quoted && !is_closed();
        self.fields.push((start..end as u32, is_quoted));
    }

    /// The row count, or the time, that `sqlcmd`, SSMS and `psql` print after the rows.
    pub fn is_trailer(&self) -> bool {
        let Some((text, false)) = self.fields().next().filter(|_| self.len() == 1) else { return false };
        let count = text.strip_prefix(b"(").filter(|rest| rest.first().is_some_and(u8::is_ascii_digit));
        let words = count.map(|rest| &rest[rest.iter().take_while(|byte| byte.is_ascii_digit()).count()..]);
        matches!(words, Some(b" rows affected)" | b" row affected)" | b" row(s) affected)" | b" rows)" | b" row)"))
            || text.starts_with(b"Completion time: ")
    }

    /// Whether it is a spreadsheet's `Total` with nothing but numbers beside it.
    #[inline]
    pub fn is_total(&self) -> bool {
        let is_word = |text: &[u8]| TOTALS.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
        let is_sum = |text: &[u8]| text.iter().all(|byte| !byte.is_ascii_alphabetic());
        self.fields().next().is_some_and(|(text, is_quoted)| !is_quoted && is_word(text))
            && self.fields().skip(1).all(|(text, _)| is_sum(text))
    }

    /// `Some` if it names all of the header's columns, as in files that were joined, and `true` if it is that very header.
    #[inline]
    pub fn as_header(&self, header: &[String]) -> Option<bool> {
        let is = |text: &[u8], name: &String| {
            text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text).trim_ascii().eq_ignore_ascii_case(name.as_bytes())
        };
        let has_all = header.len() > 1 && header.iter().all(|name| self.fields().any(|(text, _)| is(text, name)));
        has_all.then(|| self.len() == header.len() && self.fields().zip(header).all(|((text, _), name)| is(text, name)))
    }

    pub fn is_blank(&self) -> bool {
        self.fields().all(|(text, _)| text.trim_ascii().is_empty()) && self.len() <= FIELDS_MAX
    }
}

impl<'a> Records<'a> {
    pub fn new(text: &'a [u8], delimiter: u8) -> Self {
        let mut reader = csv_core::ReaderBuilder::new().delimiter(delimiter).build();
        // The reader drops a BOM from the first bytes that it sees, wherever in the file those are.
        reader.read_field(b"\n", &mut [0]);
        reader.set_line(1);
        Self { text, delimiter, reader, record: Record::default() }
    }

    pub fn next(&mut self) -> Option<&Record> {
        let record = &mut self.record;
        let gap = self.text[record.span.end..].iter().take_while(|byte| b"\r\n".contains(byte));
        let (newlines, start) =
            gap.fold((0, record.span.end), |(newlines, at), &byte| (newlines + u64::from(byte == b'\n'), at + 1));
        self.text.get(start)?;
        self.reader.set_line(self.reader.line() + newlines);
        record.line = self.reader.line() - 1;
        record.has_stray_quote = false;
        let rest = &self.text[start..];
        if let Some(end) =
            memchr2(b'\n', b'\r', rest).filter(|&end| record.split(&rest[..end], self.delimiter).is_some())
        {
            record.span = start..start + end + 1;
            self.reader.set_line(self.reader.line() + u64::from(rest[end] == b'\n'));
            return Some(record);
        }
        record.fields.clear();
        let (mut at, mut written, mut field_start) = (start, 0, start);
        loop {
            let (result, read, wrote) = self.reader.read_field(&self.text[at..], &mut record.bytes[written..]);
            (at, written) = (at + read, written + wrote);
            match result {
                ReadFieldResult::InputEmpty => {}
                ReadFieldResult::OutputFull => record.bytes.resize((written * 2).max(1024), 0),
                ReadFieldResult::Field { record_end: false } => {
                    record.end_field(&self.text[field_start..at - 1], written);
                    field_start = at;
                }
                ReadFieldResult::Field { record_end: true } | ReadFieldResult::End => break,
            }
        }
        record.end_field(&self.text[field_start..at], written);
        record.span = start..at;
        Some(record)
    }
}
