//! Multipart uploads whose final request fails, either before or after it has taken effect.

use std::fs;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use ckptsync_core::{
    ByteStream, Capabilities, Error, ErrorKind, Key, Location, MultipartLimits, ObjectInfo,
    ObjectStream, Payload, Result, Storage, UploadPart,
};
use ckptsync_fs::FsStorage;
use ckptsync_sync::{Engine, Source, TransferContext};
use ckptsync_tree::Stamp;

#[derive(Debug)]
struct FlakyCompletion {
    inner: FsStorage,
    completes_before_it_fails: bool,
    starts: AtomicUsize,
    completions: AtomicUsize,
}

#[async_trait]
impl Storage for FlakyCompletion {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default().with_multipart(MultipartLimits::default().with_part_size(1, 1024))
    }

    async fn put(&self, key: &Key, body: Payload) -> Result<()> {
        self.inner.put(key, body).await
    }

    async fn read(&self, key: &Key, range: Range<u64>) -> Result<ByteStream> {
        self.inner.read(key, range).await
    }

    async fn stat(&self, key: &Key) -> Result<ObjectInfo> {
        self.inner.stat(key).await
    }

    fn list(&self, folder: &Key) -> ObjectStream<'_> {
        self.inner.list(folder)
    }

    async fn delete(&self, key: &Key) -> Result<()> {
        self.inner.delete(key).await
    }

    async fn start_multipart(&self, key: &Key) -> Result<String> {
        self.starts.fetch_add(1, Relaxed);
        self.inner.start_multipart(key).await
    }

    async fn put_part(
        &self,
        key: &Key,
        upload: &str,
        part: UploadPart,
        body: Payload,
    ) -> Result<String> {
        self.inner.put_part(key, upload, part, body).await
    }

    async fn complete_multipart(&self, key: &Key, upload: &str, parts: &[String]) -> Result<()> {
        let number = self.completions.fetch_add(1, Relaxed);
        if number > 1 || (number == 0 && self.completes_before_it_fails) {
            self.inner.complete_multipart(key, upload, parts).await?;
        }
        match number {
            0 => Err(Error::new(ErrorKind::Unavailable, "no answer")),
            1 => Err(Error::new(ErrorKind::NotFound, "no such upload")),
            _ => Ok(()),
        }
    }

    async fn abort_multipart(&self, key: &Key, upload: &str) -> Result<()> {
        self.inner.abort_multipart(key, upload).await
    }
}

/// Uploads a file of three parts over `old`, and returns how many times the upload was started.
async fn starts_needed(old: Option<Vec<u8>>, completes_before_it_fails: bool) -> usize {
    let folder = tempfile::tempdir().unwrap();
    let (path, root) = (folder.path().join("new"), folder.path().join("store"));
    let storage = Arc::new(FlakyCompletion {
        inner: FsStorage::new(&root),
        completes_before_it_fails,
        starts: 0.into(),
        completions: 0.into(),
    });
    let key = Key::new("last.pt").unwrap();
    if let Some(old) = old {
        storage.put(&key, old.into()).await.unwrap();
    }
    fs::write(&path, [2; 3000]).unwrap();
    let source = Source {
        stamp: Stamp::of(&path.metadata().unwrap()),
        path,
        may_change: false,
    };
    let location = Location::local(&root).unwrap();
    let engine = Engine::new(storage.clone(), location, TransferContext::default());
    engine.upload(&source, &key, None).await.unwrap();
    assert_eq!(fs::read(root.join("last.pt")).unwrap(), [2; 3000]);
    storage.starts.load(Relaxed)
}

#[tokio::test]
async fn an_upload_whose_final_response_was_lost_is_not_sent_again() {
    assert_eq!(starts_needed(None, true).await, 1);
    assert_eq!(starts_needed(Some(vec![1; 3000]), true).await, 1);
}

#[tokio::test]
async fn an_old_object_of_the_same_size_is_not_mistaken_for_a_completed_upload() {
    assert_eq!(starts_needed(None, false).await, 2);
    assert_eq!(starts_needed(Some(vec![1; 3000]), false).await, 2);
}
