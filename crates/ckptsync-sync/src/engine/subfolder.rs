//! One folder of a `Storage` as a backend of its own, which shares the connections of the whole.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use ckptsync_core::{Backend, ByteStream, Key, ObjectInfo, ObjectStream, Payload, Result, Storage};
use futures::{StreamExt, TryStreamExt};

use super::requests::Engine;

impl Engine {
    /// A backend for `folder`. It has none of the optional methods.
    pub fn subfolder(&self, folder: &Key) -> Backend {
        Backend::Storage(Arc::new(Subfolder {
            storage: self.storage.clone(),
            folder: folder.clone(),
        }))
    }
}

#[derive(Debug)]
struct Subfolder {
    storage: Arc<dyn Storage>,
    folder: Key,
}

impl Subfolder {
    fn relative(&self, mut object: ObjectInfo) -> ObjectInfo {
        object.key = object.key.strip_prefix(&self.folder).unwrap_or(object.key);
        object
    }
}

#[async_trait]
impl Storage for Subfolder {
    async fn put(&self, key: &Key, body: Payload) -> Result<()> {
        self.storage.put(&self.folder.join(key), body).await
    }

    async fn read(&self, key: &Key, range: Range<u64>) -> Result<ByteStream> {
        self.storage.read(&self.folder.join(key), range).await
    }

    async fn stat(&self, key: &Key) -> Result<ObjectInfo> {
        Ok(self.relative(self.storage.stat(&self.folder.join(key)).await?))
    }

    fn list(&self, folder: &Key) -> ObjectStream<'_> {
        let objects = self.storage.list(&self.folder.join(folder));
        objects.map_ok(|object| self.relative(object)).boxed()
    }

    async fn delete(&self, key: &Key) -> Result<()> {
        self.storage.delete(&self.folder.join(key)).await
    }
}
