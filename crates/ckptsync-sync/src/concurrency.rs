//! How many transfers go at once.
//!
//! No fixed number suits both a home line and a data centre, and nothing tells us which this is. So
//! a window tries twice its width and half of it, and keeps the narrowest that loses no throughput.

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

/// Twice the width is kept if it moves this much more.
const WORTH_WIDENING: f64 = 1.15;
/// Half the width is kept if it still moves this much. Rounds differ by some hundredths anyway.
const WORTH_NARROWING: f64 = 0.9;
/// The rounds between a trial that failed and the next.
const REST: u32 = 16;
/// A rest ends early if throughput grows or shrinks by this factor: the link has changed.
const UPHEAVAL: f64 = 2.0;
/// The fewest transfers that make a round.
const SHORTEST_ROUND: usize = 8;
/// Transfers that take longer are not waiting for round trips, and more would only starve them.
const CRAWLING: Duration = Duration::from_secs(10);
/// A transfer holds a socket and a file or two, and several windows may be open.
const DESCRIPTORS_PER_LANE: u64 = 8;

/// Hands out lanes, first come first served. Clones share them.
#[derive(Clone, Debug)]
pub(crate) struct ConcurrencyLimiter {
    free: Arc<Semaphore>,
    state: Arc<Mutex<State>>,
}

#[derive(Debug)]
struct State {
    search: Search,
    in_use: usize,
    /// Lanes to close as they come back, after the window has narrowed.
    surplus: usize,
    /// Counts the changes of width. A transfer that began before the last says nothing of this one.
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

    /// For whole files. Small ones cost a round trip each, so many go at once.
    pub(crate) fn for_files() -> Self {
        Self::new(16, 32, 256)
    }

    fn new(narrowest: usize, width: usize, widest: usize) -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let widest = (descriptors / DESCRIPTORS_PER_LANE).clamp(width as u64, widest as u64);
        let state = State {
            search: Search::new(narrowest, width, widest as usize),
            in_use: 0,
            surplus: 0,
            generation: 0,
            round: Round::default(),
        };
        Self {
            free: Arc::new(Semaphore::new(width)),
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
        let width = state.search.width;
        tracing::trace!("{width} transfers at once, after {before}");
        state.generation += 1;
        state.surplus += before.saturating_sub(width);
        let added = width.saturating_sub(before);
        let reprieved = added.min(state.surplus);
        state.surplus -= reprieved;
        self.free.add_permits(added - reprieved);
        state.surplus -= self.free.forget_permits(state.surplus);
    }
}

