//! Running unattended: schedules, status, quarantine, privacy, upkeep and buckets.

mod bad_days;
mod buckets;
mod engines;
mod privacy;
mod properties;
mod quarantine;
mod retention;
mod schedule;
mod status;

use std::path::{Path, PathBuf};

use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::Value;

use crate::support::Sandbox;

const QUARANTINE: &str = "format = 'debezium'\non_error = 'quarantine'";

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// Every byte and every decoded value in the warehouse, those of files that have left their tables included.
fn stored_text(sandbox: &Sandbox) -> String {
    let text = |path: PathBuf| {
        let bytes = bytes::Bytes::from(std::fs::read(path).unwrap());
        let reader = ParquetRecordBatchReaderBuilder::try_new(bytes.clone()).map(|builder| builder.build().unwrap());
        let batches: Vec<_> = reader.into_iter().flatten().map(Result::unwrap).collect();
        format!("{}{}", String::from_utf8_lossy(&bytes), arrow::util::pretty::pretty_format_batches(&batches).unwrap())
    };
    files_under(&sandbox.path("warehouse")).into_iter().map(text).collect()
}

fn status(sandbox: &Sandbox) -> Value {
    serde_json::from_str::<Value>(&sandbox.run(&["status", "--json"])).unwrap()["tables"][0].take()
}

fn orders(sandbox: &Sandbox) -> Vec<String> {
    sandbox.sql("SELECT id, v, big FROM orders ORDER BY id")
}
