//! Messages as lines of `key<TAB>value`. A line's number is its message's offset, so errors name it.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers};
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::registry::{Decoded, Registry};
use crate::config::{Config, FormatName, OnError, SourceConfig};
use crate::source::avro::Schema;
use crate::source::live::BASE64_MARK;
use crate::source::live::pass::Out;
use crate::source::{Body, Input};
use crate::{Error, ErrorKind, Result};

const CHUNK_BYTES: usize = 1 << 20;
const PENDING_BYTES_MAX: usize = 16 << 20;
/// Up to this many offsets with no message become empty lines. More start a new chunk.
const SKIPPED_MAX: i64 = 4096;
const OP: &str = "_kafka_op";

/// Its text, and its types if it was Avro.
type Line = (Vec<u8>, Option<Arc<Schema>>);
type ReadField = fn(&BorrowedMessage<'_>, Option<&[u8]>) -> Value;
pub type Metadata = Vec<(&'static str, ReadField)>;

/// The fields that are added to a message if the config names them. Each is given the key as JSON.
const METADATA: [(&str, ReadField); 7] = [
    (OP, |message, _| if message.payload().is_some() { "u" } else { "d" }.into()),
    ("_kafka_topic", |message, _| message.topic().into()),
    ("_kafka_partition", |message, _| message.partition().into()),
    ("_kafka_offset", |message, _| message.offset().into()),
    ("_kafka_timestamp", |message, _| {
        message.timestamp().to_millis().map(|ms| crate::change::time::display(ms.saturating_mul(1000))).into()
    }),
    ("_kafka_key", |_, key| key.map(|key| serde_json::from_slice(key).unwrap_or_else(|_| text(key))).into()),
    ("_kafka_headers", |message, _| {
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        headers.map(|header| (header.key.to_owned(), header.value.map(text).into())).collect::<Map<_, _>>().into()
    }),
];

pub fn metadata_named_in(config: &Config, source: &SourceConfig) -> Metadata {
    let tables = config.settings_for(source);
    let of_tables = tables.flat_map(|table| table.key.iter().flatten().chain(table.types.keys()));
    let of_source = source.op.iter().chain(&source.time).chain(&source.select).chain(source.position.iter().flatten());
    let settings: Vec<&String> = of_source.chain(of_tables).collect();
    METADATA.into_iter().filter(|(name, _)| settings.iter().any(|setting| setting.contains(name))).collect()
}

/// Bytes that are not UTF-8 are given in hex.
fn text(bytes: &[u8]) -> String {
    std::str::from_utf8(bytes).map_or_else(|_| format!("\\x{}", hex::encode(bytes)), str::to_owned)
}

pub struct Lines<'a> {
    source: &'a SourceConfig,
    registry: Registry,
    metadata: Metadata,
    /// By partition, all of one topic.
    pending: BTreeMap<i32, Pending>,
    pending_bytes: usize,
}

struct Pending {
    input: Input,
    first: i64,
    next: i64,
    text: Vec<u8>,
}

impl<'a> Lines<'a> {
    pub fn new(source: &'a SourceConfig, metadata: Metadata) -> Result<Self> {
        let registry = Registry::new(source.schema_registry.as_ref())?;
        Ok(Self { source, registry, metadata, pending: BTreeMap::new(), pending_bytes: 0 })
    }

    pub fn clear(&mut self) {
        (self.pending, self.pending_bytes) = Default::default();
    }

    pub fn flush(&mut self, tables: &Arc<[usize]>, out: &Out) -> Result<()> {
        self.pending_bytes = 0;
        std::mem::take(&mut self.pending).into_values().try_for_each(|pending| pending.send(tables, out))
    }

    pub fn push(&mut self, message: &BorrowedMessage<'_>, tables: &Arc<[usize]>, out: &Out) -> Result<()> {
        let (partition, offset) = (message.partition(), message.offset());
        let name = || format!("{}/{partition}", message.topic());
        let (line, avro) = match self.line(message) {
            // A tombstone has no schema of its own, and need not end the chunk.
            Ok((line, None)) if message.payload().is_none() => {
                (line, self.pending.get(&partition).and_then(|pending| pending.input.avro.clone()))
            }
            Ok(line) => line,
            // No feed takes a bare string, so this is rejected in its place with the message inside.
            Err(error) if error.kind() == ErrorKind::Input && self.source.on_error == OnError::Quarantine => {
                let encoded = BASE64_STANDARD.encode(message.payload().or(message.key()).unwrap_or_default());
                (
                    format!("null\t{}", Value::from(format!("{}; {BASE64_MARK}{encoded}", error.message())))
                        .into_bytes(),
                    None,
                )
            }
            Err(error) => return Err(error.at(format!("{}:{offset}", name()))),
        };
        let is_over = |pending: &Pending| {
            pending.text.len() >= CHUNK_BYTES
                || offset - pending.next > SKIPPED_MAX
                || pending.input.avro.as_ref().map(Arc::as_ptr) != avro.as_ref().map(Arc::as_ptr)
        };
        if self.pending.get(&partition).is_some_and(is_over)
            && let Some(full) = self.pending.remove(&partition)
        {
            self.pending_bytes = self.pending_bytes.saturating_sub(full.text.len());
            full.send(tables, out)?;
        }
        let fresh =
            || Pending { input: Input { avro, ..Input::named(name()) }, first: offset, next: offset, text: Vec::new() };
        let pending = self.pending.entry(partition).or_insert_with(fresh);
        pending.text.extend(std::iter::repeat_n(b'\n', (offset - pending.next) as usize));
        pending.text.extend_from_slice(&line);
        pending.text.push(b'\n');
        pending.next = offset + 1;
        self.pending_bytes += line.len() + 1;
        if self.pending_bytes > PENDING_BYTES_MAX { self.flush(tables, out) } else { Ok(()) }
    }

    fn line(&mut self, message: &BorrowedMessage<'_>) -> Result<Line> {
        match (message.payload(), self.source.op.as_deref()) {
            (Some(_), _) | (None, Some(OP)) => {}
            (None, None) if self.source.format == FormatName::Rows => {
                return Err(Error::input("the message is a tombstone, and `op` is not set")
                    .hint(format!("to have tombstones delete their keys, set `op = \"{OP}\"`")));
            }
            (None, _) => {}
        }
        let key = match message.key().map(|key| (key, self.registry.decode(key, header(message, "__key_schema_id")))) {
            // A key that is a binary integer also starts with a zero.
            Some((key, Err(error))) if error.kind() == ErrorKind::Input => {
                Some(Decoded { json: key.into(), schema: None })
            }
            other => other.map(|(_, decoded)| decoded).transpose()?,
        };
        let key_json = key.as_ref().map(|key| &*key.json);
        let object = key_json.filter(|key| is_object(key) && serde_json::from_slice::<IgnoredAny>(key).is_ok());
        let Decoded { json, schema } = match message.payload() {
            Some(value) => self.registry.decode(value, header(message, "__value_schema_id"))?,
            // Whether it is a delete, or only follows one, is for the feed to say.
            None if self.source.op.as_deref() != Some(OP) => Decoded { json: b"null"[..].into(), schema: None },
            None => Decoded {
                json: object.unwrap_or(b"{}").into(),
                schema: key.as_ref().and_then(|key| key.schema.clone()),
            },
        };
        let json = json.trim_ascii();
        if !is_object(json) && json != b"null" {
            return Err(
                Error::input("the message is not a JSON object").hint("send one object, or one Avro record, in each")
            );
        }
        let mut line = Vec::with_capacity(json.len() + 64);
        append_on_one_line(&mut line, object.map_or(b"null", <[u8]>::trim_ascii));
        line.push(b'\t');
        let mut rest = json;
        if let Some(fields) = json.strip_prefix(b"{").filter(|_| !self.metadata.is_empty()) {
            let added: Map<_, _> =
                self.metadata.iter().map(|(name, read)| (name.to_string(), read(message, key_json))).collect();
            serde_json::to_writer(&mut line, &added)?;
            line.pop();
            line.extend((fields.trim_ascii() != b"}").then_some(b','));
            rest = fields;
        }
        append_on_one_line(&mut line, rest);
        Ok((line, schema))
    }
}

impl Pending {
    fn send(self, tables: &Arc<[usize]>, out: &Out) -> Result<()> {
        out.send(self.input, self.first as u64, Body::Json(self.text.into()), tables)
    }
}

fn header<'m>(message: &'m BorrowedMessage<'_>, name: &str) -> Option<&'m [u8]> {
    message.headers()?.iter().filter(|header| header.key == name).last()?.value
}

fn is_object(json: &[u8]) -> bool {
    json.trim_ascii_start().starts_with(b"{")
}

/// A carriage return is white space between tokens, and is as wrong inside a string as what it replaces.
fn append_on_one_line(line: &mut Vec<u8>, json: &[u8]) {
    let start = line.len();
    line.extend_from_slice(json);
    memchr::memchr2_iter(b'\n', b'\t', json).for_each(|place| line[start + place] = b'\r');
}
