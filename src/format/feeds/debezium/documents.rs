//! The rows of Debezium's MongoDB events, which are strings of extended JSON.

use super::super::{Fields, mongodb};
use super::{Parts, keyless_delete};
use crate::change::Op;
use crate::format::collector::{Collector, Event, Selected};
use crate::format::json::{Json, Tape, Type};
use crate::{Error, Result};

const SETTING: &str = "set the connector's `capture.mode` to \"change_streams_update_full\"";

pub fn push(
    parts: &Parts<'_, '_>,
    event: Event<'_>,
    tapes: &mut [Tape; 2],
    table: Selected,
    out: &mut Collector<'_>,
) -> Result<()> {
    let op = event.op;
    let [first, second] = tapes;
    let image = if op == Op::Delete { parts.envelope.before } else { parts.envelope.after };
    let id = parts.key.and_then(|key| key.get("id"));
    let delta = parts.json.get("updateDescription").filter(|_| op == Op::Update);
    let text = image.or(id).map(Json::text).unwrap_or_default();
    let mut row = match (image, id) {
        _ if op == Op::Truncate => Fields::new(),
        (Some(_), _) => mongodb::document(parse(first, &text)?)?,
        (None, _) if op != Op::Delete && delta.is_none() => {
            return Err(Error::input("the event has no `after` document").hint(SETTING));
        }
        (None, Some(id)) if id.kind() == Type::String => vec![("_id".into(), mongodb::cell(parse(first, &text)?)?)],
        (None, _) if op == Op::Delete => return Err(keyless_delete().hint("dump the topic with its keys")),
        (None, _) => return Err(Error::input("the update has neither a document nor a message key").hint(SETTING)),
    };
    let updated = delta.and_then(|delta| delta.get("updatedFields")).map(Json::text);
    let mut sparse = false;
    if let Some(delta) = delta {
        let updated = updated.as_ref().map(|text| parse(second, text)).transpose()?;
        let setting = image.is_none().then_some(SETTING);
        sparse = mongodb::patch(&mut row, delta, updated, setting, |name| out.is_key(table, name))?;
    }
    out.push(table, Event { sparse, key: Some(&mongodb::key()), ..event }, &row[..], None)
}

fn parse<'a>(tape: &'a mut Tape, text: &'a str) -> Result<Json<'a>> {
    tape.parse(text).map_err(|fault| Error::input(format!("a document is not valid JSON: {}", fault.reason)))
}
