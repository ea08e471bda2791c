//! Rewriting files, for compaction, a wider type or copy-on-write. Each part takes a run of them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::order::{Driver, Inbox, Outbox, PART_ROWS, Parcel, Task};
use crate::Result;
use crate::lake::portable::Portable;
use crate::lake::{DataFile, Draft, Lake, Rewriter};

#[derive(Deserialize, Serialize)]
pub struct Rewrite {
    key: Vec<String>,
}

impl Rewriter for Driver {
    fn rewrite(&self, draft: &mut Draft, files: &[Arc<DataFile>], key: &[String]) -> Result<bool> {
        let live_rows = |file: &Arc<DataFile>| Ok(draft.rows_in(file)? - file.dead_rows());
        let rows = files.iter().map(live_rows).collect::<Result<Vec<u64>>>()?;
        let Some(parts) = self.parts(rows.iter().sum()) else { return Ok(false) };
        // A part that is too small would leave files that are due to be compacted again.
        let part_rows = (rows.iter().sum::<u64>() / u64::from(parts)).max(PART_ROWS);
        let (mut parcels, mut start, mut held) = (Vec::new(), 0, 0);
        for (end, rows) in (1..).zip(&rows) {
            held += rows;
            if held >= part_rows || end == files.len() {
                parcels.push(Parcel::new(parcels.len() as u32, &Portable::of(draft, &files[start..end])?)?);
                (start, held) = (end, 0);
            }
        }
        for parcel in self.transport.run(vec![self.order(Task::Rewrite(Rewrite { key: key.to_vec() }))], parcels)? {
            draft.take_in(parcel.note()?)?;
        }
        Ok(true)
    }
}

impl Rewrite {
    pub fn run(&self, lake: &Lake, inbox: Inbox<'_>, outbox: Outbox<'_>) -> Result<()> {
        for parcel in inbox {
            let table = parcel?.note::<Portable>()?.open(lake)?;
            let mut draft = table.draft()?.keyed_by(&self.key);
            draft.rewrite(&table.files())?;
            outbox(Parcel::new(0, &draft.into_patch()?)?.to_batch()?)?;
        }
        Ok(())
    }
}
