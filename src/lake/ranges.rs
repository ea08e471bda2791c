//! The bytes of a Parquet file, as its reader asks for them.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use super::checksum::PageSums;
use super::store::Blob;
use crate::{Error, Result};

/// The library passes an error on as text, so this is how a damaged page is known again.
pub const BAD_CHECKSUM: &str = "a page has another checksum than it was written with";

/// A file of which some ranges were fetched ahead. The rest is read when asked for.
#[derive(Clone)]
pub struct Ranges {
    pub blob: Arc<dyn Blob>,
    pub size: u64,
    pub held: Arc<[(u64, Bytes)]>,
    pub pages: Option<Arc<PageSums>>,
}

impl Ranges {
    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if range.end > self.size {
            return Err(Error::storage("the footer points past the end of the file"));
        }
        let mut before =
            self.held[..self.held.partition_point(|(start, _)| *start <= range.start)].iter().rev().take(2);
        match before.find(|(start, bytes)| range.end <= start + bytes.len() as u64) {
            Some((start, bytes)) => Ok(bytes.slice((range.start - start) as usize..(range.end - start) as usize)),
            None => self.blob.read(range),
        }
    }

    /// Reads whole pages, and checks them if the file has checksums.
    pub fn read_pages(&self, range: Range<u64>) -> Result<Bytes> {
        let bytes = self.read(range.clone())?;
        let is_sound = self.pages.as_ref().is_none_or(|pages| pages.fit(range.start, &bytes));
        if is_sound { Ok(bytes) } else { Err(Error::stopped(BAD_CHECKSUM)) }
    }

    /// How far the held range at `offset` reaches, so that a header is read without a request.
    fn held_until(&self, offset: u64) -> Option<u64> {
        self.held
            .iter()
            .map(|(start, bytes)| *start..start + bytes.len() as u64)
            .find(|held| held.contains(&offset))
            .map(|held| held.end)
    }
}

impl Length for Ranges {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Ranges {
    type T = BufReader<Cursor>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(1024, Cursor { ranges: self.clone(), offset: start }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.read_pages(start..start.saturating_add(length as u64))
            .map_err(|error| ParquetError::External(error.into()))
    }
}

pub struct Cursor {
    ranges: Ranges,
    offset: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let limit = self.ranges.held_until(self.offset).unwrap_or(self.ranges.size);
        let bytes = self
            .ranges
            .read(self.offset.min(limit)..limit.min(self.offset + buffer.len() as u64))
            .map_err(io::Error::other)?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.offset += bytes.len() as u64;
        Ok(bytes.len())
    }
}
