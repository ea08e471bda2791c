//! Exports whose events have no order among themselves, as the unload of a Snowflake stream has none.

use arrow::array::StringArray;

use crate::change::position::{self, Phase, Position, Step};
use crate::format::{Changes, Context};

/// The export that is being read. All of its events are at the place of its first in the order of ingest.
pub struct Export {
    pub context: Context,
    position: String,
}

impl Export {
    pub fn new(context: &Context, arrival: i64) -> Self {
        let position = Position::default().begin(Phase::Stream).integer(arrival).finish(Step::Snapshot).to_owned();
        Self { context: context.clone(), position }
    }

    pub fn place(&self, changes: &mut Changes) {
        let [read, removal, change] =
            [Step::Snapshot, Step::Removal, Step::Change].map(|step| position::with_step(&self.position, step));
        changes.positions =
            StringArray::from_iter_values(changes.ops.iter().map(|&op| match Step::removals_first(op) {
                Step::Snapshot => &read,
                Step::Removal => &removal,
                Step::Change => &change,
            }));
    }
}
