//! What a chunk's records show of their topics, and the tombstones that wait to learn it.

use std::sync::Arc;

use super::Schemas;
use crate::Result;
use crate::change::Op;
use crate::format::collector::{Collector, Event};
use crate::format::decode::{Record, key_row};
use crate::format::json::{Json, Tape};
use crate::format::typing::Declared;
use crate::format::{Channel, Deletes, Guids};

#[derive(Default)]
pub struct Channels {
    /// As the latest record has shown. The transform that decides it is the connector's, and so that of every topic.
    deletes: Deletes,
    /// The line, key and topic of each tombstone that came before any record.
    waiting: Vec<(u64, String, Option<String>)>,
    /// A table's events stay in one run for as long as they share one of these.
    known: Vec<Arc<Channel>>,
    key_schemas: Schemas,
}

impl Channels {
    pub fn of(&mut self, topic: Option<&str>, guids: &Guids) -> &Arc<Channel> {
        let (deletes, topic) = (self.deletes, topic.filter(|_| self.deletes != Deletes::Records));
        let is_same =
            |known: &Arc<Channel>| (known.deletes, known.topic.as_deref(), &known.guids) == (deletes, topic, guids);
        let place = self.known.iter().position(is_same).unwrap_or_else(|| {
            self.known.push(Arc::new(Channel { topic: topic.map(str::to_owned), deletes, guids: guids.clone() }));
            self.known.len() - 1
        });
        &self.known[place]
    }

    /// Takes note of how a record's topic sends deletes. `types` are those of the file.
    #[inline]
    pub fn see(&mut self, deletes: Deletes, types: Option<&Arc<Declared>>, out: &mut Collector<'_>) -> Result<()> {
        self.deletes = deletes;
        if self.waiting.is_empty() { Ok(()) } else { self.release(types, out) }
    }

    pub fn read_tombstone(
        &mut self,
        record: Record<'_>,
        types: Option<&Arc<Declared>>,
        out: &mut Collector<'_>,
    ) -> Result<()> {
        if self.deletes != Deletes::Unknown {
            return self.push(record.key, record.topic, types, out);
        }
        let mut key = String::new();
        record.key.inspect(|own| own.write(&mut key));
        self.waiting.push((out.line, key, record.topic.map(str::to_owned)));
        Ok(())
    }

    /// Passes on the tombstones that have waited.
    pub fn release(&mut self, types: Option<&Arc<Declared>>, out: &mut Collector<'_>) -> Result<()> {
        let (current, mut tape) = (out.line, Tape::default());
        for (line, key, topic) in std::mem::take(&mut self.waiting) {
            out.line = line;
            self.push(tape.parse(&key).ok(), topic.as_deref(), types, out)?;
        }
        out.line = current;
        Ok(())
    }

    fn push(
        &mut self,
        key: Option<Json<'_>>,
        topic: Option<&str>,
        types: Option<&Arc<Declared>>,
        out: &mut Collector<'_>,
    ) -> Result<()> {
        if self.deletes == Deletes::Records {
            return Ok(());
        }
        let schema = key.filter(|key| key.has("payload")).and_then(|key| key.get("schema"));
        let own_types = schema.and_then(|schema| self.key_schemas.of(schema, true).0.clone());
        let (declared, channel) = (own_types.as_ref().or(types), Some(self.of(topic, &Guids::Unknown)));
        out.push_tombstone(Event { declared, channel, ..Event::new(Op::Delete) }, key.and_then(key_row))
    }
}
