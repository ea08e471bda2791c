//! A table's summary: the states of its layers in one file, from which a new process opens them in a few requests.
//!
//! It is derived data, so a failure to read or write it only makes opening slower. Its statistics hold values, so a
//! scrub blanks it. It is only ever replaced if it is as the writer read it before opening the layers, which keeps a
//! slow run from bringing those values back.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::Result;
use crate::lake::store::Version;
use crate::lake::table::State;
use crate::lake::{Lake, Layer, Table};

/// In raw's folder, so that it goes when the table does.
pub const FILE: &str = "_silt/summary";
/// A larger state is left out: writing it at every run would cost more than reading its checkpoint does.
const STATE_BYTES_MAX: usize = 1 << 20;
/// Another release may read more of the log, or less.
const RELEASE: &str = env!("CARGO_PKG_VERSION");

#[derive(Deserialize, Serialize)]
struct Summary<'a> {
    release: String,
    layers: Vec<(String, Cow<'a, State>)>,
}

/// The file as this process last read or wrote it.
#[derive(Default)]
pub struct Seen {
    version: Option<Version>,
    digest: u64,
    folders: Vec<String>,
}

fn path(name: &str) -> String {
    format!("{}/{FILE}", Layer::Raw.folder_of(name))
}

impl Lake {
    /// Reads the summary if this process never has, or has since dropped the state that it gave for `root`.
    pub(super) fn read_summary(&self, name: &str, root: &str) {
        let is_needed = || {
            let contents = self.kept.contents();
            let was_dropped =
                |seen: &Seen| !contents.states.contains_key(root) && seen.folders.iter().any(|folder| folder == root);
            contents.summaries.get(name).is_none_or(was_dropped)
        };
        if !self.store.is_remote() || !is_needed() {
            return;
        }
        let (json, version) = self.store.read_versioned(&path(name)).ok().flatten().unzip();
        let json = json.unwrap_or_default();
        let summary = serde_json::from_slice::<Summary<'_>>(&json).ok().filter(|summary| summary.release == RELEASE);
        let layers = summary.map(|summary| summary.layers).unwrap_or_default();
        let folders = layers.iter().map(|(folder, _)| folder.clone()).collect();
        let mut contents = self.kept.contents();
        contents.summaries.entry(name.to_owned()).or_insert(Seen { version, digest: xxh3_64(&json), folders });
        for (folder, state) in layers {
            if !contents.states.contains_key(&folder) {
                contents.keep(&folder, Arc::new(state.into_owned()));
            }
        }
    }

    pub(super) fn write_summary(&self, name: &str, states: &[(String, Arc<State>)]) {
        // Unless it is written, the next opening reads it afresh.
        let Some(seen) = self.kept.contents().summaries.remove(name) else { return };
        let small = states.iter().filter(|(_, state)| state.bytes() <= STATE_BYTES_MAX);
        let layers: Vec<_> = small.map(|(folder, state)| (folder.clone(), Cow::Borrowed(state.as_ref()))).collect();
        let folders: Vec<_> = layers.iter().map(|(folder, _)| folder.clone()).collect();
        let Ok(json) = serde_json::to_vec(&Summary { release: RELEASE.to_owned(), layers }) else { return };
        let digest = xxh3_64(&json);
        let version = match digest == seen.digest || (folders.is_empty() && seen.version.is_none()) {
            true => Some(seen.version),
            false => self.store.replace(&path(name), seen.version.as_ref(), json.into()).ok().flatten().map(Some),
        };
        if let Some(version) = version {
            self.kept.contents().summaries.insert(name.to_owned(), Seen { version, digest, folders });
        }
    }
}

impl Table {
    /// Takes every value out of the summary that this layer is in.
    pub(in crate::lake) fn blank_summary(&self) -> Result<()> {
        match self.root.split_once('/').filter(|(layer, _)| *layer != Layer::Rejected.name()) {
            // No run can have read this content before.
            Some((_, name)) if self.store().is_remote() => {
                self.store().put(&path(name), uuid::Uuid::new_v4().as_bytes())
            }
            // The warehouse may be a copy of a bucket.
            Some((_, name)) => self.store().delete(&[path(name)]),
            None => Ok(()),
        }
    }
}
