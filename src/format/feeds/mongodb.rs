//! `mongodb`: change stream events in extended JSON. Debezium's MongoDB events use its documents too.

use std::sync::Arc;

use super::order::Order;
use super::{Envelopes, Fields, Format, not_an_event, null_position, renamed, unknown_operation, write_nested};
use crate::change::Op;
use crate::change::number::Number;
use crate::change::position::Step;
use crate::change::time::{self, Unit};
use crate::config::FormatName;
use crate::format::collector::{Collector, Event};
use crate::format::decode::Record;
use crate::format::json::{Json, Type};
use crate::format::typing::{Cell, Kind};
use crate::{Error, Result};

pub const FORMAT: Format = Format {
    envelopes: Some(|source| Box::new(Mongo { order: Order::of(source), key: key() })),
    signs: &[&["operationType", "clusterTime"]],
    ..Format::named(FormatName::Mongodb)
};

/// Events that change no document.
const NOTICES: [&str; 8] = [
    "invalidate",
    "create",
    "modify",
    "createIndexes",
    "dropIndexes",
    "shardCollection",
    "reshardCollection",
    "refineCollectionShardKey",
];

struct Mongo {
    order: Order,
    key: Arc<[String]>,
}

pub fn key() -> Arc<[String]> {
    Arc::new(["_id".to_owned()])
}

impl Envelopes for Mongo {
    fn read(&mut self, Record { value, .. }: Record<'_>, out: &mut Collector<'_>) -> Result<()> {
        let word = self.order.op(value, value.get("operationType")).ok_or_else(|| missing("operationType"))?.raw();
        let name = |paths: [&str; 2]| paths.map(|path| value.at(path).map(Json::text).unwrap_or_default());
        let own = name(["ns.db", "ns.coll"]);
        match word {
            _ if NOTICES.contains(&word) => {}
            "rename" => {
                let new = name(["to.db", "to.coll"]);
                let what = format!("the collection `{}` was renamed to `{}`", own.join("."), new.join("."));
                for name in [&own, &new].into_iter().filter(|[_, collection]| !collection.is_empty()) {
                    out.for_table(name.iter().map(AsRef::as_ref), |_, _| Err(renamed(&what)));
                }
            }
            // Each collection has a `drop` of its own too, unless the stream was filtered.
            "dropDatabase" => {
                out.tables_in(&own[0]).iter().for_each(|name| self.push(value, "drop", [name.as_str()], out))
            }
            _ => self.push(value, word, own.iter().map(AsRef::as_ref), out),
        }
        Ok(())
    }
}

fn missing(field: &str) -> Error {
    not_an_event("a MongoDB change event", field)
}

impl Mongo {
    fn push<'n>(
        &mut self,
        value: Json<'_>,
        word: &str,
        name: impl IntoIterator<Item = &'n str>,
        out: &mut Collector<'_>,
    ) {
        out.for_table(name, |out, table| {
            let op = if word == "drop" { Some(Op::Truncate) } else { Op::parse(word) };
            let op = op.ok_or_else(|| unknown_operation(Some(word)))?;
            let (whole, delta) = (value.get("fullDocument"), value.get("updateDescription"));
            let mut row = match (op, whole, delta) {
                (Op::Truncate, ..) => Fields::new(),
                (Op::Delete, ..) | (Op::Update, None, Some(_)) => {
                    document(value.get("documentKey").ok_or_else(|| missing("documentKey"))?)?
                }
                _ => document(whole.ok_or_else(|| missing("fullDocument"))?)?,
            };
            // A shard key may be a path into a document.
            row.retain(|(name, _)| whole.is_some() || !name.contains('.'));
            let setting =
                "watch with `fullDocument: \"required\"`; \"updateLookup\" gives null once the document is deleted";
            let sparse = match delta.filter(|_| op == Op::Update) {
                Some(delta) => {
                    patch(&mut row, delta, delta.get("updatedFields"), whole.is_none().then_some(setting), |name| {
                        out.is_key(table, name)
                    })?
                }
                None => false,
            };
            let cluster = value.get("clusterTime").map(|time| time.get("$timestamp").unwrap_or(time));
            let part = |names: [&str; 2]| names.iter().find_map(|name| cluster?.get(name)?.integer());
            let (seconds, counter) = (part(["t", "T"]), part(["i", "I"]));
            let wall = value.get("wallTime").map(|wall| wall.get("$date").unwrap_or(wall));
            let time = self.order.time(value, wall.map(|wall| wall.get("$numberLong").unwrap_or(wall)), out)?;
            let time = time.or(seconds.map(|seconds| Unit::Seconds.instant(seconds).micros));
            let position = self.order.position(value, op, |position| {
                let (seconds, counter) = seconds.zip(counter).ok_or_else(|| null_position("clusterTime"))?;
                position.integer(seconds).integer(counter);
                // A transaction's events share a time. In the resume token, their number follows it.
                if let Some(number) = value.get("txnNumber").and_then(|_| value.at("_id._data")?.raw().get(18..38)) {
                    position.runs(number);
                }
                Ok(Some(Step::in_turn(op)))
            })?;
            out.push(
                table,
                Event { position, time, sparse, key: Some(&self.key), is_document: true, ..Event::new(op) },
                &row[..],
                None,
            )
        });
    }
}

