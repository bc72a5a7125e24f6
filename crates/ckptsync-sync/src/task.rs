//! Blocking work, and guards such as locks that must outlast it.

use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Result};
use tokio::task::JoinError;

type Guard = Arc<dyn Send + Sync>;

tokio::task_local! {
    static GUARD: Guard;
}

/// Runs `work`, and holds `guard` until every [`blocking`] call that `work` has made has ended,
/// including those of the transfers that it has spawned. Such calls keep running even if `work` is
/// dropped.
pub async fn hold_guard_during<T>(guard: Guard, work: impl Future<Output = T>) -> T {
    GUARD.scope(guard, work).await
}

/// Makes `work` hold this task's guard, if there is one. An abandoned result may hold a lock too,
/// so it is dropped before the guard.
fn with_guard<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> (T, Option<Guard>) {
    let guard = GUARD.try_with(Arc::clone).ok();
    move || (work(), guard)
}

/// Makes a future that is about to be spawned inherit this task's guard, if there is one.
pub(crate) fn task_with_guard<Work: Future>(work: Work) -> impl Future<Output = Work::Output> {
    let guard = GUARD.try_with(Arc::clone).unwrap_or_else(|_| Arc::new(()));
    GUARD.scope(guard, work)
}

/// Runs file system or hashing work on a blocking thread.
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
