//! The settings that a table was written under, so that a change to one is noticed.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::mask::{self, Masker};
use crate::change::columns::folded;
use crate::change::time;
use crate::config::{SourceConfig, SourceTables, TableConfig};
use crate::{Error, Result};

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
            ("from", json!(table.from.as_ref().map(SourceTables::recorded))),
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
