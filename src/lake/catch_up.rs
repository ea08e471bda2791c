//! Committing a long job while short ones keep committing first.
//!
//! If it started again each time, it would never land. So it keeps the files that it has written, takes in what has
//! been committed meanwhile, and tries again with only that much more to do.

use std::sync::Arc;

use super::vacuum::FENCE;
use super::{ATTEMPTS_MAX, DataFile, Draft, Table};
use crate::{ErrorKind, Result};

/// What a job needs to know after other runs have committed first.
pub struct Overtaken {
    /// The version that the job last tried to commit on.
    pub base: Table,
    pub latest: Table,
    /// The files that the job has replaced or masked and that another run has too, as the job knew them.
    pub contested: Vec<Arc<DataFile>>,
}

impl Draft {
    /// Each time that another run commits first, the draft becomes the latest version with this job's changes to its
    /// files and its schema. `catch_up` must add the rest: the job's properties, and its work on the new rows.
    pub fn commit_catching_up(
        mut self,
        operation: &'static str,
        mut catch_up: impl FnMut(&mut Self, &Overtaken) -> Result<()>,
    ) -> Result<Table> {
        for _ in 1..ATTEMPTS_MAX {
            match self.try_commit(operation) {
                Err(error) if error.kind() == ErrorKind::Conflict => {}
                settled => return settled,
            }
            let overtaken = self.move_to_latest()?;
            catch_up(&mut self, &overtaken)?;
        }
        self.commit(operation)
    }

    fn move_to_latest(&mut self) -> Result<Overtaken> {
        let mut latest = self.base.clone();
        latest.refresh()?;
        // A vacuum may have taken the staged files.
        if latest.counter(FENCE) != self.base.counter(FENCE) || (self.base.exists() && latest.id() != self.base.id()) {
            return Err(latest.lost_race());
        }
        let mut moved = latest.draft()?.keyed_by(&self.key);
        let replaced = self.base.files_not_in(&self.next);
        moved.remove(&replaced);
        moved.next.files.extend(self.next.files_not_in(&self.base).into_iter().map(|file| (file.name().into(), file)));
        moved.set_schema(self.schema().clone());
        moved.staged = std::mem::take(&mut self.staged);
        let contested = replaced.into_iter().filter(|file| !latest.has_as_it_is(file)).collect();
        Ok(Overtaken { base: std::mem::replace(self, moved).base.clone(), latest, contested })
    }
}
