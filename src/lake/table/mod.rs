//! One version of a Delta table, replayed from its log.

mod state;

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use indexmap::IndexMap;
use rayon::prelude::*;
use serde::de::DeserializeOwned;

pub(super) use self::state::State;
use super::log::checkpoint::{self, Checkpoint};
use super::log::{self, Action, Listing, Metadata, Protocol, Remove, Transaction, protocol, schema};
use super::retention::DEFAULT_LOG_RETENTION_MS;
use super::store::Store;
use super::{DataFile, Draft, Lake, deletion_vector};
use crate::{Error, ErrorKind, Result};

/// A checkpoint is due after this many commits, or sooner if they are large.
const COMMITS_PER_CHECKPOINT: u64 = 32;
const LOG_BYTES_PER_CHECKPOINT: usize = 512 << 10;
/// The start of the names of our own transactions.
const OWN_PREFIX: &str = "silt.";

#[derive(Clone)]
pub struct Table {
    pub(super) lake: Lake,
    pub(super) root: String,
    /// The version that the next commit takes, and so zero if the table does not exist.
    pub(super) next_version: u64,
    /// Of the last commit's file, if it is known. It changes if the table is made anew.
    pub(super) tag: Option<String>,
    pub(super) protocol: Protocol,
    pub(super) metadata: Metadata,
    pub(super) schema: SchemaRef,
    pub(super) files: IndexMap<String, Arc<DataFile>>,
    pub(super) counters: BTreeMap<String, Transaction>,
    pub(super) checkpoint: Option<Checkpoint>,
    /// What has happened since that checkpoint.
    pub(super) removed: Vec<Remove>,
    pub(super) log_bytes: usize,
    pub(super) committed_ms: Option<i64>,
    /// It is what a draft would become, and so not yet what other runs see.
    pub(super) is_draft: bool,
    /// Where new index segments go, if not beside the data.
    pub(super) private_index: Option<Arc<dyn Store>>,
    /// The files that a probe has found in the key index since the table was opened.
    pub(super) indexed: Arc<Mutex<HashSet<String>>>,
}

impl Table {
    pub(super) fn empty(lake: &Lake, root: String) -> Self {
        Self {
            lake: lake.clone(),
            root,
            next_version: 0,
            tag: None,
            protocol: Protocol::default(),
            metadata: Metadata::default(),
            schema: Arc::new(Schema::empty()),
            files: IndexMap::new(),
            counters: BTreeMap::new(),
            checkpoint: None,
            removed: Vec::new(),
            log_bytes: 0,
            committed_ms: None,
            is_draft: false,
            private_index: None,
            indexed: Arc::default(),
        }
    }

    pub(super) fn load(lake: &Lake, root: String) -> Result<Self> {
        let (store, mut table) = (lake.store.as_ref(), Self::empty(lake, root));
        table.start_from(checkpoint::load(store, &table.root)?)?;
        if !table.exists() && !store.is_remote() {
            // A log whose start has expired, and whose pointer is lost, must not look like no table.
            table.start_from(checkpoint::search(store, &table.root)?)?;
        }
        Ok(table)
    }

    fn start_from(&mut self, checkpoint: Option<(Checkpoint, Vec<Action>)>) -> Result<()> {
        let old_schema = self.metadata.schema_string.clone();
        if let Some((checkpoint, actions)) = checkpoint {
            (self.checkpoint, self.next_version) = (Some(checkpoint), checkpoint.version + 1);
            self.apply(actions);
        }
        self.catch_up(&self.list_log()?, &old_schema).map(drop)
    }

    /// Moves to the latest version. Says whether the commits on the way changed any row.
    pub fn refresh(&mut self) -> Result<bool> {
        let listing = self.list_log()?;
        let is_replaced = self.tag.is_some() && listing.tag_before(self.next_version) != self.tag.as_ref();
        if is_replaced || self.log_has_moved_on()? {
            *self = Self { private_index: self.private_index.clone(), ..Self::load(&self.lake, self.root.clone())? };
            return Ok(true);
        }
        self.catch_up(&listing, &self.metadata.schema_string.clone())
    }

