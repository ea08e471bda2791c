//! CSV that does not double its quotes, turned into CSV that does, so that only one kind is ever parsed.

use std::borrow::Cow;

use crate::config::{Quotes, SourceConfig};

/// Text of the same length in which records end where they do in `text`.
pub fn for_cutting(quotes: Quotes, text: &[u8], delimiter: u8) -> Cow<'_, [u8]> {
    match quotes {
        Quotes::Doubled => text.into(),
        Quotes::Backslash | Quotes::Plain => {
            let mut is_escaped = false;
            let hide = |&byte: &u8| {
                let is_hidden = byte == b'"' && (quotes == Quotes::Plain || is_escaped);
                is_escaped = byte == b'\\' && !is_escaped;
                if is_hidden { b'\'' } else { byte }
            };
            text.iter().map(hide).collect()
        }
        Quotes::Marked { quote, escape } => {
            let hide = |(byte, role)| match (byte, role) {
                (_, Role::Opens | Role::Closes) => b'"',
                (b'"', _) => b'\'',
                _ => byte,
            };
            roles(text, quote, escape, delimiter).map(hide).collect()
        }
    }
}

/// Text of the same length whose header is quoted in the usual way.
pub fn for_header<'a>(source: &SourceConfig, text: &'a [u8]) -> Cow<'a, [u8]> {
    match source.quotes {
        Quotes::Marked { .. } => for_cutting(source.quotes, text, source.delimiter.unwrap_or(',') as u8),
        _ => text.into(),
    }
}

/// The same records with their quotes doubled.
pub fn doubled(quotes: Quotes, text: Vec<u8>, delimiter: u8) -> Vec<u8> {
    match quotes {
        Quotes::Doubled => text,
        Quotes::Backslash => unescaped(&text),
        Quotes::Plain => {
            let mut out = Vec::with_capacity(text.len());
            push_plain(&mut out, &text, delimiter);
            out
        }
        Quotes::Marked { quote, escape } => requoted(&text, quote, escape, delimiter),
    }
}

fn requoted(text: &[u8], quote: u8, escape: u8, delimiter: u8) -> Vec<u8> {
    let (mut out, mut plain_start) = (Vec::with_capacity(text.len()), 0);
    for (at, (byte, role)) in roles(text, quote, escape, delimiter).enumerate() {
        match role {
            Role::Plain => continue,
            Role::Opens => {
                push_plain(&mut out, &text[plain_start..at], delimiter);
                out.push(b'"');
            }
            Role::Quoted if byte == b'"' => out.extend(b"\"\""),
            Role::Quoted => out.push(byte),
            Role::Escapes => {}
            Role::Closes => out.push(b'"'),
        }
        plain_start = at + 1;
    }
    push_plain(&mut out, &text[plain_start..], delimiter);
    out
}

/// What a byte does in text with a quote and an escape of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Plain,
    Opens,
    Quoted,
    Escapes,
    Closes,
}

/// An escape counts only inside quotes, and only before a quote or another escape.
fn roles(text: &[u8], quote: u8, escape: u8, delimiter: u8) -> impl Iterator<Item = (u8, Role)> {
    let mut role = Role::Plain;
    text.iter().enumerate().map(move |(at, &byte)| {
        let is_before = |marks: &[u8]| text.get(at + 1).is_some_and(|next| marks.contains(next));
        let starts_field = || at == 0 || [delimiter, b'\r', b'\n'].contains(&text[at - 1]);
        role = match role {
            Role::Plain | Role::Closes if byte == quote && starts_field() => Role::Opens,
            Role::Plain | Role::Closes => Role::Plain,
            Role::Escapes => Role::Quoted,
            _ if (byte == escape && is_before(&[quote, escape])) || (byte == quote && is_before(&[quote])) => {
                Role::Escapes
            }
            _ if byte == quote => Role::Closes,
            _ => Role::Quoted,
        };
        (byte, role)
    })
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
fn push_plain(out: &mut Vec<u8>, text: &[u8], delimiter: u8) {
    let ends_field = |byte: &u8| [delimiter, b'\r', b'\n'].contains(byte);
    for piece in text.split_inclusive(ends_field) {
        let (field, end) = piece.split_at(piece.iter().position(ends_field).unwrap_or(piece.len()));
        if field.starts_with(b"\"") {
            let inner = field.split(|&byte| byte == b'"').collect::<Vec<_>>().join(&b"\"\""[..]);
            out.extend([b"\"", &inner[..], b"\"", end].concat());
        } else {
            out.extend_from_slice(piece);
        }
    }
}
