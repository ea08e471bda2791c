//! From the bytes of a chunk to the records that a feed reads, whatever kind of file they were in.

mod csv;
pub mod excerpt;
mod json;
mod tabular;

use arrow::array::RecordBatch;

pub use self::json::Record;
pub use self::tabular::to_json_lines;
use super::collector::Collector;
use super::feeds::{Envelopes, Format};
use super::frame::FrameBuilder;
use super::{Decoded, Frame, Reject, Route};
use crate::config::SourceConfig;
use crate::source::{Body, Chunk};
use crate::{Error, Result};

/// A bad record becomes a reject. An error means that the whole input cannot be read.
pub fn decode(chunk: &Chunk, format: &Format, source: &SourceConfig, routes: &[Route<'_>]) -> Result<Decoded> {
    let decoder = Decoder { chunk, format, source, routes };
    match &chunk.body {
        Body::Json(text) => decoder.json(text),
        Body::Csv(layout, text) => {
            let (frame, rejects) = csv::read(layout, text, chunk.first_line, source.null.as_deref())?;
            decoder.flat(frame, rejects)
        }
        Body::Parquet(file, group) => decoder.batch(&tabular::read_group(file, *group)?),
        Body::Rows(batch) => decoder.batch(batch),
    }
}

struct Decoder<'a> {
    chunk: &'a Chunk,
    format: &'a Format,
    source: &'a SourceConfig,
    routes: &'a [Route<'a>],
}

impl Decoder<'_> {
    fn json(&self, text: &[u8]) -> Result<Decoded> {
        if let Some(envelopes) = self.format.envelopes {
            return self.envelopes(text, envelopes(self.source));
        }
        let (mut frame, mut rejects) = (FrameBuilder::default(), Vec::new());
        json::for_each_record(text, self.chunk.first_line, |line, record| {
            let pushed = record.and_then(|Record { value, .. }| match value.some() {
                None => Ok(()),
                Some(row) if row.is_object() => frame.push(line, &row),
                Some(_) => Err(Error::input("the record is not a JSON object").hint("write one object for each row")),
            });
            rejects.extend(pushed.err().map(|error| Reject { line, error, table: None }));
        });
        self.flat(frame.finish(|_| None)?, rejects)
    }

    fn envelopes(&self, text: &[u8], mut feed: Box<dyn Envelopes>) -> Result<Decoded> {
        let mut collector = Collector::new(self.routes, &self.chunk.tables);
        json::for_each_record(text, self.chunk.first_line, |line, record| {
            collector.line = line;
            if let Err(error) = record.and_then(|record| feed.read(record, &mut collector)) {
                collector.reject(None, error);
            }
        });
        collector.finish()
    }

    fn batch(&self, batch: &RecordBatch) -> Result<Decoded> {
        match self.format.envelopes.filter(|_| self.format.flat.is_none()) {
            Some(envelopes) => {
                let mut feed = envelopes(self.source);
                feed.declare(batch.schema_ref());
                self.envelopes(&tabular::to_json_lines(batch)?, feed)
            }
            None => self.flat(Frame::of_batch(batch, self.chunk.first_line)?, Vec::new()),
        }
    }

    fn flat(&self, frame: Frame, mut rejects: Vec<Reject>) -> Result<Decoded> {
        let flat = self.format.flat.ok_or_else(|| {
            Error::input(format!("this is CSV, and `{}` events are JSON", self.format.name))
                .hint("for flat rows, set `format = \"rows\"`")
        })?;
        let mut decoded = Decoded::default();
        if frame.len() > 0 {
            let (mut changes, faults) = flat(frame, self.source)?;
            rejects.extend(changes.reject(faults, None)?);
            decoded.changes = self.chunk.tables.iter().map(|&table| (table, changes.clone())).collect();
        }
        Ok(Decoded { rejects, ..decoded })
    }
}
