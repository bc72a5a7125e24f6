//! Time-outs and retries of one request.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Result};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::{RetryPolicy, TransferContext};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const BRIEF_ATTEMPTS: u32 = 3;
/// After this many failures with a success of another request before each, the fault is taken to be
/// this request's own, and no outage.
const LONE_FAILURES: u32 = 4;

/// When an attempt last made progress, and how many bytes it has moved.
#[derive(Clone, Debug)]
pub(crate) struct ProgressClock(Arc<Mutex<(Instant, u64)>>);

impl ProgressClock {
    /// The time-out starts after `allowance`, or with the first beat.
    pub(crate) fn new(allowance: Duration) -> Self {
        Self(Arc::new(Mutex::new((Instant::now() + allowance, 0))))
    }

    /// `bytes` have moved, and we will now hold the transfer back for `delay` ourselves.
    pub(crate) fn record(&self, bytes: usize, delay: Duration) {
        let mut state = self.state();
        *state = (Instant::now() + delay, state.1 + bytes as u64);
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.state().1
    }

    fn state(&self) -> MutexGuard<'_, (Instant, u64)> {
        self.0.lock()
    }
}

/// The attempts at one request.
pub(crate) struct Attempts<'a> {
    context: &'a TransferContext,
    action: String,
    policy: watch::Receiver<RetryPolicy>,
    started: Instant,
    failing_since: Option<Instant>,
    failures: u32,
    last_failure: Option<Instant>,
    lone_failures: u32,
    stalls: u32,
}

impl<'a> Attempts<'a> {
    pub(crate) fn new(context: &'a TransferContext, action: String) -> Self {
        // A request made in the middle of an outage does not wait it out a second time.
        let outage = context.failures().clone();
        let ongoing = outage.filter(|outage| outage.last_failure.elapsed() < context.timeout());
        Self {
            context,
            action,
            policy: context.0.policy.subscribe(),
            started: Instant::now(),
            failing_since: ongoing.map(|outage| outage.first_failure),
            failures: 0,
            last_failure: None,
            lone_failures: 0,
            stalls: 0,
        }
    }

    /// How long an attempt may go without progress. It grows after each stall, because buffers on
    /// the way can hide the progress of a very slow link.
    pub(super) fn stall_limit(&self) -> Duration {
        let timeout = self.context.timeout();
        match *self.policy.borrow() {
            RetryPolicy::Forever => timeout * (1 << self.stalls.min(3)),
            _ if self.context.has_answered() => timeout * (1 << self.stalls.min(1)),
            _ => timeout.min(Duration::from_secs(10)).max(timeout / 3),
        }
    }

    /// Runs one attempt, and drops it when `pulse` has been still for too long.
    pub(crate) async fn watch<T>(
        &mut self,
        progress: &ProgressClock,
        attempt: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut attempt = pin!(attempt);
        loop {
            let limit = self.stall_limit();
            let deadline = progress.state().0 + limit;
            if deadline <= Instant::now() {
                self.stalls += 1;
                let message = format!("cannot {}: no progress for {limit:.0?}", self.action);
                return Err(Error::new(ErrorKind::Unavailable, message)
                    .with_hint("check the address and the network, or raise --timeout"));
            }
            // A first beat ends the allowance, and so can sync_item the deadline forward.
            let next_check = deadline.min(Instant::now() + limit);
            tokio::select! {
                biased;
                result = &mut attempt => return self.noted(result),
                _ = self.policy.changed() => {}
                () = sleep_until(next_check) => {}
            }
        }
    }

    /// Runs one attempt that keeps its own time-out.
    pub(super) async fn unwatched<T>(&self, attempt: impl Future<Output = Result<T>>) -> Result<T> {
        self.noted(attempt.await)
    }

    fn noted<T>(&self, result: Result<T>) -> Result<T> {
        match &result {
            Err(error) if error.kind() != ErrorKind::NotFound => {}
            _ => self.context.note_success(),
        }
        result
    }

    /// The failed attempt still moved the work forward, so patience starts anew.
    pub(crate) fn note_progress(&mut self) {
        self.context.note_success();
        self.failing_since = None;
        (self.failures, self.last_failure, self.lone_failures) = (0, None, 0);
    }

