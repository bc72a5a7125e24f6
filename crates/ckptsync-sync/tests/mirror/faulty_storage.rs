//! A `Storage` that counts its reads and writes, and injects the faults that a test sets.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use ckptsync_core::{
    ByteStream, Error, ErrorKind, Key, ObjectInfo, ObjectStream, Payload, Result, Storage,
};
use futures::{StreamExt, stream};

#[derive(Debug)]
pub struct FaultyStorage {
    pub inner: Arc<dyn Storage>,
    /// Reads and writes of file data.
    pub transfers: AtomicU64,
    pub hides_versions: AtomicBool,
    /// A listing gives this many objects, and then this error.
    pub listing_fault: Mutex<Option<(usize, ErrorKind)>>,
    pub denied: Mutex<Option<Key>>,
    /// Replaces an object just before it is next read.
    pub replacement: Mutex<Option<Payload>>,
}

impl FaultyStorage {
    pub fn new(inner: Arc<dyn Storage>) -> Self {
        Self {
            inner,
            transfers: 0.into(),
            hides_versions: false.into(),
            listing_fault: None.into(),
            denied: None.into(),
            replacement: None.into(),
        }
    }

    fn transfer(&self, key: &Key) -> Result<()> {
        self.transfers.fetch_add(1, Relaxed);
        match self.denied.lock().unwrap().as_ref() == Some(key) {
            true => Err(Error::new(ErrorKind::Denied, format!("cannot touch {key}"))),
            false => Ok(()),
        }
    }

    fn shown(&self, mut object: ObjectInfo) -> ObjectInfo {
        object
            .version
            .take_if(|_| self.hides_versions.load(Relaxed));
        object
    }
}

#[async_trait]
impl Storage for FaultyStorage {
    async fn put(&self, key: &Key, body: Payload) -> Result<()> {
        self.transfer(key)?;
        self.inner.put(key, body).await
    }

    async fn read(&self, key: &Key, range: Range<u64>) -> Result<ByteStream> {
        self.transfer(key)?;
        let replacement = self.replacement.lock().unwrap().take();
        if let Some(body) = replacement {
            self.inner.put(key, body).await?;
        }
        self.inner.read(key, range).await
    }

    async fn stat(&self, key: &Key) -> Result<ObjectInfo> {
        Ok(self.shown(self.inner.stat(key).await?))
    }

    fn list(&self, folder: &Key) -> ObjectStream<'_> {
        let objects = self
            .inner
            .list(folder)
            .map(|object| Ok(self.shown(object?)));
        match *self.listing_fault.lock().unwrap() {
            Some((count, kind)) => objects
                .take(count)
                .chain(stream::iter([Err(Error::new(kind, "the listing failed"))]))
                .boxed(),
            None => objects.boxed(),
        }
    }

    async fn delete(&self, key: &Key) -> Result<()> {
        self.inner.delete(key).await
    }
}
