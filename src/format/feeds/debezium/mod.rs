//! `debezium`: change envelopes and flattened records, bare or with their schema, as values or in Kafka dumps.

mod documents;
mod place;
mod schema_change;

use std::collections::HashMap;
use std::sync::Arc;

use self::place::{Placed, Source};
use super::order::Order;
use super::{Envelopes, Format, KeyNames, connect, mongodb, not_an_event, null_position, unknown_operation};
use crate::change::Op;
use crate::change::position::Step;
use crate::change::time::Unit;
use crate::format::Mark;
use crate::format::collector::{Collector, Event, Selected};
use crate::format::decode::Record;
use crate::format::frame::Row;
use crate::format::json::{Json, Tape};
use crate::format::typing::{Cell, Declared, Kind};
use crate::{Error, Result};

pub const FORMAT: Format = Format {
    envelopes: Some(|source| Box::new(Debezium { order: Order::of(source), ..Debezium::default() })),
    log_based: true,
    connect_decimals: true,
    signs: &[&["op", "source", "after"], &["op", "source", "before"], &["__op"], &["__deleted"]],
    sends_every_column: true,
    ..Format::named("debezium")
};

/// What stands for a value that was not sent: as text, as bytes in base64 and hex, and in each kind of array and map.
const UNAVAILABLE: [&str; 9] = [
    "__debezium_unavailable_value",
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    "5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",
    r#"["__debezium_unavailable_value"]"#,
    r#"["X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="]"#,
    r#"["5f5f646562657a69756d5f756e617661696c61626c655f76616c7565"]"#,
    r#"["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]"#,
    "[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101]",
    r#"{"__debezium_unavailable_value":"__debezium_unavailable_value"}"#,
];

#[derive(Default)]
struct Debezium {
    order: Order,
    /// By the schema's text, since every record repeats it.
    schemas: HashMap<String, Option<Arc<Declared>>, foldhash::fast::RandomState>,
    of_file: Option<Arc<Declared>>,
    /// Whether the file has a schema, as Avro does.
    has_schema: bool,
    key: KeyNames,
    /// For MongoDB's documents, which come as strings.
    tapes: [Tape; 2],
}

fields!(Envelope { before, after, source, op, ts_ms, transaction, schema, payload });

impl Envelopes for Debezium {
    fn read(&mut self, Record { key, value }: Record<'_>, out: &mut Collector<'_>) -> Result<()> {
        let envelope = Envelope::of(Some(value));
        let key = key.map(|key| key.get("payload").filter(|_| key.has("schema")).unwrap_or(key));
        let key = key.filter(|key| key.is_object());
        let is_wrapper =
            || value.has("payload") && value.fields().all(|(name, _)| matches!(&*name, "schema" | "payload"));
        match envelope.payload {
            _ if envelope.op.is_some() || !is_wrapper() => self.read_envelope(value, &envelope, None, key, out),
            Some(payload) => self.read_envelope(payload, &Envelope::of(Some(payload)), envelope.schema, key, out),
            // A tombstone only follows a delete.
            None => Ok(()),
        }
    }

    fn declare(&mut self, fields: &Declared) {
        self.has_schema = !fields.is_empty();
        let is_flat = fields.contains_key("__op") || fields.contains_key("__deleted");
        self.of_file = if is_flat { Some(Arc::new(fields.clone())) } else { fields.row("after") };
    }
}

impl Debezium {
    fn read_envelope(
        &mut self,
        json: Json<'_>,
        envelope: &Envelope<'_>,
        schema: Option<Json<'_>>,
        key: Option<Json<'_>>,
        out: &mut Collector<'_>,
    ) -> Result<()> {
        let is_envelope = envelope.op.is_some() && envelope.source.is_some_and(Json::is_object);
        let is_flat = !is_envelope && (json.has("__op") || json.has("__deleted"));
        let op = self.order.op(json, if is_flat { json.get("__op") } else { envelope.op }).map(Json::raw);
        let op = match is_flat.then(|| json.get("__deleted").map(Json::raw)) {
            Some(Some("true")) => Some("d"),
            Some(_) => op.or(Some("u")),
            None if op.is_none() && schema_change::is_one(json) => {
                schema_change::read(json, schema.is_some() || self.has_schema, &mut self.order, out);
                return Ok(());
            }
            None if op.is_none() && envelope.before.or(envelope.after).is_none() => return check_notice(json),
            None => op,
        };
        if op == Some("m") {
            return Ok(());
        }
        let source = if is_flat { flattened_source(json) } else { Source::of(envelope.source) };
        let table = source.table.or(source.collection);
        let names = [source.db, source.schema, table]
            .map(|name| name.filter(|_| table.is_some()).map(Json::text).unwrap_or_default());
        let parts = Parts { json, envelope, source: &source, op, schema, key, is_flat };
        out.for_table(names.iter().map(AsRef::as_ref), |out, table| self.read_event(&parts, table, out));
        Ok(())
    }

