//! The storage under test, and the checks that many cases share.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use ckptsync_core::{Error, ErrorKind, Key, Location, ObjectInfo, Payload, Result, Storage};
use futures::TryStreamExt;
use tokio::sync::Notify;

use crate::case::{Reader, ensure, fails_with, same_bytes, same_items};

pub(super) struct Harness {
    pub(super) storage: Arc<dyn Storage>,
    pub(super) reader: Option<Box<Reader>>,
    pub(super) location: Option<Location>,
    pub(super) long_listing: usize,
}

impl Harness {
    pub(super) fn locate(&self, key: &Key) -> Result<Location> {
        let unknown = || Error::new(ErrorKind::Invalid, "the suite was given no location");
        Ok(self.location.as_ref().ok_or_else(unknown)?.join(key))
    }

    pub(super) async fn put(&self, key: &Key, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.storage.put(key, bytes.as_ref().to_vec().into()).await
    }

    pub(super) async fn read(&self, key: &Key, range: Range<u64>) -> Result<Vec<u8>> {
        let pieces: Vec<Bytes> = self.storage.read(key, range).await?.try_collect().await?;
        Ok(pieces.concat())
    }

    pub(super) async fn list(&self, folder: &Key) -> Result<Vec<ObjectInfo>> {
        self.storage.list(folder).try_collect().await
    }

    pub(super) async fn expect_object(&self, key: &Key, expected: impl AsRef<[u8]>) -> Result<()> {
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

    pub(super) async fn expect_missing(&self, key: &Key) -> Result<()> {
        let stat = self.storage.stat(key).await;
        fails_with(ErrorKind::NotFound, &format!("stat of {key}"), stat)?;
        let read = self.read(key, 0..10).await;
        fails_with(ErrorKind::NotFound, &format!("reading {key}"), read)
    }

    pub(super) async fn expect_listing(&self, folder: &Key, expected: &[&Key]) -> Result<()> {
        let listed = self.list(folder).await?;
        let found = listed.iter().map(|info| &info.key).collect();
        same_items(
            format!("the listing of {folder}/"),
            found,
            expected.to_vec(),
        )
    }
}

/// Returns a body that stalls before its last chunk, and a future that completes once it has
/// stalled. If the backend takes the bytes whole, the body never stalls.
pub(super) fn stalling_body(bytes: Bytes) -> (Payload, impl Future<Output = ()>) {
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
        // This gives the earlier chunks time to reach a server. A correct backend passes with or
        // without the pause.
        tokio::time::sleep(Duration::from_millis(100)).await;
    };
    (body, has_stalled)
}
