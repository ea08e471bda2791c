//! From the bytes of a chunk to the records that a feed reads, whatever kind of file they were in.

mod avro;
mod csv;
pub mod excerpt;
mod folders;
mod json;
mod key_changes;
mod select;
mod tabular;

use std::sync::Arc;

use ::parquet::basic::LogicalType;
use arrow::array::RecordBatch;

pub use self::json::{Record, for_each_record, key_row};
pub use self::tabular::to_json_lines;
use super::collector::Collector;
use super::feeds::{Envelopes, Format, connect};
use super::frame::FrameBuilder;
use super::json::Json;
use super::typing::{Declared, Reading};
use super::{Changes, Context, Decoded, Deletes, Frame, Guids, Reject, Route, local, placeholder, recognise};
use crate::change::Op;
use crate::config::{self, FormatName, SourceConfig};
use crate::lake::ParquetFile;
use crate::source::{Body, Chunk, parquet};
use crate::{Error, Result};

/// A bad record becomes a reject. An error means that the whole input cannot be read.
pub fn decode(chunk: &Chunk, format: &Format, source: &SourceConfig, routes: &[Route<'_>]) -> Result<Decoded> {
    Decoder { chunk, format, source, routes, may_stop_early: false }.run()
}

/// The same, but it stops early in JSON whose records have thousands of different fields among them, since each row
/// takes room in every column. The records that are left are moved to another chunk.
pub fn decode_some(
    chunk: &mut Chunk,
    format: &Format,
    source: &SourceConfig,
    routes: &[Route<'_>],
) -> Result<(Decoded, Option<Chunk>)> {
    let may_stop_early = matches!(chunk.body, Body::Json(_));
    let decoded = Decoder { chunk, format, source, routes, may_stop_early }.run()?;
    let (Some((offset, first_line)), Body::Json(text)) = (decoded.rest, &mut chunk.body) else {
        return Ok((decoded, None));
    };
    let (body, input, tables) = (Body::Json(text.split_off(offset)), chunk.input.clone(), chunk.tables.clone());
    Ok((decoded, Some(Chunk { input, first_line, body, tables, size: 0 })))
}

struct Decoder<'a> {
    chunk: &'a Chunk,
    format: &'a Format,
    source: &'a SourceConfig,
    routes: &'a [Route<'a>],
    may_stop_early: bool,
}

