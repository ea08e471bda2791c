//! Files in a folder or a bucket, behind one blocking interface.
//!
//! The work on top is bound by CPU and runs on Rayon, so blocking calls keep it simple, and a run
//! on a local disk never starts an async runtime.

mod cloud;
mod local;
mod patience;
mod remote;
mod scratch;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

pub use self::cloud::client_of;
pub use self::local::Local;
pub use self::remote::{Remote, runtime, wait, without_queries};
pub use self::scratch::Scratch;
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Debug)]
pub struct Entry {
    /// From the store's root, with `/` between folders.
    pub path: String,
    pub size: u64,
    pub modified_ms: i64,
    /// Changes whenever the content does.
    pub tag: String,
}

/// Which content a file had when it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    tag: Option<String>,
    /// Google's stores go by this, and not by the tag.
    generation: Option<String>,
}

/// Every write is durable when it returns, and is seen whole or not at all.
pub trait Store: Send + Sync {
    /// A path as a user would write it.
    fn locate(&self, path: &str) -> String;
    /// Whether requests are so slow that fewer, larger ones are better.
    fn is_remote(&self) -> bool;
    fn read(&self, path: &str) -> Result<Bytes>;
    fn open(&self, path: &str) -> Result<Box<dyn Blob>>;
    /// The content of a listed file from start to end.
    fn stream(&self, entry: &Entry) -> Result<Box<dyn Read + Send>>;
    /// The file at exactly this path, if there is one.
    fn find(&self, path: &str) -> Result<Option<Entry>>;
    /// Every file under `folder` whose path sorts after `after`, in no order.
    fn list(&self, folder: &str, after: &str) -> Result<Vec<Entry>>;
    fn create(&self, path: &str) -> Result<Box<dyn Upload>>;
    /// Writes a file unless it exists, and gives its tag if it did. Of racing callers, at most one wins.
    fn put_new(&self, path: &str, content: Bytes) -> Result<Option<String>>;
    /// A file with its version, if it is there.
    fn read_versioned(&self, path: &str) -> Result<Option<(Bytes, Version)>>;
    /// Writes a file if it still has the `old` version, or with `None` if it is not there. Returns the new one if so.
    fn replace(&self, path: &str, old: Option<&Version>, content: Bytes) -> Result<Option<Version>>;
    /// Gives a file a second name without passing its bytes through this process.
    fn duplicate(&self, from: &str, to: &str) -> Result<()>;
    /// A file that is already gone is no error.
    fn delete(&self, paths: &[String]) -> Result<()>;

    /// Writes a file that need not outlast a power cut, and locks it until the result is dropped or the process ends.
    /// `None` if the store has no locks, and then it writes nothing.
    fn put_locked(&self, _path: &str, _content: &[u8]) -> Result<Option<File>> {
        Ok(None)
    }

    /// Whether such a file is still there with its lock gone. `None` if the store has no locks.
    fn is_abandoned(&self, _path: &str) -> Option<bool> {
        None
    }

    fn put(&self, path: &str, content: &[u8]) -> Result<()> {
        let mut upload = self.create(path)?;
        upload.write_all(content)?;
        upload.finish()
    }

    fn read_if_there(&self, path: &str) -> Result<Option<Bytes>> {
        match self.read(path) {
            Err(error) if error.kind() == ErrorKind::Missing => Ok(None),
            other => other.map(Some),
        }
    }
}

/// A file that is open for ranged reads.
pub trait Blob: Send + Sync {
    fn read(&self, range: Range<u64>) -> Result<Bytes>;

    fn read_many(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        ranges.iter().map(|range| self.read(range.clone())).collect()
    }
}

/// A file that has been read whole.
impl Blob for Bytes {
    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let part = self.get(range.start as usize..range.end as usize).map(|part| self.slice_ref(part));
        part.ok_or_else(|| Error::storage("a read goes past the end of its file"))
    }
}

/// A file being written. Dropped unfinished, it never appears.
pub trait Upload: Write + Send {
    fn finish(&mut self) -> Result<()>;
}

/// The store whose root is `location`: a bucket URL, or a path that starts at `base`.
pub fn connect(location: &str, base: &Path, settings: &BTreeMap<String, String>) -> Result<Arc<dyn Store>> {
    let location = location.strip_prefix("file://").unwrap_or(location);
    if location.contains("://") {
        Ok(Arc::new(cloud::connect(location, settings)?))
    } else {
        Ok(Arc::new(Local::new(base.join(location))))
    }
}
