//! `wal2json`: PostgreSQL's logical decoding plugin, with a transaction (version 1) or a row (version 2) to a record.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;

use super::order::Order;
use super::{Envelopes, Fields, Format, KeyNames, not_an_event, unknown_operation};
use crate::change::Op;
use crate::change::position::{Position, Step};
use crate::change::types::{self, DECIMAL_DIGITS_MAX};
use crate::config::{DecimalText, FormatName};
use crate::format::collector::{Collector, Event};
use crate::format::decode::Record;
use crate::format::json::Json;
use crate::format::typing::{Cell, Declared, Reading};
use crate::format::{Channel, Context, Guids, Mark};
use crate::{Error, Result};

pub const FORMAT: Format = Format {
    envelopes: Some(|source| Box::new(Wal2json { order: Order::of(source), ..Wal2json::default() })),
    log_based: true,
    signs: &[&["change.kind"], &["action", "table", "columns"], &["action", "table", "identity"]],
    sends_every_column: true,
    blind_spots: &[
        blind_spot!("wal2json sends NaN and infinity as null, unless `numeric-data-types-as-string` is on"),
        blind_spot!("Version 1 of wal2json's format sends no truncate"),
    ],
    ..Format::named(FormatName::Wal2json)
};

#[derive(Default)]
struct Wal2json {
    order: Order,
    key: KeyNames,
    /// The last `B` or `C` line of this chunk. Rows before the first belong to an earlier chunk's transaction.
    context: Context,
    tables: HashMap<usize, Types, foldhash::fast::RandomState>,
}

/// One row change, in the terms that both versions share.
struct Change<'a> {
    json: Json<'a>,
    word: &'a str,
    /// Each with its name and its type.
    columns: Vec<(Json<'a>, Option<Json<'a>>, Option<Json<'a>>)>,
    identity: Vec<(Json<'a>, Option<Json<'a>>, Option<Json<'a>>)>,
    key: Vec<Json<'a>>,
    /// The transaction's record and the change's place in it, in version 1.
    within: Option<(Json<'a>, usize)>,
}

fields!(Item { name, value });

impl Envelopes for Wal2json {
    fn read(&mut self, Record { value, .. }: Record<'_>, out: &mut Collector<'_>) -> Result<()> {
        if let Some(changes) = value.get("change") {
            changes
                .elements()
                .enumerate()
                .for_each(|(index, change)| self.push(&Change::first(change, value, index), out));
            return Ok(());
        }
        match value.get("action").ok_or_else(|| not_an_event("wal2json output", "action"))?.raw() {
            "B" => self.context = Context::Transaction(value.get("lsn").map(|lsn| lsn.raw().to_owned())),
            "C" => self.context = Context::Transaction(None),
            word => self.push(&Change::second(value, word), out),
        }
        Ok(())
    }

    fn context(&self) -> Context {
        self.context.clone()
    }
}

impl<'a> Change<'a> {
    fn first(json: Json<'a>, transaction: Json<'a>, index: usize) -> Self {
        let list = |path| json.at(path).into_iter().flat_map(Json::elements);
        let zipped = |names, types, values| {
            let mut types = list(types);
            list(names).zip(list(values)).map(|(name, value)| (name, types.next(), Some(value))).collect()
        };
        Self {
            json,
            word: json.get("kind").map_or("", Json::raw),
            columns: zipped("columnnames", "columntypes", "columnvalues"),
            identity: zipped("oldkeys.keynames", "oldkeys.keytypes", "oldkeys.keyvalues"),
            key: list("pk.pknames").collect(),
            within: Some((transaction, index)),
        }
    }

    fn second(json: Json<'a>, word: &'a str) -> Self {
        let list = |name| json.get(name).into_iter().flat_map(Json::elements);
        let column = |json: Json<'a>| {
            let Item { name, value } = Item::of(Some(json));
            Some((name?, json.get("type"), value))
        };
        let (columns, identity) =
            (list("columns").filter_map(column).collect(), list("identity").filter_map(column).collect());
        Self {
            json,
            word,
            columns,
            identity,
            key: list("pk").filter_map(|part| part.get("name")).collect(),
            within: None,
        }
    }
}

impl Wal2json {
    fn push(&mut self, change: &Change<'_>, out: &mut Collector<'_>) {
        if matches!(change.word, "M" | "message") {
            return;
        }
        let names = ["schema", "table"].map(|name| change.json.get(name).map(Json::text).unwrap_or_default());
        out.for_table(names.iter().map(AsRef::as_ref), |out, table| {
            let op = Op::parse(change.word).ok_or_else(|| unknown_operation(Some(change.word)))?;
            let columns = if op == Op::Delete { &change.identity } else { &change.columns };
            if columns.is_empty() && op != Op::Truncate {
                return Err(Error::input("the change has no columns").hint("give the source table a REPLICA IDENTITY"));
            }
            let types = self.tables.entry(table.id()).or_default();
            types.learn(
                columns.iter().filter_map(|(name, type_name, _)| Some((name.text(), type_name.as_ref()?.raw()))),
            );
            let (record, mut mark) = (change.within.map_or(change.json, |(transaction, _)| transaction), Mark::None);
            let time = self.order.time(record, record.get("timestamp"), out)?;
            let position = self.order.position(record, op, |position| {
                Ok(place(change, &self.context, position, &mut mark)?.then_some(Step::Change))
            })?;
            let key = self.key.of(|| change.key.iter().map(|name| name.text()));
            // An update leaves out the large values that it did not touch.
            let event = Event {
                position,
                time,
                mark,
                key,
                sparse: op == Op::Update,
                declared: Some(&types.declared),
                channel: Some(&types.channel),
                ..Event::new(op)
            };
            let (mut new, old) = (row(columns), row(&change.identity));
            // A full identity has them, and is the only sure place for them where rows swap keys.
            if op == Op::Update && old.len() > new.len() {
                let untouched = old.iter().filter(|(name, _)| new.iter().all(|(own, _)| own != name));
                new.extend(untouched.cloned().collect::<Vec<_>>());
            }
            out.push(table, event, &new[..], Some(&old[..]))
        });
    }
}

fn row<'a>(columns: &[(Json<'a>, Option<Json<'a>>, Option<Json<'a>>)]) -> Fields<'a> {
    columns.iter().map(|(name, _, value)| (name.text(), value.map_or(Cell::NULL, Cell::of_json))).collect()
}

