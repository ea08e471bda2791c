//! The interactive SQL shell.

mod editing;

use std::path::PathBuf;
use std::time::Instant;

use clap::ValueEnum;
use indicatif::HumanCount;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Editor};
use tokio::runtime::Runtime;

use self::editing::Editing;
use super::arguments::Format;
use super::grid::Layout;
use super::report::print_error;
use super::sql::{Runner, screen};
use crate::{Error, Result};

const HISTORY_LINES: usize = 1000;
const HELP: &str = r"End a statement with ; to run it. Tab completes names, and Ctrl-C stops a query.
  \d            list the tables
  \d NAME       list a table's columns
  \x            show each row as a record, with no value cut, or go back
  \format NAME  print rows as table, csv or jsonl
  \timing       hide or show each query's time
  \q            leave, as does Ctrl-D";
const TABLES: &str = "SELECT CASE table_schema WHEN 'public' THEN '' ELSE table_schema || '.' END || table_name AS name \
    FROM information_schema.tables WHERE table_schema <> 'information_schema' ORDER BY table_name, table_schema";

struct Shell<'a> {
    runner: Runner<'a>,
    runtime: &'a Runtime,
    records: bool,
    timing: bool,
}

pub fn run(runner: Runner<'_>, runtime: &Runtime) -> Result<()> {
    let settings = rustyline::Config::builder().completion_type(CompletionType::List).auto_add_history(true);
    let settings = settings.max_history_size(HISTORY_LINES).map_err(Error::storage)?.build();
    let mut editor: Editor<Editing, FileHistory> = Editor::with_config(settings).map_err(Error::storage)?;
    editor.set_helper(Some(Editing::new(runner.session.clone(), runtime.handle().clone())));
    // The shell works as well where no history can be kept.
    let history = history_path();
    let _ = history.as_ref().map(|path| editor.load_history(path));
    let mut shell = Shell { runner, runtime, records: false, timing: true };
    eprintln!(r"Type \? for help.");
    loop {
        let line = match editor.readline("silt> ") {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(Error::storage(error)),
        };
        let _ = history.as_ref().map(|path| editor.append_history(path));
        if editing::is_farewell(&line) {
            return Ok(());
        }
        shell.obey(line.trim()).unwrap_or_else(|error| print_error(&error, false));
    }
}

fn history_path() -> Option<PathBuf> {
    let home = || Some(std::env::home_dir()?.join(".local/state"));
    let folder = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).or_else(home)?.join("silt");
    std::fs::create_dir_all(&folder).ok().map(|()| folder.join("history"))
}

impl Shell<'_> {
    fn obey(&mut self, line: &str) -> Result<()> {
        let Some(command) = line.strip_prefix('\\') else {
            return if line.is_empty() { Ok(()) } else { self.timed(line) };
        };
        let (name, argument) =
            command.trim_end_matches(';').split_once(' ').unwrap_or((command.trim_end_matches(';'), ""));
        match (name, argument.trim()) {
            ("?" | "h", _) => eprintln!("{HELP}"),
            ("d" | "dt", "") => self.query(TABLES).map(drop)?,
            ("d", table) => self.describe(table)?,
            ("x", "") => toggle("records", &mut self.records),
            ("timing", "") => toggle("timing", &mut self.timing),
            ("format", format) => {
                let unknown =
                    |_| Error::input(format!("`{format}` is not a format")).hint("choose table, csv or jsonl");
                self.runner.style.format = Format::from_str(format, true).map_err(unknown)?;
            }
            _ => return Err(Error::input(format!("unknown command `{line}`")).hint(r"type \? for the list")),
        }
        Ok(())
    }

    /// Lists columns under the type names that a config uses.
    fn describe(&mut self, table: &str) -> Result<()> {
        let statement =
            self.runner.session.state().sql_to_statement(&format!("SELECT * FROM {table}"), &Default::default())?;
        let plan = self.runtime.block_on(crate::query::statement::plan(&self.runner.session.state(), statement))?;
        let quoted = |text: &str| format!("'{}'", text.replace('\'', "''"));
        let columns: Vec<_> = (plan.schema().fields().iter())
            .map(|field| {
                format!("({}, {})", quoted(field.name()), quoted(&crate::change::types::name(field.data_type())))
            })
            .collect();
        self.query(&format!("SELECT * FROM (VALUES {}) AS columns (name, type)", columns.join(", "))).map(drop)
    }

    fn timed(&mut self, sql: &str) -> Result<()> {
        let start = Instant::now();
        let rows = self.query(sql)?;
        if self.timing {
            let (plural, milliseconds) = (if rows == 1 { "" } else { "s" }, start.elapsed().as_secs_f64() * 1000.0);
            eprintln!("{} row{plural} in {milliseconds:.1} ms", HumanCount(rows as u64));
        }
        Ok(())
    }

    fn query(&mut self, sql: &str) -> Result<usize> {
        self.runner.style.layout = if self.records { Layout::Records } else { screen() };
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                _ = tokio::signal::ctrl_c() => Err(Error::input("the query was cancelled")),
                rows = self.runner.run(sql) => rows,
            }
        })
    }
}

fn toggle(name: &str, setting: &mut bool) {
    *setting = !*setting;
    eprintln!("{name} {}", if *setting { "on" } else { "off" });
}
