//! The settings of a source that is a server and not a folder.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::SourceConfig;
use crate::{Error, Result};

/// It may hold a password, so it is never printed whole.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct Url(pub String);

#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub struct Connection(#[serde(deserialize_with = "super::parse::scalars_as_text")] pub BTreeMap<String, String>);

impl std::fmt::Debug for Url {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}://", self.0.split("://").next().unwrap_or_default())
    }
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

pub(super) fn check(source: &SourceConfig) -> Result<()> {
    let client = source.url.is_some() || source.schema_registry.is_some() || !source.connection.0.is_empty();
    match client || source.topics.is_some() || source.table.is_some() || source.look_back.is_some() {
        true => {
            Err(Error::config("live sources are not built yet").hint("export the changes to files, and set `path`"))
        }
        false => Ok(()),
    }
}
