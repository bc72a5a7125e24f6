//! The settings and state that all requests to one backend share.

mod budget;
mod buffers;
mod progress_clock;
mod retry;
mod throttle;

use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::{Result, SyncClient, SyncOptions};
use tokio::time::Instant;

pub use buffers::aligned_buffer;
pub(crate) use buffers::{Buffers, Reservation};
pub(crate) use progress_clock::ProgressClock;
pub use retry::Outage;
use retry::{Attempts, RetryPolicy, RetryState};
use throttle::Throttle;

/// The time-out, retry policy, bandwidth limit and memory budget for one backend. Clones share all
/// of them.
///
/// Until the backend has answered once, requests are given up within seconds, because the likely
/// cause is a wrong address. After that they are retried for twice the time-out, or without limit
/// after [`retry_forever`](Self::retry_forever).
#[derive(Clone, Debug)]
pub struct TransferContext(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    retry: RetryState,
    throttle: Throttle,
    buffers: Arc<Buffers>,
}

impl Default for TransferContext {
    fn default() -> Self {
        Self::new(SyncOptions::default().timeout)
    }
}

impl TransferContext {
    /// The smallest memory budget, which holds one part.
    pub const LEAST_MEMORY: u64 = 8 << 20;

    /// A context that cancels a request after `timeout` without progress.
    pub fn new(timeout: Duration) -> Self {
        Self::with_memory(timeout, None)
    }

    /// Like [`Self::new`], with a budget for the bytes in flight. `None` chooses one from the
    /// machine's memory. Either is reduced to fit under `ulimit -v` and `ulimit -d`.
    pub fn with_memory(timeout: Duration, budget: Option<u64>) -> Self {
        let buffers = Buffers::new(budget::memory_budget(budget).max(Self::LEAST_MEMORY));
        Self::with_buffers(timeout, Arc::new(buffers))
    }

    fn with_buffers(timeout: Duration, buffers: Arc<Buffers>) -> Self {
        Self(Arc::new(Shared {
            retry: RetryState::new(timeout, None),
            throttle: Throttle::default(),
            buffers,
        }))
    }

    /// A new context that shares only the memory budget with this one.
    pub fn sharing_memory(&self, timeout: Duration) -> Self {
        Self::with_buffers(timeout, self.0.buffers.clone())
    }

    /// A context for another backend. It has the same settings and shares the memory budget, but
    /// keeps track of its own outages.
    pub fn for_other_backend(&self) -> Self {
        let other = self.sharing_memory(self.timeout());
        other.set_bwlimit(self.bwlimit());
        other
    }

    /// A context for work on the same backend that must not delay this one's, such as mirroring
    /// logs or deleting old checkpoints.
    ///
    /// It shares the bandwidth limit, under which its transfers give way to this one's. Its
    /// failures do not count as an outage of this one, and its retries are bounded. It has a small
    /// memory budget of its own, so a request that hangs holds no buffer that this one waits for.
    pub fn for_background(&self) -> Self {
        let budget = (self.memory() / 8).max(Self::LEAST_MEMORY);
        Self(Arc::new(Shared {
            retry: RetryState::new(self.timeout(), self.last_answer()),
            throttle: self.0.throttle.for_background(),
            buffers: Arc::new(Buffers::new(budget)),
        }))
    }

    /// How long a request may go without progress.
    pub fn timeout(&self) -> Duration {
        self.0.retry.timeout
    }

    /// The budget for the bytes in flight.
    pub fn memory(&self) -> u64 {
        self.0.buffers.budget()
    }

    /// Sets or lifts the bandwidth limit. It also applies to transfers that are under way.
    pub fn set_bwlimit(&self, bytes_per_second: Option<u64>) {
        self.0.throttle.set_rate(bytes_per_second);
    }

    /// The limit in bytes a second, if there is one.
    pub fn bwlimit(&self) -> Option<u64> {
        self.0.throttle.rate()
    }

    /// Retries transient errors for as long as the backend answers nothing at all. A request that
    /// keeps failing while others succeed is still given up, so one object cannot block the rest.
    pub fn retry_forever(&self) {
        self.0.retry.policy.send_replace(RetryPolicy::Forever);
    }

    /// Tries each request only a few times, for work that is repeated later anyway.
    pub fn retry_briefly(&self) {
        self.0.retry.policy.send_replace(RetryPolicy::Brief);
    }

    /// Ends [`Self::retry_forever`]. Requests that are waiting are retried at once, and from then
    /// on for a bounded time.
    pub fn limit_retries(&self) {
        self.0.retry.policy.send_if_modified(|policy| {
            let was_unlimited = *policy == RetryPolicy::Forever;
            if was_unlimited {
                *policy = RetryPolicy::BoundedSince(Instant::now());
            }
            was_unlimited
        });
    }

    /// When a request last succeeded.
    pub fn last_answer(&self) -> Option<Instant> {
        self.0.retry.last_answer()
    }

    /// Whether every request so far has taken at least 10 ms. Before the first, it is `false`.
    pub(crate) fn is_distant(&self) -> bool {
        self.0.retry.quickest_answer() >= Some(Duration::from_millis(10))
    }

    /// The current outage, if a request has failed and none has succeeded since.
    pub fn outage(&self) -> Option<Outage> {
        self.0.retry.outage()
    }

