//! A backend, `faulty://`, that keeps its objects in memory and fails on request.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use ckptsync::{
    Backend, BackendConfig, ByteStream, Error, ErrorKind, Key, Location, ObjectInfo, ObjectStream,
    Payload, Registry, Result, Storage, default_registry,
};
use serde::{Deserialize, Serialize};

/// The only key that a write fault applies to.
pub const BAD_FILE: &str = "file-7";
pub const PANIC_MESSAGE: &str = "a bug in the backend";

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Fault {
    /// The first listing panics. A mirror lists on its own task.
    ListPanicsOnce,
    /// The first write panics. A mirror writes each file on a separate task.
    WritePanicsOnce,
    WriteIsDenied,
    /// Every write fails with an error that is retried.
    WriteIsUnavailable,
}

/// The built-in backends, and `faulty://` with `fault`.
pub fn registry_with(fault: Fault) -> Registry {
    let mut registry = default_registry();
    registry.register("faulty", FaultyConfig { fault });
    registry
}

#[derive(Debug, Deserialize, Serialize)]
struct FaultyConfig {
    fault: Fault,
}

#[typetag::serde(name = "faulty")]
#[async_trait]
impl BackendConfig for FaultyConfig {
    fn description(&self) -> String {
        "memory that fails on request".to_owned()
    }

    /// `faulty://b` holds the same objects as `memory://b`.
    async fn open(&self, location: &Location) -> Result<Backend> {
        let in_memory = location.to_string().replacen("faulty", "memory", 1);
        let Backend::Storage(inner) = default_registry().open(&in_memory.parse()?).await? else {
            panic!("memory:// is a Storage");
        };
        Ok(Backend::Storage(Arc::new(FaultyStorage {
            inner,
            fault: self.fault,
            has_panicked: AtomicBool::new(false),
        })))
    }
}

#[derive(Debug)]
struct FaultyStorage {
    inner: Arc<dyn Storage>,
    fault: Fault,
    has_panicked: AtomicBool,
}

impl FaultyStorage {
    fn panic_once(&self) {
        if !self.has_panicked.swap(true, Ordering::Relaxed) {
            panic!("{PANIC_MESSAGE}");
        }
    }
}

#[async_trait]
impl Storage for FaultyStorage {
    async fn put(&self, key: &Key, body: Payload) -> Result<()> {
        let refuse = |kind| Err(Error::new(kind, format!("cannot write {key}")));
        if key.as_str() == BAD_FILE {
            match self.fault {
                Fault::WritePanicsOnce => self.panic_once(),
                Fault::WriteIsDenied => return refuse(ErrorKind::Denied),
                Fault::WriteIsUnavailable => return refuse(ErrorKind::Unavailable),
                Fault::ListPanicsOnce => {}
            }
        }
        self.inner.put(key, body).await
    }

    async fn read(&self, key: &Key, range: Range<u64>) -> Result<ByteStream> {
        self.inner.read(key, range).await
    }

    async fn stat(&self, key: &Key) -> Result<ObjectInfo> {
        self.inner.stat(key).await
    }

    fn list(&self, folder: &Key) -> ObjectStream<'_> {
        if self.fault == Fault::ListPanicsOnce {
            self.panic_once();
        }
        self.inner.list(folder)
    }

    async fn delete(&self, key: &Key) -> Result<()> {
        self.inner.delete(key).await
    }
}
