//! The suite for [`Storage`].

mod listing;
mod multipart;
mod naming;
mod objects;

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use ckptsync_core::{ErrorKind, Key, ObjectInfo, Payload, Result, Storage};
use futures::{FutureExt, TryStreamExt};
use tokio::sync::Notify;

use crate::case::{self, Failure, Reader, ensure, fails_with, same_bytes, same_items};

/// Checks a [`Storage`] against its contract.
pub struct StorageSuite {
    storage: Arc<dyn Storage>,
    reader: Option<Box<Reader>>,
    long_listing: usize,
}

impl StorageSuite {
    /// A suite for `storage`, which must be open at an empty location.
    pub fn new(storage: Arc<dyn Storage>) -> Self {
        Self {
            storage,
            reader: None,
            long_listing: 1010,
        }
    }

    /// Also checks names with `read`, which fetches a key by another way than the backend. Only
    /// that shows a backend that escapes names both when it writes and when it reads.
    #[must_use]
    pub fn with_independent_reader<F>(
        mut self,
        read: impl Fn(Key) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = io::Result<Vec<u8>>> + Send + 'static,
    {
        self.reader = Some(Box::new(move |key| read(key).boxed()));
        self
    }

    /// Sets how many objects the long listing has. It should exceed one page of the service. The
    /// default suits pages of 1000.
    #[must_use]
    pub fn with_long_listing(mut self, objects: usize) -> Self {
        self.long_listing = objects;
        self
    }

    /// Runs every case that applies, and panics with those that failed.
    pub async fn run(self) {
        case::assert_passed(&self.check().await);
    }

    /// Runs every case that applies, and returns those that failed.
    pub async fn check(self) -> Vec<Failure> {
        let declared = self.storage.capabilities();
        let groups = [
            (true, listing::CASES),
            (true, objects::CASES),
            (true, naming::CASES),
            (declared.multipart.is_some(), multipart::CASES),
        ];
        case::check(&self, &groups).await
    }

    async fn put(&self, key: &Key, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.storage.put(key, bytes.as_ref().to_vec().into()).await
    }

    async fn read(&self, key: &Key, range: Range<u64>) -> Result<Vec<u8>> {
        let pieces: Vec<Bytes> = self.storage.read(key, range).await?.try_collect().await?;
        Ok(pieces.concat())
    }

    async fn list(&self, folder: &Key) -> Result<Vec<ObjectInfo>> {
        self.storage.list(folder).try_collect().await
    }

    async fn expect_object(&self, key: &Key, expected: impl AsRef<[u8]>) -> Result<()> {
        let expected = expected.as_ref();
        same_bytes(key, &self.read(key, 0..u64::MAX).await?, expected)?;
        let info = self.storage.stat(key).await?;
        ensure!(
            info.key == *key && info.size == expected.len() as u64,
            "stat of {key}, which has {} bytes, gave {info:?}",
            expected.len()
        );
        Ok(())
    }

    async fn expect_missing(&self, key: &Key) -> Result<()> {
        let stat = self.storage.stat(key).await;
        fails_with(ErrorKind::NotFound, &format!("stat of {key}"), stat)?;
        let read = self.read(key, 0..10).await;
        fails_with(ErrorKind::NotFound, &format!("reading {key}"), read)
    }

    async fn expect_listing(&self, folder: &Key, expected: &[&Key]) -> Result<()> {
        let listed = self.list(folder).await?;
        let found = listed.iter().map(|info| &info.key).collect();
        same_items(
            format!("the listing of {folder}/"),
            found,
            expected.to_vec(),
        )
    }
}

/// A body that stops after its first chunks, and a future that ends when it has stopped. A backend
/// that takes the bytes whole is never stopped.
fn stalling(bytes: Bytes) -> (Payload, impl Future<Output = ()>) {
    let stalled = Arc::new(Notify::new());
    let (signal, taken, length) = (Arc::clone(&stalled), AtomicUsize::new(0), bytes.len());
    let body = Payload::observed(bytes, move |chunk| {
        if taken.fetch_add(chunk, Ordering::Relaxed) + chunk < length {
            return Duration::ZERO;
        }
        signal.notify_one();
        Duration::from_secs(3600)
    });
    let has_stalled = async move {
        stalled.notified().await;
        // The case holds without this. It lets the chunks before the stop reach a server.
        tokio::time::sleep(Duration::from_millis(100)).await;
    };
    (body, has_stalled)
}
