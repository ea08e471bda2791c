//! PostgreSQL.

use arrow::datatypes::DataType;
use futures::{StreamExt, TryStreamExt};
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::types::Type;

use super::client::{Client, Settings};
use super::page::{Kind, Pager};
use super::{Address, Column, Database, EachPage, Name, identifier, literal};
use crate::change::types;
use crate::config::live::Server;
use crate::{Error, Result};

const ROWS_PER_WAIT: usize = 256;
/// Goes before each query, with which it makes one transaction. It fixes how values are spelt, whatever the server's
/// defaults are, and has a query fail if row-level security would hide rows from it.
const SETTINGS: &str = "SET TRANSACTION READ ONLY; SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; \
                        SET LOCAL IntervalStyle = 'postgres'; SET LOCAL bytea_output = 'hex'; \
                        SET LOCAL extra_float_digits = 3; SET LOCAL row_security = off";
/// `nextval` and every write take this lock until their transaction ends, even before it has an id of its own.
/// A null stands for writers that cannot be followed: a standby sees none, and a restart renames prepared ones.
const WRITERS: &str = "
    SELECT CASE WHEN l.pid IS NOT NULL THEN l.virtualtransaction END
    FROM pg_locks l JOIN pg_class c ON c.oid = l.relation JOIN pg_database d ON d.oid = l.database
    WHERE l.mode = 'RowExclusiveLock' AND c.relkind IN ('r', 'p', 'S') AND d.datname = current_database()";
/// A partition's changes are logged as its parent's.
const TABLES: &str = "
    SELECT CASE WHEN pg_table_is_visible(c.oid) AND strpos(relname, '.') = 0 AND count(*) OVER (PARTITION BY lower(relname)) = 1
        THEN relname::text ELSE nspname || '.' || relname END
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ '^(pg_|information_schema$)'
      AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
    ORDER BY 1";

pub struct Postgres {
    session: tokio_postgres::Client,
    client: Client,
}

impl Postgres {
    pub fn connect(address: &Address) -> Result<Self> {
        let mut settings = Settings::of(address)?;
        for (name, value) in [("application_name", "silt"), ("keepalives_idle", "30")] {
            settings.named.entry(name.to_owned()).or_insert_with(|| value.to_owned());
        }
        let client = Client::new(&settings)?;
        let mut config: tokio_postgres::Config = settings.url().parse().map_err(|error| client.bad_setting(&error))?;
        let (session, connection) =
            client.connect(config.ssl_mode(settings.tls.mode).connect(settings.tls.for_postgres()?))?;
        client.spawn(connection);
        Ok(Self { session, client })
    }
}

impl Database for Postgres {
    fn query(&mut self, sql: &str, each: EachPage<'_>) -> Result<()> {
        let messages = self.client.wait(self.session.simple_query_raw(&format!("{SETTINGS}; {sql}")))?;
        let (mut messages, mut pager) = (std::pin::pin!(messages.fuse()), Pager::new(Server::Postgres, each));
        loop {
            let mut hides_rows = false;
            let some = messages.as_mut().take(ROWS_PER_WAIT).inspect_err(|error| {
                hides_rows = error.as_db_error().and_then(|error| error.routine()) == Some("check_enable_rls");
            });
            let some: Vec<_> = self.client.wait(some.try_collect()).map_err(|error| match hides_rows {
                true => {
                    Error::stopped(format!("row-level security would give only part of a table: {}", error.message()))
                        .hint("read as the table's owner, or run ALTER ROLE ... BYPASSRLS")
                }
                false => error,
            })?;
            if some.is_empty() {
                return pager.flush();
            }
            for message in some {
                let SimpleQueryMessage::Row(row) = message else { continue };
                for column in 0..row.len() {
                    pager.push(column, row.try_get(column).map_err(Error::input)?);
                }
                pager.end_row()?;
            }
        }
    }

    fn tables(&mut self) -> Result<Vec<String>> {
        self.values(TABLES)
    }

    fn schema_of(&mut self, table: &Name) -> Result<Option<String>> {
        self.value(&format!(
            "SELECT COALESCE((SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                              WHERE c.oid = to_regclass({})), current_schema())",
            literal(Server::Postgres, &table.quoted())
        ))
    }

