//! A config for every table of a database: a snapshot of each, then the log of our triggers.

use std::path::Path;

use super::keys::Basis;
use super::{Options, Outline, Table, as_seen_from, unused};
use crate::config::live::{Server, Url};
use crate::config::{FormatName, SourceConfig, SourceTables, TableConfig};
use crate::source::live::blind_spots;
use crate::source::live::database::{Address, LOG, Relation};
use crate::{Error, Result};

const SOURCE: &str = "database";

pub fn outline(server: Server, folder: &Path, options: &Options<'_>) -> Result<Outline> {
    if !options.keys.is_empty() || !options.columns.is_empty() || options.format.is_some() {
        return Err(Error::config("a database names its own keys and columns")
            .hint("leave out `--key`, `--columns` and `--format`, and edit the config afterwards"));
    }
    let url = Url(options.sample.to_owned());
    let mut database = Address::new(url.clone(), Path::new("")).connect()?;
    let (mut tables, mut notes) = (Vec::<Table>::new(), Vec::new());
    for relation in Relation::all(database.as_mut(), server)? {
        let (origin, key) = (relation.name.to_string(), relation.primary_key());
        if key.is_empty() {
            notes.push(format!("`{origin}` has no primary key, and was left out"));
            continue;
        }
        let name = unused(&origin, |name| tables.iter().any(|table| table.name == name));
        let (from, initial) = (Some(origin.clone()).filter(|origin| *origin != name), Some(format!("table:{origin}")));
        let source = SOURCE.to_owned();
        // SQLite's own rule. Its values travel as JSON, whose numbers would be taken for decimals.
        let is_real = |declared: &str| ["REAL", "FLOA", "DOUB"].iter().any(|word| declared.contains(word));
        let reals = relation.columns.iter().filter(|column| server == Server::Sqlite && is_real(&column.declared));
        let doubles = reals.map(|column| column.name.clone()).collect();
        tables.push(Table {
            name,
            source,
            from,
            initial,
            key,
            key_basis: Basis::Feed,
            doubles,
            needs_types: Vec::new(),
            is_found: false,
        });
    }
    if tables.is_empty() {
        return Err(Error::input("the database has no table with a primary key that this user may read")
            .hint("check the database and the user in the URL"));
    }
    let url = match server {
        Server::Sqlite => format!("sqlite://{}", as_seen_from(folder, url.after_scheme())?),
        _ => without_password(url.parse()?, &mut notes),
    };
    notes.push("before the first sync, run the SQL that `silt triggers` prints in the database".to_owned());
    let source = SourceConfig {
        name: SOURCE.to_owned(),
        format: FormatName::Audit,
        url: Some(Url(url)),
        table: Some(LOG.to_owned()),
        ..SourceConfig::default()
    };
    // They are the same for every table, so the first stands for all.
    let first = TableConfig {
        name: tables[0].name.clone(),
        from: tables[0].from.clone().map(SourceTables::One),
        ..TableConfig::default()
    };
    notes.extend(blind_spots(&source, &first));
    if server == Server::Mysql {
        notes.push(
            "grant this user TRIGGER and PROCESS, so that a sync can see a lost trigger and a TRUNCATE".to_owned(),
        );
    }
    Ok(Outline { format: source.format.to_string(), tables, notes, sources: vec![source] })
}

fn without_password(mut url: url::Url, notes: &mut Vec<String>) -> String {
    let (secrets, others): (Vec<_>, Vec<_>) = url.query_pairs().into_owned().partition(|(name, _)| name == "password");
    if url.password().is_some() || !secrets.is_empty() {
        notes.push(format!(
            "the password was left out: add `connection.password = \"${{DB_PASSWORD}}\"` to [sources.{SOURCE}]"
        ));
    }
    // It fails only for a URL with no host, which has no password either.
    let _ = url.set_password(None);
    url.set_query(None);
    if !others.is_empty() {
        url.query_pairs_mut().extend_pairs(others);
    }
    url.into()
}
