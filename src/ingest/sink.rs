//! One raw table while a run appends to it.

pub(super) mod piece;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{Array, Int64Array, StringArray, StringBuilder};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use rayon::prelude::*;

use self::piece::Piece;
use super::Ingested;
use super::columns::{Columns, lossy};
use super::erased::{self, Erased};
use super::export::Export;
use super::neighbours;
use super::prepare::{Plan, Prepared};
use super::spelling;
use crate::change::columns::{self as ours, field};
use crate::change::position::{Phase, Position, Step};
use crate::change::{Op, types};
use crate::config::{Deletes, NullKeeps, SchemaChanges, SourceConfig, TableConfig};
use crate::error::suggest;
use crate::format::typing::Evidence;
use crate::format::{Changes, Context, Mark, Values};
use crate::lake::{Draft, Table, Writer};
use crate::raw::mask::Masker;
use crate::raw::{ARRIVALS, RawState, Settings, source_fields};
use crate::source::{Input, Reader};
use crate::{Error, Result};

/// Fewer rows than this wait for more, unless memory is short.
const WRITE_FROM_ROWS: usize = 16_384;

pub struct Sink<'a> {
    pub table: &'a TableConfig,
    source: &'a SourceConfig,
    masker: Masker,
    base: Table,
    draft: Draft,
    state: RawState,
    columns: Columns,
    pending: Vec<Piece>,
    writer: Option<Writer>,
    now_micros: i64,
    events: u64,
    columns_seen: BTreeSet<String>,
    bookmark_moved: bool,
    export: Option<Export>,
}

impl<'a> Sink<'a> {
    pub fn open(table: &'a TableConfig, source: &'a SourceConfig, raw: Table) -> Result<Self> {
        let (mut state, settings) = (RawState::of(&raw)?, Settings::of_raw(table, source)?);
        if state.last_arrival > 0 {
            settings.check_against(&state.settings, &table.name)?;
        }
        if state.last_arrival < raw.counter(ARRIVALS) {
            // Someone has restored this table, so the tables made from it hold events that it lacks.
            (state.edition, state.last_arrival) = (raw.next_version(), raw.counter(ARRIVALS));
        }
        (state.settings, state.key) = (settings, table.key.clone().or(state.key));
        Ok(Self {
            table,
            source,
            masker: Masker::of(table)?,
            draft: raw.draft()?,
            state,
            columns: Columns::of(raw.schema()),
            pending: Vec::new(),
            writer: None,
            now_micros: raw.lake().now_micros(),
            events: 0,
            columns_seen: BTreeSet::new(),
            bookmark_moved: false,
            export: None,
            base: raw,
        })
    }

    /// The table as it was when the run began.
    pub fn raw(&self) -> &Table {
        &self.base
    }

