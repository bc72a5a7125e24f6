//! A `Storage` in memory whose faults are chosen by the names of the keys.

use std::collections::{BTreeMap, VecDeque};
use std::future::pending;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use ckptsync_core::{
    ByteStream, Capabilities, Error, ErrorKind, Key, MultipartLimits, ObjectInfo, ObjectStream,
    Payload, Result, Storage, UploadPart,
};
use ckptsync_sync::{Engine, TransferContext};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::Instant;

pub fn key(name: &str) -> Key {
    Key::new(name).unwrap()
}

/// What happens to a read after its first half.
#[derive(Debug)]
pub enum ReadFault {
    Breaks,
    EndsSilently,
    /// It breaks, and the object is replaced with these bytes.
    Replaced(Bytes),
}

/// Deleting a key that contains `denied`, `busy` or `hangs` does what that says. Every part of a
/// multipart upload is denied, and aborting one hangs.
#[derive(Debug, Default)]
pub struct FakeStorage {
    pub objects: Mutex<BTreeMap<Key, Bytes>>,
    /// When each chunk of an upload arrived, and its length.
    pub chunks: Mutex<Vec<(Instant, usize)>>,
    /// Where each read started.
    pub reads: Mutex<Vec<u64>>,
    /// Each read takes one, if there is one.
    pub read_faults: Mutex<VecDeque<ReadFault>>,
}

impl FakeStorage {
    pub fn engine(self: &Arc<Self>, context: &TransferContext) -> Engine {
        Engine::new(
            self.clone(),
            "fake://store".parse().unwrap(),
            context.clone(),
        )
    }

    fn get(&self, key: &Key) -> Result<Bytes> {
        let object = self.objects.lock().get(key).cloned();
        object.ok_or_else(|| Error::new(ErrorKind::NotFound, "no such object"))
    }
}

#[async_trait]
impl Storage for FakeStorage {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default().with_multipart(MultipartLimits::default().with_part_size(1, 1024))
    }

    async fn put(&self, key: &Key, body: Payload) -> Result<()> {
        let mut chunks = body.chunks();
        while let Some(chunk) = chunks.next().await {
            self.chunks.lock().push((Instant::now(), chunk.len()));
        }
        self.objects
            .lock()
            .insert(key.clone(), body.bytes().clone());
        Ok(())
    }

    async fn read(&self, key: &Key, range: Range<u64>) -> Result<ByteStream> {
        self.reads.lock().push(range.start);
        let object = self.get(key)?;
        let within = |offset: u64| offset.min(object.len() as u64) as usize;
        let mut second_half = object.slice(within(range.start)..within(range.end));
        let first_half = second_half.split_to(second_half.len() / 2);
        let broken = Err(Error::new(ErrorKind::Unavailable, "connection reset"));
        let rest = match self.read_faults.lock().pop_front() {
            None => Some(Ok(second_half)),
            Some(ReadFault::EndsSilently) => None,
            Some(ReadFault::Breaks) => Some(broken),
            Some(ReadFault::Replaced(bytes)) => {
                self.objects.lock().insert(key.clone(), bytes);
                Some(broken)
            }
        };
        Ok(stream::iter([Ok(first_half)].into_iter().chain(rest)).boxed())
    }

    async fn stat(&self, key: &Key) -> Result<ObjectInfo> {
        Ok(ObjectInfo::new(
            key.clone(),
            self.get(key)?.len() as u64,
            None,
        ))
    }

    fn list(&self, _folder: &Key) -> ObjectStream<'_> {
        unreachable!("no test lists")
    }

    async fn delete(&self, key: &Key) -> Result<()> {
        let failure = |kind| Err(Error::new(kind, format!("cannot delete {key}")));
        match key.as_str() {
            name if name.contains("denied") => failure(ErrorKind::Denied),
            name if name.contains("busy") => failure(ErrorKind::Unavailable),
            name if name.contains("hangs") => pending().await,
            _ => {
                tokio::time::sleep(Duration::from_millis(1)).await;
                self.objects.lock().remove(key);
                Ok(())
            }
        }
    }

    async fn start_multipart(&self, _key: &Key) -> Result<String> {
        Ok("upload".to_owned())
    }

    async fn put_part(&self, _: &Key, _: &str, _: UploadPart, _: Payload) -> Result<String> {
        Err(Error::new(ErrorKind::Denied, "over quota"))
    }

    async fn abort_multipart(&self, _key: &Key, _upload: &str) -> Result<()> {
        pending().await
    }
}
