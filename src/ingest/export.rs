//! Files whose events share one position.

use std::sync::Arc;

use arrow::array::{Int64Array, StringArray};

use super::neighbours::{Keys, identities};
use super::prepare::Prepared;
use crate::change::Op;
use crate::change::position::{self, Phase, Position, Step};
use crate::format::{Changes, Context, Faults};
use crate::source::Input;
use crate::{Error, Result};

/// The export that is being read. All of its events are at the place of its first in the order of ingest.
pub struct Export {
    pub context: Context,
    input: Arc<Input>,
    position: String,
    keys: Keys,
    latest_time: Option<i64>,
}

impl Export {
    pub fn new(context: &Context, input: &Arc<Input>, arrival: i64) -> Self {
        let position = Position::default().begin(Phase::Stream).integer(arrival).finish(Step::Snapshot).to_owned();
        Self { context: context.clone(), input: input.clone(), position, keys: Keys::default(), latest_time: None }
    }

    pub fn take_in(&mut self, Prepared { changes, keys, .. }: &mut Prepared) -> Result<()> {
        if let Some(row) = keys.iter().position(|&key| !self.keys.insert(key)) {
            return Err(repeated_key().at(format!("{}:{}", self.input.name, changes.frame.lines[row])));
        }
        let [read, removal, change] =
            [Step::Snapshot, Step::Removal, Step::Change].map(|step| position::with_step(&self.position, step));
        changes.positions =
            StringArray::from_iter_values(changes.ops.iter().map(|&op| match Step::removals_first(op) {
                Step::Snapshot => &read,
                Step::Removal => &removal,
                Step::Change => &change,
            }));
        self.latest_time = self.latest_time.max(arrow::compute::max(&changes.times));
        Ok(())
    }

    /// The keyless event that deletes what a whole table lacked.
    pub fn cut(self) -> Option<(Changes, Arc<Input>)> {
        let frame = crate::format::Frame { columns: Vec::new(), lines: vec![0] };
        let (positions, times) = (vec![self.position].into(), Int64Array::from(vec![self.latest_time]));
        let cut = Changes { positions, times, ..Changes::new(frame, vec![Op::Truncate]) };
        matches!(self.context, Context::WholeTable(_)).then_some((cut, self.input))
    }
}

fn repeated_key() -> Error {
    Error::input("the key is in this file twice").hint("mend the export, or name more columns in `key`")
}

/// In a whole table, the keys that these rows have, and the rows that repeat one.
pub fn distinct_keys(changes: &Changes, key: &[String]) -> Result<(Vec<u128>, Faults)> {
    let (mut keys, mut repeats) = (Vec::new(), Faults::new());
    if matches!(changes.context, Context::WholeTable(_)) && !key.is_empty() {
        // A stray line of text must not pass for a header with no rows, and so empty the table.
        if let Some(name) =
            key.iter().find(|name| changes.frame.find(name).is_none() && !changes.frame.columns.is_empty())
        {
            return Err(Error::stopped(format!("the file has no column `{name}`, which `key` names"))
                .hint("mend it, or move it out of `path`"));
        }
        let mut seen = Keys::with_capacity_and_hasher(changes.len(), Default::default());
        for (row, key) in identities(changes, key)?.into_iter().enumerate() {
            if seen.insert(key) { keys.push(key) } else { repeats.push((row, repeated_key())) }
        }
    }
    Ok((keys, repeats))
}
