//! Listing only the end of a bucket whose objects have dates in their names.
//!
//! With `cdc/orders/2026/03/01/0001.json` and its like, new objects sort after the old ones of their folder
//! `cdc/orders`. So a listing can start near the end of each such folder. A late object sorts further back, and the
//! next full listing finds it.

use std::collections::BTreeMap;
use std::time::Duration;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::listing::split_name;
use crate::Result;
use crate::lake::sized;
use crate::lake::store::{Entry, Store};

/// This many of each folder's last objects are listed again, since writers finish out of order. They take one request.
const OVERLAP: usize = sized(500, 2);
/// With more, a full listing may well take fewer requests.
const FOLDERS_MAX: usize = 256;

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tails {
    /// When everything was last listed.
    listed_ms: i64,
    /// For each folder, the path after which its listing starts.
    starts: BTreeMap<String, String>,
}

impl Tails {
    /// For the listings that follow this one, which began at `earlier` unless it was of everything.
    pub fn after(files: &[Entry], earlier: Option<&Self>, now_ms: i64) -> Option<Self> {
        let mut by_folder: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        files.iter().for_each(|file| by_folder.entry(undated_folder(&file.path)).or_default().push(&file.path));
        let mut tails = earlier.cloned().unwrap_or(Self { listed_ms: now_ms, starts: BTreeMap::new() });
        for (folder, mut paths) in by_folder {
            let start = tails.starts.entry(folder.to_owned()).or_default();
            if let Some(place) = paths.len().checked_sub(OVERLAP + 1) {
                *start = start.as_str().max(paths.select_nth_unstable(place).1).to_owned();
            }
        }
        (1..=FOLDERS_MAX).contains(&tails.starts.len()).then_some(tails)
    }

    pub fn is_younger_than(&self, age: Duration, now_ms: i64) -> bool {
        u128::try_from(now_ms - self.listed_ms).is_ok_and(|own| own < age.as_millis())
    }

    pub fn list(&self, store: &dyn Store) -> Result<Vec<Entry>> {
        let lists = self.starts.par_iter().map(|(folder, start)| store.list(folder, start));
        let mut files: Vec<Entry> = lists.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        // One folder may hold another.
        files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        files.dedup_by(|a, b| a.path == b.path);
        Ok(files)
    }
}

/// The folder above the first name that has four digits in a row.
fn undated_folder(path: &str) -> &str {
    let date = path.as_bytes().windows(4).position(|four| four.iter().all(u8::is_ascii_digit));
    split_name(&path[..date.unwrap_or(path.len())]).0.trim_end_matches('/')
}
