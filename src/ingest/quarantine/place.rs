//! Where a bad record stood in the order of ingest. In a feed with no position, that is its place in the log.

use arrow::array::{Array, Int64Array, StringArray};
use serde::{Deserialize, Serialize};

use crate::change::position::{Phase, Position, Step};
use crate::format::{Changes, Context};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Place {
    /// The `_batch_id` of the run that read it.
    pub batch: i64,
    /// The `_arrival` of the event before it.
    pub follows: i64,
    /// When it was read, in microseconds.
    pub time: i64,
    /// Its number among that run's bad records.
    pub turn: i64,
}

impl Place {
    pub(super) fn after(self, events: usize) -> Self {
        Self { follows: self.follows + events as i64, ..self }
    }

    pub(super) fn in_turn(self, turn: usize) -> Self {
        Self { turn: turn as i64, ..self }
    }
}

/// Gives the changes of a retried record the position and time that they would have had when it was first read.
pub fn restore(changes: &mut Changes, place: Option<&Place>) -> Result<()> {
    if changes.positions.null_count() > 0 {
        let Some(place) = place.filter(|_| changes.context == Context::None) else {
            return Err(Error::input(
                "the record can be read now, but nothing says where it stood among its key's changes: \
                 mend its file, or dismiss it and run `silt resync`",
            ));
        };
        // With more fields than the event before it, it sorts after that one and before the next.
        let mut position = Position::default();
        position.begin(Phase::Stream).integer(place.follows).integer(place.time).integer(place.turn);
        let own = position.finish(Step::Change);
        changes.positions = StringArray::from_iter_values(changes.positions.iter().map(|given| given.unwrap_or(own)));
    }
    if let Some(place) = place {
        changes.times = Int64Array::from_iter_values(changes.times.iter().map(|time| time.unwrap_or(place.time)));
    }
    Ok(())
}