/// Delivery is in commit order, which a row's own LSN does not follow. Says `false` if there are no LSNs.
fn place(change: &Change<'_>, context: &Context, position: &mut Position, mark: &mut Mark) -> Result<bool> {
    if let Some((transaction, index)) = change.within {
        return Ok(transaction.get("nextlsn").map(|lsn| position.runs(lsn.raw()).integer(index as i64)).is_some());
    }
    let Some(own) = change.json.get("lsn") else { return Ok(false) };
    match context {
        Context::Transaction(Some(commit)) => drop(position.runs(commit)),
        Context::Transaction(None) => return Err(Context::no_transaction()),
        _ => *mark = Mark::InOpenTransaction,
    }
    position.runs(own.raw());
    Ok(true)
}

/// The types of a table's columns, as far as its changes have named them.
#[derive(Default)]
struct Types {
    names: HashMap<String, String, foldhash::fast::RandomState>,
    declared: Arc<Declared>,
    channel: Arc<Channel>,
}

impl Types {
    fn learn<'a>(&mut self, columns: impl Iterator<Item = (Cow<'a, str>, &'a str)>) {
        for (column, name) in columns {
            if self.names.get(&*column).is_none_or(|known| known != name) {
                // The collector holds the old types, so this copies them, and it sees that they changed.
                Arc::make_mut(&mut self.declared).insert(column.to_string(), reading(name));
                self.names.insert(column.into_owned(), name.to_owned());
                let guids = self.names.iter().filter(|(_, name)| *name == "uuid").map(|(column, _)| column.clone());
                Arc::make_mut(&mut self.channel).guids = Guids::Declared(guids.collect());
            }
        }
    }
}

fn reading(name: &str) -> Reading {
    let words: Vec<&str> = name.split(['(', ',', ')', ' ']).filter(|word| !word.is_empty()).collect();
    let digits = |text: &str| text.parse().ok().filter(|digits| *digits <= DECIMAL_DIGITS_MAX);
    Reading::Plain(match words[..] {
        _ if name.ends_with("[]") => DataType::Utf8,
        ["boolean" | "bool"] => DataType::Boolean,
        ["smallint" | "int2"] => DataType::Int16,
        ["integer" | "int4"] => DataType::Int32,
        ["bigint" | "int8" | "oid"] => DataType::Int64,
        ["real" | "float4"] => DataType::Float32,
        ["double", "precision"] | ["float8"] => DataType::Float64,
        ["numeric", precision, scale] => {
            let fits =
                digits(precision).zip(digits(scale)).filter(|(precision, scale)| scale <= precision && *precision > 0);
            return fits
                .map_or(Reading::LooseDecimal(None), |(p, s)| Reading::Decimal(p, s, Some(DecimalText::Digits)));
        }
        ["numeric", ..] => return Reading::LooseDecimal(None),
        ["date"] => DataType::Date32,
        ["timestamp", .., "with", "time", "zone"] | ["timestamptz", ..] => types::timestamptz(),
        ["timestamp", ..] => types::timestamp(),
        ["bytea"] => return Reading::Hex,
        _ => DataType::Utf8,
    })
}
