//! `debezium`: change envelopes and flattened records, bare or with their schema, as values or in Kafka dumps.

mod channels;
mod documents;
mod place;
mod schema_change;

use std::sync::Arc;

use indexmap::IndexMap;
use xxhash_rust::xxh3::xxh3_64;

use self::channels::Channels;
use self::place::{Placed, Source};
use super::order::Order;
use super::{Envelopes, Format, KeyNames, connect, not_an_event, null_position, unknown_operation};
use crate::change::Op;
use crate::change::position::Step;
use crate::change::time::Unit;
use crate::config::FormatName;
use crate::format::collector::{Collector, Event, Selected};
use crate::format::decode::{Record, key_row};
use crate::format::frame::Row;
use crate::format::json::{Json, Tape};
use crate::format::placeholder::is_placeholder;
use crate::format::typing::{Cell, Declared, Kind};
use crate::format::{Deletes, Guids, Images, Mark};
use crate::{Error, Result};

pub const FORMAT: Format = Format {
    envelopes: Some(|source| Box::new(Debezium { order: Order::of(source), ..Debezium::default() })),
    log_based: true,
    connect_decimals: true,
    signs: &[&["op", "source", "after"], &["op", "source", "before"], &["__op"], &["__deleted"]],
    sends_every_column: true,
    blind_spots: &[blind_spot!(
        "Debezium sends no truncate unless `skipped.operations=none`, and none at all in flattened records"
    )],
    ..Format::named(FormatName::Debezium)
};

/// A router that joins several tables in one topic adds this field to their keys.
const ADDED_TO_KEY: &str = "__dbz__physicalTableIdentifier";

#[derive(Default)]
struct Debezium {
    order: Order,
    schemas: Schemas,
    of_file: Option<Arc<Declared>>,
    /// Whether the file has a schema, as Avro does.
    has_schema: bool,
    key: KeyNames,
    channels: Channels,
    /// For MongoDB's documents, which come as strings.
    tapes: [Tape; 2],
}

/// The types and GUIDs of a row, by its schema's text, since every record repeats that.
#[derive(Default)]
struct Schemas(IndexMap<String, (Option<Arc<Declared>>, Guids), foldhash::fast::RandomState>);

impl Schemas {
    fn of(&mut self, schema: Json<'_>, is_flat: bool) -> &(Option<Arc<Declared>>, Guids) {
        let place = self.0.get_index_of(schema.raw()).unwrap_or_else(|| {
            let row = connect::row(schema, is_flat);
            self.0.insert_full(schema.raw().to_owned(), (row.map(Arc::new), connect::guids(schema))).0
        });
        &self.0[place]
    }
}

fields!(Envelope { before, after, source, op, ts_ms, transaction, schema, payload });

impl Envelopes for Debezium {
    fn read(&mut self, record: Record<'_>, out: &mut Collector<'_>) -> Result<()> {
        let (value, envelope) = (record.value, Envelope::of(Some(record.value)));
        let is_wrapper = || value.fields().all(|(name, _)| matches!(&*name, "schema" | "payload"));
        match envelope.payload.filter(|_| envelope.op.is_none() && is_wrapper()) {
            Some(payload) => self.read_envelope(payload, &Envelope::of(Some(payload)), envelope.schema, record, out),
            None => self.read_envelope(value, &envelope, None, record, out),
        }
    }

    fn read_tombstone(&mut self, record: Record<'_>, out: &mut Collector<'_>) -> Result<()> {
        self.channels.read_tombstone(record, self.of_file.as_ref(), out)
    }

