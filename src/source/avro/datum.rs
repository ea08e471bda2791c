//! One Avro datum as JSON. Unions lose their wrappers, bytes are in base64, and decimals are numbers.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Schema, Shape, Type};
use crate::change::number::unscaled_text;
use crate::change::time;
use crate::source::text::RECORD_BYTES_MAX;
use crate::{Error, Result};

/// As deep as JSON may be, with a union at each level.
const DEPTH_MAX: usize = 256;

impl Schema {
    /// Appends the datum at the start of `input` to `json`, on one line, and moves `input` past it.
    pub fn write_json(&self, input: &mut &[u8], json: &mut Vec<u8>) -> Result<()> {
        let (start, limit) = (json.len(), json.len() + RECORD_BYTES_MAX);
        let written = Writer { schema: self, input, json, limit }.value(self.root, 0);
        written.ok_or_else(|| {
            json.truncate(start);
            Error::input("an Avro record does not fit its schema, or is too large or too deep")
        })
    }
}

impl Type {
    pub(super) fn bytes_as_json(&self, mut bytes: &[u8]) -> Option<String> {
        let text = match (self.decimal, self.logical.as_str()) {
            (Some((_, scale)), _) => return unscaled_text(bytes, scale),
            (_, "big-decimal") => {
                let length: usize = long(|| bytes.split_off_first().copied())?.try_into().ok()?;
                let unscaled = bytes.split_off(..length)?;
                return unscaled_text(unscaled, long(|| bytes.split_off_first().copied())?);
            }
            (_, "uuid") => uuid::Uuid::from_slice(bytes).ok()?.to_string(),
            (_, "duration") => time::interval_of_bytes(bytes)?,
            _ => BASE64_STANDARD.encode(bytes),
        };
        Some(["\"", &text, "\""].concat())
    }
}

/// A zigzag integer.
pub fn long(mut next: impl FnMut() -> Option<u8>) -> Option<i64> {
    let mut zigzag = 0_u64;
    for shift in (0..64).step_by(7) {
        let byte = next()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    None
}

struct Writer<'w, 'a> {
    schema: &'w Schema,
    input: &'w mut &'a [u8],
    json: &'w mut Vec<u8>,
    /// Values that take no input, such as nulls, can be repeated without end.
    limit: usize,
}

impl<'a> Writer<'_, 'a> {
    fn value(&mut self, id: usize, depth: usize) -> Option<()> {
        if depth > DEPTH_MAX || self.json.len() > self.limit {
            return None;
        }
        let own = &self.schema.types[id];
        match &own.shape {
            Shape::Null => self.put("null"),
            Shape::Boolean => self.take(1).and_then(|byte| self.put(if byte == [0] { "false" } else { "true" })),
            Shape::Int | Shape::Long => self.long().and_then(|value| self.put(itoa::Buffer::new().format(value))),
            Shape::Float => self.take(4).and_then(|bytes| self.float(f32::from_le_bytes(bytes.try_into().ok()?))),
            Shape::Double => self.take(8).and_then(|bytes| self.float(f64::from_le_bytes(bytes.try_into().ok()?))),
            Shape::Bytes => self.sized().and_then(|bytes| self.put(&own.bytes_as_json(bytes)?)),
            Shape::Fixed(size) => self.take(*size).and_then(|bytes| self.put(&own.bytes_as_json(bytes)?)),
            Shape::String => self.string(),
            Shape::Enum(symbols) => self.choice(symbols).and_then(|symbol| self.quote(symbol)),
            Shape::Union(branches) => self.choice(branches).and_then(|&branch| self.value(branch, depth + 1)),
            Shape::Array(items) => self.blocks("[", "]", |writer| writer.value(*items, depth + 1)),
            Shape::Map(values) => self.blocks("{", "}", |writer| {
                writer.string()?;
                writer.put(":")?;
                writer.value(*values, depth + 1)
            }),
            Shape::Record(fields) => {
                self.put("{")?;
                for (index, field) in fields.iter().enumerate() {
                    self.put(if index > 0 { "," } else { "" })?;
                    self.put(&field.label)?;
                    self.value(field.type_id, depth + 1)?;
                }
                self.put("}")
            }
        }
    }

    fn blocks(&mut self, open: &str, close: &str, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.put(open)?;
        let mut separator = "";
        loop {
            let count = self.long()?;
            match count {
                0 => return self.put(close),
                // A negative count is followed by the block's size.
                ..0 => drop(self.long()?),
                _ => {}
            }
            if count.unsigned_abs() > RECORD_BYTES_MAX as u64 / 2 {
                return None;
            }
            for _ in 0..count.unsigned_abs() {
                self.put(std::mem::replace(&mut separator, ","))?;
                item(self)?;
            }
        }
    }

    fn float<T: std::fmt::Debug + Into<f64> + Copy>(&mut self, value: T) -> Option<()> {
        match value.into() {
            f64::INFINITY => self.put("Infinity"),
            f64::NEG_INFINITY => self.put("-Infinity"),
            _ => write!(self.json, "{value:?}").ok(),
        }
    }

    fn string(&mut self) -> Option<()> {
        let text = std::str::from_utf8(self.sized()?).ok()?;
        self.quote(text)
    }

    fn quote(&mut self, text: &str) -> Option<()> {
        serde_json::to_writer(&mut *self.json, text).ok()
    }

    fn put(&mut self, text: &str) -> Option<()> {
        self.json.extend_from_slice(text.as_bytes());
        Some(())
    }

    fn choice<'c, T>(&mut self, choices: &'c [T]) -> Option<&'c T> {
        choices.get(usize::try_from(self.long()?).ok()?)
    }

    fn long(&mut self) -> Option<i64> {
        long(|| self.input.split_off_first().copied())
    }

    fn sized(&mut self) -> Option<&'a [u8]> {
        let length = self.long()?.try_into().ok()?;
        self.take(length)
    }

    fn take(&mut self, bytes: usize) -> Option<&'a [u8]> {
        self.input.split_off(..bytes)
    }
}