    /// The log from this version's own commit on.
    fn list_log(&self) -> Result<Listing> {
        log::list(self.store(), &self.root, self.next_version.saturating_sub(1)..self.next_version)
    }

    /// Whether the commit after this version has been made and cleaned up again, so that its name only
    /// looks free. No run lasts as long as the default retention, so only a shorter one costs a request.
    pub(super) fn log_has_moved_on(&self) -> Result<bool> {
        Ok(self.log_retention_ms() < DEFAULT_LOG_RETENTION_MS
            && self.store().find(&log::commit_path(&self.root, self.next_version))?.is_none()
            && checkpoint::pointed_at(self.store(), &self.root)? > Some(self.next_version))
    }

    fn catch_up(&mut self, listing: &Listing, old_schema: &str) -> Result<bool> {
        let commits = log::read_commits(self.store(), &self.root, self.next_version, listing)?;
        let place = |index: usize| self.store().locate(&log::commit_path(&self.root, self.next_version + index as u64));
        let parse = |(index, lines): (usize, &bytes::Bytes)| log::parse(lines).map_err(|error| error.at(place(index)));
        let parsed = commits.par_iter().enumerate().with_min_len(8).map(parse).collect::<Result<Vec<_>>>()?;
        let changes_rows = |action: &Action| {
            action.add.as_ref().is_some_and(|add| add.data_change)
                || action.remove.as_ref().is_some_and(|remove| remove.data_change)
        };
        let changed = parsed.iter().flatten().any(changes_rows);
        for (actions, lines) in parsed.into_iter().zip(&commits) {
            self.advance(actions, lines.len());
        }
        self.tag = listing.tag_before(self.next_version).cloned();
        if self.exists() {
            protocol::check_readable(&self.protocol, &self.metadata).map_err(|error| error.at(self.locate()))?;
            if self.metadata.schema_string != old_schema {
                self.schema = schema::parse(&self.metadata.schema_string)?;
            }
        }
        Ok(changed)
    }

    /// Takes in one commit.
    pub(super) fn advance(&mut self, actions: Vec<Action>, bytes: usize) {
        self.apply(actions);
        self.next_version += 1;
        self.log_bytes += bytes;
    }

    fn apply(&mut self, actions: Vec<Action>) {
        // A commit that swaps a file's deletion vector may list the add before the remove.
        let added: HashSet<String> =
            actions.iter().filter_map(|action| Some(action.add.as_ref()?.path.clone())).collect();
        for action in actions {
            if let Some(remove) = action.remove {
                if !added.contains(&remove.path) {
                    self.files.swap_remove(&remove.path);
                }
                self.removed.push(remove);
            } else if let Some(add) = action.add {
                self.files.insert(add.path.clone(), Arc::new(DataFile::new(add)));
            } else if let Some(metadata) = action.meta_data {
                self.metadata = metadata;
            } else if let Some(protocol) = action.protocol {
                self.protocol = protocol;
            } else if let Some(transaction) = action.txn {
                self.counters.insert(transaction.app_id.clone(), transaction);
            } else if let Some(info) = action.commit_info {
                self.committed_ms = info.timestamp;
            }
        }
    }

    pub fn exists(&self) -> bool {
        self.next_version > 0
    }

    pub fn next_version(&self) -> u64 {
        self.next_version
    }

