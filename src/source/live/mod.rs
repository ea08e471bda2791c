//! Sources that are servers.

use super::{Reader, Reading};
use crate::config::Config;
use crate::lake::Table;
use crate::{Error, Result};

pub fn open(_config: &Config, _reading: &Reading, _raws: &[Option<&Table>]) -> Result<Box<dyn Reader>> {
    Err(Error::config("live sources are not built yet"))
}

/// `None` if `initial` does not name a live table.
pub fn open_export(
    _initial: &str,
    _config: &Config,
    _reading: &Reading,
    _raws: &[Option<&Table>],
) -> Result<Option<Box<dyn Reader>>> {
    Ok(None)
}
