//! An object becomes a local file.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ckptsync_core::{Error, ErrorKind, Key, Result};
use futures::TryStreamExt;
use tokio::time::sleep;

use super::parts;
use super::requests::{Engine, with_permit};
use super::sink::{BATCH, Sink, Target};
use crate::concurrency::run_jobs;
use crate::context::{Attempts, ProgressClock};
use crate::damaged;
use crate::hash::{self, Hash, PartHash};
use crate::task::blocking;

impl Engine {
    /// Reads an object of `size` bytes into a new file at `target`, or only hashes it. One of
    /// another size is [`ErrorKind::Damaged`]. A failure leaves the file for the caller to delete.
    pub async fn download(&self, key: &Key, size: u64, target: Option<&Path>) -> Result<Hash> {
        let target = target.map(|path| Target::new(path.to_owned()));
        if let Some(target) = target.clone().filter(|_| size > BATCH)
            && let Err(error) = blocking(move || target.check_free_space(size)).await
        {
            // The disk may be too small only for a size that is wrong.
            if self.stat(key).await?.size != size {
                let fault = format!("does not have {size} bytes");
                return Err(damaged(&self.location, key, &fault));
            }
            return Err(error);
        }
        let fetch = |range| {
            self.clone()
                .download_range(key.clone(), range, size, target.clone())
        };
        if size <= parts::USUAL_SIZE {
            return Ok(hash::join([
                with_permit(&self.parts, size, fetch(0..size)).await?
            ]));
        }
        let ranges = parts::ranges(size, parts::USUAL_SIZE);
        let jobs = ranges.map(|range| (range.end - range.start, fetch(range)));
        Ok(hash::join(run_jobs(&self.parts, jobs, usize::MAX).await?))
    }

    /// Reads an object into memory. One of more than `limit` bytes is [`ErrorKind::Damaged`].
    pub async fn read(&self, key: &Key, limit: u64) -> Result<Bytes> {
        let attempt = |progress: ProgressClock| async move {
            let mut chunks = self.storage.read(key, 0..limit + 1).await?;
            let mut bytes = Vec::new();
            while let Some(chunk) = chunks.try_next().await? {
                progress.record(chunk.len(), Duration::ZERO);
                bytes.extend_from_slice(&chunk);
                if bytes.len() as u64 > limit {
                    return Err(damaged(
                        &self.location,
                        key,
                        &format!("has more than {limit} bytes"),
                    ));
                }
            }
            Ok(bytes.into())
        };
        self.context
            .slow_request(self.action("read", key), Duration::ZERO, attempt)
            .await
    }

    async fn download_range(
        self,
        key: Key,
        range: Range<u64>,
        size: u64,
        target: Option<Arc<Target>>,
    ) -> Result<PartHash> {
        // As much again waits in the backend's own buffers.
        let held = (range.end - range.start).min(2 * BATCH);
        let _reservation = self.context.buffers().reserve(held as usize).await?;
        let _slot = self.context.throttle().lane().await;
        let mut sink = Sink::new(target, range.clone());
        let mut attempts = Attempts::new(&self.context, self.action("read", &key));
        loop {
            let (progress, resumed_at) = (ProgressClock::new(Duration::ZERO), sink.received_to());
            let attempt = self.receive(&key, range.end, size, &mut sink, &progress);
            let Err(error) = attempts.watch(&progress, attempt).await else {
                return Ok(sink.hash(size));
            };
            if sink.received_to() > resumed_at {
                attempts.note_progress();
            }
            attempts.pause_after(error).await?;
        }
    }

    /// Reads on from where `sink` has got to, so a broken connection loses nothing.
    async fn receive(
        &self,
        key: &Key,
        end: u64,
        size: u64,
        sink: &mut Sink,
        progress: &ProgressClock,
    ) -> Result<()> {
        let wrong_size = |found| {
            damaged(
                &self.location,
                key,
                &format!("has {found} bytes, not {size}"),
            )
        };
        // Asking for one byte past the end shows an object that is too long.
        let wanted = sink.received_to()..end.saturating_add(u64::from(end == size));
        if !wanted.is_empty() {
            let mut chunks = self.storage.read(key, wanted).await?;
            while let Some(chunk) = chunks.try_next().await? {
                if chunk.len() as u64 > end - sink.received_to() {
                    return Err(wrong_size(self.storage.stat(key).await?.size));
                }
                let delay = self.context.throttle().book(chunk.len());
                progress.record(chunk.len(), delay);
                sink.push(&chunk).await?;
                if !delay.is_zero() {
                    sleep(delay).await;
                }
                self.meter.add(chunk.len() as u64);
            }
        }
        if sink.received_to() == end {
            return sink.flush().await;
        }
        let found = self.storage.stat(key).await?.size;
        if found != size {
            return Err(wrong_size(found));
        }
        let message = format!(
            "cannot {}: the answer was cut short",
            self.action("read", key)
        );
        Err(Error::new(ErrorKind::Unavailable, message))
    }
}
