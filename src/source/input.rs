//! One input, unpacked and recognised by its content, then cut into chunks.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use arrow::array::RecordBatch;
use xxhash_rust::xxh3::Xxh3;

use super::avro::Container;
use super::files::Pass;
use super::ledger::Mark;
use super::parquet::{Batches, stream_group};
use super::text::{self, Text};
use super::{Body, Chunk, Input, Snapshot};
use crate::config::SourceConfig;
use crate::lake::ParquetFile;
use crate::lake::store::{Entry, Local, Store};
use crate::{Error, ErrorKind, Result};

/// A larger row group is read in batches, on one core, to stay within the memory budget.
const GROUP_BYTES_MAX: u64 = 64 << 20;
/// A Parquet file up to this size is known by all its bytes, and a larger one by its footer.
const DIGEST_WHOLE_BYTES_MAX: u64 = 4 << 20;

/// A packed file may unpack to this much, and [`UNPACKED_RATIO_MAX`] times its own size on top.
const UNPACKED_BYTES_FREE: u64 = 1 << 30;
const UNPACKED_RATIO_MAX: u64 = 1100;
const UNPACKED_RATIO_USUAL: u64 = 16;

const PARQUET: &[u8] = b"PAR1";
const AVRO: &[u8] = b"Obj\x01";
/// The first bytes of files that people may take for input.
const FOREIGN: [(&[u8], &str); 5] = [
    (b"PK\x03\x04", "a zip archive or an Excel workbook"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook"),
    (b"BZh9", "packed with bzip2"),
    (b"\xfd7zX", "packed with xz"),
    (b"\x04\x22\x4d\x18", "packed with lz4"),
];

/// What must be known to cut a source's text into records.
#[derive(Clone)]
pub struct Reading {
    pub source: SourceConfig,
    /// Whether text under an unknown extension is JSON whatever it starts with.
    pub expects_json: bool,
    /// Column names from the config, by which a CSV's header is told from a title above it.
    pub known_columns: Vec<String>,
}

enum Content {
    Text(Box<Text>),
    Avro(Box<Container>),
    Tabular { file: Option<Arc<ParquetFile>>, next_group: usize, batches: Batches, digest: u64, _spool: Option<File> },
}

pub struct OpenInput {
    input: Arc<Input>,
    content: Content,
    rows_read: u64,
    size: u64,
    size_left: u64,
    /// A whole table with no rows must be heard of too.
    owes_chunk: bool,
}

impl OpenInput {
    pub fn file(store: &Arc<dyn Store>, pass: &Pass, reading: &Reading) -> Result<Self> {
        let input = Input {
            path: pass.file.path.clone(),
            snapshot: pass.snapshot.clone(),
            is_rewritten: pass.is_known,
            modified: Some(pass.file.modified_ms.saturating_mul(1000)),
            metadata: pass.metadata.clone(),
            ..Input::named(store.locate(&pass.file.path))
        };
        let mut reading = Cow::Borrowed(reading);
        pass.metadata.iter().for_each(|metadata| metadata.complete(&mut reading.to_mut().source));
        Self::open(input, store, &pass.file, &pass.from, &reading)
    }

    pub fn spooled(name: &str, copy: &File, reading: &Reading) -> Result<Self> {
        let (store, file) = Local::of_unnamed(copy)?;
        Self::open(handed_over(name, reading), &store, &file, &[], reading)
    }

    pub fn batches(name: &str, batches: Vec<RecordBatch>, reading: &Reading) -> Self {
        let batches = Box::new(batches.into_iter().map(Ok));
        let content = Content::Tabular { file: None, next_group: 0, batches, digest: 0, _spool: None };
        Self::new(handed_over(name, reading), content, 0)
    }

    fn new(input: Input, content: Content, size: u64) -> Self {
        Self { input: Arc::new(input), content, rows_read: 0, size, size_left: size, owes_chunk: false }
    }

    fn open(input: Input, store: &Arc<dyn Store>, file: &Entry, from: &[Mark], reading: &Reading) -> Result<Self> {
        let content = recognise(store, file, from, reading).map_err(|error| unreadable(error, &input.name))?;
        let (avro, is_from_start, is_blank) = match &content {
            Content::Text(text) => (None, !text.is_resumed(), text.is_blank()),
            Content::Avro(container) => (container.schema(), container.is_new(), false),
            Content::Tabular { digest, .. } => (None, from.iter().all(|from| from.digest != *digest), false),
        };
        // A listed file of no bytes gets here only if a marker says that its export is whole.
        let owes_chunk = input.snapshot.is_some() && (!is_blank || (file.size == 0 && input.modified.is_some()));
        let input = Input { avro, is_rewritten: input.is_rewritten && is_from_start, ..input };
        Ok(Self { owes_chunk, ..Self::new(input, content, file.size) })
    }

    pub fn next_chunk(&mut self, tables: &Arc<[usize]>) -> Result<Option<Chunk>> {
        let next = self.next_body().map_err(|error| unreadable(error, &self.input.name))?;
        let owed = std::mem::take(&mut self.owes_chunk).then(|| match &self.content {
            Content::Text(text) => (1, text.empty_body(), 0),
            _ => (1, Body::Json(bytes::Bytes::new()), 0),
        });
        let Some((first_line, body, size)) = next.or(owed) else { return Ok(None) };
        let size = size.min(self.size_left);
        self.size_left -= size;
        Ok(Some(Chunk { input: self.input.clone(), first_line, body, tables: tables.clone(), size }))
    }

    fn next_body(&mut self) -> Result<Option<(u64, Body, u64)>> {
        let (file, next_group, batches) = match &mut self.content {
            Content::Text(text) => return text.next_body(),
            Content::Avro(container) => return container.next_body(),
            Content::Tabular { file, next_group, batches, .. } => (file, next_group, batches),
        };
        let (rows, body) = loop {
            if let Some(batch) = batches.next().transpose()? {
                break (batch.num_rows() as u64, Body::Rows(batch));
            }
            let Some(file) = file.as_ref().filter(|file| *next_group < file.groups()) else { return Ok(None) };
            let group = std::mem::replace(next_group, *next_group + 1);
            let (rows, memory) = (file.group(group).num_rows() as u64, file.memory_of(group));
            if memory <= GROUP_BYTES_MAX {
                break (rows, Body::Parquet(file.clone(), group));
            }
            *batches = stream_group(file, group);
        };
        let share = file.as_ref().map_or(0.0, |file| rows as f64 / file.rows().max(1) as f64);
        self.rows_read += rows;
        Ok(Some((self.rows_read - rows + 1, body, (share * self.size as f64) as u64)))
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// How far the input has been read. Its identity is for the caller to fill in.
    pub fn mark(&self) -> Mark {
        match &self.content {
            Content::Text(text) => text.mark(),
            Content::Avro(container) => container.mark(),
            Content::Tabular { digest, .. } => Mark { digest: *digest, ..Mark::default() },
        }
    }

    /// The line that an earlier run read before it was whole, if this one has read it again.
    pub fn cut_line(&self) -> Option<u64> {
        match &self.content {
            Content::Text(text) => text.cut_line(),
            _ => None,
        }
    }

    /// The place of a last record that was left unread because it is cut short.
    pub fn unfinished(&self) -> Option<String> {
        match &self.content {
            Content::Text(text) if text.is_unfinished() => {
                Some(format!("{}:{}", self.input.name, text.mark().lines + 1))
            }
            _ => None,
        }
    }
}

/// Input with no path, which for a source of snapshots is a new and undated one.
fn handed_over(name: &str, reading: &Reading) -> Input {
    let snapshot = || Arc::new(Snapshot { name: name.to_owned(), time: None, adds_parts: false });
    Input { snapshot: reading.source.has_whole_files().then(snapshot), ..Input::named(name) }
}

/// The mark of a file that is read to its end, found without parsing it. Packing a file does not change it.
pub fn content_of(store: &Arc<dyn Store>, file: &Entry, reading: &Reading) -> Result<Mark> {
    let find = || {
        let (_, magic, stream) = unpack(store.stream(file)?, file.size)?;
        let is_binary = magic == PARQUET || magic == AVRO;
        let mut stream = if is_binary { stream } else { text::decoded(stream, reading) };
        let mut digest = Xxh3::new();
        let mut buffer = vec![0; text::CHUNK_BYTES.min(file.size as usize + 4096)];
        let mut offset = 0;
        while let length @ 1.. = stream.read(&mut buffer)? {
            digest.update(&buffer[..length]);
            offset += length as u64;
        }
        // A large Parquet file's own digest is only that of its footer, which a changed value need not change.
        Ok(match (magic == PARQUET).then(|| recognise(store, file, &[], reading)).transpose()? {
            Some(Content::Tabular { digest: own, .. }) => {
                Mark { offset: digest.digest(), digest: own, ..Mark::default() }
            }
            _ => Mark { offset, digest: digest.digest(), ..Mark::default() },
        })
    };
    find().map_err(|error| unreadable(error, &store.locate(&file.path)))
}

fn unreadable(error: Error, name: &str) -> Error {
    match error.kind() {
        ErrorKind::Missing => error,
        _ if error.message().contains(name) => error,
        _ => error.at(name).or_hint("the file is damaged or not yet whole: replace it, or wait for its writer"),
    }
}

fn recognise(store: &Arc<dyn Store>, file: &Entry, from: &[Mark], reading: &Reading) -> Result<Content> {
    if file.path.ends_with(".parquet") && file.size > 0 {
        return parquet(store.clone(), file, from, None);
    }
    let (packed, magic, mut stream) = unpack(store.stream(file)?, file.size)?;
    if magic == PARQUET {
        if !packed {
            return parquet(store.clone(), file, from, None);
        }
        // Parquet is read from its end, which a packed stream does not allow.
        let mut spool = tempfile::tempfile()?;
        io::copy(&mut stream, &mut spool)?;
        let (store, unpacked) = Local::of_unnamed(&spool)?;
        return parquet(store, &unpacked, from, Some(spool));
    }
    let is_tar = [".tar", ".tar.gz", ".tgz", ".tar.zst"].iter().any(|suffix| file.path.ends_with(suffix));
    let foreign = FOREIGN.iter().find(|(start, _)| magic.starts_with(start)).map(|(_, kind)| *kind);
    if let Some(kind) = foreign.or(is_tar.then_some("a tar archive")) {
        return Err(Error::input(format!("this is {kind}, which silt does not read"))
            .hint("save it as CSV, JSON, Parquet or Avro, plain or packed with gzip or zstd"));
    }
    let again = || Ok::<_, Error>(unpack(store.stream(file)?, file.size)?.2);
    if magic == AVRO {
        let mut container = Container::open(stream)?;
        for &from in from {
            if container.resume(from)? {
                break;
            }
            container = Container::open(again()?)?;
        }
        return Ok(Content::Avro(Box::new(container)));
    }
    let size_hint = if packed { file.size.saturating_mul(UNPACKED_RATIO_USUAL) } else { file.size };
    let mut text = Text::open(stream, &file.path, size_hint, reading)?;
    for &from in from {
        if text.resume(from)? {
            break;
        }
        text = Text::open(again()?, &file.path, size_hint, reading)?;
    }
    Ok(Content::Text(Box::new(text)))
}

/// Whether the stream was compressed, its first bytes once unpacked, and the whole of it unpacked.
fn unpack(stream: Box<dyn Read + Send>, size: u64) -> Result<(bool, Vec<u8>, Box<dyn Read + Send>)> {
    let peek = |mut stream: Box<dyn Read + Send>| -> Result<(Vec<u8>, Box<dyn Read + Send>)> {
        let mut magic = Vec::new();
        stream.by_ref().take(4).read_to_end(&mut magic)?;
        Ok((magic.clone(), Box::new(io::Cursor::new(magic).chain(stream))))
    };
    let (magic, stream) = peek(stream)?;
    let unpacked: Box<dyn Read + Send> = match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(stream)),
        [0x28, 0xb5, 0x2f, 0xfd] => Box::new(zstd::Decoder::new(stream)?),
        _ => return Ok((false, magic, stream)),
    };
    let limit = UNPACKED_BYTES_FREE.saturating_add(size.saturating_mul(UNPACKED_RATIO_MAX));
    peek(Box::new(Limited(unpacked.take(limit)))).map(|(magic, stream)| (true, magic, stream))
}