    /// Tells this table from one that was made later in the same place.
    pub fn id(&self) -> &str {
        &self.metadata.id
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn files(&self) -> Vec<Arc<DataFile>> {
        self.files.values().cloned().collect()
    }

    pub fn files_where(&self, wanted: impl Fn(&DataFile) -> bool) -> Vec<Arc<DataFile>> {
        self.files.values().filter(|file| wanted(file)).cloned().collect()
    }

    pub fn has(&self, file: &DataFile) -> bool {
        self.files.contains_key(file.name())
    }

    /// Whether it has this file with the same deletion vector.
    pub(super) fn has_as_it_is(&self, file: &DataFile) -> bool {
        self.files.get(file.name()).is_some_and(|own| own.add.deletion_vector == file.add.deletion_vector)
    }

    pub(super) fn files_not_in(&self, other: &Self) -> Vec<Arc<DataFile>> {
        self.files_where(|file| !other.has_as_it_is(file))
    }

    /// Physical rows in a file, dead ones included.
    pub fn rows_in(&self, file: &DataFile) -> Result<u64> {
        file.stats().rows().map_or_else(|| Ok(file.parquet(self)?.rows()), Ok)
    }

    pub fn live_rows(&self) -> Result<u64> {
        self.files.values().map(|file| Ok(self.rows_in(file)? - file.dead_rows())).sum()
    }

    pub fn uses_deletion_vectors(&self) -> bool {
        self.metadata.configuration.get(protocol::VECTORS_PROPERTY).is_some_and(|on| on == "true")
    }

    /// State of ours that commits with the data, and that a RESTORE rewinds with it.
    pub fn property<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let Some(json) = self.metadata.configuration.get(name) else { return Ok(T::default()) };
        serde_json::from_str(json).map_err(|error| {
            Error::stopped(format!("the table property `{name}` is damaged: {error}"))
                .at(self.locate())
                .hint("RESTORE the table to a version before it was changed")
        })
    }

    pub fn property_json(&self, name: &str) -> Option<&str> {
        self.metadata.configuration.get(name).map(String::as_str)
    }

