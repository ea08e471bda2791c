//! The latest version of each table, kept between queries with the footers and deletion vectors read so far.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use crate::Result;
use crate::lake::{Lake, Layer, Table};

/// A table that is only ever refreshed remembers every file that has left it.
const REFRESHES_MAX: u32 = 256;

#[derive(Default)]
pub struct Latest(Mutex<HashMap<(&'static str, String), Slot>>);

/// Each table has its own lock, so that a slow one holds up no other.
type Slot = Arc<Mutex<Option<Kept>>>;

struct Kept {
    table: Table,
    /// Of its last commit's file. It changes if the table is made anew, and goes if the log is cleaned up.
    tag: String,
    refreshes: u32,
}

impl Latest {
    pub fn open(&self, lake: &Lake, layer: Layer, name: &str) -> Result<Table> {
        let key = (layer.name(), name.to_owned());
        let slot = self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone();
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        *slot = slot.take().and_then(Kept::caught_up);
        if let Some(kept) = &*slot {
            return Ok(kept.table.clone());
        }
        let table = lake.open(layer, name)?;
        *slot = tag_of(&table).map(|tag| Kept { table: table.clone(), tag, refreshes: 0 });
        Ok(table)
    }
}

impl Kept {
    /// `None` if the table has to be opened afresh, which also reports any failure.
    fn caught_up(mut self) -> Option<Self> {
        let version = self.table.next_version();
        if self.refreshes >= REFRESHES_MAX || tag_of(&self.table)? != self.tag {
            return None;
        }
        self.table.refresh().ok()?;
        if self.table.next_version() > version {
            (self.tag, self.refreshes) = (tag_of(&self.table)?, self.refreshes + 1);
        }
        Some(self)
    }
}

fn tag_of(table: &Table) -> Option<String> {
    let commit = format!("_delta_log/{:020}.json", table.next_version().checked_sub(1)?);
    Some(table.store().find(&table.path_of(&commit)).ok()??.tag)
}
