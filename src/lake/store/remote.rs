//! Any `object_store` as a store, with its requests run on a runtime of their own.

use std::future::ready;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::buffered::BufWriter;
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use tokio::runtime::Runtime;
use tokio::sync::OnceCell;

use super::patience::{DEFAULT_TIMEOUT, Patience};
use super::{Blob, Entry, Store, Upload, Version};
use crate::{Error, ErrorKind, Result};

const PART_BYTES: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 4;
const RANGES_IN_FLIGHT: usize = 32;
/// Ranges this close are fetched as one, since a request costs more than the bytes between them.
const GAP_BYTES_MAX: u64 = 128 << 10;
const PROBE: &str = "_silt/conditional-put";
/// Planning a query recurses, and `verify` has a deep one. Only the part of a stack that is used takes memory.
const STACK_BYTES: usize = 16 << 20;

pub fn runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()
}

fn network() -> Result<&'static Runtime> {
    static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(runtime);
    RUNTIME.as_ref().map_err(|error| Error::storage(format!("cannot start network threads: {error}")))
}

/// Runs a future to its end. Safe on any thread, those of another runtime included.
pub fn wait<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> Result<T> {
    let (sender, receiver) = mpsc::sync_channel(1);
    network()?.spawn(async move { sender.send(future.await).is_ok() });
    receiver.recv().map_err(|_| Error::storage("a network task ended without an answer"))
}

pub struct Remote {
    store: Arc<dyn ObjectStore>,
    url: String,
    patience: Arc<Patience>,
    honours_conditions: Arc<OnceCell<bool>>,
}

impl Remote {
    /// `url` is only for messages: `store` is already rooted at it.
    pub fn new(store: Arc<dyn ObjectStore>, url: &str) -> Self {
        let patience = Arc::new(Patience::new(DEFAULT_TIMEOUT));
        Self { store, url: url.trim_end_matches('/').to_owned(), patience, honours_conditions: Arc::default() }
    }

    pub(super) fn retrying_for(self, timeout: Duration) -> Self {
        Self { patience: Arc::new(Patience::new(timeout)), ..self }
    }

    fn object(&self, path: &str) -> Result<Object> {
        let place = self.locate(path);
        let path = Path::parse(path).map_err(|error| Error::input(error).at(&place).hint("rename the object"))?;
        Ok(Object { store: self.store.clone(), patience: self.patience.clone(), path, place })
    }

    /// Whether the store refuses to create an object twice. Callers share one answer.
    fn probe(&self) -> impl Future<Output = object_store::Result<bool>> + Send + 'static + use<> {
        let (store, patience, answer) = (self.store.clone(), self.patience.clone(), self.honours_conditions.clone());
        async move {
            let create = || patience.resending(|| create_only(store.clone(), PROBE.into(), Bytes::new()));
            let ask = || async { Ok::<_, object_store::Error>(create().await?.is_none() || create().await?.is_none()) };
            answer.get_or_try_init(ask).await.copied()
        }
    }

    /// Some S3 look-alikes accept the condition and ignore it, which would let one commit replace another.
    fn check_conditions(&self) -> Result<()> {
        if self.honours_conditions.get() == Some(&true) || self.object(PROBE)?.answer("write", self.probe())? {
            return Ok(());
        }
        Err(Error::stopped(format!("{} ignores conditional puts, so overlapping runs could lose a commit", self.url))
            .hint("use a store that honours `If-None-Match: *`, or upgrade this one"))
    }
}

/// The new object's tag, unless the name is taken.
async fn create_only(store: Arc<dyn ObjectStore>, path: Path, content: Bytes) -> object_store::Result<Option<String>> {
    match store.put_opts(&path, content.into(), PutMode::Create.into()).await {
        Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }) => Ok(None),
        other => other.map(|put| Some(put.e_tag.unwrap_or_default().trim_matches('"').to_owned())),
    }
}

fn entry(meta: ObjectMeta) -> Entry {
    let modified_ms = meta.last_modified.timestamp_millis();
    // Listings and single look-ups differ in whether they quote a tag.
    let tag = meta.e_tag.map_or_else(|| modified_ms.to_string(), |tag| tag.trim_matches('"').to_owned());
    Entry { path: meta.location.into(), size: meta.size, modified_ms, tag }
}