impl Permit {
    /// The transfer has succeeded. `work` is in any one unit: bytes, or files.
    pub(crate) fn finish(self, work: u64) {
        let mut state = self.limiter.state.lock();
        let width = state.search.width;
        // A window that is not full says nothing of its width.
        if self.generation != state.generation || state.in_use * 4 < width * 3 {
            return;
        }
        state.round.transfers += 1;
        state.round.work += work;
        state.round.time += self.since.elapsed();
        if state.round.transfers < (width / 2).max(SHORTEST_ROUND) {
            return;
        }
        let round = std::mem::take(&mut state.round);
        if round.time.is_zero() {
            return;
        }
        // Lanes times the rate of each. Counting completions would be at the mercy of their bursts.
        let throughput = width as f64 * round.work as f64 / round.time.as_secs_f64();
        let is_crawling = round.time / round.transfers as u32 > CRAWLING;
        state.search.step(throughput, is_crawling);
        if state.search.width != width {
            self.limiter.resize(&mut state, width);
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

/// Runs `jobs`, one for each file, as many at once as pays, and gives their results in order. The
/// first error, or a drop, stops them all.
pub(crate) fn run_file_jobs<'a, T, Job>(
    jobs: impl Iterator<Item = Job> + Send + 'a,
) -> BoxFuture<'a, Result<Vec<T>>>
where
    T: Send + 'static,
    Job: Future<Output = Result<T>> + Send + 'static,
{
    // Boxing settles the closures' lifetimes, which the compiler otherwise cannot prove `Send`.
    Box::pin(async {
        run_jobs(
            &ConcurrencyLimiter::for_files(),
            repeat(1).zip(jobs),
            usize::MAX,
        )
        .await
    })
}

/// Runs each job as a task once it has a lane of `window`, and never more than `at_once`. Each comes
/// with the amount of work that it is.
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
    // It outlives each turn of the loop, to keep its place in the queue.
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

/// Chooses the width of each round from the throughput of the last.
#[derive(Debug)]
struct Search {
    width: usize,
    bounds: (usize, usize),
    widening: bool,
    /// The width and the throughput before this round's, if it is a trial.
    tried_from: Option<(usize, f64)>,
    rest: u32,
    /// The throughput when the rest began.
    usual: f64,
}

impl Search {
    fn new(narrowest: usize, width: usize, widest: usize) -> Self {
        Self {
            width,
            bounds: (narrowest, widest),
            widening: true,
            tried_from: None,
            rest: 0,
            usual: 0.0,
        }
    }

    fn step(&mut self, throughput: f64, is_crawling: bool) {
        if let Some((width, before)) = self.tried_from.take() {
            let needed = match self.widening {
                true => WORTH_WIDENING,
                false => WORTH_NARROWING,
            };
            if throughput < before * needed {
                self.width = width;
                return self.turn_round(before);
            }
        } else if self.rest > 0 {
            self.rest -= 1;
            // This round saw both the old link and the new, so a trial is measured against the next.
            if !(self.usual / UPHEAVAL..self.usual * UPHEAVAL).contains(&throughput) {
                (self.rest, self.widening) = (0, throughput > self.usual);
            }
            return;
        }
        self.widening &= !is_crawling;
        let next = match self.widening {
            true => (self.width * 2).min(self.bounds.1),
            false => (self.width / 2).max(self.bounds.0),
        };
        if next == self.width {
            return self.turn_round(throughput);
        }
        self.tried_from = Some((self.width, throughput));
        self.width = next;
    }

    fn turn_round(&mut self, throughput: f64) {
        self.usual = throughput;
        self.widening = !self.widening;
        self.rest = REST;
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

    /// Bytes a second for the link and for one connection, and the wait for each answer.
    #[derive(Clone, Copy)]
    struct Path(f64, f64, Duration);

    const HOME: Path = Path(2.5e6, 2.5e6, Duration::from_millis(20));
    const OFFICE: Path = Path(125e6, 80e6, Duration::from_millis(20));
    const DATA_CENTRE: Path = Path(12.5e9, 80e6, Duration::from_millis(50));

    /// Moves parts of uneven luck. Gives the share of the link that was used, and the most at once.
    async fn drive(
        limiter: &ConcurrencyLimiter,
        Path(link, each, wait): Path,
        parts: u64,
    ) -> (f64, usize) {
        let counts = Arc::new([0; 2].map(AtomicUsize::new));
        let (mut luck, start) = (fastrand::Rng::with_seed(7), Instant::now());
        let jobs = (0..parts).map(|_| {
            let (counts, luck) = (counts.clone(), 0.5 + luck.f64());
            let job = async move {
                let [now, most] = &*counts;
                sleep(wait.mul_f64(luck)).await;
                most.fetch_max(now.fetch_add(1, Relaxed) + 1, Relaxed);
                for _ in 0..4 {
                    let rate = (each * luck).min(link / now.load(Relaxed) as f64);
                    sleep(Duration::from_secs_f64(PART as f64 / 4.0 / rate)).await;
                }
                now.fetch_sub(1, Relaxed);
                Ok(())
            };
            (PART, job)
        });
        run_jobs(limiter, jobs, usize::MAX).await.unwrap();
        let used = (parts * PART) as f64 / start.elapsed().as_secs_f64() / link;
        (used, counts[1].load(Relaxed))
    }

    fn parts_window() -> ConcurrencyLimiter {
        let limiter = ConcurrencyLimiter::for_parts();
        // Whatever this process may open.
        limiter.state.lock().search.bounds.1 = 512;
        limiter
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_line_is_filled_with_few_connections() {
        for (path, allowed) in [(HOME, 8), (OFFICE, 16)] {
            let (used, most) = drive(&parts_window(), path, 600).await;
            assert!(used > 0.9 && most <= allowed, "{used}, {most}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_hundred_gigabits_are_filled_and_the_window_narrows_when_they_go() {
        let limiter = parts_window();
        let (used, _) = drive(&limiter, DATA_CENTRE, 12_000).await;
        assert!(used > 0.75, "{used}");
        drive(&limiter, OFFICE, 4_000).await;
        let (used, most) = drive(&limiter, OFFICE, 600).await;
        assert!(used > 0.9 && most <= 16, "{used}, {most}");
    }

    #[tokio::test(start_paused = true)]
    async fn no_lane_is_lost_or_gained_as_the_width_changes() {
        let limiter = parts_window();
        for path in [DATA_CENTRE, OFFICE, HOME, DATA_CENTRE] {
            drive(&limiter, path, 500).await;
            let state = limiter.state.lock();
            assert_eq!((state.in_use, state.surplus), (0, 0));
            assert_eq!(limiter.free.available_permits(), state.search.width);
        }
    }

    #[tokio::test]
    async fn the_tasks_of_a_transfer_pass_the_guard_on_to_their_threads() {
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
