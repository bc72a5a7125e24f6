//! The state that all requests to one backend share.

mod buffers;
mod derived;
mod memory;
mod retry;
mod throttle;

use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::{Result, SyncOptions};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tokio::time::Instant;

pub use buffers::aligned_buffer;
pub(crate) use buffers::{Buffers, Reservation};
pub(crate) use retry::{Attempts, ProgressClock};
pub(crate) use throttle::Throttle;

/// How long to wait for a backend, how long to retry, how fast to go, and with how much memory.
/// Clones share all of it.
///
/// Until the backend has answered once, a link gives up within seconds: the likely cause is a wrong
/// address. After that it retries for twice its time-out, or for ever if told to
/// [`retry_forever`](Self::retry_forever).
#[derive(Clone, Debug)]
pub struct TransferContext(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    timeout: Duration,
    throttle: Arc<Throttle>,
    buffers: Arc<Buffers>,
    policy: watch::Sender<RetryPolicy>,
    last_answer: Mutex<Option<Instant>>,
    outage: Mutex<Option<Failures>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum RetryPolicy {
    Forever,
    BoundedSince(Instant),
    /// A few attempts, for work that is repeated later anyway.
    Brief,
}

/// A run of failed requests with no success among them.
#[derive(Clone, Debug)]
struct Failures {
    first_failure: Instant,
    last_failure: Instant,
    cause: String,
}

/// How long requests have been failing, and why the last one did.
#[derive(Clone, Debug)]
pub struct Outage {
    /// The time since the first failure.
    pub duration: Duration,
    /// The last error's text.
    pub cause: String,
}

impl Default for TransferContext {
    fn default() -> Self {
        Self::new(SyncOptions::default().timeout)
    }
}

impl TransferContext {
    /// The smallest memory budget: one part.
    pub const LEAST_MEMORY: u64 = 8 << 20;

    /// A link that drops a request after `timeout` without progress.
    pub fn new(timeout: Duration) -> Self {
        Self::with_memory(timeout, None)
    }

    /// The same, with a budget for the bytes in flight. `None` goes by the machine's memory.
    pub fn with_memory(timeout: Duration, budget: Option<u64>) -> Self {
        let budget = budget.unwrap_or_else(memory::default_budget);
        let buffers = Buffers::new(budget.max(Self::LEAST_MEMORY));
        Self::from_parts(timeout, Arc::new(buffers), Arc::default())
    }

    fn from_parts(timeout: Duration, buffers: Arc<Buffers>, throttle: Arc<Throttle>) -> Self {
        Self(Arc::new(Shared {
            // Longer is as good as none, and could overflow the clock.
            timeout: timeout.min(Duration::from_hours(24 * 365)),
            throttle,
            buffers,
            policy: watch::Sender::new(RetryPolicy::BoundedSince(Instant::now())),
            last_answer: Mutex::new(None),
            outage: Mutex::new(None),
        }))
    }

    /// How long a request may go without progress.
    pub fn timeout(&self) -> Duration {
        self.0.timeout
    }

    /// The budget for the bytes in flight.
    pub fn memory(&self) -> u64 {
        self.0.buffers.budget()
    }

    /// Sets or lifts the limit on bytes a second, for transfers under way too.
    pub fn set_bwlimit(&self, bytes_per_second: Option<u64>) {
        self.0.throttle.set_rate(bytes_per_second);
    }

    /// Retries transient errors for as long as the backend answers nothing at all. A request that
    /// keeps failing while others succeed is still given up, so that one object cannot block the rest.
    pub fn retry_forever(&self) {
        self.0.policy.send_replace(RetryPolicy::Forever);
    }

    /// Tries each request only a few times, for work that is repeated later anyway.
    pub fn retry_briefly(&self) {
        self.0.policy.send_replace(RetryPolicy::Brief);
    }

    /// When a request last succeeded.
    pub fn last_answer(&self) -> Option<Instant> {
        *self.0.last_answer.lock()
    }

    /// Ends [`Self::retry_forever`]: waiting requests are retried at once, and then for a bounded time.
    pub fn limit_retries(&self) {
        self.0.policy.send_if_modified(|policy| {
            let was_endless = *policy == RetryPolicy::Forever;
            if was_endless {
                *policy = RetryPolicy::BoundedSince(Instant::now());
            }
            was_endless
        });
    }

    /// `Some` while every request since the last success has failed.
    pub fn outage(&self) -> Option<Outage> {
        self.failures().as_ref().map(|outage| Outage {
            duration: outage.first_failure.elapsed(),
            cause: outage.cause.clone(),
        })
    }

    /// Makes a small request, timed out and retried. `action` reads as in `cannot {action}`.
    pub(crate) async fn request<T, Request>(
        &self,
        action: String,
        request: impl Fn() -> Request,
    ) -> Result<T>
    where
        Request: Future<Output = Result<T>>,
    {
        self.slow_request(action, Duration::ZERO, |_| request())
            .await
    }

    /// Makes a request that may take `allowance` longer to show its first progress on the pulse.
    pub(crate) async fn slow_request<T, Request>(
        &self,
        action: String,
        allowance: Duration,
        request: impl Fn(ProgressClock) -> Request,
    ) -> Result<T>
    where
        Request: Future<Output = Result<T>>,
    {
        let mut attempts = Attempts::new(self, action);
        loop {
            let progress = ProgressClock::new(allowance);
            match attempts.watch(&progress, request(progress.clone())).await {
                Ok(value) => return Ok(value),
                Err(error) => attempts.pause_after(error).await?,
            }
        }
    }

    /// Calls a `SyncClient`, retried. It keeps the time-out in its options itself.
    pub(crate) async fn call_client<T, Call>(&self, call: impl Fn(SyncOptions) -> Call) -> Result<T>
    where
        Call: Future<Output = Result<T>>,
    {
        let mut attempts = Attempts::new(self, String::new());
        loop {
            let options = self.client_options(&attempts);
            match attempts.unwatched(call(options)).await {
                Ok(value) => return Ok(value),
                Err(error) => attempts.pause_after(error).await?,
            }
        }
    }

    fn client_options(&self, attempts: &Attempts) -> SyncOptions {
        SyncOptions::default()
            .with_timeout(attempts.stall_limit())
            .with_bwlimit(self.0.throttle.rate())
    }

    pub(crate) fn throttle(&self) -> &Throttle {
        &self.0.throttle
    }

    pub(crate) fn buffers(&self) -> &Buffers {
        &self.0.buffers
    }

    fn has_answered(&self) -> bool {
        self.last_answer().is_some()
    }

    fn note_success(&self) {
        *self.0.last_answer.lock() = Some(Instant::now());
        *self.failures() = None;
    }

    fn note_failure(&self, cause: String) {
        let now = Instant::now();
        let mut outage = self.failures();
        *outage = Some(Failures {
            first_failure: outage.as_ref().map_or(now, |outage| outage.first_failure),
            last_failure: now,
            cause,
        });
    }

    fn failures(&self) -> MutexGuard<'_, Option<Failures>> {
        self.0.outage.lock()
    }
}
