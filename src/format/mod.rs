//! From chunks of input to changes: what each record does, to which row, and where in the log.
//!
//! `decode` turns bytes into records, a file in `feeds` says where a feed keeps its operation, key,
//! position, time and row, and `typing` gives values their types.

mod alteration;
mod changes;
mod channel;
mod collector;
mod ddl;
mod decode;
mod feeds;
mod frame;
#[cfg(test)]
mod fuzz;
pub mod json;
pub mod local;
mod placeholder;
mod recognise;
mod route;
pub mod typing;

pub use self::alteration::{Alteration, ColumnChange, Fill};
pub use self::changes::{Changes, Context, Decoded, DynamoDbFeed, Images, Mark, Reject, SnapshotRow, Stamp};
pub use self::channel::{Channel, Deletes, Guids};
pub use self::decode::{decode, decode_some, excerpt, to_json_lines};
pub use self::feeds::Format;
pub use self::frame::{COLUMNS_MAX, Column, Faults, Frame, Values, check_width};
pub use self::recognise::recognise;
pub use self::route::{Route, is_same_table, is_within};
