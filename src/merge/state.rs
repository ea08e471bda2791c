//! The bookmark of a current or history table: how much of which raw table it holds, under which settings.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::config::{Deletes, NullKeeps, Snapshots, TableConfig, Truncates, Write};
use crate::lake::{Draft, Layer, Table};
use crate::raw::{RawState, Settings};
use crate::{Error, Result};

const PROPERTY: &str = "silt.applied";

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Applied {
    pub raw_id: String,
    pub raw_edition: u64,
    pub key: Vec<String>,
    pub settings: Settings,
    pub snapshots: Option<Snapshots>,
    /// The table is a replay of the raw events up to this one.
    pub arrival: i64,
    pub highest_position: String,
    pub newest_change: Option<i64>,
    /// The highest position and the latest time of the truncates and complete snapshots applied.
    pub last_cut: Option<(String, i64)>,
}

impl Applied {
    pub fn of(table: &Table) -> Result<Self> {
        table.property(PROPERTY)
    }

    pub fn save(&self, table: &mut Draft) -> Result<()> {
        table.set_property(PROPERTY, self)
    }

    /// The bookmark of a table that has applied nothing.
    pub fn fresh(table: &TableConfig, layer: Layer, raw: &Table, raw_state: &RawState) -> Self {
        let history = layer == Layer::History;
        let ids = |names: &Vec<String>| {
            names.iter().map(|name| table.column_id(name)).collect::<std::collections::BTreeSet<_>>()
        };
        let settings = Settings::new([
            ("track", json!(table.track.as_ref().filter(|_| history).map(ids))),
            ("untracked", json!(table.untracked.as_ref().filter(|_| history).map(ids))),
            ("deletes", json!(table.deletes == Deletes::Soft && !history)),
            ("truncates", json!(table.truncates == Truncates::Ignore)),
            ("write", json!(table.write == Write::CopyOnWrite)),
            (
                "null_keeps",
                if let NullKeeps::Columns(names) = &table.null_keeps {
                    json!(ids(names))
                } else {
                    json!(table.null_keeps)
                },
            ),
        ]);
        let key = raw_state.stored_key(table, raw.schema()).unwrap_or_default();
        let snapshots = table.snapshots.filter(|_| raw_state.timeline.copies.later().next().is_some());
        Self {
            raw_id: raw.id().to_owned(),
            raw_edition: raw_state.edition,
            key,
            settings,
            snapshots,
            ..Self::default()
        }
    }

    /// Whether the table can go on from here. If not, it must be replayed; an error means that it must stop.
    pub fn continues_as(&self, fresh: &Self, raw_state: &RawState, table: &str) -> Result<bool> {
        if self.raw_id != fresh.raw_id {
            return Err(Error::stopped("the raw table is not the one that this table was made from")
                .hint(format!("if the new one has every event, run `silt rebuild --table {table}`")));
        }
        fresh.settings.check_against(&self.settings, table)?;
        let same_snapshots = self.snapshots.is_none() || fresh.snapshots.is_none() || self.snapshots == fresh.snapshots;
        Ok(self.raw_edition == fresh.raw_edition && self.arrival <= raw_state.last_arrival && same_snapshots)
    }
}
