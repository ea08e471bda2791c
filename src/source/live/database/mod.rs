//! Tables that are polled. Each database gives text; the rules for reading it are the same for all.

mod by_id;
mod by_time;
mod client;
mod mysql;
mod page;
mod postgres;
mod sqlite;
mod tls;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use self::page::{Kind, Page};
use super::pass::{self, Group, Out};
use super::{is_audit, origin_of};
use crate::change::columns::folded;
use crate::config::live::{Connection, Server, Url};
use crate::config::{Config, SourceConfig};
use crate::error::suggest;
use crate::lake::Table;
use crate::source::{Input, Reader, Snapshot};
use crate::{Error, Result};

const PROPERTY: &str = "silt.polled";
/// The log that our triggers write to, unless they are told another.
pub const LOG: &str = "silt_changes";
/// How long a copy waits for the transactions that it must include.
const WRITERS_WAIT: Duration = Duration::from_secs(60);

type EachPage<'a> = &'a mut dyn FnMut(Page) -> Result<()>;

pub trait Database {
    /// Streams a query's rows in pages of bounded size.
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

    /// The foreign keys through which this table's rows change without firing its triggers.
    fn silent_cascades(&mut self, _table: &Name) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Whether this is known to be a table with no trigger, as it is once a migration has made it anew.
    fn lacks_triggers(&mut self, _table: &Name) -> Result<bool> {
        Ok(false)
    }

    /// The other tables that hold triggers with these names, as a table that was renamed out of the way does.
    fn holders_of(&mut self, _triggers: &[String], _table: &Name) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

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

pub struct Column {
    pub name: String,
    /// As the database spells it.
    pub declared: String,
    pub in_primary_key: bool,
    kind: Kind,
    /// The SQL that gives its value as text.
    selected: String,
}

/// A table's name, as `table` or `schema.table`.
pub struct Name {
    pub server: Server,
    pub schema: Option<String>,
    pub table: String,
}

impl Name {
    pub fn new(server: Server, name: &str) -> Self {
        let (schema, table) = match name.split_once('.').filter(|_| server != Server::Sqlite) {
            Some((schema, table)) => (Some(schema.to_owned()), table),
            None => (None, name),
        };
        Self { server, schema, table: table.to_owned() }
    }

