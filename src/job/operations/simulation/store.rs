//! A bucket in memory, and clients of it whose requests fail, lose their replies, stall or stop for good.

use std::collections::HashMap;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::DateTime;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

#[derive(Debug, Default)]
pub struct Bucket {
    objects: InMemory,
    /// The simulated time in microseconds, and what it was when each object was written.
    pub now: AtomicI64,
    written: Mutex<HashMap<Path, i64>>,
    /// Where puts lose their condition: everywhere in a careless store, and in the log alone for a planted bug.
    unconditional: Option<&'static str>,
    pub faults: AtomicUsize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The request fails and does nothing.
    Refused,
    /// The request takes effect, and the client sees an error.
    ReplyLost,
    /// The reply is lost and the client's library sends the request again, which may then meet itself.
    Resent,
}

pub const FAULTS: [Fault; 3] = [Fault::Refused, Fault::ReplyLost, Fault::Resent];

/// What goes wrong for one client.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plan {
    pub fault_rate: f64,
    pub stall_rate: f64,
    /// A fault for the write with this number.
    pub at_write: Option<(usize, Fault)>,
    /// After that fault the process is dead: no request gets through, not even its clean-up.
    pub dies: bool,
}

#[derive(Clone, Debug)]
pub struct Client {
    bucket: Arc<Bucket>,
    plan: Plan,
    random: Arc<Mutex<fastrand::Rng>>,
    pub writes: Arc<AtomicUsize>,
}

impl Bucket {
    pub fn new(now: i64, unconditional: Option<&'static str>) -> Self {
        Self { now: now.into(), unconditional, ..Self::default() }
    }

    fn stamp(&self, path: &Path) {
        self.written.lock().unwrap().insert(path.clone(), self.now.fetch_add(1000, Ordering::SeqCst));
    }

    fn dated(&self, meta: ObjectMeta) -> ObjectMeta {
        let written = self.written.lock().unwrap().get(&meta.location).copied();
        let micros = written.unwrap_or_else(|| self.now.load(Ordering::SeqCst));
        ObjectMeta { last_modified: DateTime::from_timestamp_micros(micros).unwrap(), ..meta }
    }
}

impl Client {
    pub fn new(bucket: &Arc<Bucket>, plan: Plan, seed: u64) -> Self {
        let random = Arc::new(Mutex::new(fastrand::Rng::with_seed(seed)));
        Self { bucket: bucket.clone(), plan, random, writes: Arc::default() }
    }

    async fn request<T, F: Future<Output = Result<T>>>(&self, is_write: bool, send: impl Fn() -> F) -> Result<T> {
        let writes = self.writes.fetch_add(usize::from(is_write), Ordering::SeqCst);
        let (stall_ms, random_fault) = {
            let mut random = self.random.lock().unwrap();
            let stall_ms = (random.f64() < self.plan.stall_rate).then(|| random.u64(1..40));
            (stall_ms, (random.f64() < self.plan.fault_rate).then(|| FAULTS[random.usize(..FAULTS.len())]))
        };
        if let Some(ms) = stall_ms {
            tokio::time::sleep(Duration::from_millis(ms)).await;
        }
        let fault = match self.plan.at_write {
            Some((at, _)) if self.plan.dies && writes > at => Some(Fault::Refused),
            Some((at, fault)) if is_write && writes == at => Some(fault),
            _ => random_fault,
        };
        let Some(fault) = fault else { return send().await };
        self.bucket.faults.fetch_add(1, Ordering::Relaxed);
        if fault != Fault::Refused {
            let _ = send().await;
        }
        match fault {
            Fault::Resent => send().await,
            _ => Err(Error::Generic { store: "simulation", source: format!("injected fault: {fault:?}").into() }),
        }
    }
}

impl std::fmt::Display for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("simulation")
    }
}

#[async_trait::async_trait]
impl ObjectStore for Client {
    async fn put_opts(&self, path: &Path, payload: PutPayload, mut options: PutOptions) -> Result<PutResult> {
        if self.bucket.unconditional.is_some_and(|place| path.as_ref().contains(place)) {
            options.mode = PutMode::Overwrite;
        }
        let put = || async {
            let put = self.bucket.objects.put_opts(path, payload.clone(), options.clone()).await;
            put.inspect(|_| self.bucket.stamp(path))
        };
        self.request(true, put).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.request(true, || self.bucket.objects.put_multipart_opts(path, options.clone())).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.request(false, || self.bucket.objects.get_opts(path, options.clone())).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let client = self.clone();
        let delete = move |path: Path| {
            let client = client.clone();
            async move { client.request(true, || client.bucket.objects.delete(&path)).await.map(|()| path.clone()) }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (client, prefix) = (self.clone(), prefix.cloned());
        let listing = async move {
            let list = || client.bucket.objects.list(prefix.as_ref()).map_ok(|meta| client.bucket.dated(meta));
            let listed: Vec<_> = client.request(false, || list().try_collect()).await?;
            Ok::<_, Error>(futures::stream::iter(listed).map(Ok))
        };
        futures::stream::once(listing).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.request(false, || self.bucket.objects.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        let copy =
            || async { self.bucket.objects.copy_opts(from, to, options.clone()).await.map(|()| self.bucket.stamp(to)) };
        self.request(true, copy).await
    }
}
