//! The columns that we add to each layer, and the names that source columns are stored under.

use arrow::datatypes::{DataType, Field};

use super::types::timestamptz;

pub const OP: &str = "_op";
pub const POSITION: &str = "_position";
pub const CHANGED_AT: &str = "_changed_at";
pub const BATCH_ID: &str = "_batch_id";
/// The order of ingest: a number that rises by one with each event of a table.
pub const ARRIVAL: &str = "_arrival";
pub const INPUT: &str = "_input";
pub const LINE: &str = "_line";
pub const UNSENT: &str = "_unsent";
/// PostgreSQL's address of a change, which stays the same when a replay alters its position.
pub const LSN: &str = "_lsn";
/// Set on a truncate and on the event that completes a snapshot: keys last seen below it are gone.
pub const CLEARS_BELOW: &str = "_clears_below";
/// What an event said of its part in a snapshot, from which its position can be worked out again.
pub const SNAPSHOT: &str = "_snapshot";
/// Only in raw tables from format version 1.
pub const SPELLING: &str = "_spelling";
/// Where `from` names several source tables, the one that an event is of. It is stored and keyed like a source column.
pub const SOURCE_TABLE: &str = "_source_table";
pub const DELETED: &str = "_deleted";
pub const END_POSITION: &str = "_end_position";
pub const VALID_FROM: &str = "_valid_from";
pub const VALID_TO: &str = "_valid_to";
pub const IS_CURRENT: &str = "_is_current";

pub const OF_RAW: [&str; 11] =
    [OP, POSITION, CHANGED_AT, BATCH_ID, ARRIVAL, INPUT, LINE, UNSENT, LSN, CLEARS_BELOW, SNAPSHOT];
pub const OF_HISTORY: [&str; 5] = [POSITION, END_POSITION, VALID_FROM, VALID_TO, IS_CURRENT];

/// The field of one of our own columns.
pub fn field(name: &str) -> Field {
    let data_type = match name {
        CHANGED_AT | VALID_FROM | VALID_TO => timestamptz(),
        BATCH_ID | ARRIVAL | LINE | LSN => DataType::Int64,
        DELETED | IS_CURRENT => DataType::Boolean,
        _ => DataType::Utf8,
    };
    Field::new(name, data_type, true)
}

pub fn is_ours(name: &str) -> bool {
    name.starts_with('_')
        && OF_RAW.iter().chain(&OF_HISTORY).chain(&[DELETED, SPELLING]).any(|ours| ours.eq_ignore_ascii_case(name))
}

/// The name that a source column is stored under. Applying this twice changes nothing more.
pub fn stored_name(source_name: &str) -> String {
    let name = source_name.trim().replace([' ', ',', ';', '{', '}', '(', ')', '=', '\t', '\n', '\r'], "_");
    match name.as_str() {
        "" => "_".to_owned(),
        ours if is_ours(ours) => format!("source{ours}"),
        _ => name,
    }
}

/// A form in which two spellings of one column are equal. Delta ignores case in column names.
pub fn folded(name: &str) -> String {
    stored_name(name).to_lowercase()
}

/// A name as SQL text, whatever it holds.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