    /// Begins a request whose caller has its own retry loop. `action` completes the message
    /// `cannot {action}`.
    pub(crate) fn attempts(&self, action: String) -> Attempts<'_> {
        Attempts::new(&self.0.retry, action)
    }

    /// Makes a small request, with a time-out and retries.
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

    /// Makes a small request, with a time-out but without retries.
    pub(crate) async fn request_once<T>(
        &self,
        action: String,
        request: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let progress = ProgressClock::new(Duration::ZERO);
        self.attempts(action).run(&progress, request).await
    }

    /// Makes a request that records its progress on a clock, with a time-out and retries. Its first
    /// progress may take `allowance` longer than the time-out.
    pub(crate) async fn slow_request<T, Request>(
        &self,
        action: String,
        allowance: Duration,
        request: impl Fn(ProgressClock) -> Request,
    ) -> Result<T>
    where
        Request: Future<Output = Result<T>>,
    {
        let mut attempts = self.attempts(action);
        loop {
            let progress = ProgressClock::new(allowance);
            match attempts.run(&progress, request(progress.clone())).await {
                Ok(value) => return Ok(value),
                Err(error) => attempts.pause_after(error).await?,
            }
        }
    }

    /// Calls a `SyncClient`, with retries. The client enforces the time-out in its options itself.
    pub(crate) async fn call_client<T, Call>(&self, call: impl Fn(SyncOptions) -> Call) -> Result<T>
    where
        Call: Future<Output = Result<T>>,
    {
        let mut attempts = self.attempts(String::new());
        loop {
            let options = SyncOptions::default()
                .with_timeout(attempts.stall_limit())
                .with_bwlimit(self.bwlimit());
            match attempts.run_untimed(call(options)).await {
                Ok(value) => return Ok(value),
                Err(error) => attempts.pause_after(error).await?,
            }
        }
    }

    /// Like [`Self::call_client`], for a call that sends file data and so uses the bandwidth limit.
    ///
    /// A tool keeps the rate that it was started with, so a background call cannot be slowed down.
    /// It is cancelled and started again later, if `client` leaves files whole when that happens.
    pub(crate) async fn send_with_client<T, Call>(
        &self,
        client: &dyn SyncClient,
        call: impl Fn(SyncOptions) -> Call,
    ) -> Result<T>
    where
        Call: Future<Output = Result<T>>,
    {
        let capabilities = client.capabilities();
        if !capabilities.bwlimit {
            return self.call_client(call).await;
        }
        loop {
            let _slot = self.throttle().start_transfer().await;
            tokio::select! {
                biased;
                result = self.call_client(&call) => return result,
                () = self.throttle().until_preempted(), if capabilities.incremental => {}
            }
        }
    }

    pub(crate) fn throttle(&self) -> &Throttle {
        &self.0.throttle
    }

    pub(crate) fn buffers(&self) -> &Buffers {
        &self.0.buffers
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::path::Path;
    use std::sync::atomic::{AtomicU32, Ordering};

    use ckptsync_core::{Error, ErrorKind, Key, SyncCapabilities};
    use futures::FutureExt;
    use tokio::time::sleep;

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
    async fn a_backend_is_distant_until_it_has_answered_quickly() {
        let context = TransferContext::default();
        assert!(!context.is_distant());
        for (millis, is_distant) in [(50, true), (1, false), (50, false)] {
            let request = || sleep(Duration::from_millis(millis)).map(Ok);
            context.request("list".into(), request).await.unwrap();
            assert_eq!(context.is_distant(), is_distant);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_permanent_error_is_not_retried() {
        assert!(
            failing(&answered_context().await, ErrorKind::Denied)
                .await
                .is_zero()
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_begins_late_in_an_outage_gets_only_the_time_that_is_left() {
        let context = answered_context().await;
        assert_eq!(
            failing(&context, ErrorKind::Unavailable).await.as_secs(),
            60
        );
        assert!(failing(&context, ErrorKind::Unavailable).await.is_zero());
        assert_eq!(context.outage().unwrap().duration.as_secs(), 60);
    }

    #[tokio::test(start_paused = true)]
    async fn unlimited_retries_end_a_minute_after_they_are_limited() {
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
    async fn a_slow_request_is_not_timed_out_while_it_makes_progress() {
        let context = answered_context().await;
        let calls = AtomicU32::new(0);
        let slow_write = |progress: ProgressClock| {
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
            .slow_request("write".into(), Duration::ZERO, slow_write)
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
    async fn a_background_request_gives_up_quickly_and_causes_no_foreground_outage() {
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

    /// Stands in for rsync, which keeps a bandwidth limit and replaces files atomically.
    #[derive(Debug)]
    struct IncrementalClient;

    #[async_trait::async_trait]
    impl SyncClient for IncrementalClient {
        fn capabilities(&self) -> SyncCapabilities {
            SyncCapabilities::default()
                .with_bwlimit()
                .with_incremental()
        }

        async fn sync_up(&self, _: &Path, _: &Key, _: &SyncOptions) -> Result<()> {
            unreachable!()
        }

        async fn sync_down(&self, _: &Key, _: &Path, _: &SyncOptions) -> Result<()> {
            unreachable!()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn under_a_limit_a_background_tool_is_stopped_while_a_foreground_tool_runs() {
        for (limit, background_end) in [(Some(10 << 20), 130), (None, 60)] {
            let (context, start) = (TransferContext::default(), Instant::now());
            context.set_bwlimit(limit);
            let send = async |context: TransferContext, delay| {
                sleep(Duration::from_secs(delay)).await;
                let call = |_| sleep(MINUTE).map(Ok);
                context
                    .send_with_client(&IncrementalClient, call)
                    .await
                    .unwrap();
                start.elapsed().as_secs()
            };
            let ends = tokio::join!(send(context.for_background(), 0), send(context, 10));
            assert_eq!(ends, (background_end, 70));
        }
    }
}
