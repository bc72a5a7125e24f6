//! Transfers to and from memory, for callers that build or parse the bytes themselves.

use std::ops::{Deref, DerefMut, Range};

use bytes::{Bytes, BytesMut};
use ckptsync_core::{Key, Result};

use super::receive::{Destination, Extent};
use super::requests::{Engine, with_permit};
use crate::context::{Reservation, TransferContext};

/// A buffer that counts against the memory budget until it is dropped.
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

    /// Stops counting it. Memory that is held until a caller comes back must not be in the budget,
    /// because that caller may meanwhile wait for the budget itself.
    #[must_use]
    pub fn outside_the_budget(mut self) -> Self {
        self.reservation = None;
        self
    }

    /// Waits until the budget has room for it again, and for a quarter more in the backend's buffers.
    pub(super) async fn back_in_the_budget(mut self) -> Result<Self> {
        let size = self.bytes.len() + self.bytes.len() / 4;
        self.reservation = Some(self.context.buffers().reserve(size).await?);
        Ok(self)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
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
        let bytes = std::mem::take(&mut self.bytes).freeze();
        self.context
            .buffers()
            .recycle(bytes, self.reservation.take());
    }
}

impl Engine {
    /// Waits until the memory budget allows a buffer of `length` bytes. It may hold old data.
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
    pub async fn put_buffer(&self, key: &Key, buffer: Buffer) -> Result<()> {
        let put = |bytes| async move { self.put(key, &bytes).await };
        self.send_buffer(buffer, put).await
    }

    /// Gives the bytes of `buffer` to `send`, and then recycles it.
    pub(super) async fn send_buffer<T, Sending: Future<Output = Result<T>>>(
        &self,
        mut buffer: Buffer,
        send: impl FnOnce(Bytes) -> Sending,
    ) -> Result<T> {
        let (bytes, reservation) = (
            std::mem::take(&mut buffer.bytes).freeze(),
            buffer.reservation.take(),
        );
        let _slot = self.context.throttle().start_transfer().await;
        let answer = send(bytes.slice(..buffer.length)).await?;
        buffer.context.buffers().recycle(bytes, reservation);
        Ok(answer)
    }

    /// Reads as much of `range` as the object has, and passes it to `take`. The range must not be
    /// empty. `take` counts as part of the transfer, so that reading does not run far ahead of it,
    /// and it must not start a transfer itself.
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

    pub(super) async fn read_into_buffer(&self, key: &Key, range: Range<u64>) -> Result<Buffer> {
        let mut buffer = self.buffer((range.end - range.start) as usize).await?;
        let mut destination = PartlyFilled {
            buffer: &mut buffer,
            filled: 0,
        };
        self.receive(key, Extent::Available(&range), &mut destination)
            .await?;
        let length = destination.filled;
        buffer.truncate(length);
        Ok(buffer)
    }

    /// Reads a whole object. One of more than `limit` bytes is `ErrorKind::Damaged`.
    pub async fn read(&self, key: &Key, limit: u64) -> Result<Bytes> {
        let mut bytes = Vec::new();
        self.receive(key, Extent::Whole { limit }, &mut bytes)
            .await?;
        Ok(bytes.into())
    }
}

/// A buffer that is as long as the range that is being read into it.
struct PartlyFilled<'a> {
    buffer: &'a mut [u8],
    filled: usize,
}

impl Destination for PartlyFilled<'_> {
    fn received(&self) -> u64 {
        self.filled as u64
    }

    async fn append(&mut self, chunk: &[u8]) -> Result<()> {
        self.buffer[self.filled..][..chunk.len()].copy_from_slice(chunk);
        self.filled += chunk.len();
        Ok(())
    }
}

impl Destination for Vec<u8> {
    fn received(&self) -> u64 {
        self.len() as u64
    }

    async fn append(&mut self, chunk: &[u8]) -> Result<()> {
        self.extend_from_slice(chunk);
        Ok(())
    }

    /// The object may be replaced between two attempts, and no hash would reveal a mix of both.
    fn attempt_failed(&mut self) {
        self.clear();
    }
}
