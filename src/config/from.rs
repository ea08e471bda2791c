//! `from`: the source table that a table takes, or a pattern or a list of several.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use super::Patterns;

/// How a table's rows relate to its source tables.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq)]
pub enum Origins {
    One,
    /// Several that share one set of keys, so that a row may move from one to another.
    Partitions,
    /// Several that have nothing in common but the table, since `_source_table` is in its key.
    Shards,
}

impl Origins {
    pub fn are_several(self) -> bool {
        self != Self::One
    }

    /// The shard that a source table is, or "" if its positions can be compared with those of all the others.
    pub fn shard(self, source_table: &str) -> &str {
        if self == Self::Shards { source_table } else { "" }
    }
}

#[derive(Clone, Debug)]
pub enum SourceTables {
    One(String),
    Several(Patterns),
}

impl SourceTables {
    /// As a table's settings record it.
    pub fn recorded(&self) -> Value {
        match self {
            Self::One(name) => json!(name.to_lowercase()),
            Self::Several(Patterns { written, .. }) => {
                json!(written.iter().map(|pattern| pattern.to_lowercase()).collect::<std::collections::BTreeSet<_>>())
            }
        }
    }
}

impl<'de> Deserialize<'de> for SourceTables {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a name, a pattern such as \"orders_*\", or a list of them")]
        enum Written {
            One(String),
            Many(Vec<String>),
        }
        let written = match Written::deserialize(deserializer)? {
            Written::One(name) if !name.contains(['*', '?', '[', '{']) => return Ok(Self::One(name)),
            Written::One(pattern) => vec![pattern],
            Written::Many(patterns) => patterns,
        };
        Patterns::try_from(written).map(Self::Several).map_err(serde::de::Error::custom)
    }
}
