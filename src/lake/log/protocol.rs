//! What a table asks of its readers and writers, and its schema in the log's own form.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use deltalake::kernel::StructType;
use deltalake::kernel::engine::arrow_conversion::{TryIntoArrow, TryIntoKernel};

use super::{Metadata, Protocol};
use crate::{Error, Result};

pub const FORMAT_PROPERTY: &str = "silt.formatVersion";
pub const FORMAT_VERSION: u32 = 2;
pub const VECTORS_PROPERTY: &str = "delta.enableDeletionVectors";
const VECTORS: &str = "deletionVectors";
const LOCAL_TIMES: &str = "timestampNtz";
/// Other engines list these when they touch a table. They bind us only through the properties below.
const IDLE_FEATURES: [&str; 7] = [
    "appendOnly",
    "invariants",
    "checkConstraints",
    "changeDataFeed",
    "generatedColumns",
    "columnMapping",
    "vacuumProtocolCheck",
];
/// Properties that would oblige a writer to do what we do not, with the value that turns each off.
const DUTIES: [(&str, &str); 4] = [
    ("delta.appendOnly", "false"),
    ("delta.enableChangeDataFeed", "false"),
    ("delta.columnMapping.mode", "none"),
    ("delta.constraints.", ""),
];

pub fn parse_schema(text: &str) -> Result<SchemaRef> {
    let schema: Schema = (&serde_json::from_str::<StructType>(text)?).try_into_arrow()?;
    Ok(Arc::new(schema))
}

pub fn print_schema(schema: &Schema) -> Result<String> {
    let schema: StructType = schema.try_into_kernel()?;
    Ok(serde_json::to_string(&schema)?)
}

/// The least that readers must support, so that as many engines as possible can read the table.
pub fn needed(schema: &Schema, vectors: bool) -> Protocol {
    let local_times =
        schema.flattened_fields().iter().any(|field| matches!(field.data_type(), DataType::Timestamp(_, None)));
    let features = [(VECTORS, vectors), (LOCAL_TIMES, local_times)];
    let features: Vec<String> = features.iter().filter(|(_, used)| *used).map(|(name, _)| (*name).to_owned()).collect();
    match features.is_empty() {
        true => Protocol { min_reader_version: 1, min_writer_version: 2, ..Protocol::default() },
        false => Protocol {
            min_reader_version: 3,
            min_writer_version: 7,
            reader_features: Some(features.clone()),
            writer_features: Some(features),
        },
    }
}

/// Refuses a table that we could misread.
pub fn check_readable(protocol: &Protocol, metadata: &Metadata) -> Result<()> {
    match metadata.configuration.get(FORMAT_PROPERTY).and_then(|version| version.parse::<u32>().ok()) {
        None => {
            return Err(Error::stopped("this Delta table was not written by silt")
                .hint("use another `warehouse` or table name"));
        }
        Some(version) if version > FORMAT_VERSION => {
            return Err(Error::stopped(format!(
                "the table has format version {version}, and this silt knows {FORMAT_VERSION}"
            ))
            .hint("upgrade silt"));
        }
        Some(_) => {}
    }
    let mapped = metadata.configuration.get(DUTIES[2].0).is_some_and(|mode| mode != DUTIES[2].1);
    let foreign = unknown_feature(&protocol.reader_features)
        .or(mapped.then_some("column mapping"))
        .or((!metadata.partition_columns.is_empty()).then_some("partitioning"));
    foreign.map_or(Ok(()), |feature| Err(unsupported(feature)))
}

/// Refuses a table to which another engine has added a duty that we would break.
pub fn check_writable(protocol: &Protocol, metadata: &Metadata) -> Result<()> {
    let binds =
        |(key, value): &(&String, &String)| DUTIES.iter().any(|(duty, off)| key.starts_with(duty) && value != off);
    let duty = metadata.configuration.iter().find(binds).map(|(key, _)| key.as_str());
    duty.or_else(|| unknown_feature(&protocol.writer_features)).map_or(Ok(()), |feature| Err(unsupported(feature)))
}

fn unknown_feature(features: &Option<Vec<String>>) -> Option<&str> {
    let known = |name: &&str| [VECTORS, LOCAL_TIMES].contains(name) || IDLE_FEATURES.contains(name);
    features.iter().flatten().map(String::as_str).find(|name| !known(name))
}

fn unsupported(feature: &str) -> Error {
    Error::stopped(format!("another engine has turned on `{feature}`, which silt does not support"))
        .hint("turn it off in that engine; or, for a current or history table, delete its folder and run `silt sync`")
}
