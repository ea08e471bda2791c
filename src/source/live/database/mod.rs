//! Tables that are polled. Each database gives text; the rules for reading it are the same for all.

mod by_id;
mod by_time;
mod client;
mod log;
mod mysql;
mod name;
mod page;
mod poll;
mod postgres;
mod relation;
mod sqlite;
mod tls;
pub mod watch;

use std::path::{Path, PathBuf};

pub use self::name::{Name, identifier, literal};
use self::page::Page;
pub use self::poll::Polled;
pub use self::relation::{Column, Relation, read_whole};
use crate::config::live::{Connection, Server, Url};
use crate::config::{Config, SourceConfig};
use crate::{Error, Result};

/// The log that our triggers write to, unless they are told another.
pub const LOG: &str = "silt_changes";

type EachPage<'a> = &'a mut dyn FnMut(Page) -> Result<()>;

pub trait Database {
    /// Streams a query's rows in pages of bounded size. Each query is a read-only transaction of its own,
    /// and sets nothing that outlives it, since a pool may give the connection to an application next.
    fn query(&mut self, sql: &str, each: EachPage<'_>) -> Result<()>;

    /// The user's own tables, each by the shortest name that is its alone.
    fn tables(&mut self) -> Result<Vec<String>>;

    /// The schema that a name with none stands in, where the database has schemas.
    fn schema_of(&mut self, table: &Name) -> Result<Option<String>>;

    /// Empty if there is no such table.
    fn columns(&mut self, table: &Name) -> Result<Vec<Column>>;

    /// Names for the open transactions that may hold ids, or `None` if the server will not say.
    /// With `only`, just those that write to that table, which must be the only one to use its counter.
    fn writers(&mut self, only: Option<&Name>) -> Result<Option<Vec<String>>>;

    /// Waits for the writers of a table without seeing them. Says whether the server has a way to.
    fn await_unseen_writers(&mut self, _table: &Name) -> Result<bool> {
        Ok(false)
    }

    /// The last id that the table's counter gave out, if it has one that may be read.
    fn last_id(&mut self, table: &Name, column: &str) -> Result<Option<i64>>;

    /// The rows of a small query.
    fn rows(&mut self, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        let mut rows = Vec::new();
        self.query(sql, &mut |page| {
            rows.extend((0..page.len()).map(|row| page.row(row)));
            Ok(())
        })?;
        Ok(rows)
    }

    /// The values of a query that gives one column.
    fn values(&mut self, sql: &str) -> Result<Vec<String>> {
        Ok(self.rows(sql)?.into_iter().flatten().flatten().collect())
    }

    fn value(&mut self, sql: &str) -> Result<Option<String>> {
        Ok(self.rows(sql)?.into_iter().flatten().next().flatten())
    }

    fn integer(&mut self, sql: &str) -> Result<Option<i64>> {
        self.value(sql)?.as_deref().map(by_id::parse).transpose()
    }
}

impl dyn Database + '_ {
    /// The rows of a small query with `N` columns. A null is empty.
    fn texts<const N: usize>(&mut self, sql: &str) -> Result<Vec<[String; N]>> {
        let texts = |mut row: Vec<Option<String>>| {
            std::array::from_fn(|field| row.get_mut(field).and_then(Option::take).unwrap_or_default())
        };
        Ok(self.rows(sql)?.into_iter().map(texts).collect())
    }

    /// A trigger cannot count on its caller's schema.
    pub fn with_schema(&mut self, name: Name) -> Result<Name> {
        match name.schema {
            Some(_) => Ok(name),
            None => Ok(Name { schema: self.schema_of(&name)?, ..name }),
        }
    }
}

/// How to reach a database.
pub struct Address {
    url: Url,
    settings: Connection,
    /// Where relative paths start.
    folder: PathBuf,
}

impl Address {
    pub fn new(url: Url, folder: &Path) -> Self {
        Self { url, settings: Connection::default(), folder: folder.to_owned() }
    }

    pub fn of(config: &Config, source: &SourceConfig) -> Result<Self> {
        let url = source.url.clone().ok_or_else(not_a_database)?;
        Ok(Self { settings: source.connection.clone(), ..Self::new(url, &config.folder) })
    }

    pub fn server(&self) -> Result<Server> {
        self.url.server()
    }

    pub fn connect(&self) -> Result<Box<dyn Database>> {
        Ok(match self.server()? {
            Server::Postgres => Box::new(postgres::Postgres::connect(self)?),
            Server::Mysql => Box::new(mysql::Mysql::connect(self)?),
            Server::Sqlite => Box::new(sqlite::Sqlite::open(&self.folder.join(self.url.after_scheme()))?),
            Server::Kafka => return Err(not_a_database()),
        })
    }
}

fn not_a_database() -> Error {
    Error::config("the source is not a database").hint("give a postgres://, mysql:// or sqlite:// URL")
}