impl Decoder<'_> {
    fn run(&self) -> Result<Decoded> {
        let mut decoded = self.decode().map_err(|error| self.with_likeness(error))?;
        if let Some(first) = decoded.rejects.first_mut().filter(|_| decoded.changes.is_empty()) {
            first.error = self.with_likeness(first.error.clone());
        }
        if self.format.connect_decimals {
            decoded.changes.iter_mut().for_each(|(_, changes)| connect::find_variable_decimals(changes));
        }
        Ok(decoded)
    }

    fn decode(&self) -> Result<Decoded> {
        match &self.chunk.body {
            Body::Json(text) => self.json(text),
            Body::Csv(layout, text) => {
                // An `initial` export is read as `rows`, but was written by the source's own tools.
                let declared = self.chunk.input.metadata.as_ref().and_then(|metadata| metadata.null.as_deref());
                let null = self.source.null.as_deref().or(declared).unwrap_or(Format::of(self.source).null);
                let (frame, rejects) = csv::read(layout, text, self.chunk.first_line, null)?;
                self.flat(frame, rejects)
            }
            Body::Parquet(file, group) => {
                let mut decoded = self.batch(&parquet::read_group(file, *group)?)?;
                declare_guids(&mut decoded, file, *group);
                Ok(decoded)
            }
            Body::Rows(batch) => self.batch(batch),
        }
    }

    /// The other format that the input looks like, if it has the signs of one.
    fn likeness(&self) -> Option<FormatName> {
        Some(recognise(self.chunk).name).filter(|name| ![self.format.name, FormatName::Rows].contains(name))
    }

    fn with_likeness(&self, error: Error) -> Error {
        match self.likeness() {
            Some(name) => error.hint(format!("the input looks like `{name}`: set `format = \"{name}\"`")),
            None => error,
        }
    }

    fn json(&self, text: &[u8]) -> Result<Decoded> {
        let declared = self.chunk.input.avro.as_deref().map(avro::fields).unwrap_or_default();
        if let Some(envelopes) = self.format.envelopes {
            return self.envelopes(text, envelopes(self.source), &declared);
        }
        let (mut frame, mut rejects, mut tombstones) = (FrameBuilder::default(), Vec::new(), Tombstones::default());
        let SourceConfig { op, select, position, .. } = self.source;
        let is_upserts = op.is_none() && select.is_none() && position.is_none();
        let has_key = |key: &Json<'_>| is_upserts && self.routes.iter().all(|route| route.has_key_in(*key));
        let rest = json::for_records_while(text, self.chunk.first_line, |line, record| {
            let pushed = record.and_then(|record| match record.value {
                // A whole table that said nothing would delete every row.
                _ if record.is_tombstone() && !self.source.has_whole_files() => {
                    if !self.format.has_tombstones || self.source.tombstones == config::Tombstones::Skip {
                        return Ok(());
                    }
                    let Some(key) = record.key.and_then(key_row).filter(has_key) else {
                        tombstones.stray.get_or_insert(line);
                        return Ok(());
                    };
                    tombstones.deletes.push(line);
                    frame.push(line, &key)
                }
                row if row.is_object() => frame.push(line, &row),
                _ => Err(Error::input("the record is not a JSON object").hint("write one object for each row")),
            });
            rejects.extend(pushed.err().map(|error| Reject { line, error, table: None }));
            !(self.may_stop_early && frame.is_full())
        });
        let mut decoded = self.flat(frame.finish(|name| declared.get(name).cloned())?, rejects)?;
        for (_, changes) in &mut decoded.changes {
            changes.alterations.extend(declared.defaults(&changes.frame));
        }
        tombstones.add_to(&mut decoded, &self.chunk.tables);
        Ok(Decoded { rest, ..decoded })
    }

    fn envelopes(&self, text: &[u8], mut feed: Box<dyn Envelopes>, declared: &Declared) -> Result<Decoded> {
        feed.declare(declared);
        let mut collector = Collector::new(self.routes, &self.chunk.tables);
        // Input from Kafka is named `topic/partition`.
        let topic = self.source.topics.as_ref().and_then(|_| Some(self.chunk.input.name.rsplit_once('/')?.0));
        let rest = json::for_records_while(text, self.chunk.first_line, |line, record| {
            collector.line = line;
            let read = record.and_then(|record| {
                let record = Record { topic: record.topic.or(topic), ..record };
                match record.is_tombstone() {
                    true => feed.read_tombstone(record, &mut collector),
                    false => feed.read(record, &mut collector),
                }
            });
            read.unwrap_or_else(|error| collector.reject(None, error));
            !(self.may_stop_early && collector.is_full)
        });
        feed.finish(&mut collector)?;
        Ok(Decoded { rest, ..collector.finish(&feed.context())? })
    }

    fn batch(&self, batch: &RecordBatch) -> Result<Decoded> {
        match self.format.envelopes.filter(|_| self.format.flat.is_none()) {
            Some(envelopes) => {
                let fields = batch.schema_ref().fields().iter();
                let declared =
                    fields.map(|field| (field.name().clone(), Reading::of_arrow(field.data_type()))).collect();
                self.envelopes(&tabular::to_json_lines(batch)?, envelopes(self.source), &declared)
            }
            None => self.flat(Frame::of_batch(batch, self.chunk.first_line)?, Vec::new()),
        }
    }

    /// Taken for plain upserts, another feed's deletes and old images would become rows.
    fn check_upserts(&self, frame: &Frame) -> Result<()> {
        let SourceConfig { format, op, select, .. } = self.source;
        let is_upserts = *format == FormatName::Rows && op.is_none() && select.is_none();
        let is_merged = self.routes.iter().any(|route| route.key.is_some_and(|key| !key.is_empty()));
        let names = frame.columns.iter().map(|column| column.name.as_str());
        match (is_upserts && is_merged).then(|| recognise::of_columns(names)).flatten() {
            Some(Format { name, .. }) => Err(Error::input(format!(
                "the input looks like `{name}`, and without `op` or `select` its deletes would become rows"
            ))
            .hint("name the column of operations in `op`")),
            None => Ok(()),
        }
    }

    fn flat(&self, mut frame: Frame, mut rejects: Vec<Reject>) -> Result<Decoded> {
        if frame.len() == 0 && !self.source.has_whole_files() && !matches!(self.chunk.body, Body::Rows(_)) {
            return Ok(Decoded { rejects, ..Decoded::default() });
        }
        self.check_upserts(&frame)?;
        folders::add_partitions(&mut frame, &self.chunk.input, self.format, self.source);
        folders::declare_text(&mut frame, &self.chunk.input);
        local::rewrite(&mut frame, self.source, self.routes)?;
        if let Some(query) = &self.source.select {
            frame = select::apply(query, frame, self.source.zone())?;
        }
        if let Some(read) = self.format.log {
            let mut collector = Collector::new(self.routes, &self.chunk.tables);
            read(&frame, self.source, &mut collector)?;
            let mut decoded = collector.finish(&Context::None)?;
            decoded.rejects.extend(rejects);
            return Ok(decoded);
        }
        let flat = self.format.flat.ok_or_else(|| {
            Error::input(format!("this is CSV, and `{}` events are JSON", self.format.name))
                .hint("for flat rows, set `format = \"rows\"`")
        })?;
        let (mut changes, faults) = flat(frame, self.source, &self.chunk.input)?;
        if self.format.passes_placeholders {
            changes.frame.columns.iter_mut().try_for_each(placeholder::mark_unsent)?;
        }
        let origin = changes.origin.clone().unwrap_or_default();
        let tables: Vec<usize> =
            self.chunk.tables.iter().copied().filter(|&table| self.routes[table].takes(&origin, self.routes)).collect();
        let lacks_key = |&table: &usize| {
            let Route { table, key, .. } = self.routes[table];
            key.is_some_and(|key| {
                !key.is_empty() && !changes.frame.columns.iter().any(|column| table.lists(key, &column.name))
            })
        };
        if changes.len() > 0 && !tables.is_empty() && tables.iter().all(lacks_key) && self.likeness().is_some() {
            return Err(Error::input("the records have none of the columns that `key` names"));
        }
        let mut decoded = Decoded::default();
        if !self.routes.iter().any(|route| route.takes(&origin, self.routes)) {
            decoded.unrouted.insert(origin.to_string(), changes.len() as u64);
        }
        rejects.extend(changes.reject(faults, None)?);
        decoded.rejects = match changes.origin {
            Some(_) => tables
                .iter()
                .flat_map(|&table| rejects.iter().map(move |reject| Reject { table: Some(table), ..reject.clone() }))
                .collect(),
            None => rejects,
        };
        let for_table = |table: usize| match self.format.before_prefix.zip(self.routes[table].key) {
            Some((prefix, key)) => Ok((table, key_changes::split(changes.clone(), key, prefix)?)),
            None => Ok((table, changes.clone())),
        };
        decoded.changes = tables.into_iter().map(for_table).collect::<Result<_>>()?;
        Ok(decoded)
    }
}

