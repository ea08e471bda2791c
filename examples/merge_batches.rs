//! Applies changes that a program holds as Arrow batches, and queries the result.
//!
//! Run it with `cargo run --example merge_batches`.

use std::sync::Arc;

use siltline::Project;
use siltline::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};

/// A source with no `path` is fed by the program.
const CONFIG: &str = r#"
warehouse = "warehouse"
sources.app = { format = "rows", op = "op", position = ["version"] }
tables.accounts = { source = "app", key = ["id"], history = true }
"#;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("silt.toml"), CONFIG)?;
    let project = Project::open(folder.path().join("silt.toml"))?;

    // They are out of order, and one comes twice.
    let changes = RecordBatch::try_from_iter([
        ("op", Arc::new(StringArray::from(vec!["update", "insert", "update"])) as ArrayRef),
        ("version", Arc::new(Int64Array::from(vec![2, 1, 2]))),
        ("id", Arc::new(Int64Array::from(vec![7, 7, 7]))),
        ("plan", Arc::new(StringArray::from(vec!["team", "free", "team"]))),
    ])?;
    let report = project.sync_batches("app", &[changes])?.into_result()?;
    println!("{:?}", report.tables[0].merged);

    let session = project.session()?;
    let query = "SELECT id, plan, _is_current FROM history.accounts ORDER BY _position";
    tokio::runtime::Runtime::new()?.block_on(async { session.sql(query).await?.show().await })?;
    Ok(())
}
