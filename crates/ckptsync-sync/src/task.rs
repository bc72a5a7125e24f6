//! Work off the calling task.

use ckptsync_core::{Error, ErrorKind, Result};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

/// Runs file system or hashing work off the async threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let work = crate::guarded::with_guard(work);
    tokio::task::spawn_blocking(work).await.map_err(lost)?
}

/// Runs `jobs` as tasks, `at_once` at a time, and gives their results in order. The first error, or
/// a drop, stops them all.
pub(crate) async fn in_parallel<T, Job>(
    jobs: impl Iterator<Item = Job> + Send,
    at_once: usize,
) -> Result<Vec<T>>
where
    T: Send + 'static,
    Job: Future<Output = Result<T>> + Send + 'static,
{
    let tasks = jobs.enumerate().map(|(index, job)| async move {
        let value = AbortOnDropHandle::new(tokio::spawn(job)).await;
        Ok::<_, Error>((index, value.map_err(lost)??))
    });
    // Boxing settles the closures' lifetimes, which the compiler otherwise cannot prove `Send`.
    let finished = stream::iter(tasks).buffer_unordered(at_once).boxed();
    let mut results: Vec<(usize, T)> = finished.try_collect().await?;
    results.sort_unstable_by_key(|(index, _)| *index);
    Ok(results.into_iter().map(|(_, value)| value).collect())
}

fn lost(cause: JoinError) -> Error {
    Error::new(ErrorKind::Other, "a background task ended early").with_cause(cause)
}