    fn read_event(&mut self, parts: &Parts<'_, '_>, table: Selected, out: &mut Collector<'_>) -> Result<()> {
        let &Parts { json, envelope, source, key, is_flat, .. } = parts;
        let op = match parts.op.and_then(Op::parse).ok_or_else(|| unknown_operation(parts.op))? {
            // Old MySQL snapshots call their rows inserts.
            Op::Insert if source.snapshot_mark() != Mark::None => Op::Read,
            op => op,
        };
        let time = match self.order.config.time {
            Some(_) => self.order.time(json, None)?,
            None => own_time(source, if is_flat { json.get("__ts_ms") } else { envelope.ts_ms }),
        };
        let mut placed = Placed::default();
        let position = self.order.position(json, op, |position| {
            placed = source.place(op, envelope.transaction.filter(|_| !is_flat), position)?;
            match placed.is_adrift {
                true if is_flat => {
                    placed.mark = Mark::None;
                    Ok(None)
                }
                true if op != Op::Read => Err(null_position("source.lsn")),
                _ if placed.is_shared => Ok(Some(Step::in_turn(op))),
                _ => Ok(Some(Step::removals_first(op))),
            }
        })?;
        let writer = source.writer().filter(|_| op != Op::Read && placed.is_in_binlog);
        let event = Event {
            position,
            time,
            lsn: placed.lsn,
            writer: writer.as_deref(),
            mark: placed.mark,
            is_document: source.collection.is_some(),
            ..Event::new(op)
        };
        if source.collection.is_some() && !is_flat {
            let key = mongodb::key();
            return documents::with_row(parts, op, &mut self.tapes, |row, sparse| {
                out.push(table, Event { sparse, key: Some(&key), ..event }, &row[..], None)
            });
        }
        let row = match op {
            Op::Truncate => None,
            _ if is_flat => Some(json),
            Op::Delete => Some(envelope.before.or(key).or(envelope.after).ok_or_else(keyless_delete)?),
            _ => Some(envelope.after.ok_or_else(|| Error::input("the event has no `after` row"))?),
        };
        if row.is_some_and(|row| !row.is_object()) {
            return Err(Error::input("the event's row is not a JSON object"));
        }
        if row.is_some_and(is_avro_union) {
            return Err(Error::input("the event is Avro printed as JSON, which wraps its values and garbles decimals")
                .hint("read the topic itself with `url` and `schema_registry`, or save it as Avro files"));
        }
        let declared = match parts.schema {
            Some(schema) => match self.schemas.get(schema.raw()) {
                Some(declared) => declared.clone(),
                None => {
                    let row = connect::row(schema, is_flat);
                    self.schemas.entry(schema.raw().to_owned()).or_insert(row.map(Arc::new)).clone()
                }
            },
            None => self.of_file.clone(),
        };
        let key = self.key.of(|| key.into_iter().flat_map(Json::fields).map(|(name, _)| name));
        let old = envelope.before.filter(|_| !is_flat).map(|before| Image { row: Some(before), is_flat });
        out.push(table, Event { key, declared: declared.as_ref(), ..event }, &Image { row, is_flat }, old.as_ref())
    }
}

struct Parts<'p, 'a> {
    json: Json<'a>,
    envelope: &'p Envelope<'a>,
    source: &'p Source<'a>,
    op: Option<&'a str>,
    schema: Option<Json<'a>>,
    key: Option<Json<'a>>,
    /// It went through `ExtractNewRecordState`.
    is_flat: bool,
}

/// `add.fields` writes `lsn` as `__lsn` and `source.lsn` as `__source_lsn`. `__ts_ms` is the connector's clock.
fn flattened_source(record: Json<'_>) -> Source<'_> {
    let mut source = Source::default();
    for (name, value) in record.fields() {
        let bare = || name.strip_prefix("__").filter(|name| !name.starts_with("ts_"));
        name.strip_prefix("__source_").or_else(bare).into_iter().for_each(|name| source.set(name, value));
    }
    source
}

/// Tombstones, heartbeats and transaction markers carry no row. Anything else is not ours to drop.
fn check_notice(json: Json<'_>) -> Result<()> {
    let heartbeat = json.has("ts_ms") && json.fields().all(|(name, _)| name.starts_with("ts_"));
    let marker = json.has("status") && json.has("event_count");
    match json.some().is_none() || heartbeat || marker {
        true => Ok(()),
        false => Err(not_an_event("a Debezium event", "op")
            .hint("for flat rows, set `format = \"rows\"`; a message key goes on its value's line, before a tab")),
    }
}

/// Avro's JSON puts a row under the name of its type, as in `{"shop.orders.Value": {...}}`.
fn is_avro_union(row: Json<'_>) -> bool {
    let mut fields = row.fields();
    fields.next().is_some_and(|(name, inner)| inner.is_object() && name.rsplit('.').next() == Some("Value"))
        && fields.next().is_none()
}

fn keyless_delete() -> Error {
    Error::input("the delete has neither a `before` row nor a message key")
        .hint("dump the topic with its keys, or give the source table a REPLICA IDENTITY")
}

/// Old snapshots have a source time of zero, and then the connector's clock is the best there is.
fn own_time(source: &Source<'_>, connector_ms: Option<Json<'_>>) -> Option<i64> {
    let count =
        |json: Option<Json<'_>>, unit: Unit| Some(unit.instant(json?.integer().filter(|&count| count != 0)?).micros);
    count(source.ts_us, Unit::Micros)
        .or_else(|| count(source.ts_ms, Unit::Millis))
        .or_else(|| count(connector_ms, Unit::Millis))
}

/// A `before` or `after` row, with the placeholders for unsent values seen for what they are.
struct Image<'a> {
    row: Option<Json<'a>>,
    is_flat: bool,
}

impl Row for Image<'_> {
    #[inline]
    fn for_each(&self, mut field: impl FnMut(&str, Cell<'_>)) {
        let Some(row) = self.row else { return };
        for (name, value) in row.fields() {
            if self.is_flat && name.starts_with("__") {
                continue;
            }
            let Cell { kind, text } = Cell::of_json(value);
            // Eight bytes rule nearly every value out, with no branch that depends on what it starts with.
            let start = text.as_bytes().first_chunk::<8>();
            let is_unsent = UNAVAILABLE.iter().any(|known| known.as_bytes().first_chunk() == start && **known == *text);
            let (kind, text) = if is_unsent { (Kind::Unsent, "") } else { (kind, &*text) };
            field(&name, Cell { kind, text: text.into() });
        }
    }
}
