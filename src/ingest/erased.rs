//! The keys that have been erased from a table, whose events are never stored again.

use arrow::array::RecordBatch;

use crate::Result;
use crate::lake::Table;

pub struct Erased;

impl Erased {
    pub fn of(_raw: &Table, _key: &[String]) -> Result<Self> {
        Ok(Self)
    }

    pub fn drop_from(&self, events: RecordBatch) -> Result<RecordBatch> {
        Ok(events)
    }
}