impl Store for Remote {
    fn locate(&self, path: &str) -> String {
        format!("{}/{path}", self.url)
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn read(&self, path: &str) -> Result<Bytes> {
        self.object(path)?.request("read", |store, path| async move { store.get(&path).await?.bytes().await })
    }

    fn open(&self, path: &str) -> Result<Box<dyn Blob>> {
        Ok(Box::new(self.object(path)?))
    }

    fn stream(&self, entry: &Entry) -> Result<Box<dyn Read + Send>> {
        let (object, size) = (self.object(&entry.path)?, entry.size);
        let (store, path, tag) = (object.store.clone(), object.path.clone(), entry.tag.clone());
        let parts = futures::stream::iter((0..size).step_by(PART_BYTES)).map(move |start| {
            let (store, path, tag) = (store.clone(), path.clone(), tag.clone());
            // A task of its own keeps a part downloading while the one before it is parsed.
            let download = tokio::spawn(async move {
                let range = start..size.min(start + PART_BYTES as u64);
                let part = store.get_opts(&path, GetOptions::new().with_range(Some(range))).await?;
                if part.meta.e_tag.as_ref().is_some_and(|now| now.trim_matches('"') != tag) {
                    return Err(object_store::Error::NotFound {
                        path: path.into(),
                        source: "it was replaced while being read".into(),
                    });
                }
                part.bytes().await
            });
            async move { download.await? }
        });
        Ok(Box::new(Download {
            object,
            parts: Some(parts.buffered(PARTS_IN_FLIGHT).fuse().boxed()),
            part: Bytes::new(),
        }))
    }

    fn find(&self, path: &str) -> Result<Option<Entry>> {
        match self.object(path)?.request("read", |store, path| async move { store.head(&path).await }) {
            Err(error) if error.kind() == ErrorKind::Missing => Ok(None),
            other => other.map(|meta| Some(entry(meta))),
        }
    }

    fn list(&self, folder: &str, after: &str) -> Result<Vec<Entry>> {
        let after = (!after.is_empty()).then(|| self.object(after)).transpose()?.map(|object| object.path);
        self.object(folder)?.request("list", move |store, folder| {
            let listing = match &after {
                Some(after) => store.list_with_offset(Some(&folder), after),
                None => store.list(Some(&folder)),
            };
            listing.map_ok(entry).try_collect()
        })
    }

    fn create(&self, path: &str) -> Result<Box<dyn Upload>> {
        // A commit is likely to follow, and then finds the answer waiting.
        if !self.honours_conditions.initialized() {
            network()?.spawn(self.probe());
        }
        Ok(Box::new(Multipart { object: self.object(path)?, has_begun: false, writer: None, buffer: Vec::new() }))
    }

    fn put_new(&self, path: &str, content: Bytes) -> Result<Option<String>> {
        self.check_conditions()?;
        self.object(path)?.request("write", move |store, path| create_only(store, path, content.clone()))
    }

    fn read_versioned(&self, path: &str) -> Result<Option<(Bytes, Version)>> {
        let read = self.object(path)?.request("read", |store, path| async move {
            let found = store.get(&path).await?;
            let version = Version { tag: found.meta.e_tag.clone(), generation: found.meta.version.clone() };
            Ok((found.bytes().await?, version))
        });
        match read {
            Err(error) if error.kind() == ErrorKind::Missing => Ok(None),
            other => other.map(Some),
        }
    }

    fn replace(&self, path: &str, old: Option<&Version>, content: Bytes) -> Result<Option<Version>> {
        use object_store::Error::{AlreadyExists, NotFound, Precondition};
        let update = |old: &Version| UpdateVersion { e_tag: old.tag.clone(), version: old.generation.clone() };
        let mode = old.map(update).map_or(PutMode::Create, PutMode::Update);
        self.object(path)?.request("write", move |store, path| {
            let (content, mode) = (content.clone(), mode.clone());
            async move {
                match store.put_opts(&path, content.into(), mode.clone().into()).await {
                    Err(AlreadyExists { .. } | Precondition { .. }) => Ok(None),
                    Err(NotFound { .. }) if mode != PutMode::Create => Ok(None),
                    other => other.map(|put| Some(Version { tag: put.e_tag, generation: put.version })),
                }
            }
        })
    }

    fn duplicate(&self, from: &str, to: &str) -> Result<()> {
        let to = self.object(to)?.path;
        self.object(from)?.request("copy", move |store, from| {
            let to = to.clone();
            async move { store.copy(&from, &to).await }
        })
    }

    fn delete(&self, paths: &[String]) -> Result<()> {
        let paths = paths.iter().map(|path| Ok(self.object(path)?.path)).collect::<Result<Vec<_>>>()?;
        self.object("")?.request("delete from", move |store, _| {
            let answers = store.delete_stream(futures::stream::iter(paths.clone()).map(Ok).boxed());
            let is_gone = |answer: &_| matches!(answer, Err(object_store::Error::NotFound { .. }));
            answers.filter(move |answer| ready(!is_gone(answer))).try_for_each(|_| ready(Ok(())))
        })
    }
}

struct Object {
    store: Arc<dyn ObjectStore>,
    patience: Arc<Patience>,
    path: Path,
    place: String,
}

impl Object {
    /// Sends a request, and again while its connection breaks.
    fn request<T, F>(&self, action: &str, send: impl Fn(Arc<dyn ObjectStore>, Path) -> F + Send + 'static) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let (store, patience, path) = (self.store.clone(), self.patience.clone(), self.path.clone());
        self.answer(action, async move { patience.resending(move || send(store.clone(), path.clone())).await })
    }

