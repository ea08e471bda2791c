//! What a process keeps of the tables that it has opened, so that opening one again costs one look at its log.
//!
//! Nothing here is trusted: [`Table::resume`] holds each kept state against the log before it is used.

mod summary;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use indexmap::IndexMap;

pub(super) use self::summary::FILE as SUMMARY;
use self::summary::Seen;
use super::table::State;
use super::{DataFile, Lake, Layer, Table, retry};
use crate::Result;

const STATES_BYTES_MAX: usize = 32 << 20;

#[derive(Default)]
pub struct Kept(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    /// By a table's folder.
    states: IndexMap<String, Arc<State>>,
    bytes: usize,
    /// By a table's name.
    summaries: HashMap<String, Seen>,
    /// For queries only: by a table's folder, its files with the footers and deletion vectors read so far.
    files: Option<HashMap<String, Vec<Arc<DataFile>>>>,
}

impl Kept {
    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn state(&self, root: &str) -> Option<Arc<State>> {
        self.contents().states.get(root).cloned()
    }

    /// Gives a table what earlier queries have read of its files.
    fn share_files(&self, table: &mut Table) {
        let mut contents = self.contents();
        let Some(files) = &mut contents.files else { return };
        for old in files.remove(&table.root).into_iter().flatten() {
            let same = table.files.get_mut(old.name()).filter(|new| new.add.deletion_vector == old.add.deletion_vector);
            if let Some(new) = same {
                *new = old;
            }
        }
        files.insert(table.root.clone(), table.files());
    }
}

impl Contents {
    fn keep(&mut self, root: &str, state: Arc<State>) {
        self.bytes -= self.states.swap_remove(root).map_or(0, |old| old.bytes());
        self.bytes += state.bytes();
        // Runs go through their tables in turn, so dropping the oldest would always drop the one that is needed next.
        while self.bytes > STATES_BYTES_MAX && !self.states.is_empty() {
            let dropped = self.states.swap_remove_index(fastrand::usize(..self.states.len()));
            self.bytes -= dropped.map_or(0, |(_, state)| state.bytes());
        }
        self.states.insert(root.to_owned(), state);
    }
}

impl Lake {
    /// The same warehouse for a session of queries, which also keeps what it has read of each file.
    pub fn for_queries(self) -> Self {
        let contents = Contents { files: Some(HashMap::new()), ..Contents::default() };
        Self { kept: Arc::new(Kept(Mutex::new(contents))), ..self }
    }

    /// The latest version of a table. One that does not exist yet is empty.
    pub fn open(&self, layer: Layer, name: &str) -> Result<Table> {
        let root = layer.folder_of(name);
        if layer != Layer::Rejected {
            self.read_summary(name, &root);
        }
        let mut table = retry(|| {
            let resumed = self.kept.state(&root).map(|state| Table::resume(self, root.clone(), &state)).transpose()?;
            resumed.flatten().map_or_else(|| Table::load(self, root.clone()), Ok)
        })?;
        self.keep(&table);
        self.kept.share_files(&mut table);
        Ok(table)
    }

    /// Makes these layers of a table cheap to open at the versions that a run has left them at: for this process,
    /// and on a bucket for the next one too.
    pub fn remember(&self, name: &str, layers: &[&Table]) {
        let states = layers.iter().filter_map(|table| Some((table.root.clone(), self.keep(table)?)));
        self.write_summary(name, &states.collect::<Vec<_>>());
    }

    fn keep(&self, table: &Table) -> Option<Arc<State>> {
        let same = self.kept.state(&table.root).filter(|state| state.is_of(table));
        same.or_else(|| {
            let state = Arc::new(table.state()?);
            self.kept.contents().keep(&table.root, state.clone());
            Some(state)
        })
    }
}

#[cfg(test)]
mod tests;
