//! An Avro container file, read a block at a time.

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use apache_avro::Codec;
use xxhash_rust::xxh3::Xxh3;

use super::{Schema, Shape, datum};
use crate::source::Body;
use crate::source::ledger::Mark;
use crate::source::text::{CHUNK_BYTES, RECORD_BYTES_MAX};
use crate::{Error, Result};

const SYNC_BYTES: usize = 16;

pub struct Container {
    stream: Stream,
    schema: Arc<Schema>,
    codec: Codec,
    sync: Vec<u8>,
    /// The block that is being read, how far, and how many records it still has.
    block: Vec<u8>,
    block_read: usize,
    records_left: i64,
    records: u64,
    is_new: bool,
    /// Pub/Sub wraps each message in a record, whose last field is the message.
    is_from_pubsub: bool,
}

struct Stream {
    reader: BufReader<Box<dyn Read + Send>>,
    digest: Xxh3,
    offset: u64,
}

impl Stream {
    fn take(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length.min(CHUNK_BYTES));
        if self.reader.by_ref().take(length as u64).read_to_end(&mut bytes)? < length {
            return Err(Error::input("the Avro file ends too soon"));
        }
        self.digest.update(&bytes);
        self.offset += length as u64;
        Ok(bytes)
    }

    fn long(&mut self) -> Result<i64> {
        let mut failure = None;
        let long = datum::long(|| self.take(1).map_err(|error| failure = Some(error)).ok()?.pop());
        long.ok_or_else(|| failure.unwrap_or_else(damaged))
    }

    fn sized(&mut self) -> Result<Vec<u8>> {
        match usize::try_from(self.long()?) {
            Ok(length @ ..=RECORD_BYTES_MAX) => self.take(length),
            _ => Err(Error::input(format!("an Avro block is over {} MiB", RECORD_BYTES_MAX >> 20))),
        }
    }
}

fn damaged() -> Error {
    Error::input("this is not a valid Avro file")
}

impl Container {
    pub fn open(stream: Box<dyn Read + Send>) -> Result<Self> {
        apache_avro::util::max_allocation_bytes(RECORD_BYTES_MAX);
        let mut stream = Stream { reader: BufReader::new(stream), digest: Xxh3::new(), offset: 0 };
        stream.take(4)?;
        let (mut schema, mut codec) = (None, Codec::Null);
        while let Some(count) = Some(stream.long()?).filter(|count| *count != 0) {
            if count < 0 {
                stream.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                match (&stream.sized()?[..], stream.sized()?) {
                    (b"avro.schema", json) => schema = Some(Schema::parse(&json)?),
                    (b"avro.codec", name) => {
                        codec = String::from_utf8_lossy(&name).parse().map_err(|_| {
                            Error::input("the Avro file's codec cannot be read")
                                .hint("use deflate, snappy or zstandard")
                        })?;
                    }
                    _ => {}
                }
            }
        }
        let (schema, sync) = (Arc::new(schema.ok_or_else(damaged)?), stream.take(SYNC_BYTES)?);
        let is_from_pubsub = matches!(&schema.types[schema.root].shape, Shape::Record(fields)
            if fields.last().is_some_and(|last| last.name == "data" && matches!(schema.types[last.type_id].shape, Shape::Bytes))
                && (fields.len() == 1 || fields[0].name == "subscription_name"));
        Ok(Self {
            stream,
            schema,
            codec,
            sync,
            block: Vec::new(),
            block_read: 0,
            records_left: 0,
            records: 0,
            is_new: true,
            is_from_pubsub,
        })
    }

    /// The schema of the JSON that comes out, if it has one.
    pub fn schema(&self) -> Option<Arc<Schema>> {
        (!self.is_from_pubsub).then(|| self.schema.clone())
    }

    /// Skips the blocks that an earlier run has read. Says `false` if they are no longer what they were.
    pub fn resume(&mut self, from: Mark) -> Result<bool> {
        while self.stream.offset < from.offset && self.has_more()? {
            self.next_block()?;
        }
        (self.records, self.is_new) = (from.lines, false);
        Ok(self.mark() == Mark { identity: 0, ..from })
    }

    pub fn is_new(&self) -> bool {
        self.is_new
    }

    pub fn has_more(&mut self) -> Result<bool> {
        Ok(!self.stream.reader.fill_buf()?.is_empty())
    }

    pub fn mark(&self) -> Mark {
        Mark { identity: 0, offset: self.stream.offset, lines: self.records, digest: self.stream.digest.digest() }
    }

    fn next_block(&mut self) -> Result<(i64, Vec<u8>)> {
        let (records, block) = (self.stream.long()?, self.stream.sized()?);
        let is_sound = self.stream.take(SYNC_BYTES)? == self.sync && records >= 0;
        is_sound.then_some((records, block)).ok_or_else(damaged)
    }

    /// The next records as JSON lines, with the number of the first and how much of the file they took.
    pub fn next_body(&mut self) -> Result<Option<(u64, Body, u64)>> {
        let (first, start, mut json) = (self.records + 1, self.stream.offset, Vec::new());
        while json.len() < CHUNK_BYTES {
            if self.records_left > 0 {
                self.write_record(&mut json).map_err(|error| error.at(format!("record {}", self.records + 1)))?;
            } else if self.block_read < self.block.len() {
                return Err(damaged());
            } else if self.has_more()? {
                ((self.records_left, self.block), self.block_read) = (self.next_block()?, 0);
                self.codec.decompress(&mut self.block).map_err(|error| Error::input(error).at("an Avro block"))?;
                if self.records_left as u64 > self.block.len() as u64 {
                    return Err(damaged());
                }
            } else {
                break;
            }
        }
        Ok((!json.is_empty()).then(|| (first, Body::Json(json.into()), self.stream.offset - start)))
    }

    fn write_record(&mut self, json: &mut Vec<u8>) -> Result<()> {
        let (mut rest, start) = (&self.block[self.block_read..], json.len());
        self.schema.write_json(&mut rest, json)?;
        if self.is_from_pubsub {
            let wrapper = json.split_off(start);
            let data = wrapper.rsplit(|&byte| byte == b'"').nth(1).unwrap_or_default();
            base64::Engine::decode_vec(&base64::prelude::BASE64_STANDARD, data, json).map_err(|_| damaged())?;
            json[start..].iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = b' ');
        }
        json.push(b'\n');
        self.block_read = self.block.len() - rest.len();
        (self.records_left, self.records) = (self.records_left - 1, self.records + 1);
        Ok(())
    }
}