pub fn document(document: Json<'_>) -> Result<Fields<'_>> {
    if !document.is_object() {
        return Err(Error::input("the document is not a JSON object"));
    }
    document.fields().map(|(name, value)| Ok((name, cell(value)?))).collect()
}

/// Applies an update's top-level changes, which are exact where a looked-up document may be later, and says whether
/// `row` then holds only those. `setting` is given if `row` is not the whole document, and says how to get one.
pub fn patch<'a>(
    row: &mut Fields<'a>,
    delta: Json<'a>,
    updated: Option<Json<'a>>,
    setting: Option<&str>,
    is_key: impl Fn(&str) -> bool,
) -> Result<bool> {
    let list = |name| delta.get(name).into_iter().flat_map(Json::elements);
    let updated = updated.into_iter().flat_map(Json::fields).map(|(name, value)| (name, Some(value)));
    let (mut reaches_inside, mut changed) = (list("truncatedArrays").next().is_some(), Fields::new());
    for (name, value) in updated.chain(list("removedFields").map(|name| (name.text(), None))) {
        if name.contains('.') {
            reaches_inside = true;
        } else {
            changed.push((name, value.map_or(Ok(Cell::NULL), cell)?));
        }
    }
    if let Some(setting) = setting.filter(|_| reaches_inside) {
        return Err(
            Error::input("the update changes a part of a nested value, and lacks the full document").hint(setting)
        );
    }
    let value_of = |name: &str| row.iter().find(|(own, _)| own == name).and_then(|(_, cell)| cell.value());
    let is_later =
        setting.is_none() && !reaches_inside && changed.iter().any(|(name, cell)| value_of(name) != cell.value());
    if is_later {
        // Its other fields may be of later updates too, which have events of their own.
        row.retain(|(name, _)| name == "_id" || is_key(name));
    }
    // Of two fields with one name, the later counts.
    row.append(&mut changed);
    Ok(setting.is_some() || is_later)
}

/// A value without the wrappers of extended JSON. Those with no plain form stay as they are.
pub fn cell(value: Json<'_>) -> Result<Cell<'_>> {
    let Some((tag, inner)) = value.fields().next().filter(|(tag, _)| tag.starts_with('$')) else {
        return if value.raw().contains("\"$") && value.kind() != Type::String {
            write_nested(value, cell)
        } else {
            Ok(Cell::of_json(value))
        };
    };
    Ok(match &*tag {
        "$oid" => Cell { kind: Kind::ObjectId, text: inner.text() },
        "$uuid" | "$symbol" => Cell::of_json(inner),
        "$binary" => Cell { kind: Kind::Bytes, text: inner.get("base64").unwrap_or(inner).text() },
        "$numberInt" | "$numberLong" | "$numberDouble" | "$numberDecimal" => {
            let is_number =
                Number::parse(inner.raw()).is_some() || matches!(inner.raw(), "NaN" | "Infinity" | "-Infinity");
            Cell { kind: if is_number { Kind::Number } else { Kind::Text }, text: inner.text() }
        }
        "$date" => {
            let millis =
                inner.get("$numberLong").unwrap_or(inner).integer().and_then(|millis| Unit::Millis.exact(millis));
            let instant = millis.or_else(|| time::parse_known(inner.raw(), time::UTC));
            // Inference reads bare text as a time, and a string as text.
            instant.map_or(Cell::of_json(value), |instant| Cell {
                kind: Kind::Bare,
                text: time::display(instant.micros).into(),
            })
        }
        _ => Cell::of_json(value),
    })
}