    /// From the catalog, since a prepared statement would stay on a connection that a pool shares.
    fn columns(&mut self, table: &Name) -> Result<Vec<Column>> {
        let this: &mut dyn Database = self;
        let rows = this.texts(&format!(
            "WITH RECURSIVE typed (relation, number, name, type, size) AS (
                 SELECT attrelid, attnum, attname, atttypid, atttypmod FROM pg_attribute
                 WHERE attrelid = {} AND attnum > 0 AND NOT attisdropped
                 UNION ALL SELECT relation, number, name, typbasetype, typtypmod
                 FROM typed JOIN pg_type t ON t.oid = type WHERE typtype = 'd')
             SELECT name, typname, type, size, typcategory = 'A' OR typtype = 'c', EXISTS (
                 SELECT FROM pg_index WHERE indrelid = relation AND indisprimary AND number = ANY (indkey[0:indnkeyatts - 1]))
             FROM typed JOIN pg_type t ON t.oid = type WHERE typtype <> 'd' ORDER BY number",
            class_of(table)
        ))?;
        let column = |[name, declared, type_id, size, is_nested, in_key]: [String; 6]| {
            let (quoted, is_nested) = (identifier(Server::Postgres, &name), is_nested == "t");
            let base = type_id.parse().ok().and_then(Type::from_oid).unwrap_or(Type::TEXT);
            Column {
                name,
                declared,
                in_primary_key: in_key == "t",
                kind: if is_nested { Kind::Json } else { kind_of(&base, size.parse().unwrap_or(-1)) },
                selected: if is_nested { format!("to_jsonb({quoted})") } else { quoted },
            }
        };
        Ok(rows.into_iter().map(column).collect())
    }

    fn writers(&mut self, only: Option<&Name>) -> Result<Option<Vec<String>>> {
        let only = only.map(|table| format!("AND c.oid = {}", class_of(table)));
        let sql = format!("{WRITERS} {} UNION SELECT NULL WHERE pg_is_in_recovery()", only.unwrap_or_default());
        Ok(self.rows(&sql)?.into_iter().flatten().collect())
    }

    fn last_id(&mut self, table: &Name, column: &str) -> Result<Option<i64>> {
        let [quoted, column] = [&table.quoted(), column].map(|text| literal(Server::Postgres, text));
        let sequence = self.rows(&format!(
            "SELECT seqcache, CASE WHEN has_sequence_privilege(seqrelid, 'SELECT, USAGE')
                 THEN COALESCE(pg_sequence_last_value(seqrelid), 0) END
             FROM pg_sequence WHERE seqrelid = pg_get_serial_sequence({quoted}, {column})::regclass"
        ))?;
        match sequence.first().map(Vec::as_slice) {
            Some([Some(cache), _]) if cache != "1" => {
                Err(Error::config(format!("each session takes {cache} ids of `{table}` at once, so they do not rise"))
                    .hint("run ALTER SEQUENCE ... CACHE 1 on the table's sequence"))
            }
            Some([_, Some(last)]) => Ok(last.parse().ok()),
            _ => Ok(None),
        }
    }
}

/// The SQL for a table's oid, or null. A `regclass` would need rights on the schema.
pub fn class_of(table: &Name) -> String {
    let in_schema = |schema: &String| format!("nspname = {}", literal(Server::Postgres, schema));
    format!(
        "(SELECT named.oid FROM pg_class named JOIN pg_namespace space ON space.oid = named.relnamespace
          WHERE named.relname = {} AND named.relkind IN ('r', 'p', 'v', 'm', 'f') AND {})",
        literal(Server::Postgres, &table.table),
        table.schema.as_ref().map_or("pg_table_is_visible(named.oid)".to_owned(), in_schema)
    )
}

fn kind_of(base: &Type, modifier: i64) -> Kind {
    Kind::Of(match *base {
        Type::BOOL => DataType::Boolean,
        Type::INT2 => DataType::Int16,
        Type::INT4 => DataType::Int32,
        Type::INT8 | Type::OID => DataType::Int64,
        Type::FLOAT4 => DataType::Float32,
        Type::FLOAT8 => DataType::Float64,
        Type::BYTEA => DataType::Binary,
        Type::DATE => DataType::Date32,
        Type::TIMESTAMP => types::timestamp(),
        Type::TIMESTAMPTZ => types::timestamptz(),
        Type::JSON | Type::JSONB => return Kind::Json,
        Type::NUMERIC => {
            // Four more than the precision and scale in sixteen bits each, or -1 if there are none.
            let size = modifier - 4;
            return Kind::decimal(size >> 16, size & 0xffff);
        }
        _ => DataType::Utf8,
    })
}
