//! Rewriting small files and mostly dead ones, so that their number stays bounded.
//!
//! Files are merged with others of their own size class. Each row is then rewritten a few times in
//! its life, and not once per run.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::draft::OPTIMIZE;
use super::{DataFile, Table};
use crate::Result;

/// The upper ends of the size classes. A larger file is left as it is, as is one with many rows.
const CLASS_BYTES: [u64; 3] = [128 << 10, 2 << 20, 32 << 20];
const LARGE_ROWS: u64 = 1 << 19;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// Only what would otherwise slow later runs down.
    WhenDue,
    /// Everything that makes the table quicker to read.
    Now,
}

impl Table {
    /// Compacts in one commit, and says how many files were replaced.
    pub fn compact(&mut self, key: &[String], urgency: Urgency) -> Result<usize> {
        let bins = self.bins(urgency)?;
        if bins.is_empty() {
            return Ok(0);
        }
        let mut draft = self.draft()?.keyed_by(key);
        bins.iter().try_for_each(|bin| draft.rewrite(bin))?;
        *self = draft.commit(OPTIMIZE)?;
        Ok(bins.iter().map(Vec::len).sum())
    }

    fn bins(&self, urgency: Urgency) -> Result<Vec<Vec<Arc<DataFile>>>> {
        let (files_per_class, dead_share) = match urgency {
            Urgency::WhenDue => (16, 2.0 / 3.0),
            Urgency::Now => (2, 0.1),
        };
        let mut classes: BTreeMap<(bool, Option<usize>), Vec<Arc<DataFile>>> = BTreeMap::new();
        for file in self.files() {
            let rows = self.rows_in(&file)?;
            let class = CLASS_BYTES.iter().position(|&bytes| file.bytes() < bytes).filter(|_| rows < LARGE_ROWS);
            let class = if urgency == Urgency::Now { class.map(|_| 0) } else { class };
            let mostly_dead = file.dead_rows() as f64 > dead_share * rows as f64;
            // The smallest files are cheap to carry, and wait for their class to fill.
            let rewrite_alone = mostly_dead && (class != Some(0) || urgency == Urgency::Now);
            if rewrite_alone || class.is_some() {
                classes.entry((self.keeps_apart(&file), class.filter(|_| !rewrite_alone))).or_default().push(file);
            }
        }
        let due = classes.into_iter().filter(|((_, class), files)| class.is_none() || files.len() >= files_per_class);
        let in_order = due.map(|(_, mut files)| {
            self.sort_by_age(&mut files);
            files
        });
        Ok(in_order.collect())
    }
}
