//! SQLite. Its columns have no fixed types, so values travel as JSON and are typed like any other JSON.

use std::path::Path;
use std::time::Duration;

use arrow::datatypes::DataType;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, ffi};

use super::page::{Kind, Pager};
use super::{Column, Database, EachPage, Name, identifier, literal};
use crate::config::live::Server;
use crate::{Error, Result};

const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Sqlite {
    connection: Connection,
    place: String,
}

impl Sqlite {
    pub fn open(path: &Path) -> Result<Self> {
        let place = path.display().to_string();
        let connection =
            Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)
                .and_then(|connection| connection.busy_timeout(BUSY_TIMEOUT).map(|()| connection))
                .map_err(|error| {
                    Error::storage(error).hint("write sqlite://relative/path or sqlite:///absolute/path")
                })?;
        Ok(Self { connection, place })
    }

    /// Holds a read lock until the result is dropped, unless one is held already. A journal that a writer deletes at
    /// that very moment looks like that of a dead writer, so it is looked at again.
    fn begin_reading(&self) -> rusqlite::Result<Option<rusqlite::Transaction<'_>>> {
        let begin = || {
            let transaction =
                self.connection.is_autocommit().then(|| self.connection.unchecked_transaction()).transpose()?;
            self.connection.query_row("PRAGMA schema_version", [], |_| Ok(transaction))
        };
        let looks_dead = |error: &rusqlite::Error| {
            error.sqlite_error().is_some_and(|error| error.extended_code.get() == ffi::SQLITE_READONLY_ROLLBACK)
        };
        let mut attempts = std::iter::repeat_with(begin).take(3);
        attempts.find(|begun| !begun.as_ref().is_err_and(looks_dead)).unwrap_or_else(begin)
    }
}

impl Database for Sqlite {
    fn query(&mut self, sql: &str, each: EachPage<'_>) -> Result<()> {
        let failed = |error| explained(error).at(&self.place);
        let _reading = self.begin_reading().map_err(failed)?;
        let mut statement = self.connection.prepare(sql).map_err(failed)?;
        let (width, mut pager, mut json) = (statement.column_count(), Pager::new(Server::Sqlite, each), Vec::new());
        let mut rows = statement.query([]).map_err(failed)?;
        while let Some(row) = rows.next().map_err(failed)? {
            for column in 0..width {
                json.clear();
                write_json(row.get_ref(column).map_err(failed)?, &mut json).map_err(|error| error.at(&self.place))?;
                pager.push(column, simdutf8::basic::from_utf8(&json).ok().filter(|json| !json.is_empty()));
            }
            pager.end_row()?;
        }
        pager.flush()
    }

    fn tables(&mut self) -> Result<Vec<String>> {
        self.values("SELECT name FROM pragma_table_list WHERE type = 'table' AND name NOT GLOB 'sqlite_*' ORDER BY 1")
    }

    fn schema_of(&mut self, _table: &Name) -> Result<Option<String>> {
        Ok(None)
    }

    fn columns(&mut self, table: &Name) -> Result<Vec<Column>> {
        let table = literal(Server::Sqlite, &table.table);
        let this: &mut dyn Database = self;
        let rows =
            this.texts(&format!("SELECT name, upper(type), pk FROM pragma_table_xinfo({table}) WHERE hidden <> 1"))?;
        let column = |[name, declared, key]: [String; 3]| {
            let is_time = declared.contains("DATE") || declared.contains("TIME");
            let kind = Kind::Of(if is_time { crate::change::types::timestamp() } else { DataType::Utf8 });
            Column { selected: identifier(Server::Sqlite, &name), name, declared, in_primary_key: key != "0", kind }
        };
        Ok(rows.into_iter().map(column).collect())
    }

    /// There is one writer at a time, so ids commit in order.
    fn writers(&mut self, _only: Option<&Name>) -> Result<Option<Vec<String>>> {
        Ok(Some(Vec::new()))
    }

    fn last_id(&mut self, table: &Name, _column: &str) -> Result<Option<i64>> {
        if self.value("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_sequence'")?.is_none() {
            return Ok(None);
        }
        let table = literal(Server::Sqlite, &table.table);
        self.integer(&format!("SELECT seq FROM sqlite_sequence WHERE name = {table} COLLATE NOCASE"))
    }
}

fn explained(error: rusqlite::Error) -> Error {
    match error.sqlite_error().map(|error| error.extended_code.get()) {
        Some(ffi::SQLITE_READONLY_ROLLBACK) => Error::storage("a writer died in the middle of a transaction")
            .hint("start the application, or query the file with `sqlite3`: either rolls it back, and silt only reads"),
        _ => Error::storage(error).hint("check the file, and run again"),
    }
}

/// Writes nothing for a null.
fn write_json(value: ValueRef<'_>, json: &mut Vec<u8>) -> Result<()> {
    let not_text = |_| Error::input("a text value is not UTF-8").hint("mend the row, or store the value as a BLOB");
    match value {
        ValueRef::Null => {}
        ValueRef::Integer(integer) => serde_json::to_writer(json, &integer)?,
        ValueRef::Real(real) if real.is_finite() => serde_json::to_writer(json, &real)?,
        ValueRef::Real(real) => serde_json::to_writer(json, if real > 0.0 { "Infinity" } else { "-Infinity" })?,
        ValueRef::Text(text) => serde_json::to_writer(json, simdutf8::basic::from_utf8(text).map_err(not_text)?)?,
        ValueRef::Blob(bytes) => serde_json::to_writer(json, &format!("\\x{}", hex::encode(bytes)))?,
    }
    Ok(())
}
