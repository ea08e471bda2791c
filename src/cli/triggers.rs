//! `silt triggers`: SQL for the user to run in their database. It only ever reads there.

use std::io::Write;
use std::path::Path;

use crate::config::live::{Server, Url};
use crate::config::{Config, SourceConfig};
use crate::lake::{Lake, Layer, store};
use crate::query::template::Template;
use crate::source::live::database::{Address, Column, Database, LOG, Name, Polled, Relation, identifier, literal};
use crate::{Error, Result};

/// PostgreSQL cuts longer names short, and MySQL refuses them.
const NAME_BYTES_MAX: usize = 63;

macro_rules! template {
    ($name:literal) => {
        include_str!(concat!("../../sql/triggers/", $name, ".sql"))
    };
}

/// Print an audit table and triggers for PostgreSQL, MySQL or SQLite tables
#[derive(clap::Args)]
#[command(after_help = "Example:\n  silt triggers orders customers | psql shop")]
pub struct Options {
    /// Tables of the database, as `table` or `schema.table` [default: those that read from the source; with --url, all]
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// The source whose database is meant, if the config has several
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// The database, in place of a source in the config
    #[arg(long, conflicts_with = "source")]
    url: Option<String>,
    /// The log that all the tables write to [default: the source's `table`, or silt_changes]
    #[arg(long, value_name = "TABLE")]
    log: Option<String>,
    /// Give each table its own log, named TABLE_changes
    #[arg(long, conflicts_with = "log")]
    log_per_table: bool,
    /// The key's columns [default: `key` in the config, or the primary key]
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    key: Vec<String>,
    /// Print a statement that deletes from the log what every table has ingested
    #[arg(long, conflicts_with_all = ["tables", "url", "log", "log_per_table", "key"])]
    clean_up: bool,
}

pub fn run(options: &Options, config: &Path) -> Result<()> {
    let sql = match &options.url {
        Some(url) => script(options, &Address::new(Url(url.clone()), Path::new("")), LOG, Vec::new())?,
        None => {
            let config = Config::load(config)?;
            let source = chosen_source(&config, options.source.as_deref())?;
            let tables = config.tables.values().filter(|table| table.source == source.name);
            if options.clean_up {
                let lake = Lake::new(store::connect(&config.warehouse, &config.folder, &config.storage)?);
                let raws = tables.map(|table| lake.open(Layer::Raw, &table.name)).collect::<Result<Vec<_>>>()?;
                let statement = Polled::of(&config, source)?.clean_up(&raws)?;
                statement.unwrap_or_else(|| "-- No row has been ingested by every table yet.".to_owned())
            } else {
                let known = tables.map(|table| (table.from.clone().unwrap_or(table.name.clone()), table.key.clone()));
                script(
                    options,
                    &Address::of(&config, source)?,
                    source.table.as_deref().unwrap_or(LOG),
                    known.collect(),
                )?
            }
        }
    };
    match writeln!(std::io::stdout(), "{sql}") {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn chosen_source<'a>(config: &'a Config, name: Option<&str>) -> Result<&'a SourceConfig> {
    let databases: Vec<_> =
        config.sources.values().filter(|source| source.table.is_some() && !source.has_whole_files()).collect();
    match (name, &databases[..]) {
        (Some(name), _) => config.source(name),
        (None, [source]) => Ok(source),
        (None, _) => Err(Error::config(format!("the config has {} sources that are databases", databases.len()))
            .hint("choose one with `--source NAME`, or give `--url URL TABLE`")),
    }
}

/// `known` has the config's tables, each with its key.
fn script(
    options: &Options,
    address: &Address,
    log: &str,
    known: Vec<(String, Option<Vec<String>>)>,
) -> Result<String> {
    let (server, mut database, mut parts) = (address.server()?, address.connect()?, indexmap::IndexSet::new());
    let tables: Vec<String> = match (options.tables.is_empty(), &options.url) {
        (false, _) => options.tables.clone(),
        (true, None) => known.iter().map(|(name, _)| name.clone()).collect(),
        (true, Some(_)) => Relation::all(database.as_mut(), server)?.iter().map(|one| one.name.to_string()).collect(),
    };
    if tables.is_empty() {
        return Err(Error::config("there is no table to put triggers on").hint("name one: `silt triggers orders`"));
    }
    let (for_log, for_table) = match server {
        Server::Postgres => (template!("postgres_log"), template!("postgres_table")),
        Server::Mysql => (template!("mysql_log"), template!("mysql_table")),
        _ => (template!("sqlite_log"), template!("sqlite_table")),
    };
    for table in &tables {
        let name = with_schema(database.as_mut(), Name::new(server, table))?;
        let relation =
            Relation::describe(database.as_mut(), Name::new(server, table)).map(|found| Relation { name, ..found })?;
        for foreign_key in database.silent_cascades(&relation.name)? {
            let _ = writeln!(
                std::io::stderr(),
                "warning: MySQL fires no trigger when the foreign key `{foreign_key}` cascades to `{table}`, so those \
                 changes will be missed\nhint: have the application make them, or read the binlog with Debezium"
            );
        }
        let configured =
            known.iter().find(|(name, _)| name.eq_ignore_ascii_case(table)).and_then(|(_, key)| key.as_ref());
        let key = key_of(&relation, Some(&options.key).filter(|key| !key.is_empty()).or(configured))?;
        let log =
            if options.log_per_table { &format!("{table}_changes") } else { options.log.as_deref().unwrap_or(log) };
        let log = log_name(database.as_mut(), server, log)?;
        let template = template_for(database.as_mut(), &relation, &key, &log)?;
        parts.extend([template.fill(for_log), template.fill(for_table)]);
    }
    Ok(Vec::from_iter(parts).join("\n\n"))
}

