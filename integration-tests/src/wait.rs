//! Waiting for a condition.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// This is so long that only a hang reaches it, even on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(240);

/// Polls `condition` until it holds, and panics with `what` if it does not within minutes.
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(eventually(condition), "gave up waiting until {what}");
}

pub(crate) fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > TIMEOUT {
            return false;
        }
        sleep((start.elapsed() / 20).clamp(Duration::from_millis(2), Duration::from_millis(50)));
    }
    true
}
