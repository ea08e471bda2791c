//! A current or history table's columns, and the settings that the fold needs, resolved against raw.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};

use crate::Result;
use crate::change::columns::{self as ours, field, folded};
use crate::change::key::Key;
use crate::config::{Deletes, Origins, Snapshots, SourceConfig, TableConfig, Truncates};
use crate::format::Format;
use crate::lake::{DataFile, Layer, Table};
use crate::raw::column_log::Action;
use crate::raw::{RawState, source_fields};

#[cfg_attr(feature = "cluster", derive(Clone, serde::Deserialize, serde::Serialize))]
pub struct Shape {
    pub is_history: bool,
    pub soft_deletes: bool,
    pub applies_truncates: bool,
    pub applies_snapshot_ends: bool,
    /// Whether a far newer change that loses by position stops the table.
    pub detects_restarts: bool,
    /// Whether one statement may log a row that takes a key before the row that gives it up.
    pub may_swap_keys: bool,
    pub origins: Origins,
    pub key_names: Vec<String>,
    /// The source columns that have a type. Columns are known by their place in this.
    #[cfg_attr(feature = "cluster", serde(with = "crate::lake::portable::schema"))]
    pub values: SchemaRef,
    /// The columns whose change opens a version.
    pub tracked: Vec<usize>,
    /// The columns in which an update's null means "unchanged".
    pub null_keeps: Vec<usize>,
    /// By column, the source tables that have dropped it while others have not. It is null in their current rows.
    pub dropped_from: BTreeMap<usize, Vec<String>>,
    /// What goes in files: the values, then our own columns.
    #[cfg_attr(feature = "cluster", serde(with = "crate::lake::portable::schema"))]
    pub file_schema: SchemaRef,
    /// The same, with the columns that have held only nulls.
    #[cfg_attr(feature = "cluster", serde(with = "crate::lake::portable::schema"))]
    pub table_schema: SchemaRef,
    raw_id: String,
}

impl Shape {
    /// `None` if raw has no key yet, or the table has none at all.
    pub fn of(
        table: &TableConfig,
        source: &SourceConfig,
        layer: Layer,
        raw: &Table,
        state: &RawState,
    ) -> Result<Option<Self>> {
        let Some(key_names) = state.stored_key(table, raw.schema()).filter(|key| !key.is_empty()) else {
            return Ok(None);
        };
        let is_history = layer == Layer::History;
        let soft_deletes = table.deletes == Deletes::Soft && !is_history;
        let own: &[&str] = match (is_history, soft_deletes) {
            (true, _) => &ours::OF_HISTORY,
            (false, true) => &[ours::POSITION, ours::CHANGED_AT, ours::DELETED],
            (false, false) => &[ours::POSITION, ours::CHANGED_AT],
        };
        // History keeps what a dropped column held. A renamed one has had its values moved.
        let is_shown = |name: &String| match state.sources.removal(&folded(name)) {
            Some(Action::Drop) => is_history || key_names.contains(name),
            removal => removal.is_none(),
        };
        let shown = source_fields(raw.schema()).filter(|field| is_shown(field.name()));
        let all: Vec<Field> = shown.map(|field| field.as_ref().clone()).collect();
        let typed: Vec<Field> = all.iter().filter(|field| !state.is_untyped(field.name())).cloned().collect();
        let with_own = |fields: &[Field]| {
            Arc::new(Schema::new(fields.iter().cloned().chain(own.iter().copied().map(field)).collect::<Vec<_>>()))
        };
        let places =
            |wanted: &dyn Fn(&str) -> bool| (0..typed.len()).filter(|&place| wanted(typed[place].name())).collect();
        let ordering = || source.position.iter().flatten().chain(&source.time);
        let tracked = places(&|name| match (&table.track, &table.untracked) {
            (Some(track), _) => table.lists(track, name),
            (None, untracked) => !table.lists(untracked.iter().flatten().chain(ordering()), name),
        });
        let null_keeps = places(&|name| table.keeps_nulls(&key_names, name));
        let dropped = state.sources.partly_dropped().into_iter().filter(|_| !is_history).filter_map(|(id, names)| {
            let place =
                typed.iter().position(|field| folded(field.name()) == id && !key_names.contains(field.name()))?;
            Some((place, names.into_iter().map(str::to_owned).collect()))
        });
        Ok(Some(Self {
            dropped_from: dropped.collect(),
            is_history,
            soft_deletes,
            applies_truncates: table.truncates == Truncates::Apply,
            applies_snapshot_ends: table.snapshots != Some(Snapshots::Partial),
            detects_restarts: Format::of(source).log_based && !state.has_ingest_times,
            may_swap_keys: Format::of(source).log_based
                && !state.sources.iter().any(|(_, own)| own.timeline.is_of_binlog()),
            origins: table.origins(),
            tracked,
            null_keeps,
            file_schema: with_own(&typed),
            table_schema: with_own(&all),
            values: Arc::new(Schema::new(typed)),
            key_names,
            raw_id: raw.id().to_owned(),
        }))
    }

    /// Raw and the tables made from it print keys alike, so one set of prints probes them all.
    pub fn key_of(&self, table: &Table) -> Result<Key> {
        Key::new(table.schema(), &self.key_names, &self.raw_id)
    }

    /// The place of `_source_table` among the values, if there are several source tables.
    pub fn source_column(&self) -> Option<usize> {
        let is_it = |field: &FieldRef| self.origins.are_several() && field.name() == ours::SOURCE_TABLE;
        self.values.fields().iter().position(is_it)
    }

    /// All that a merge reads of a raw event.
    #[cfg(feature = "cluster")]
    pub fn event_schema(&self) -> SchemaRef {
        super::heads::Heads::of_raw(self, Some(&self.values))
    }

    /// The files that may hold a key's present row: in history, those with open versions.
    pub fn open_files(&self, table: &Table) -> Vec<Arc<DataFile>> {
        table.files_where(|file| !self.is_history || file.stats().nulls(ours::VALID_TO) != Some(0))
    }

    /// Whether a whole event replaces its key's row with no need to know what was there.
    pub fn is_plain(&self) -> bool {
        !self.is_history && !self.soft_deletes
    }
}
