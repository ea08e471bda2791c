//! Deals the events of an envelope format to the tables that want them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Int64Builder, StringBuilder};

use super::frame::{FrameBuilder, Row};
use super::typing::Declared;
use super::{Alteration, Changes, Context, Decoded, Mark, Reject};
use crate::change::Op;
use crate::change::position::{self, Step};
use crate::config::TableConfig;
use crate::{Error, Result};

/// A table that reads from a source.
#[derive(Clone, Copy)]
pub struct Route<'a> {
    pub table: &'a TableConfig,
    /// Its key columns, once they are known.
    pub key: Option<&'a [String]>,
}

impl Route<'_> {
    /// Whether it takes the source table with this dotted name. Events that name none are for everyone.
    pub fn takes(&self, origin: &str) -> bool {
        let (origin, wanted) =
            (origin.to_lowercase(), self.table.from.as_ref().unwrap_or(&self.table.name).to_lowercase());
        let without_schema = origin
            .split_once('.')
            .zip(origin.rsplit_once('.'))
            .map(|((database, _), (_, table))| format!("{database}.{table}"));
        origin.is_empty() || format!(".{origin}").ends_with(&format!(".{wanted}")) || without_schema == Some(wanted)
    }
}

/// All of an event but its row.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub op: Op,
    pub position: Option<&'a str>,
    pub time: Option<i64>,
    pub lsn: Option<i64>,
    /// See [`Changes::writers`].
    pub writer: Option<&'a str>,
    pub mark: Mark,
    pub sparse: bool,
    pub is_document: bool,
    pub key: Option<&'a Arc<[String]>>,
    pub declared: Option<&'a Arc<Declared>>,
}

impl Event<'_> {
    pub fn new(op: Op) -> Self {
        Self {
            op,
            position: None,
            time: None,
            lsn: None,
            writer: None,
            mark: Mark::None,
            sparse: false,
            is_document: false,
            key: None,
            declared: None,
        }
    }
}

/// A source table, as [`Collector::for_table`] found it.
#[derive(Clone, Copy)]
pub struct Selected(usize);

impl Selected {
    pub fn id(self) -> usize {
        self.0
    }
}

struct Origin {
    name: Arc<str>,
    tables: Vec<usize>,
}

impl Origin {
    fn name(&self) -> Option<Arc<str>> {
        Some(self.name.clone()).filter(|name| !name.is_empty())
    }
}

pub struct Collector<'a> {
    routes: &'a [Route<'a>],
    /// The routes that have not read this chunk yet.
    wanted: &'a [usize],
    origins: Vec<Origin>,
    places: HashMap<String, usize, foldhash::fast::RandomState>,
    name: String,
    builders: HashMap<usize, Builder, foldhash::fast::RandomState>,
    decoded: Decoded,
    /// Why the whole chunk cannot be read.
    failure: Option<Error>,
    /// The line of the record that is being read.
    pub(super) line: u64,
}

impl<'a> Collector<'a> {
    pub(super) fn new(routes: &'a [Route<'a>], wanted: &'a [usize]) -> Self {
        let (places, builders) = (HashMap::default(), HashMap::default());
        Self {
            routes,
            wanted,
            origins: Vec::new(),
            places,
            name: String::new(),
            builders,
            decoded: Decoded::default(),
            failure: None,
            line: 0,
        }
    }

    /// Calls `read` if a table wants the source table with this name. Its error rejects the record for those that do.
    pub fn for_table<'n>(
        &mut self,
        name: impl IntoIterator<Item = &'n str>,
        read: impl FnOnce(&mut Self, Selected) -> Result<()>,
    ) {
        if let Some(table) = self.select(name) {
            read(self, table).unwrap_or_else(|error| self.reject(Some(table), error));
        }
    }

    fn select<'n>(&mut self, parts: impl IntoIterator<Item = &'n str>) -> Option<Selected> {
        self.name.clear();
        for part in parts.into_iter().filter(|part| !part.is_empty()) {
            self.name.extend([if self.name.is_empty() { "" } else { "." }, part]);
        }
        let place = self.places.get(&self.name).copied().unwrap_or_else(|| {
            let tables = self.wanted.iter().copied().filter(|&table| self.routes[table].takes(&self.name)).collect();
            self.origins.push(Origin { name: self.name.as_str().into(), tables });
            *self.places.entry(self.name.clone()).or_insert(self.origins.len() - 1)
        });
        if self.origins[place].tables.is_empty() {
            *self.decoded.unrouted.entry(self.name.clone()).or_default() += 1;
            return None;
        }
        Some(Selected(place))
    }

    /// Adds an event. If an update's `old` row has another key, it becomes a delete and an insert.
    pub fn push<R: Row + ?Sized>(
        &mut self,
        selected: Selected,
        event: Event<'_>,
        row: &R,
        old: Option<&R>,
    ) -> Result<()> {
        let origin = &self.origins[selected.0];
        for &table in &origin.tables {
            let builder = self.builders.entry(table).or_insert_with(Builder::new);
            if builder.origin != selected.0
                || builder.declared.as_ref().map(Arc::as_ptr) != event.declared.map(Arc::as_ptr)
            {
                self.decoded.changes.extend(builder.finish(&self.origins)?.map(|changes| (table, changes)));
                (builder.origin, builder.declared) = (selected.0, event.declared.cloned());
            }
            builder.push(self.line, event, row)?;
            if let Some(old) =
                old.filter(|old| event.op == Op::Update && builder.changes_key(&self.routes[table], *old))
            {
                builder.ops.pop();
                builder.ops.push(Op::Insert);
                let position = event.position.map(|position| position::with_step(position, Step::Removal));
                builder.push(
                    self.line,
                    Event { op: Op::Delete, position: position.as_deref(), sparse: false, ..event },
                    old,
                )?;
            }
        }
        Ok(())
    }

    /// Says what has happened to a column of this source table.
    pub fn alter(&mut self, selected: Selected, alteration: Alteration) {
        for &table in &self.origins[selected.0].tables {
            let mut changes = Changes::empty(Context::None);
            (changes.origin, changes.alterations) = (self.origins[selected.0].name(), vec![alteration.clone()]);
            // The events before it go first. A fault in them is for `finish` to report.
            match self.builders.get_mut(&table).map_or(Ok(None), |builder| builder.finish(&self.origins)) {
                Ok(earlier) => {
                    self.decoded.changes.extend(earlier.into_iter().chain([changes]).map(|run| (table, run)))
                }
                Err(error) => self.failure = Some(error),
            }
        }
    }

    /// Sets aside the record that is being read: for the tables of `selected`, or else for all.
    pub fn reject(&mut self, selected: Option<Selected>, error: Error) {
        let tables =
            selected.map_or(vec![None], |selected| self.origins[selected.0].tables.iter().copied().map(Some).collect());
        self.decoded.rejects.extend(tables.into_iter().map(|table| Reject {
            line: self.line,
            error: error.clone(),
            table,
        }));
    }

    pub(super) fn finish(mut self, context: &Context) -> Result<Decoded> {
        self.failure.map_or(Ok(()), Err)?;
        for (table, mut builder) in self.builders {
            self.decoded.changes.extend(builder.finish(&self.origins)?.map(|changes| (table, changes)));
        }
        if *context != Context::None {
            self.decoded.changes.extend(self.wanted.iter().map(|&table| (table, Changes::empty(context.clone()))));
        }
        self.decoded.unrouted.retain(|origin, _| !self.routes.iter().any(|route| route.takes(origin)));
        Ok(self.decoded)
    }
}

