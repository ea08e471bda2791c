//! One table's part in a run of its source. Most tables are quiet, so each stays closed until it has an event.

use super::prepare::Plan;
use super::{Ingested, Sink};
use crate::config::{SourceConfig, TableConfig};
use crate::format::{Changes, Channel, Context, Route};
use crate::lake::{Lake, Layer, Table};
use crate::manifest::{Progress, Routing};
use crate::raw::feed_memory::Stream;
use crate::raw::{RawState, drift};
use crate::source::Bookmark;
use crate::{Error, ErrorKind, Result};

pub struct Intake<'a> {
    pub table: &'a TableConfig,
    /// How far it has read.
    pub(super) bookmark: Bookmark,
    state: State<'a>,
    /// How many schema changes raw had when it was opened.
    known_drift: Option<usize>,
    /// The file that it failed in, if others came before that one.
    pub(super) failed_in: Option<String>,
}

enum State<'a> {
    /// As its source's manifest says that it is.
    Closed(Progress, Routing),
    Open(Box<Sink<'a>>),
    Failed(Error),
}

/// How a table's part ended.
pub struct Outcome<'a> {
    pub table: &'a TableConfig,
    pub result: Result<Reached>,
    pub known_drift: Option<usize>,
    pub failed_in: Option<String>,
}

/// How far a table has come, as its source's manifest is to record it.
#[derive(Clone)]
pub struct Reached {
    pub bookmark: Bookmark,
    pub progress: Progress,
    pub routing: Routing,
    /// `None` if it stayed closed.
    pub ingested: Option<Ingested>,
}

/// What the decoders know of a table during one wave.
pub(super) enum Knowledge<'a> {
    Plan(Box<Plan<'a>>),
    Routing(&'a TableConfig, Routing, Option<Channel>),
    Failed,
}

impl<'a> Intake<'a> {
    pub fn closed(table: &'a TableConfig, bookmark: Bookmark, progress: Progress, routing: Routing) -> Self {
        Self { table, bookmark, state: State::Closed(progress, routing), known_drift: None, failed_in: None }
    }

    pub fn open(
        table: &'a TableConfig,
        source: &'a SourceConfig,
        raw: Result<Table>,
        bookmark_of: impl FnOnce(&Table) -> Bookmark,
    ) -> Self {
        let bookmark = raw.as_ref().map(bookmark_of).unwrap_or_default();
        let known_drift = raw.as_ref().ok().map(|raw| drift::count(raw).unwrap_or_default());
        let state = match raw.and_then(|raw| Sink::open(table, source, raw)) {
            Ok(sink) => State::Open(Box::new(sink)),
            Err(error) => State::Failed(error),
        };
        Self { table, bookmark, state, known_drift, failed_in: None }
    }

    /// If the manifest turns out to be out of date, the table must read again from its own bookmark.
    pub(super) fn ensure_open(&mut self, lake: &Lake, source: &'a SourceConfig) {
        let State::Closed(progress, routing) = &self.state else { return };
        let raw = lake.open(Layer::Raw, &self.table.name).and_then(|raw| {
            match progress.holds_for(&raw) && *routing == Routing::of(self.table, &RawState::of(&raw)?) {
                true => Ok(raw),
                false => {
                    Err(Error::new(ErrorKind::Conflict, "the table has changed since its last sync").hint("run again"))
                }
            }
        });
        *self = Self::open(self.table, source, raw, |_| self.bookmark.clone());
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(self.state, State::Closed(..))
    }

    pub(super) fn has_failed(&self) -> bool {
        matches!(self.state, State::Failed(_))
    }

    pub(super) fn sink(&self) -> Option<&Sink<'a>> {
        if let State::Open(sink) = &self.state { Some(sink) } else { None }
    }

    /// Runs a step if the table is open, and fails the table if the step does.
    pub(super) fn attempt(&mut self, step: impl FnOnce(&mut Sink<'a>) -> Result<()>) {
        if let State::Open(sink) = &mut self.state
            && let Err(error) = step(sink)
        {
            self.fail(error);
        }
    }

    /// The first failure counts.
    pub(super) fn fail(&mut self, error: Error) {
        if !self.has_failed() {
            self.state = State::Failed(error);
        }
    }

    pub(super) fn knowledge(&self) -> Knowledge<'a> {
        match &self.state {
            State::Closed(_, routing) => {
                Knowledge::Routing(self.table, routing.clone(), routing.stream.as_ref().map(Stream::channel))
            }
            State::Open(sink) => Knowledge::Plan(Box::new(sink.plan())),
            State::Failed(_) => Knowledge::Failed,
        }
    }

    pub(super) fn end(self, commit: impl FnOnce(Sink<'a>) -> Result<Ingested>) -> Outcome<'a> {
        let Self { table, bookmark, state, known_drift, failed_in } = self;
        let result = match state {
            State::Closed(progress, routing) => {
                Ok(Reached { progress: progress.moved_to(bookmark.id()), bookmark, routing, ingested: None })
            }
            State::Open(sink) => commit(*sink).and_then(|ingested| {
                let routing = Routing::of(table, &RawState::of(&ingested.raw)?);
                let progress = Progress::new(bookmark.id(), &ingested.raw);
                Ok(Reached { bookmark, progress, routing, ingested: Some(ingested) })
            }),
            State::Failed(error) => Err(error),
        };
        Outcome { table, result, known_drift, failed_in }
    }
}

impl Knowledge<'_> {
    pub fn route(&self) -> Option<Route<'_>> {
        match self {
            Self::Plan(plan) => Some(plan.route()),
            Self::Routing(table, Routing { key, origin, .. }, channel) => {
                Some(Route { table, key: key.as_deref(), origin: origin.as_deref(), channel: channel.as_ref() })
            }
            Self::Failed => None,
        }
    }
}

/// Every table is told that a chunk ended between transactions, which a closed one has assumed already.
pub(super) fn is_worth_opening_for(changes: &Changes) -> bool {
    changes.len() > 0 || changes.context != Context::Transaction(None)
}
