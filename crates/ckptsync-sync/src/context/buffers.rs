//! Buffers under one memory budget.

use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use ckptsync_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The semaphore counts in units of this many bytes, because it can take at most 2³² permits at
/// once.
const UNIT: usize = 1024;
/// Buffers smaller than this are not kept for reuse.
const WORTH_KEEPING: usize = 512 << 10;
const CACHE_LINE: usize = 64;

/// A zeroed buffer that starts on a cache line, to read a file into. An ordinary large allocation
/// starts 16 bytes into a page, and on AMD's Zen 3 the kernel copies to such an address at a
/// quarter of its usual speed.
pub fn aligned_buffer(size: usize) -> BytesMut {
    let mut buffer = BytesMut::zeroed(size + CACHE_LINE);
    buffer.advance(buffer.as_ptr().addr().wrapping_neg() % CACHE_LINE);
    buffer.truncate(size);
    #[cfg(target_os = "linux")]
    ask_for_huge_pages(&mut buffer);
    buffer
}

/// Filling a new buffer then takes a page fault for every 2 MiB, and not for every 4 KiB. Errors are
/// ignored, because not every kernel has huge pages.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn ask_for_huge_pages(buffer: &mut [u8]) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = buffer.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    let length = buffer.len().saturating_sub(start) / HUGE_PAGE * HUGE_PAGE;
    if length > 0 {
        let pages = buffer[start..].as_mut_ptr().cast();
        // SAFETY: the pages lie within `buffer`, and this advice does not change their contents.
        unsafe { libc::madvise(pages, length, libc::MADV_HUGEPAGE) };
    }
}

/// A pool of buffers. They are reused because fresh memory costs a page fault for every 4 KiB.
#[derive(Debug)]
pub(crate) struct Buffers {
    budget: usize,
    free: Arc<Semaphore>,
    idle: Mutex<Vec<BytesMut>>,
}

/// A share of the budget. It is free again when this is dropped.
pub(crate) struct Reservation {
    _permit: OwnedSemaphorePermit,
}

impl Buffers {
    pub(crate) fn new(budget: u64) -> Self {
        let budget = budget.min(u64::from(u32::MAX / 8) * UNIT as u64);
        let budget = usize::try_from(budget).unwrap_or(usize::MAX);
        Self {
            budget,
            free: Arc::new(Semaphore::new(budget.div_ceil(UNIT))),
            idle: Mutex::default(),
        }
    }

    pub(crate) fn budget(&self) -> u64 {
        self.budget as u64
    }

    /// Waits until the budget allows it, and returns a buffer of at least `length` bytes.
    pub(crate) async fn take(&self, length: usize) -> Result<(BytesMut, Reservation)> {
        // Rounding up lets a file's last part use the buffer of an earlier one.
        let size = length.next_power_of_two().min(self.budget).max(length);
        let reservation = self.acquire(size).await?;
        let mut idle = self.idle.lock();
        let reused = idle.iter().rposition(|buffer| buffer.len() == size);
        let reused = reused.map(|index| idle.remove(index));
        self.evict(&mut idle);
        Ok((reused.unwrap_or_else(|| aligned_buffer(size)), reservation))
    }

    /// Waits until the budget allows `size` more bytes, which the caller allocates itself.
    pub(crate) async fn reserve(&self, size: usize) -> Result<Reservation> {
        let reservation = self.acquire(size).await?;
        self.evict(&mut self.idle.lock());
        Ok(reservation)
    }

    /// A request for more than the whole budget waits until nothing else is reserved.
    async fn acquire(&self, size: usize) -> Result<Reservation> {
        let units = size.min(self.budget).div_ceil(UNIT) as u32;
        let share = self
            .free
            .clone()
            .acquire_many_owned(units)
            .await
            .map_err(|cause| {
                Error::new(ErrorKind::Other, "cannot reserve memory").with_cause(cause)
            })?;
        Ok(Reservation { _permit: share })
    }

    /// Frees idle buffers until they fit in the unreserved part of the budget.
    fn evict(&self, idle: &mut Vec<BytesMut>) {
        let room = self.free.available_permits() * UNIT;
        while idle.iter().map(BytesMut::len).sum::<usize>() > room {
            idle.remove(0);
        }
    }

    /// Keeps a buffer for reuse, unless the backend still holds on to it.
    pub(crate) fn recycle(&self, buffer: Bytes, _reservation: impl Into<Option<Reservation>>) {
        if buffer.len() >= WORTH_KEEPING.min(self.budget / 256) {
            self.idle.lock().extend(buffer.try_into_mut());
        }
    }

    pub(crate) fn release_idle(&self) {
        self.idle.lock().clear();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_buffer_waits_for_room_and_is_then_reused() {
        let buffers = Buffers::new(8192);
        let (first, reservation) = buffers.take(4096).await.unwrap();
        let _second = buffers.take(4096).await.unwrap();
        assert!(buffers.take(1).now_or_never().is_none());

        let address = first.as_ptr();
        assert_eq!(address.addr() % CACHE_LINE, 0);
        buffers.recycle(first.freeze(), reservation);
        assert_eq!(buffers.take(4000).await.unwrap().0.as_ptr(), address);
    }

    #[tokio::test]
    async fn a_buffer_larger_than_the_budget_waits_for_all_others_and_evicts_idle_ones() {
        let buffers = Buffers::new(8192);
        let (small, reservation) = buffers.take(4096).await.unwrap();
        assert!(buffers.take(20_000).now_or_never().is_none());

        buffers.recycle(small.freeze(), reservation);
        assert_eq!(buffers.take(20_000).await.unwrap().0.len(), 20_000);
        assert!(buffers.idle.lock().is_empty());
    }
}
