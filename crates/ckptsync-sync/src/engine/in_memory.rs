//! Large objects and ranges that their user makes or takes apart in memory.

use std::ops::{Deref, DerefMut, Range};
use std::time::Duration;

use bytes::BytesMut;
use ckptsync_core::{Error, ErrorKind, Key, Result};
use futures::TryStreamExt;
use tokio::time::sleep;

use super::requests::{Engine, with_permit};
use crate::context::{Attempts, ProgressClock, Reservation, TransferContext};

/// Bytes within the memory budget. Dropping it frees them for the next.
pub struct Buffer {
    bytes: BytesMut,
    length: usize,
    reservation: Option<Reservation>,
    context: TransferContext,
}

impl Buffer {
    /// Keeps the first `length` bytes.
    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.length]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(reservation) = self.reservation.take() {
            let bytes = std::mem::take(&mut self.bytes).freeze();
            self.context.buffers().recycle(bytes, reservation);
        }
    }
}

impl Engine {
    /// Waits for room for `length` bytes, which hold whatever they held before.
    pub async fn buffer(&self, length: usize) -> Result<Buffer> {
        let (bytes, reservation) = self.context.buffers().take(length).await?;
        Ok(Buffer {
            bytes,
            length,
            reservation: Some(reservation),
            context: self.context.clone(),
        })
    }

    /// Writes `buffer` as an object, in one request.
    pub async fn put_buffer(&self, key: &Key, mut buffer: Buffer) -> Result<()> {
        let (bytes, reservation) = (
            std::mem::take(&mut buffer.bytes).freeze(),
            buffer.reservation.take(),
        );
        let _slot = self.context.throttle().lane().await;
        self.put(key, &bytes.slice(..buffer.length)).await?;
        if let Some(reservation) = reservation {
            self.context.buffers().recycle(bytes, reservation);
        }
        Ok(())
    }

    /// Reads as much of `range`, which is not empty, as the object has, and gives it to `take`.
    /// That counts as part of the transfer, so reading runs no further ahead than pays. It must
    /// not make a transfer itself.
    pub async fn read_range<T, Taking: Future<Output = Result<T>>>(
        &self,
        key: &Key,
        range: Range<u64>,
        take: impl FnOnce(Buffer) -> Taking,
    ) -> Result<T> {
        let length = range.end - range.start;
        let transfer = async { take(self.read_into_buffer(key, range).await?).await };
        with_permit(&self.parts, length, transfer).await
    }

    async fn read_into_buffer(&self, key: &Key, range: Range<u64>) -> Result<Buffer> {
        let mut buffer = self.buffer((range.end - range.start) as usize).await?;
        let _slot = self.context.throttle().lane().await;
        let mut attempts = Attempts::new(&self.context, self.action("read", key));
        let mut received = 0;
        loop {
            let (progress, resumed_at) = (ProgressClock::new(Duration::ZERO), received);
            let attempt = self.fill(key, range.start, &mut buffer, &mut received, &progress);
            let Err(error) = attempts.watch(&progress, attempt).await else {
                buffer.truncate(received);
                return Ok(buffer);
            };
            if received > resumed_at {
                attempts.note_progress();
            }
            attempts.pause_after(error).await?;
        }
    }

    /// Reads on from `received`, so a broken connection loses nothing.
    async fn fill(
        &self,
        key: &Key,
        start: u64,
        buffer: &mut [u8],
        received: &mut usize,
        progress: &ProgressClock,
    ) -> Result<()> {
        let wanted = start + *received as u64..start + buffer.len() as u64;
        if wanted.is_empty() {
            return Ok(());
        }
        let unusable = |fault: &str| {
            let message = format!(
                "cannot {}: the answer was {fault}",
                self.action("read", key)
            );
            Error::new(ErrorKind::Unavailable, message)
        };
        let mut chunks = self.storage.read(key, wanted).await?;
        while let Some(chunk) = chunks.try_next().await? {
            let room = buffer.get_mut(*received..*received + chunk.len());
            room.ok_or_else(|| unusable("too long"))?
                .copy_from_slice(&chunk);
            *received += chunk.len();
            let delay = self.context.throttle().book(chunk.len());
            progress.record(chunk.len(), delay);
            if !delay.is_zero() {
                sleep(delay).await;
            }
        }
        if *received < buffer.len() && self.storage.stat(key).await?.size > start + *received as u64
        {
            return Err(unusable("cut short"));
        }
        Ok(())
    }
}
