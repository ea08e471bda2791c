//! The values of a source's `format`.

use std::fmt;
use std::str::FromStr;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

use super::parse::reword;
use crate::Error;

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum FormatName {
    Debezium,
    #[default]
    Rows,
    Snapshot,
    Audit,
    Sqlserver,
    Dms,
    Datastream,
    Dynamodb,
    Mongodb,
    Cosmos,
    Wal2json,
    Fabric,
    DeltaCdf,
    Airbyte,
    Fivetran,
    Snowflake,
}

impl fmt::Display for FormatName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for FormatName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::deserialize(name.into_deserializer()).map_err(|error: serde::de::value::Error| reword(&error.to_string()))
    }
}

impl FormatName {
    /// Whether its events, or the folders that they are in, say which table they are of.
    pub fn names_tables(self) -> bool {
        use FormatName::{Audit, Datastream, Debezium, Dms, Dynamodb, Fabric, Mongodb, Wal2json};
        matches!(self, Debezium | Audit | Dms | Datastream | Dynamodb | Mongodb | Wal2json | Fabric)
    }
}
