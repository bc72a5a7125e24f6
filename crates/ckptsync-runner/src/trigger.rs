//! Starts a background pass on request. Requests that arrive during a pass share the next one.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

#[derive(Default)]
pub(crate) struct Trigger(watch::Sender<Status>);

#[derive(Clone, Copy, Default)]
struct Status {
    is_requested: bool,
    is_running: bool,
    has_failed: bool,
}

impl Trigger {
    pub fn request(&self) {
        self.0.send_modify(|status| status.is_requested = true);
    }

    /// Waits for a request, or for `retry_after` if the last pass failed, and marks a pass as running.
    pub async fn begin(&self, retry_after: Duration) {
        let requested = self.wait_for(|status| status.is_requested);
        match self.has_failed() {
            true => drop(timeout(retry_after, requested).await),
            false => requested.await,
        }
        self.0
            .send_modify(|status| (status.is_requested, status.is_running) = (false, true));
    }

    pub fn end(&self, has_failed: bool) {
        self.0
            .send_modify(|status| (status.is_running, status.has_failed) = (false, has_failed));
    }

    /// Whether the last pass failed.
    pub fn has_failed(&self) -> bool {
        self.0.borrow().has_failed
    }

    /// Returns when every request has had its pass. A pass that failed earlier gets one more try.
    pub async fn until_idle(&self) {
        self.0
            .send_modify(|status| status.is_requested |= status.has_failed && !status.is_running);
        self.wait_for(|status| !status.is_requested && !status.is_running)
            .await;
    }

    async fn wait_for(&self, condition: fn(&Status) -> bool) {
        // This cannot fail, because `self` is the sender.
        let _ = self.0.subscribe().wait_for(condition).await;
    }
}
