//! The actions of the Delta protocol, as far as our tables can hold them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// One line of a commit, or one row of a checkpoint. At most one field is set.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Action {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub add: Option<Add>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remove: Option<Remove>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meta_data: Option<Metadata>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub txn: Option<Transaction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit_info: Option<CommitInfo>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Add {
    pub path: String,
    pub partition_values: BTreeMap<String, Option<String>>,
    pub size: u64,
    pub modification_time: i64,
    pub data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stats: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<Tags>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<DeletionVector>,
}

/// Other writers' tags are passed over.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq)]
pub struct Tags {
    /// The length of the file's footer, and its CRC-32 in hexadecimal.
    #[serde(rename = "silt.footer", skip_serializing_if = "Option::is_none")]
    pub footer: Option<String>,
    /// About how many bytes its rows take in memory.
    #[serde(rename = "silt.memory", skip_serializing_if = "Option::is_none")]
    pub memory: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Remove {
    pub path: String,
    pub deletion_timestamp: Option<i64>,
    pub data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<DeletionVector>,
}

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct DeletionVector {
    pub storage_type: String,
    pub path_or_inline_dv: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    pub size_in_bytes: u64,
    pub cardinality: u64,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub struct Metadata {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    pub format: Format,
    pub schema_string: String,
    pub partition_columns: Vec<String>,
    pub created_time: Option<i64>,
    pub configuration: BTreeMap<String, String>,
}

impl Metadata {
    /// One of Delta's own properties, whose names may be in any case.
    pub fn setting(&self, name: &str) -> Option<&str> {
        let in_any_case = || self.configuration.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
        self.configuration.get_key_value(name).or_else(in_any_case).map(|(_, value)| value.as_str())
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq)]
#[serde(default)]
pub struct Format {
    provider: String,
    options: BTreeMap<String, String>,
}

impl Default for Format {
    fn default() -> Self {
        Self { provider: "parquet".to_owned(), options: BTreeMap::new() }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct Protocol {
    pub min_reader_version: u32,
    pub min_writer_version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reader_features: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writer_features: Option<Vec<String>>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Transaction {
    pub app_id: String,
    pub version: i64,
    /// Under `delta.setTransactionRetentionDuration`, other engines drop a transaction that lacks it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_updated: Option<i64>,
}

/// Only the time is read back, because other writers may put anything in the rest.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CommitInfo {
    pub timestamp: Option<i64>,
    #[serde(skip_deserializing)]
    pub operation: &'static str,
    #[serde(skip_deserializing)]
    pub operation_parameters: BTreeMap<String, String>,
    #[serde(skip_deserializing)]
    pub engine_info: &'static str,
    /// Lets a writer recognise a commit of its own whose reply was lost.
    #[serde(skip_deserializing)]
    pub txn_id: String,
}

macro_rules! into_action {
    ($($kind:ty => $field:ident),*) => {$(
        impl From<$kind> for Action {
            fn from(action: $kind) -> Self {
                Self { $field: Some(action), ..Self::default() }
            }
        }
    )*};
}

into_action!(Add => add, Remove => remove, Metadata => meta_data, Protocol => protocol, Transaction => txn, CommitInfo => commit_info);
