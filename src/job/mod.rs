//! What users ask for: sync, rebuild, verify, upkeep. Each job works through a project's tables, and
//! one table's failure holds up no other.

pub mod init;
mod merging;
pub mod operations;
mod rebuild;
mod report;
mod resync;
mod sync;
mod upkeep;
mod verify;

use std::path::Path;
use std::sync::Arc;

use datafusion::prelude::SessionContext;

pub use self::rebuild::{OldKey, Rebuild};
pub use self::report::{Report, TableReport};
use crate::cluster::{self, Workers};
use crate::config::{Config, TableConfig};
use crate::lake::{Lake, Layer, store};
use crate::query::{self, Means};
use crate::raw::ROLES;
use crate::{Error, Result};

/// A `silt.toml` and the warehouse that it names.
///
/// Its methods block, and use every core. From async code, call them in `spawn_blocking`.
#[derive(Clone)]
pub struct Project {
    config: Arc<Config>,
    lake: Lake,
    cluster: Option<Arc<dyn Workers>>,
    /// The tables to act on. Empty means all.
    selected: Vec<String>,
    show_progress: bool,
    threads: Option<Arc<rayon::ThreadPool>>,
}

impl Project {
    /// Reads and checks a config. Nothing else is touched until a job runs.
    pub fn open(config_path: impl AsRef<Path>) -> Result<Self> {
        let config = Config::load(config_path.as_ref())?;
        let lake = Lake::new(store::connect(&config.warehouse, &config.folder, &config.storage)?);
        Self::over(config, lake)
    }

    pub(crate) fn over(config: Config, lake: Lake) -> Result<Self> {
        let lake = upkeep::with_retentions(lake.with_roles(ROLES), &config);
        let (threads, cluster) = (lake.threads()?.map(Arc::new), cluster::of(&config)?);
        let project =
            Self { config: Arc::new(config), lake, cluster: None, selected: Vec::new(), show_progress: false, threads };
        Ok(project.with_cluster(cluster))
    }

    pub(crate) fn with_cluster(mut self, cluster: Option<Arc<dyn Workers>>) -> Self {
        self.lake.rewriter = cluster.clone().map(|cluster| cluster as _);
        Self { cluster, ..self }
    }

    /// Confines jobs to these tables. With none, they act on all.
    pub fn only(mut self, tables: &[impl AsRef<str>]) -> Result<Self> {
        self.selected =
            tables.iter().map(|name| Ok(self.config.table(name.as_ref())?.name.clone())).collect::<Result<_>>()?;
        Ok(self)
    }

    /// Confines jobs further, to the tables of one source.
    pub fn only_source(self, source: &str) -> Result<Self> {
        self.config.source(source)?;
        let tables: Vec<String> =
            self.tables().iter().filter(|table| table.source == source).map(|table| table.name.clone()).collect();
        match tables.is_empty() {
            true => Err(Error::config(format!("no chosen table reads from `{source}`"))
                .hint("check `--table` and each table's `source`")),
            false => self.only(&tables),
        }
    }

    /// Draws a progress bar on standard error during long work, if that is a terminal.
    pub fn with_progress(mut self, show: bool) -> Self {
        self.show_progress = show;
        self
    }

    /// A DataFusion session over the warehouse, with `as_of` and `changes`. It cannot change a table.
    ///
    /// Each query sees the latest commit, so one session can be kept for good.
    ///
    /// ```
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let config = folder.path().join("silt.toml");
    /// # std::fs::write(&config, "warehouse = 'w'\nsources.app.format = 'rows'\ntables.orders = { source = 'app', key = 'id' }")?;
    /// use std::sync::Arc;
    /// use siltline::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
    ///
    /// let project = siltline::Project::open(config)?;
    /// let session = project.session()?;
    /// let ids: ArrayRef = Arc::new(Int64Array::from(vec![7, 8, 7]));
    /// let statuses: ArrayRef = Arc::new(StringArray::from(vec!["new", "new", "paid"]));
    /// let rows = RecordBatch::try_from_iter([("id", ids), ("status", statuses)])?;
    /// project.sync_batches("app", &[rows])?.into_result()?;
    ///
    /// let paid = async { session.sql("SELECT id FROM orders WHERE status = 'paid'").await?.count().await };
    /// assert_eq!(tokio::runtime::Runtime::new()?.block_on(paid)?, 1);
    /// # Ok(())
    /// # }
    /// ```
    pub fn session(&self) -> Result<SessionContext> {
        query::session(self.config.clone(), self.lake.clone(), self.means())
    }

    fn means(&self) -> Means {
        Means { memory_bytes: self.config.memory_bytes(), cluster: self.cluster.clone().map(|cluster| cluster as _) }
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    fn tables(&self) -> Vec<&TableConfig> {
        self.config
            .tables
            .values()
            .filter(|table| self.selected.is_empty() || self.selected.contains(&table.name))
            .collect()
    }

    /// Runs a job on this project's threads, and times it.
    fn report(&self, job: impl FnOnce(&mut Report) + Send) -> Report {
        let (start, mut report) = (std::time::Instant::now(), Report::default());
        match &self.threads {
            Some(threads) => threads.install(|| job(&mut report)),
            None => job(&mut report),
        }
        report.tables.sort_by(|a, b| a.table.cmp(&b.table));
        Report { seconds: start.elapsed().as_secs_f64(), ..report }
    }

    /// Runs a job on each table in turn. It may add to the notes.
    fn for_each_table(
        &self,
        job: impl Fn(&TableConfig, &mut TableReport, &mut Vec<String>) -> Result<()> + Send + Sync,
    ) -> Report {
        self.report(|report| {
            for table in self.tables() {
                let mut outcome = TableReport::new(&table.name);
                outcome.error = job(table, &mut outcome, &mut report.notes).err();
                report.tables.push(outcome);
            }
        })
    }
}

/// The tables that are made from a table's raw events.
fn derived_layers(table: &TableConfig) -> &'static [Layer] {
    match (table.is_raw_only(), table.history) {
        (true, _) => &[],
        (false, false) => &[Layer::Current],
        (false, true) => &[Layer::Current, Layer::History],
    }
}

/// An export that is named on the command line, where a path starts at the user's folder and not at the config.
fn export_path(export: &str) -> Result<String> {
    match export.contains("://") || crate::source::live::names_table(export) {
        true => Ok(export.to_owned()),
        false => Ok(std::path::absolute(export)?.display().to_string()),
    }
}
