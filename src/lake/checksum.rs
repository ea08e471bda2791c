//! Checksums of whole data files. Parquet has none of its own, so a flipped bit can pass for another value.

use std::sync::Arc;

use rayon::prelude::*;
use xxhash_rust::xxh3::Xxh3Default;

use super::file::store_path;
use super::log::Tags;
use super::{DataFile, Table};
use crate::{Error, Result};

#[derive(Default)]
pub struct Checksum(Xxh3Default);

impl Checksum {
    pub fn add(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn as_tags(&self) -> Tags {
        Tags { checksum: Some(format!("{:016x}", self.0.digest())) }
    }
}

impl Table {
    /// Fails if a file no longer has the bytes that were written. One from another engine has no checksum, and passes.
    pub fn check_for_damage(&self, files: &[Arc<DataFile>]) -> Result<()> {
        files.par_iter().try_for_each(|file| {
            let Some(written) = file.add.tags.as_ref().filter(|tags| tags.checksum.is_some()) else { return Ok(()) };
            let mut checksum = Checksum::default();
            file.parquet(self)?.pass_bytes_to(|bytes| checksum.add(bytes))?;
            if checksum.as_tags() == *written {
                return Ok(());
            }
            let place = self.store().locate(&store_path(self, file.name()));
            Err(Error::stopped(format!("{place} is damaged: its checksum has changed")).hint(
                "put it back from a backup. Failing that, `silt rebuild` mends a current or history table; \
                 for raw, give the table a new name, so that its input is read again, and `silt resync` it",
            ))
        })
    }
}
