//! The settings of a source that is a server and not a folder.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::SourceConfig;
use crate::{Error, Result};

/// It may hold a password, so it is never printed whole.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct Url(pub String);

#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub struct Connection(#[serde(deserialize_with = "super::parse::scalars_as_text")] pub BTreeMap<String, String>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Server {
    Kafka,
    Postgres,
    Mysql,
    Sqlite,
}

/// What to do when the server no longer has events that were not read.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum OnGap {
    #[default]
    Stop,
    Report,
    /// A fresh copy is about to be taken, so even a log that has started again is passed over.
    #[serde(skip)]
    Resync,
}

impl Url {
    pub fn server(&self) -> Result<Server> {
        match self.0.split_once("://").unwrap_or_default().0 {
            "kafka" => Ok(Server::Kafka),
            "postgres" | "postgresql" => Ok(Server::Postgres),
            "mysql" => Ok(Server::Mysql),
            "sqlite" => Ok(Server::Sqlite),
            _ => Err(Error::config("the URL names no known kind of server")
                .hint("start it with kafka://, postgres://, mysql:// or sqlite://; for files, use `path`")),
        }
    }

    pub fn after_scheme(&self) -> &str {
        self.0.split_once("://").unwrap_or_default().1
    }

    pub fn parse(&self) -> Result<url::Url> {
        // A `/`, `?` or `#` in a password ends the host early, and the rest would then be shown as a name.
        let is_whole = |url: &url::Url| url.has_host() && !url.path().contains('@') && url.fragment().is_none();
        let is_whole = |url: &url::Url| is_whole(url) && !url.query_pairs().any(|(name, _)| name.contains('@'));
        url::Url::parse(&self.0).ok().filter(is_whole).ok_or_else(|| {
            Error::config("the URL cannot be read")
                .hint("write scheme://user:password@host:port/name, with any of `/?#@` in the password percent-encoded")
        })
    }
}

impl std::fmt::Debug for Url {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}://", self.0.split_once("://").unwrap_or_default().0)
    }
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

pub(super) fn check(source: &SourceConfig) -> Result<()> {
    let server = source.url.as_ref().map(Url::server).transpose()?;
    let is_kafka = server == Some(Server::Kafka);
    let is_database = server.is_some() && !is_kafka;
    let has_client = server.is_some_and(|server| server != Server::Sqlite);
    let settings = [
        ("topics", source.topics.is_some(), is_kafka, "a kafka:// `url`"),
        ("schema_registry", source.schema_registry.is_some(), is_kafka, "a kafka:// `url`"),
        ("table", source.table.is_some(), is_database, "the `url` of a database"),
        ("look_back", source.look_back.is_some(), is_database, "the `url` of a database"),
        ("on_gap", source.on_gap != OnGap::Stop, server.is_some(), "a `url`"),
        ("connection", !source.connection.0.is_empty(), has_client, "the `url` of a server"),
    ];
    if let Some((name, .., needed)) = settings.iter().find(|(_, is_set, applies, _)| *is_set && !applies) {
        return Err(Error::config(format!("`{name}` needs {needed}")).hint(format!("remove `{name}`, or mend `url`")));
    }
    if server.is_some() && source.path.is_some() {
        return Err(Error::config("both `path` and `url` are set").hint("keep one, or make two sources"));
    }
    if is_kafka && source.has_whole_files() {
        return Err(Error::config("a `snapshot` is a whole table, and Kafka sends only what is new")
            .hint("use `format = \"rows\"`, or give the `url` of the database"));
    }
    if is_kafka && source.topics.as_ref().is_none_or(Vec::is_empty) {
        return Err(Error::config("`topics` is not set").hint("add `topics = [\"shop.public.*\"]`"));
    }
    if is_database && source.table.is_none() {
        return Err(
            Error::config("`table` is not set").hint("name the table to poll, as in `table = \"silt_changes\"`")
        );
    }
    if is_kafka && source.url.as_ref().is_some_and(|url| url.after_scheme().contains(['@', '?'])) {
        return Err(Error::config("a kafka:// URL holds only brokers")
            .hint("write kafka://host:9092,other:9092, and put \"sasl.username\" and the like in `connection`"));
    }
    source.schema_registry.iter().try_for_each(|url| url.parse().map(drop).map_err(|error| error.at("schema_registry")))
}
