//! `debezium`: change envelopes, bare or with their schema, as values or in Kafka dumps.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};

use super::{Envelopes, Format, connect, null_position, unknown_operation};
use crate::change::Op;
use crate::change::position::{Phase, Position, Step};
use crate::change::time;
use crate::config::SourceConfig;
use crate::format::Mark;
use crate::format::collector::{Collector, Event, Selected};
use crate::format::decode::Record;
use crate::format::frame::Row;
use crate::format::json::{Json, Tape, Type};
use crate::format::typing::{Cell, Declared, Kind, Reading};
use crate::{Error, Result};

pub const FORMAT: Format = Format {
    envelopes: Some(|source| Box::new(Debezium { config: source.clone(), ..Debezium::default() })),
    log_based: true,
    connect_decimals: true,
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
    config: SourceConfig,
    position: Position,
    /// By the schema's text, since every record repeats it.
    schemas: HashMap<String, Option<Arc<Declared>>, foldhash::fast::RandomState>,
    of_file: Option<Arc<Declared>>,
    key: Option<Arc<[String]>>,
    /// For the key and value that `kcat` wraps in strings.
    inner: (Tape, Tape),
}

/// Declares a struct of JSON fields that are all found in one pass over an object.
macro_rules! fields {
    ($name:ident { $($field:ident),* }) => {
        #[derive(Default)]
        struct $name<'a> {
            $($field: Option<Json<'a>>),*
        }

        impl<'a> $name<'a> {
            fn of(object: Option<Json<'a>>) -> Self {
                let mut found = Self::default();
                for (name, value) in object.into_iter().flat_map(Json::fields) {
                    match &*name {
                        $(stringify!($field) => found.$field = value.some(),)*
                        _ => {}
                    }
                }
                found
            }
        }
    };
}

fields!(Envelope { before, after, source, op, ts_ms, schema, payload, topic, key });
fields!(Source { db, schema, table, ts_ms, ts_us, snapshot, lsn, sequence, file, pos, row });

impl Envelopes for Debezium {
    fn read(&mut self, record: Record<'_>, out: &mut Collector<'_>) -> Result<()> {
        let envelope = Envelope::of(Some(record.value));
        match (envelope.op, envelope.payload) {
            (None, Some(payload)) if envelope.topic.is_some() => self.read_kcat(envelope.key, payload, out),
            (None, Some(payload)) => {
                self.read_envelope(payload, &Envelope::of(Some(payload)), envelope.schema, record.key, out)
            }
            // A tombstone, in any of its wrappings, only follows a delete.
            (None, None) if record.value.some().is_none() || record.value.has("payload") => Ok(()),
            _ => self.read_envelope(record.value, &envelope, None, record.key, out),
        }
    }

    fn declare(&mut self, schema: &Schema) {
        if let Ok(DataType::Struct(columns)) = schema.field_with_name("after").map(|field| field.data_type()) {
            self.of_file = Some(Arc::new(
                columns.iter().map(|column| (column.name().clone(), Reading::of_arrow(column.data_type()))).collect(),
            ));
        }
    }
}

impl Debezium {
    fn read_kcat(&mut self, key: Option<Json<'_>>, payload: Json<'_>, out: &mut Collector<'_>) -> Result<()> {
        let (mut keys, mut values) = std::mem::take(&mut self.inner);
        let (key, payload) = (key.map(Json::text).unwrap_or_default(), payload.text());
        let value = values
            .parse(&payload)
            .map_err(|fault| Error::input(format!("the payload is not valid JSON: {}", fault.reason)));
        let read = value.and_then(|value| self.read(Record { key: keys.parse(&key).ok(), value }, out));
        self.inner = (keys, values);
        read
    }