/// A run of one table's events that share a source table and a schema.
struct Builder {
    frame: FrameBuilder,
    ops: Vec<Op>,
    positions: StringBuilder,
    times: Int64Builder,
    lsns: Int64Builder,
    writers: StringBuilder,
    marks: Vec<Mark>,
    sparse: Vec<bool>,
    are_documents: bool,
    origin: usize,
    declared: Option<Arc<Declared>>,
    key: Option<Arc<[String]>>,
    /// Whether each field name that has been seen is a key column.
    in_key: HashMap<String, bool, foldhash::fast::RandomState>,
}

impl Builder {
    /// With no room set aside, since a chunk may hold a few events for each of hundreds of tables.
    fn new() -> Self {
        Self {
            frame: FrameBuilder::default(),
            ops: Vec::new(),
            positions: StringBuilder::with_capacity(0, 0),
            times: Int64Builder::with_capacity(0),
            lsns: Int64Builder::with_capacity(0),
            writers: StringBuilder::with_capacity(0, 0),
            are_documents: false,
            marks: Vec::new(),
            sparse: Vec::new(),
            origin: 0,
            declared: None,
            key: None,
            in_key: HashMap::default(),
        }
    }

    fn push<R: Row + ?Sized>(&mut self, line: u64, event: Event<'_>, row: &R) -> Result<()> {
        self.frame.push(line, row)?;
        self.ops.push(event.op);
        self.positions.append_option(event.position);
        self.times.append_option(event.time);
        self.lsns.append_option(event.lsn);
        self.writers.append_option(event.writer);
        self.are_documents = event.is_document;
        self.marks.push(event.mark);
        self.sparse.push(event.sparse);
        if self.key.is_none() {
            self.key = event.key.cloned();
        }
        Ok(())
    }

    /// Compares `old` with the row just pushed. An old image with no part of the key says nothing.
    fn changes_key<R: Row + ?Sized>(&mut self, route: &Route<'_>, old: &R) -> bool {
        let Some(key) = route.key.or(self.key.as_deref()) else { return false };
        let (mut changed, mut has_key) = (false, false);
        old.for_each(|name, cell| {
            let in_key = self.in_key.get(name).copied();
            if in_key.unwrap_or_else(|| *self.in_key.entry(name.to_owned()).or_insert(route.table.lists(key, name))) {
                changed |= self.frame.last_contradicts(name, &cell);
                has_key |= cell.value().is_some();
            }
        });
        changed && has_key
    }

    fn finish(&mut self, origins: &[Origin]) -> Result<Option<Changes>> {
        if self.ops.is_empty() {
            return Ok(None);
        }
        let frame = self.frame.finish(|name| self.declared.as_ref()?.get(name).cloned())?;
        Ok(Some(Changes {
            writers: self.writers.finish(),
            alterations: self.declared.iter().flat_map(|declared| declared.defaults(&frame)).collect(),
            are_documents: self.are_documents,
            frame,
            ops: std::mem::take(&mut self.ops),
            positions: self.positions.finish(),
            times: self.times.finish(),
            lsns: self.lsns.finish(),
            marks: std::mem::take(&mut self.marks),
            sparse: std::mem::take(&mut self.sparse),
            origin: origins[self.origin].name(),
            key: self.key.clone(),
            context: Context::None,
        }))
    }
}
