//! The `silt` command: parse the arguments, call one job, print what it did.

mod arguments;
mod cluster;
mod export;
mod grid;
mod init;
mod log;
mod operations;
mod output;
mod report;
mod serve;
mod shell;
mod sql;
mod triggers;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::arguments::{Arguments, Command, Tables};
use crate::{Error, ErrorKind, Project, Rebuild, Rejects, Report, Result};

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    run(&arguments).unwrap_or_else(|error| {
        report::print_error(&error, arguments.json);
        exit_status(&error)
    })
}

fn exit_status(error: &Error) -> ExitCode {
    ExitCode::from(if error.kind() == ErrorKind::Config { 2 } else { 1 })
}

fn run(arguments: &Arguments) -> Result<ExitCode> {
    let open = || {
        Ok::<_, Error>(
            Project::open(&arguments.config)?.with_progress(!arguments.no_progress && std::io::stderr().is_terminal()),
        )
    };
    let on = |tables: &Tables| open()?.only(&tables.table);
    let of_source = |tables: &Tables, source: &Option<String>| match source {
        Some(source) => on(tables)?.only_source(source),
        None => on(tables),
    };
    let report = match &arguments.command {
        Command::Sync { tables, accept_deletes } => on(tables)?.accepting_deletes(*accept_deletes).sync(),
        Command::Resync { table, from, accept_deletes } => {
            open()?.only(&[table])?.accepting_deletes(*accept_deletes).resync(from.as_deref())?
        }
        Command::Ingest { tables, source, retry_rejected: true, .. } => of_source(tables, source)?.retry_rejected(),
        Command::Ingest { tables, source, dismiss_rejected: true, id, input, .. } => {
            of_source(tables, source)?.dismiss_rejected(&Rejects { ids: id.clone(), inputs: input.clone() })?
        }
        Command::Ingest { tables, source: Some(source), stdin: Some(_), .. } => {
            on(tables)?.ingest_stream(source, "standard input", std::io::stdin().lock())?
        }
        Command::Ingest { tables, source, .. } => of_source(tables, source)?.ingest(),
        Command::Merge { tables, dry_run: true } => on(tables)?.dry_run()?,
        Command::Merge { tables, .. } => on(tables)?.merge(),
        Command::Verify { tables, against: Some(export) } => on(tables)?.verify_against(export)?,
        Command::Verify { tables, .. } => on(tables)?.verify(),
        &Command::Rebuild { ref tables, drop_batch, old_key } => {
            on(tables)?.rebuild_with(Rebuild { drop_batch, old_key })?
        }
        Command::Maintain { tables, retain } => on(tables)?.maintain(retain.map(|retain| *retain)),
        Command::Operations(command) => return operations::run(command, &arguments.config, open, arguments.json),
        Command::Triggers(options) => return triggers::run(options, &arguments.config).map(|()| ExitCode::SUCCESS),
        Command::Sql(options) => return sql::run(&open()?, options, arguments.json).map(|()| ExitCode::SUCCESS),
        Command::Init(flags) => return init::run(flags, &arguments.config, arguments.json).map(|()| ExitCode::SUCCESS),
        Command::Serve(options) => return serve::run(&open()?, options).map(|()| ExitCode::SUCCESS),
        Command::Cluster(command) => return cluster::run(command, &arguments.config).map(|()| ExitCode::SUCCESS),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Arguments::command(), "silt", &mut script);
            return output::write(&script).map(|_| ExitCode::SUCCESS);
        }
    };
    Ok(finish(&report, arguments.json))
}

fn finish(report: &Report, json: bool) -> ExitCode {
    report::print(report, json);
    let errors = report.tables.iter().filter_map(|table| table.error.as_ref());
    errors.max_by_key(|error| error.kind() == ErrorKind::Config).map_or(ExitCode::SUCCESS, exit_status)
}