    fn finish(&mut self, out: &mut Collector<'_>) -> Result<()> {
        self.channels.release(self.of_file.as_ref(), out)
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
        record: Record<'_>,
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
        // Unless the transform rewrites a delete, and then marks every record, it sends only a tombstone.
        let sends_deletes = !is_flat || op == Some("d") || json.has("__deleted");
        self.channels.see(
            if sends_deletes { Deletes::Records } else { Deletes::Tombstones },
            self.of_file.as_ref(),
            out,
        )?;
        let parts = Parts {
            json,
            envelope,
            source: &source,
            op,
            schema,
            key: record.key.and_then(key_row),
            topic: record.topic,
            is_flat,
        };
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
            Some(_) => self.order.time(json, None, out)?,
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
        let is_change = matches!(op, Op::Insert | Op::Update | Op::Delete);
        if is_change && placed.mark == Mark::None && (placed.is_shared || placed.row.is_some()) {
            placed.mark = Mark::SharesPosition(images(parts, op, placed.row));
        }
        let (declared, guids) = match parts.schema {
            Some(schema) => {
                let (declared, guids) = self.schemas.of(schema, is_flat);
                (declared.as_ref(), guids)
            }
            None => (self.of_file.as_ref(), &Guids::Unknown),
        };
        let channel = self.channels.of(parts.topic, if source.is_sql_server() { &Guids::Anywhere } else { guids });
        let writer = source.writer().filter(|_| op != Op::Read && placed.is_in_binlog);
        let event = Event {
            position,
            time,
            lsn: placed.lsn,
            writer: writer.as_deref(),
            mark: placed.mark,
            channel: Some(channel),
            is_document: source.collection.is_some(),
            ..Event::new(op)
        };
        if source.collection.is_some() && !is_flat {
            return documents::push(parts, event, &mut self.tapes, table, out);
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
        // MongoDB's message key calls `_id` `id`.
        let is_document = is_flat
            && key.is_some_and(|key| key.has("id"))
            && json.has("_id")
            && (source.collection.is_some() || !json.has("id"));
        let names = || key.into_iter().flat_map(Json::fields).map(|(name, _)| name).filter(|name| name != ADDED_TO_KEY);
        let key = self.key.of(|| names().map(|name| if is_document { "_id".into() } else { name }));
        let event = Event { is_document: event.is_document || is_document, ..event };
        let old = envelope.before.filter(|_| !is_flat).map(|before| Image { row: Some(before), is_flat });
        out.push(table, Event { key, declared, ..event }, &Image { row, is_flat }, old.as_ref())
    }
}

struct Parts<'p, 'a> {
    json: Json<'a>,
    envelope: &'p Envelope<'a>,
    source: &'p Source<'a>,
    op: Option<&'a str>,
    schema: Option<Json<'a>>,
    key: Option<Json<'a>>,
    topic: Option<&'a str>,
    /// It went through `ExtractNewRecordState`.
    is_flat: bool,
}

/// Digests of an event's rows, by which ingest knows it again.
fn images(parts: &Parts<'_, '_>, op: Op, row: Option<u32>) -> Images {
    let digest = |image: Option<Json<'_>>| image.map_or(0, |image| (xxh3_64(image.raw().as_bytes()) as u32).max(1));
    if parts.is_flat {
        // Its own fields, such as `__ts_ms`, can differ in a redelivery.
        let fields = parts.json.fields().filter(|(name, _)| !name.starts_with("__"));
        let own = fields.fold(1_u32, |sum, (_, value)| sum.rotate_left(5) ^ digest(Some(value))).max(1);
        return if op == Op::Delete {
            Images { row, before: own, after: 0 }
        } else {
            Images { row, before: 0, after: own }
        };
    }
    let after = parts.envelope.after.or_else(|| parts.json.get("updateDescription"));
    Images { row, before: digest(parts.envelope.before), after: digest(after) }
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

/// Heartbeats and transaction markers carry no row. Anything else is not ours to drop.
fn check_notice(json: Json<'_>) -> Result<()> {
    let heartbeat = json.has("ts_ms") && json.fields().all(|(name, _)| name.starts_with("ts_"));
    let marker = json.has("status") && json.has("event_count");
    match heartbeat || marker {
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
            let (kind, text) = if is_placeholder(&text) { (Kind::Unsent, "") } else { (kind, &*text) };
            field(&name, Cell { kind, text: text.into() });
        }
    }
}
