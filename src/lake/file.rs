//! One data file of a table, with what has been read about it so far.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use roaring::RoaringBitmap;

use super::checksum::FooterSum;
use super::log::{Add, DeletionVector};
use super::stats::Stats;
use super::{ParquetFile, Table, deletion_vector};
use crate::Result;

#[derive(Clone)]
pub struct DataFile {
    pub(super) add: Add,
    /// Rows were masked since `add` was written, so it lacks their deletion vector.
    pub(super) unsaved: bool,
    stats: Arc<OnceLock<Stats>>,
    dead: OnceLock<Arc<RoaringBitmap>>,
    parquet: OnceLock<Arc<ParquetFile>>,
    /// The whole of a small file that this process has written to a bucket.
    content: Option<Bytes>,
}

impl DataFile {
    pub(super) fn new(add: Add) -> Self {
        Self {
            add,
            unsaved: false,
            stats: Arc::default(),
            dead: OnceLock::new(),
            parquet: OnceLock::new(),
            content: None,
        }
    }

    pub(super) fn with_content(self, content: Option<Bytes>) -> Self {
        Self { content, ..self }
    }

    pub(super) fn has_content(&self) -> bool {
        self.content.is_some()
    }

    /// The same file with these rows dead.
    pub(super) fn masked(&self, dead: RoaringBitmap) -> Self {
        Self { unsaved: true, dead: OnceLock::from(Arc::new(dead)), ..self.clone() }
    }

    /// Its name in the log, which no other file of the table has ever had.
    pub fn name(&self) -> &str {
        &self.add.path
    }

    pub fn bytes(&self) -> u64 {
        self.add.size
    }

    pub fn stats(&self) -> &Stats {
        self.stats.get_or_init(|| Stats::parse(self.add.stats.as_deref()))
    }

    pub fn dead_rows(&self) -> u64 {
        let saved = || self.add.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality);
        self.dead.get().map_or_else(saved, |dead| dead.len())
    }

    pub fn dead(&self, table: &Table) -> Result<&RoaringBitmap> {
        let load = || self.add.deletion_vector.as_ref().map(|vector| deletion_vector::read(table, vector)).transpose();
        cached(&self.dead, || Ok(Arc::new(load()?.unwrap_or_default()))).map(Arc::as_ref)
    }

    pub(super) fn unread_vector(&self) -> Option<&DeletionVector> {
        self.add.deletion_vector.as_ref().filter(|_| self.dead.get().is_none())
    }

    /// Takes the rows of its deletion vector from a caller that has read it.
    pub(super) fn set_dead(&self, dead: RoaringBitmap) {
        self.dead.get_or_init(|| Arc::new(dead));
    }

    pub fn parquet(&self, table: &Table) -> Result<&Arc<ParquetFile>> {
        cached(&self.parquet, || {
            let (store, path) = (table.lake.store.clone(), store_path(table, self.name()));
            let footer = FooterSum::of(self.add.tags.as_ref());
            ParquetFile::of_table(store, path, self.bytes(), self.content.clone(), footer).map(Arc::new)
        })
    }
}

/// Where a path from the log, which is a URI, lies in the store.
pub(super) fn store_path(table: &Table, name: &str) -> String {
    table.path_of(&percent_encoding::percent_decode_str(name).decode_utf8_lossy())
}

/// Two threads may both load a value. That is cheaper than making one wait inside Rayon.
fn cached<T>(cell: &OnceLock<T>, load: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => load().map(|value| cell.get_or_init(|| value)),
    }
}
