//! Telling apart the source tables of a table whose `from` is a pattern or a list.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, BooleanArray, StringArray};

use super::Sink;
use crate::change::columns::SOURCE_TABLE;
use crate::config::Origins;
use crate::format::{Changes, Column, Context, Deletes, Mark, Values, is_same_table, is_within};
use crate::ingest::Role;
use crate::ingest::neighbours::{self, Scene};
use crate::ingest::piece::{Piece, by_arrival};
use crate::ingest::prepare::Prepared;
use crate::raw::source_table::{DroppedDatabase, SourceTable, database_of};
use crate::source::Input;
use crate::{Error, Result};

impl Sink<'_> {
    /// Completes a feed's changes from what their source table has said before, and returns its name.
    pub(super) fn complete(&mut self, changes: &mut Changes, input: &Input, role: &Role) -> Result<String> {
        let owners = self.owners_of(changes, role).map_err(|error| at_first_line(error, changes, input))?;
        let name = owners.first().cloned().unwrap_or_default();
        let (table, source, key) = (self.table, self.source, self.state.key.as_deref());
        let scene = Scene { input, table, source, key, raw: &self.base, next_arrival: self.next_arrival() };
        let sources = &mut self.state.sources;
        match sources.named.get_mut(&name) {
            Some(own) => {
                own.feed.swap_shared(&mut sources.unnamed.feed);
                neighbours::complete(changes, &mut own.feed, &scene)?;
                own.feed.swap_shared(&mut sources.unnamed.feed);
            }
            None => neighbours::complete(changes, &mut sources.unnamed.feed, &scene)?,
        }
        if let ([one, other, ..], 1..) = (&owners[..], changes.len()) {
            let error = Error::stopped(format!("the tombstone may be a delete from `{one}` or from `{other}`")).hint(
                "have the producer send each delete as a record, as with `delete.tombstone.handling.mode=rewrite`",
            );
            return Err(at_first_line(error, changes, input));
        }
        Ok(name)
    }

    /// The source tables that some changes may be of. An export's are dealt out later.
    fn owners_of(&mut self, changes: &Changes, role: &Role) -> Result<Vec<String>> {
        if !self.origins.are_several() || *role != Role::Changes {
            return Ok(Vec::new());
        }
        if let Some(name) = &changes.origin {
            return self.meet(name).map(|()| vec![name.to_string()]);
        }
        if changes.marks.iter().any(|mark| *mark != Mark::Tombstone) {
            return Err(Error::stopped("`from` names several source tables, and the event names none")
                .hint("have the producer send each event's table; or, if there is only one, take `from` out"));
        }
        // Only its topic says whose a tombstone is.
        let streams =
            || self.state.sources.named.iter().filter_map(|(name, own)| Some((name, own.feed.stream.as_ref()?)));
        let may_own = streams().filter(|(_, stream)| {
            let topics = stream.topic.as_ref().zip(changes.channel.topic.as_ref());
            stream.deletes == Deletes::Tombstones && topics.is_none_or(|(own, other)| own == other)
        });
        let owners: Vec<String> = may_own.map(|(name, _)| name.clone()).collect();
        // If it is nobody's, any of them can tell that it is no delete.
        Ok(if owners.is_empty() { streams().take(1).map(|(name, _)| name.clone()).collect() } else { owners })
    }

    /// Takes note of a source table, unless it may be a known one under another name.
    fn meet(&mut self, name: &str) -> Result<()> {
        let sources = &mut self.state.sources;
        if sources.named.contains_key(name) {
            return Ok(());
        }
        let written = || self.table.patterns().into_iter().flat_map(|patterns| &patterns.written);
        let is_listed = |name: &str| written().any(|listed| is_within(name, listed));
        for known in sources.named.keys() {
            let may_be_one = || Error::stopped(format!("`{known}` and `{name}` may be one source table or two"));
            if is_same_table(known, name) {
                return Err(may_be_one().hint(format!(
                    "spell it one way in the feed and in every export's `{SOURCE_TABLE}`; \
                     to change a spelling that is stored, give the table a new name"
                )));
            }
            if known.to_lowercase() == name.to_lowercase() && !(is_listed(known) && is_listed(name)) {
                return Err(may_be_one().hint(
                    "if two, add both to `from` as they are spelt and run `silt rebuild`; if one, mend the record",
                ));
            }
            if sources.share_a_copy && database_of(known) != database_of(name) {
                return Err(Error::stopped(format!(
                    "`{name}` is in another database than `{known}`, so its events cannot be compared with the last resync"
                ))
                .hint(format!("give the table a new name, with `{SOURCE_TABLE}` in its `key`")));
            }
        }
        sources.named.insert(name.to_owned(), SourceTable::default());
        Ok(())
    }

    /// The column is written with each piece, from its name.
    pub(super) fn admit_source_column(&mut self) -> Result<()> {
        if self.origins.are_several() && self.columns.get(SOURCE_TABLE).is_none() {
            let values = Values::Typed(Arc::new(StringArray::from(vec![""])));
            self.columns.admit(&mut Column { name: SOURCE_TABLE.to_owned(), values, unsent: None }, None)?;
        }
        Ok(())
    }

    /// Takes from an export the column that names each row's source table.
    pub(super) fn take_names(&self, Prepared { changes, evidence, .. }: &mut Prepared) -> Result<Option<StringArray>> {
        if !self.origins.are_several() {
            return Ok(None);
        }
        let columns = &mut changes.frame.columns;
        let Some(place) = columns.iter().position(|column| column.name.eq_ignore_ascii_case(SOURCE_TABLE)) else {
            return Ok(Some(StringArray::new_null(changes.len())).filter(|names| !names.is_empty()));
        };
        evidence.remove(place);
        columns.remove(place).text().map(|names| Some(names).filter(|names| !names.is_empty()))
    }

    /// An export's rows by source table.
    pub(super) fn deal(&mut self, rows: &Changes, names: &StringArray) -> Result<Vec<(String, Changes)>> {
        let names = || names.iter().map(Option::unwrap_or_default);
        let mut dealt = Vec::new();
        for given in names().collect::<BTreeSet<_>>() {
            let name = if given.is_empty() { String::new() } else { self.state.sources.full_name(given)?.to_owned() };
            if name.is_empty() && self.origins == Origins::Shards {
                return Err(Error::input(format!("a row of the export has no `{SOURCE_TABLE}`, which is in the key"))
                    .hint("export every shard, with a column of that name that says which it is, such as `shop.eu.orders`"));
            } else if !name.is_empty() && !self.table.patterns().is_some_and(|patterns| patterns.matches(&name)) {
                return Err(Error::input(format!("the export has rows of `{name}`, which `from` does not name"))
                    .hint(format!("write `{SOURCE_TABLE}` as the feed names the table, or leave those rows out")));
            } else if !name.is_empty() {
                self.meet(&name)?;
            }
            dealt.push((name, rows.filter(&names().map(|own| Some(own == given)).collect::<BooleanArray>())?));
        }
        Ok(dealt)
    }

    /// Says whether the changes were the news that a database has been dropped.
    pub(super) fn note_dropped_database(&mut self, changes: &Changes) -> bool {
        let Context::DroppedDatabase { name, position, time } = &changes.context else { return false };
        let position = by_arrival(&vec![position.as_deref()].into(), self.next_arrival()..).value(0).to_owned();
        let new = DroppedDatabase { name: name.clone(), position, time: time.unwrap_or(self.staging.now_micros) };
        if !self.state.sources.dropped_databases.contains(&new) {
            self.state.sources.dropped_databases.push(new);
            self.has_news = true;
        }
        true
    }

    /// Appends a truncate for each source table that a dropped database has been seen to hold.
    pub(super) fn empty_dropped_databases(&mut self) {
        let (sources, input) = (&mut self.state.sources, Arc::new(Input::named("DROP DATABASE")));
        for (name, own) in &mut sources.named {
            let new = sources.dropped_databases.iter().skip(own.drops_seen);
            for dropped in new.filter(|dropped| dropped.name == database_of(name)) {
                self.pending.push(Piece::cut(&dropped.position, dropped.time, &input).of(name));
            }
            own.drops_seen = sources.dropped_databases.len();
        }
    }
}

pub(super) fn at_first_line(error: Error, changes: &Changes, input: &Input) -> Error {
    error.at(format!("{}:{}", input.name, changes.frame.lines.first().unwrap_or(&1)))
}
