//! When a request is timed out, and whether and when it is tried again.

use std::pin::pin;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use ckptsync_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::progress_clock::ProgressClock;

/// The pauses between attempts. Jitter makes each up to twice as long, so the longest is 10 s. It
/// keeps the parts of one upload from being retried all at the same moment.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times()
    .with_jitter();
const BRIEF_ATTEMPTS: u32 = 3;
/// When a request has failed this often while other requests succeeded in between, the problem is
/// with that request, and the backend as a whole is working.
const ISOLATED_FAILURES: u32 = 4;

/// For how long transient errors are retried.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RetryPolicy {
    /// For as long as the backend answers nothing at all.
    Forever,
    /// For twice the time-out, counted from the first failure or this moment, whichever is later.
    BoundedSince(Instant),
    /// A few attempts, for work that is repeated later anyway.
    Brief,
}

/// How long requests have been failing, and why the last one did.
#[derive(Clone, Debug)]
pub struct Outage {
    /// The time since the first failure.
    pub duration: Duration,
    /// The last error's text.
    pub cause: String,
}

/// A series of failed requests with no success among them.
#[derive(Debug)]
struct Failures {
    first: Instant,
    last: Instant,
    cause: String,
}

/// The retry settings of a context, and what its requests have found out about the backend.
#[derive(Debug)]
pub(super) struct RetryState {
    pub(super) timeout: Duration,
    pub(super) policy: watch::Sender<RetryPolicy>,
    last_answer: Mutex<Option<Instant>>,
    /// The shortest time that a successful attempt has taken.
    quickest_answer: Mutex<Option<Duration>>,
    failures: Mutex<Option<Failures>>,
}

impl RetryState {
    pub(super) fn new(timeout: Duration, last_answer: Option<Instant>) -> Self {
        Self {
            // A longer time-out would make no difference, and could overflow the clock.
            timeout: timeout.min(Duration::from_hours(24 * 365)),
            policy: watch::Sender::new(RetryPolicy::BoundedSince(Instant::now())),
            last_answer: Mutex::new(last_answer),
            quickest_answer: Mutex::new(None),
            failures: Mutex::new(None),
        }
    }

    pub(super) fn last_answer(&self) -> Option<Instant> {
        *self.last_answer.lock()
    }

    pub(super) fn quickest_answer(&self) -> Option<Duration> {
        *self.quickest_answer.lock()
    }

    pub(super) fn outage(&self) -> Option<Outage> {
        self.failures.lock().as_ref().map(|failures| Outage {
            duration: failures.first.elapsed(),
            cause: failures.cause.clone(),
        })
    }

    /// When the current outage began, if a request has failed within the last time-out.
    fn failing_since(&self) -> Option<Instant> {
        let failures = self.failures.lock();
        let failures = failures.as_ref()?;
        (failures.last.elapsed() < self.timeout).then_some(failures.first)
    }

    fn has_answered(&self) -> bool {
        self.last_answer().is_some()
    }

    fn note_success(&self) {
        *self.last_answer.lock() = Some(Instant::now());
        *self.failures.lock() = None;
    }

    fn note_answer_time(&self, time: Duration) {
        let mut quickest = self.quickest_answer.lock();
        *quickest = Some(quickest.map_or(time, |it| it.min(time)));
    }

    fn note_failure(&self, cause: String) {
        let now = Instant::now();
        let mut failures = self.failures.lock();
        *failures = Some(Failures {
            first: failures.as_ref().map_or(now, |failures| failures.first),
            last: now,
            cause,
        });
    }
}

/// The attempts at one request.
pub(crate) struct Attempts<'a> {
    state: &'a RetryState,
    action: String,
    policy: watch::Receiver<RetryPolicy>,
    pauses: ExponentialBackoff,
    started: Instant,
    failing_since: Option<Instant>,
    failures: u32,
    last_failure: Option<Instant>,
    isolated_failures: u32,
    stalls: u32,
}

impl<'a> Attempts<'a> {
    pub(super) fn new(state: &'a RetryState, action: String) -> Self {
        Self {
            state,
            action,
            policy: state.policy.subscribe(),
            pauses: BACKOFF.build(),
            started: Instant::now(),
            // A request that begins during an outage gets only the retry time that is left.
            failing_since: state.failing_since(),
            failures: 0,
            last_failure: None,
            isolated_failures: 0,
            stalls: 0,
        }
    }