    /// A view of this version with some properties replaced or, with `None`, taken away. It is for reading only.
    pub fn with_properties<'a>(&self, properties: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> Self {
        // With no tag, it cannot be kept as the state of the table.
        let mut view = Self { tag: None, ..self.clone() };
        for (name, json) in properties {
            match json {
                Some(json) => view.metadata.configuration.insert(name.to_owned(), json.to_owned()),
                None => view.metadata.configuration.remove(name),
            };
        }
        view
    }

    /// A number that commits with the data, and that no RESTORE rewinds.
    pub fn counter(&self, name: &str) -> i64 {
        self.counters.get(name).map_or(0, |transaction| transaction.version)
    }

    /// When the table last changed, as near as its log says.
    pub fn committed_ms(&self) -> Option<i64> {
        self.committed_ms.or_else(|| self.files.values().map(|file| file.add.modification_time).max())
    }

    pub fn lake(&self) -> &Lake {
        &self.lake
    }

    pub fn store(&self) -> &dyn Store {
        self.lake.store.as_ref()
    }

    /// The path in the store of something in this table's folder.
    pub fn path_of(&self, name: &str) -> String {
        format!("{}/{name}", self.root)
    }

    pub fn locate(&self) -> String {
        self.store().locate(&self.root)
    }

    pub fn draft(&self) -> Result<Draft> {
        self.check_writable().map(|()| Draft::new(self))
    }

    pub fn lost_race(&self) -> Error {
        Error::new(ErrorKind::Conflict, format!("{}: other runs kept committing first", self.locate()))
            .hint("run again")
    }

    pub(super) fn check_writable(&self) -> Result<()> {
        protocol::check_writable(&self.protocol, &self.metadata).map_err(|error| error.at(self.locate()))
    }

    /// Commits the properties that the lake has for this table, if no other commit has brought them.
    pub fn update_properties(&mut self) -> Result<()> {
        let is_set = |(name, value): &(String, String)| self.metadata.configuration.get(name) == Some(value);
        if self.exists() && !self.lake.properties_of(&self.root).iter().all(is_set) {
            *self = self.draft()?.commit("SET TBLPROPERTIES")?;
        }
        Ok(())
    }

    /// Whether a file is of the kind that [`Roles::apart_if_null`](super::Roles::apart_if_null) keeps apart.
    pub(super) fn keeps_apart(&self, file: &DataFile) -> bool {
        self.lake.roles.apart_if_null.is_some_and(|column| file.stats().is_all_null(column))
    }

    /// Files that are rewritten together go in this order, so that statistics still tell old rows from new.
    pub fn sort_by_age(&self, files: &mut [Arc<DataFile>]) {
        let first = |file: &DataFile| file.stats().min(self.lake.roles.sequence?)?.as_i64();
        files.sort_by_key(|file| (first(file), file.add.modification_time));
    }

    pub fn checkpoint_is_due(&self) -> bool {
        let commits = self.next_version - self.checkpoint.map_or(0, |checkpoint| checkpoint.version + 1);
        commits >= COMMITS_PER_CHECKPOINT || (commits >= 4 && self.log_bytes >= LOG_BYTES_PER_CHECKPOINT)
    }

    /// Writes a checkpoint of this version, with the tombstones from `since_ms` on.
    pub fn write_checkpoint(&mut self, since_ms: i64) -> Result<()> {
        // A feature that we do not know may have actions that we would leave out.
        self.check_writable()?;
        if self.log_has_moved_on()? {
            return Err(Error::new(ErrorKind::Conflict, "the log has moved past this version").at(self.locate()));
        }
        let counters = self.counters.values().cloned().map(|transaction| {
            // The first release gave its own no time.
            let now = transaction.app_id.starts_with(OWN_PREFIX).then(|| self.lake.now_ms());
            Transaction { last_updated: transaction.last_updated.or(now), ..transaction }.into()
        });
        let files = self.files.values().map(|file| log::Add { data_change: false, ..file.add.clone() }.into());
        let head = [self.protocol.clone().into(), self.metadata.clone().into()];
        let live: Vec<Action> = head.into_iter().chain(counters).chain(files).collect();
        let tombstones = self.tombstones(since_ms)?;
        self.checkpoint = Some(checkpoint::write(self.store(), &self.root, self.next_version - 1, &live, &tombstones)?);
        (self.removed, self.log_bytes) = (Vec::new(), 0);
        Ok(())
    }

    /// Tombstones from `since_ms` on, as rows of a checkpoint. They exist to keep files from vacuum,
    /// so one that names no file of its own is left out: a commit masks many files with one vector file.
    pub(super) fn tombstones(&self, since_ms: i64) -> Result<Vec<RecordBatch>> {
        let mut named = HashSet::new();
        let recent = self.removed.iter().rev().filter(|remove| {
            let live = self.files.get(&remove.path);
            let restored = live.is_some_and(|file| file.add.deletion_vector == remove.deletion_vector);
            let vector = remove.deletion_vector.as_ref().and_then(deletion_vector::file_name).filter(|_| !restored);
            let names = vector.into_iter().chain(live.is_none().then(|| remove.path.clone()));
            remove.deletion_timestamp >= Some(since_ms) && names.filter(|name| named.insert(name.clone())).count() > 0
        });
        let recent: Vec<Action> = recent.map(|remove| Remove { data_change: false, ..remove.clone() }.into()).collect();
        let mut batches = vec![checkpoint::to_batch(&recent)?];
        for batch in self
            .checkpoint
            .map(|checkpoint| checkpoint.tombstones(self.store(), &self.root))
            .transpose()?
            .unwrap_or_default()
        {
            batches.push(checkpoint::retain(&batch, |path, vector, removed_ms| {
                let restored = |file: &Arc<DataFile>| {
                    file.add.deletion_vector.as_ref().map(|live| live.path_or_inline_dv.as_str()) == vector
                };
                removed_ms >= since_ms && !self.files.get(path).is_some_and(restored)
            })?);
        }
        Ok(batches)
    }
}
