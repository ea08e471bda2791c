//! Trying quarantined records again, each at most once for each table.
//!
//! A retry takes every row up to an id. Those that are still bad come back under new ids, and then
//! each raw table commits its events together with that id. Deleting the old rows is only tidying,
//! so a crash at any point neither loses a record nor appends one twice.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::rows::{self, Row};
use crate::config::{FormatName, SourceConfig};
use crate::format::excerpt::excerpts;
use crate::ingest::{Ingest, Sink, pump::Readers};
use crate::lake::{Lake, Layer, Table};
use crate::source::{self, Batching, Body, Chunk, Input, Listing, Properties, Reader, Reading, bookmark};
use crate::{Error, ErrorKind, Result};

const PROPERTY: &str = "silt.retried";

/// A raw table's bookmark in the rejected table.
#[derive(Clone, Default, Deserialize, Serialize)]
struct Retried {
    table: String,
    id: i64,
}

fn last_retried(raw: &Table, rejected: &Table) -> Result<i64> {
    raw.property::<Retried>(PROPERTY).map(|retried| if retried.table == rejected.id() { retried.id } else { 0 })
}

impl Ingest<'_> {
    /// Reads the quarantined records that this run's tables lack.
    pub fn read_rejected(&mut self) -> Result<()> {
        let rejected = self.lake.open(Layer::Rejected, &self.source.name)?;
        let going = self.intakes.iter().enumerate().filter_map(|(place, intake)| Some((place, intake.sink()?)));
        let marked = |(place, sink): (usize, &Sink<'_>)| {
            Ok((place, sink.table.name.clone(), last_retried(sink.raw(), &rejected)?))
        };
        let tables = going.map(marked).collect::<Result<Vec<_>>>()?;
        let (mut waiting, mut last_id) = (Vec::new(), 0);
        rows::for_each(&rejected, |row| {
            last_id = last_id.max(row.id);
            let lacking = tables.iter().filter(|(_, name, retried)| row.id > *retried && row.tables.contains(name));
            let (places, tables): (Vec<usize>, _) = lacking.map(|(place, name, _)| (*place, name.clone())).unzip();
            if !places.is_empty() {
                let mut row = row;
                row.tables = tables;
                waiting.push((row, places));
            }
        })?;
        waiting.sort_by_key(|(row, _)| row.id);
        if !waiting.is_empty() && self.source.format == FormatName::Wal2json && self.source.position != Some(Vec::new())
        {
            return Err(Error::input(
                "a `wal2json` record takes its position from its transaction, so cannot be read alone",
            )
            .hint(
                "put a mended copy of the whole transaction in the input, then run `silt ingest --dismiss-rejected`",
            ));
        }

        let stored = waiting.iter().map(|(row, _)| row.record.restore(&row.input)).collect::<Result<Vec<_>>>()?;
        let lacking = waiting.iter().zip(&stored).filter(|(_, stored)| stored.is_none());
        let mut originals = self.originals(lacking.map(|((row, _), _)| row))?;
        let (mut chunks, moved) = (Vec::new(), waiting.iter().flat_map(|(_, places)| places).copied().collect());
        self.quarantine.is_retry = true;
        for ((row, places), stored) in waiting.into_iter().zip(stored) {
            match stored.or_else(|| originals.remove(&(row.input.clone(), row.line))) {
                Some((input, body)) => {
                    let input = Arc::new(input);
                    self.quarantine.retrying.push_back(row.places);
                    chunks.push(Chunk { input, first_line: row.line, body, tables: places.into(), size: 1 });
                }
                None => self.quarantine.rows.push(row),
            }
        }
        if let Some(Row { input, line, .. }) = self.quarantine.rows.first() {
            self.summary.notes.push(format!(
                "{} records, such as {input}:{line}, were stored without their text, and their input cannot be read again",
                self.quarantine.rows.len()
            ));
        }
        let retried = Retried { table: rejected.id().to_owned(), id: last_id };
        let readers: Vec<_> =
            (0..self.intakes.len()).map(|table| Readers { tables: vec![table], has_search: false }).collect();
        self.pump(&mut Stored { chunks: chunks.into_iter(), retried, moved }, self.changes_feed(), &readers)
    }

    /// The records that were stored without their text, from the files that they came in.
    fn originals<'r>(&self, rows: impl Iterator<Item = &'r Row>) -> Result<BTreeMap<(String, u64), (Input, Body)>> {
        let mut wanted: BTreeMap<&str, BTreeSet<u64>> = BTreeMap::new();
        for row in rows {
            wanted.entry(&row.input).or_default().insert(row.line);
        }
        let mut found = BTreeMap::new();
        let Some(path) = self.source.path.as_ref().filter(|_| !wanted.is_empty()) else { return Ok(found) };
        let listing = match Listing::of(path, self.config) {
            Err(error) if error.kind() == ErrorKind::Input => return Ok(found),
            listing => listing?,
        };
        let unread = self.lake.no_table();
        for (input, lines) in wanted {
            // An input's name starts where its run was started, so only its end can be relied on.
            let named = listing.files.iter().filter(|file| std::path::Path::new(input).ends_with(&file.path));
            let Some(file) = named.max_by_key(|file| file.path.len()) else { continue };
            let place = listing.store.locate(&file.path);
            let path =
                if listing.store.is_remote() { place } else { std::path::absolute(place)?.display().to_string() };
            let reading =
                Reading { source: SourceConfig { path: Some(path), ..self.source.clone() }, ..self.reading()? };
            let Some(mut reader) = source::open(self.config, reading, &[Some(&unread)], &Batching::default())? else {
                continue;
            };
            while let Some(chunk) = reader.next_chunk()? {
                for (line, excerpt) in excerpts(&chunk, &lines)? {
                    let named = Input {
                        path: file.path.clone(),
                        avro: chunk.input.avro.clone(),
                        metadata: chunk.input.metadata.clone(),
                        ..Input::named(input)
                    };
                    found.insert((input.to_owned(), line), (named, excerpt.body));
                }
            }
        }
        Ok(found)
    }
}

struct Stored {
    chunks: std::vec::IntoIter<Chunk>,
    retried: Retried,
    /// The tables that had a record waiting.
    moved: BTreeSet<usize>,
}

impl Reader for Stored {
    fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        Ok(self.chunks.next())
    }

    fn size(&self) -> u64 {
        self.chunks.len() as u64
    }

    fn bookmark(&mut self, table: usize) -> Result<Properties> {
        self.moved.get(&table).into_iter().map(|_| bookmark::property(PROPERTY, &self.retried)).collect()
    }
}

/// Deletes the rows that retries have dealt with.
pub fn settle(lake: &Lake, source: &str, tables: &[&str]) -> Result<()> {
    let rejected = lake.open(Layer::Rejected, source)?;
    let marked = |table: &&str| Ok(((*table).to_owned(), last_retried(&lake.open(Layer::Raw, table)?, &rejected)?));
    let retried = tables.iter().map(marked).collect::<Result<BTreeMap<_, _>>>()?;
    let mut draft = rejected.draft()?;
    let settled = |row: &mut Row| row.tables.retain(|table| retried.get(table).is_none_or(|&id| row.id > id));
    if rows::edit(&mut draft, settled)? { draft.commit("DELETE").map(drop) } else { Ok(()) }
}
