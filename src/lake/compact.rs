//! Rewriting small files and mostly dead ones, so that their number stays bounded.
//!
//! Files are merged with others of their own size class. Each row is then rewritten a few times in
//! its life, and not once per run.

use std::collections::BTreeMap;
use std::sync::Arc;

use roaring::RoaringBitmap;

use super::draft::OPTIMIZE;
use super::{DataFile, Draft, Overtaken, Table};
use crate::Result;

/// The upper ends of the size classes. A larger file is left as it is, as is one with many rows.
const CLASS_BYTES: [u64; 3] = [128 << 10, 2 << 20, 32 << 20];
const LARGE_ROWS: u64 = 1 << 19;
/// After this many commits that each mask a few rows of a file, more are taken to follow.
const DRIP_FROM_COMMITS: usize = 12;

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
        let mut rewrites = bins.iter().map(|bin| Rewrite::make(&mut draft, bin)).collect::<Result<Vec<_>>>()?;
        *self = draft.commit_catching_up(OPTIMIZE, |draft, overtaken| {
            if overtaken.latest.schema() != overtaken.base.schema() {
                return Err(overtaken.latest.lost_race());
            }
            rewrites.iter_mut().try_for_each(|rewrite| rewrite.carry_masks_over(draft, overtaken))
        })?;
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
            let size = self.size_of(&file, rows);
            let class = CLASS_BYTES.iter().position(|&bytes| size < bytes).filter(|_| rows < LARGE_ROWS);
            let class = if urgency == Urgency::Now { class.map(|_| 0) } else { class };
            let mostly_dead = file.dead_rows() as f64 > dead_share * rows as f64;
            // The smallest files are cheap to carry, and wait for their class to fill.
            let rewrite_alone =
                (mostly_dead || self.vectors_cost_more_than(&file)) && (class != Some(0) || urgency == Urgency::Now);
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

    /// Files are closed by the memory that their rows take. So one that packs very well, or is mostly nulls, is not
    /// small however few bytes it has: rewriting it would only give another like it.
    fn size_of(&self, file: &DataFile, rows: u64) -> u64 {
        let memory = file.add.tags.as_ref().and_then(|tags| tags.memory.as_ref()?.parse().ok());
        let as_nulls = 4 * rows * self.schema().fields().len() as u64;
        file.bytes().max(as_nulls.max(memory.unwrap_or(0)) / 2)
    }

    /// Each commit that masks a row writes the file's whole deletion vector again, and old vectors are kept for days.
    /// A rewrite starts the vector afresh. In the long run, the fewest bytes are written if that happens once the
    /// vector's size, squared, is twice the file's size times what a commit adds to the vector.
    fn vectors_cost_more_than(&self, file: &DataFile) -> bool {
        let Some(vector) = &file.add.deletion_vector else { return false };
        let earlier = self.removed.iter().filter(|remove| remove.path == file.name());
        let earlier: Vec<u64> =
            earlier.filter_map(|remove| Some(remove.deletion_vector.as_ref()?.cardinality)).collect();
        let recent = earlier.last_chunk::<DRIP_FROM_COMMITS>();
        recent.is_some_and(|recent| {
            let growth_bytes = 2 * vector.cardinality.saturating_sub(recent[0]).div_ceil(recent.len() as u64);
            vector.size_in_bytes.saturating_pow(2) > (2 * file.bytes()).saturating_mul(growth_bytes)
        })
    }
}

/// New files that hold the live rows of some old ones.
struct Rewrite {
    /// Each with the rows that were left out, and as it was when its masks were last carried over.
    old: Vec<(RoaringBitmap, Arc<DataFile>)>,
    /// In the order of their rows. Empty if other machines wrote them, as then that order is not known.
    new: Vec<Arc<DataFile>>,
}

impl Rewrite {
    fn make(draft: &mut Draft, files: &[Arc<DataFile>]) -> Result<Self> {
        let new = draft.rewrite(files)?;
        let old = files.iter().map(|file| Ok((file.dead(draft)?.clone(), file.clone())));
        Ok(Self { old: old.collect::<Result<_>>()?, new })
    }

    /// Masks, in the new files, the rows that other runs have since masked in the old ones or taken out of them.
    fn carry_masks_over(&mut self, draft: &mut Draft, overtaken: &Overtaken) -> Result<()> {
        let Overtaken { latest, contested, .. } = overtaken;
        let (mut dead, mut first_row) = (Vec::new(), 0);
        for (left_out, file) in &mut self.old {
            let rows = latest.rows_in(file)?;
            if contested.iter().any(|other| other.name() == file.name()) {
                let now = latest.files.get(file.name());
                let dead_now = now.map_or_else(|| Ok((0..rows as u32).collect()), |now| now.dead(latest).cloned())?;
                // Without vectors, masking would mean another rewrite. Only a RESTORE brings rows back.
                if self.new.is_empty() || !draft.uses_deletion_vectors() || !file.dead(latest)?.is_subset(&dead_now) {
                    return Err(latest.lost_race());
                }
                let newly = dead_now - file.dead(latest)?;
                dead.extend(newly.iter().map(|row| first_row + u64::from(row) - left_out.rank(row)));
                *file = now.unwrap_or(file).clone();
            }
            first_row += rows - left_out.len();
        }
        let (mut masks, mut first_row) = (Vec::new(), 0);
        for file in &self.new {
            let own = first_row..first_row + latest.rows_in(file)?;
            let rows = dead.iter().filter(|row| own.contains(row)).map(|row| (row - own.start) as u32);
            masks.push((file.clone(), rows.collect()));
            first_row = own.end;
        }
        draft.mask(&masks)
    }
}
