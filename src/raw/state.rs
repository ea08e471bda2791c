//! What a raw table records about itself, in a property that commits with its data.

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::{FieldRef, Schema};
use serde::{Deserialize, Serialize};

use super::Settings;
use super::source_table::Sources;
use crate::Result;
use crate::change::columns::{self, folded};
use crate::config::TableConfig;
use crate::format::typing::Evidence;
use crate::lake::{Draft, Overtaken, Table};

const PROPERTY: &str = "silt.raw";
/// The highest `_arrival` ever given out, in a counter so that a RESTORE cannot make one repeat.
pub const ARRIVALS: &str = "silt.arrivals";

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RawState {
    pub settings: Settings,
    /// Changes whenever events that were already stored are altered or taken away.
    pub edition: u64,
    pub last_arrival: i64,
    /// As the config or the feed spells it.
    pub key: Option<Vec<String>>,
    /// The source table that the events came from, unless `from` names several.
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
    /// In the format `snapshot`, the `time` column has differed from row to row, so it does not date a file.
    pub has_row_times: bool,
    /// Why the table may differ from its source in ways that only a resync can mend.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs_copy: Option<String>,
    #[serde(flatten)]
    pub sources: Sources,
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

    /// Lets a long job on raw go on if the runs that overtook it have only added events, in the same columns.
    pub fn check_only_appended(Overtaken { base, latest, contested }: &Overtaken) -> Result<()> {
        let (was, now) = (Self::of(base)?, Self::of(latest)?);
        let is_alike = was.edition == now.edition && was.key == now.key && base.schema() == latest.schema();
        if is_alike && contested.is_empty() { Ok(()) } else { Err(latest.lost_race()) }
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
