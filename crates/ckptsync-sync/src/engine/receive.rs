//! The one loop through which every download passes: it reads, throttles, retries and checks sizes.

use std::ops::Range;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use futures::TryStreamExt;
use tokio::time::sleep;

use super::requests::Engine;
use crate::context::ProgressClock;
use crate::damage::damaged;

/// Which bytes of an object to read, and what its size has to be.
#[derive(Clone, Copy)]
pub(super) enum Extent<'a> {
    /// A range of an object that must have exactly `size` bytes.
    Exact { range: &'a Range<u64>, size: u64 },
    /// As much of a range as the object has.
    Available(&'a Range<u64>),
    /// A whole object of at most `limit` bytes. These are manifests and the like, which should not
    /// queue behind file data, so they are not throttled.
    Whole { limit: u64 },
}

/// Where the bytes of a download go.
pub(super) trait Destination {
    /// How many bytes it has taken. It must be right even after a call below has been cancelled.
    fn received(&self) -> u64;

    /// Takes the next bytes.
    async fn append(&mut self, chunk: &[u8]) -> Result<()>;

    /// Called after the last byte.
    async fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called after a failed attempt. The next attempt continues after whatever is kept.
    fn attempt_failed(&mut self) {}
}

impl Extent<'_> {
    fn range(self) -> Range<u64> {
        match self {
            Self::Exact { range, .. } | Self::Available(range) => range.clone(),
            Self::Whole { limit } => 0..limit,
        }
    }

    /// Where the request ends. Asking for one byte too many reveals an object that is too long.
    fn request_end(self) -> u64 {
        match self {
            Self::Exact { range, size } if range.end == size => size.saturating_add(1),
            Self::Whole { limit } => limit.saturating_add(1),
            _ => self.range().end,
        }
    }
}

impl Engine {
    /// Reads `extent` of an object into `destination`, with a time-out and retries.
    pub(super) async fn receive(
        &self,
        key: &Key,
        extent: Extent<'_>,
        destination: &mut impl Destination,
    ) -> Result<()> {
        let _slot = match extent {
            Extent::Whole { .. } => None,
            _ => Some(self.context.throttle().start_transfer().await),
        };
        let mut attempts = self.context.attempts(self.action("read", key));
        loop {
            let (progress, before) = (ProgressClock::new(Duration::ZERO), destination.received());
            let attempt = self.receive_rest(key, extent, destination, &progress);
            let Err(error) = attempts.run(&progress, attempt).await else {
                return Ok(());
            };
            destination.attempt_failed();
            if destination.received() > before {
                attempts.note_progress();
            }
            attempts.pause_after(error).await?;
        }
    }

    /// Makes one attempt to read the bytes that `destination` does not have yet.
    async fn receive_rest(
        &self,
        key: &Key,
        extent: Extent<'_>,
        destination: &mut impl Destination,
        progress: &ProgressClock,
    ) -> Result<()> {
        let range = extent.range();
        let mut position = range.start + destination.received();
        let wanted = position..extent.request_end();
        if !wanted.is_empty() {
            let mut chunks = self.storage.read(key, wanted).await?;
            while let Some(chunk) = chunks.try_next().await? {
                let length = chunk.len() as u64;
                if length > range.end - position {
                    return self.reject_excess(key, extent).await;
                }
                let delay = match extent {
                    Extent::Whole { .. } => Duration::ZERO,
                    _ => self.context.throttle().reserve(chunk.len()),
                };
                progress.record(chunk.len(), delay);
                destination.append(&chunk).await?;
                position += length;
                if !delay.is_zero() {
                    sleep(delay).await;
                }
                self.meter.add(length);
            }
        }
        if position < range.end {
            self.check_early_end(key, extent, position).await?;
        }
        destination.flush().await
    }

    /// Fails with the error for a response that goes on past the end of `extent`.
    async fn reject_excess(&self, key: &Key, extent: Extent<'_>) -> Result<()> {
        match extent {
            Extent::Exact { size, .. } => self.check_size(key, size).await?,
            Extent::Available(_) => {}
            Extent::Whole { limit } => {
                let fault = format!("has more than {limit} bytes");
                return Err(damaged(&self.location, key, &fault));
            }
        }
        Err(self.bad_response(key, "too long"))
    }

    /// Checks whether a response may end at `position`, which is before the end of `extent`.
    async fn check_early_end(&self, key: &Key, extent: Extent<'_>, position: u64) -> Result<()> {
        match extent {
            Extent::Exact { size, .. } => self.check_size(key, size).await?,
            Extent::Available(_) if self.storage.stat(key).await?.size > position => {}
            Extent::Available(_) | Extent::Whole { .. } => return Ok(()),
        }
        Err(self.bad_response(key, "cut short"))
    }

    async fn check_size(&self, key: &Key, size: u64) -> Result<()> {
        let found = self.storage.stat(key).await?.size;
        if found != size {
            let fault = format!("has {found} bytes, not {size}");
            return Err(damaged(&self.location, key, &fault));
        }
        Ok(())
    }

    fn bad_response(&self, key: &Key, fault: &str) -> Error {
        let action = self.action("read", key);
        let message = format!("cannot {action}: the response was {fault}");
        Error::new(ErrorKind::Unavailable, message)
    }
}
