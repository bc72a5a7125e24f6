//! The limit on bytes a second.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// Below this, parallel requests would each sit idle for so long that servers hang up.
const SINGLE_LANE_BELOW: u64 = 2 << 20;
/// Unused time that may be made up for, so that coarse timers do not lower the rate.
const SLACK: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub(crate) struct Throttle {
    limit: Mutex<Option<Limit>>,
    single_lane: tokio::sync::Mutex<()>,
}

#[derive(Debug)]
struct Limit {
    bytes_per_second: u64,
    paid_until: Instant,
}

impl Throttle {
    pub(super) fn set_rate(&self, bytes_per_second: Option<u64>) {
        *self.limit.lock() = bytes_per_second.map(|rate| Limit {
            bytes_per_second: rate.max(1),
            paid_until: Instant::now(),
        });
    }

    pub(super) fn rate(&self) -> Option<u64> {
        self.limit
            .lock()
            .as_ref()
            .map(|limit| limit.bytes_per_second)
    }

    /// Books `bytes`, and says how long to hold them back.
    pub(crate) fn book(&self, bytes: usize) -> Duration {
        let mut limit = self.limit.lock();
        let Some(limit) = limit.as_mut() else {
            return Duration::ZERO;
        };
        let now = Instant::now();
        let cost = Duration::from_secs_f64(bytes as f64 / limit.bytes_per_second as f64);
        limit.paid_until = limit.paid_until.max(now.checked_sub(SLACK).unwrap_or(now)) + cost;
        limit.paid_until.saturating_duration_since(now)
    }

    /// Waits for bytes that were sent unseen. It does so in steps, to notice a lifted limit.
    pub(crate) async fn pay(&self, mut bytes: u64) {
        while let Some(rate) = self.rate().filter(|_| bytes > 0) {
            let step = bytes.min(rate).min(1 << 20);
            sleep(self.book(step as usize)).await;
            bytes -= step;
        }
    }

    /// Under a low limit, waits for the turn to be the only transfer. Take memory first: whoever
    /// has some may be waiting here.
    pub(crate) async fn lane(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        let is_low = || self.rate().is_some_and(|rate| rate < SINGLE_LANE_BELOW);
        if !is_low() {
            return None;
        }
        let turn = self.single_lane.lock().await;
        is_low().then_some(turn)
    }
}
