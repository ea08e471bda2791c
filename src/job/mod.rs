//! What users ask for: sync, rebuild, verify, upkeep. Each job works through a project's tables, and
//! one table's failure holds up no other.

mod following;
pub mod init;
mod merging;
pub mod operations;
mod reading;
mod rebuild;
mod recording;
mod report;
mod resync;
mod sync;
mod upkeep;
mod verify;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use datafusion::prelude::SessionContext;

pub use self::rebuild::{OldKey, Rebuild};
pub use self::report::{Report, TableReport};
use crate::cluster::{self, Workers};
use crate::config::{Config, SourceConfig, TableConfig};
use crate::lake::{Lake, Layer, store};
use crate::manifest::{self, Manifest};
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
    /// The tables to act on, if not all. A source's search for new tables is among them under [`search_name`].
    selected: Option<BTreeSet<String>>,
    show_progress: bool,
    threads: Option<Arc<rayon::ThreadPool>>,
}

impl Project {
    /// Reads and checks a config. Nothing else is touched until a job runs.
    pub fn open(config_path: impl AsRef<Path>) -> Result<Self> {
        Self::of(Config::load(config_path.as_ref())?)
    }

    fn of(config: Config) -> Result<Self> {
        let lake = Lake::new(store::connect(&config.warehouse, &config.folder, &config.storage)?);
        Self::over(config, lake)
    }

    pub(crate) fn over(config: Config, lake: Lake) -> Result<Self> {
        let lake = upkeep::with_retentions(lake.with_roles(ROLES), &config);
        let (threads, cluster) = (lake.threads()?.map(Arc::new), cluster::of(&config)?);
        let project =
            Self { config: Arc::new(config), lake, cluster: None, selected: None, show_progress: false, threads };
        Ok(project.with_cluster(cluster))
    }

    pub(crate) fn with_cluster(mut self, cluster: Option<Arc<dyn Workers>>) -> Self {
        self.lake.rewriter = cluster.clone().map(|cluster| cluster as _);
        Self { cluster, ..self }
    }

    /// Confines jobs to these tables. With none, they act on all.
    pub fn only(self, tables: &[impl AsRef<str>]) -> Result<Self> {
        if tables.is_empty() {
            return Ok(Self { selected: None, ..self });
        }
        let project = self.with_found()?;
        let names = tables.iter().map(|name| Ok(project.config.table(name.as_ref())?.name.clone()));
        Ok(Self { selected: Some(names.collect::<Result<_>>()?), ..project })
    }

    /// Confines jobs further, to the tables of one source.
    pub fn only_source(self, source: &str) -> Result<Self> {
        let project = self.with_found()?;
        let source = project.config.source(source)?;
        let tables = project.tables_of(source).map(|table| table.name.clone());
        let selected: BTreeSet<String> = tables.chain(project.searches(source).then(|| search_name(source))).collect();
        match selected.is_empty() {
            true => Err(Error::config(format!("no chosen table reads from `{}`", source.name))
                .hint("check `--table` and each table's `source`")),
            false => Ok(Self { selected: Some(selected), ..project }),
        }
    }

    /// The project with the tables that its sources have found so far.
    pub(crate) fn with_found(&self) -> Result<Self> {
        Ok(match manifest::with_all_found(&self.config, &self.lake)? {
            Cow::Borrowed(_) => self.clone(),
            Cow::Owned(config) => self.with_config(config),
        })
    }

    fn with_found_in(&self, manifest: &Manifest, source: &SourceConfig) -> Self {
        let Some(mut config) = source.tables.as_ref().map(|_| Config::clone(&self.config)) else { return self.clone() };
        manifest.add_found_to(&mut config, source);
        self.with_config(config)
    }

    fn with_config(&self, config: Config) -> Self {
        Self { lake: upkeep::with_retentions(self.lake.clone(), &config), config: Arc::new(config), ..self.clone() }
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

    fn is_selected(&self, name: &str) -> bool {
        self.selected.as_ref().is_none_or(|selected| selected.contains(name))
    }

    fn tables(&self) -> Vec<&TableConfig> {
        self.config.tables.values().filter(|table| self.is_selected(&table.name)).collect()
    }

    fn tables_of<'a>(&'a self, source: &'a SourceConfig) -> impl Iterator<Item = &'a TableConfig> {
        self.config.tables_of(source).filter(|table| self.is_selected(&table.name))
    }

    /// Whether jobs look for new tables in a source.
    fn searches(&self, source: &SourceConfig) -> bool {
        source.tables.is_some() && self.is_selected(&search_name(source))
    }

    /// Runs a job on this project's threads, and times it.
    fn report(&self, job: impl FnOnce(&mut Report) + Send) -> Report {
        let (start, mut report) = (std::time::Instant::now(), Report::default());
        match &self.threads {
            Some(threads) => threads.install(|| job(&mut report)),
            None => job(&mut report),
        }
        Report { seconds: start.elapsed().as_secs_f64(), ..report }
    }

    /// The same for a job that acts on found tables too.
    fn report_on_all(&self, job: impl FnOnce(&Self, &mut Report) + Send) -> Report {
        self.report(|report| match self.with_found() {
            Ok(project) => job(&project, report),
            Err(error) => report.add(TableReport::failed("*", error)),
        })
    }

    /// Runs a job on each table in turn. It may add to the notes.
    fn for_each_table(
        &self,
        job: impl Fn(&Self, &TableConfig, &mut TableReport, &mut Vec<String>) -> Result<()> + Send + Sync,
    ) -> Report {
        self.report_on_all(|project, report| {
            for table in project.tables() {
                let mut outcome = TableReport::new(&table.name);
                outcome.error = job(project, table, &mut outcome, &mut report.notes).err();
                report.add(outcome);
            }
        })
    }
}

/// What a source's search for new tables goes by in a selection or a report. No table can have such a name.
fn search_name(source: &SourceConfig) -> String {
    format!("{}.*", source.name)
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
