//! MySQL.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use futures::{StreamExt, TryStreamExt};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, Opts, OptsBuilder, Row, SslOpts, Value};
use tokio_postgres::config::SslMode;

use super::client::{Client, Settings};
use super::page::{Kind, Pager};
use super::{Address, Column, Database, EachPage, Name, identifier, literal};
use crate::change::types;
use crate::config::live::Server;
use crate::{Error, Result};

const ROWS_PER_WAIT: usize = 256;
/// Each query must see all that has committed before it, and no more.
const BEGIN: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; START TRANSACTION READ ONLY";
const END: &str = "ROLLBACK AND NO CHAIN NO RELEASE";
/// The threads that are writing. The query's own lock shows that locks are being recorded at all.
const LOCKS: &str = "
    SELECT IF(lock_type = 'SHARED_READ', 'own', owner_thread_id) FROM performance_schema.metadata_locks
    WHERE object_type = 'TABLE' AND NOT @@read_only
      AND (lock_type NOT IN ('SHARED', 'SHARED_HIGH_PRIO', 'SHARED_READ') OR object_name = 'metadata_locks')";
/// After a restart it holds the locks of prepared transactions, whose own threads are gone.
const MAIN_THREAD: &str = "1";
/// The server's code for a table that may not be read whole.
const DENIED: &str = "ERROR 1142";

pub struct Mysql {
    /// Always there, until it is taken to say goodbye.
    session: Option<Conn>,
    client: Client,
}

impl Mysql {
    pub fn connect(address: &Address) -> Result<Self> {
        let mut settings = Settings::of(address)?;
        let password = settings.named.remove("password");
        // Left alone, the client would leave a local port for the server's socket file.
        settings.named.entry("prefer_socket".to_owned()).or_insert_with(|| "false".to_owned());
        let (client, tls) = (Client::new(&settings)?, &settings.tls);
        let options = Opts::from_url(&settings.url()).map_err(|error| client.bad_setting(&error))?;
        let password = password.or(options.pass().map(str::to_owned));
        let asked_for_tls = options.ssl_opts().cloned();
        let plain = OptsBuilder::from_opts(options).pass(password);
        let encrypted = plain.clone().ssl_opts(asked_for_tls.unwrap_or_else(|| {
            SslOpts::default()
                .with_root_certs(tls.roots.iter().map(|path| path.clone().into()).collect())
                .with_disable_built_in_roots(tls.roots.is_some())
                .with_danger_accept_invalid_certs(!tls.verifies)
                .with_danger_skip_domain_validation(!tls.verifies)
        }));
        let session = client.connect(async {
            match Conn::new(if tls.mode == SslMode::Disable { plain.clone() } else { encrypted }).await {
                Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                    if tls.mode == SslMode::Prefer =>
                {
                    Conn::new(plain).await
                }
                other => other,
            }
        })?;
        let mut mysql = Self { session: Some(session), client };
        mysql.check_defaults()?;
        Ok(mysql)
    }

    fn check_defaults(&mut self) -> Result<()> {
        let defaults =
            "SELECT @@sql_select_limit, @@character_set_client, @@character_set_connection, @@character_set_results";
        let defaults: Vec<String> = self.values(&format!("{defaults} LIMIT 1"))?;
        let Some((limit, character_sets)) = defaults.split_first() else { return Ok(()) };
        if *limit != u64::MAX.to_string() {
            return Err(Error::stopped(format!(
                "the server's `sql_select_limit` ends every answer at {limit} rows, which like row-level security would give only part of a table"
            ))
            .hint("run SET GLOBAL sql_select_limit = DEFAULT, or take it out of `init_connect`"));
        }
        // Only repeats what the login asked for, where the server has overruled it.
        match character_sets.iter().all(|set| set == "utf8mb4") {
            true => Ok(()),
            false => self.run("SET NAMES utf8mb4"),
        }
    }

