//! A marker for each run that is under way, so that one which is killed does not pass for one that never started.
//!
//! On a disk, the run holds a lock on its marker. A bucket has no locks, so there the run writes its marker again and
//! again. It starts that only after a while, which spares short runs the requests.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use chrono::DateTime;
use serde::{Deserialize, Serialize};

use super::{Entry, Failure, Step};
use crate::Result;
use crate::lake::Lake;
use crate::lake::store::{self, Store};

const FIRST_WRITE_AFTER: Duration = Duration::from_secs(5);
const WRITE_EVERY: Duration = Duration::from_secs(20);
const DEAD_AFTER_MS: i64 = 90_000;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub step: Step,
    pub started_ms: i64,
    /// Unless it is of all the source's tables.
    pub tables: Option<BTreeSet<String>>,
}

/// Dropped without [`Self::remove`], it stays, and says that the run has died.
pub struct Marker {
    store: Arc<dyn Store>,
    path: String,
    _lock: Option<File>,
    /// Dropping the sender ends the thread, which then says whether it has written the marker.
    writer: Option<(mpsc::Sender<()>, JoinHandle<bool>)>,
}

fn folder(source: &str) -> String {
    format!("{}/running", crate::source::folder_of(source))
}

impl Run {
    /// `None` if there can be no marker, which is no reason not to run.
    pub fn mark(&self, lake: &Lake, source: &str) -> Option<Marker> {
        let (store, content) = (lake.store.clone(), serde_json::to_vec(self).ok()?);
        let path = format!("{}/{}", folder(source), uuid::Uuid::new_v4().simple());
        let mut marker = Marker { _lock: store.put_locked(&path, &content).ok()?, store, path, writer: None };
        if marker._lock.is_none() {
            let ((sender, ended), store, path) = (mpsc::channel(), marker.store.clone(), marker.path.clone());
            let write = move || {
                let mut wait = FIRST_WRITE_AFTER;
                while ended.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                    // A failed write is made up for by the next.
                    let _ = store.put(&path, &content);
                    wait = WRITE_EVERY;
                }
                wait == WRITE_EVERY
            };
            marker.writer = Some((sender, std::thread::Builder::new().spawn(write).ok()?));
        }
        Some(marker)
    }

    /// The runs of a source that have died.
    pub fn dead(lake: &Lake, source: &str) -> Result<Vec<Self>> {
        let read = |marker: store::Entry| {
            let unknown = Self { step: Step::Sync, started_ms: marker.modified_ms, tables: None };
            let content = lake.store.read_if_there(&marker.path)?;
            Ok(content.map(|json| serde_json::from_slice(&json).unwrap_or(unknown)))
        };
        dead_markers(lake, source)?.into_iter().filter_map(|marker| read(marker).transpose()).collect()
    }

    /// Deletes the markers of the runs that died before this time.
    pub fn forget_dead(lake: &Lake, source: &str, before_ms: i64) -> Result<()> {
        let old = dead_markers(lake, source)?.into_iter().filter(|marker| marker.modified_ms < before_ms);
        lake.store.delete(&old.map(|marker| marker.path).collect::<Vec<_>>())
    }

    /// What this dead run means for a table, unless a later one has done its work.
    pub fn failure_of(&self, table: &str, entry: &Entry) -> Option<Failure> {
        let done_ms = match self.step {
            Step::Sync => entry.read_ms.min(entry.merged_ms),
            Step::Ingest => entry.read_ms,
            Step::Merge => entry.merged_ms,
        };
        let was_in_it = self.tables.as_ref().is_none_or(|tables| tables.contains(table));
        (was_in_it && done_ms < Some(self.started_ms)).then(|| Failure {
            message: "a run ended without recording why: it may have been killed, or run out of memory or disk".into(),
            hint: Some("run `silt sync`, which goes on from the last commit".into()),
            at: DateTime::from_timestamp_millis(self.started_ms),
        })
    }
}

fn dead_markers(lake: &Lake, source: &str) -> Result<Vec<store::Entry>> {
    let mut markers = lake.store.list(&folder(source), "")?;
    markers.retain(|marker| {
        let is_silent = || lake.now_ms() - marker.modified_ms > DEAD_AFTER_MS;
        !marker.path.ends_with(".tmp") && lake.store.is_abandoned(&marker.path).unwrap_or_else(is_silent)
    });
    Ok(markers)
}

impl Marker {
    /// For a run that has recorded how it ended.
    pub fn remove(mut self) {
        let writer = self.writer.take().map(|(_, thread)| thread);
        if writer.is_none_or(|thread| thread.join().unwrap_or(true)) {
            // If it stays, the manifest shows that its run's work was done.
            let _ = self.store.delete(std::slice::from_ref(&self.path));
        }
    }
}
