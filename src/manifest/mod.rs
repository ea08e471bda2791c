//! A source's manifest: its tables, how far each has read, and when each was last synced.
//!
//! It is one small file, so a run opens only the tables that have events. It is written after the tables commit, and
//! says only what stays true: "while raw is as it was then, it has all of its events up to this bookmark". If a run
//! dies in between, or another engine restores a table, that table goes on from the bookmark in its own last commit.

mod entry;
mod found;
mod running;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use self::entry::{Entry, Failure, Progress, Routing, Step, StoredFailure, settings_digest};
pub use self::found::{Finder, with_all_found};
pub use self::running::{Marker, Run};
use crate::lake::store::Version;
use crate::lake::{self, Lake};
use crate::source::Bookmark;
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Manifest {
    pub tables: BTreeMap<String, Entry>,
    /// By [`Bookmark::id`]. Tables that have read equally far share one.
    bookmarks: BTreeMap<u64, Bookmark>,
    pub finder: Finder,
    /// When the ledger's unused segments were last looked for.
    pub tidied_ms: Option<i64>,
    #[serde(skip)]
    source: String,
    #[serde(skip)]
    version: Option<Version>,
}

fn path(source: &str) -> String {
    format!("{}/manifest.json", crate::source::folder_of(source))
}

impl Manifest {
    /// A source that has never been read has an empty one.
    pub fn load(lake: &Lake, source: &str) -> Result<Self> {
        let Some((json, version)) = lake.store.read_versioned(&path(source))? else {
            return Ok(Self { source: source.to_owned(), ..Self::default() });
        };
        let stored = serde_json::from_slice(&json).map_err(|error| {
            Error::stopped(format!("the manifest is damaged: {error}"))
                .at(lake.store.locate(&path(source)))
                .hint("delete it: the next sync makes it again from the tables")
        })?;
        Ok(Self { source: source.to_owned(), version: Some(version), ..stored })
    }

    /// Makes a change and stores it. If another run has stored one since, the change is made to that.
    pub fn update(&mut self, lake: &Lake, change: impl Fn(&mut Self)) -> Result<()> {
        lake::retry(|| {
            let mut next = self.clone();
            change(&mut next);
            next.drop_unused_bookmarks();
            let path = path(&self.source);
            next.version = lake.store.replace(&path, self.version.as_ref(), serde_json::to_vec(&next)?.into())?;
            if next.version.is_none() {
                *self = Self::load(lake, &self.source)?;
                let lost = format!("{}: other runs kept writing first", lake.store.locate(&path));
                return Err(Error::new(ErrorKind::Conflict, lost).hint("run again"));
            }
            *self = next;
            Ok(())
        })
    }

    pub fn bookmark(&self, id: u64) -> Option<&Bookmark> {
        self.bookmarks.get(&id)
    }

    pub fn bookmarks(&self) -> impl Iterator<Item = &Bookmark> {
        self.bookmarks.values()
    }

    /// Returns its id.
    pub fn keep_bookmark(&mut self, bookmark: &Bookmark) -> u64 {
        self.bookmarks.insert(bookmark.id(), bookmark.clone());
        bookmark.id()
    }

    /// How far a table has read, which may be further than its last commit says.
    pub fn bookmark_of(&self, table: &str, raw: &lake::Table) -> Bookmark {
        let progress = self.tables.get(table).and_then(|entry| entry.progress);
        let recorded = progress.filter(|progress| progress.holds_for(raw));
        recorded.and_then(|progress| self.bookmark(progress.bookmark)).cloned().unwrap_or_else(|| Bookmark::of(raw))
    }

    /// Raw as it would be if it had committed all that it has read.
    pub fn open_with_bookmark(&self, lake: &Lake, table: &str) -> Result<lake::Table> {
        let raw = lake.open(lake::Layer::Raw, table)?;
        Ok(self.bookmark_of(table, &raw).laid_over(&raw))
    }

    fn drop_unused_bookmarks(&mut self) {
        let of_tables = self.tables.values().filter_map(|entry| Some(entry.progress?.bookmark));
        let used: BTreeSet<u64> = of_tables.chain(self.finder.bookmark).collect();
        self.bookmarks.retain(|id, _| used.contains(id));
    }
}
