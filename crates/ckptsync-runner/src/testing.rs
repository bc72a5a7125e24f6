//! What the unit tests share: a store that fails on demand, and a trainer that only saves.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ckptsync_core::{
    Backend, ByteStream, Error, ErrorKind, Key, Location, ObjectInfo, ObjectStream, Payload,
    Result, Storage,
};
use ckptsync_fs::FsStorage;
use ckptsync_store::Store;
use ckptsync_sync::TransferContext;
use ckptsync_tree::remove_tree;
use ckptsync_watch::{Event, Rules, Stored, TrainerState, Watcher};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tempfile::{NamedTempFile, TempDir};
use tracing::Dispatch;
use tracing::subscriber::{DefaultGuard, set_default};

pub const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Put,
    Read,
    List,
    Delete,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Error(ErrorKind),
    Hang,
    Panic,
}

type Rule = dyn FnMut(Verb, &str) -> Option<Fault> + Send;

/// A folder store whose requests fail as a rule says.
pub struct FaultyStorage {
    inner: FsStorage,
    rule: Mutex<Box<Rule>>,
    faults: Mutex<usize>,
}

impl FaultyStorage {
    pub fn open(bucket: &Path) -> (Arc<Self>, Store, TransferContext) {
        let storage = Arc::new(Self {
            inner: FsStorage::new(bucket),
            rule: Mutex::new(Box::new(|_, _| None)),
            faults: Mutex::new(0),
        });
        let (location, transfers) = (
            Location::parse("faulty://bucket").unwrap(),
            TransferContext::default(),
        );
        let store = Store::new(
            location,
            Backend::Storage(storage.clone()),
            transfers.clone(),
        );
        (storage, store, transfers)
    }

    pub fn fail(&self, rule: impl FnMut(Verb, &str) -> Option<Fault> + Send + 'static) {
        *self.rule.lock() = Box::new(rule);
    }

    /// Serves that many requests, and then no more.
    pub fn fail_after(&self, mut requests: usize, fault: Fault) {
        self.fail(move |_, _| match requests.checked_sub(1) {
            Some(left) => {
                requests = left;
                None
            }
            None => Some(fault),
        });
    }

    pub fn recover(&self) {
        self.fail(|_, _| None);
    }

    /// How many requests have met a fault.
    pub fn faults(&self) -> usize {
        *self.faults.lock()
    }

    async fn admit(&self, verb: Verb, key: &Key) -> Result<&FsStorage> {
        let Some(fault) = (self.rule.lock())(verb, key.as_str()) else {
            return Ok(&self.inner);
        };
        *self.faults.lock() += 1;
        match fault {
            Fault::Error(kind) => Err(Error::new(kind, "the store says no")),
            Fault::Hang => std::future::pending().await,
            Fault::Panic => panic!("a planted bug"),
        }
    }
}

impl std::fmt::Debug for FaultyStorage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.inner.fmt(formatter)
    }
}

#[async_trait]
impl Storage for FaultyStorage {
    async fn put(&self, key: &Key, body: Payload) -> Result<()> {
        self.admit(Verb::Put, key).await?.put(key, body).await
    }

    async fn read(&self, key: &Key, range: Range<u64>) -> Result<ByteStream> {
        self.admit(Verb::Read, key).await?.read(key, range).await
    }

    async fn stat(&self, key: &Key) -> Result<ObjectInfo> {
        self.admit(Verb::Read, key).await?.stat(key).await
    }

    fn list(&self, folder: &Key) -> ObjectStream<'_> {
        let folder = folder.clone();
        let listing =
            async move { Result::<_>::Ok(self.admit(Verb::List, &folder).await?.list(&folder)) };
        stream::once(listing).try_flatten().boxed()
    }

    async fn delete(&self, key: &Key) -> Result<()> {
        self.admit(Verb::Delete, key).await?.delete(key).await
    }
}

/// Writes `checkpoint-STEP` in the order of the Hugging Face Trainer.
pub fn write_checkpoint(dir: &Path, step: u64) {
    let folder = dir.join(format!("checkpoint-{step}"));
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("model.safetensors"), format!("weights {step}")).unwrap();
    fs::write(folder.join("trainer_state.json"), "{}").unwrap();
}

pub fn delete_checkpoint(dir: &Path, step: u64) {
    remove_tree(&dir.join(format!("checkpoint-{step}"))).unwrap();
}

pub fn step_of(name: &Key) -> u64 {
    let digits = name.as_str().strip_prefix("checkpoint-").unwrap();
    digits.parse().unwrap()
}

/// A DIR under a real watcher, which gives the events that the queues take.
pub struct WatchedDir {
    watcher: Watcher,
    pub root: TempDir,
}

impl WatchedDir {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let (dir, holds) = (root.path().join("out"), root.path().join("holds"));
        fs::create_dir(&dir).unwrap();
        let now = std::time::Instant::now();
        let watcher = Watcher::new(&dir, &holds, Rules::default(), &Stored::default(), now);
        Self { watcher, root }
    }

    pub fn save(&mut self, step: u64) -> Vec<Event> {
        write_checkpoint(&self.root.path().join("out"), step);
        self.poll()
    }

    pub fn save_in(&mut self, folder: &str, step: u64) -> Vec<Event> {
        let folder = self.root.path().join("out").join(folder);
        fs::create_dir_all(&folder).unwrap();
        write_checkpoint(&folder, step);
        self.poll()
    }

    pub fn delete(&mut self, step: u64) -> Vec<Event> {
        delete_checkpoint(&self.root.path().join("out"), step);
        self.poll()
    }

    pub fn add_late_file(&mut self, step: u64) -> Vec<Event> {
        let path = self
            .root
            .path()
            .join(format!("out/checkpoint-{step}/results.json"));
        fs::write(path, "{}").unwrap();
        self.poll()
    }

    fn poll(&mut self) -> Vec<Event> {
        let events = self
            .watcher
            .poll_all(TrainerState::Succeeded, std::time::Instant::now());
        assert!(!events.is_empty(), "the watcher has not seen the change");
        events
    }
}

/// Captures what is logged on this thread, for as long as it lives.
pub struct Log {
    file: NamedTempFile,
    _default: DefaultGuard,
    /// With only one subscriber, tracing caches per call site whether an event is enabled, so a test
    /// on another thread could disable an event for this one.
    _second: Dispatch,
}

impl Log {
    pub fn capture() -> Self {
        let file = NamedTempFile::new().unwrap();
        let subscriber = tracing_subscriber::fmt().with_writer(file.reopen().unwrap());
        Self {
            _second: Dispatch::new(tracing_subscriber::registry()),
            _default: set_default(subscriber.finish()),
            file,
        }
    }

    pub fn text(&self) -> String {
        fs::read_to_string(&self.file).unwrap()
    }
}
