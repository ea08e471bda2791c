//! Deleting what a table no longer needs: old data files, deletion vectors and log entries.
//!
//! The `deltalake` crate's vacuum can take a file that was in the table a minute ago, and never takes
//! deletion vectors. This one keeps exactly what a live file or a recent tombstone names.

use std::collections::HashSet;

use rayon::prelude::*;

use super::file::store_path;
use super::kept::SUMMARY;
use super::log::checkpoint::{self, Checkpoint};
use super::log::{self, Action, DeletionVector};
use super::stats::Stats;
use super::store::Entry;
use super::{Table, deletion_vector, index};
use crate::{ErrorKind, Result};

/// A counter that vacuum raises before it deletes. A writer that sees it move stages its files again.
pub(super) const FENCE: &str = "silt.vacuum";

/// Names the files of our own, such as ledger segments, that a version of a table needs.
pub type OwnFiles = fn(&Table) -> Result<Vec<String>>;

impl Table {
    /// Deletes files that have been out of use for `retain_ms`, or else for the table's own retention. Says how many.
    pub fn vacuum(&mut self, retain_ms: Option<i64>, own_files: OwnFiles) -> Result<usize> {
        let now_ms = self.lake.now_ms();
        let (log, mut unused): (Vec<Entry>, Vec<Entry>) =
            self.store().list(&self.root, "")?.into_iter().partition(|entry| log::version_of(&entry.path).is_some());
        self.refresh()?;
        self.check_writable()?;
        let cutoff_ms = match retain_ms.unwrap_or_else(|| self.file_retention_ms()) {
            // A store whose clock is ahead of ours must not keep a file.
            0 => i64::MAX,
            retain_ms => now_ms.saturating_sub(retain_ms),
        };
        unused.retain(|entry| entry.modified_ms < cutoff_ms && may_take(&entry.path[self.root.len() + 1..]));
        self.spare_needed(&mut unused, cutoff_ms, own_files)?;
        if !unused.is_empty() {
            *self = match self.fence() {
                Err(error) if error.kind() == ErrorKind::Storage => {
                    self.make_room(&unused)?;
                    self.fence()?
                }
                fenced => fenced?,
            };
            self.spare_needed(&mut unused, cutoff_ms, own_files)?;
        }
        let unused: Vec<String> = unused.into_iter().map(|entry| entry.path).collect();
        self.store().delete(&unused)?;
        // Readers find a checkpoint through its pointer, and a crash can leave one that has none.
        let found = self.checkpoint.map_or(0, |checkpoint| checkpoint.version);
        self.store().delete(&expired_log(log, now_ms.saturating_sub(self.log_retention_ms()), found))?;
        Ok(unused.len())
    }

    /// Any file of an earlier listing that is committed after this belongs to a writer that planned before it, and
    /// that writer's commit fails.
    fn fence(&self) -> Result<Self> {
        let mut fence = self.draft()?;
        fence.set_counter(FENCE, self.next_version as i64);
        fence.commit("VACUUM")
    }

    /// A full disk has no room for a fence. The files that a commit has removed need none, as no writer is staging them.
    fn make_room(&self, unused: &[Entry]) -> Result<()> {
        let removed = self.removed_since(i64::MIN)?;
        let paths = unused.iter().map(|entry| entry.path.clone()).filter(|path| removed.contains(path));
        self.store().delete(&paths.collect::<Vec<_>>())
    }

    /// A data file and its deletion vector's.
    fn paths_of(&self, name: &str, vector: Option<&DeletionVector>) -> impl Iterator<Item = String> + use<> {
        let vector = vector.and_then(deletion_vector::file_name).map(|name| self.path_of(&name));
        vector.into_iter().chain([store_path(self, name)])
    }

    fn paths_removed_by(&self, actions: &[Action]) -> Vec<String> {
        let removes = actions.iter().filter_map(|action| action.remove.as_ref());
        removes.flat_map(|remove| self.paths_of(&remove.path, remove.deletion_vector.as_ref())).collect()
    }

    /// The files that the commits from this time on have removed.
    fn removed_since(&self, since_ms: i64) -> Result<HashSet<String>> {
        let mut removed = HashSet::new();
        let commits = self.store().list(&log::folder(&self.root), "")?;
        for entry in commits.iter().filter(|entry| entry.modified_ms >= since_ms && entry.path.ends_with(".json")) {
            removed.extend(self.paths_removed_by(&log::parse(&self.store().read(&entry.path)?)?));
        }
        Ok(removed)
    }