    /// How long an attempt may go without progress. It grows after each stall, because network
    /// buffers can hide the progress of a very slow connection.
    pub(super) fn stall_limit(&self) -> Duration {
        let timeout = self.state.timeout;
        match *self.policy.borrow() {
            RetryPolicy::Forever => timeout * (1 << self.stalls.min(3)),
            _ if self.state.has_answered() => timeout * (1 << self.stalls.min(1)),
            _ => timeout.min(Duration::from_secs(10)).max(timeout / 3),
        }
    }

    /// Runs one attempt, and cancels it when `progress` has recorded nothing for too long.
    pub(crate) async fn run<T>(
        &mut self,
        progress: &ProgressClock,
        attempt: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (mut attempt, start) = (pin!(attempt), Instant::now());
        loop {
            let limit = self.stall_limit();
            let deadline = progress.idle_since() + limit;
            if deadline <= Instant::now() {
                self.stalls += 1;
                let message = format!("cannot {}: no progress for {limit:.0?}", self.action);
                return Err(Error::new(ErrorKind::Unavailable, message)
                    .with_hint("check the address and the network, or raise --timeout"));
            }
            // The first progress ends the allowance, which can make the deadline earlier.
            let next_check = deadline.min(Instant::now() + limit);
            tokio::select! {
                biased;
                result = &mut attempt => {
                    if result.is_ok() {
                        self.state.note_answer_time(start.elapsed());
                    }
                    return self.note_result(result);
                }
                _ = self.policy.changed() => {}
                () = sleep_until(next_check) => {}
            }
        }
    }

    /// Runs one attempt that enforces its own time-out.
    pub(super) async fn run_untimed<T>(
        &self,
        attempt: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.note_result(attempt.await)
    }

    fn note_result<T>(&self, result: Result<T>) -> Result<T> {
        match &result {
            Err(error) if error.kind() != ErrorKind::NotFound => {}
            _ => self.state.note_success(),
        }
        result
    }

    /// Forgets the failures so far. Call it when a failed attempt has still done part of the work.
    pub(crate) fn note_progress(&mut self) {
        self.state.note_success();
        self.failing_since = None;
        self.pauses = BACKOFF.build();
        (self.failures, self.last_failure, self.isolated_failures) = (0, None, 0);
    }

    /// Waits until the next attempt is due, or returns `error` if the request is to be given up.
    pub(crate) async fn pause_after(&mut self, error: Error) -> Result<()> {
        if !error.is_retryable() {
            return Err(error);
        }
        self.state.note_failure(error.to_string());
        let failing_since = *self.failing_since.get_or_insert_with(Instant::now);
        let timeout = self.state.timeout;
        let previous = self.last_failure.replace(Instant::now());
        let others_succeeded = previous.is_some() && self.state.last_answer() > previous;
        self.isolated_failures += u32::from(others_succeeded);
        self.failures = self.failures.saturating_add(1);
        let give_up_at = match *self.policy.borrow_and_update() {
            RetryPolicy::Forever => {
                (self.isolated_failures >= ISOLATED_FAILURES).then(|| failing_since + timeout * 2)
            }
            RetryPolicy::Brief if self.failures >= BRIEF_ATTEMPTS => return Err(error),
            RetryPolicy::Brief => None,
            RetryPolicy::BoundedSince(since) if self.state.has_answered() => {
                Some(failing_since.max(since) + timeout * 2)
            }
            RetryPolicy::BoundedSince(_) => Some(self.started + timeout / 10),
        };
        let now = Instant::now();
        let left = give_up_at.map_or(Duration::MAX, |end| end.saturating_duration_since(now));
        let Some(pause) = self.pauses.next().filter(|_| !left.is_zero()) else {
            return Err(error);
        };
        tracing::debug!("retrying: {error}");
        tokio::select! {
            biased;
            _ = self.policy.changed() => {}
            () = sleep(pause.min(left)) => {}
        }
        Ok(())
    }
}
