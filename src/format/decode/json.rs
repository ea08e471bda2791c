//! JSON records: one to a line, in an array, one after another, or as a Kafka console dump.

use std::borrow::Cow;

use memchr::{memchr, memchr_iter};

use crate::format::json::{Fault, Json, Tape};
use crate::source::not_utf8;
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// The message key, where a dump has one and it is JSON.
    pub key: Option<Json<'a>>,
    pub value: Json<'a>,
    pub topic: Option<&'a str>,
}

impl Record<'_> {
    /// Whether it has no value, with or without a schema.
    #[inline]
    pub fn is_tombstone(&self) -> bool {
        let is_empty_part =
            |(name, part): (Cow<'_, str>, Json<'_>)| name == "schema" || (name == "payload" && part.some().is_none());
        self.value.some().is_none() || (self.value.fields().all(is_empty_part) && self.value.has("payload"))
    }
}

/// A message key's columns, without the schema that may be wrapped around them.
pub fn key_row(key: Json<'_>) -> Option<Json<'_>> {
    key.get("payload").filter(|_| key.has("schema")).or(Some(key)).filter(|key| key.is_object())
}

/// Calls `each` with every record, or what is wrong with it, and the line that it starts on.
pub fn for_each_record(text: &[u8], first_line: u64, mut each: impl FnMut(u64, Result<Record<'_>>)) {
    for_records_while(text, first_line, |line, record| {
        each(line, record);
        true
    });
}

/// Where some records start: an offset in the text, and a line.
pub type Start = (usize, u64);

/// The same until `each` says `false`. Returns where the rest starts, if there is any.
pub fn for_records_while(
    text: &[u8],
    first_line: u64,
    mut each: impl FnMut(u64, Result<Record<'_>>) -> bool,
) -> Option<Start> {
    let (mut values, mut keys) = (Tape::default(), Tape::default());
    let mut each = |line, record: Result<Record<'_>>| match record {
        Ok(Record { value: dump, .. }) if is_from_kcat(dump) => {
            let [key, payload] = ["key", "payload"].map(|name| dump.get(name).map_or("null".into(), Json::text));
            let value = values.parse(&payload).map_err(|fault| malformed(fault, &payload).at("`payload`"));
            let topic = dump.get("topic").map(Json::raw);
            each(line, value.map(|value| Record { key: keys.parse(&key).ok().and_then(Json::some), value, topic }))
        }
        other => each(line, other),
    };
    let (mut rest, mut line) = (text, first_line);
    loop {
        let (valid, start) = match simdutf8::compat::from_utf8(rest) {
            Ok(valid) => (valid, rest.len()),
            Err(error) => {
                let start = memchr::memrchr(b'\n', &rest[..error.valid_up_to()]).map_or(0, |newline| newline + 1);
                (std::str::from_utf8(&rest[..start]).unwrap_or_default(), start)
            }
        };
        let left;
        (left, line) = walk(valid, line, &mut each);
        if left > 0 || start == rest.len() {
            return (left > 0).then(|| (text.len() - rest.len() + start - left, line));
        }
        each(line, Err(not_utf8("the text")));
        (rest, line) = (memchr(b'\n', &rest[start..]).map_or(&[][..], |end| &rest[start + end + 1..]), line + 1);
    }
}

/// `kcat -J` wraps each message's key and value, in strings unless it has decoded them.
#[inline]
fn is_from_kcat(record: Json<'_>) -> bool {
    let mut names = record.fields().map(|(name, _)| name);
    names.next().is_some_and(|first| matches!(&*first, "topic" | "broker" | "headers" | "key"))
        && ["topic", "partition", "offset", "payload"].iter().all(|name| record.has(name))
}

/// Returns how much of the text is left, and the line that it has come to.
fn walk(mut text: &str, mut line: u64, each: &mut impl FnMut(u64, Result<Record<'_>>) -> bool) -> (usize, u64) {
    let mut goes_on = true;
    let (mut values, mut keys) = (Tape::default(), Tape::default());
    let newlines = |text: &str| memchr_iter(b'\n', text.as_bytes()).count() as u64;
    loop {
        // The brackets and commas of an array that holds the records only part them.
        let gap = text.bytes().take_while(|byte| b" \t\r\n[],".contains(byte));
        let (skipped, lines) = gap.fold((0, 0), |(bytes, lines), byte| (bytes + 1, lines + u64::from(byte == b'\n')));
        (text, line) = (&text[skipped..], line + lines);
        if text.is_empty() || !goes_on {
            return (text.len(), line);
        }
        let this_line = || text.split('\n').next().unwrap_or_default();
        let fault = match values.parse_prefix(text) {
            Ok((value, end, inside)) if !is_key(&text[end..]) => {
                goes_on = each(line, Ok(Record { key: None, value, topic: None }));
                (line, text) = (line + inside, &text[end..]);
                continue;
            }
            other => other.err(),
        };
        // The console consumer writes any metadata, then the key, then the value, with tabs between.
        let mut fields = this_line().trim_ascii_end().rsplit('\t');
        let read = match (fields.next(), fields.next(), fault) {
            (Some(value), Some(key), _) if fault.is_none() || !text.starts_with('{') => {
                let record = values.parse(value).map(|value| Record {
                    key: keys.parse(key).ok().and_then(Json::some),
                    value,
                    topic: None,
                });
                goes_on = each(line, record.map_err(|fault| malformed(fault, value)));
                this_line().len()
            }
            (.., fault) => {
                each(line, Err(malformed(fault.unwrap_or(Fault { offset: 0, reason: "a value is expected" }), text)));
                end_of_bad_record(text)
            }
        };
        (line, text) = (line + newlines(&text[..read]), &text[read..]);
    }
}

fn is_key(after: &str) -> bool {
    after.strip_prefix('\t').and_then(|next| next.bytes().next()).is_some_and(|next| !next.is_ascii_whitespace())
}

/// Its line, and any indented or closing lines after that, so that one fault gives one reject.
fn end_of_bad_record(text: &str) -> usize {
    let lines = text.split_inclusive('\n').enumerate();
    let own = lines.take_while(|(index, line)| {
        *index == 0 || (line.starts_with([' ', '\t', '}']) && !line.trim_start().starts_with('{'))
    });
    own.map(|(_, line)| line.len()).sum()
}

fn malformed(fault: Fault, text: &str) -> Error {
    let before = &text.as_bytes()[..fault.offset.min(text.len())];
    let place = match memchr_iter(b'\n', before).count() {
        0 => format!("at byte {}", before.len() + 1),
        1 => "on the next line".to_owned(),
        lines => format!("{lines} lines on"),
    };
    Error::input(format!("the record is not valid JSON: {} {place}", fault.reason))
}
