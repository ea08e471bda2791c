//! The log of a Delta table that someone else writes.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::Deserialize;

use crate::config::Config;
use crate::lake::log::{self, Add, CommitInfo, Metadata, Protocol, checkpoint};
use crate::lake::store::{self, Store};
use crate::source::listing::{split_name, split_pattern};
use crate::{Error, Result};

/// Those that change nothing for a reader that takes each file in its own types.
const FEATURES: [&str; 6] =
    ["deletionVectors", "timestampNtz", "vacuumProtocolCheck", "columnMapping", "typeWidening", "typeWidening-preview"];

pub struct Upstream {
    pub store: Arc<dyn Store>,
    pub root: String,
}

/// One line of a commit. A removed file and a change file are described as an added one is.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    add: Option<Add>,
    remove: Option<Add>,
    cdc: Option<Add>,
    commit_info: Option<CommitInfo>,
}

/// What a commit does to the rows. A compaction does nothing.
#[derive(Default)]
pub struct Commit {
    pub added: Vec<Add>,
    pub removed: Vec<Add>,
    pub change_files: Vec<Add>,
    pub time_ms: Option<i64>,
}

/// The table at its latest version.
#[derive(Default)]
pub struct Latest {
    pub version: u64,
    pub metadata: Metadata,
    /// Oldest first.
    pub files: Vec<Add>,
}

impl Upstream {
    /// `None` if `path` is not a Delta table.
    pub fn find(path: &str, config: &Config) -> Result<Option<Self>> {
        let path = path.trim_end_matches('/');
        let (parent, root) = split_name(path);
        let may_be_table = match path.strip_prefix("file://").or((!path.contains("://")).then_some(path)) {
            Some(local) => config.folder.join(local).join("_delta_log").is_dir(),
            None => !parent.ends_with("://") && split_pattern(path).is_none(),
        };
        if !may_be_table {
            return Ok(None);
        }
        let (store, root) = (store::connect(parent, &config.folder, &config.storage)?, root.to_owned());
        let has = |path: String| store.find(&path).map(|entry| entry.is_some());
        let is_table = !store.is_remote()
            || has(log::commit_path(&root, 0))?
            || has(format!("{}/_last_checkpoint", log::folder(&root)))?;
        Ok(is_table.then_some(Self { store, root }))
    }

    pub fn locate(&self) -> String {
        self.store.locate(&self.root)
    }

    pub fn latest(&self) -> Result<Latest> {
        let (first, mut actions) = match checkpoint::load(self.store.as_ref(), &self.root)? {
            Some((checkpoint, actions)) => (checkpoint.version + 1, actions),
            None => (0, Vec::new()),
        };
        actions.sort_by_key(|action| action.add.as_ref().map(|add| add.modification_time));
        let commits = log::read_commits(self.store.as_ref(), &self.root, first)?;
        for commit in &commits {
            let mut own = log::parse(commit)?;
            // A commit that swaps a file's deletion vector may list the add before the remove.
            own.sort_by_key(|action| action.remove.is_none());
            actions.extend(own);
        }
        let (mut files, mut metadata, mut protocol) = (IndexMap::new(), None, Protocol::default());
        for action in actions {
            action.remove.into_iter().for_each(|remove| drop(files.insert(remove.path, None)));
            action.add.into_iter().for_each(|add| drop(files.insert(add.path.clone(), Some(add))));
            (metadata, protocol) = (action.meta_data.or(metadata), action.protocol.unwrap_or(protocol));
        }
        let metadata = metadata.ok_or_else(|| unsupported("a log with no first commit or classic checkpoint"))?;
        let mapped = metadata.configuration.get("delta.columnMapping.mode").is_some_and(|mode| mode != "none");
        let unknown = protocol.reader_features.iter().flatten().find(|name| !FEATURES.contains(&name.as_str()));
        if let Some(feature) = unknown.map(String::as_str).or(mapped.then_some("column mapping")) {
            return Err(unsupported(feature));
        }
        let version = (first + commits.len() as u64).saturating_sub(1);
        Ok(Latest { version, metadata, files: files.into_values().flatten().collect() })
    }

    /// `None` if the commit has expired from the log.
    pub fn commit(&self, version: u64) -> Result<Option<Commit>> {
        let path = log::commit_path(&self.root, version);
        let Some(lines) = self.store.read_if_there(&path)? else { return Ok(None) };
        let mut commit = Commit::default();
        for line in serde_json::Deserializer::from_slice(&lines).into_iter::<Line>() {
            let line = line.map_err(|error| Error::input(error).at(self.store.locate(&path)))?;
            commit.added.extend(line.add.filter(|add| add.data_change));
            commit.removed.extend(line.remove.filter(|remove| remove.data_change));
            commit.change_files.extend(line.cdc);
            commit.time_ms = line.commit_info.and_then(|info| info.timestamp).or(commit.time_ms);
        }
        Ok(Some(commit))
    }
}

fn unsupported(feature: &str) -> Error {
    Error::input(format!("this Delta table has {feature}, which silt cannot read"))
        .hint("export its changes as Parquet files, and read those")
}
