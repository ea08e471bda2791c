//! A source that polls a table for its new rows.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::log::Log;
use super::page::Kind;
use super::watch::{Checked, Logged, Watch};
use super::{Address, Database, Relation, by_id, by_time};
use crate::change::columns::folded;
use crate::config::{Config, SourceConfig};
use crate::lake::Table;
use crate::source::Reader;
use crate::source::bookmark::POLLED;
use crate::source::live::pass::{self, Group, Out};
use crate::source::live::{holds_rows, is_audit};
use crate::{Error, Result};

/// How long a copy waits for the transactions that it must include.
const WRITERS_WAIT: Duration = Duration::from_secs(60);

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

pub struct Polled {
    address: Address,
    source: SourceConfig,
    /// By the place of each table that reads.
    watches: HashMap<usize, Watch>,
}

/// A connection to a polled table.
pub(super) struct Poll<'a> {
    pub database: Box<dyn Database>,
    pub relation: Relation,
    pub source: &'a SourceConfig,
    /// Set if it is the log of our triggers.
    pub log: Option<Log>,
    watches: &'a HashMap<usize, Watch>,
    /// The column that rises.
    pub cursor: usize,
    /// The column of change times.
    pub time: Option<usize>,
}

impl Polled {
    pub fn of(config: &Config, source: &SourceConfig) -> Result<Self> {
        Ok(Self { address: Address::of(config, source)?, source: source.clone(), watches: HashMap::new() })
    }

    /// Has each pass also check the source tables of these raw tables.
    pub fn watching(mut self, config: &Config, raws: &[Option<&Table>]) -> Result<Self> {
        let polled = self.source.table.as_deref().filter(|_| !is_audit(&self.source));
        for (place, raw) in raws.iter().enumerate().filter_map(|(place, raw)| Some((place, (*raw)?))) {
            if let Some(table) = config.tables.get(&pass::name_of(raw)) {
                self.watches.insert(place, Watch::new(table, polled, raw)?);
            }
        }
        Ok(self)
    }

    /// Records the source tables as they are before their first copy.
    pub(crate) fn begin_watching(&self, out: &mut Out) -> Result<()> {
        let places: Vec<usize> = self.watches.keys().copied().collect();
        if !places.is_empty() {
            self.connect()?.for_each_watch(&places, out, Watch::begin);
        }
        Ok(())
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
        let table = source.table.as_deref().unwrap_or_default();
        let mut relation = Relation::describe(database.as_mut(), self.address.server()?, table)?;
        // A payload is about to be parsed, so its spaces do not matter.
        for column in relation.columns.iter_mut().filter(|column| is_audit && column.kind == Kind::Json) {
            column.kind = Kind::Of(arrow::datatypes::DataType::Utf8);
        }
        let (cursor, time) = (relation.find(cursor)?, time.and_then(|time| relation.find(time).ok()));
        let log = (is_audit && relation.is_log())
            .then(|| Log::new(database.as_mut(), &relation, &self.watches))
            .transpose()?;
        Ok(Poll { database, relation, source, log, watches: &self.watches, cursor, time })
    }

    pub(crate) fn open(self, raws: &[Option<&Table>]) -> Result<Box<dyn Reader>> {
        pass::start(POLLED, raws, move |groups, out| {
            let mut poll = self.connect()?;
            for group in groups {
                let ended = poll.read(&group, out);
                out.settle(&group.tables, ended);
            }
            Ok(())
        })
    }

    pub(crate) fn await_writers(&self) -> Result<()> {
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

    pub(crate) fn lag(&self, raws: &[Table]) -> Result<Vec<u64>> {
        let mut poll = self.connect()?;
        let mut count = |raw: &Table| {
            let unread = match raw.property::<Bookmark>(POLLED)? {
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
            let bookmark: Bookmark = raw.property(POLLED)?;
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
    pub fn cursor(&self) -> String {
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
    pub fn writers(&mut self) -> Result<Option<Vec<String>>> {
        self.database.writers(self.relation.is_log().then_some(&self.relation.name))
    }

    /// Those of some transactions that are still open after waiting up to `limit` for them.
    pub fn outlasting(&mut self, writers: Option<Vec<String>>, limit: Duration) -> Result<Option<Vec<String>>> {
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
        let readers = self.without_retyped(tables)?;
        let (ids, times) = match self.is_by_time() {
            true => (None, by_time::read(self, bookmark.times.as_ref(), tables, out)?),
            false => (by_id::read(self, bookmark.ids.as_ref(), &readers, out)?, None),
        };
        let logged = match ids.as_ref().filter(|_| self.log.is_some()) {
            Some(ids) => {
                let read = ids.read_since(bookmark.ids.as_ref(), &self.cursor());
                Logged::of(self.database.as_mut(), &self.relation, &read)?
            }
            None => Logged::default(),
        };
        let has_news = ids.is_some() || times.is_some();
        self.for_each_watch(tables, out, |watch, pass, place, out| watch.check(pass, &logged, has_news, place, out));
        Ok(has_news.then(|| Bookmark { of: Some(self.subject()), ids, times }))
    }

    /// The tables that can take what an audit log has for them. The others' bookmarks move past it.
    fn without_retyped(&mut self, tables: &[usize]) -> Result<Arc<[usize]>> {
        let (server, mut readers) = (self.relation.name.server, Vec::new());
        for &table in tables {
            match self.watches.get(&table).filter(|_| is_audit(self.source)) {
                Some(watch) if watch.is_retyped(self.database.as_mut(), server)? => {}
                _ => readers.push(table),
            }
        }
        Ok(readers.into())
    }

    /// A table that is polled by its id may be an outbox that is emptied, so no copy of it is taken unasked.
    fn for_each_watch(
        &mut self,
        places: &[usize],
        out: &mut Out,
        each: impl Fn(&Watch, &mut Checked<'_>, usize, &mut Out) -> Result<()>,
    ) {
        let log = is_audit(self.source).then_some(&self.relation);
        if log.is_none() && !(self.is_by_time() && holds_rows(self.source)) {
            return;
        }
        let (server, on_gap) = (self.relation.name.server, self.source.on_gap);
        let mut pass = Checked { database: self.database.as_mut(), server, log, on_gap };
        for &place in places {
            if let Some(Err(error)) = self.watches.get(&place).map(|watch| each(watch, &mut pass, place, out)) {
                out.stop(place, error);
            }
        }
    }
}