    fn answer<T: Send + 'static>(
        &self,
        action: &str,
        request: impl Future<Output = object_store::Result<T>> + Send + 'static,
    ) -> Result<T> {
        wait(request)?.map_err(|error| {
            let missing = matches!(error, object_store::Error::NotFound { .. });
            let kind = if missing { ErrorKind::Missing } else { ErrorKind::Storage };
            Error::new(kind, format!("cannot {action} {}: {}", self.place, without_queries(&error.to_string())))
                .hint("check the bucket, the endpoint and the credentials, then run again")
        })
    }
}

/// A request's URL is quoted in errors, and its query can hold a signature that grants access.
pub fn without_queries(message: &str) -> String {
    let cut = |word| if str::contains(word, "://") { word.split('?').next().unwrap_or(word) } else { word };
    message.split(' ').map(cut).collect::<Vec<_>>().join(" ")
}

impl Blob for Object {
    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        // HTTP has no empty range.
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        self.request("read", move |store, path| {
            let range = range.clone();
            async move { store.get_range(&path, range).await }
        })
    }

    fn read_many(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let mut sorted: Vec<_> = ranges.iter().filter(|range| !range.is_empty()).cloned().collect();
        sorted.sort_by_key(|range| range.start);
        let mut spans: Vec<Range<u64>> = Vec::new();
        for range in sorted {
            match spans.last_mut() {
                Some(span) if range.start <= span.end + GAP_BYTES_MAX => span.end = span.end.max(range.end),
                _ => spans.push(range),
            }
        }
        let wanted = spans.clone();
        let fetched: Vec<Bytes> = self.request("read", move |store, path| {
            let spans = futures::stream::iter(wanted.clone());
            async move { spans.map(|span| store.get_range(&path, span)).buffered(RANGES_IN_FLIGHT).try_collect().await }
        })?;
        let cut = |range: &Range<u64>| {
            if range.is_empty() {
                return Ok(Bytes::new());
            }
            let index = spans.partition_point(|span| span.start <= range.start) - 1;
            let (start, end) = ((range.start - spans[index].start) as usize, (range.end - spans[index].start) as usize);
            let whole = (end <= fetched[index].len()).then(|| fetched[index].slice(start..end));
            whole.ok_or_else(|| Error::storage(format!("{} is shorter than it was", self.place)))
        };
        ranges.iter().map(cut).collect()
    }
}

struct Download {
    object: Object,
    parts: Option<BoxStream<'static, object_store::Result<Bytes>>>,
    part: Bytes,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.part.is_empty()
            && let Some(mut parts) = self.parts.take()
        {
            let next = self.object.answer("read", async move { Ok((parts.try_next().await?, parts)) });
            let (part, parts) = next.map_err(io::Error::other)?;
            (self.part, self.parts) = (part.unwrap_or_default(), Some(parts));
        }
        (&mut self.part).reader().read(buffer)
    }
}

struct Multipart {
    object: Object,
    has_begun: bool,
    writer: Option<BufWriter>,
    buffer: Vec<u8>,
}

impl Multipart {
    fn send(&mut self, last: bool) -> Result<()> {
        let (object, bytes) = (&self.object, Bytes::from(std::mem::take(&mut self.buffer)));
        let mut writer = match std::mem::replace(&mut self.has_begun, true) {
            true => self.writer.take().ok_or_else(|| Error::storage(format!("{} was abandoned", object.place)))?,
            false if last => {
                return object.request("write", move |store, path| {
                    let content = bytes.clone();
                    async move { store.put(&path, content.into()).await.map(drop) }
                });
            }
            false => BufWriter::with_capacity(object.store.clone(), object.path.clone(), PART_BYTES)
                .with_max_concurrency(PARTS_IN_FLIGHT),
        };
        self.writer = object.answer("write", async move {
            writer.put(bytes).await?;
            if !last {
                return Ok(Some(writer));
            }
            let finished = tokio::io::AsyncWriteExt::shutdown(&mut writer).await;
            finished
                .map(|()| None)
                .map_err(|error| object_store::Error::Generic { store: "upload", source: error.into() })
        })?;
        Ok(())
    }
}

impl Write for Multipart {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= PART_BYTES {
            self.send(false).map_err(io::Error::other)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for Multipart {
    fn finish(&mut self) -> Result<()> {
        self.send(true)
    }
}

impl Drop for Multipart {
    fn drop(&mut self) {
        if let Some(mut writer) = self.writer.take() {
            // Parts of an upload that is never completed are billed until they are aborted.
            let _ = wait(async move { writer.abort().await });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_come_back_in_their_order_and_may_be_empty() {
        let store = Remote::new(Arc::new(object_store::memory::InMemory::new()), "memory://");
        store.put("file", b"abcdef").unwrap();
        let file = store.open("file").unwrap();
        assert_eq!(file.read_many(&[4..6, 0..0, 1..5]).unwrap(), ["ef", "", "bcde"]);
        assert_eq!(file.read(6..6).unwrap(), "");
    }

    #[test]
    fn a_signature_in_a_url_is_left_out_of_errors() {
        assert_eq!(without_queries("PUT https://host/a?sig=hush failed?"), "PUT https://host/a failed?");
    }
}
