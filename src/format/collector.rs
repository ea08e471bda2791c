//! Deals the events of an envelope format to the tables that want them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{Int64Builder, StringBuilder};

use super::frame::{FrameBuilder, Row};
use super::json::Json;
use super::typing::Declared;
use super::{Alteration, Changes, Channel, Context, Decoded, Mark, Reject, Route};
use crate::change::Op;
use crate::change::position::{self, Step};
use crate::{Error, Result};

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
    pub channel: Option<&'a Arc<Channel>>,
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
            channel: None,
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
    events: u64,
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
    /// By table and origin, the runs that wait while a table takes the events of its other source tables.
    parked: BTreeMap<(usize, usize), Builder>,
    decoded: Decoded,
    /// Why the whole chunk cannot be read.
    failure: Option<Error>,
    /// The line of the record that is being read.
    pub(super) line: u64,
    /// See [`Changes::has_local_times`].
    pub(super) has_local_times: bool,
    /// Some table has enough events for one chunk.
    pub(super) is_full: bool,
    /// By table, see [`Changes::stray_tombstone`].
    stray_tombstones: BTreeMap<usize, u64>,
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
            parked: BTreeMap::new(),
            decoded: Decoded::default(),
            failure: None,
            line: 0,
            has_local_times: false,
            is_full: false,
            stray_tombstones: BTreeMap::new(),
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

    /// The same for a statement. It is not counted as an event, since a server also logs those of tables that it does not send.
    pub fn for_statement<'n>(
        &mut self,
        name: impl IntoIterator<Item = &'n str>,
        read: impl FnOnce(&mut Self, Selected) -> Result<()>,
    ) {
        self.for_table(name, read);
        self.places.get(&self.name).into_iter().for_each(|&place| self.origins[place].events -= 1);
    }

    fn select<'n>(&mut self, parts: impl IntoIterator<Item = &'n str>) -> Option<Selected> {
        self.name.clear();
        for part in parts.into_iter().filter(|part| !part.is_empty()) {
            self.name.extend([if self.name.is_empty() { "" } else { "." }, part]);
        }
        let place = self.places.get(&self.name).copied().unwrap_or_else(|| {
            let tables = self
                .wanted
                .iter()
                .copied()
                .filter(|&table| self.routes[table].takes(&self.name, self.routes))
                .collect();
            self.origins.push(Origin { name: self.name.as_str().into(), tables, events: 0 });
            *self.places.entry(self.name.clone()).or_insert(self.origins.len() - 1)
        });
        self.origins[place].events += 1;
        (!self.origins[place].tables.is_empty()).then_some(Selected(place))
    }

    /// Whether a table that takes this source table has this column in its key.
    pub fn is_key(&self, selected: Selected, column: &str) -> bool {
        let mut routes = self.origins[selected.0].tables.iter().map(|&table| self.routes[table]);
        routes.any(|route| route.table.lists(route.key.into_iter().flatten(), column))
    }

    /// The names of the source tables that are known to be in this database.
    pub fn tables_in(&self, database: &str) -> BTreeSet<String> {
        let taken = self.origins.iter().filter(|origin| !origin.tables.is_empty()).map(|origin| &*origin.name);
        let known = taken.chain(self.routes.iter().filter_map(|route| route.origin));
        known.filter(|name| name.split_once('.').is_some_and(|(own, _)| own == database)).map(str::to_owned).collect()
    }

    /// Adds an event. If an update's `old` row has another key, it becomes a delete and an insert.
    pub fn push<R: Row + ?Sized>(
        &mut self,
        selected: Selected,
        event: Event<'_>,
        row: &R,
        old: Option<&R>,
    ) -> Result<()> {
        (0..self.origins[selected.0].tables.len())
            .try_for_each(|place| self.push_to(self.origins[selected.0].tables[place], selected, event, row, old))
    }

    #[inline]
    fn push_to<R: Row + ?Sized>(
        &mut self,
        table: usize,
        selected: Selected,
        event: Event<'_>,
        row: &R,
        old: Option<&R>,
    ) -> Result<()> {
        if self.routes[table].table.patterns().is_some() {
            self.turn_to(table, selected, event.position.is_some())?;
        }
        let builder = self.builders.entry(table).or_insert_with(Builder::new);
        if builder.origin != selected.0
            || builder.declared.as_ref().map(Arc::as_ptr) != event.declared.map(Arc::as_ptr)
            || builder.channel.as_ref().map(Arc::as_ptr) != event.channel.map(Arc::as_ptr)
        {
            self.decoded.changes.extend(builder.finish(&self.origins)?.map(|changes| (table, changes)));
            (builder.origin, builder.declared) = (selected.0, event.declared.cloned());
            builder.channel = event.channel.cloned();
        }
        builder.push(self.line, event, row)?;
        self.is_full |= builder.frame.is_full();
        if let Some(old) = old.filter(|old| event.op == Op::Update && builder.changes_key(&self.routes[table], *old)) {
            builder.ops.pop();
            builder.ops.push(Op::Insert);
            let position = event.position.map(|position| position::with_step(position, Step::Removal));
            let removal = Event { op: Op::Delete, position: position.as_deref(), sparse: false, ..event };
            builder.push(self.line, removal, old)?;
        }
        Ok(())
    }

    /// Shards take turns in a feed, and a run for each turn would be slow. So the events of each stay in one run, for
    /// as long as their positions make the order of ingest unimportant.
    fn turn_to(&mut self, table: usize, selected: Selected, has_position: bool) -> Result<()> {
        let Some(last) = self.builders.get(&table).filter(|last| last.origin != selected.0) else { return Ok(()) };
        if !has_position || last.lacks_positions {
            return self.end_runs(table);
        }
        self.parked.extend(self.builders.remove(&table).map(|last| ((table, last.origin), last)));
        self.builders.extend(self.parked.remove(&(table, selected.0)).map(|own| (table, own)));
        Ok(())
    }

    fn end_runs(&mut self, table: usize) -> Result<()> {
        let parked: Vec<_> = self.parked.range((table, 0)..(table + 1, 0)).map(|(place, _)| *place).collect();
        let parked = parked.iter().filter_map(|place| self.parked.remove(place));
        for mut builder in parked.chain(self.builders.remove(&table)) {
            self.decoded.changes.extend(builder.finish(&self.origins)?.map(|changes| (table, changes)));
        }
        Ok(())
    }

    /// Tells the tables that have several source tables, since those may be named only in other chunks.
    pub fn drop_database(&mut self, name: &str, Event { position, time, .. }: Event<'_>) {
        let context = Context::DroppedDatabase { name: name.to_owned(), position: position.map(str::to_owned), time };
        let tables = self.wanted.iter().filter(|&&table| self.routes[table].table.patterns().is_some());
        self.decoded.changes.extend(tables.map(|&table| (table, Changes::empty(context.clone()))));
    }

    /// A tombstone names no table. So it goes to each whose key it has, and ingest decides whose it is.
    pub fn push_tombstone(&mut self, event: Event<'_>, key: Option<Json<'_>>) -> Result<()> {
        let Some(everyone) = self.select(None) else { return Ok(()) };
        for &table in self.wanted {
            let route = self.routes[table];
            match key.filter(|key| route.has_key_in(*key)) {
                _ if event.channel.is_some_and(|channel| route.ignores_tombstones_of(channel)) => {}
                Some(key) => self.push_to(table, everyone, Event { mark: Mark::Tombstone, ..event }, &key, None)?,
                // It is another table's.
                None if key.is_some() && self.routes.len() > 1 => {}
                None => drop(self.stray_tombstones.entry(table).or_insert(self.line)),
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
            let own = self.parked.get_mut(&(table, selected.0)).or(self.builders.get_mut(&table));
            match own.map_or(Ok(None), |builder| builder.finish(&self.origins)) {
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
        let changes = &mut self.decoded.changes;
        let parked = self.parked.into_iter().map(|((table, _), builder)| (table, builder));
        for (table, mut builder) in parked.chain(self.builders) {
            changes.extend(builder.finish(&self.origins)?.map(|changes| (table, changes)));
        }
        changes.iter_mut().for_each(|(_, changes)| changes.has_local_times = self.has_local_times);
        if *context != Context::None {
            changes.extend(self.wanted.iter().map(|&table| (table, Changes::empty(context.clone()))));
        }
        changes.extend(self.stray_tombstones.iter().map(|(&table, &line)| (table, Changes::of_stray_tombstone(line))));
        // A new table that meets its exact name here leaves any other spelling alone, as it would in a later run.
        let settled = |route: &Route<'a>| {
            let exact = self.origins.iter().map(|origin| &*origin.name).find(|name| route.names_exactly(name));
            Route { origin: route.origin.or(exact), ..*route }
        };
        let routes: Vec<Route<'_>> = self.routes.iter().map(settled).collect();
        changes.retain(|(table, changes)| routes[*table].takes(changes.origin.as_deref().unwrap_or_default(), &routes));
        let is_taken = |origin: &Origin| routes.iter().any(|route| route.takes(&origin.name, &routes));
        let unrouted = self.origins.iter().filter(|origin| origin.events > 0 && !is_taken(origin));
        self.decoded.unrouted = unrouted.map(|origin| (origin.name.to_string(), origin.events)).collect();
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
    lacks_positions: bool,
    origin: usize,
    declared: Option<Arc<Declared>>,
    channel: Option<Arc<Channel>>,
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
            lacks_positions: false,
            marks: Vec::new(),
            sparse: Vec::new(),
            origin: 0,
            declared: None,
            channel: None,
            key: None,
            in_key: HashMap::default(),
        }
    }

    fn push<R: Row + ?Sized>(&mut self, line: u64, event: Event<'_>, row: &R) -> Result<()> {
        self.frame.push(line, row)?;
        self.ops.push(event.op);
        self.positions.append_option(event.position);
        self.lacks_positions |= event.position.is_none();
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
        let (mut changed, mut has_key, mut parts_left) = (false, false, key.len());
        old.for_each(|name, cell| {
            if parts_left == 0 {
                return;
            }
            let in_key = self.in_key.get(name).copied();
            if in_key.unwrap_or_else(|| *self.in_key.entry(name.to_owned()).or_insert(route.table.lists(key, name))) {
                changed |= self.frame.last_contradicts(name, &cell);
                has_key |= cell.value().is_some();
                parts_left -= 1;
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
            channel: self.channel.clone().unwrap_or_default(),
            has_local_times: false,
            stray_tombstone: None,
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
