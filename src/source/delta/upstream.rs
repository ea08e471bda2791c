//! A Delta table that someone else writes. Delta Kernel replays its log and decodes its deletion vectors.

use std::collections::HashMap;
use std::sync::Arc;

use delta_kernel::actions::Metadata;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::scan::StatsOptions;
use delta_kernel::scan::state::{DvInfo, ScanFile};
use delta_kernel::table_features::Operation;
use delta_kernel::{Engine, Snapshot, SnapshotRef};
use delta_kernel_engine::DefaultEngineBuilder;
use deltalake::kernel::{Add, AddCDCFile, Remove};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use roaring::RoaringTreemap;
use serde::Deserialize;
use url::Url;

use crate::config::Config;
use crate::lake::ParquetFile;
use crate::lake::store::{self, Local, Remote, Store};
use crate::source::listing::split_pattern;
use crate::{Error, Result};

const LOG: &str = "_delta_log";

#[derive(Clone)]
pub struct Upstream {
    /// As the user would write it.
    pub name: String,
    /// The whole disk or bucket, since a shallow clone names files outside its own folder.
    store: Arc<dyn Store>,
    /// The table's folder in that store.
    root: String,
    url: Url,
    engine: Arc<dyn Engine>,
}

/// A file of rows, as the log describes it.
#[derive(Clone)]
pub struct LoggedFile {
    /// From the table's folder, or a URL. It is not percent-encoded.
    pub path: String,
    pub size: u64,
    /// By physical name, without the nulls.
    pub partition_values: HashMap<String, String>,
    pub vector: DvInfo,
}

/// What a commit does to the rows. A compaction does nothing.
#[derive(Default)]
pub struct Commit {
    pub added: Vec<LoggedFile>,
    pub removed: Vec<LoggedFile>,
    pub change_files: Vec<LoggedFile>,
    pub metadata: Option<Metadata>,
    pub time_ms: Option<i64>,
}

/// One line of a commit. The kernel's change feed cannot cross a change of schema, or a table without the feed.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    add: Option<Add>,
    remove: Option<Remove>,
    cdc: Option<AddCDCFile>,
    meta_data: Option<Metadata>,
    commit_info: Option<CommitTimes>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CommitTimes {
    in_commit_timestamp: Option<i64>,
    timestamp: Option<i64>,
}

impl Upstream {
    /// `None` if `path` is not a Delta table.
    pub fn find(path: &str, config: &Config) -> Result<Option<Self>> {
        let path = path.trim_end_matches('/');
        let path = path.strip_prefix("file://").unwrap_or(path);
        let misspelt = || Error::config(format!("`{path}` is not a path or URL")).hint("correct it");
        let Some((scheme, rest)) = path.split_once("://") else {
            let folder = config.folder.join(path);
            if !folder.join(LOG).is_dir() {
                return Ok(None);
            }
            let (name, folder) = (Local::new(config.folder.clone()).locate(path), folder.canonicalize()?);
            let url = Url::from_directory_path(&folder).map_err(|()| misspelt())?;
            let (store, root) = (Arc::new(Local::new("/".into())), folder.to_string_lossy().into_owned());
            return Ok(Some(Self { name, store, root, url, engine: engine(Arc::new(LocalFileSystem::new())) }));
        };
        let Some((bucket, root)) = rest.split_once('/').filter(|_| split_pattern(path).is_none()) else {
            return Ok(None);
        };
        let bucket = format!("{scheme}://{bucket}");
        let client = store::client_of(&bucket, &config.storage)?;
        let store = Arc::new(Remote::new(client.clone(), &bucket));
        let has = |name: &str| store.find(&format!("{root}/{LOG}/{name}")).map(|entry| entry.is_some());
        if !has("00000000000000000000.json")? && !has("_last_checkpoint")? {
            return Ok(None);
        }
        let mut url = Url::parse(&bucket).map_err(|_| misspelt())?;
        url.path_segments_mut().map_err(|()| misspelt())?.extend(root.split('/')).push("");
        Ok(Some(Self { name: path.to_owned(), store, root: root.to_owned(), url, engine: engine(client) }))
    }

    /// Fails if the table has a feature that the kernel cannot read.
    pub fn latest(&self) -> Result<SnapshotRef> {
        let snapshot = Snapshot::builder_for(&self.url).build(self.engine.as_ref())?;
        snapshot.table_configuration().ensure_operation_supported(Operation::Scan)?;
        Ok(snapshot)
    }

    pub fn at(&self, version: u64) -> Result<SnapshotRef> {
        Ok(Snapshot::builder_for(&self.url).at_version(version).build(self.engine.as_ref())?)
    }

    /// The files of one version, oldest first.
    pub fn files(&self, snapshot: &SnapshotRef) -> Result<Vec<LoggedFile>> {
        let scan = snapshot.clone().scan_builder().with_stats(StatsOptions::none()).without_row_transforms().build()?;
        let mut newest_first: Vec<Vec<ScanFile>> = Vec::new();
        for batch in scan.scan_metadata(self.engine.as_ref())? {
            newest_first.push(batch?.visit_scan_files(Vec::new(), Vec::push)?);
        }
        let mut files: Vec<ScanFile> = newest_first.into_iter().rev().flatten().collect();
        files.sort_by_key(|file| file.modification_time);
        let logged = |file: ScanFile| LoggedFile {
            path: percent_encoding::percent_decode_str(&file.path).decode_utf8_lossy().into_owned(),
            size: file.size as u64,
            partition_values: file.partition_values,
            vector: file.dv_info,
        };
        Ok(files.into_iter().map(logged).collect())
    }

