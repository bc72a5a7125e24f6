//! The [`Engine`], and its requests that need no local file.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ckptsync_core::{Key, Location, ObjectInfo, Payload, Result, Storage};
use futures::{StreamExt, TryStreamExt};

use crate::Meter;
use crate::concurrency::ConcurrencyLimiter;
use crate::context::{ProgressClock, TransferContext};

/// A transfer of no more than this takes no lane.
const SMALL: u64 = 1 << 20;
/// The rate below which we give up on a backend that does not show its progress.
const SLOWEST_UNSEEN_UPLOAD: u64 = 64 << 10;
/// S3's bulk delete takes this many keys.
const DELETE_BATCH: usize = 1000;

/// Moves files to and from one `Storage`: in parts, in parallel, under one memory budget, hashed in
/// passing, and with every request timed out and retried as its [`TransferContext`] says. Clones share all.
#[derive(Clone, Debug)]
pub struct Engine {
    pub(super) storage: Arc<dyn Storage>,
    pub(super) location: Arc<Location>,
    pub(super) context: TransferContext,
    /// For the large transfers of all files, which take a lane and then memory.
    pub(super) parts: ConcurrencyLimiter,
    /// For those that have their memory already. In one window, each kind could wait for the other.
    in_memory: ConcurrencyLimiter,
    pub(super) meter: Meter,
}

impl Engine {
    /// An engine for `storage`, which was opened at `location`.
    pub fn new(storage: Arc<dyn Storage>, location: Location, context: TransferContext) -> Self {
        Self {
            storage,
            location: Arc::new(location),
            context,
            parts: ConcurrencyLimiter::for_parts(),
            in_memory: ConcurrencyLimiter::for_parts(),
            meter: Meter::default(),
        }
    }

    /// A clone that counts the files that it moves on `meter`.
    pub(crate) fn metered(&self, meter: &Meter) -> Self {
        Self {
            meter: meter.clone(),
            ..self.clone()
        }
    }

    /// Where the storage was opened.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// The objects below `folder`, in any order: all of them, or the first `limit`.
    pub async fn list(&self, folder: &Key, limit: Option<usize>) -> Result<Vec<ObjectInfo>> {
        let listing = |progress: ProgressClock| {
            let objects = self.storage.list(folder).take(limit.unwrap_or(usize::MAX));
            objects
                .inspect(move |_| progress.record(0, Duration::ZERO))
                .try_collect()
        };
        let action = self.action("list", folder);
        self.context
            .slow_request(action, Duration::ZERO, listing)
            .await
    }

    /// Describes an object.
    pub async fn stat(&self, key: &Key) -> Result<ObjectInfo> {
        let action = self.action("look at", key);
        self.context
            .request(action, || self.storage.stat(key))
            .await
    }

    /// Writes an object from memory, in one request.
    pub async fn put(&self, key: &Key, bytes: &Bytes) -> Result<()> {
        let sent = self.send(key, bytes, |body| self.storage.put(key, body));
        with_permit(&self.in_memory, bytes.len() as u64, sent).await
    }

    /// Deletes objects. Missing ones are no error.
    pub async fn delete(&self, keys: &[Key]) -> Result<()> {
        for batch in keys.chunks(DELETE_BATCH) {
            // The backend may need a request for each.
            let allowance = Duration::from_millis(100) * (batch.len() as u32 - 1);
            let request = |_| match batch {
                [key] => self.storage.delete(key),
                _ => self.storage.delete_many(batch),
            };
            let action = self.action("delete", &batch[0]);
            self.context
                .slow_request(action, allowance, request)
                .await?;
        }
        Ok(())
    }

    /// Frees the parts of an unfinished upload.
    pub async fn abort(&self, key: &Key, upload: &str) -> Result<()> {
        let action = self.action("abort the upload of", key);
        let request = || self.storage.abort_multipart(key, upload);
        self.context.request(action, request).await
    }

    /// Gives idle buffers back to the system. Call it after a batch of uploads.
    pub fn release_buffers(&self) {
        self.context.buffers().release_idle();
    }

    /// Makes a request that carries `bytes`, throttled, and timed by their progress.
    pub(super) async fn send<T, Request>(
        &self,
        key: &Key,
        bytes: &Bytes,
        request: impl Fn(Payload) -> Request,
    ) -> Result<T>
    where
        Request: Future<Output = Result<T>>,
    {
        let length = bytes.len() as u64;
        let sent_so_far = self.meter.for_retried_request();
        let attempt = |progress: ProgressClock| {
            let (context, observed) = (self.context.clone(), progress.clone());
            let sent_so_far = sent_so_far.clone();
            let sent = request(Payload::observed(bytes.clone(), move |chunk| {
                let delay = context.throttle().book(chunk);
                observed.record(chunk, delay);
                sent_so_far(observed.bytes().min(length));
                delay
            }));
            async move { Ok((sent.await?, progress.bytes())) }
        };
        let allowance = Duration::from_secs(length / SLOWEST_UNSEEN_UPLOAD);
        let action = self.action("write", key);
        let (answer, seen) = self
            .context
            .slow_request(action, allowance, attempt)
            .await?;
        self.context
            .throttle()
            .pay(length.saturating_sub(seen))
            .await;
        sent_so_far(length);
        Ok(answer)
    }

    pub(super) fn action(&self, verb: &str, key: &Key) -> String {
        format!("{verb} {}", self.location.join(key))
    }
}

/// Runs a transfer of `length` bytes. A large one waits for a lane of `window`.
pub(super) async fn with_permit<T>(
    limiter: &ConcurrencyLimiter,
    length: u64,
    transfer: impl Future<Output = Result<T>>,
) -> Result<T> {
    if length <= SMALL {
        return transfer.await;
    }
    let permit = limiter.acquire().await;
    let value = transfer.await?;
    permit.finish(length);
    Ok(value)
}
