//! An upload that keeps a file's checksums. It also keeps a copy of a small one, since a merge reads raw's new file
//! right after it is written.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

use super::checksum::Summing;
use super::store::{Store, Upload};
use crate::Result;

const COPY_BYTES_MAX: usize = 1 << 20;
/// However many tables a run writes to, their copies together stay under this.
const HELD_BYTES_MAX: usize = 32 << 20;
static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);

pub struct Recorded {
    upload: Box<dyn Upload>,
    pub checksums: Summing,
    held: Option<Held>,
}

/// Bytes that count towards the limit until they are dropped.
#[derive(Default)]
struct Held(Vec<u8>);

impl Recorded {
    pub fn create(store: &dyn Store, path: &str) -> Result<Self> {
        Ok(Self {
            upload: store.create(path)?,
            checksums: Summing::default(),
            held: store.is_remote().then(Held::default),
        })
    }

    /// Returns the file's content, if it was kept.
    pub fn finish(&mut self) -> Result<Option<Bytes>> {
        self.upload.finish()?;
        Ok(self.held.take().map(Bytes::from_owner))
    }
}

impl Write for Recorded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.upload.write(bytes)?;
        self.checksums.add(&bytes[..written]);
        self.held = self.held.take().and_then(|held| held.extended(&bytes[..written]));
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.upload.flush()
    }
}

impl Held {
    fn extended(mut self, bytes: &[u8]) -> Option<Self> {
        if self.0.len() + bytes.len() > COPY_BYTES_MAX || HELD_BYTES.load(Ordering::Relaxed) > HELD_BYTES_MAX {
            return None;
        }
        HELD_BYTES.fetch_add(bytes.len(), Ordering::Relaxed);
        self.0.extend_from_slice(bytes);
        Some(self)
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        HELD_BYTES.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}
