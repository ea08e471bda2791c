//! The files that a run adds to raw, out of sight until it commits.

use arrow::datatypes::SchemaRef;
use rayon::prelude::*;

use crate::Result;
use crate::change::time::Tz;
use crate::config::SourceConfig;
use crate::ingest::columns::Columns;
use crate::ingest::erased::Erased;
use crate::ingest::piece::{Batching, Piece};
use crate::lake::{Draft, Table, Writer};
use crate::raw::RawState;
use crate::raw::timeline::Placements;

pub struct Staging {
    /// No other run can commit as this version, so no two batches share a number.
    pub batch_id: i64,
    pub last_arrival: i64,
    /// Those that were written, but for the ones that only end a copy.
    pub events: u64,
    /// What the draft's events were written under.
    pub columns: Columns,
    pub placements: Placements,
    /// Some of them were written under an earlier placement.
    pub must_place_again: bool,
    layout: Option<(SchemaRef, Erased)>,
    writer: Option<Writer>,
    zone: Tz,
    /// The time of every event of the run that has none.
    pub now_micros: i64,
}

impl Staging {
    pub fn new(raw: &Table, columns: Columns, state: &RawState, source: &SourceConfig) -> Result<Self> {
        Ok(Self {
            batch_id: raw.next_version() as i64 + 1,
            last_arrival: state.last_arrival,
            events: 0,
            columns,
            placements: state.sources.placements(&source.epochs)?,
            must_place_again: false,
            layout: None,
            writer: None,
            zone: source.zone(),
            now_micros: raw.lake().now_micros(),
        })
    }

    pub fn has_schema(&self, schema: &SchemaRef) -> bool {
        self.layout.as_ref().is_some_and(|(own, _)| own == schema)
    }

    /// The open file must have been closed.
    pub fn set_layout(&mut self, file_schema: SchemaRef, erased: Erased) {
        self.layout = Some((file_schema, erased));
    }

    pub fn write(&mut self, draft: &mut Draft, mut pieces: Vec<Piece>) -> Result<()> {
        pieces.retain(|piece| piece.changes.len() > 0);
        let Some((schema, erased)) = self.layout.as_ref().filter(|_| !pieces.is_empty()) else { return Ok(()) };
        let mut first_arrivals = Vec::new();
        for Piece { changes, .. } in &pieces {
            first_arrivals.push(self.last_arrival + 1);
            self.last_arrival += changes.len() as i64;
            self.events +=
                if changes.frame.columns.is_empty() && changes.frame.lines == [0] { 0 } else { changes.len() as u64 };
        }
        let Self { columns, placements, zone, batch_id, now_micros, .. } = &*self;
        let batching = Batching { columns, placements, zone: *zone, batch_id: *batch_id, now_micros: *now_micros };
        let to_batch = |(piece, first_arrival): (Piece, i64)| {
            erased.drop_from(piece.to_batch(first_arrival, &batching).map_err(|error| error.at(&piece.input.name))?)
        };
        let batches = pieces.into_par_iter().zip(first_arrivals).map(to_batch).collect::<Result<Vec<_>>>()?;
        let writer = self.writer.get_or_insert_with(|| draft.writer(schema.clone()));
        batches.iter().try_for_each(|batch| writer.write(batch))
    }

    pub fn close(&mut self, draft: &mut Draft) -> Result<()> {
        self.writer.take().map_or(Ok(()), |mut writer| writer.finish().map(|files| draft.add(files)))
    }

    pub fn buffered_bytes(&self) -> usize {
        self.writer.as_ref().map_or(0, Writer::buffered_bytes)
    }
}
