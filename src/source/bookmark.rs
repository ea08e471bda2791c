//! How far a source has been read, in the form of the table properties that its reader keeps.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::ledger;
use crate::Result;
use crate::lake::Table;

pub const FILES: &str = "silt.files";
pub const DELTA: &str = "silt.deltaSource";
pub const OFFSETS: &str = "silt.offsets";
pub const POLLED: &str = "silt.polled";
const ALL: [&str; 4] = [FILES, DELTA, OFFSETS, POLLED];

/// Table properties, each with its value as JSON.
pub type Properties = Vec<(&'static str, String)>;

pub fn property(name: &'static str, value: &impl Serialize) -> Result<(&'static str, String)> {
    Ok((name, serde_json::to_string(value)?))
}

/// The default is the start of the input. It is cheap to clone, since thousands of tables may share one.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(from = "BTreeMap<String, String>", into = "BTreeMap<String, String>")]
pub struct Bookmark {
    properties: Arc<BTreeMap<String, String>>,
    id: u64,
}

impl Bookmark {
    /// The one in raw's last commit.
    pub fn of(raw: &Table) -> Self {
        let own = |name: &str| Some((name.to_owned(), raw.property_json(name)?.to_owned()));
        ALL.into_iter().filter_map(own).collect::<BTreeMap<_, _>>().into()
    }

    /// Whether a property is a part of a bookmark, and not about one table alone.
    pub fn has_property(name: &str) -> bool {
        ALL.contains(&name)
    }

    /// The same for two bookmarks that have read the same input.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn property_json(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(String::as_str)
    }

    pub fn with(&self, moved: &Properties) -> Self {
        let mut properties = BTreeMap::clone(&self.properties);
        let own = moved.iter().filter(|(name, _)| Self::has_property(name));
        properties.extend(own.map(|(name, json)| ((*name).to_owned(), json.clone())));
        properties.into()
    }

    /// A view of a table in which a reader finds this bookmark.
    pub fn laid_over(&self, table: &Table) -> Table {
        table.with_properties(ALL.map(|name| (name, self.property_json(name))))
    }
}

impl From<BTreeMap<String, String>> for Bookmark {
    fn from(properties: BTreeMap<String, String>) -> Self {
        let digest = |(name, json): (&String, &String)| {
            (name == FILES).then(|| ledger::digest_of(json)).flatten().unwrap_or_else(|| xxh3_64(json.as_bytes()))
        };
        Self { id: properties.iter().map(digest).fold(0, u64::wrapping_add), properties: Arc::new(properties) }
    }
}

impl From<Bookmark> for BTreeMap<String, String> {
    fn from(bookmark: Bookmark) -> Self {
        Arc::unwrap_or_clone(bookmark.properties)
    }
}
