//! All that knows Delta, Parquet and object stores.
//!
//! A [`Table`] is one version of a Delta table. A [`Draft`] gathers changes to it and commits them
//! at once, or not at all.

mod catch_up;
mod checksum;
mod compact;
mod deletion_vector;
mod draft;
mod file;
mod foreign_types;
mod fragment;
pub mod index;
mod kept;
mod log;
mod parquet_file;
#[cfg(feature = "cluster")]
pub mod portable;
mod ranges;
mod recorded;
mod retention;
mod roles;
mod stats;
pub mod store;
mod table;
mod vacuum;
mod writer;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub use self::catch_up::Overtaken;
pub use self::compact::Urgency;
pub use self::draft::{Draft, Rewriter};
pub use self::file::DataFile;
pub use self::fragment::{Fragment, in_runs};
use self::kept::Kept;
pub use self::parquet_file::{ParquetFile, conform};
pub use self::roles::Roles;
use self::store::Store;
pub use self::table::Table;
pub use self::writer::Writer;
use crate::{Error, ErrorKind, Result};

/// Each lost race means that another run made progress, so this is only a guard against a fault.
const ATTEMPTS_MAX: u32 = 64;
/// Threads that wait for a bucket use no core, so there are more of them than cores.
const REMOTE_THREADS_MIN: usize = 32;

/// A size at which the engine changes its ways. Unit tests use a tiny one, so that short logs reach every path.
pub const fn sized(real: usize, in_tests: usize) -> usize {
    if cfg!(test) { in_tests } else { real }
}

/// The time in microseconds since 1970. Tests supply their own.
pub type Clock = Arc<dyn Fn() -> i64 + Send + Sync>;

/// The folders of a warehouse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    Raw,
    Current,
    History,
    Rejected,
}

impl Layer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::Current => "current",
            Self::History => "history",
            Self::Rejected => "rejected",
        }
    }

    fn folder_of(self, table: &str) -> String {
        format!("{}/{table}", self.name())
    }
}

/// A warehouse: a store that holds tables.
#[derive(Clone)]
pub struct Lake {
    pub store: Arc<dyn Store>,
    pub clock: Clock,
    pub rewriter: Option<Arc<dyn Rewriter>>,
    pub roles: Roles,
    /// By a table's folder, the properties that each of our commits to it sets.
    pub properties: Arc<HashMap<String, Vec<(String, String)>>>,
    pub kept: Arc<Kept>,
}

impl Lake {
    pub fn new(store: Arc<dyn Store>) -> Self {
        let clock = Arc::new(|| chrono::Utc::now().timestamp_micros());
        Self { store, clock, rewriter: None, roles: Roles::NONE, properties: Arc::default(), kept: Arc::default() }
    }

    pub fn with_roles(self, roles: Roles) -> Self {
        Self { roles, ..self }
    }

    /// Has a table keep files this long after they leave it, whichever engine vacuums it.
    pub fn retain_files(&mut self, layer: Layer, name: &str, duration: Duration) {
        let property = (retention::FILE_RETENTION.to_owned(), retention::interval(duration));
        Arc::make_mut(&mut self.properties).entry(layer.folder_of(name)).or_default().push(property);
    }

    fn properties_of(&self, folder: &str) -> &[(String, String)] {
        self.properties.get(folder).map_or(&[], Vec::as_slice)
    }

    /// The threads to work on, where Rayon's own would be too few.
    pub fn threads(&self) -> Result<Option<rayon::ThreadPool>> {
        let count = || rayon::current_num_threads().max(REMOTE_THREADS_MIN);
        let pool = self.store.is_remote().then(|| rayon::ThreadPoolBuilder::new().num_threads(count()).build());
        pool.transpose().map_err(Error::storage)
    }

    pub fn now_micros(&self) -> i64 {
        (self.clock)()
    }

    pub fn now_ms(&self) -> i64 {
        self.now_micros() / 1000
    }

    /// An empty table that is nowhere, and so has read nothing.
    pub fn no_table(&self) -> Table {
        Table::empty(self, String::new())
    }

    /// Whether a table's next commit would have this version, as far as the names in its log show.
    pub fn is_at(&self, layer: Layer, name: &str, next_version: u64) -> Result<bool> {
        let has =
            |version| Ok::<_, Error>(self.store.find(&log::commit_path(&layer.folder_of(name), version))?.is_some());
        Ok(!has(next_version)? && next_version.checked_sub(1).map_or(Ok(true), has)?)
    }
}

/// Whether another run may have caused this, by committing first or by cleaning a file up.
pub fn is_lost_race(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Missing)
}

/// Runs `attempt` again while other runs get in its way. It must reload what it reads.
pub fn retry<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut last_missing = None;
    for round in 1..ATTEMPTS_MAX {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::Conflict => {}
            // A file that is missing twice was not taken by a clean-up: it is lost.
            Err(error) if error.kind() == ErrorKind::Missing && last_missing.as_deref() != Some(error.message()) => {
                last_missing = Some(error.message().to_owned());
            }
            settled => return settled,
        }
        std::thread::sleep(Duration::from_millis(fastrand::u64(0..u64::from(round * round))));
    }
    attempt()
}