/// Fails at its limit, where `Take` would end as though the file did.
struct Limited(io::Take<Box<dyn Read + Send>>);

impl Read for Limited {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.limit() > 0 {
            return self.0.read(buffer);
        }
        let message = format!("it unpacks to over 1 GiB and {UNPACKED_RATIO_MAX} times its size");
        Err(io::Error::other(Error::input(message).hint("if it really is change data, unpack it first")))
    }
}

fn parquet(store: Arc<dyn Store>, entry: &Entry, from: &[Mark], spool: Option<File>) -> Result<Content> {
    let file = ParquetFile::open(store.clone(), entry.path.clone(), entry.size)?;
    let mut digest = Xxh3::with_seed(entry.size);
    match (file.tail().len() as u64..=DIGEST_WHOLE_BYTES_MAX).contains(&entry.size.saturating_sub(1)) {
        true => digest.update(&store.read(&entry.path)?),
        false => digest.update(file.tail()),
    }
    let digest = digest.digest();
    // A file that was only touched or copied is not new input.
    let next_group = if from.iter().any(|from| from.digest == digest) { file.groups() } else { 0 };
    Ok(Content::Tabular {
        file: Some(Arc::new(file)),
        next_group,
        batches: Box::new(std::iter::empty()),
        digest,
        _spool: spool,
    })
}
