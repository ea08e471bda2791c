//! `silt triggers`.

use crate::{Error, Result};

/// Print an audit table and triggers for a database table
#[derive(clap::Args)]
pub struct Options {}

pub fn run(_options: &Options, _config: &std::path::Path) -> Result<()> {
    Err(Error::config("`triggers` is not built yet"))
}
