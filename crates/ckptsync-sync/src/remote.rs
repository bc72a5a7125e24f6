//! What a checkpoint store needs of a backend, whichever trait that implements.

mod fetches;
mod folders;
mod objects;
mod stage;

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use ckptsync_core::{Backend, Error, Key, Location, ObjectInfo, Result};

use crate::{Digest, Engine, Hash, Meter, Source, TransferContext, UploadLog, damaged};

/// The [`Remote`] for a backend that was opened at `location`.
pub fn remote(backend: Backend, location: Location, link: TransferContext) -> Arc<dyn Remote> {
    match backend {
        Backend::Storage(storage) => Arc::new(objects::Objects::new(storage, location, link)),
        Backend::SyncClient(client) => Arc::new(folders::Folders::new(client, location, link)),
    }
}

/// A file to send.
#[derive(Clone, Debug)]
pub struct Outgoing {
    /// Where it goes, relative to the remote folder.
    pub path: Key,
    /// Where it comes from.
    pub source: Source,
}

/// A file to fetch and check.
#[derive(Clone, Debug)]
pub struct Incoming {
    /// Where it is, relative to the remote folder.
    pub path: Key,
    /// The size that it must have.
    pub size: u64,
    /// The hash that it must have.
    pub hash: Hash,
    /// The file to create, in a folder that exists. `None` only checks it.
    pub target: Option<PathBuf>,
    /// Whether an interrupted fetch has left a part of it at `target`. Only a `Storage` can go on
    /// from there.
    pub is_begun: bool,
}

/// Sends, fetches and deletes folders, with retries.
///
/// A *record* is a small file alone in a folder of its own, because a `SyncClient` can delete
/// nothing less than a folder. `scratch` is a local folder for staging, best on the file system of
/// the files concerned.
#[async_trait]
pub trait Remote: Debug + Send + Sync {
    /// Where the backend was opened.
    fn location(&self) -> &Location;

    /// The time-outs, retries and memory that this uses.
    fn context(&self) -> &TransferContext;

    /// The same backend under another context. The two share nothing that either has fetched.
    fn with_context(&self, context: TransferContext) -> Arc<dyn Remote>;

    /// Whether the backend has a way to delete.
    fn can_remove(&self) -> bool;

    /// Whether this is a `SyncClient`. Only then is `scratch` used.
    fn moves_only_folders(&self) -> bool;

    /// The engine of a `Storage`, for what needs single objects and ranges of them.
    fn engine(&self) -> Option<&Engine> {
        None
    }

    /// At least `limit` objects, if there are so many. None where only a fetch of everything could tell.
    async fn sample(&self, limit: usize) -> Result<Vec<Key>>;

    /// The files below a top-level folder of records. An empty answer is certain.
    async fn list_records(&self, folder: &Key) -> Result<Vec<ObjectInfo>>;

    /// Reads a record of at most `limit` bytes, or fails with `ErrorKind::NotFound`.
    async fn read_record(&self, key: &Key, limit: u64) -> Result<Bytes>;

    /// Whether a record exists now, whatever an earlier listing showed.
    async fn has_record(&self, key: &Key) -> Result<bool>;

    /// Writes a record. If this fails, a `SyncClient` may have left a part of it.
    async fn write_record(&self, key: &Key, bytes: Bytes) -> Result<()>;

    /// Sends `files` into `folder`, and returns their hashes in order.
    async fn send(
        &self,
        folder: &Key,
        files: &[Outgoing],
        log: Arc<dyn UploadLog>,
        scratch: &Path,
        meter: &Meter,
    ) -> Result<Vec<Digest>>;

    /// Sends as many of `files` into `folder` as it can, and returns the path and the error of each
    /// that failed. The call itself fails only if the backend does.
    async fn send_each(
        &self,
        folder: &Key,
        files: &[Outgoing],
        log: Arc<dyn UploadLog>,
        scratch: &Path,
    ) -> Result<Vec<(Key, Error)>>;

    /// Fetches `files` from `folder`. One that is missing or wrong is `ErrorKind::Damaged`.
    async fn fetch(
        &self,
        folder: &Key,
        files: &[Incoming],
        scratch: &Path,
        meter: &Meter,
    ) -> Result<()>;

    /// Fetches the files of `folder` into the empty folder `into`, unchecked. Those that are not
    /// `wanted` may be left out.
    async fn fetch_unlisted(
        &self,
        folder: &Key,
        wanted: Arc<dyn for<'a> Fn(&'a Key) -> bool + Send + Sync>,
        into: &Path,
    ) -> Result<()>;

    /// Deletes `files` from `folder`. A `SyncClient` deletes the whole folder instead.
    async fn remove(&self, folder: &Key, files: &[Key]) -> Result<()>;

    /// Deletes something that nobody needs. This tells a backend that deletes nothing from one that
    /// refuses to delete certain objects.
    async fn test_delete(&self) -> Result<()>;

    /// Frees the parts of an upload that an [`UploadLog`] was told of.
    async fn abort(&self, key: &Key, upload: &str) -> Result<()>;
}

/// In a folder of its own, so that a template that mirrors cannot wipe the sentinel's neighbours.
const SENTINEL: &str = "ckptsync-sentinel/sentinel.txt";
/// The folder that [`Remote::test_delete`] deletes. It holds at most a sentinel.
const DELETE_TEST: &str = "ckptsync-delete-test";
const MISSING: &str = "is missing";
const DIFFERS: &str = "does not match its hash";
