//! The bookmark of a current or history table: how much of which raw table it holds, under which settings.

use std::collections::BTreeMap;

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
    pub newest_change: Option<i64>,
    /// Unless the table has shards, whose positions cannot be compared.
    #[serde(flatten)]
    pub marks: Marks,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub shards: BTreeMap<String, Marks>,
}

/// How far one log has been applied.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Marks {
    pub highest_position: String,
    /// The highest position and the latest time of the truncates and complete snapshots applied.
    pub last_cut: Option<(String, i64)>,
}

impl Marks {
    pub fn raise(&mut self, position: &str) {
        if *position > *self.highest_position {
            position.clone_into(&mut self.highest_position);
        }
    }
}

impl Applied {
    /// `None` for a shard that has had no event.
    pub fn marks_of(&self, shard: &str) -> Option<&Marks> {
        if shard.is_empty() { Some(&self.marks) } else { self.shards.get(shard) }
    }

    pub fn marks_mut(&mut self, shard: &str) -> &mut Marks {
        if shard.is_empty() { &mut self.marks } else { self.shards.entry(shard.to_owned()).or_default() }
    }

    /// Takes in how far another share of the same merge has come.
    #[cfg(feature = "cluster")]
    pub fn raised_to(mut self, other: &Self) -> Self {
        self.newest_change = self.newest_change.max(other.newest_change);
        self.marks.raise(&other.marks.highest_position);
        other.shards.iter().for_each(|(shard, marks)| self.marks_mut(shard).raise(&marks.highest_position));
        self
    }

    /// In any shard.
    pub fn highest_position(&self) -> &str {
        self.shards
            .values()
            .map(|own| own.highest_position.as_str())
            .fold(self.marks.highest_position.as_str(), Ord::max)
    }

    pub fn has_cuts(&self) -> bool {
        self.shards.values().chain([&self.marks]).any(|marks| marks.last_cut.is_some())
    }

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
        let snapshots = table.snapshots.filter(|_| raw_state.sources.have_later_copy());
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