    fn run(&mut self, sql: &str) -> Result<()> {
        self.client.wait(self.session.as_mut().ok_or_else(closed)?.query_drop(sql))
    }

    fn stream(&mut self, sql: &str, each: EachPage<'_>) -> Result<()> {
        let session = self.session.as_mut().ok_or_else(closed)?;
        let rows = self.client.wait(session.query_stream::<Row, _>(sql))?;
        let (mut rows, mut pager) = (std::pin::pin!(rows.fuse()), Pager::new(Server::Mysql, each));
        loop {
            let some: Vec<Row> = self.client.wait(rows.as_mut().take(ROWS_PER_WAIT).try_collect())?;
            if some.is_empty() {
                return pager.flush();
            }
            for row in some {
                for column in 0..row.len() {
                    let text = match row.as_ref(column) {
                        Some(Value::Bytes(bytes)) => Some(simdutf8::basic::from_utf8(bytes).map_err(Error::input)?),
                        _ => None,
                    };
                    pager.push(column, text);
                }
                pager.end_row()?;
            }
        }
    }
}

fn closed() -> Error {
    Error::storage("the connection is closed")
}

impl Drop for Mysql {
    /// Otherwise the server counts and logs an aborted connection.
    fn drop(&mut self) {
        let _ = self.session.take().map(|session| self.client.connect(session.disconnect()));
    }
}

/// The condition that picks a table out of one of the server's own.
pub fn is_table(table: &Name) -> String {
    let schema = table.schema.as_ref().map_or("DATABASE()".to_owned(), |schema| literal(Server::Mysql, schema));
    format!("table_schema = {schema} AND table_name = {}", literal(Server::Mysql, &table.table))
}

/// A TIMESTAMP as a DATETIME in UTC, whatever the session's time zone is. The zero date is null.
pub fn utc(value: &str) -> String {
    format!("TIMESTAMP '1970-01-01 00:00:00' + INTERVAL NULLIF(UNIX_TIMESTAMP({value}), 0) * 1000000 MICROSECOND")
}

impl Database for Mysql {
    fn query(&mut self, sql: &str, each: EachPage<'_>) -> Result<()> {
        self.run(BEGIN)?;
        let streamed = self.stream(sql, each);
        let ended = self.run(END);
        streamed.and(ended)
    }

    fn tables(&mut self) -> Result<Vec<String>> {
        self.values(
            "SELECT IF(table_name LIKE '%.%', CONCAT(table_schema, '.', table_name), table_name) FROM information_schema.tables
             WHERE table_schema = DATABASE() AND table_type = 'BASE TABLE' ORDER BY 1",
        )
    }

    fn schema_of(&mut self, _table: &Name) -> Result<Option<String>> {
        self.value("SELECT DATABASE()")
    }

    fn columns(&mut self, table: &Name) -> Result<Vec<Column>> {
        let this: &mut dyn Database = self;
        let rows = this.texts(&format!(
            "SELECT column_name, data_type, column_type, column_key, COALESCE(numeric_precision, datetime_precision), numeric_scale
             FROM information_schema.columns WHERE {} ORDER BY ordinal_position",
            is_table(table)
        ))?;
        // The catalog leaves out the columns that this user may not read, but `*` is refused.
        if !rows.is_empty() {
            self.rows(&format!("SELECT * FROM {} LIMIT 0", table.quoted())).map_err(|error| {
                match error.message().contains(DENIED) {
                    true => Error::stopped(format!("column-level security would give only part of `{table}`"))
                        .hint("grant SELECT on the whole table and use `exclude`, or poll a view of the columns"),
                    false => error,
                }
            })?;
        }
        let column = |[name, declared, full, key, precision, scale]: [String; 6]| {
            let kind = match declared.as_str() {
                "json" => Kind::Json,
                "decimal" => Kind::decimal(precision.parse().unwrap_or(0), scale.parse().unwrap_or(0)),
                _ => Kind::Of(type_of(&declared, full.contains("unsigned"))),
            };
            let quoted = identifier(Server::Mysql, &name);
            let selected = match (declared.as_str(), &kind) {
                ("bit", _) => format!("{quoted} + 0"),
                // Sent as it is, a float has only six digits.
                ("float", _) => format!("{quoted} + 0e0"),
                ("timestamp", _) => format!("CAST({} AS DATETIME({}))", utc(&quoted), precision.parse().unwrap_or(6)),
                (_, Kind::Of(DataType::Binary)) => format!("HEX({quoted})"),
                _ => quoted,
            };
            let declared = if kind == Kind::Of(DataType::Binary) { "binary".to_owned() } else { declared };
            Column { name, declared, in_primary_key: key == "PRI", kind, selected }
        };
        Ok(rows.into_iter().map(column).collect())
    }

