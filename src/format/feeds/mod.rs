//! The feeds. Each file says only where its feed keeps the operation, key, position, time and row.

mod connect;
mod debezium;
mod rows;

use arrow::datatypes::Schema;

use super::collector::Collector;
use super::decode::Record;
use super::{Changes, Faults, Frame};
use crate::change::Op;
use crate::config::SourceConfig;
use crate::error::suggest;
use crate::{Error, Result};

const FORMATS: &[Format] = &[debezium::FORMAT, rows::FORMAT];

type ReadFlat = fn(Frame, &SourceConfig) -> Result<(Changes, Faults)>;

/// A feed comes as envelopes, as flat rows, or as either.
#[derive(Clone, Copy)]
pub struct Format {
    pub name: &'static str,
    /// Makes a reader for the nested records of one chunk.
    pub(super) envelopes: Option<fn(&SourceConfig) -> Box<dyn Envelopes>>,
    pub(super) flat: Option<ReadFlat>,
    /// Whether positions are offsets in a database's log, which start again after a failover.
    pub log_based: bool,
    /// Whether a decimal with no schema may be in base64.
    pub connect_decimals: bool,
}

/// Reads nested records one at a time.
pub trait Envelopes {
    /// An error rejects the record for every table.
    fn read(&mut self, record: Record<'_>, out: &mut Collector<'_>) -> Result<()>;

    /// Says that the records come from a file with this schema.
    fn declare(&mut self, _schema: &Schema) {}
}

impl Format {
    const fn named(name: &'static str) -> Self {
        Self { name, envelopes: None, flat: None, log_based: false, connect_decimals: false }
    }

    /// Plain rows, as an `initial` export holds them.
    pub fn rows() -> &'static Self {
        &rows::FORMAT
    }

    pub fn of(source: &SourceConfig) -> Result<&'static Self> {
        FORMATS.iter().find(|format| format.name == source.format).ok_or_else(|| {
            Error::config(format!("[sources.{}]: unknown format `{}`", source.name, source.format))
                .hint(suggest(&source.format, FORMATS.iter().map(|format| format.name)))
        })
    }

    /// Reads positions and times again from the columns that `rows` leaves in raw. No other format can.
    pub fn reread(&self, frame: Frame, ops: Vec<Op>, source: &SourceConfig) -> Option<Result<(Changes, Faults)>> {
        (self.name == rows::FORMAT.name).then(|| rows::order(frame, ops, source, Faults::new()))
    }

    /// Whether text under an unknown extension is JSON whatever it starts with.
    pub fn expects_json(&self) -> bool {
        self.flat.is_none()
    }
}

/// The word is shown only if it is short and plain, as an operation is and most data is not.
fn unknown_operation(word: Option<&str>) -> Error {
    let message = match word {
        None | Some("") => "the operation is missing".to_owned(),
        Some(word) if word.len() <= 2 => format!("unknown operation `{word}`"),
        Some(_) => "unknown operation".to_owned(),
    };
    Error::input(message).hint("use c, u, d, r or t, or a word such as insert, update, upsert or delete")
}

fn null_position(name: &str) -> Error {
    Error::input(format!("the position `{name}` is null")).hint("mend the record, or name other fields in `position`")
}
