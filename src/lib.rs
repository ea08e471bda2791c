//! Siltline appends database change events to a raw Delta table, and merges them into a current-state
//! table and an optional Type 2 history.
//!
//! **The current and history tables depend only on which events were ingested: not on their order of
//! arrival, duplicates, batching, crashes or concurrent runs.**
//!
//! ```text
//! source ──chunks──▶ format ──changes──▶ raw ──unapplied events──▶ merge ──▶ current
//!                                         │                          └─────▶ history
//!                                         └────────── query reads all three
//! ```
//!
//! Everything starts from a [`Project`]:
//!
//! ```
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let folder = tempfile::tempdir()?;
//! let config = r#"
//!     warehouse = "warehouse"
//!     sources.shop = { format = "rows", path = "changes.csv", op = "op", position = ["lsn"] }
//!     tables.orders = { source = "shop", key = ["id"] }
//! "#;
//! std::fs::write(folder.path().join("silt.toml"), config)?;
//! std::fs::write(folder.path().join("changes.csv"), "op,lsn,id,status\nu,2,7,paid\nc,1,7,pending\n")?;
//!
//! let report = siltline::Project::open(folder.path().join("silt.toml"))?.sync().into_result()?;
//! let counts = report.tables[0].merged.unwrap_or_default();
//! assert_eq!((counts.inserted, counts.skipped), (1, 1));
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod change;
#[doc(hidden)]
pub mod cli;
mod cluster;
mod config;
mod error;
mod format;
mod ingest;
mod job;
mod lake;
mod manifest;
mod merge;
mod progress;
mod query;
mod raw;
mod source;

pub use {arrow, datafusion};

pub use self::error::{Error, ErrorKind, Result};
pub use self::ingest::quarantine::Rejects;
pub use self::job::{OldKey, Project, Rebuild, Report, TableReport};
pub use self::merge::Counts;
pub use self::query::verify::{ColumnDifference, Difference, Mismatch};
pub use self::raw::drift::SchemaChange;