    /// A writer holds a metadata lock on the table from before it takes an id until it ends. InnoDB's own
    /// list of transactions will not do: it is a cache, which is not refreshed while anyone keeps reading it.
    fn writers(&mut self, only: Option<&Name>) -> Result<Option<Vec<String>>> {
        let only = only
            .map(|table| format!("AND object_name IN ('metadata_locks', {})", literal(Server::Mysql, &table.table)));
        let locks = format!("{LOCKS} {}", only.unwrap_or_default());
        // Twice, since XA PREPARE moves a lock, which one scan could miss. Only its thread stays the same.
        let (Ok(first), Ok(second)) = (self.rows(&locks), self.rows(&locks)) else { return Ok(None) };
        let (own, writers): (BTreeSet<_>, BTreeSet<_>) = [first, second]
            .into_iter()
            .flatten()
            .flatten()
            .map(Option::unwrap_or_default)
            .partition(|owner| owner == "own");
        let can_follow = !own.is_empty() && !writers.contains("") && !writers.contains(MAIN_THREAD);
        Ok(can_follow.then(|| writers.into_iter().collect()))
    }

    /// A read that takes locks waits at each row that has not committed yet.
    fn await_unseen_writers(&mut self, table: &Name) -> Result<bool> {
        self.value(&format!("SELECT COUNT(*) FROM {} LOCK IN SHARE MODE", table.quoted())).map(|_| true)
    }

    /// From the table's definition, since the catalog's figure may be a day old.
    fn last_id(&mut self, table: &Name, _column: &str) -> Result<Option<i64>> {
        let counted = format!(
            "SELECT 1 FROM information_schema.columns WHERE {} AND extra LIKE '%auto_increment%'",
            is_table(table)
        );
        if self.value(&counted)?.is_none() {
            return Ok(None);
        }
        let definition = self.values(&format!("SHOW CREATE TABLE {}", table.quoted()))?.pop().unwrap_or_default();
        let Some(options) = definition.lines().find(|line| line.starts_with(") ") && line.contains("ENGINE=")) else {
            return Ok(None);
        };
        let next = options.split(' ').find_map(|option| option.strip_prefix("AUTO_INCREMENT=")).unwrap_or("1");
        Ok(next.parse::<i64>().ok().map(|next| next - 1))
    }
}

fn type_of(declared: &str, is_unsigned: bool) -> DataType {
    match (declared, is_unsigned) {
        ("tinyint" | "year", _) | ("smallint", false) => DataType::Int16,
        ("smallint" | "mediumint", _) | ("int", false) => DataType::Int32,
        ("int", true) | ("bigint", false) => DataType::Int64,
        ("bigint" | "bit", _) => DataType::UInt64,
        ("float", _) => DataType::Float32,
        ("double", _) => DataType::Float64,
        ("date", _) => DataType::Date32,
        ("datetime", _) => types::timestamp(),
        ("timestamp", _) => types::timestamptz(),
        _ if ["binary", "blob", "geom", "point", "linestring", "polygon"]
            .iter()
            .any(|word| declared.contains(word)) =>
        {
            DataType::Binary
        }
        _ => DataType::Utf8,
    }
}
