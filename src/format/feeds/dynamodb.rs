//! `dynamodb`: records of DynamoDB Streams and Kinesis, and full and incremental exports.

use std::borrow::Cow;

use super::order::Order;
use super::{Envelopes, Fields, Format, KeyNames, not_an_event, null_position, unknown_operation, write_nested};
use crate::change::Op;
use crate::change::number::Number;
use crate::change::position::{Phase, Step};
use crate::format::collector::{Collector, Event};
use crate::format::decode::Record;
use crate::format::json::Json;
use crate::format::typing::{Cell, Kind};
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
    ..Format::named("dynamodb")
};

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
            let row: Fields<'_> = row.fields().map(|(name, value)| Ok((name, cell(value)?))).collect::<Result<_>>()?;
            let written = record.at("Metadata.WriteTimestampMicros").map(|micros| micros.get("N").unwrap_or(micros));
            let time = self.order.time(record, change.get("ApproximateCreationDateTime").or(written))?;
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
            out.push(table, Event { position, time, key, is_document: true, ..Event::new(op) }, &row[..], None)
        });
        Ok(())
    }
}

/// A value without its type tag.
fn cell(tagged: Json<'_>) -> Result<Cell<'_>> {
    let untagged = || Error::input("an attribute has no valid type tag").hint("write items as DynamoDB JSON");
    let (tag, value) = tagged.fields().next().ok_or_else(untagged)?;
    match &*tag {
        "S" | "BOOL" | "SS" | "BS" => Ok(Cell::of_json(value)),
        "B" => Ok(Cell { kind: Kind::Bytes, text: value.text() }),
        "N" => number(value).ok_or_else(untagged),
        "NULL" => Ok(Cell::NULL),
        "NS" => write_nested(value, |element| number(element).ok_or_else(untagged)),
        "L" | "M" => write_nested(value, cell),
        _ => Err(untagged()),
    }
}

fn number(value: Json<'_>) -> Option<Cell<'_>> {
    Number::parse(value.raw()).map(|_| Cell { kind: Kind::Number, text: value.raw().into() })
}
