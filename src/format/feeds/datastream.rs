//! `datastream`: the JSON and Avro events that Google Datastream writes to a bucket.

use std::sync::Arc;

use super::order::Order;
use super::{Envelopes, Format, KeyNames, not_an_event, null_position, unknown_operation};
use crate::Result;
use crate::change::Op;
use crate::change::position::{Phase, Position, Step};
use crate::config::FormatName;
use crate::format::collector::{Collector, Event};
use crate::format::decode::Record;
use crate::format::json::{Json, Type};
use crate::format::typing::Declared;
use crate::format::{Mark, Stamp};

pub const FORMAT: Format = Format {
    envelopes: Some(|source| Box::new(Datastream { order: Order::of(source), ..Datastream::default() })),
    signs: &[&["source_metadata", "read_method"]],
    sends_every_column: true,
    blind_spots: &[blind_spot!("Datastream sends no event for a truncate")],
    ..Format::named(FormatName::Datastream)
};

#[derive(Default)]
struct Datastream {
    order: Order,
    declared: Option<Arc<Declared>>,
    key: KeyNames,
}

fields!(Envelope { read_method, source_timestamp, sort_keys, source_metadata, payload });
fields!(Metadata { database, schema, table, primary_keys, change_type, is_deleted });

impl Envelopes for Datastream {
    fn read(&mut self, Record { value, .. }: Record<'_>, out: &mut Collector<'_>) -> Result<()> {
        let envelope = Envelope::of(Some(value));
        let missing = |field| not_an_event("a Datastream event", field);
        let source = envelope.source_metadata.ok_or_else(|| missing("source_metadata"))?;
        let metadata = Metadata::of(Some(source));
        let names =
            [metadata.database, metadata.schema, metadata.table].map(|name| name.map(Json::text).unwrap_or_default());
        out.for_table(names.iter().map(AsRef::as_ref), |out, table| {
            let row = envelope.payload.filter(|row| row.is_object()).ok_or_else(|| missing("payload"))?;
            let op = match self.order.op(value, metadata.change_type).map(Json::raw) {
                _ if metadata.is_deleted.is_some_and(|deleted| deleted.raw() == "true") => Op::Delete,
                _ if envelope.read_method.is_some_and(|method| method.raw().contains("backfill")) => Op::Read,
                Some("UPDATE-DELETE") => Op::Delete,
                Some("UPDATE-INSERT") | None => Op::Update,
                Some(word) => Op::parse(word).ok_or_else(|| unknown_operation(Some(word)))?,
            };
            let mark = match op == Op::Read && self.order.config.position.is_none() {
                true => Mark::unnumbered_snapshot_row(Stamp::Clock),
                false => Mark::None,
            };
            let time = self.order.time(value, envelope.source_timestamp, out)?;
            let position = self.order.position(value, op, |position| place(&envelope, source, op, time, position))?;
            let key = self.key.of(|| metadata.primary_keys.into_iter().flat_map(Json::elements).map(Json::text));
            out.push(
                table,
                Event { position, time, mark, key, declared: self.declared.as_ref(), ..Event::new(op) },
                &row,
                None,
            )
        });
        Ok(())
    }

    fn declare(&mut self, fields: &Declared) {
        self.declared = fields.row("payload");
    }
}

fn place(
    envelope: &Envelope<'_>,
    source: Json<'_>,
    op: Op,
    time: Option<i64>,
    position: &mut Position,
) -> Result<Option<Step>> {
    // A backfill row has the time when it was read, and may lack a change that committed just before.
    if op == Op::Read {
        position.begin(Phase::FirstSnapshot);
    }
    let mut add = |field: Json<'_>| match field.kind() {
        Type::String => drop(position.runs(field.raw().trim())),
        _ => drop(position.value(field.raw())),
    };
    match envelope.sort_keys.filter(|keys| keys.elements().next().is_some()) {
        Some(keys) => keys.elements().for_each(&mut add),
        // Old streams have no sort keys, but they do have the fields that those are made of.
        None => {
            position.integer(time.ok_or_else(|| null_position("sort_keys"))? / 1000);
            for field in
                ["log_file", "log_position", "lsn", "scn", "rs_id", "ssn"].iter().filter_map(|name| source.get(name))
            {
                position.runs(field.raw().trim());
            }
        }
    }
    Ok(Some(Step::removals_first(op)))
}
