//! One raw table while a run appends to it.

mod checks;
mod commit;
mod schema;
mod sources;
mod staging;
mod whole;

use std::sync::Arc;

use arrow::array::{Array, Int64Array, StringArray};

use self::sources::at_first_line;
use self::staging::Staging;
use self::whole::Whole;
use super::Role;
use super::columns::Columns;
use super::piece::{Piece, by_arrival};
use super::prepare::{Plan, Prepared};
use super::presence::Presence;
use super::quarantine::Place;
use crate::change::Op;
use crate::change::position::{self, Phase, Position, Step};
use crate::config::{Origins, SourceConfig, TableConfig};
use crate::format::{Changes, Context, Format, Mark, SnapshotRow, Stamp};
use crate::lake::{Draft, Table};
use crate::raw::feed_memory::Stream;
use crate::raw::mask::Masker;
use crate::raw::source_table::database_of;
use crate::raw::{self, ARRIVALS, Floor, RawState, Settings, timeline};
use crate::source::{Bookmark, CutLine, Input, Properties, Reader};
use crate::{Error, Result};

/// Fewer rows than this wait for more, unless memory is short.
const WRITE_FROM_ROWS: usize = 16_384;

/// Events that wait to be written.
#[derive(Default)]
struct Pending {
    pieces: Vec<Piece>,
    rows: usize,
}

impl Pending {
    fn push(&mut self, piece: Piece) {
        self.rows += piece.changes.len();
        self.pieces.push(piece);
    }
}

pub struct Sink<'a> {
    pub table: &'a TableConfig,
    source: &'a SourceConfig,
    origins: Origins,
    masker: Masker,
    base: Table,
    draft: Draft,
    state: RawState,
    columns: Columns,
    pending: Pending,
    staging: Staging,
    /// If the table hides columns, those of the last row that are new to it.
    last_new_columns: Vec<String>,
    /// The feed has said something that is no event.
    has_news: bool,
    /// The input had something for it, so its bookmark commits even if no event does.
    pub(super) has_read: bool,
    /// This run has learnt a type too late for the rows that it has taken in. It reads on only to learn the rest.
    must_read_again: bool,
    whole: Option<Whole>,
    /// For each of this run's change files, its source table, when it was written and its highest position.
    change_files: Vec<(String, Option<i64>, String)>,
    /// The input that last had a row of a full copy.
    copy_input: Option<Arc<Input>>,
    pub(super) cut_lines: Vec<CutLine>,
}

impl<'a> Sink<'a> {
    pub fn open(table: &'a TableConfig, source: &'a SourceConfig, raw: Table) -> Result<Self> {
        let (mut state, settings) = (RawState::of(&raw)?, Settings::of_raw(table, source)?);
        if table.origins().are_several() && source.has_whole_files() {
            return Err(Error::config("`from` names several source tables, and a `snapshot` is of one").hint(
                "take `from` out; for shards, put a column or a `name=value` folder that tells them apart in `key`",
            ));
        }
        if state.last_arrival > 0 {
            settings.check_against(&state.settings, &table.name)?;
        }
        if state.last_arrival < raw.counter(ARRIVALS) {
            // Someone has restored this table, so the tables made from it hold events that it lacks.
            (state.edition, state.last_arrival) = (raw.next_version(), raw.counter(ARRIVALS));
        }
        (state.settings, state.key) = (settings, table.key.clone().or(state.key));
        let columns = Columns::of(raw.schema(), &state.inferred);
        let staging = Staging::new(&raw, columns.clone(), &state, source)?;
        // `epochs` may have changed.
        let has_news = state.sources.place_columns_again(&staging.placements);
        Ok(Self {
            table,
            source,
            origins: table.origins(),
            masker: Masker::of(table)?,
            draft: raw.draft()?,
            staging,
            state,
            columns,
            pending: Pending::default(),
            has_read: false,
            last_new_columns: Vec::new(),
            has_news,
            must_read_again: false,
            whole: None,
            change_files: Vec::new(),
            copy_input: None,
            cut_lines: Vec::new(),
            base: raw,
        })
    }

