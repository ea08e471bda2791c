//! The `op`, `position` and `time` settings, which replace an envelope's own fields with dotted paths.

use super::{is_local, unordered};
use crate::change::position::{Phase, Position, Step, Unordered};
use crate::change::{Op, time};
use crate::config::SourceConfig;
use crate::error::suggest;
use crate::format::collector::Collector;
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

    pub fn time(&self, record: Json<'_>, own: Option<Json<'_>>, out: &mut Collector<'_>) -> Result<Option<i64>> {
        let read = |json: Json<'_>| {
            let (text, zone) = (json.text(), self.config.zone());
            let micros = time::parse_change_time(&text, zone).ok_or_else(|| {
                Error::input("the time of the change cannot be read").hint("name a field that holds one in `time`")
            })?;
            out.has_local_times = out.has_local_times || is_local(&text, micros, zone);
            Ok(micros)
        };
        let Some(path) = &self.config.time else { return own.map(read).transpose() };
        // An event may lack a whole image, as a delete lacks `after`. A name that an object lacks is a mistake.
        let (parent, name) =
            path.rsplit_once('.').map_or((Some(record), &path[..]), |(parent, name)| (record.at(parent), name));
        if let Some(object) = parent.filter(|object| !object.has(name)) {
            let names: Vec<_> = object.fields().map(|(name, _)| name).collect();
            return Err(Error::input(format!("there is no field `{path}`, which `time` names"))
                .hint(suggest(name, names.iter().map(AsRef::as_ref))));
        }
        record.at(path).map(read).transpose()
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
            match record.at(path).map_or(Err(Unordered::Null), |value| position.checked_value(&value.text())) {
                Ok(()) => {}
                Err(Unordered::Null) if op == Op::Read => {
                    return Ok(Some(position.begin(Phase::FirstSnapshot).finish(Step::Snapshot)));
                }
                Err(cause) => return Err(unordered(path, cause)),
            }
        }
        // Other fields need not tell a key's events apart, so ties are left to the order of ingest.
        Ok((!paths.is_empty()).then(|| position.finish(Step::in_turn(op))))
    }
}
