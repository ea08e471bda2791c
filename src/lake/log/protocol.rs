//! What a table asks of its readers and writers.

use arrow::datatypes::{DataType, Schema};

use super::{Metadata, Protocol, schema};
use crate::{Error, Result};

pub const FORMAT_PROPERTY: &str = "silt.formatVersion";
pub const FORMAT_VERSION: u32 = 2;
pub const VECTORS_PROPERTY: &str = "delta.enableDeletionVectors";
const MAPPING_PROPERTY: &str = "delta.columnMapping.mode";
const VECTORS: &str = "deletionVectors";
const LOCAL_TIMES: &str = "timestampNtz";
const MAPPING: &str = "columnMapping";
/// From these versions on, a protocol lists its features.
const LISTING_READER: u32 = 3;
const LISTING_WRITER: u32 = 7;
/// The features that came before lists, each with the writer version that implies it. They bind us
/// only once a property or a column's rule uses them.
const LEGACY_FEATURES: [(&str, u32); 7] = [
    ("appendOnly", 2),
    ("invariants", 2),
    ("checkConstraints", 3),
    ("changeDataFeed", 4),
    ("generatedColumns", 4),
    (MAPPING, 5),
    ("identityColumns", 6),
];
/// Switches that would oblige a writer to do what we do not.
const DUTIES: [&str; 2] = ["delta.appendOnly", "delta.enableChangeDataFeed"];
const CONSTRAINTS: &str = "delta.constraints.";

/// The least that a table needs, so that as many engines as possible can read it, added to all that it `held`.
pub fn raised(held: &Protocol, schema: &Schema, vectors: bool) -> Protocol {
    let local_times =
        schema.flattened_fields().iter().any(|field| matches!(field.data_type(), DataType::Timestamp(_, None)));
    let needed = [(VECTORS, vectors), (LOCAL_TIMES, local_times)].into_iter().filter(|(_, used)| *used);
    let is_held = |name: &str| held.reader_features.iter().flatten().any(|held| held == name);
    let lacking: Vec<&str> = needed.map(|(name, _)| name).filter(|name| !is_held(name)).collect();
    if lacking.is_empty() {
        let plain = Protocol { min_reader_version: 1, min_writer_version: 2, ..Protocol::default() };
        return if *held == Protocol::default() { plain } else { held.clone() };
    }
    let implied = LEGACY_FEATURES.iter().filter(|(_, version)| *version <= held.min_writer_version);
    let mut of_writers =
        held.writer_features.clone().unwrap_or_else(|| implied.map(|(name, _)| (*name).to_owned()).collect());
    let mut of_readers = held.reader_features.clone().unwrap_or_default();
    let maps = held.min_reader_version == 2 || of_writers.iter().any(|name| name == MAPPING);
    for name in maps.then_some(MAPPING).into_iter().chain(lacking) {
        for features in [&mut of_readers, &mut of_writers] {
            if !features.iter().any(|held| held == name) {
                features.push(name.to_owned());
            }
        }
    }
    Protocol {
        min_reader_version: LISTING_READER,
        min_writer_version: LISTING_WRITER,
        reader_features: Some(of_readers),
        writer_features: Some(of_writers),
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
    let mapped = metadata.setting(MAPPING_PROPERTY).is_some_and(|mode| !mode.eq_ignore_ascii_case("none"));
    let foreign = unknown_feature(&protocol.reader_features)
        .or((protocol.min_reader_version > LISTING_READER).then(|| "a later reader version".to_owned()))
        .or(mapped.then(|| "column mapping".to_owned()))
        .or((!metadata.partition_columns.is_empty()).then(|| "partitioning".to_owned()));
    refuse(foreign)
}

/// Refuses a table to which another engine has added a duty that we would break.
pub fn check_writable(protocol: &Protocol, metadata: &Metadata) -> Result<()> {
    let is_on = |name: &&str| metadata.setting(name).is_some_and(|on| !on.eq_ignore_ascii_case("false"));
    let mut names = metadata.configuration.keys().map(String::as_str);
    let property = DUTIES.into_iter().find(is_on).or_else(|| names.find(|name| name.starts_with(CONSTRAINTS)));
    let duty = (property.map(|name| format!("`{name}`")))
        .or_else(|| schema::any_rule(&metadata.schema_string))
        .or_else(|| unknown_feature(&protocol.writer_features))
        .or((protocol.min_writer_version > LISTING_WRITER).then(|| "a later writer version".to_owned()));
    refuse(duty)
}

fn unknown_feature(features: &Option<Vec<String>>) -> Option<String> {
    let is_known = |name: &str| {
        [VECTORS, LOCAL_TIMES, "vacuumProtocolCheck"].contains(&name)
            || LEGACY_FEATURES.iter().any(|(legacy, _)| *legacy == name)
    };
    features.iter().flatten().find(|name| !is_known(name)).map(|name| format!("`{name}`"))
}

fn refuse(feature: Option<String>) -> Result<()> {
    let Some(feature) = feature else { return Ok(()) };
    Err(Error::stopped(format!("another engine has turned on {feature}, which silt does not support"))
        .hint("turn it off in that engine; or, for a current or history table, delete its folder and run `silt sync`"))
}