    /// The table as it was when the run began.
    pub fn raw(&self) -> &Table {
        &self.base
    }

    pub(super) fn plan(&self) -> Plan<'a> {
        let key = self.state.key.as_deref().map(|key| self.table.sent_part_of(key));
        let has_key = key.iter().flatten().any(|name| self.has_column(name));
        let plan = Plan::new(self.table, self.source, self.masker.clone());
        let (origin, channel) =
            (self.state.origin.clone(), self.state.sources.unnamed.feed.stream.as_ref().map(Stream::channel));
        Plan { key, origin, channel, has_key, columns: self.columns.clone(), ..plan }
    }

    fn has_column(&self, name: &str) -> bool {
        self.columns.get(&self.table.column_id(name)).is_some()
    }

    /// The `_arrival` of the next event that is taken in.
    fn next_arrival(&self) -> i64 {
        self.staging.last_arrival + 1 + self.pending.rows as i64
    }

    /// How far this run has come in the order of ingest.
    pub(super) fn place(&self) -> Place {
        Place { batch: self.staging.batch_id, follows: self.next_arrival() - 1, time: self.staging.now_micros, turn: 0 }
    }

    pub(super) fn take_in(&mut self, mut prepared: Prepared, input: &Arc<Input>, role: &Role) -> Result<()> {
        self.has_read |= prepared.changes.len() > 0 || !matches!(prepared.changes.context, Context::Transaction(_));
        if self.note_dropped_database(&prepared.changes) {
            return Ok(());
        }
        let names = if *role == Role::Changes { None } else { self.take_names(&mut prepared)? };
        let name = self.complete(&mut prepared.changes, input, role)?;
        let is_compared = self.source.has_whole_files() && !matches!(role, Role::Initial);
        if is_compared {
            self.open_snapshot(&prepared.changes, input, role)?;
        }
        // An empty export still has types, which the text of its later changes would not give.
        if prepared.changes.len() > 0 || matches!(role, Role::Initial) {
            let checked = prepared.presence.check_nothing_is_unhidden(
                &mut self.state.last_row,
                &mut self.last_new_columns,
                &self.columns,
            );
            checked.map_err(|(line, error)| error.at(format!("{}:{line}", input.name)))?;
            self.identify(&prepared.changes)
                .and_then(|()| self.admit(&mut prepared))
                .map_err(|error| at_first_line(error, &prepared.changes, input))?;
        }
        let Prepared { changes, presence, .. } = prepared;
        let dealt = match names {
            Some(names) => self.deal(&changes, &names).map_err(|error| error.at(&input.name))?,
            None => vec![(name, changes)],
        };
        let mut pieces = dealt.into_iter().map(|(name, changes)| Piece::new(changes, input).of(&name));
        pieces.try_for_each(|piece| self.queue(piece, &presence, role, is_compared))
    }

    /// Gives a piece its place in the log, and keeps it for the next write.
    fn queue(&mut self, mut piece: Piece, presence: &Presence, role: &Role, is_compared: bool) -> Result<()> {
        match role {
            _ if is_compared => {}
            Role::Changes => self.place_changes(&mut piece)?,
            Role::Initial => {
                as_copy(&mut piece.changes, Position::default().begin(Phase::Export).finish(Step::Snapshot), 0)
            }
            Role::Resync(floor) => {
                let (position, said) = floor.place(self.origins.shard(&piece.source_table));
                as_copy(&mut piece.changes, &position, floor.taken_at);
                piece.said = Some(StringArray::new_repeated(said, piece.changes.len()));
            }
        }
        self.note_columns(&piece, presence, role)
            .map_err(|error| at_first_line(error, &piece.changes, &piece.input))?;
        if piece.changes.len() > 0 && !self.must_read_again {
            let is_dated = self.whole.as_ref().is_some_and(Whole::is_dated);
            self.state.has_ingest_times |= piece.changes.times.null_count() > 0 && !is_dated;
            self.pending.push(piece);
        }
        Ok(())
    }

    fn admit(&mut self, Prepared { changes, evidence, excluded, .. }: &mut Prepared) -> Result<()> {
        for (column, evidence) in changes.frame.columns.iter_mut().zip(evidence) {
            self.must_read_again |= !self.columns.admit(column, *evidence)?;
        }
        self.admit_source_column()?;
        self.state.excluded.extend(excluded.drain(..));
        let mut rows = changes.ops.iter().zip(&changes.sparse);
        self.state.has_whole_rows |= rows.any(|(op, sparse)| !sparse && !matches!(op, Op::Delete | Op::Truncate));
        Ok(())
    }

    /// Completes the positions that depend on earlier input, and tells the timeline what the events say.
    fn place_changes(&mut self, Piece { changes, input, said, source_table, .. }: &mut Piece) -> Result<()> {
        let is_load = |mark: &Mark| matches!(mark, Mark::SnapshotRow(SnapshotRow { stamp: Stamp::File, .. }));
        let format = Format::of(self.source);
        if changes.marks.first().is_some_and(is_load) {
            self.place_load_file(changes, input, source_table)?;
        } else if format.has_loads {
            self.change_files.extend(
                arrow::compute::max_string(&changes.positions)
                    .map(|top| (source_table.clone(), input.modified, top.into())),
            );
        }
        let has_marks = changes.marks.iter().any(|mark| *mark != Mark::None);
        if has_marks || format.has_loads || format.sends_every_column || changes.writers.null_count() < changes.len() {
            changes.positions = by_arrival(&changes.positions, self.next_arrival()..);
            if changes.times.null_count() > 0 {
                self.state.has_ingest_times = true;
                changes.times = changes.times.iter().map(|time| time.or(Some(self.staging.now_micros))).collect();
            }
            let sources = &mut self.state.sources;
            *said = Some(sources.get_mut(source_table).timeline.observe(changes, self.staging.batch_id));
            if self.origins == Origins::Partitions && changes.writers.null_count() < changes.len() {
                let shared = sources.database_logs.entry(database_of(source_table).to_owned()).or_default();
                timeline::observe_writers(shared, changes);
            }
        }
        if has_marks {
            self.copy_input = Some(input.clone());
        }
        Ok(())
    }

    /// A reload outranks the changes of earlier runs, and those of this one that were written before it.
    fn place_load_file(&mut self, changes: &mut Changes, input: &Arc<Input>, name: &str) -> Result<()> {
        let copies = &mut self.state.sources.get_mut(name).timeline.copies;
        let starts = input.is_rewritten && self.copy_input.as_ref().is_none_or(|last| !Arc::ptr_eq(last, input));
        let stored = if starts { raw::highest_events(&self.base, !name.is_empty())?.remove(name) } else { None };
        let stored = stored.map(|(position, _)| position);
        let older = self.change_files.iter().filter(|(own, written, _)| own == name && *written < input.modified);
        let older = older.map(|(.., top)| top.clone());
        let start = Position::default().begin(Phase::Stream).finish(Step::Snapshot).to_owned();
        let highest =
            stored.into_iter().chain(older).filter(|top| position::is_in(top, Phase::Stream)).fold(start, Ord::max);
        if let Some(own) =
            copies.see_file(&input.path, starts, &highest, self.staging.now_micros, self.staging.batch_id)
        {
            changes.positions = StringArray::new_repeated(own, changes.len());
        }
        Ok(())
    }

    /// Ends a pass over a reader, whose bookmark is now `moved`.
    pub(super) fn finish_pass(
        &mut self,
        moved: &Properties,
        reader: &dyn Reader,
        place: usize,
        role: &Role,
    ) -> Result<()> {
        self.close_snapshot()?;
        if let Role::Resync(floor) = role {
            (self.state.needs_copy, self.has_news) = (None, true);
            if !self.source.has_whole_files() {
                self.check_keys_are_unique()?;
                let copied = (self.next_arrival() - 1 - self.state.last_arrival) as u64;
                self.table
                    .max_deletes
                    .check(floor.rows.saturating_sub(copied), floor.rows)
                    .map_err(|error| error.at("the copy"))?;
                self.end_resync(floor);
            }
            return Ok(());
        }
        self.cut_lines.extend(reader.cut_lines(place));
        let open_transaction = |state: &RawState| state.sources.unnamed.feed.open_transaction.clone();
        self.has_read |= !self.cut_lines.is_empty()
            || reader.log_restarted(place)
            || open_transaction(&self.state) != open_transaction(&RawState::of(&self.base)?);
        for (name, json) in moved {
            // The manifest keeps the bookmark of a table that has nothing else to commit.
            self.has_news |= self.has_read || !Bookmark::has_property(name);
            self.draft.set_property_json(name, json.clone());
        }
        if let Some(reason) = reader.needs_copy(place) {
            (self.state.needs_copy, self.has_news) = (Some(reason), true);
        }
        if reader.log_restarted(place) {
            self.state.sources.unnamed.timeline.resets.extend(raw::newest_time(&self.base).map(|newest| newest + 1));
        }
        Ok(())
    }

    /// Appends the event that ends a resync's copy, or one for each shard.
    fn end_resync(&mut self, floor: &Floor) {
        let (sources, input) = (&mut self.state.sources, Arc::new(Input::named("resync")));
        sources.share_a_copy |= self.origins == Origins::Partitions;
        for (shard, _) in sources.iter().filter(|(name, _)| name.is_empty() != (self.origins == Origins::Shards)) {
            let (position, said) = floor.place(shard);
            let end = Piece::cut(&position, floor.taken_at, &input).of(shard);
            self.pending.push(Piece { said: Some(vec![said].into()), ..end });
        }
    }

    /// Appends the events that end the feed's own later copies.
    fn end_copies(&mut self) {
        if self.origins == Origins::Partitions {
            self.state.sources.judge_copies_by_database();
        }
        for (name, own) in self.state.sources.iter_mut() {
            for copy in own.timeline.copies.take_ended() {
                let input = self.copy_input.clone().unwrap_or_else(|| Arc::new(Input::named("snapshot")));
                let said = Some(vec![timeline::row_of_copy(&copy.position)].into());
                self.pending.push(Piece { said, ..Piece::cut(&copy.position, copy.time, &input).of(name) });
            }
        }
    }

    pub(super) fn buffered_bytes(&self) -> usize {
        let columns = self.pending.pieces.iter().flat_map(|piece| &piece.changes.frame.columns);
        columns.map(|column| column.array().get_array_memory_size()).sum::<usize>() + self.staging.buffered_bytes()
    }

    /// Writes what has been taken in, if there is enough of it. With `all`, nothing stays in memory.
    pub(super) fn write(&mut self, all: bool) -> Result<()> {
        if self.pending.rows >= if all { 1 } else { WRITE_FROM_ROWS } {
            self.check_hidden_columns()?;
            self.prepare_to_write()?;
            let mut pieces = std::mem::take(&mut self.pending).pieces;
            if self.must_read_again {
                return Ok(());
            }
            self.compare(&mut pieces)?;
            self.staging.write(&mut self.draft, pieces)?;
        }
        if all { self.staging.close(&mut self.draft) } else { Ok(()) }
    }
}

/// Makes rows those of a copy that was taken at one moment.
fn as_copy(changes: &mut Changes, position: &str, time: i64) {
    changes.positions = StringArray::new_repeated(position, changes.len());
    (changes.ops, changes.times) = (vec![Op::Read; changes.len()], Int64Array::from_value(time, changes.len()));
}
