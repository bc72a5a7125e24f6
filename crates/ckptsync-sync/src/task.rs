//! Blocking work, and guards such as locks that must outlast it.

use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Result};
use tokio::task::JoinError;

type Guard = Arc<dyn Send + Sync>;

tokio::task_local! {
    static GUARD: Guard;
}

/// Runs `work`, and keeps `guard` until each [`blocking`] call that `work` has made
/// has ended, on this task or for a transfer. Those go on if `work` is dropped.
pub async fn hold_guard_during<T>(guard: Guard, work: impl Future<Output = T>) -> T {
    GUARD.scope(guard, work).await
}

/// `work`, holding this task's guard if there is one. A result that nobody awaits any more may hold
/// a lock too, so it is dropped before the guard.
fn with_guard<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> (T, Option<Guard>) {
    let guard = GUARD.try_with(Arc::clone).ok();
    move || (work(), guard)
}

/// `work`, to be spawned under this task's guard if there is one.
pub(crate) fn task_with_guard<Work: Future>(work: Work) -> impl Future<Output = Work::Output> {
    let guard = GUARD.try_with(Arc::clone).unwrap_or_else(|_| Arc::new(()));
    GUARD.scope(guard, work)
}

/// Runs file system or hashing work off the async threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let work = with_guard(work);
    let (result, _guard) = tokio::task::spawn_blocking(work)
        .await
        .map_err(join_error)?;
    result
}

pub(crate) fn join_error(cause: JoinError) -> Error {
    Error::new(ErrorKind::Other, "a background task ended early").with_cause(cause)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn the_guard_outlasts_a_dropped_future_until_its_thread_ends() {
        let lock = Arc::new(tokio::sync::Mutex::new(()));
        let guard = Arc::new(Arc::clone(&lock).lock_owned().await);
        let (end, ended) = channel::<()>();
        let work = blocking(move || Ok(ended.recv()));
        assert!(hold_guard_during(guard, work).now_or_never().is_none());
        assert!(lock.try_lock().is_err());
        drop(end);
        drop(lock.lock().await);
    }
}
