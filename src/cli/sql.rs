//! `silt sql`: runs statements and prints their rows.

use std::io::IsTerminal;
use std::path::Path;

use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::{DFParser, Statement};
use futures::TryStreamExt;

use super::arguments::{Format, Sql};
use super::grid::Layout;
use super::output::{self, Printer, Style};
use super::{export, shell};
use crate::lake::store;
use crate::query::statement;
use crate::{Error, Project, Result};

pub struct Runner<'a> {
    pub project: &'a Project,
    pub session: SessionContext,
    pub style: Style,
}

pub fn run(project: &Project, options: &Sql, json: bool) -> Result<()> {
    let format = if json { Format::Jsonl } else { options.format };
    let style = Style { format, verbatim: options.verbatim, layout: screen() };
    let runner = Runner { project, session: project.session()?, style };
    let text = match (&options.query, &options.file) {
        (Some(query), _) => Some(query.clone()),
        (_, Some(path)) => Some(read(path)?),
        _ if std::io::stdin().is_terminal() => None,
        _ => Some(std::io::read_to_string(std::io::stdin())?),
    };
    let runtime = store::runtime()?;
    let outcome = match text {
        Some(text) => runtime.block_on(runner.run(text.trim_start_matches('\u{feff}'))).map(drop),
        None => shell::run(runner, &runtime),
    };
    runtime.shutdown_background();
    outcome
}

fn read(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).map_err(|error| {
        Error::config(format!("cannot read {}: {error}", path.display())).hint("correct the path after `-f`")
    })
}

/// The layout that suits standard output as it is now.
pub fn screen() -> Layout {
    console::Term::stdout().size_checked().map_or(Layout::Whole, |(_, columns)| Layout::Within(columns.into()))
}

impl Runner<'_> {
    /// Runs each statement in turn, and counts the rows of the last.
    pub async fn run(&self, text: &str) -> Result<usize> {
        let mut count = 0;
        for statement in DFParser::parse_sql(text)? {
            if let Statement::CopyTo(copy) = statement {
                count = export::run(self, copy).await?;
                continue;
            }
            let mut batches = self.query(statement).await?;
            let mut printer = Printer::new(batches.schema(), self.style);
            count = 0;
            while let Some(batch) = batches.try_next().await? {
                count += batch.num_rows();
                if !output::write(&printer.batch(&batch)?)? {
                    return Ok(count);
                }
                // Ctrl-C is noticed only between waits, and rows that are always ready make none.
                tokio::task::yield_now().await;
            }
            output::write(&printer.finish()?)?;
        }
        Ok(count)
    }

    pub async fn query(&self, statement: Statement) -> Result<SendableRecordBatchStream> {
        let plan = statement::plan(&self.session.state(), statement).await?;
        // This carries out a SET or a PREPARE.
        let (state, plan) = self.session.execute_logical_plan(plan).await?.into_parts();
        Ok(statement::execute(state, &plan).await?)
    }
}
