//! Cutting JSON or CSV text between records, without parsing it.

mod quotes;

use std::io::Read;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr_iter, memchr2, memchr3, memrchr, memrchr_iter};
use xxhash_rust::xxh3::Xxh3;

use super::ledger::Mark;
use super::{Body, Reading, csv};
use crate::config::Quotes;
use crate::{Error, Result};

/// Large enough to be worth a task, and small enough to stay in cache from reading to parsing.
pub const CHUNK_BYTES: usize = 2 << 20;
pub const RECORD_BYTES_MAX: usize = 256 << 20;

pub struct Text {
    stream: Box<dyn Read + Send>,
    /// Read from the stream, and not yet handed on.
    buffer: Vec<u8>,
    ended: bool,
    size_hint: usize,
    /// `None` for JSON.
    csv: Option<Arc<csv::Layout>>,
    is_padded: bool,
    quotes: Quotes,
    digest: Xxh3,
    offset: u64,
    lines: u64,
    /// The start of a record that was read before it had its newline, and that has grown since.
    reopened: Vec<u8>,
    /// The number of that line, once it has been handed on again.
    cut_line: Option<u64>,
    /// How much an earlier run has read.
    resumed_at: u64,
    /// A last record that is cut short is an error, and cannot wait.
    must_be_whole: bool,
    /// The records are in an array, and the text so far does not end in its bracket.
    array_is_open: Option<bool>,
}

impl Text {
    pub fn open(stream: Box<dyn Read + Send>, path: &str, size_hint: u64, reading: &Reading) -> Result<Self> {
        let mut text = Self {
            stream: decoded(stream, reading),
            buffer: Vec::new(),
            ended: false,
            size_hint: size_hint.min(CHUNK_BYTES as u64) as usize,
            csv: None,
            is_padded: false,
            quotes: reading.source.quotes,
            digest: Xxh3::new(),
            offset: 0,
            lines: 0,
            reopened: Vec::new(),
            cut_line: None,
            resumed_at: 0,
            array_is_open: None,
            must_be_whole: reading.source.has_whole_files(),
        };
        text.fill(CHUNK_BYTES)?;
        // A file of blank rows is as empty as one of no bytes, and must not pass for a table with no rows.
        if text.must_be_whole && text.ended && text.buffer.iter().all(|byte| b" \t\r\n,;|".contains(byte)) {
            text.buffer.clear();
        }
        if !is_json(path, &text.buffer, reading) {
            // With no header yet there is no record either, and the buffer waits as it is.
            let head = csv::Layout::find(&quotes::for_header(&reading.source, &text.buffer), reading)?;
            text.take(head.end);
            (text.csv, text.is_padded) = (Some(Arc::new(head.layout)), head.is_padded);
        } else if text.buffer.trim_ascii_start().starts_with(b"[") {
            text.array_is_open = Some(true);
        }
        Ok(text)
    }

    /// Skips what an earlier run has read. Says `false` if that part is no longer what it was.
    pub fn resume(&mut self, from: Mark) -> Result<bool> {
        let mut last_record = Vec::new();
        self.resumed_at = from.offset;
        while self.offset < from.offset {
            self.fill(CHUNK_BYTES)?;
            let skipped = self.take(self.buffer.len().min((from.offset - self.offset) as usize));
            if skipped.is_empty() {
                return Ok(false);
            }
            if let Some(layout) = &self.csv {
                last_record.extend(skipped);
                last_record.drain(..self.records_end(layout, &last_record, false));
            }
        }
        self.fill(CHUNK_BYTES)?;
        if let (Some(layout), Some(&next)) = (&self.csv, self.buffer.first()) {
            let was_whole = self.records_end(layout, &[&last_record[..], &[next]].concat(), false) > 0;
            self.reopened = if was_whole { Vec::new() } else { last_record };
        }
        Ok(self.offset == from.offset && self.digest.digest() == from.digest)
    }

    /// The next run of whole records, with its first line and its length.
    pub fn next_body(&mut self) -> Result<Option<(u64, Body, u64)>> {
        let mut wanted = CHUNK_BYTES;
        let end = loop {
            self.fill(wanted)?;
            let end = match (&self.csv, self.ended) {
                (Some(layout), ended) => self.csv_end(layout, ended),
                (None, false) => json_break(&self.buffer).unwrap_or_else(|| last_value_end(&self.buffer).0),
                (None, true) => json_end(&self.buffer),
            };
            if end > 0 || self.ended {
                break end;
            }
            if wanted >= RECORD_BYTES_MAX {
                return Err(Error::input(format!(
                    "the record at line {} is over {} MiB",
                    self.lines + 1,
                    RECORD_BYTES_MAX >> 20
                ))
                .hint("look there for a quote or a brace that is never closed"));
            }
            wanted *= 2;
        };
        if end == 0 && self.must_be_whole && (self.is_unfinished() || self.array_is_open == Some(true)) {
            return Err(Error::input(format!("the file is cut short at line {}", self.lines + 1)));
        }
        if end == 0 {
            return Ok(None);
        }
        let first_line = self.lines + 1 - memchr_iter(b'\n', &self.reopened).count() as u64;
        let mut text = self.take(end);
        if !self.reopened.is_empty() {
            self.cut_line = Some(first_line);
            text.splice(..0, self.reopened.drain(..));
        }
        let body = match &self.csv {
            Some(layout) => {
                let text = quotes::doubled(self.quotes, text, layout.delimiter);
                Body::Csv(layout.clone(), if self.is_padded { layout.unpadded(&text) } else { text }.into())
            }
            None => Body::Json(text.into()),
        };
        Ok(Some((first_line, body, end as u64)))
    }

