//! Keeping bad records in `rejected.<source>`.

use crate::Result;
use crate::config::{Config, SourceConfig};
use crate::format::Reject;
use crate::lake::Lake;
use crate::source::Chunk;

pub struct Quarantine;

impl Quarantine {
    pub fn new(_config: &Config, _source: &SourceConfig) -> Self {
        Self
    }

    /// Returns the rejects that are not kept, and so stop their tables. `tables` names each table that is still going.
    pub fn take(
        &mut self,
        _chunk: &Chunk,
        rejects: Vec<Reject>,
        _tables: &[Option<&str>],
        _is_export: bool,
    ) -> Vec<Reject> {
        rejects
    }

    /// Says how many records were added. With no lake, every table has failed.
    pub fn commit(&mut self, _lake: Option<&Lake>) -> Result<u64> {
        Ok(0)
    }
}
