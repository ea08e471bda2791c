//! PostgreSQL.

use arrow::datatypes::DataType;
use futures::{StreamExt, TryStreamExt};
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::types::{self as pg, Type};

use super::client::{Client, Settings};
use super::page::{Kind, Pager};
use super::{Address, Column, Database, EachPage, Name, identifier, literal};
use crate::change::types;
use crate::config::live::Server;
use crate::{Error, Result};

const ROWS_PER_WAIT: usize = 256;
/// Fixes how values are spelt, whatever the server's defaults are.
const SESSION: &str = "SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET IntervalStyle = 'postgres'; \
                       SET bytea_output = 'hex'; SET extra_float_digits = 3; SET default_transaction_read_only = on";
/// `nextval` and every write take this lock until their transaction ends, even before it has an id of its own.
/// A null stands for writers that cannot be followed: a standby sees none, and a restart renames prepared ones.
const WRITERS: &str = "
    SELECT CASE WHEN l.pid IS NOT NULL THEN l.virtualtransaction END
    FROM pg_locks l JOIN pg_class c ON c.oid = l.relation JOIN pg_database d ON d.oid = l.database
    WHERE l.mode = 'RowExclusiveLock' AND c.relkind IN ('r', 'p', 'S') AND d.datname = current_database()";
/// A partition's changes are logged as its parent's.
const TABLES: &str = "
    SELECT CASE WHEN pg_table_is_visible(c.oid) AND count(*) OVER (PARTITION BY lower(relname)) = 1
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
        client.wait(session.batch_execute(SESSION))?;
        Ok(Self { session, client })
    }
}

impl Database for Postgres {
    fn query(&mut self, sql: &str, each: EachPage<'_>) -> Result<()> {
        let messages = self.client.wait(self.session.simple_query_raw(sql))?;
        let (mut messages, mut pager) = (std::pin::pin!(messages.fuse()), Pager::new(Server::Postgres, each));
        loop {
            let some: Vec<_> = self.client.wait(messages.as_mut().take(ROWS_PER_WAIT).try_collect())?;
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

    fn columns(&mut self, table: &Name) -> Result<Vec<Column>> {
        let class = format!("to_regclass({})", literal(Server::Postgres, &table.quoted()));
        if self.value(&format!("SELECT {class}"))?.is_none() {
            return Ok(Vec::new());
        }
        let key = self.rows(&format!(
            "SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1])
             WHERE indrelid = {class} AND indisprimary"
        ))?;
        let statement = self.client.wait(self.session.prepare(&format!("SELECT * FROM {}", table.quoted())))?;
        let column = |column: &tokio_postgres::Column| {
            let (name, quoted) = (column.name().to_owned(), identifier(Server::Postgres, column.name()));
            let is_nested = matches!(column.type_().kind(), pg::Kind::Array(_) | pg::Kind::Composite(_));
            Column {
                declared: column.type_().name().to_owned(),
                in_primary_key: key.iter().flatten().flatten().any(|part| *part == name),
                kind: if is_nested { Kind::Json } else { kind_of(column) },
                selected: if is_nested { format!("to_jsonb({quoted})") } else { quoted },
                name,
            }
        };
        Ok(statement.columns().iter().map(column).collect())
    }

    fn writers(&mut self, only: Option<&Name>) -> Result<Option<Vec<String>>> {
        let only = only.map(|table| format!("AND c.oid = to_regclass({})", literal(Server::Postgres, &table.quoted())));
        let sql = format!("{WRITERS} {} UNION SELECT NULL WHERE pg_is_in_recovery()", only.unwrap_or_default());
        Ok(self.rows(&sql)?.into_iter().flatten().collect())
    }

    fn lacks_triggers(&mut self, table: &Name) -> Result<bool> {
        // By name and not as a `regclass`, which needs rights on the schema.
        let name = literal(Server::Postgres, &table.table);
        let schema = table.schema.as_ref().map_or("nspname".to_owned(), |schema| literal(Server::Postgres, schema));
        let triggers = self.integer(&format!(
            "SELECT sum((SELECT count(*) FROM pg_trigger WHERE tgrelid = pg_class.oid AND NOT tgisinternal))
             FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE relname = {name} AND nspname = {schema}"
        ))?;
        Ok(triggers == Some(0))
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

fn kind_of(column: &tokio_postgres::Column) -> Kind {
    Kind::Of(match *column.type_() {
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
            let size = i64::from(column.type_modifier()) - 4;
            return Kind::decimal(size >> 16, size & 0xffff);
        }
        _ => DataType::Utf8,
    })
}
