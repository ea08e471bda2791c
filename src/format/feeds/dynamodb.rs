//! `dynamodb`: records of DynamoDB Streams and Kinesis, and full and incremental exports.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::order::Order;
use super::{
    Envelopes, Fields, Format, KeyNames, not_an_event, null_position, unknown_operation, write_member, write_nested,
};
use crate::change::Op;
use crate::change::number::Number;
use crate::change::position::{Phase, Step};
use crate::config::FormatName;
use crate::format::collector::{Collector, Event};
use crate::format::decode::Record;
use crate::format::json::Json;
use crate::format::typing::{Cell, Kind};
use crate::format::{DynamoDbFeed, Mark};
use crate::{Error, Result};

pub const FORMAT: Format = Format {
    envelopes: Some(|source| Box::new(Dynamo { order: Order::of(source), key: KeyNames::default() })),
    signs: &[
        &["dynamodb.Keys"],
        &["Records.dynamodb"],
        &["Keys", "Metadata.WriteTimestampMicros"],
        &["Item.*.S"],
        &["Item.*.N"],
        &["Item.*.B"],
    ],
    blind_spots: &[blind_spot!("A full export has no time, so it ranks below every change and deletes nothing")],
    ..Format::named(FormatName::Dynamodb)
};

/// A sign, `0.` and 38 digits. No decimal holds a longer number, so that keeps its exponent.
const PLAIN_NUMBER_BYTES_MAX: usize = 41;

struct Dynamo {
    order: Order,
    key: KeyNames,
}

impl Envelopes for Dynamo {
    fn read(&mut self, Record { value, .. }: Record<'_>, out: &mut Collector<'_>) -> Result<()> {
        match value.get("Records") {
            Some(records) => records.elements().try_for_each(|record| self.read_one(record, out)),
            None => self.read_one(value, out),
        }
    }
}

impl Dynamo {
    fn read_one(&mut self, record: Json<'_>, out: &mut Collector<'_>) -> Result<()> {
        let change = record.get("dynamodb").unwrap_or(record);
        let (keys, item) = (change.get("Keys"), record.get("Item"));
        let identity = keys.or(item).ok_or_else(|| not_an_event("a DynamoDB record", "Keys"))?;
        let in_arn = || record.get("eventSourceARN")?.raw().split('/').nth(1);
        out.for_table(record.get("tableName").map(Json::raw).or_else(in_arn), |out, table| {
            let image = change.get("NewImage").or(item);
            let op = match self.order.op(record, record.get("eventName")).map(Json::raw) {
                Some(word) => Op::parse(word).ok_or_else(|| unknown_operation(Some(word)))?,
                None if item.is_some() => Op::Read,
                None if record.has("dynamodb") => return Err(unknown_operation(None)),
                None => image.map_or(Op::Delete, |_| Op::Update),
            };
            let row = if op == Op::Delete { change.get("OldImage").or(Some(identity)) } else { image };
            let row = row.ok_or_else(|| {
                Error::input("the record has no `NewImage`")
                    .hint("set the stream's view type to NEW_IMAGE or NEW_AND_OLD_IMAGES")
            })?;
            let feed = match (change.has("SequenceNumber"), record.has("dynamodb")) {
                (true, _) => DynamoDbFeed::Streams,
                (false, true) => DynamoDbFeed::Kinesis,
                (false, false) => DynamoDbFeed::IncrementalExport,
            };
            let is_encoded_twice = feed == DynamoDbFeed::Kinesis;
            let row: Fields<'_> =
                row.fields().map(|(name, value)| Ok((name, cell(value, is_encoded_twice)?))).collect::<Result<_>>()?;
            let mark =
                if op == Op::Read || self.order.config.position.is_some() { Mark::None } else { Mark::DynamoDb(feed) };
            let written = record.at("Metadata.WriteTimestampMicros").map(|micros| micros.get("N").unwrap_or(micros));
            let time = self.order.time(record, change.get("ApproximateCreationDateTime").or(written), out)?;
            let position = self.order.position(record, op, |position| {
                match change.get("SequenceNumber") {
                    Some(number) => position.value(number.raw()),
                    None if op == Op::Read => position.begin(Phase::FirstSnapshot),
                    None => position.integer(time.ok_or_else(|| null_position("ApproximateCreationDateTime"))?),
                };
                Ok(Some(Step::in_turn(op)))
            })?;
            // The two parts of a key come in either order.
            let mut names: Vec<Cow<'_, str>> = keys.into_iter().flat_map(Json::fields).map(|(name, _)| name).collect();
            names.sort_unstable();
            let key = self.key.of(|| names.iter().cloned());
            out.push(table, Event { position, time, mark, key, is_document: true, ..Event::new(op) }, &row[..], None)
        });
        Ok(())
    }
}

/// A value without its type tag, in one spelling. Kinesis puts binary values into base64 twice.
fn cell(tagged: Json<'_>, is_encoded_twice: bool) -> Result<Cell<'_>> {
    let (tag, value) = tagged.fields().next().ok_or_else(untagged)?;
    match &*tag {
        "S" | "BOOL" => Ok(Cell::of_json(value)),
        "B" => Ok(binary(value, is_encoded_twice)),
        "N" => number(value),
        "NULL" => Ok(Cell::NULL),
        "SS" => set(value, |element| Ok(Cell::of_json(element))),
        "BS" => set(value, |element| Ok(binary(element, is_encoded_twice))),
        "NS" => set(value, number),
        "L" => write_nested(value, |inner| cell(inner, is_encoded_twice)),
        // A map's entries come in any order too.
        "M" => {
            let members = value.fields().map(|(name, inner)| write_member(Some(&name), cell(inner, is_encoded_twice)?));
            Ok(sorted(members.collect::<Result<_>>()?, ['{', '}']))
        }
        _ => Err(untagged()),
    }
}

fn untagged() -> Error {
    Error::input("an attribute has no valid type tag").hint("write items as DynamoDB JSON")
}

fn set<'a>(elements: Json<'a>, plain: impl Fn(Json<'a>) -> Result<Cell<'a>>) -> Result<Cell<'a>> {
    let members = elements.elements().map(|element| write_member(None, plain(element)?));
    Ok(sorted(members.collect::<Result<_>>()?, ['[', ']']))
}

fn sorted<'a>(mut members: Vec<String>, [open, close]: [char; 2]) -> Cell<'a> {
    // Numbers go by value as far as a double can tell, and all else by its text.
    let value = |member: &String| member.parse::<f64>().unwrap_or(0.0);
    members.sort_by(|a, b| value(a).total_cmp(&value(b)).then_with(|| a.cmp(b)));
    Cell { kind: Kind::Nested, text: format!("{open}{}{close}", members.join(",")).into() }
}

fn binary(value: Json<'_>, is_encoded_twice: bool) -> Cell<'_> {
    let text = value.text();
    // Some tools have already undone one of the two.
    let inner = is_encoded_twice.then(|| BASE64_STANDARD.decode(&*text).ok()).flatten();
    let inner =
        inner.filter(|inner| BASE64_STANDARD.decode(inner).is_ok()).and_then(|inner| String::from_utf8(inner).ok());
    Cell { kind: Kind::Bytes, text: inner.map_or(text, Cow::from) }
}

fn number(value: Json<'_>) -> Result<Cell<'_>> {
    let plain = Number::parse(value.raw()).ok_or_else(untagged)?.canonical();
    let text = if plain.len() <= PLAIN_NUMBER_BYTES_MAX { plain.into() } else { value.raw().into() };
    Ok(Cell { kind: Kind::Number, text })
}
