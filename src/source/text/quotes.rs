//! CSV that does not double its quotes, turned into CSV that does, so that only one kind is ever parsed.

use std::borrow::Cow;

use crate::config::Quotes;

/// Text of the same length in which records end where they do in `text`.
pub fn for_cutting(quotes: Quotes, text: &[u8]) -> Cow<'_, [u8]> {
    let mut is_escaped = false;
    let hide = |&byte: &u8| {
        let is_hidden = byte == b'"' && (quotes == Quotes::Plain || is_escaped);
        is_escaped = byte == b'\\' && !is_escaped;
        if is_hidden { b'\'' } else { byte }
    };
    if quotes == Quotes::Doubled { text.into() } else { text.iter().map(hide).collect() }
}

/// The same records with their quotes doubled.
pub fn doubled(quotes: Quotes, text: Vec<u8>, delimiter: u8) -> Vec<u8> {
    match quotes {
        Quotes::Doubled => text,
        Quotes::Backslash => unescaped(&text),
        Quotes::Plain => quoted(&text, delimiter),
    }
}

/// Any other backslash stays, as in the `\N` that stands for null.
fn unescaped(mut text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    loop {
        let (written, rest): (&[u8], _) = match text {
            [b'\\', b'"', rest @ ..] => (b"\"\"", rest),
            [b'\\', b'\\', rest @ ..] => (b"\\", rest),
            [_, rest @ ..] => (&text[..1], rest),
            [] => return out,
        };
        out.extend_from_slice(written);
        text = rest;
    }
}

/// Only a field that starts with a quote would be misread, so only such a one is put in quotes.
fn quoted(text: &[u8], delimiter: u8) -> Vec<u8> {
    let ends_field = |byte: &u8| [delimiter, b'\r', b'\n'].contains(byte);
    let mut out = Vec::with_capacity(text.len());
    for piece in text.split_inclusive(ends_field) {
        let (field, end) = piece.split_at(piece.iter().position(ends_field).unwrap_or(piece.len()));
        if field.starts_with(b"\"") {
            let inner = field.split(|&byte| byte == b'"').collect::<Vec<_>>().join(&b"\"\""[..]);
            out.extend([b"\"", &inner[..], b"\"", end].concat());
        } else {
            out.extend_from_slice(piece);
        }
    }
    out
}