    /// `None` if the commit has expired from the log.
    pub fn commit(&self, version: u64) -> Result<Option<Commit>> {
        let path = format!("{}/{LOG}/{version:020}.json", self.root);
        let Some(lines) = self.store.read_if_there(&path)? else { return Ok(None) };
        let (mut commit, mut removed) = (Commit::default(), Vec::new());
        for line in serde_json::Deserializer::from_slice(&lines).into_iter::<Line>() {
            let line = line.map_err(|error| Error::input(error).at(format!("version {version}")))?;
            if let Some(add) = line.add.filter(|add| add.data_change) {
                commit.added.push(LoggedFile::new(add.path, add.size, add.partition_values, add.deletion_vector)?);
            }
            if let Some(cdc) = line.cdc {
                commit.change_files.push(LoggedFile::new(cdc.path, cdc.size, cdc.partition_values, None)?);
            }
            removed.extend(line.remove.filter(|remove| remove.data_change));
            commit.metadata = line.meta_data.or(commit.metadata);
            commit.time_ms =
                line.commit_info.and_then(|times| times.in_commit_timestamp.or(times.timestamp)).or(commit.time_ms);
        }
        commit.removed = self.describe(removed, version)?;
        if commit.time_ms.is_none() {
            commit.time_ms = self.store.find(&path)?.map(|entry| entry.modified_ms);
        }
        Ok(Some(commit))
    }

    /// A writer may leave out the partition of a file that it removes. The version before then has it.
    fn describe(&self, removed: Vec<Remove>, version: u64) -> Result<Vec<LoggedFile>> {
        let mut partitions = HashMap::new();
        if removed.iter().any(|remove| remove.partition_values.is_none()) {
            let before = self.at(version.saturating_sub(1))?;
            if !before.table_configuration().metadata().partition_columns().is_empty() {
                partitions.extend(self.files(&before)?.into_iter().map(|file| (file.path, file.partition_values)));
            }
        }
        let describe = |remove: Remove| {
            let (size, values) = (remove.size.unwrap_or_default(), remove.partition_values.unwrap_or_default());
            let file = LoggedFile::new(remove.path, size, values, remove.deletion_vector)?;
            Ok(LoggedFile { partition_values: partitions.remove(&file.path).unwrap_or(file.partition_values), ..file })
        };
        removed.into_iter().map(describe).collect()
    }

    /// `None` if it has been vacuumed.
    pub fn open(&self, file: &LoggedFile) -> Result<Option<ParquetFile>> {
        let path = self.path_in_store(&file.path)?;
        self.store.find(&path)?.map(|entry| ParquetFile::open(self.store.clone(), path, entry.size)).transpose()
    }

    fn path_in_store(&self, path: &str) -> Result<String> {
        let is_scheme = |word: &str| word.chars().all(|letter| letter.is_ascii_alphanumeric());
        let (bucket, inside) = match path.split_once(":/").filter(|(scheme, _)| is_scheme(scheme)) {
            Some((_, rest)) => rest.strip_prefix('/').and_then(|rest| rest.split_once('/')).unwrap_or(("", rest)),
            None if path.starts_with('/') => (self.url.authority(), &path[1..]),
            None => return Ok(format!("{}/{path}", self.root)),
        };
        match bucket == self.url.authority() {
            true => Ok(inside.to_owned()),
            false => Err(Error::input(format!("{path} is not in the table's own bucket"))
                .hint("read the table that this one is a shallow clone of, or a deep clone")),
        }
    }

    /// The rows that a file's deletion vector hides.
    pub fn dead_rows(&self, file: &LoggedFile) -> Result<RoaringTreemap> {
        // Only under this scheme does the kernel decode the folder's name, whatever the store is.
        let folder = Url::parse(&format!("file://{}", self.url.path())).map_err(Error::input)?;
        Ok(file.vector.get_row_indexes(self.engine.as_ref(), &folder)?.into_iter().flatten().collect())
    }
}

impl LoggedFile {
    fn new(
        path: String,
        size: i64,
        partition_values: HashMap<String, Option<String>>,
        vector: Option<deltalake::kernel::DeletionVectorDescriptor>,
    ) -> Result<Self> {
        let partition_values = partition_values.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        let vector = vector.map(DeletionVectorDescriptor::try_from).transpose()?;
        Ok(Self { path, size: size as u64, partition_values, vector: vector.map(DvInfo::from).unwrap_or_default() })
    }
}

fn engine(client: Arc<dyn ObjectStore>) -> Arc<dyn Engine> {
    Arc::new(DefaultEngineBuilder::new(client).build())
}

impl From<delta_kernel::Error> for Error {
    fn from(error: delta_kernel::Error) -> Self {
        use delta_kernel::Error::{Backtraced, IOError, ObjectStore, Unsupported};
        let message = store::without_queries(&error.to_string());
        match error {
            Backtraced { source, .. } => Self::from(*source),
            ObjectStore(_) | IOError(_) => {
                Self::storage(message).hint("check the path and the credentials, then run again")
            }
            Unsupported(_) => Self::input(message).hint("drop that feature, or export the table as Parquet files"),
            _ => Self::input(message).hint("check that the engine which writes this Delta table can read it"),
        }
    }
}
