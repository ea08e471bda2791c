//! Following the source's columns: new ones, wider types, and what its DDL says.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::Array;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use chrono::DateTime;

use super::Sink;
use super::whole::Whole;
use crate::change::columns::{self as ours, field, folded};
use crate::change::position::{Phase, Position, Step};
use crate::change::types;
use crate::config::{Deletes, SchemaChanges};
use crate::format::{Alteration, Column, ColumnChange, Fill, Format, Values};
use crate::ingest::Role;
use crate::ingest::columns::{self, Columns, Known, lossy};
use crate::ingest::erased::{self, Erased};
use crate::ingest::piece::Piece;
use crate::ingest::presence::{Point, Presence};
use crate::raw::column_log::{Action, Moment, OldValue, Statement};
use crate::raw::drift::SchemaChange;
use crate::raw::{RawState, source_fields, with_own_columns};
use crate::{Error, Result};

impl Sink<'_> {
    /// Records which columns these changes have, and what their feed says of them.
    pub(super) fn note_columns(&mut self, piece: &Piece, presence: &Presence, role: &Role) -> Result<()> {
        let (changes, name) = (&piece.changes, piece.source_table.as_str());
        let placement = self.state.sources.placement(name, &self.source.epochs)?;
        let by_arrival =
            Position::default().begin(Phase::Stream).integer(self.next_arrival()).finish(Step::Snapshot).to_owned();
        let (now_micros, copy) =
            (self.staging.now_micros, changes.positions.iter().next().flatten().filter(|_| *role != Role::Changes));
        let place = |(given, time): &Point| {
            let (given, time) = (copy.or(given.as_deref()).unwrap_or(&by_arrival), time.unwrap_or(now_micros));
            Moment { position: placement.position(given, None, time).into_owned(), time: Some(time) }
        };
        let (log, is_alone) = (&mut self.state.sources.get_mut(name).columns, !self.origins.are_several());
        log.place_again(&placement);
        let mut has_lost_column = false;
        if let Some((point, present)) = presence.last_row.as_ref().filter(|_| *role != Role::Initial) {
            let (known, present) =
                (self.columns.iter().map(|known| folded(known.name())), HashSet::<_>::from_iter(present));
            // A source table has not lost the columns that only the others have.
            let lacking: Vec<_> = known.filter(|id| !present.contains(id) && (is_alone || log.has_seen(id))).collect();
            has_lost_column = log.see_whole_row(place(point), lacking.into_iter());
        }
        if is_alone && !presence.first_seen.is_empty() && self.state.last_arrival > 0 {
            log.see_stored_columns(source_fields(self.base.schema()).map(|field| folded(field.name())));
        }
        let mut defaults = HashMap::new();
        for Alteration { column, change, .. } in &changes.alterations {
            if let ColumnChange::Defaults(fill) = change {
                defaults.entry(self.table.column_id(column)).or_insert(fill);
            }
        }
        for (id, point) in &presence.first_seen {
            let default = defaults.get(id).copied().map_or(Ok(None), old_value)?;
            // It may be the column that has just vanished, whose old rows do not hold the default.
            let default = default.map(|old| if has_lost_column { OldValue::Unknown } else { old });
            log.see_column(id, place(point), default);
        }
        if let Some(copy) = copy.filter(|_| Format::of(self.source).sends_every_column) {
            changes
                .frame
                .columns
                .iter()
                .for_each(|column| log.see_column(&folded(&column.name), Moment::at(copy), None));
        }
        for alteration in &changes.alterations {
            let column = self.table.column_id(&alteration.column);
            let at = place(&(alteration.position.clone(), alteration.time));
            // A statement that may have added the column shows it as an event at that position would.
            if let (ColumnChange::Defaults(fill), Some(_)) = (&alteration.change, &alteration.position) {
                self.state.sources.get_mut(name).columns.see_column(&column, at, old_value(fill)?);
                self.has_news = true;
            } else if let Some(action) = self.follow(alteration)? {
                self.state.sources.get_mut(name).columns.see_statement(Statement { at, column, action });
                self.has_news = true;
            }
        }
        Ok(())
    }

    /// Makes room for what a statement does, unless it leaves the table's columns as they are.
    fn follow(&mut self, Alteration { column, change, .. }: &Alteration) -> Result<Option<Action>> {
        let table = self.table;
        Ok(match change {
            ColumnChange::RenamedTo(new) if table.column_id(new) == table.column_id(column) => None,
            ColumnChange::RenamedTo(new) => {
                if table.mentions(column) || table.mentions(new) || table.lists(self.state.key.iter().flatten(), column)
                {
                    return Err(Error::stopped(format!(
                        "the source has renamed `{column}` to `{new}`, and the table's settings depend on that column"
                    ))
                    .hint(format!("set `rename = {{ {column} = \"{new}\" }}`, then run `silt rebuild`")));
                }
                self.columns.admit_from(&table.column_id(column), &table.stored_name(new))?;
                Some(Action::RenameTo(table.column_id(new)))
            }
            _ if table.lists(&table.exclude, column) => None,
            ColumnChange::Added(fill) => {
                let untyped =
                    || Column::of_cells(table.stored_name(column), crate::format::typing::Cells::nulls(1), None);
                let mut value = if let Fill::Value(value) = fill { *value.clone() } else { untyped() };
                self.must_read_again |= !self.columns.admit(&mut value, None)?;
                Some(Action::Add(old_value(fill)?))
            }
            ColumnChange::Dropped => Some(Action::Drop),
            ColumnChange::Defaults(_) => None,
        })
    }

    pub(super) fn schema(&self) -> SchemaRef {
        with_own_columns(self.columns.iter().map(|known| known.field.clone()), &self.base)
    }

    /// The schema without the columns that have held only nulls.
    pub(super) fn typed_schema(&self) -> SchemaRef {
        with_own_columns(self.columns.typed_fields(), &self.base)
    }

    /// New files also get the columns that let the current and history tables take them over as they are.
    fn file_schema(&self) -> SchemaRef {
        let extra = [
            (ours::VALID_FROM, self.table.history),
            (ours::IS_CURRENT, self.table.history),
            (ours::DELETED, self.table.deletes == Deletes::Soft),
        ];
        let extra = extra.into_iter().filter(|(_, wanted)| *wanted).map(|(name, _)| Arc::new(field(name)));
        Arc::new(Schema::new(self.typed_schema().fields().iter().cloned().chain(extra).collect::<Vec<_>>()))
    }

    /// Brings the draft up to date with the columns and the timeline, unless that shows that the run must read again.
    pub(super) fn prepare_to_write(&mut self) -> Result<()> {
        let placements = self.state.sources.placements(&self.source.epochs)?;
        self.state.sources.place_columns_again(&placements);
        self.staging.must_place_again |= !placements.agree_with(&self.staging.placements);
        self.staging.placements = placements;
        let has_written = self.staging.last_arrival > self.state.last_arrival;
        let has_other_type =
            |old: &Known| !old.is_untyped() && self.columns.get(old.name()).is_some_and(|new| new.field != old.field);
        self.must_read_again |= (has_written && !self.columns.retyped_since(&self.staging.columns).is_empty())
            || (self.whole.as_ref().is_some_and(Whole::has_begun) && self.staging.columns.iter().any(has_other_type));
        if self.must_read_again {
            return Ok(());
        }
        let file_schema = self.file_schema();
        if !self.staging.has_schema(&file_schema) {
            self.staging.close(&mut self.draft)?;
            let key = self.state.stored_key(self.table, &self.schema()).unwrap_or_default();
            self.staging.set_layout(file_schema, Erased::of(&self.base, &key)?);
        }
        self.evolve()
    }

    /// Gives the draft the table's columns, and rewrites the files that hold one in another type.
    pub(super) fn evolve(&mut self) -> Result<()> {
        let (schema, was) = (self.schema(), RawState::of(&self.base)?);
        let refuses_changes = self.table.schema_changes == SchemaChanges::Stop && was.has_whole_rows;
        if refuses_changes && let Some(change) = self.drift(&was).iter().find(|change| change.after.is_some()) {
            return Err(Error::stopped(format!("{change}, and `schema_changes` is \"stop\""))
                .hint("to accept it, run once with \"evolve\""));
        }
        let key = self.state.stored_key(self.table, &schema).unwrap_or_default();
        self.draft.set_key(&key);
        erased::check_key_types(&self.base, &was, self.table, &schema)?;
        let retyped = self.columns.retyped_since(&self.staging.columns);
        if let Some((text, _)) =
            retyped.iter().find(|(old, _)| key.contains(old.name()) && *old.data_type() == DataType::Utf8)
        {
            erased::check_key_may_be_respelt(&self.base, text.name())?;
        }
        if !retyped.is_empty() && self.base.exists() {
            let (typed, zone) = (self.typed_schema(), self.source.zone());
            columns::retype(&mut self.draft, &retyped, &typed, zone)?;
            self.state.edition = self.base.next_version();
        }
        (self.staging.columns, self.state.inferred) = (self.columns.clone(), self.columns.inferred());
        self.draft.evolve(schema).map_err(lossy)
    }

    /// How the table's columns differ from those of its last commit.
    pub(super) fn drift(&self, was: &RawState) -> Vec<SchemaChange> {
        let seen_at = DateTime::from_timestamp_micros(self.staging.now_micros).unwrap_or_default();
        let entry = |change: &str, column: Option<&String>, before, after| SchemaChange {
            column: column.cloned(),
            change: change.to_owned(),
            before,
            after,
            seen_at,
        };
        let (old, sources) = (Columns::of(self.base.schema(), &was.inferred), &self.state.sources);
        if old.iter().next().is_none() {
            return self.columns.iter().take(1).map(|_| entry("created", None, None, None)).collect();
        }
        let type_of =
            |known: &Known| Some(if known.is_json() { "json".to_owned() } else { types::name(known.data_type()) });
        let of_column = |known: &Known| {
            let (id, name) = (folded(known.name()), Some(known.name()));
            let is_new_name = || sources.renames().any(|(_, new)| *new == id);
            match (old.get(&id), sources.removal(&id)) {
                (_, Some(Action::RenameTo(new))) if was.sources.removal(&id).is_none() => {
                    Some(entry("renamed", name, name.cloned(), self.columns.get(new).map(|new| new.name().clone())))
                }
                (None, _) => (!is_new_name()).then(|| entry("added", name, None, type_of(known))),
                (Some(_), _) if sources.have_lost(&id) && !was.sources.have_lost(&id) => {
                    Some(entry("vanished", name, type_of(known), None))
                }
                (Some(old), _) if old.is_fixed && (old.field != known.field || old.is_json() != known.is_json()) => {
                    Some(entry("retyped", name, type_of(old), type_of(known)))
                }
                _ => None,
            }
        };
        self.columns.iter().filter_map(of_column).collect()
    }
}

/// As text that any type of its column can read back.
fn old_value(fill: &Fill) -> Result<Option<OldValue>> {
    let Fill::Value(value) = fill else { return Ok(matches!(fill, Fill::Unknown).then_some(OldValue::Unknown)) };
    let is_binary = matches!(&value.values, Values::Typed(array) if *array.data_type() == DataType::Binary);
    let text = value.text()?;
    Ok(text.is_valid(0).then(|| OldValue::Text(format!("{}{}", if is_binary { "\\x" } else { "" }, text.value(0)))))
}
