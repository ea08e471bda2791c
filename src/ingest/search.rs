//! Looking out for the source tables that a source's `tables` takes and that have no table yet.

use crate::Error;
use crate::source::Bookmark;

/// It reads the input as one more table would, with a bookmark of its own.
pub struct Search {
    pub bookmark: Bookmark,
    /// In the order in which they were met.
    pub origins: indexmap::IndexSet<String>,
    /// After a failure it may have missed some, so it must read this input again.
    pub failure: Option<Error>,
}

impl Search {
    pub fn from(bookmark: Bookmark) -> Self {
        Self { bookmark, origins: indexmap::IndexSet::new(), failure: None }
    }
}
