//! Why a table's last run failed, kept in the warehouse so that `status` can tell from any machine.
//!
//! A run that succeeds writes nothing here, and only looks whether there is something to take away.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::lake::Lake;
use crate::{Error, Report, Result};

const FOLDER: &str = "_silt/failures";

/// The jobs that move a table forward. Each clears its own failure, and a sync clears all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Sync,
    Ingest,
    Merge,
}

const STEPS: [Step; 3] = [Step::Sync, Step::Ingest, Step::Merge];

/// Why a table is stopped.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Failure {
    pub message: String,
    pub hint: Option<String>,
    /// When a run last met it.
    pub at: Option<DateTime<Utc>>,
}

impl Failure {
    pub fn of(error: &Error, at: Option<DateTime<Utc>>) -> Self {
        Self { message: error.message().to_owned(), hint: error.next_step().map(str::to_owned), at }
    }
}

/// A failure as it is stored.
#[derive(Deserialize, Serialize)]
struct Recorded {
    #[serde(flatten)]
    failure: Failure,
    /// It was met on the way into raw, and not in the merge.
    #[serde(default)]
    in_ingest: bool,
}

fn path(table: &str, step: Step) -> String {
    format!("{FOLDER}/{table}.{}.json", format!("{step:?}").to_lowercase())
}

pub fn record(lake: &Lake, step: Step, report: &Report) -> Result<()> {
    let (stored, mut cleared) = (lake.store.list(FOLDER, "")?, Vec::new());
    for table in &report.tables {
        if let Some(error) = &table.error {
            let failure = Failure::of(error, DateTime::from_timestamp_micros(lake.now_micros()));
            let recorded = Recorded { failure, in_ingest: step != Step::Merge && table.read.is_none() };
            lake.store.put(&path(&table.table, step), &serde_json::to_vec(&recorded)?)?;
        } else {
            let own = STEPS.into_iter().filter(|&own| own == step || step == Step::Sync);
            cleared.extend(own.map(|own| path(&table.table, own)));
        }
    }
    cleared.retain(|path| stored.iter().any(|entry| entry.path == *path));
    lake.store.delete(&cleared)
}

/// A rebuild has done what a failed merge could not. It helps a failed ingest only if it changed raw.
pub fn clear_rebuilt(lake: &Lake, table: &str, changed_raw: bool) -> Result<()> {
    let cleared = all(lake, table)?.into_iter().filter(|(_, recorded)| changed_raw || !recorded.in_ingest);
    lake.store.delete(&cleared.map(|(path, _)| path).collect::<Vec<_>>())
}

pub fn latest(lake: &Lake, table: &str) -> Result<Option<Failure>> {
    Ok(all(lake, table)?.into_iter().map(|(_, recorded)| recorded.failure).max_by_key(|failure| failure.at))
}

/// Each with its path.
fn all(lake: &Lake, table: &str) -> Result<Vec<(String, Recorded)>> {
    let mut failures = Vec::new();
    for path in STEPS.map(|step| path(table, step)) {
        if let Some(json) = lake.store.read_if_there(&path)? {
            failures.push((path, serde_json::from_slice(&json)?));
        }
    }
    Ok(failures)
}