    pub(super) fn plan(&self) -> Plan<'a> {
        let has_key = self.state.key.iter().flatten().any(|name| self.columns.has(&self.table.column_id(name)));
        Plan {
            table: self.table,
            source: self.source,
            masker: self.masker.clone(),
            key: self.state.key.clone(),
            has_key,
            masked: BTreeMap::new(),
        }
    }

    /// No other run can commit as this version, so no two batches share a number.
    fn batch_id(&self) -> i64 {
        self.base.next_version() as i64 + 1
    }

    pub(super) fn take_in(&mut self, mut prepared: Prepared, input: &Arc<Input>, is_export: bool) -> Result<()> {
        self.place_in_context(&mut prepared, input)?;
        let Some(first_line) = prepared.changes.frame.lines.first().copied() else {
            // An empty table still has types, which the text of its later changes would not give.
            return if is_export {
                self.columns.admit(&mut prepared, &mut self.state.inferred, self.source.zone())
            } else {
                Ok(())
            };
        };
        let admitted = self
            .identify(&prepared.changes)
            .and_then(|()| self.let_schema_type_exports(&prepared.changes))
            .and_then(|()| self.columns.check_none_is_unhidden(&prepared.last_row, &self.state, self.table))
            .and_then(|()| self.columns.admit(&mut prepared, &mut self.state.inferred, self.source.zone()));
        admitted.map_err(|error| error.at(format!("{}:{first_line}", input.name)))?;
        let Prepared { mut changes, excluded, last_row, .. } = prepared;
        if !last_row.is_empty() {
            self.state.last_row = last_row;
        }
        if is_export {
            let position = Position::default().begin(Phase::Export).finish(Step::Snapshot).to_owned();
            changes.positions = StringArray::new_repeated(position, changes.len());
            (changes.ops, changes.times) = (vec![Op::Read; changes.len()], Int64Array::from_value(0, changes.len()));
        }
        self.state.excluded.extend(excluded);
        self.columns_seen.extend(changes.frame.columns.iter().map(|column| column.name.clone()));
        self.state.has_ingest_times |= changes.times.null_count() > 0;
        self.state.has_whole_rows |= changes
            .ops
            .iter()
            .zip(&changes.sparse)
            .any(|(op, sparse)| !sparse && !matches!(op, Op::Delete | Op::Truncate));
        let clears_below = if is_export { Vec::new() } else { self.place_among_snapshots(&mut changes) };
        self.events += changes.len() as u64;
        self.append(changes, input, clears_below);
        Ok(())
    }

    fn append(&mut self, changes: Changes, input: &Arc<Input>, clears_below: Vec<(usize, String)>) {
        let first_arrival = self.state.last_arrival + 1;
        self.state.last_arrival += changes.len() as i64;
        self.pending.push(Piece { changes, input: input.clone(), first_arrival, clears_below });
    }

    /// An export that was read in an earlier run takes the types that the feed declares, as it would have in this one.
    fn let_schema_type_exports(&mut self, changes: &Changes) -> Result<()> {
        for column in changes.frame.columns.iter().filter(|column| !self.columns_seen.contains(&column.name)) {
            if let Values::Typed(array) = &column.values
                && let Some(evidence) = self.state.inferred.get_mut(&column.name).filter(|known| known.is_text())
                && *array.data_type() != DataType::Utf8
                && spelling::exports_fit(&self.base, &column.name, array.data_type(), self.source.zone())?
            {
                *evidence = Evidence::default();
            }
        }
        Ok(())
    }

    /// Completes the positions that depend on earlier chunks.
    fn place_in_context(&mut self, prepared: &mut Prepared, input: &Arc<Input>) -> Result<()> {
        neighbours::complete(&mut prepared.changes, &mut self.state.feed, input, self.table, self.source)?;
        match &prepared.changes.context {
            Context::None | Context::Transaction(_) => Ok(()),
            context => {
                if self.export.as_ref().is_some_and(|export| export.context != *context) {
                    self.end_export();
                }
                let arrival = self.state.last_arrival + 1;
                self.export.get_or_insert_with(|| Export::new(context, input, arrival)).take_in(prepared)
            }
        }
    }

    /// A file that held the whole table ends in a cut. With no row before it, there is nothing to delete.
    fn end_export(&mut self) {
        let export = self.export.take().filter(|_| self.state.last_arrival > 0);
        if let Some((cut, input)) = export.and_then(Export::cut) {
            let floor = cut.positions.value(0).to_owned();
            self.bookmark_moved = true;
            self.append(cut, &input, vec![(0, floor)]);
        }
    }

    /// Checks that these events are of the same source table, with the same key, as those before.
    fn identify(&mut self, changes: &Changes) -> Result<()> {
        if let Some(origin) = &changes.origin {
            let known = self.state.origin.get_or_insert_with(|| origin.to_string());
            let within = |long: &str, short: &str| {
                format!(".{}", long.to_lowercase()).ends_with(&format!(".{}", short.to_lowercase()))
            };
            if !within(known, origin) && !within(origin, known) {
                return Err(Error::stopped(format!("both `{known}` and `{origin}` match this table"))
                    .hint(format!("choose one with `from = \"{known}\"`")));
            }
        }
        match (&self.state.key, &changes.key) {
            (None, Some(named)) => self.table.check_key(named).map(|()| self.state.key = Some(named.to_vec())),
            (Some(known), Some(named))
                if self.table.key.is_none()
                    && (known.len() != named.len() || !named.iter().all(|name| self.table.lists(known, name))) =>
            {
                Err(Error::stopped(format!("the feed's key was {known:?} and is now {named:?}"))
                    .hint("set `key`, then run `silt rebuild`"))
            }
            (None, None) if changes.ops.iter().any(|op| *op != Op::Truncate) => {
                Err(Error::config("`key` is not set, and the feed does not name one").hint(format!(
                    "add `key = [\"...\"]` to [tables.{}], or `key = []` to keep only the raw table",
                    self.table.name
                )))
            }
            _ => Ok(()),
        }
    }

    fn place_among_snapshots(&mut self, changes: &mut Changes) -> Vec<(usize, String)> {
        let batch = self.batch_id();
        let snapshots = &mut self.state.snapshots;
        if changes.marks.iter().all(|mark| *mark == Mark::None)
            && snapshots.passes_changes(arrow::compute::min(&changes.times))
        {
            return Vec::new();
        }
        let (mut positions, mut clears_below) = (StringBuilder::new(), Vec::new());
        for (row, (given, time)) in changes.positions.iter().zip(&changes.times).enumerate() {
            let placing = given
                .map(|given| {
                    snapshots.place(changes.ops[row], changes.marks[row], given, time.unwrap_or(self.now_micros), batch)
                })
                .unwrap_or_default();
            positions.append_option(placing.position.as_deref().or(given));
            clears_below.extend(placing.clears_below.map(|floor| (row, floor)));
        }
        changes.positions = positions.finish();
        clears_below
    }

    pub(super) fn bookmark(&mut self, reader: &mut dyn Reader, place: usize) -> Result<()> {
        self.end_export();
        self.bookmark_moved |= reader.bookmark(place, &mut self.draft)?;
        Ok(())
    }

    pub(super) fn buffered_bytes(&self) -> usize {
        let columns = self.pending.iter().flat_map(|piece| &piece.changes.frame.columns);
        columns.map(|column| column.array().get_array_memory_size()).sum::<usize>()
            + self.writer.as_ref().map_or(0, Writer::buffered_bytes)
    }

    /// Writes what has been taken in, if there is enough of it. With `all`, nothing stays in memory.
    pub(super) fn write(&mut self, all: bool) -> Result<()> {
        if self.pending.iter().map(|piece| piece.changes.len()).sum::<usize>() < if all { 1 } else { WRITE_FROM_ROWS } {
            return if all { self.close_writer() } else { Ok(()) };
        }
        self.check_hidden_columns()?;
        let file_schema = self.file_schema();
        if self.writer.as_ref().is_some_and(|writer| *writer.schema() != file_schema) {
            self.close_writer()?;
        }
        self.evolve()?;
        let pieces = std::mem::take(&mut self.pending);
        let (columns, source, batch_id, now_micros) = (&self.columns, self.source, self.batch_id(), self.now_micros);
        let inferred = &self.state.inferred;
        let erased = Erased::of(&self.base, &self.state.stored_key(self.table, &file_schema).unwrap_or_default())?;
        let to_batch = |piece: Piece| {
            erased.drop_from(
                piece
                    .to_batch(columns, inferred, source, batch_id, now_micros)
                    .map_err(|error| error.at(&piece.input.name))?,
            )
        };
        let batches = pieces.into_par_iter().map(to_batch).collect::<Result<Vec<_>>>()?;
        let writer = self.writer.get_or_insert_with(|| self.draft.writer(file_schema));
        batches.iter().try_for_each(|batch| writer.write(batch))?;
        if all { self.close_writer() } else { Ok(()) }
    }

    fn close_writer(&mut self) -> Result<()> {
        self.writer.take().map_or(Ok(()), |mut writer| writer.finish().map(|files| self.draft.add(files)))
    }

    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(self.columns.fields().cloned().chain(ours::OF_RAW.map(field)).collect::<Vec<Field>>()))
    }

    /// Files also get the columns that let the current and history tables take them over as they are.
    fn file_schema(&self) -> SchemaRef {
        let extra = [
            (ours::VALID_FROM, self.table.history),
            (ours::IS_CURRENT, self.table.history),
            (ours::DELETED, self.table.deletes == Deletes::Soft),
        ];
        self.typed_schema(extra.into_iter().filter_map(|(name, wanted)| wanted.then_some(name)))
    }

    fn typed_schema(&self, extra: impl IntoIterator<Item = &'static str>) -> SchemaRef {
        let typed = self.columns.fields().filter(|field| !self.state.is_untyped(field.name())).cloned();
        Arc::new(Schema::new(typed.chain(ours::OF_RAW.into_iter().chain(extra).map(field)).collect::<Vec<Field>>()))
    }

    fn evolve(&mut self) -> Result<()> {
        let (old, new, was) = (self.base.schema(), self.schema(), RawState::of(&self.base)?);
        if self.table.schema_changes == SchemaChanges::Stop && was.has_whole_rows {
            let change = source_fields(&new).find_map(|field| match old.field_with_name(field.name()) {
                Err(_) => Some(format!("column `{}` is new", field.name())),
                Ok(old)
                    if old == field.as_ref() || was.inferred.get(old.name()).is_some_and(|known| known.is_open()) =>
                {
                    None
                }
                Ok(old) => Some(format!(
                    "column `{}` was {} and is now {}",
                    old.name(),
                    types::name(old.data_type()),
                    types::name(field.data_type())
                )),
            });
            if let Some(change) = change {
                return Err(Error::stopped(format!("{change}, and `schema_changes` is \"stop\""))
                    .hint("to accept it, run once with \"evolve\""));
            }
        }
        self.draft.set_key(&self.state.stored_key(self.table, &new).unwrap_or_default());
        erased::check_key_types(&self.base, &was, self.table, &new)?;
        let typed = self.typed_schema([]);
        if spelling::retype(&mut self.draft, &typed, self.source.zone()).map_err(lossy)? {
            self.state.edition = self.base.next_version();
        }
        self.draft.evolve(new).map_err(lossy)
    }

    /// A misspelt mask would let the real column through, so this comes before anything is written.
    fn check_hidden_columns(&self) -> Result<()> {
        let only_keys =
            self.columns.fields().all(|field| self.table.lists(self.state.key.iter().flatten(), field.name()));
        if only_keys && !self.state.has_whole_rows {
            return Ok(());
        }
        self.check_named("mask", self.table.mask.keys())?;
        self.check_named("exclude", &self.table.exclude)
    }

    fn check_named<'n>(&self, setting: &str, names: impl IntoIterator<Item = &'n String>) -> Result<()> {
        let is_known = |id: &str| self.columns.has(id) || self.state.excluded.contains(id);
        match names.into_iter().find(|name| !is_known(&self.table.column_id(name))) {
            Some(name) => {
                Err(Error::stopped(format!("the feed has never had a column `{name}`, which `{setting}` names"))
                    .hint(suggest(name, self.columns.fields().map(|field| field.name().as_str()))))
            }
            None => Ok(()),
        }
    }

    pub(super) fn commit(mut self) -> Result<Ingested> {
        let table = self.table;
        if self.state.has_whole_rows {
            let keeps = if let NullKeeps::Columns(names) = &table.null_keeps { &names[..] } else { &[] };
            self.check_named("key", table.key.iter().flatten())?;
            self.check_named("types", table.types.keys())?;
            self.check_named("track", table.track.iter().flatten())?;
            self.check_named("untracked", table.untracked.iter().flatten())?;
            self.check_named("null_keeps", keeps)?;
        }
        if self.events == 0 && !self.bookmark_moved {
            return Ok(Ingested { raw: self.base, events: 0, columns: self.columns_seen });
        }
        self.write(true)?;
        self.draft.set_schema(self.schema());
        self.draft.set_counter(ARRIVALS, self.state.last_arrival);
        self.state.save(&mut self.draft)?;
        Ok(Ingested { raw: self.draft.commit("WRITE")?, events: self.events, columns: self.columns_seen })
    }
}
