//! `silt triggers`: SQL for the user to run in their database. It only ever reads there.

use std::io::Write;
use std::path::Path;

use crate::config::live::{Server, Url};
use crate::config::{Config, SourceConfig, TableConfig};
use crate::lake::{Lake, store};
use crate::manifest::{Manifest, with_all_found};
use crate::query::template::Template;
use crate::source::live::database::watch::{NAME_BYTES_MAX, mysql, postgres, sqlite, trigger_name};
use crate::source::live::database::{Address, Database, LOG, Name, Polled, Relation, identifier, literal};
use crate::source::live::origin_of;
use crate::{Error, Result};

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
            let lake = || store::connect(&config.warehouse, &config.folder, &config.storage).map(Lake::new);
            let finds_tables = config.sources.values().any(|source| source.tables.is_some());
            let config = if finds_tables { with_all_found(&config, &lake()?)?.into_owned() } else { config.clone() };
            let source = chosen_source(&config, options.source.as_deref())?;
            let tables = config.tables_of(source);
            if options.clean_up {
                let lake = lake()?;
                let manifest = Manifest::load(&lake, &source.name)?;
                let mut raws =
                    tables.map(|table| manifest.open_with_bookmark(&lake, &table.name)).collect::<Result<Vec<_>>>()?;
                // The log keeps what the search for new tables has not seen.
                raws.extend(
                    source
                        .tables
                        .as_ref()
                        .map(|_| manifest.finder_bookmark(&config, source).laid_over(&lake.no_table())),
                );
                let statement = Polled::of(&config, source)?.clean_up(&raws)?;
                statement.unwrap_or_else(|| "-- No row has been ingested by every table yet.".to_owned())
            } else {
                script(
                    options,
                    &Address::of(&config, source)?,
                    source.table.as_deref().unwrap_or(LOG),
                    tables.collect(),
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
    let databases: Vec<_> = config.sources.values().filter(|source| crate::source::live::is_polled(source)).collect();
    match (name, &databases[..]) {
        (Some(name), _) => config.source(name),
        (None, [source]) => Ok(source),
        (None, _) => Err(Error::config(format!("the config has {} sources that are databases", databases.len()))
            .hint("choose one with `--source NAME`, or give `--url URL TABLE`")),
    }
}

/// `known` has the config's tables.
fn script(options: &Options, address: &Address, log: &str, known: Vec<&TableConfig>) -> Result<String> {
    let (server, mut database, mut parts) = (address.server()?, address.connect()?, indexmap::IndexSet::new());
    let database = database.as_mut();
    let tables: Vec<String> = match (options.tables.is_empty(), &options.url) {
        (false, _) => options.tables.clone(),
        (true, None) => known.iter().map(|table| origin_of(table).map(str::to_owned)).collect::<Result<_>>()?,
        (true, Some(_)) => Relation::all(database, server)?.iter().map(|one| one.name.to_string()).collect(),
    };
    if tables.is_empty() {
        return Err(Error::config("there is no table to put triggers on").hint("name one: `silt triggers orders`"));
    }
    for table in &tables {
        let relation = Relation::describe(database, server, table)?.with_schema(database)?;
        let readers: Vec<_> = known
            .iter()
            .copied()
            .filter(|known| origin_of(known).is_ok_and(|own| own.eq_ignore_ascii_case(table)))
            .collect();
        let key = key_of(&relation, &options.key, &readers)?;
        let log =
            if options.log_per_table { &format!("{table}_changes") } else { options.log.as_deref().unwrap_or(log) };
        let log = log_name(database, server, log)?;
        if relation.name == log {
            return Err(Error::config(format!("`{log}` would be its own log")).hint("name another table with `--log`"));
        }
        let template = template_for(&relation.name, &key, &log);
        parts.extend(match server {
            Server::Postgres => for_postgres(database, &relation.name, &key, template)?,
            Server::Mysql => for_mysql(database, &relation, template)?,
            _ => for_sqlite(database, &relation, &key, template)?,
        });
    }
    Ok(Vec::from_iter(parts).join("\n\n"))
}

/// Where tables read one source table under different keys, a change to any of those is a change of key.
fn key_of(relation: &Relation, named: &[String], readers: &[&TableConfig]) -> Result<Vec<String>> {
    let column = |name: &String| Ok(relation.columns[relation.find(name)?].name.clone());
    if !named.is_empty() {
        return named.iter().map(column).collect();
    }
    let mut key = indexmap::IndexSet::new();
    for table in readers {
        let (wanted, found) = (table.key.as_deref().unwrap_or_default(), relation.key_of(table));
        key.extend(if found.len() == wanted.len() {
            found
        } else {
            wanted.iter().map(column).collect::<Result<_>>()?
        });
    }
    if readers.iter().any(|table| table.key.is_some()) {
        return Ok(key.into_iter().collect());
    }
    Some(relation.primary_key()).filter(|key| !key.is_empty()).ok_or_else(|| {
        Error::config(format!("`{}` has no primary key", relation.name))
            .hint("name its key with `--key COLUMN`, or name only the other tables")
    })
}

fn log_name(database: &mut dyn Database, server: Server, log: &str) -> Result<Name> {
    let name = database.with_schema(Name::new(server, log))?;
    if name.table.len() > NAME_BYTES_MAX || name.to_string().contains("$silt$") {
        return Err(Error::config(format!("`{log}` cannot be the name of a log"))
            .hint("choose a short, plain one with `--log`"));
    }
    Ok(name)
}

/// A trigger belongs to its table in PostgreSQL, and to the schema elsewhere.
fn beside(table: &Name, name: String) -> String {
    let schema = table.schema.clone().filter(|_| table.server == Server::Mysql);
    Name { server: table.server, schema, table: name }.quoted()
}

fn trigger(event: &str, table: &Name) -> String {
    beside(table, trigger_name(event, table))
}

fn template_for(name: &Name, key: &[String], log: &Name) -> Template {
    Template::default()
        .with("log", log.quoted())
        .with("table", name.quoted())
        .with("name", literal(name.server, &name.to_string()))
        .with_list("key", key.iter().map(|column| identifier(name.server, column)))
        .with_list("key_names", key.iter().map(|column| literal(name.server, column)))
        .with("on_change", trigger("change", name))
        .with("on_commit", trigger("commit", name))
        .with("on_insert", trigger("insert", name))
        .with("on_update", trigger("update", name))
        .with("on_delete", trigger("delete", name))
        .with("on_truncate", trigger("truncate", name))
}

/// Each of these gives the SQL for the log, and then that for the table.
fn for_postgres(database: &mut dyn Database, name: &Name, key: &[String], template: Template) -> Result<[String; 2]> {
    let is_deferrable = postgres::has_deferrable_key(database, name, key)?;
    let mut steps = vec![template.fill(template!("postgres_truncate"))];
    for table in std::iter::once(name.clone()).chain(postgres::heirs(database, name)?) {
        let template = template.clone().with("table", table.quoted());
        steps.push(template.fill(template!("postgres_table")));
        steps.extend(is_deferrable.then(|| template.fill(template!("postgres_commit"))));
    }
    Ok([template.fill(template!("postgres_log")), format!("BEGIN;\n{}\nCOMMIT;", steps.join("\n"))])
}

fn for_mysql(database: &mut dyn Database, relation: &Relation, template: Template) -> Result<[String; 2]> {
    let name = &relation.name;
    let holders =
        mysql::holders_of(database, &["insert", "update", "delete"].map(|event| trigger_name(event, name)), name)?;
    let template = template
        .with_list("holders", holders.into_iter().map(|holder| beside(name, holder)))
        .with("old_row", mysql::row_as_json(relation, "OLD"))
        .with("new_row", mysql::row_as_json(relation, "NEW"));
    let cascades = mysql::cascades(database, name)?;
    let earlier = mysql::cascade_triggers(database, name)?.into_iter().map(|(trigger, ..)| trigger.quoted());
    let dropped: std::collections::BTreeSet<_> =
        earlier.chain(cascades.iter().map(|cascade| cascade.trigger(name).quoted())).collect();
    let mut steps = vec![template.fill(template!("mysql_table"))];
    steps.extend(dropped.iter().map(|trigger| format!("DROP TRIGGER IF EXISTS {trigger};")));
    for cascade in cascades {
        let template = template
            .clone()
            .with("trigger", cascade.trigger(name).quoted())
            .with("event", if cascade.column.is_some() { "UPDATE" } else { "DELETE" })
            .with("parent", cascade.parent.quoted())
            .with_list("column", cascade.column.iter().map(|column| identifier(Server::Mysql, column)));
        steps.push(template.fill(template!("mysql_cascade")));
    }
    Ok([template.fill(template!("mysql_log")), steps.join("\n")])
}

fn for_sqlite(
    database: &mut dyn Database,
    relation: &Relation,
    key: &[String],
    template: Template,
) -> Result<[String; 2]> {
    let name = &relation.name;
    let identity = Some(relation.primary_key()).filter(|key| !key.is_empty()).unwrap_or(vec!["_rowid_".to_owned()]);
    let has_rowid = database.rows(&format!("SELECT _rowid_ FROM {} LIMIT 0", name.quoted())).is_ok();
    let address = if has_rowid { vec!["_rowid_".to_owned()] } else { identity.clone() };
    let template = template
        .with_list("address", address.iter().map(|column| identifier(Server::Sqlite, column)))
        .with_list("identity", identity.iter().map(|column| identifier(Server::Sqlite, column)))
        .with("stored_row", sqlite::row_as_json(relation, "stored"))
        .with("old_row", sqlite::row_as_json(relation, "OLD"));
    let mut steps = vec![template.fill(template!("sqlite_table"))];
    for (event, images) in [("INSERT", &["NEW"][..]), ("UPDATE", &["NEW", "OLD"])] {
        let trigger = trigger(&format!("before{}", event.to_lowercase()), name);
        steps.push(format!("DROP TRIGGER IF EXISTS {trigger};"));
        let rivals = sqlite::rivals(database, relation, key, images)?;
        if !rivals.is_empty() {
            let template = template.clone().with("trigger", trigger).with("event", event).with_list("rivals", rivals);
            steps.push(template.fill(template!("sqlite_replace")));
        }
    }
    Ok([template.fill(template!("sqlite_log")), format!("BEGIN;\n{}\nCOMMIT;", steps.join("\n"))])
}
