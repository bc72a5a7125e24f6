//! The bandwidth limit, and how foreground and background transfers share it.
//!
//! Under a limit, a background transfer does not start while a foreground one is under way. One
//! that has already started cannot be paused, because the server would close the connection, so it
//! is slowed to a small share of the rate instead.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{MutexGuard, watch};
use tokio::time::{Instant, sleep};

/// Below this rate transfers go one at a time. In parallel, each would be idle for so long that the
/// server would close its connection.
const ONE_AT_A_TIME_BELOW: u64 = 2 << 20;
/// How much unused time may be made up for later, so that coarse timers do not lower the rate.
const SLACK: Duration = Duration::from_millis(20);
/// Background transfers go this many times slower than the limit while foreground ones need it.
const BACKGROUND_SLOWDOWN: u32 = 16;
/// The most that slowing down adds to the wait of one chunk. S3 closes a connection after 20 s.
const LONGEST_EXTRA_WAIT: Duration = Duration::from_secs(10);

/// One context's access to a bandwidth limit. The default is in the foreground, and has no limit.
#[derive(Debug, Default)]
pub(crate) struct Throttle {
    shared: Arc<Shared>,
    is_background: bool,
    /// Not shared, so that a foreground transfer never queues behind a background one.
    one_at_a_time: tokio::sync::Mutex<()>,
}

#[derive(Debug, Default)]
struct Shared {
    limit: Mutex<Option<Limit>>,
    demand: watch::Sender<Demand>,
}

#[derive(Debug)]
struct Limit {
    bytes_per_second: u64,
    /// When all bytes that have been reserved so far will have gone, at that rate.
    reserved_until: Instant,
    /// The same for background bytes, at their reduced rate.
    background_until: Instant,
}

/// What a background transfer needs to know to decide whether it may go.
#[derive(Debug, Default)]
struct Demand {
    is_limited: bool,
    foreground_transfers: usize,
}

impl Demand {
    fn excludes_background(&self) -> bool {
        self.is_limited && self.foreground_transfers > 0
    }
}

/// Marks a transfer as under way until it is dropped.
pub(crate) struct TransferSlot<'a> {
    /// Where the transfer is counted, if it is in the foreground.
    counted_in: Option<&'a watch::Sender<Demand>>,
    exclusive: Option<MutexGuard<'a, ()>>,
}

impl Drop for TransferSlot<'_> {
    fn drop(&mut self) {
        if let Some(demand) = self.counted_in {
            demand.send_modify(|demand| demand.foreground_transfers -= 1);
        }
    }
}

impl Throttle {
    /// A throttle under the same limit, whose transfers give way to those in the foreground.
    pub(super) fn for_background(&self) -> Self {
        Self {
            shared: Arc::clone(&self.shared),
            is_background: true,
            ..Self::default()
        }
    }

    pub(super) fn set_rate(&self, bytes_per_second: Option<u64>) {
        let mut limit = self.shared.limit.lock();
        *limit = bytes_per_second.map(|rate| Limit {
            bytes_per_second: rate.max(1),
            reserved_until: Instant::now(),
            background_until: Instant::now(),
        });
        let demand = &self.shared.demand;
        demand.send_modify(|demand| demand.is_limited = limit.is_some());
    }

    pub(super) fn rate(&self) -> Option<u64> {
        let limit = self.shared.limit.lock();
        limit.as_ref().map(|limit| limit.bytes_per_second)
    }

    /// Counts `bytes` against the limit, and returns how long to wait before moving them.
    pub(crate) fn reserve(&self, bytes: usize) -> Duration {
        let mut limit = self.shared.limit.lock();
        let Some(limit) = limit.as_mut() else {
            return Duration::ZERO;
        };
        let now = Instant::now();
        let cost = Duration::from_secs_f64(bytes as f64 / limit.bytes_per_second as f64);
        let earliest = now.checked_sub(SLACK).unwrap_or(now);
        limit.reserved_until = limit.reserved_until.max(earliest) + cost;
        let mut due = limit.reserved_until;
        if self.is_background && self.shared.demand.borrow().excludes_background() {
            let slowed = limit.background_until.max(now) + cost * BACKGROUND_SLOWDOWN;
            limit.background_until = slowed.min(due + LONGEST_EXTRA_WAIT);
            due = due.max(limit.background_until);
        }
        due.saturating_duration_since(now)
    }

    /// Waits for as long as `bytes` take at the limit, for bytes that were moved without being
    /// throttled. It waits in steps, so that it ends soon after the limit is lifted.
    pub(crate) async fn wait_for(&self, mut bytes: u64) {
        while let Some(rate) = self.rate().filter(|_| bytes > 0) {
            let step = bytes.min(rate).min(1 << 20);
            sleep(self.reserve(step as usize)).await;
            bytes -= step;
        }
    }

    /// Waits until a transfer may start. Call it before the request, so that the wait does not
    /// count towards the time-out. Reserve memory first: transfers that hold memory wait here, so
    /// the opposite order could deadlock.
    pub(crate) async fn start_transfer(&self) -> TransferSlot<'_> {
        let demand = &self.shared.demand;
        if !self.is_background {
            demand.send_modify(|demand| demand.foreground_transfers += 1);
        }
        let mut slot = TransferSlot {
            counted_in: (!self.is_background).then_some(demand),
            exclusive: None,
        };
        let is_low = || self.rate().is_some_and(|rate| rate < ONE_AT_A_TIME_BELOW);
        if is_low() {
            slot.exclusive = Some(self.one_at_a_time.lock().await).filter(|_| is_low());
        }
        if self.is_background {
            self.until(|demand| !demand.excludes_background()).await;
        }
        slot
    }

    /// Returns when a transfer of this throttle has to give way, which in the foreground is never.
    pub(super) async fn until_preempted(&self) {
        self.until(|demand| self.is_background && demand.excludes_background())
            .await;
    }

    async fn until(&self, condition: impl FnMut(&Demand) -> bool) {
        // This fails only if the sender is gone, and `self` owns it.
        let _ = self.shared.demand.subscribe().wait_for(condition).await;
    }
}
