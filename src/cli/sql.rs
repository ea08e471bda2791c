//! `silt sql`: runs statements and prints their rows.

use std::io::{BufWriter, ErrorKind, Write};

use datafusion::execution::context::SQLOptions;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::DFParser;
use futures::TryStreamExt;

use super::arguments::Sql;
use super::output::Printer;
use crate::{Error, Project, Result};

pub fn run(project: &Project, options: &Sql) -> Result<()> {
    let read = |path: &std::path::PathBuf| {
        std::fs::read_to_string(path).map_err(|error| {
            Error::config(format!("cannot read {}: {error}", path.display())).hint("correct the path after `-f`")
        })
    };
    let text = options.file.as_ref().map_or_else(|| Ok(options.query.clone().unwrap_or_default()), read)?;
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(run_statements(&project.session()?, text.trim_start_matches('\u{feff}'), options));
    runtime.shutdown_background();
    outcome
}

async fn run_statements(session: &SessionContext, text: &str, options: &Sql) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout());
    for statement in DFParser::parse_sql(text)? {
        let plan = session.state().statement_to_plan(statement).await?;
        SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).verify_plan(&plan)?;
        let mut rows = session.execute_logical_plan(plan).await?.execute_stream().await?;
        let mut printer = Printer::new(rows.schema(), options.format, options.verbatim);
        loop {
            let batch = rows.try_next().await?;
            let text = batch
                .as_ref()
                .map_or_else(|| Ok(None), |batch| printer.batch(batch).map(Some))?
                .map_or_else(|| printer.finish(), Ok)?;
            match out.write_all(&text).and_then(|()| out.flush()) {
                // The reader, such as `head`, has all that it wants.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                written => written?,
            }
            if batch.is_none() {
                break;
            }
        }
    }
    Ok(())
}