/// The lines of the tombstones among flat rows.
#[derive(Default)]
struct Tombstones {
    /// Those whose keys were read as rows.
    deletes: Vec<u64>,
    stray: Option<u64>,
}

impl Tombstones {
    fn add_to(&self, decoded: &mut Decoded, tables: &[usize]) {
        for (_, changes) in decoded.changes.iter_mut().filter(|_| !self.deletes.is_empty()) {
            let rows = changes.ops.iter_mut().zip(&changes.frame.lines);
            rows.filter(|(_, line)| self.deletes.binary_search(line).is_ok()).for_each(|(op, _)| *op = Op::Delete);
            Arc::make_mut(&mut changes.channel).deletes = Deletes::Tombstones;
        }
        if let Some(line) = self.stray {
            decoded.changes.extend(tables.iter().map(|&table| (table, Changes::of_stray_tombstone(line))));
        }
    }
}

/// Adds the columns that a Parquet file declares as UUIDs to those that the feed knows of.
fn declare_guids(decoded: &mut Decoded, file: &ParquetFile, group: usize) {
    let leaves = file.group(group).columns().iter().map(|chunk| chunk.column_descr());
    let guids = leaves.filter(|leaf| matches!(leaf.logical_type_ref(), Some(LogicalType::Uuid)));
    let names: Vec<String> = guids.map(|leaf| leaf.name().to_owned()).collect();
    for (_, changes) in &mut decoded.changes {
        if changes.channel.guids == Guids::Unknown && !names.is_empty() {
            Arc::make_mut(&mut changes.channel).guids = Guids::Declared(names.clone());
        }
    }
}
