//! `from`: the source table that a table takes, or a pattern or a list of several.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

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

#[derive(Clone, Debug)]
pub struct Patterns {
    pub written: Vec<String>,
    taken: GlobSet,
    left_out: GlobSet,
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
        Patterns::new(written).map(Self::Several).map_err(serde::de::Error::custom)
    }
}

impl Patterns {
    fn new(written: Vec<String>) -> Result<Self, String> {
        if written.iter().all(|pattern| pattern.starts_with('!')) {
            return Err("`from` names no source table".to_owned());
        }
        let (mut taken, mut left_out) = (GlobSetBuilder::new(), GlobSetBuilder::new());
        for pattern in &written {
            let (set, name) = match pattern.strip_prefix('!') {
                Some(name) => (&mut left_out, name),
                None => (&mut taken, pattern.as_str()),
            };
            let glob = GlobBuilder::new(&as_path(name)).literal_separator(true).build();
            set.add(glob.map_err(|error| format!("`{pattern}` is no pattern: {}", error.kind()))?);
        }
        let build = |set: GlobSetBuilder| set.build().map_err(|error| error.to_string());
        Ok(Self { taken: build(taken)?, left_out: build(left_out)?, written })
    }

    /// Like a plain name, a pattern may leave out the database, the schema or both.
    pub fn matches(&self, origin: &str) -> bool {
        let path = as_path(origin);
        let without_schema = path.split_once('/').zip(path.rsplit_once('/'));
        let without_schema = without_schema.map(|((database, _), (_, table))| format!("{database}/{table}"));
        let ends = std::iter::successors(Some(path.as_str()), |name| Some(name.split_once('/')?.1));
        let is_in = |set: &GlobSet| ends.clone().chain(without_schema.as_deref()).any(|name| set.is_match(name));
        is_in(&self.taken) && !is_in(&self.left_out)
    }
}

/// So that `*` stops at a dot, and case does not matter.
fn as_path(name: &str) -> String {
    name.to_lowercase().replace('.', "/")
}
