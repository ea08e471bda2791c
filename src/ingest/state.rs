//! What a raw table records about itself, in a property that commits with its data.

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::{FieldRef, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::mask::{self, Masker};
use super::snapshots::SnapshotLog;
use crate::change::columns::{self, folded};
use crate::change::time;
use crate::config::{SourceConfig, TableConfig};
use crate::format::typing::Evidence;
use crate::lake::{Draft, Table};
use crate::{Error, Result};

const PROPERTY: &str = "silt.raw";
/// The highest `_arrival` ever given out, in a counter so that a RESTORE cannot make one repeat.
pub(super) const ARRIVALS: &str = "silt.arrivals";

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RawState {
    pub settings: Settings,
    /// Changes whenever events that were already stored are altered or taken away.
    pub edition: u64,
    pub last_arrival: i64,
    /// As the config or the feed spells it.
    pub key: Option<Vec<String>>,
    /// The source table that the events came from.
    pub origin: Option<String>,
    /// The columns that no schema gives a type.
    pub inferred: BTreeMap<String, Evidence>,
    /// The excluded columns that the feed has been seen to have.
    pub excluded: BTreeSet<String>,
    /// If the table hides columns, those of the latest whole row, by which a rename is noticed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub last_row: Vec<String>,
    pub has_whole_rows: bool,
    /// Some events came with no time, and were given the time of ingest.
    pub has_ingest_times: bool,
    pub snapshots: SnapshotLog,
    /// The commit LSN of the transaction that the input so far has left open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_transaction: Option<String>,
    /// Values have been hidden, and old files may still hold them.
    pub must_scrub: bool,
}

impl RawState {
    pub fn of(raw: &Table) -> Result<Self> {
        raw.property(PROPERTY)
    }

    pub fn save(&self, raw: &mut Draft) -> Result<()> {
        raw.set_property(PROPERTY, self)
    }

    pub fn mark_scrubbed(raw: &Table) -> Result<()> {
        let mut draft = raw.draft()?;
        Self { must_scrub: false, ..Self::of(raw)? }.save(&mut draft)?;
        draft.commit("SET TBLPROPERTIES").map(drop)
    }

    /// The key's columns under their stored names, once the table has them all.
    pub fn stored_key(&self, table: &TableConfig, schema: &Schema) -> Option<Vec<String>> {
        let stored = |name: &String| {
            let id = table.column_id(name);
            source_fields(schema).find(|field| folded(field.name()) == id).map(|field| field.name().clone())
        };
        self.key.as_ref()?.iter().map(stored).collect()
    }

    /// A column that has held only nulls is in no file, so that giving it a type rewrites nothing.
    pub fn is_untyped(&self, column: &str) -> bool {
        self.inferred.get(column).is_some_and(|evidence| evidence.is_empty())
    }
}

pub fn source_fields(schema: &Schema) -> impl Iterator<Item = &FieldRef> {
    schema.fields().iter().filter(|field| !columns::is_ours(field.name()))
}

/// The settings that shaped a table, by name. Those left at their defaults are not recorded, so a
/// later version can add one without stopping every table.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
pub struct Settings(BTreeMap<String, Value>);

impl Settings {
    pub fn new(settings: impl IntoIterator<Item = (&'static str, Value)>) -> Self {
        let is_default = |value: &Value| [json!(null), json!(false), json!({})].contains(value);
        Self(
            settings
                .into_iter()
                .filter(|(_, value)| !is_default(value))
                .map(|(name, value)| (name.to_owned(), value))
                .collect(),
        )
    }

    /// The settings that decide what raw holds.
    pub fn of_raw(table: &TableConfig, source: &SourceConfig) -> Result<Self> {
        mask::check_order_is_unmasked(table, source)?;
        let ids = |names: &[String]| names.iter().map(|name| table.column_id(name)).collect::<Vec<_>>();
        let unless_empty = |values: Vec<String>| json!(Some(values).filter(|values| !values.is_empty()));
        let types = table.types.iter().map(|(name, setting)| (table.column_id(name), json!(setting.stored_as())));
        Ok(Self::new([
            ("format", json!(source.format)),
            ("position", json!(source.position.as_deref().map(ids))),
            ("time", json!(source.time.as_deref().map(folded))),
            ("epochs", unless_empty(source.epochs.iter().copied().map(time::display).collect())),
            ("key", json!(table.key.as_deref().map(ids))),
            ("from", json!(table.from.as_ref().map(|from| from.to_lowercase()))),
            ("rename", table.rename.keys().map(|old| (folded(old), json!(table.column_id(old)))).collect()),
            ("exclude", unless_empty(BTreeSet::from_iter(ids(&table.exclude)).into_iter().collect())),
            ("mask", table.mask.iter().map(|(name, mask)| (table.column_id(name), json!(mask))).collect()),
            ("SILT_MASK_KEY", json!(Masker::of(table)?.fingerprint())),
            ("types", types.collect()),
        ]))
    }

    pub fn get(&self, name: &str) -> &Value {
        self.0.get(name).unwrap_or(&Value::Null)
    }

    pub fn differences<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a str> {
        self.0
            .keys()
            .chain(other.0.keys())
            .map(String::as_str)
            .filter(|name| self.get(name) != other.get(name))
            .collect()
    }

    /// Stops a table whose settings are no longer those that it was made with.
    pub fn check_against(&self, recorded: &Self, table: &str) -> Result<()> {
        let changed: Vec<String> = self.differences(recorded).iter().map(|name| format!("`{name}`")).collect();
        match changed.is_empty() {
            true => Ok(()),
            false => Err(Error::stopped(format!("{} changed since the table was written", changed.join(" and ")))
                .hint(format!("run `silt rebuild --table {table}` to apply the change, or undo it"))),
        }
    }
}