    pub fn quoted(&self) -> String {
        let parts = self.schema.iter().chain([&self.table]);
        parts.map(|part| identifier(self.server, part)).collect::<Vec<_>>().join(".")
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{schema}."))?;
        f.write_str(&self.table)
    }
}

pub fn identifier(server: Server, name: &str) -> String {
    let quote = if server == Server::Mysql { "`" } else { "\"" };
    format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
}

/// Text as SQL that means the same however the session treats backslashes.
pub fn literal(server: Server, text: &str) -> String {
    match (server, text.contains('\\')) {
        (Server::Mysql, true) => format!("_utf8mb4 X'{}'", hex::encode(text)),
        (Server::Postgres, true) => format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''")),
        _ => format!("'{}'", text.replace('\'', "''")),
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

/// A table that is known to exist.
pub struct Relation {
    pub name: Name,
    pub columns: Vec<Column>,
}

impl Relation {
    pub fn describe(database: &mut dyn Database, name: Name) -> Result<Self> {
        let columns = database.columns(&name)?;
        if columns.is_empty() {
            let twin = database.tables()?.into_iter().find(|known| folded(known) == folded(&name.to_string()));
            let hint = twin.filter(|twin| *twin != name.to_string()).map_or_else(
                || {
                    "write its name without quotes; if it is the log, run the SQL that `silt triggers` prints"
                        .to_owned()
                },
                |twin| format!("write it as the database does, in `from`, `initial` or `table`: `{twin}`"),
            );
            return Err(
                Error::storage(format!("the database has no table `{name}` that this user may read")).hint(hint)
            );
        }
        Ok(Self { name, columns })
    }

    /// Every table of the database but the logs of our triggers.
    pub fn all(database: &mut dyn Database, server: Server) -> Result<Vec<Self>> {
        let names = database.tables()?;
        let all = names.iter().map(|name| Self::describe(database, Name::new(server, name)));
        all.filter(|relation| !relation.as_ref().is_ok_and(Self::is_log)).collect()
    }

    fn is_log(&self) -> bool {
        self.columns.iter().map(|column| &column.name).eq(["id", "table_name", "operation", "changed_at", "data"])
    }

    pub fn primary_key(&self) -> Vec<String> {
        self.columns.iter().filter(|column| column.in_primary_key).map(|column| column.name.clone()).collect()
    }

    /// The place of a column that is named in any case.
    pub fn find(&self, column: &str) -> Result<usize> {
        self.columns.iter().position(|known| folded(&known.name) == folded(column)).ok_or_else(|| {
            Error::config(format!("`{}` has no column `{column}`", self.name))
                .hint(suggest(column, self.columns.iter().map(|known| known.name.as_str())))
        })
    }

    /// With the table's name, since in ORDER BY a bare name could mean what is selected.
    fn column(&self, place: usize) -> String {
        format!("{}.{}", self.name.quoted(), identifier(self.name.server, &self.columns[place].name))
    }

    fn select(&self, condition: &str) -> String {
        let columns: Vec<&str> = self.columns.iter().map(|column| column.selected.as_str()).collect();
        format!("SELECT {} FROM {} WHERE {condition}", columns.join(", "), self.name.quoted())
    }

    fn aggregate(&self, what: &str, condition: &str) -> String {
        format!("SELECT {what} FROM {} WHERE {condition}", self.name.quoted())
    }

    /// Sends rows that are counted from the start of their query. `sent` is how many went before.
    fn send(&self, page: &Page, input: Input, sent: &mut u64, tables: &Arc<[usize]>, out: &Out) -> Result<()> {
        out.send(input, *sent + 1, page.body(self)?, tables)?;
        *sent += page.len() as u64;
        Ok(())
    }

    fn input(&self) -> Input {
        Input::named(self.name.to_string())
    }
}

/// Reads a table in one query, and so as it was at one moment. An empty table gives one chunk with no rows.
pub fn read_whole(
    address: &Address,
    table: &str,
    snapshot: Option<&Arc<Snapshot>>,
    tables: &Arc<[usize]>,
    out: &Out,
) -> Result<()> {
    let mut database = address.connect()?;
    let relation = Relation::describe(database.as_mut(), Name::new(address.server()?, table))?;
    let (input, mut sent) = (|| Input { snapshot: snapshot.cloned(), ..relation.input() }, 0);
    database.query(&relation.select("1 = 1"), &mut |page| relation.send(&page, input(), &mut sent, tables, out))?;
    match sent {
        0 => relation.send(&Page::empty(&relation), input(), &mut sent, tables, out),
        _ => Ok(()),
    }
}

#[derive(Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Bookmark {
    /// The table and column that the rest is about.
    of: Option<(String, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ids: Option<by_id::Progress>,
    #[serde(skip_serializing_if = "Option::is_none")]
    times: Option<by_time::Progress>,
}

/// A source that polls a table.
pub struct Polled {
    address: Address,
    source: SourceConfig,
    /// The database's names for the tables that read this source.
    origins: Vec<String>,
}

/// A connection to a polled table.
struct Poll<'a> {
    database: Box<dyn Database>,
    relation: Relation,
    source: &'a SourceConfig,
    /// The column that rises.
    cursor: usize,
    /// The column of change times.
    time: Option<usize>,
}

impl Polled {
    pub fn of(config: &Config, source: &SourceConfig) -> Result<Self> {
        let tables = config.tables.values().filter(|table| table.source == source.name);
        let origins = tables.map(|table| origin_of(table).to_owned()).collect();
        Ok(Self { address: Address::of(config, source)?, source: source.clone(), origins })
    }

    fn connect(&self) -> Result<Poll<'_>> {
        let (source, is_audit) = (&self.source, is_audit(&self.source));
        let position = source.position.iter().flatten().next().map(String::as_str).or(is_audit.then_some("id"));
        let time = source.time.as_deref().or(is_audit.then_some("changed_at"));
        let cursor = position.or(time).ok_or_else(|| {
            Error::config(format!("[sources.{}]: nothing says which rows are new", source.name))
                .hint("set `position` to a rising id, or `time` to a column such as updated_at")
        })?;
        let mut database = self.address.connect()?;
        let name = Name::new(self.address.server()?, source.table.as_deref().unwrap_or_default());
        let mut relation = Relation::describe(database.as_mut(), name)?;
        // A payload is about to be parsed, so its spaces do not matter.
        for column in relation.columns.iter_mut().filter(|column| is_audit && column.kind == Kind::Json) {
            column.kind = Kind::Of(arrow::datatypes::DataType::Utf8);
        }
        let (cursor, time) = (relation.find(cursor)?, time.and_then(|time| relation.find(time).ok()));
        Ok(Poll { database, relation, source, cursor, time })
    }

    pub(super) fn open(self, raws: &[Option<&Table>]) -> Result<Box<dyn Reader>> {
        pass::start(PROPERTY, raws, move |groups, out| {
            let mut poll = self.connect()?;
            for origin in self.origins.iter().filter(|_| poll.relation.is_log()) {
                if poll.database.lacks_triggers(&Name::new(poll.relation.name.server, origin))? {
                    out.note(format!("`{origin}` has no triggers, so its changes are not logged: run the SQL that `silt triggers` prints, and check with `verify --against`"));
                }
            }
            for group in groups {
                let ended = poll.read(&group, out);
                out.settle(&group.tables, ended);
            }
            Ok(())
        })
    }

    pub(super) fn await_writers(&self) -> Result<()> {
        let mut poll = self.connect()?;
        let (open, name) = (poll.writers()?, poll.relation.name.to_string());
        match poll.outlasting(open, WRITERS_WAIT)? {
            Some(open) if open.is_empty() => Ok(()),
            Some(_) => Err(Error::storage(format!(
                "a transaction that may write to `{name}` is still open after {}, and a copy would lack its changes",
                humantime::format_duration(WRITERS_WAIT)
            ))
            .hint("run again once it has ended")),
            None if poll.database.await_unseen_writers(&poll.relation.name)? => Ok(()),
            None => Err(Error::stopped(format!(
                "the server does not show who is writing to `{name}`, so a copy could lack their changes"
            ))
            .hint("read from the primary, and commit or roll back any prepared transaction")),
        }
    }

    pub(super) fn lag(&self, raws: &[Table]) -> Result<Vec<u64>> {
        let mut poll = self.connect()?;
        let mut count = |raw: &Table| {
            let unread = match raw.property::<Bookmark>(PROPERTY)? {
                Bookmark { ids: Some(ids), .. } => ids.unread(&poll.cursor()),
                Bookmark { times: Some(times), .. } => times.unread(&poll),
                _ => "1 = 1".to_owned(),
            };
            Ok(poll.database.integer(&poll.relation.aggregate("COUNT(*)", &unread))?.unwrap_or(0) as u64)
        };
        raws.iter().map(&mut count).collect()
    }

    /// A statement that deletes the rows which all of these tables hold, or `None` if there are none.
    pub fn clean_up(&self, raws: &[Table]) -> Result<Option<String>> {
        let mut poll = self.connect()?;
        if poll.is_by_time() {
            return Err(Error::config(format!("`{}` is polled by time, so it is not a log", poll.relation.name))
                .hint("only a table that is polled by its id can be cleaned up"));
        }
        let mut read = Vec::new();
        for raw in raws {
            let bookmark: Bookmark = raw.property(PROPERTY)?;
            if let Some(what) = poll.restart_since(&bookmark)? {
                return Err(pass::naming(&pass::name_of(raw), pass::was_reset(what)));
            }
            let Some(ids) = bookmark.ids else { return Ok(None) };
            read.push(ids);
        }
        let condition = by_id::read_by_all(&read, &poll.cursor());
        Ok(condition.map(|condition| format!("DELETE FROM {} WHERE {condition};", poll.relation.name.quoted())))
    }
}

impl Poll<'_> {
    fn cursor(&self) -> String {
        self.relation.column(self.cursor)
    }

