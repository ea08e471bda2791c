//! Checksums of the data files that we write. Without them, a flipped bit can pass for another value.
//!
//! The log has the checksum of a file's footer, and the footer has one for each page. So any read checks exactly the
//! bytes that it takes, however few those are.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use crc32fast::Hasher;
use parquet::file::metadata::{KeyValue, ParquetMetaData};
use rayon::prelude::*;

use super::log::Tags;
use super::{DataFile, Table};
use crate::{Error, Result};

const PAGES_KEY: &str = "silt.pages";

/// Sums up a file while it is written.
#[derive(Default)]
pub struct Summing {
    /// The lengths of the pages that are not whole yet. All that follows the last is the footer.
    expected: VecDeque<usize>,
    /// Each whole page's length and checksum.
    pages: Vec<u8>,
    hasher: Hasher,
    hashed: usize,
}

impl Summing {
    pub fn expect_pages(&mut self, lengths: impl IntoIterator<Item = usize>) {
        self.expected.extend(lengths.into_iter().filter(|&length| length > 0));
    }

    pub fn add(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let room = self.expected.front().map_or(usize::MAX, |length| length - self.hashed);
            let (own, rest) = bytes.split_at(room.min(bytes.len()));
            self.hasher.update(own);
            (self.hashed, bytes) = (self.hashed + own.len(), rest);
            if own.len() == room {
                self.expected.pop_front();
                self.pages.extend((std::mem::take(&mut self.hashed) as u32).to_le_bytes());
                self.pages.extend(std::mem::take(&mut self.hasher).finalize().to_le_bytes());
            }
        }
    }

    /// For the footer, once every page is written.
    pub fn of_pages(&self) -> KeyValue {
        KeyValue::new(PAGES_KEY.to_owned(), BASE64_STANDARD.encode(&self.pages))
    }

    /// For the log, once the footer is written.
    pub fn of_footer(&self) -> String {
        format!("{} {:08x}", self.hashed, self.hasher.clone().finalize())
    }
}

/// The length and checksum of all that follows a file's last page.
#[derive(Clone, Copy)]
pub struct FooterSum {
    pub length: u64,
    checksum: u32,
}

impl FooterSum {
    /// A file from another engine has none.
    pub fn of(tags: Option<&Tags>) -> Option<Self> {
        let (length, checksum) = tags?.footer.as_ref()?.split_once(' ')?;
        Some(Self { length: length.parse().ok()?, checksum: u32::from_str_radix(checksum, 16).ok()? })
    }

    pub fn fits(self, end_of_file: &[u8]) -> bool {
        let start = end_of_file.len().checked_sub(self.length as usize);
        start.is_some_and(|start| crc32fast::hash(&end_of_file[start..]) == self.checksum)
    }
}

/// The bytes that each page takes, with its checksum, in the order of the file.
pub struct PageSums(Vec<(Range<u64>, u32)>);

impl PageSums {
    pub fn of(footer: &ParquetMetaData) -> Option<Self> {
        let note = footer.file_metadata().key_value_metadata()?.iter().find(|note| note.key == PAGES_KEY)?;
        let (packed, mut end) = (BASE64_STANDARD.decode(note.value.as_ref()?).ok()?, 0);
        let pages = packed.as_chunks::<4>().0.as_chunks().0.iter().map(|&[length, checksum]| {
            let start = end;
            end += u64::from(u32::from_le_bytes(length));
            (start..end, u32::from_le_bytes(checksum))
        });
        Some(Self(pages.collect()))
    }

    /// Whether these bytes are the pages that were written from this offset on.
    pub fn fit(&self, offset: u64, bytes: &[u8]) -> bool {
        let (first, end) = (self.0.partition_point(|(page, _)| page.start < offset), offset + bytes.len() as u64);
        let mut checked = 0;
        for (page, checksum) in self.0[first..].iter().take_while(|(page, _)| page.end <= end) {
            let own = &bytes[(page.start - offset) as usize..(page.end - offset) as usize];
            checked += if crc32fast::hash(own) == *checksum { own.len() } else { 0 };
        }
        checked == bytes.len()
    }

    /// Runs of whole pages, each of about this many bytes.
    pub fn in_runs(&self, bytes: u64) -> impl Iterator<Item = Range<u64>> {
        let runs = self.0.chunk_by(move |(a, _), (b, _)| a.start / bytes == b.start / bytes);
        runs.map(|run| run[0].0.start..run[run.len() - 1].0.end)
    }
}

pub fn damaged(place: String) -> Error {
    Error::stopped(format!("{place} is damaged: its checksum has changed")).hint(
        "put it back from a backup. Failing that, `silt rebuild` mends a current or history table; \
         for raw, give the table a new name, so that its input is read again, and `silt resync` it",
    )
}

impl Table {
    /// Reads these files whole, and fails if one no longer has the bytes that were written.
    pub fn check_for_damage(&self, files: &[Arc<DataFile>]) -> Result<()> {
        files.par_iter().try_for_each(|file| file.parquet(self)?.check_every_page())
    }
}
