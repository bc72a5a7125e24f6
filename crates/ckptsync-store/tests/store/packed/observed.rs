//! A backend that counts the reads of packs, and can hold back or spoil requests for them.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use ckptsync_core::{ByteStream, Key, ObjectInfo, ObjectStream, Payload, Result, Storage};
use ckptsync_fs::FsStorage;
use ckptsync_store::Store;
use ckptsync_sync::TransferContext;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::{Notify, RwLock};

use crate::fixture::Fixture;

#[derive(Debug)]
pub struct Observed {
    inner: FsStorage,
    pub reads: AtomicUsize,
    pub bytes_read: AtomicUsize,
    pub flips_next_read: AtomicBool,
    pub cuts_next_manifest: AtomicBool,
    /// Written just before the next delete, as by another process.
    pub appears_at_next_delete: Mutex<Option<Key>>,
    /// While this is locked for writing, requests for packs and writes of indexes wait.
    pub gate: RwLock<()>,
    pub at_gate: Notify,
}

pub fn observed(fixture: &Fixture) -> (Store, Arc<Observed>) {
    let storage = Arc::new(Observed {
        inner: FsStorage::new(fixture.path("store")),
        reads: 0.into(),
        bytes_read: 0.into(),
        flips_next_read: false.into(),
        cuts_next_manifest: false.into(),
        appears_at_next_delete: Mutex::default(),
        gate: RwLock::default(),
        at_gate: Notify::new(),
    });
    let store = fixture.store_on(storage.clone(), TransferContext::default());
    (super::packed(store), storage)
}

impl Observed {
    async fn pass_gate(&self) {
        self.at_gate.notify_one();
        drop(self.gate.read().await);
    }
}

#[async_trait]
impl Storage for Observed {
    async fn put(&self, key: &Key, body: Payload) -> Result<()> {
        if key.as_str().starts_with("packs/") {
            self.pass_gate().await;
        }
        self.inner.put(key, body).await
    }

    async fn read(&self, key: &Key, range: Range<u64>) -> Result<ByteStream> {
        if key.name() == "manifest.json" && self.cuts_next_manifest.swap(false, Ordering::Relaxed) {
            return self.inner.read(key, 0..100).await;
        }
        if !key.as_str().ends_with(".pack") {
            return self.inner.read(key, range).await;
        }
        self.pass_gate().await;
        let chunks: Vec<_> = self.inner.read(key, range).await?.try_collect().await?;
        let mut bytes = chunks.concat();
        self.reads.fetch_add(1, Ordering::Relaxed);
        self.bytes_read.fetch_add(bytes.len(), Ordering::Relaxed);
        if self.flips_next_read.swap(false, Ordering::Relaxed) {
            bytes.iter_mut().step_by(500).for_each(|byte| *byte ^= 1);
        }
        Ok(futures::stream::iter([Ok(bytes.into())]).boxed())
    }

    async fn stat(&self, key: &Key) -> Result<ObjectInfo> {
        self.inner.stat(key).await
    }

    fn list(&self, folder: &Key) -> ObjectStream<'_> {
        self.inner.list(folder)
    }

    async fn delete(&self, key: &Key) -> Result<()> {
        let appearing = self.appears_at_next_delete.lock().unwrap().take();
        if let Some(other) = appearing {
            self.inner.put(&other, "".into()).await?;
        }
        self.inner.delete(key).await
    }
}
