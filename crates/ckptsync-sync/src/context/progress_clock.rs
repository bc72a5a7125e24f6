//! The progress of one attempt at a request, by which it is timed out.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// When an attempt last made progress, and how many bytes it has moved. Clones share both.
#[derive(Clone, Debug)]
pub(crate) struct ProgressClock(Arc<Mutex<Progress>>);

#[derive(Debug)]
struct Progress {
    idle_since: Instant,
    bytes: u64,
}

impl ProgressClock {
    /// A clock whose time-out starts after `allowance`, or as soon as progress is recorded.
    pub(crate) fn new(allowance: Duration) -> Self {
        Self(Arc::new(Mutex::new(Progress {
            idle_since: Instant::now() + allowance,
            bytes: 0,
        })))
    }

    /// Records that `bytes` have moved. The throttle holds the transfer back for `delay`, so that
    /// time does not count towards the time-out.
    pub(crate) fn record(&self, bytes: usize, delay: Duration) {
        let mut progress = self.0.lock();
        progress.idle_since = Instant::now() + delay;
        progress.bytes += bytes as u64;
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.0.lock().bytes
    }

    /// The moment from which the time-out is measured. It may be in the future.
    pub(super) fn idle_since(&self) -> Instant {
        self.0.lock().idle_since
    }
}