    /// Waits until the next attempt is due, or gives `error` back if there is to be none.
    pub(crate) async fn pause_after(&mut self, error: Error) -> Result<()> {
        if !error.is_retryable() {
            return Err(error);
        }
        self.context.note_failure(error.to_string());
        let failing_since = *self.failing_since.get_or_insert_with(Instant::now);
        let timeout = self.context.timeout();
        let previous = self.last_failure.replace(Instant::now());
        self.lone_failures +=
            u32::from(previous.is_some() && self.context.last_answer() > previous);
        let give_up_at = match *self.policy.borrow_and_update() {
            RetryPolicy::Forever => {
                (self.lone_failures >= LONE_FAILURES).then(|| failing_since + timeout * 2)
            }
            RetryPolicy::Brief if self.failures + 1 >= BRIEF_ATTEMPTS => return Err(error),
            RetryPolicy::Brief => None,
            RetryPolicy::BoundedSince(since) if self.context.has_answered() => {
                Some(failing_since.max(since) + timeout * 2)
            }
            RetryPolicy::BoundedSince(_) => Some(self.started + timeout / 10),
        };
        let now = Instant::now();
        let left = give_up_at.map_or(Duration::MAX, |end| end.saturating_duration_since(now));
        if left.is_zero() {
            return Err(error);
        }
        tracing::debug!("retrying: {error}");
        let pause = (FIRST_PAUSE * (1 << self.failures.min(8))).min(LONGEST_PAUSE);
        self.failures = self.failures.saturating_add(1);
        // Jitter keeps the parts of one upload from coming back together.
        let pause = pause.mul_f64(0.5 + fastrand::f64() / 2.0).min(left);
        tokio::select! {
            biased;
            _ = self.policy.changed() => {}
            () = sleep(pause) => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    async fn failing(context: &TransferContext, kind: ErrorKind) -> Duration {
        let start = Instant::now();
        let request = || async { Err::<(), _>(Error::new(kind, "no")) };
        let error = context.request("list".into(), request).await.unwrap_err();
        assert_eq!(error.kind(), kind);
        start.elapsed()
    }

    async fn answered_context() -> TransferContext {
        let context = TransferContext::default();
        context
            .request("list".into(), || async { Ok(()) })
            .await
            .unwrap();
        context
    }

    #[tokio::test(start_paused = true)]
    async fn an_address_that_never_answered_is_given_up_within_seconds() {
        assert_eq!(
            failing(&TransferContext::default(), ErrorKind::Unavailable)
                .await
                .as_secs(),
            3
        );

        let start = Instant::now();
        let context = TransferContext::default();
        let hung = context
            .request("list s3://b".into(), pending::<Result<()>>)
            .await;
        assert_eq!(
            hung.unwrap_err().to_string(),
            "cannot list s3://b: no progress for 10s"
        );
        assert_eq!(start.elapsed().as_secs(), 10);
    }

    #[tokio::test(start_paused = true)]
    async fn a_lasting_fault_is_not_retried() {
        assert!(
            failing(&answered_context().await, ErrorKind::Denied)
                .await
                .is_zero()
        );
    }

    #[tokio::test(start_paused = true)]
    async fn one_outage_is_waited_out_once() {
        let context = answered_context().await;
        assert_eq!(
            failing(&context, ErrorKind::Unavailable).await.as_secs(),
            60
        );
        assert!(failing(&context, ErrorKind::Unavailable).await.is_zero());
        assert_eq!(context.outage().unwrap().duration.as_secs(), 60);
    }

    #[tokio::test(start_paused = true)]
    async fn a_persisting_link_retries_until_a_minute_after_it_winds_down() {
        let context = answered_context().await;
        context.retry_forever();
        let limit_retries = async {
            sleep(MINUTE * 60).await;
            context.limit_retries();
        };
        let (elapsed, ()) = tokio::join!(failing(&context, ErrorKind::Unavailable), limit_retries);
        assert_eq!(elapsed.as_secs(), 61 * 60);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_request_lives_for_as_long_as_it_makes_progress() {
        let context = answered_context().await;
        let calls = AtomicU32::new(0);
        let crawl = |progress: ProgressClock| {
            calls.fetch_add(1, Ordering::Relaxed);
            async move {
                for _ in 0..100 {
                    sleep(MINUTE / 3).await;
                    progress.record(1, Duration::ZERO);
                }
                Ok(())
            }
        };
        context
            .slow_request("write".into(), Duration::ZERO, crawl)
            .await
            .unwrap();
        assert_eq!(calls.into_inner(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_fails_while_others_succeed_is_not_retried_for_ever() {
        let context = answered_context().await;
        context.retry_forever();
        let others = async {
            loop {
                sleep(Duration::from_secs(2)).await;
                context
                    .request("list".into(), || async { Ok(()) })
                    .await
                    .unwrap();
            }
        };
        tokio::select! {
            elapsed = failing(&context, ErrorKind::Unavailable) => assert_eq!(elapsed.as_secs(), 60),
            () = others => {}
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_background_failure_is_brief_and_no_outage_of_the_foreground() {
        let context = answered_context().await;
        context.retry_forever();
        let background = context.for_background();
        background.retry_briefly();
        assert_eq!(
            failing(&background, ErrorKind::Unavailable).await.as_secs(),
            0
        );
        assert!(background.outage().is_some() && context.outage().is_none());
    }
}
