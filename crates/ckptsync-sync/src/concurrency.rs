//! Runs transfers concurrently, and adapts how many run at once.
//!
//! No fixed number suits both a home connection and a data centre, and we cannot tell which one we
//! have. So the limiter tries double and half its limit, and keeps the lowest limit that loses no
//! throughput.

use std::iter::repeat;
use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::{Error, Result};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::task::{join_error, task_with_guard};

/// A doubled limit is kept if it multiplies the throughput by at least this.
const WORTH_RAISING: f64 = 1.15;
/// A halved limit is kept if this share of the throughput remains. Measurements vary by a few
/// percent anyway.
const WORTH_LOWERING: f64 = 0.9;
/// How many rounds of measurement pass between a trial that did not help and the next trial.
const ROUNDS_BETWEEN_TRIALS: u32 = 16;
/// If the throughput grows or shrinks by this factor, the network has changed, and the next trial
/// starts early.
const SIGNIFICANT_CHANGE: f64 = 2.0;
/// The fewest transfers in one round of measurement.
const SHORTEST_ROUND: usize = 8;
/// Transfers that take longer than this are limited by bandwidth and not by round trips, so running
/// more of them would only slow each one down.
const SLOW_TRANSFER: Duration = Duration::from_secs(10);
/// A transfer holds a socket and one or two files, and several limiters may be in use.
const DESCRIPTORS_PER_TRANSFER: u64 = 8;

/// A semaphore whose number of permits adapts to the throughput. Permits are granted in the order
/// in which they were asked for, and clones share them.
#[derive(Clone, Debug)]
pub(crate) struct ConcurrencyLimiter {
    free: Arc<Semaphore>,
    state: Arc<Mutex<State>>,
}

#[derive(Debug)]
struct State {
    search: LimitSearch,
    in_use: usize,
    /// How many permits to discard as they are returned, because the limit has been lowered.
    surplus: usize,
    /// Counts the changes of the limit. A transfer that began under an earlier limit says nothing
    /// about the current one.
    generation: u64,
    round: Round,
}

#[derive(Debug, Default)]
struct Round {
    transfers: usize,
    work: u64,
    time: Duration,
}

/// The right to make one transfer.
pub(crate) struct Permit {
    limiter: ConcurrencyLimiter,
    permit: Option<OwnedSemaphorePermit>,
    generation: u64,
    since: Instant,
}

impl ConcurrencyLimiter {
    /// For the parts of large files.
    pub(crate) fn for_parts() -> Self {
        Self::new(4, 8, 512)
    }

    /// For the ranges of a very large download. Each doubling costs a round of transfers, so this
    /// starts with enough of them to fill 10 Gbit/s from a distant server.
    pub(crate) fn for_long_ranges() -> Self {
        Self::new(4, descriptor_limit().clamp(8, 32) as usize, 512)
    }

    /// For whole files. Each small file costs a round trip, so many run at once.
    pub(crate) fn for_files() -> Self {
        Self::new(16, 32, 256)
    }

    fn new(lowest: usize, limit: usize, highest: usize) -> Self {
        let highest = descriptor_limit().clamp(limit as u64, highest as u64);
        let state = State {
            search: LimitSearch::new(lowest, limit, highest as usize),
            in_use: 0,
            surplus: 0,
            generation: 0,
            round: Round::default(),
        };
        Self {
            free: Arc::new(Semaphore::new(limit)),
            state: Arc::new(Mutex::new(state)),
        }
    }

    pub(crate) async fn acquire(&self) -> Permit {
        // The semaphore is never closed.
        let permit = self.free.clone().acquire_owned().await.ok();
        let mut state = self.state.lock();
        state.in_use += 1;
        Permit {
            limiter: self.clone(),
            permit,
            generation: state.generation,
            since: Instant::now(),
        }
    }

    fn resize(&self, state: &mut State, before: usize) {
        let limit = state.search.limit;
        tracing::trace!("changed the concurrency limit from {before} to {limit}");
        state.generation += 1;
        state.surplus += before.saturating_sub(limit);
        let added = limit.saturating_sub(before);
        let kept = added.min(state.surplus);
        state.surplus -= kept;
        self.free.add_permits(added - kept);
        state.surplus -= self.free.forget_permits(state.surplus);
    }
}

/// How many transfers the limit on open files allows.
fn descriptor_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / DESCRIPTORS_PER_TRANSFER
}