    fn read_envelope(
        &mut self,
        json: Json<'_>,
        envelope: &Envelope<'_>,
        schema: Option<Json<'_>>,
        key: Option<Json<'_>>,
        out: &mut Collector<'_>,
    ) -> Result<()> {
        let op = self.config.op.as_ref().map_or(envelope.op, |path| json.at(path));
        if op.is_none() && envelope.before.or(envelope.after).is_none() {
            return check_notice(json);
        }
        if op.is_some_and(|op| op.raw() == "m") {
            return Ok(());
        }
        let source = Source::of(envelope.source);
        let names = [source.db, source.schema, source.table]
            .map(|name| name.filter(|_| source.table.is_some()).map(Json::text).unwrap_or_default());
        if let Some(table) = out.select(names.iter().map(Cow::as_ref)) {
            let parts = Parts {
                json,
                envelope,
                source: &source,
                op,
                schema,
                key: key.map(|key| key.get("payload").filter(|_| key.has("schema")).unwrap_or(key)),
            };
            self.read_event(&parts, table, out).unwrap_or_else(|error| out.reject(Some(table), error));
        }
        Ok(())
    }

    fn read_event(&mut self, parts: &Parts<'_, '_>, table: Selected, out: &mut Collector<'_>) -> Result<()> {
        let Parts { envelope, source, .. } = parts;
        let op =
            parts.op.and_then(|op| Op::parse(op.raw())).ok_or_else(|| unknown_operation(parts.op.map(Json::raw)))?;
        let key = parts.key.filter(|key| key.is_object());
        let row = match op {
            Op::Truncate => None,
            Op::Delete => Some(envelope.before.or(key).or(envelope.after).ok_or_else(keyless_delete)?),
            _ => Some(envelope.after.ok_or_else(|| Error::input("the event has no `after` row"))?),
        };
        if row.is_some_and(|row| !row.is_object()) {
            return Err(Error::input("the event's row is not a JSON object"));
        }
        if let Some(key) = key.filter(|key| {
            !self
                .key
                .as_ref()
                .is_some_and(|known| key.fields().map(|(name, _)| name).eq(known.iter().map(String::as_str)))
        }) {
            self.key = Some(key.fields().map(|(name, _)| name.into_owned()).collect());
        }
        let declared = match parts.schema {
            Some(schema) if !self.schemas.contains_key(schema.raw()) => self
                .schemas
                .entry(schema.raw().to_owned())
                .or_insert(connect::row_of_envelope(schema).map(Arc::new))
                .as_ref(),
            Some(schema) => self.schemas[schema.raw()].as_ref(),
            None => self.of_file.as_ref(),
        };
        let event =
            Event { time: time_of(parts, &self.config)?, key: key.and(self.key.as_ref()), declared, ..Event::new(op) };
        let event = match &self.config.position {
            Some(paths) => Event { position: configured_position(parts.json, paths, op, &mut self.position)?, ..event },
            None => place(event, source, &mut self.position)?,
        };
        out.push(table, event, &Image(row), envelope.before.map(|before| Image(Some(before))).as_ref())
    }
}

struct Parts<'p, 'a> {
    json: Json<'a>,
    envelope: &'p Envelope<'a>,
    source: &'p Source<'a>,
    op: Option<Json<'a>>,
    schema: Option<Json<'a>>,
    key: Option<Json<'a>>,
}

/// Heartbeats, transaction markers and schema changes carry no row. Anything else is not ours to drop.
fn check_notice(json: Json<'_>) -> Result<()> {
    let heartbeat = json.has("ts_ms") && json.fields().all(|(name, _)| name.starts_with("ts_"));
    match heartbeat || json.has("ddl") || json.has("tableChanges") || (json.has("status") && json.has("event_count")) {
        true => Ok(()),
        false => Err(Error::input("the record is not a Debezium event: it has no `op`")
            .hint("for flat rows, set `format = \"rows\"`")),
    }
}

fn keyless_delete() -> Error {
    Error::input("the delete has neither a `before` row nor a message key")
        .hint("dump the topic with its keys, or give the source table a REPLICA IDENTITY")
}

fn time_of(parts: &Parts<'_, '_>, config: &SourceConfig) -> Result<Option<i64>> {
    if let Some(path) = &config.time {
        let read = |json: Json<'_>| {
            time::parse_change_time(&json.text(), config.zone())
                .ok_or_else(|| Error::input(format!("`{path}` is not a time")))
        };
        return parts.json.at(path).map(read).transpose();
    }
    // Old snapshots have a source time of zero, and then the connector's clock is the best there is.
    let count = |json: Option<Json<'_>>, unit: time::Unit| {
        Some(unit.instant(json?.integer().filter(|&count| count != 0)?).micros)
    };
    let (source, millis) = (parts.source, time::Unit::Millis);
    Ok(count(source.ts_us, time::Unit::Micros)
        .or_else(|| count(source.ts_ms, millis))
        .or_else(|| count(parts.envelope.ts_ms, millis)))
}