fn key_of(relation: &Relation, named: Option<&Vec<String>>) -> Result<Vec<String>> {
    if let Some(names) = named {
        return names.iter().map(|name| Ok(relation.columns[relation.find(name)?].name.clone())).collect();
    }
    let key = relation.primary_key();
    match key.is_empty() {
        true => Err(Error::config(format!("`{}` has no primary key", relation.name))
            .hint("name its key with `--key COLUMN`, or name only the other tables")),
        false => Ok(key),
    }
}

/// A trigger cannot count on its caller's schema, and in the log `orders` would pass for `sales.orders`.
fn with_schema(database: &mut dyn Database, name: Name) -> Result<Name> {
    match name.schema {
        Some(_) => Ok(name),
        None => Ok(Name { schema: database.schema_of(&name)?, ..name }),
    }
}

fn log_name(database: &mut dyn Database, server: Server, log: &str) -> Result<Name> {
    let name = with_schema(database, Name::new(server, log))?;
    if name.table.len() > NAME_BYTES_MAX || name.to_string().contains("$silt$") {
        return Err(Error::config(format!("`{log}` cannot be the name of a log"))
            .hint("choose a short, plain one with `--log`"));
    }
    Ok(name)
}

fn template_for(database: &mut dyn Database, relation: &Relation, key: &[String], log: &Name) -> Result<Template> {
    let (name, server) = (&relation.name, relation.name.server);
    if name.table == log.table && name.schema == log.schema {
        return Err(Error::config(format!("`{name}` would be its own log")).hint("name another table with `--log`"));
    }
    // A trigger belongs to its table in PostgreSQL, and to the schema elsewhere.
    let in_schema =
        |table| Name { server, schema: name.schema.clone().filter(|_| server == Server::Mysql), table }.quoted();
    let trigger_name = |event: &str| {
        let mut whole = format!("silt_{event}_{}", name.table);
        if whole.len() > NAME_BYTES_MAX {
            whole = format!("silt_{event}_{:x}", xxhash_rust::xxh3::xxh3_64(name.table.as_bytes()));
        }
        whole
    };
    let trigger = |event: &str| in_schema(trigger_name(event));
    let holders = database.holders_of(&["insert", "update", "delete"].map(trigger_name), name)?;
    let identity = Some(relation.primary_key()).filter(|key| !key.is_empty()).unwrap_or(vec!["_rowid_".to_owned()]);
    let has_rowid =
        server == Server::Sqlite && database.rows(&format!("SELECT _rowid_ FROM {} LIMIT 0", name.quoted())).is_ok();
    let address = if has_rowid { vec!["_rowid_".to_owned()] } else { identity.clone() };
    Ok(Template::default()
        .with_list("holders", holders.into_iter().map(in_schema))
        .with_list("address", address.iter().map(|column| identifier(server, column)))
        .with_list("identity", identity.iter().map(|column| identifier(server, column)))
        .with("stored_row", row_as_json(relation, "stored"))
        .with("log", log.quoted())
        .with("table", name.quoted())
        .with("name", literal(server, &name.to_string()))
        .with_list("key", key.iter().map(|column| identifier(server, column)))
        .with_list("key_names", key.iter().map(|column| literal(server, column)))
        .with("old_row", row_as_json(relation, "OLD"))
        .with("new_row", row_as_json(relation, "NEW"))
        .with("on_change", trigger("change"))
        .with("on_insert", trigger("insert"))
        .with("on_update", trigger("update"))
        .with("on_delete", trigger("delete"))
        .with("on_truncate", trigger("truncate")))
}

/// For the databases that cannot turn a whole row into JSON.
fn row_as_json(relation: &Relation, image: &str) -> String {
    let server = relation.name.server;
    let field = |column: &Column| {
        let value = format!("{image}.{}", identifier(server, &column.name));
        if server == Server::Mysql {
            return format!("\n        {}, {}", literal(server, &column.name), mysql_value(&value, &column.declared));
        }
        let name = literal(server, &format!("{}:", serde_json::Value::from(column.name.as_str())));
        format!("\n        ({name} || {})", Template::default().with("value", value).fill(template!("sqlite_value")))
    };
    let fields: Vec<String> = relation.columns.iter().map(field).collect();
    match server {
        Server::Mysql => format!("JSON_OBJECT({})", fields.join(",")),
        _ => format!("'{{' ||{} || '}}'", fields.join(" || ',' ||")),
    }
}

/// Spells out the types that MySQL's JSON would give in a form of its own, or in the writer's time zone.
fn mysql_value(value: &str, declared: &str) -> String {
    match declared {
        "binary" => format!("CONCAT(_utf8mb4 X'5c78', LOWER(HEX({value})))"),
        "bit" | "year" => format!("{value} + 0"),
        "time" | "set" | "enum" => format!("CAST({value} AS CHAR)"),
        "date" | "datetime" => format!("IF(CAST({value} AS CHAR) LIKE '0000-00-00%', NULL, {value})"),
        "timestamp" => format!(
            "CONCAT(TIMESTAMP '1970-01-01 00:00:00' + INTERVAL NULLIF(UNIX_TIMESTAMP({value}), 0) * 1000000 MICROSECOND, 'Z')"
        ),
        _ => value.to_owned(),
    }
}
