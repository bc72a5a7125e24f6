//! A backend in memory, of either kind, that counts its work and fails the requests that a test names.

use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::future::pending;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use ckptsync_core::{
    Backend, ByteStream, Capabilities, Error, ErrorKind, Key, Location, MultipartLimits,
    ObjectInfo, ObjectStream, Payload, Result, Storage, SyncCapabilities, SyncClient, SyncOptions,
    UploadPart,
};
use ckptsync_store::{Layout, Store};
use ckptsync_sync::TransferContext;
use ckptsync_tree::{create_parents, walk};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::time::timeout;

/// Larger files are sent in parts.
pub const PART: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Plain,
    Packed,
    Folders,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Plain, Self::Packed, Self::Folders];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    Read,
    Write,
    /// An abort counts as one.
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Fails,
    IsRefused,
    Hangs,
    Panics,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub requests: usize,
    pub deletes: usize,
    /// The objects that listings named, or that folder fetches copied.
    pub objects: usize,
}

type Rule = dyn Fn(Request, &str) -> Option<Fault> + Send + Sync;

#[derive(Default)]
pub struct MemoryBackend {
    objects: Mutex<BTreeMap<Key, Bytes>>,
    pub uploads: Mutex<BTreeMap<String, BTreeMap<usize, Bytes>>>,
    /// The next read of a key that contains this text returns only its first byte.
    pub truncate_once: Mutex<Option<&'static str>>,
    rule: Mutex<Option<Arc<Rule>>>,
    cost: Mutex<Cost>,
}

impl fmt::Debug for MemoryBackend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("MemoryBackend")
    }
}

impl MemoryBackend {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// Another backend with the same objects.
    pub fn copy(&self) -> Arc<Self> {
        Arc::new(Self {
            objects: Mutex::new(self.objects.lock().clone()),
            ..Self::default()
        })
    }

    /// A new handle, as a new process would have.
    pub fn store(self: &Arc<Self>, kind: Kind) -> Store {
        self.store_in(kind, TransferContext::default())
    }

    pub fn store_in(self: &Arc<Self>, kind: Kind, context: TransferContext) -> Store {
        let (backend, layout) = match kind {
            Kind::Plain => (Backend::Storage(self.clone()), Layout::Plain),
            Kind::Packed => (Backend::Storage(self.clone()), Layout::Packed),
            Kind::Folders => (Backend::SyncClient(self.clone()), Layout::Plain),
        };
        let store = Store::new(Location::parse("memory://store").unwrap(), backend, context);
        store.with_layout(layout).unwrap()
    }

    pub fn set_rule(&self, rule: impl Fn(Request, &str) -> Option<Fault> + Send + Sync + 'static) {
        *self.rule.lock() = Some(Arc::new(rule));
    }

    /// Gives `fault` to each `request` for a key that contains `text`.
    pub fn break_requests(&self, request: Request, text: impl ToString, fault: Fault) {
        let text = text.to_string();
        self.set_rule(move |made, key| (made == request && key.contains(&text)).then_some(fault));
    }

    pub fn repair(&self) {
        *self.rule.lock() = None;
    }

    /// The cost since the last call.
    pub fn take_cost(&self) -> Cost {
        std::mem::take(&mut self.cost.lock())
    }

    /// The keys that contain `text`, without sentinels.
    pub fn keys(&self, text: impl ToString) -> Vec<String> {
        let mut keys = self.all_keys();
        keys.retain(|key| key.contains(&text.to_string()) && !key.ends_with("sentinel.txt"));
        keys
    }

    pub fn all_keys(&self) -> Vec<String> {
        self.objects.lock().keys().map(Key::to_string).collect()
    }

    pub fn set(&self, key: &str, bytes: impl Into<Bytes>) {
        let key = Key::new(key).unwrap();
        self.objects.lock().insert(key, bytes.into());
    }

    pub async fn steps(self: &Arc<Self>) -> Vec<u64> {
        let listed = self.store(Kind::Plain).catalog().await.unwrap().checkpoints;
        listed.iter().filter_map(|it| it.step).collect()
    }

    async fn request(&self, request: Request, key: &Key) -> Result<()> {
        self.cost.lock().requests += 1;
        self.cost.lock().deletes += usize::from(request == Request::Delete);
        let rule = self.rule.lock().clone();
        let error = |kind| Err(Error::new(kind, format!("{request:?} of {key} failed")));
        match rule.and_then(|rule| rule(request, key.as_str())) {
            None => Ok(()),
            Some(Fault::Fails) => error(ErrorKind::Unavailable),
            Some(Fault::IsRefused) => error(ErrorKind::Denied),
            Some(Fault::Hangs) => pending().await,
            Some(Fault::Panics) => panic!("the backend panics, as the test asked"),
        }
    }

    /// A `SyncClient` keeps the time-out itself.
    async fn call(&self, request: Request, key: &Key, options: &SyncOptions) -> Result<()> {
        let answer = timeout(options.timeout, self.request(request, key)).await;
        answer.unwrap_or_else(|_| Err(Error::new(ErrorKind::Unavailable, "timed out")))
    }

