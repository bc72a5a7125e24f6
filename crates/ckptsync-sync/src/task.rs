//! Work off the calling task.

use std::iter::repeat;

use ckptsync_core::{Error, ErrorKind, Result};
use futures::future::BoxFuture;
use tokio::task::{JoinError, JoinSet};

use crate::concurrency::Window;
use crate::guarded::{under_guard, with_guard};

/// Runs file system or hashing work off the async threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let work = with_guard(work);
    let (result, _guard) = tokio::task::spawn_blocking(work).await.map_err(lost)?;
    result
}

/// Runs `jobs`, one for each file, as many at once as pays, and gives their results in order. The
/// first error, or a drop, stops them all.
pub(crate) fn adaptively<'a, T, Job>(
    jobs: impl Iterator<Item = Job> + Send + 'a,
) -> BoxFuture<'a, Result<Vec<T>>>
where
    T: Send + 'static,
    Job: Future<Output = Result<T>> + Send + 'static,
{
    // Boxing settles the closures' lifetimes, which the compiler otherwise cannot prove `Send`.
    Box::pin(async { in_lanes(&Window::for_files(), repeat(1).zip(jobs), usize::MAX).await })
}

/// Runs each job as a task once it has a lane of `window`, and never more than `at_once`. Each comes
/// with the amount of work that it is.
pub(crate) async fn in_lanes<T, Job>(
    window: &Window,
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
    let mut next_lane = Box::pin(window.lane());
    loop {
        let may_start = running.len() < at_once && jobs.peek().is_some();
        tokio::select! {
            biased;
            Some(ended) = running.join_next() => results.push(ended.map_err(lost)??),
            lane = &mut next_lane, if may_start => {
                next_lane.set(window.lane());
                if let Some((index, (work, job))) = jobs.next() {
                    running.spawn(under_guard(async move {
                        let value = job.await?;
                        lane.finish(work);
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

fn lost(cause: JoinError) -> Error {
    Error::new(ErrorKind::Other, "a background task ended early").with_cause(cause)
}