fn step_of(op: Op) -> Step {
    match op {
        Op::Read => Step::Snapshot,
        Op::Delete => Step::Removal,
        _ => Step::Change,
    }
}

fn configured_position<'p>(
    json: Json<'_>,
    paths: &[String],
    op: Op,
    position: &'p mut Position,
) -> Result<Option<&'p str>> {
    position.begin(Phase::Stream);
    for path in paths {
        position.value(&json.at(path).ok_or_else(|| null_position(path))?.text());
    }
    // Other fields need not tell a key's events apart, so ties are left to the order of ingest.
    Ok((!paths.is_empty()).then(|| position.finish(if op == Op::Read { Step::Snapshot } else { Step::Change })))
}

/// Gives an event the position that its connector's own order implies.
fn place<'a>(event: Event<'a>, source: &Source<'_>, position: &'a mut Position) -> Result<Event<'a>> {
    let mut mark = match source.snapshot.map(Json::raw) {
        None | Some("false" | "incremental") => Mark::None,
        Some("last" | "last_in_data_collection") => Mark::LastSnapshotRow,
        Some(_) => Mark::SnapshotRow,
    };
    // Old MySQL snapshots call their rows inserts.
    let op = if mark != Mark::None && event.op == Op::Insert { Op::Read } else { event.op };
    if op != Op::Read {
        mark = Mark::None;
    }
    let (in_snapshot, mut lsn) = (mark != Mark::None, None);
    position.begin(if in_snapshot { Phase::FirstSnapshot } else { Phase::Stream });
    match (source.pos, source.sequence.map(|sequence| sequence_of(sequence.raw())), source.lsn) {
        (Some(offset), ..) => {
            let file = source.file.map_or("", Json::raw).rsplit('.').next().unwrap_or_default();
            position
                .runs(file)
                .value(offset.raw())
                .integer(source.row.and_then(Json::integer).filter(|_| !in_snapshot).unwrap_or(0));
        }
        // Delivery is in commit order, which `lsn` alone does not follow: the last commit before it comes first.
        (_, Some((last_commit, at_emission)), own) if !in_snapshot => {
            lsn = own.and_then(Json::integer).filter(|_| op != Op::Read);
            let own = own.and_then(Json::integer).or(at_emission).ok_or_else(|| null_position("source.lsn"))?;
            position.integer(last_commit.unwrap_or(own)).integer(own);
            mark = if last_commit.is_none() { Mark::FollowsSnapshot } else { mark };
        }
        (.., Some(own)) => {
            position.value(own.raw());
        }
        _ if op == Op::Read => {
            position.begin(Phase::FirstSnapshot);
        }
        _ => return Err(null_position("source.lsn")),
    }
    Ok(Event { op, position: Some(position.finish(step_of(op))), lsn, mark, ..event })
}

/// The two numbers of `["900","870"]`, however its quotes are escaped.
fn sequence_of(text: &str) -> (Option<i64>, Option<i64>) {
    let number = |part: &str| part.trim_matches(|c: char| !c.is_ascii_digit()).parse().ok();
    text.split_once(',').map_or((None, number(text)), |(first, second)| (number(first), number(second)))
}

/// A `before` or `after` row, with the placeholders for unsent values seen for what they are.
struct Image<'a>(Option<Json<'a>>);

impl Row for Image<'_> {
    #[inline]
    fn for_each(&self, mut field: impl FnMut(&str, Cell<'_>)) {
        for (name, value) in self.0.into_iter().flat_map(Json::fields) {
            let cell = Cell::of_json(value);
            let may_be_placeholder = value.kind() != Type::Number
                && matches!(cell.text.as_bytes().first(), Some(b'_' | b'X' | b'5' | b'[' | b'{'));
            let unsent = may_be_placeholder && cell.kind > Kind::Unsent && UNAVAILABLE.contains(&&*cell.text);
            field(&name, if unsent { Cell::UNSENT } else { cell });
        }
    }
}
