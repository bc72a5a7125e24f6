//! The [`Engine`], and its requests that need no local file.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ckptsync_core::{Key, Location, ObjectInfo, Payload, Result, Storage};
use futures::{StreamExt, TryStreamExt};

use crate::Meter;
use crate::concurrency::ConcurrencyLimiter;
use crate::context::{ProgressClock, TransferContext};

/// Transfers of up to this size do not count against the concurrency limit.
pub(super) const SMALL: u64 = 1 << 20;
/// An upload to a backend that does not report progress is given up if it is slower than this many
/// bytes a second.
const SLOWEST_UNOBSERVED_UPLOAD: u64 = 64 << 10;

/// Moves files to and from one `Storage`, in parallel parts and under one memory budget, and hashes
/// them on the way. Every request is timed out and retried as its [`TransferContext`] says. Clones
/// share all state.
#[derive(Clone, Debug)]
pub struct Engine {
    pub(super) storage: Arc<dyn Storage>,
    pub(super) location: Arc<Location>,
    pub(super) context: TransferContext,
    /// Limits the large transfers of all files. These take a permit first, and then memory.
    pub(super) parts: ConcurrencyLimiter,
    /// Takes the place of `parts` for downloads of very large files from a distant server.
    pub(super) long_ranges: ConcurrencyLimiter,
    /// Limits the transfers that hold their memory before they take a permit. With one limiter for
    /// both kinds, each could wait for the other for ever.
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
            long_ranges: ConcurrencyLimiter::for_long_ranges(),
            in_memory: ConcurrencyLimiter::for_parts(),
            meter: Meter::default(),
        }
    }

    /// A clone that reports the bytes that it moves to `meter`.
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

    /// The folders directly below `folder`, in any order.
    pub async fn list_folders(&self, folder: &Key) -> Result<Vec<Key>> {
        let request = || self.storage.list_folders(folder);
        self.context
            .request(self.action("list", folder), request)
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

    /// Makes a request whose body is `bytes`. It is throttled, and timed out when the body stops
    /// moving.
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
                let delay = context.throttle().reserve(chunk);
                observed.record(chunk, delay);
                sent_so_far(observed.bytes().min(length));
                delay
            }));
            async move { Ok((sent.await?, progress.bytes())) }
        };
        let allowance = Duration::from_secs(length / SLOWEST_UNOBSERVED_UPLOAD);
        let action = self.action("write", key);
        let (answer, seen) = self
            .context
            .slow_request(action, allowance, attempt)
            .await?;
        self.context
            .throttle()
            .wait_for(length.saturating_sub(seen))
            .await;
        sent_so_far(length);
        Ok(answer)
    }

    pub(super) fn action(&self, verb: &str, key: &Key) -> String {
        format!("{verb} {}", self.location.join(key))
    }
}

/// Runs a transfer of `length` bytes. A large one first waits for a permit from `limiter`.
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
