//! The commands for running unattended.

use std::process::ExitCode;

use crate::{Error, Project, Report, Result};

#[derive(clap::Subcommand)]
pub enum Command {}

pub fn run(command: &Command, _project: Project, _json: bool) -> Result<ExitCode> {
    match *command {}
}

pub fn retry_rejected(_project: Project, _source: Option<&str>) -> Result<Report> {
    Err(Error::config("`--retry-rejected` is not built yet"))
}
