//! The `op`, `position` and `time` settings, which replace an envelope's own fields with dotted paths.

use super::null_position;
use crate::change::position::{Phase, Position, Step};
use crate::change::{Op, time};
use crate::config::SourceConfig;
use crate::format::json::Json;
use crate::{Error, Result};

#[derive(Default)]
pub struct Order {
    pub config: SourceConfig,
    position: Position,
}

impl Order {
    pub fn of(config: &SourceConfig) -> Self {
        Self { config: config.clone(), position: Position::default() }
    }

    pub fn op<'a>(&self, record: Json<'a>, own: Option<Json<'a>>) -> Option<Json<'a>> {
        self.config.op.as_ref().map_or(own, |path| record.at(path))
    }

    pub fn time(&self, record: Json<'_>, own: Option<Json<'_>>) -> Result<Option<i64>> {
        let read = |json: Json<'_>| {
            time::parse_change_time(&json.text(), self.config.zone()).ok_or_else(|| {
                Error::input("the time of the change cannot be read").hint("name a field that holds one in `time`")
            })
        };
        self.config.time.as_ref().map_or(own, |path| record.at(path)).map(read).transpose()
    }

    /// `own` adds the feed's fields and gives the step, or `None` to leave it to the order of ingest.
    pub fn position(
        &mut self,
        record: Json<'_>,
        op: Op,
        own: impl FnOnce(&mut Position) -> Result<Option<Step>>,
    ) -> Result<Option<&str>> {
        let position = self.position.begin(Phase::Stream);
        let Some(paths) = &self.config.position else { return Ok(own(position)?.map(|step| position.finish(step))) };
        for path in paths {
            match record.at(path) {
                Some(value) => position.value(&value.text()),
                None if op == Op::Read => return Ok(Some(position.begin(Phase::FirstSnapshot).finish(Step::Snapshot))),
                None => return Err(null_position(path)),
            };
        }
        // Other fields need not tell a key's events apart, so ties are left to the order of ingest.
        Ok((!paths.is_empty()).then(|| position.finish(Step::in_turn(op))))
    }
}