    fn is_by_time(&self) -> bool {
        self.time == Some(self.cursor) || self.relation.columns[self.cursor].kind.is_time()
    }

    fn subject(&self) -> (String, String) {
        (folded(&self.relation.name.table), folded(&self.relation.columns[self.cursor].name))
    }

    /// Why a bookmark means nothing in the table as it is now, if that is so.
    fn restart_since(&mut self, bookmark: &Bookmark) -> Result<Option<String>> {
        if let Some((table, column)) = bookmark.of.as_ref().filter(|of| **of != self.subject()) {
            return Ok(Some(format!(
                "this table has been reading `{table}` by `{column}`, and the config now differs"
            )));
        }
        bookmark.ids.as_ref().map_or(Ok(None), |ids| ids.restart_since(self))
    }

    /// Any transaction may hold an id of a table that we did not make, since its counter may be shared.
    fn writers(&mut self) -> Result<Option<Vec<String>>> {
        self.database.writers(self.relation.is_log().then_some(&self.relation.name))
    }

    /// Those of some transactions that are still open after waiting up to `limit` for them.
    fn outlasting(&mut self, writers: Option<Vec<String>>, limit: Duration) -> Result<Option<Vec<String>>> {
        let (Some(mut writers), start) = (writers, Instant::now()) else { return Ok(None) };
        while !writers.is_empty() && start.elapsed() < limit {
            std::thread::sleep(Duration::from_millis(20) + start.elapsed() / 50);
            if let Some(open) = self.writers()? {
                writers.retain(|writer| open.contains(writer));
            }
        }
        Ok(Some(writers))
    }

    /// `None` if nothing was new.
    fn read(&mut self, group: &Group<Bookmark>, out: &mut Out) -> Result<Option<Bookmark>> {
        let Group { bookmark, tables } = group;
        if let Some(what) = self.restart_since(bookmark)? {
            return out.restart(what, self.source.on_gap, tables).map(|()| Some(Bookmark::default()));
        }
        let (ids, times) = match self.is_by_time() {
            true => (None, by_time::read(self, bookmark.times.as_ref(), tables, out)?),
            false => (by_id::read(self, bookmark.ids.as_ref(), tables, out)?, None),
        };
        Ok((ids.is_some() || times.is_some()).then(|| Bookmark { of: Some(self.subject()), ids, times }))
    }
}
