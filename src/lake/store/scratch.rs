//! A store that reads another and keeps its own writes in a temporary folder, for dry runs.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;

use super::{Blob, Entry, Local, Store, Upload, Version};
use crate::{ErrorKind, Result};

pub struct Scratch {
    real: Arc<dyn Store>,
    own: Local,
    _folder: tempfile::TempDir,
}

impl Scratch {
    pub fn over(real: Arc<dyn Store>) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        Ok(Self { real, own: Local::new(folder.path().to_owned()), _folder: folder })
    }

    fn own_first<T>(&self, read: impl Fn(&dyn Store) -> Result<T>) -> Result<T> {
        match read(&self.own) {
            Err(error) if error.kind() == ErrorKind::Missing => read(self.real.as_ref()),
            other => other,
        }
    }
}

impl Store for Scratch {
    fn locate(&self, path: &str) -> String {
        self.real.locate(path)
    }

    fn is_remote(&self) -> bool {
        self.real.is_remote()
    }

    fn read(&self, path: &str) -> Result<Bytes> {
        self.own_first(|store| store.read(path))
    }

    fn open(&self, path: &str) -> Result<Box<dyn Blob>> {
        self.own_first(|store| store.open(path))
    }

    fn stream(&self, entry: &Entry) -> Result<Box<dyn Read + Send>> {
        self.own_first(|store| store.stream(entry))
    }

    fn find(&self, path: &str) -> Result<Option<Entry>> {
        self.own.find(path)?.map_or_else(|| self.real.find(path), |entry| Ok(Some(entry)))
    }

    fn list(&self, folder: &str, after: &str) -> Result<Vec<Entry>> {
        Ok([self.own.list(folder, after)?, self.real.list(folder, after)?].concat())
    }

    fn create(&self, path: &str) -> Result<Box<dyn Upload>> {
        self.own.create(path)
    }

    fn put_new(&self, path: &str, content: Bytes) -> Result<Option<String>> {
        self.own.put_new(path, content)
    }

    fn read_versioned(&self, path: &str) -> Result<Option<(Bytes, Version)>> {
        self.real.read_versioned(path)
    }

    fn replace(&self, path: &str, _: Option<&Version>, _: Bytes) -> Result<Option<Version>> {
        Err(crate::Error::storage(format!("a dry run cannot replace {}", self.locate(path))))
    }

    fn duplicate(&self, from: &str, to: &str) -> Result<()> {
        self.own.put(to, &self.read(from)?)
    }

    fn delete(&self, paths: &[String]) -> Result<()> {
        self.own.delete(paths)
    }
}
