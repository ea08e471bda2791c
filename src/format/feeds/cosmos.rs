//! `cosmos`: the Azure Cosmos DB change feed, with all versions and deletes or with the latest version.

use std::borrow::Cow;

use super::order::Order;
use super::{Envelopes, Fields, Format, KeyNames, not_an_event, null_position, unknown_operation};
use crate::Result;
use crate::change::Op;
use crate::change::position::Step;
use crate::config::FormatName;
use crate::format::collector::{Collector, Event};
use crate::format::decode::Record;
use crate::format::json::Json;
use crate::format::typing::Cell;

pub const FORMAT: Format = Format {
    envelopes: Some(|source| Box::new(Cosmos { order: Order::of(source), key: KeyNames::default() })),
    signs: &[&["metadata.operationType", "metadata.lsn"], &["_rid", "_lsn"], &["_rid", "Documents"]],
    blind_spots: &[blind_spot!("Cosmos DB's latest-version feed sends no deletes")],
    ..Format::named(FormatName::Cosmos)
};

/// The service's own properties, some of which change with every write.
const SYSTEM: [&str; 6] = ["_rid", "_self", "_etag", "_attachments", "_ts", "_lsn"];

struct Cosmos {
    order: Order,
    key: KeyNames,
}

impl Envelopes for Cosmos {
    fn read(&mut self, Record { value, .. }: Record<'_>, out: &mut Collector<'_>) -> Result<()> {
        match value.get("Documents").filter(|_| !value.has("id")) {
            Some(page) => page.elements().try_for_each(|item| self.read_one(item, out)),
            None => self.read_one(value, out),
        }
    }
}

impl Cosmos {
    fn read_one(&mut self, record: Json<'_>, out: &mut Collector<'_>) -> Result<()> {
        let missing = |field| not_an_event("a Cosmos DB change", field);
        let latest_only = record.has("_lsn");
        let metadata = if latest_only { record } else { record.get("metadata").ok_or_else(|| missing("metadata"))? };
        let word = self.order.op(record, metadata.get("operationType").filter(|_| !latest_only)).map(Json::raw);
        let op = word.map_or(latest_only.then_some(Op::Update), Op::parse).ok_or_else(|| unknown_operation(word))?;
        let image = match op {
            _ if latest_only => Some(record),
            Op::Delete => record.get("previous"),
            _ => Some(record.get("current").ok_or_else(|| missing("current"))?),
        };
        let mut row = Fields::new();
        let identity = metadata.get("partitionKey").into_iter().flat_map(Json::fields);
        let identity = metadata.get("id").map(|id| ("id".into(), id)).into_iter().chain(identity);
        for (name, value) in identity.filter(|_| op == Op::Delete).chain(image.into_iter().flat_map(Json::fields)) {
            row.extend((!SYSTEM.contains(&&*name)).then(|| (name, Cell::of_json(value))));
        }
        let [lsn, time] = if latest_only { ["_lsn", "_ts"] } else { ["lsn", "crts"] };
        let time = self.order.time(record, metadata.get(time), out)?;
        let position = self.order.position(record, op, |position| {
            position.value(metadata.get(lsn).ok_or_else(|| null_position(lsn))?.raw());
            Ok(Some(Step::in_turn(op)))
        })?;
        // An `id` is unique only within its partition, whose key only a delete names.
        let names = || metadata.get("partitionKey").into_iter().flat_map(Json::fields).map(|(name, _)| name);
        let is_named = !latest_only && names().next().is_some() && names().all(|name| !name.contains(['/', '.']));
        let parts = || std::iter::once(Cow::from("id")).chain(names().filter(|name| name != "id"));
        let key = if is_named { self.key.of(parts) } else { None };
        let event = Event { position, time, key, is_document: true, ..Event::new(op) };
        out.for_table(None, |out, table| out.push(table, event, &row[..], None));
        Ok(())
    }
}