    fn spare_needed(&self, unused: &mut Vec<Entry>, cutoff_ms: i64, own_files: OwnFiles) -> Result<()> {
        let mut needed: HashSet<String> = own_files(self)?.iter().map(|name| self.path_of(name)).collect();
        let live = self.files.values();
        needed.extend(live.flat_map(|file| self.paths_of(file.name(), file.add.deletion_vector.as_ref())));
        needed.extend(self.paths_removed_by(&checkpoint::to_actions(&self.tombstones(cutoff_ms)?)?));
        // A checkpoint forgets tombstones after the table's retention, so a longer one reads the commits.
        if !unused.is_empty() && cutoff_ms.saturating_add(60_000) < self.tombstones_expire_ms() {
            needed.extend(self.removed_since(cutoff_ms)?);
        }
        unused.retain(|entry| !needed.contains(&entry.path));
        Ok(())
    }

    fn tombstones_expire_ms(&self) -> i64 {
        self.lake.now_ms().saturating_sub(self.file_retention_ms())
    }

    pub fn checkpoint(&mut self) -> Result<()> {
        match self.checkpoint {
            Some(checkpoint) if checkpoint.version + 1 == self.next_version => Ok(()),
            _ => self.write_checkpoint(self.tombstones_expire_ms()),
        }
    }

    /// Removes every trace of values that have left the table: old files, the key index, and the
    /// bounds that the summary, old commits and checkpoints record. Time travel to earlier versions ends with it.
    pub fn scrub(&mut self, own_files: OwnFiles) -> Result<()> {
        self.vacuum(Some(0), own_files)?;
        self.write_checkpoint(i64::MAX)?;
        index::clear(self)?;
        self.blank_summary()?;
        let latest = self.next_version - 1;
        let scrub_entry = |entry: &Entry| match log::version_of(&entry.path) {
            // Commits are emptied and not deleted, since a gap in the log would let a slow writer in.
            Some((version, "json")) if version <= latest => self.strip_bounds(&entry.path),
            Some((version, rest)) if version < latest || (version == latest && rest != "checkpoint.parquet") => {
                self.store().delete(std::slice::from_ref(&entry.path))
            }
            _ => Ok(()),
        };
        self.store().list(&log::folder(&self.root), "")?.par_iter().try_for_each(scrub_entry)
    }

    fn strip_bounds(&self, path: &str) -> Result<()> {
        let Some(old) = self.store().read_if_there(path)? else { return Ok(()) };
        let mut new = Vec::new();
        for action in serde_json::Deserializer::from_slice(&old).into_iter::<serde_json::Value>() {
            let mut action = action?;
            for pointer in ["/add/stats", "/remove/stats"] {
                if let Some(stats) = action.pointer_mut(pointer) {
                    *stats = Stats::parse(stats.as_str()).rows().and_then(|rows| Stats::counting(rows).print()).into();
                }
            }
            // The values of a small file could be guessed from its checksum.
            action.pointer_mut("/add/tags").into_iter().for_each(|tags| *tags = serde_json::Value::Null);
            serde_json::to_writer(&mut new, &action)?;
            new.push(b'\n');
        }
        if new == old { Ok(()) } else { self.store().put(path, &new) }
    }
}

/// As in other engines, a name that starts with `_` or `.` is someone's own business, the log's above all.
fn may_take(name: &str) -> bool {
    let is_ours = name.starts_with("_silt/") && !name.starts_with(index::FOLDER) && name != SUMMARY;
    is_ours || name.ends_with(".tmp") || !name.starts_with(['_', '.'])
}

/// The log before the newest checkpoint whose commit is older than the cutoff and within the limit, oldest first.
fn expired_log(mut log: Vec<Entry>, cutoff_ms: i64, version_max: u64) -> Vec<String> {
    log.sort_by(|a, b| a.path.cmp(&b.path));
    let old = log.iter().filter(|entry| entry.modified_ms < cutoff_ms).filter_map(|entry| log::version_of(&entry.path));
    let last_old = old.map(|(version, _)| version).max().unwrap_or(0).min(version_max);
    let checkpoints =
        log.iter().filter_map(|entry| Checkpoint::named(&entry.path)).map(|checkpoint| checkpoint.version);
    let first_kept = checkpoints.filter(|&version| version <= last_old).max().unwrap_or(0);
    log.into_iter()
        .map(|entry| entry.path)
        .filter(|path| log::version_of(path).is_some_and(|(version, _)| version < first_kept))
        .collect()
}