    fn records_end(&self, layout: &csv::Layout, text: &[u8], ended: bool) -> usize {
        layout.end_of_records(&quotes::for_cutting(self.quotes, text, layout.delimiter), ended)
    }

    fn csv_end(&self, layout: &csv::Layout, ended: bool) -> usize {
        let end = |text: &[u8]| self.records_end(layout, text, ended);
        match self.reopened.is_empty() {
            true => end(&self.buffer),
            false => end(&[&self.reopened[..], &self.buffer].concat()).saturating_sub(self.reopened.len()),
        }
    }

    pub fn mark(&self) -> Mark {
        Mark { identity: 0, offset: self.offset, lines: self.lines, digest: self.digest.digest() }
    }

    /// No records, but with the header if there is one.
    pub fn empty_body(&self) -> Body {
        self.csv.clone().map_or(Body::Json(Default::default()), |layout| Body::Csv(layout, Default::default()))
    }

    pub fn is_resumed(&self) -> bool {
        self.resumed_at > 0
    }

    /// Whether it has not even a header.
    pub fn is_blank(&self) -> bool {
        self.offset == 0 && self.buffer.trim_ascii().is_empty()
    }

    pub fn cut_line(&self) -> Option<u64> {
        self.cut_line
    }

    pub fn is_unfinished(&self) -> bool {
        self.ended && !self.buffer.trim_ascii().is_empty()
    }

    fn fill(&mut self, bytes: usize) -> Result<()> {
        let missing = bytes.saturating_sub(self.buffer.len());
        if !self.ended && missing > 0 {
            self.buffer.reserve_exact(missing.min(self.size_hint + 1));
            self.ended = self.stream.by_ref().take(missing as u64).read_to_end(&mut self.buffer)? < missing;
        }
        Ok(())
    }

    fn take(&mut self, bytes: usize) -> Vec<u8> {
        let rest = self.buffer.split_off(bytes);
        let mut taken = std::mem::replace(&mut self.buffer, rest);
        // A wave is measured by the length of its text, so none may hold much more than that.
        taken.shrink_to_fit();
        if let (Some(is_open), Some(&last)) = (&mut self.array_is_open, taken.trim_ascii_end().last()) {
            *is_open = last != b']';
        }
        self.digest.update(&taken);
        self.offset += taken.len() as u64;
        self.lines += memchr_iter(b'\n', &taken).count() as u64;
        taken
    }
}

/// The same text in UTF-8.
pub fn decoded(stream: Box<dyn Read + Send>, reading: &Reading) -> Box<dyn Read + Send> {
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.encoding(reading.source.text_encoding()).bom_override(true).strip_bom(true).utf8_passthru(true);
    Box::new(decoder.build(stream))
}

fn is_json(path: &str, head: &[u8], reading: &Reading) -> bool {
    let path = path.to_ascii_lowercase();
    match path.trim_end_matches(".gz").trim_end_matches(".zst").rsplit('.').next() {
        Some("json" | "jsonl" | "ndjson") => true,
        Some("csv") => false,
        _ => reading.expects_json || matches!(head.trim_ascii_start().first(), None | Some(b'{' | b'[')),
    }
}

/// The end of the last line that ends one top-level value and is followed by another. In valid JSON
/// two values meet with no comma between them nowhere else, so this needs no scan from the start.
fn json_break(text: &[u8]) -> Option<usize> {
    memrchr_iter(b'\n', text).take(4096).map(|newline| newline + 1).find(|&end| {
        let (before, after) = (text[..end].trim_ascii_end(), text[end..].trim_ascii_start());
        (before.ends_with(b"}") || before.ends_with(b"null"))
            && after.first().is_some_and(|next| !b",]}".contains(next))
    })
}

/// The end of the last whole top-level object, and whether anything after it is still open.
fn last_value_end(text: &[u8]) -> (usize, bool) {
    let (mut depth, mut end, mut at) = (0_usize, 0, 0);
    while let Some(found) = memchr3(b'"', b'{', b'}', &text[at..]) {
        at += found + 1;
        match text[at - 1] {
            b'{' => depth += 1,
            b'}' => {
                depth = depth.saturating_sub(1);
                end = if depth == 0 { at } else { end };
            }
            _ => loop {
                let Some(found) = text.get(at..).and_then(|rest| memchr2(b'"', b'\\', rest)) else {
                    return (end, true);
                };
                at += found + 1;
                if text[at - 1] == b'"' {
                    break;
                }
                at += 1;
            },
        }
    }
    (end, depth > 0)
}

/// How much of the last text of a file is ready: all of it, unless its last line is a record cut short.
fn json_end(text: &[u8]) -> usize {
    let last_line = memrchr(b'\n', text).map_or(0, |newline| newline + 1);
    let is_top_level =
        text[last_line..].starts_with(b"{") && !matches!(text[..last_line].trim_ascii_end(), [.., b'[' | b',' | b':']);
    let start = if is_top_level { last_line } else { json_break(text).unwrap_or(0) };
    // A newline ends a record, but for one that is laid out over many lines.
    let is_laid_out = matches!(text[start..].trim_ascii_start(), [b'{' | b'[', b'\r' | b'\n', ..]);
    if text[last_line..].trim_ascii().is_empty() && !is_laid_out {
        return text.len();
    }
    let rest = &text[start..];
    match last_value_end(rest) {
        // In a Kafka dump, the key before the tab belongs to the value after it.
        (end, true) if rest[end..].starts_with(b"\t") => start,
        (end, true) => start + end,
        (_, false) if rest.ends_with(b"\t") || ["n", "nu", "nul"].iter().any(|cut| rest.ends_with(cut.as_bytes())) => {
            start
        }
        (_, false) => text.len(),
    }
}

#[cfg(test)]
mod tests;
