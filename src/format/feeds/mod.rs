//! The feeds. Each file says only where its feed keeps the operation, key, position, time and row.

/// Declares a struct of JSON fields that are all found in one pass over an object.
macro_rules! fields {
    ($(#[$attribute:meta])* $name:ident { $($field:ident),* }) => {
        $(#[$attribute])*
        #[derive(Default)]
        pub struct $name<'a> {
            $(pub $field: Option<Json<'a>>),*
        }

        impl<'a> $name<'a> {
            #[inline(always)]
            pub fn of(object: Option<Json<'a>>) -> Self {
                let mut found = Self::default();
                if let Some(object) = object {
                    object.fields().for_each(|(name, value)| found.set(&name, value));
                }
                found
            }

            #[inline(always)]
            pub fn set(&mut self, name: &str, value: Json<'a>) {
                match name {
                    $(stringify!($field) => self.$field = value.some(),)*
                    _ => {}
                }
            }
        }
    };
}

/// A sentence for [`Format::blind_spots`].
macro_rules! blind_spot {
    ($what:literal) => {
        concat!($what, ": check with `silt verify --against EXPORT`")
    };
}

mod airbyte;
mod audit;
pub(super) mod connect;
mod cosmos;
mod datastream;
mod debezium;
pub(super) mod dms;
mod dynamodb;
mod mongodb;
mod order;
mod presets;
mod rows;
mod snapshot;
mod sqlserver;
mod wal2json;

use std::borrow::Cow;
use std::sync::Arc;

use super::collector::Collector;
use super::decode::Record;
use super::json::{Json, Type};
use super::typing::{Cell, Declared, Kind};
use super::{Changes, Context, Faults, Frame};
use crate::change::Op;
use crate::change::position::Unordered;
use crate::change::time::{self, Tz};
use crate::config::{FormatName, SourceConfig};
use crate::source::Input;
use crate::{Error, Result};

/// In the order of [`FormatName`].
pub(super) const FORMATS: &[Format] = &[
    debezium::FORMAT,
    rows::FORMAT,
    snapshot::FORMAT,
    audit::FORMAT,
    sqlserver::FORMAT,
    dms::FORMAT,
    datastream::FORMAT,
    dynamodb::FORMAT,
    mongodb::FORMAT,
    cosmos::FORMAT,
    wal2json::FORMAT,
    presets::FABRIC,
    presets::DELTA_CDF,
    airbyte::FORMAT,
    presets::FIVETRAN,
    presets::SNOWFLAKE,
];

type ReadFlat = fn(Frame, &SourceConfig, &Input) -> Result<(Changes, Faults)>;
type ReadLog = fn(&Frame, &SourceConfig, &mut Collector<'_>) -> Result<()>;
type NewEnvelopes = fn(&SourceConfig) -> Box<dyn Envelopes>;
/// A row that had to be put together.
type Fields<'a> = Vec<(Cow<'a, str>, Cell<'a>)>;

/// A feed comes as envelopes, as flat rows, or as either.
#[derive(Clone, Copy)]
pub struct Format {
    pub name: FormatName,
    /// Makes a reader for the nested records of one chunk.
    pub(super) envelopes: Option<NewEnvelopes>,
    pub(super) flat: Option<ReadFlat>,
    /// Reads flat records that each hold a row of some table.
    pub(super) log: Option<ReadLog>,
    /// How its CSV spells null, unless `null` says.
    pub(super) null: &'static str,
    /// Sets of columns or dotted paths. A record that has all of one set looks like this feed.
    pub(super) signs: &'static [&'static [&'static str]],
    /// Whether positions are offsets in a database's log, which start again after a failover.
    pub log_based: bool,
    /// Whether a decimal with no schema may be in base64.
    pub connect_decimals: bool,
    /// Whether a row in its JSON names every column of a table, null or not.
    pub sends_every_column: bool,
    /// What starts the name of a column that may hold another's value from before the change.
    pub before_prefix: Option<&'static str>,
    /// Whether it may load a table again, with nothing but the order of delivery to say when.
    pub has_loads: bool,
    /// Whether its flat rows may have been through Debezium, and so hold its placeholder for a value not sent.
    pub(super) passes_placeholders: bool,
    /// Whether a tombstone among its flat rows may be a delete.
    pub(super) has_tombstones: bool,
    /// What its input cannot show, each in a sentence that ends in the command which checks it.
    pub blind_spots: &'static [&'static str],
}

/// Reads nested records one at a time.
pub trait Envelopes {
    /// An error rejects the record for every table.
    fn read(&mut self, record: Record<'_>, out: &mut Collector<'_>) -> Result<()>;

    /// In most feeds a delete is a record of its own, which a tombstone only follows.
    fn read_tombstone(&mut self, _record: Record<'_>, _out: &mut Collector<'_>) -> Result<()> {
        Ok(())
    }

    /// Says that the chunk has no more records.
    fn finish(&mut self, _out: &mut Collector<'_>) -> Result<()> {
        Ok(())
    }

    /// Says that the records come from a file whose schema has these fields.
    fn declare(&mut self, _fields: &Declared) {}

    /// What the chunk has said that the next one needs.
    fn context(&self) -> Context {
        Context::None
    }
}

impl Format {
    const fn named(name: FormatName) -> Self {
        Self {
            name,
            envelopes: None,
            flat: None,
            log: None,
            null: "\\N",
            signs: &[],
            log_based: false,
            connect_decimals: false,
            sends_every_column: false,
            before_prefix: None,
            has_loads: false,
            passes_placeholders: false,
            has_tombstones: false,
            blind_spots: &[],
        }
    }

    /// Plain rows, as an `initial` export holds them.
    pub fn rows() -> &'static Self {
        &rows::FORMAT
    }

    pub fn of(source: &SourceConfig) -> &'static Self {
        &FORMATS[source.format as usize]
    }

    /// Reads positions and times again from the columns that `rows` leaves in raw. No other format can.
    pub fn reread(&self, frame: Frame, ops: Vec<Op>, source: &SourceConfig) -> Option<Result<(Changes, Faults)>> {
        (self.name == FormatName::Rows).then(|| rows::order(frame, ops, source, Faults::new()))
    }

    /// Whether text under an unknown extension is JSON whatever it starts with.
    pub fn expects_json(&self) -> bool {
        self.flat.is_none() && self.log.is_none()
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

fn unordered(name: &str, cause: Unordered) -> Error {
    match cause {
        Unordered::Null => null_position(name),
        Unordered::Time => unreadable_time(name),
    }
}

fn unreadable_time(name: &str) -> Error {
    Error::input(format!("`{name}` is not a time that has one meaning"))
        .hint("write it as 2026-01-31 14:05:00; for 31/01/2026, set `dates` to \"day-first\" or \"month-first\"")
}

/// Whether it took the zone to read this text as this time.
fn is_local(text: &str, micros: i64, zone: Tz) -> bool {
    zone != time::UTC && time::parse_change_time(text, time::UTC) != Some(micros)
}

/// No event carries the rows from one name to the other.
fn renamed(what: &str) -> Error {
    Error::input(format!("{what}, and no event carries its rows over"))
        .hint("pass this record with `on_error = \"quarantine\"`, then run `silt resync --table T --from EXPORT`")
}

fn not_an_event(what: &str, field: &str) -> Error {
    Error::input(format!("the record is not {what}: it has no `{field}`")).hint("check `format`, or mend the record")
}

/// The key that the last record named, which nearly every record repeats.
#[derive(Default)]
struct KeyNames(Arc<[String]>);

impl KeyNames {
    fn of<'a, I: Iterator<Item = Cow<'a, str>>>(&mut self, names: impl Fn() -> I) -> Option<&Arc<[String]>> {
        names().next()?;
        if !names().eq(self.0.iter().map(String::as_str)) {
            self.0 = names().map(Cow::into_owned).collect();
        }
        Some(&self.0)
    }
}

/// An array or object as plain JSON, with each value in it passed through `plain`.
fn write_nested<'a>(nested: Json<'a>, plain: impl Fn(Json<'a>) -> Result<Cell<'a>>) -> Result<Cell<'a>> {
    let members = nested.fields().map(|(name, value)| (Some(name), value));
    let members = members.chain(nested.elements().map(|value| (None, value)));
    let parts =
        members.map(|(name, value)| write_member(name.as_deref(), plain(value)?)).collect::<Result<Vec<_>>>()?;
    let (open, close) = if nested.kind() == Type::Array { ('[', ']') } else { ('{', '}') };
    Ok(Cell { kind: Kind::Nested, text: format!("{open}{}{close}", parts.join(",")).into() })
}

/// An element of an array as JSON, or with a name a field of an object.
fn write_member(name: Option<&str>, cell: Cell<'_>) -> Result<String> {
    let name = name.map(|name| serde_json::to_string(name).map(|name| name + ":")).transpose()?;
    let value = match cell.kind {
        Kind::Text | Kind::ObjectId | Kind::Bytes | Kind::Bare => serde_json::to_string(&cell.text)?.into(),
        Kind::Null => "null".into(),
        _ => cell.text,
    };
    Ok(name.unwrap_or_default() + &value)
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_format_is_at_the_place_of_its_name() {
        assert!(super::FORMATS.iter().enumerate().all(|(place, format)| format.name as usize == place));
    }
}
