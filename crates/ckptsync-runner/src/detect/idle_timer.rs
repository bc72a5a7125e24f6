//! Measures for how long no unfinished save has changed.

use std::time::Duration;

use ckptsync_watch::LocalCheckpoint;
use tokio::time::Instant;

pub(crate) struct IdleTimer {
    /// The size and the mtime of each unfinished save.
    seen: Vec<(u64, i64)>,
    since: Instant,
}

impl IdleTimer {
    pub fn new() -> Self {
        Self {
            seen: Vec::new(),
            since: Instant::now(),
        }
    }

    /// Returns for how long `unfinished` has been as it is now.
    pub fn update(&mut self, unfinished: &[LocalCheckpoint]) -> Duration {
        let now: Vec<_> = unfinished
            .iter()
            .map(|it| (it.bytes, it.mtime_ns))
            .collect();
        if now != self.seen {
            (self.seen, self.since) = (now, Instant::now());
        }
        self.since.elapsed()
    }
}