    fn get(&self, key: &Key) -> Result<Bytes> {
        let bytes = self.objects.lock().get(key).cloned();
        bytes.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("{key} is missing")))
    }

    fn below(&self, folder: &Key) -> Vec<(Key, Bytes)> {
        let (objects, start) = (self.objects.lock(), folder.as_str());
        let near = objects.range(folder.clone()..);
        let near = near.take_while(|(key, _)| key.as_str().starts_with(start));
        let below = near.filter(|(key, _)| key.strip_prefix(folder).is_some());
        let below: Vec<_> = below
            .map(|(key, bytes)| (key.clone(), bytes.clone()))
            .collect();
        self.cost.lock().objects += below.len();
        below
    }

    /// Like `cp -r` and `rm -r`, which fail for an absent folder as they do for a lost connection.
    fn existing(&self, folder: &Key) -> Result<Vec<(Key, Bytes)>> {
        let objects = Some(self.below(folder)).filter(|objects| !objects.is_empty());
        objects.ok_or_else(|| Error::new(ErrorKind::Unavailable, "exit status 1"))
    }
}

#[async_trait]
impl Storage for MemoryBackend {
    fn capabilities(&self) -> Capabilities {
        let limits = MultipartLimits::default().with_part_size(PART as u64, PART as u64);
        Capabilities::default().with_multipart(limits)
    }

    async fn put(&self, key: &Key, body: Payload) -> Result<()> {
        self.request(Request::Write, key).await?;
        self.set(key.as_str(), body.bytes().to_vec());
        Ok(())
    }

    async fn read(&self, key: &Key, range: Range<u64>) -> Result<ByteStream> {
        self.request(Request::Read, key).await?;
        let mut bytes = self.get(key)?;
        let is_meant = |text: &mut &str| key.as_str().contains(*text);
        if self.truncate_once.lock().take_if(is_meant).is_some() {
            bytes.truncate(1);
        }
        let clip = |offset: u64| bytes.len().min(offset as usize);
        Ok(stream::iter([Ok(bytes.slice(clip(range.start)..clip(range.end)))]).boxed())
    }

    async fn stat(&self, key: &Key) -> Result<ObjectInfo> {
        self.request(Request::Read, key).await?;
        Ok(ObjectInfo::new(
            key.clone(),
            self.get(key)?.len() as u64,
            None,
        ))
    }

    fn list(&self, folder: &Key) -> ObjectStream<'_> {
        let folder = folder.clone();
        let listing = async move {
            self.request(Request::Read, &folder).await?;
            let info =
                |(key, bytes): (Key, Bytes)| Ok(ObjectInfo::new(key, bytes.len() as u64, None));
            Ok::<_, Error>(stream::iter(self.below(&folder).into_iter().map(info)))
        };
        stream::once(listing).try_flatten().boxed()
    }

    async fn delete(&self, key: &Key) -> Result<()> {
        self.request(Request::Delete, key).await?;
        self.objects.lock().remove(key);
        Ok(())
    }

    async fn start_multipart(&self, key: &Key) -> Result<String> {
        self.uploads.lock().insert(key.to_string(), BTreeMap::new());
        Ok(key.to_string())
    }

    async fn put_part(
        &self,
        key: &Key,
        upload: &str,
        part: UploadPart,
        body: Payload,
    ) -> Result<String> {
        self.request(Request::Write, key).await?;
        let mut uploads = self.uploads.lock();
        let parts = uploads.get_mut(upload).unwrap();
        parts.insert(part.index, body.bytes().to_vec().into());
        Ok(String::new())
    }

    async fn complete_multipart(&self, key: &Key, upload: &str, _: &[String]) -> Result<()> {
        let parts = self.uploads.lock().remove(upload).unwrap();
        self.set(
            key.as_str(),
            parts.into_values().flatten().collect::<Bytes>(),
        );
        Ok(())
    }

    async fn abort_multipart(&self, key: &Key, upload: &str) -> Result<()> {
        self.request(Request::Delete, key).await?;
        self.uploads.lock().remove(upload);
        Ok(())
    }
}

#[async_trait]
impl SyncClient for MemoryBackend {
    fn capabilities(&self) -> SyncCapabilities {
        SyncCapabilities::default().with_delete()
    }

    async fn sync_up(&self, local: &Path, remote: &Key, options: &SyncOptions) -> Result<()> {
        self.call(Request::Write, remote, options).await?;
        let entries = walk(local, &Key::root(), |_| false).complete()?;
        for file in entries.iter().filter(|entry| entry.is_file()) {
            let bytes = fs::read(local.join(&file.path)).unwrap();
            self.set(remote.join(&file.path).as_str(), bytes);
        }
        Ok(())
    }

    async fn sync_down(&self, remote: &Key, local: &Path, options: &SyncOptions) -> Result<()> {
        self.call(Request::Read, remote, options).await?;
        for (key, bytes) in self.existing(remote)? {
            let path = key.strip_prefix(remote).unwrap();
            create_parents(local, &path)?;
            fs::write(local.join(path), bytes).unwrap();
        }
        Ok(())
    }

    async fn delete(&self, remote: &Key, options: &SyncOptions) -> Result<()> {
        self.call(Request::Delete, remote, options).await?;
        for (key, _) in self.existing(remote)? {
            self.objects.lock().remove(&key);
        }
        Ok(())
    }
}