impl Permit {
    /// Records that the transfer has succeeded. `work` may be in bytes or in files, as long as one
    /// limiter always gets the same unit.
    pub(crate) fn finish(self, work: u64) {
        let mut state = self.limiter.state.lock();
        let limit = state.search.limit;
        // Throughput says nothing about the limit unless most permits are in use.
        if self.generation != state.generation || state.in_use * 4 < limit * 3 {
            return;
        }
        state.round.transfers += 1;
        state.round.work += work;
        state.round.time += self.since.elapsed();
        if state.round.transfers < (limit / 2).max(SHORTEST_ROUND) {
            return;
        }
        let round = std::mem::take(&mut state.round);
        if round.time.is_zero() {
            return;
        }
        // The limit times the rate of one transfer. Counting completions per second would be
        // unreliable, because they come in bursts.
        let throughput = limit as f64 * round.work as f64 / round.time.as_secs_f64();
        let is_slow = round.time / round.transfers as u32 > SLOW_TRANSFER;
        state.search.step(throughput, is_slow);
        if state.search.limit != limit {
            self.limiter.resize(&mut state, limit);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.limiter.state.lock();
        state.in_use -= 1;
        if let Some(permit) = self.permit.take()
            && state.surplus > 0
        {
            state.surplus -= 1;
            permit.forget();
        }
    }
}

/// Runs `jobs`, one for each file, with an adaptive concurrency limit, and returns their results in
/// order. The first error cancels them all, and so does dropping the future.
pub(crate) fn run_file_jobs<'a, T, Job>(
    jobs: impl Iterator<Item = Job> + Send + 'a,
) -> BoxFuture<'a, Result<Vec<T>>>
where
    T: Send + 'static,
    Job: Future<Output = Result<T>> + Send + 'static,
{
    // Without the box, the compiler cannot prove that the future is `Send` for all lifetimes of the
    // closures.
    Box::pin(async {
        run_jobs(
            &ConcurrencyLimiter::for_files(),
            repeat(1).zip(jobs),
            usize::MAX,
        )
        .await
    })
}

/// Spawns each job once it has a permit from `limiter`, and runs no more than `at_once` at a time.
/// Each job is paired with its amount of work.
pub(crate) async fn run_jobs<T, Job>(
    limiter: &ConcurrencyLimiter,
    jobs: impl Iterator<Item = (u64, Job)> + Send,
    at_once: usize,
) -> Result<Vec<T>>
where
    T: Send + 'static,
    Job: Future<Output = Result<T>> + Send + 'static,
{
    let mut jobs = jobs.enumerate().peekable();
    let (mut running, mut results) = (JoinSet::new(), Vec::new());
    // This is kept across iterations, so that it keeps its place in the queue.
    let mut next_permit = Box::pin(limiter.acquire());
    loop {
        let may_start = running.len() < at_once && jobs.peek().is_some();
        tokio::select! {
            biased;
            Some(ended) = running.join_next() => results.push(ended.map_err(join_error)??),
            permit = &mut next_permit, if may_start => {
                next_permit.set(limiter.acquire());
                if let Some((index, (work, job))) = jobs.next() {
                    running.spawn(task_with_guard(async move {
                        let value = job.await?;
                        permit.finish(work);
                        Ok::<_, Error>((index, value))
                    }));
                }
            }
            else => break,
        }
    }
    results.sort_unstable_by_key(|(index, _)| *index);
    Ok(results.into_iter().map(|(_, value)| value).collect())
}

/// Chooses the limit for each round from the throughput of the previous one.
#[derive(Debug)]
struct LimitSearch {
    limit: usize,
    bounds: (usize, usize),
    raising: bool,
    /// If this round is a trial, the limit and the throughput before it.
    tried_from: Option<(usize, f64)>,
    rounds_until_trial: u32,
    /// The throughput when the last trial ended.
    baseline: f64,
}

impl LimitSearch {
    fn new(lowest: usize, limit: usize, highest: usize) -> Self {
        Self {
            limit,
            bounds: (lowest, highest),
            raising: true,
            tried_from: None,
            rounds_until_trial: 0,
            baseline: 0.0,
        }
    }

    fn step(&mut self, throughput: f64, is_slow: bool) {
        if let Some((limit, before)) = self.tried_from.take() {
            let needed = match self.raising {
                true => WORTH_RAISING,
                false => WORTH_LOWERING,
            };
            if throughput < before * needed {
                self.limit = limit;
                return self.reverse(before);
            }
        } else if self.rounds_until_trial > 0 {
            self.rounds_until_trial -= 1;
            // The network changed during this round, so the next round is the baseline for a trial.
            if !(self.baseline / SIGNIFICANT_CHANGE..self.baseline * SIGNIFICANT_CHANGE)
                .contains(&throughput)
            {
                (self.rounds_until_trial, self.raising) = (0, throughput > self.baseline);
            }
            return;
        }
        self.raising &= !is_slow;
        let next = match self.raising {
            true => (self.limit * 2).min(self.bounds.1),
            false => (self.limit / 2).max(self.bounds.0),
        };
        if next == self.limit {
            return self.reverse(throughput);
        }
        self.tried_from = Some((self.limit, throughput));
        self.limit = next;
    }

