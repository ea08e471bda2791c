//! Input that is handed over once and has no bookmark: standard input, or batches from a program.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::input::{OpenInput, Reading};
use super::{Chunk, Properties, Reader};
use crate::{Error, Result};

pub struct Single {
    input: OpenInput,
}

impl Single {
    /// `copy` holds a copy of the input, so that it can be read again if a commit loses a race.
    pub fn spooled(name: &str, copy: &std::fs::File, reading: &Reading) -> Result<Self> {
        Ok(Self { input: OpenInput::spooled(name, copy, reading)? })
    }

    pub fn batches(name: &str, batches: Vec<RecordBatch>, reading: &Reading) -> Self {
        Self { input: OpenInput::batches(name, batches, reading) }
    }
}

impl Reader for Single {
    fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        match (self.input.next_chunk(&Arc::from([0]))?, self.input.unfinished()) {
            (None, Some(place)) => {
                Err(Error::input("the input ends in the middle of a record").at(place).hint("send it again, whole"))
            }
            (chunk, _) => Ok(chunk),
        }
    }

    fn size(&self) -> u64 {
        self.input.size()
    }

    fn bookmark(&mut self, _table: usize) -> Result<Properties> {
        Ok(Vec::new())
    }
}
