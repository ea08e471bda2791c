//! `COPY ... TO 'file'`: one local file, which appears whole or not at all, and never in the warehouse.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use datafusion::sql::parser::{CopyToSource, CopyToStatement, DFParser, Statement};
use datafusion::sql::sqlparser::ast;
use futures::TryStreamExt;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::arguments::Format;
use super::output::{Printer, Style};
use super::sql::Runner;
use crate::config::Config;
use crate::{Error, Result};

const USAGE: &str = "write COPY (SELECT ...) TO 'file.parquet', 'file.csv' or 'file.jsonl'";

/// Writes the file, and counts its rows.
pub async fn run(runner: &Runner<'_>, copy: CopyToStatement) -> Result<usize> {
    let (target, format) = (Path::new(&copy.target), text_format(&copy)?);
    let cannot_write = |error: std::io::Error| Error::input(format!("cannot write {}: {error}", target.display()));
    let folder = Path::new(".").join(target.parent().unwrap_or(target)).canonicalize().map_err(cannot_write)?;
    if is_managed(runner.project.config(), &folder) {
        return Err(Error::input(format!("{} is inside the warehouse or a Delta table", target.display()))
            .hint("export to another folder"));
    }
    let query = match copy.source {
        CopyToSource::Query(query) => Statement::Statement(Box::new(ast::Statement::Query(query))),
        CopyToSource::Relation(table) => {
            DFParser::parse_sql(&format!("SELECT * FROM {table}"))?.pop_front().ok_or_else(|| Error::input(USAGE))?
        }
    };
    let mut batches = runner.query(query).await?;
    let as_umask_allows = std::fs::Permissions::from_mode(0o666);
    let mut file = tempfile::Builder::new().permissions(as_umask_allows).tempfile_in(&folder).map_err(cannot_write)?;
    let mut count = 0;
    let schema = batches.schema();
    let mut next = async || {
        tokio::task::yield_now().await;
        batches.try_next().await.inspect(|batch| count += batch.as_ref().map_or(0, |batch| batch.num_rows()))
    };
    if let Some(format) = format {
        let mut printer = Printer::new(schema, Style { format, ..runner.style });
        while let Some(batch) = next().await? {
            file.write_all(&printer.batch(&batch)?)?;
        }
        file.write_all(&printer.finish()?)?;
    } else {
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let mut writer = ArrowWriter::try_new(&mut file, schema, Some(properties))?;
        while let Some(batch) = next().await? {
            writer.write(&batch)?;
        }
        writer.close()?;
    }
    // A rename replaces a link, where a write would follow it.
    file.persist(target).map_err(|failure| cannot_write(failure.error))?;
    eprintln!("wrote {} rows to {}", indicatif::HumanCount(count as u64), target.display());
    Ok(count)
}

/// `None` for Parquet.
fn text_format(copy: &CopyToStatement) -> Result<Option<Format>> {
    if !copy.partitioned_by.is_empty() || !copy.options.is_empty() || copy.target.contains("://") {
        return Err(Error::input("COPY writes one local file, and takes no options").hint(USAGE));
    }
    let extension = Path::new(&copy.target).extension().and_then(|extension| extension.to_str());
    match copy.stored_as.as_deref().or(extension).unwrap_or_default().to_lowercase().as_str() {
        "parquet" => Ok(None),
        "csv" => Ok(Some(Format::Csv)),
        "json" | "jsonl" | "ndjson" => Ok(Some(Format::Jsonl)),
        _ => Err(Error::input(format!("cannot tell which format {} should have", copy.target)).hint(USAGE)),
    }
}

fn is_managed(config: &Config, folder: &Path) -> bool {
    let warehouse = config.folder.join(config.warehouse.trim_start_matches("file://")).canonicalize();
    // A table's folder may be a link to somewhere outside the warehouse.
    warehouse.is_ok_and(|warehouse| folder.starts_with(warehouse))
        || folder.ancestors().any(|above| above.join("_delta_log").is_dir())
}