    fn reverse(&mut self, throughput: f64) {
        self.baseline = throughput;
        self.raising = !self.raising;
        self.rounds_until_trial = ROUNDS_BETWEEN_TRIALS;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::sync::mpsc::channel;

    use tokio::time::sleep;

    use super::*;
    use crate::task::{blocking, hold_guard_during};

    const PART: u64 = 8 << 20;

    /// The bytes a second of the whole network and of one connection, and the latency of a
    /// response.
    #[derive(Clone, Copy)]
    struct Network(f64, f64, Duration);

    const HOME: Network = Network(2.5e6, 2.5e6, Duration::from_millis(20));
    const OFFICE: Network = Network(125e6, 80e6, Duration::from_millis(20));
    const DATA_CENTRE: Network = Network(12.5e9, 80e6, Duration::from_millis(50));

    /// Simulates parts of varying speed. Returns the share of the capacity that was used, and the
    /// most parts that ran at once.
    async fn simulate(
        limiter: &ConcurrencyLimiter,
        Network(capacity, each, wait): Network,
        parts: u64,
    ) -> (f64, usize) {
        let counts = Arc::new([0; 2].map(AtomicUsize::new));
        let (mut jitter, start) = (fastrand::Rng::with_seed(7), Instant::now());
        let jobs = (0..parts).map(|_| {
            let (counts, jitter) = (counts.clone(), 0.5 + jitter.f64());
            let job = async move {
                let [now, most] = &*counts;
                sleep(wait.mul_f64(jitter)).await;
                most.fetch_max(now.fetch_add(1, Relaxed) + 1, Relaxed);
                for _ in 0..4 {
                    let rate = (each * jitter).min(capacity / now.load(Relaxed) as f64);
                    sleep(Duration::from_secs_f64(PART as f64 / 4.0 / rate)).await;
                }
                now.fetch_sub(1, Relaxed);
                Ok(())
            };
            (PART, job)
        });
        run_jobs(limiter, jobs, usize::MAX).await.unwrap();
        let used = (parts * PART) as f64 / start.elapsed().as_secs_f64() / capacity;
        (used, counts[1].load(Relaxed))
    }

    fn parts_limiter() -> ConcurrencyLimiter {
        let limiter = ConcurrencyLimiter::for_parts();
        // Ignore the limit on open files of the test process.
        limiter.state.lock().search.bounds.1 = 512;
        limiter
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_network_is_filled_with_few_connections() {
        for (network, allowed) in [(HOME, 8), (OFFICE, 16)] {
            let (used, most) = simulate(&parts_limiter(), network, 600).await;
            assert!(used > 0.9 && most <= allowed, "{used}, {most}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_hundred_gigabits_are_filled_and_the_limit_falls_when_the_network_slows() {
        let limiter = parts_limiter();
        let (used, _) = simulate(&limiter, DATA_CENTRE, 12_000).await;
        assert!(used > 0.75, "{used}");
        simulate(&limiter, OFFICE, 4_000).await;
        let (used, most) = simulate(&limiter, OFFICE, 600).await;
        assert!(used > 0.9 && most <= 16, "{used}, {most}");
    }

    #[tokio::test(start_paused = true)]
    async fn no_permit_is_lost_or_gained_as_the_limit_changes() {
        let limiter = parts_limiter();
        for network in [DATA_CENTRE, OFFICE, HOME, DATA_CENTRE] {
            simulate(&limiter, network, 500).await;
            let state = limiter.state.lock();
            assert_eq!((state.in_use, state.surplus), (0, 0));
            assert_eq!(limiter.free.available_permits(), state.search.limit);
        }
    }

    #[tokio::test]
    async fn a_guard_is_held_for_the_blocking_work_of_spawned_jobs_too() {
        let guard = Arc::new(());
        let seen = Arc::downgrade(&guard);
        let (end, ended) = channel::<()>();
        let (begin, begun) = tokio::sync::oneshot::channel();
        let job = blocking(move || Ok((begin.send(()), ended.recv())));
        tokio::select! {
            _ = hold_guard_during(guard, run_file_jobs([job].into_iter())) => unreachable!(),
            _ = begun => {}
        }
        assert!(seen.upgrade().is_some());
        drop(end);
    }
}
