//! A guard, such as a lock, that lasts as long as the threads of a dropped future.

use std::sync::Arc;

type Guard = Arc<dyn Send + Sync>;

tokio::task_local! {
    static GUARD: Guard;
}

/// Runs `work`, and keeps `guard` until each [`blocking`](crate::blocking) call that `work` has made
/// on this task has ended. Those go on if `work` is dropped.
pub async fn guarded<T>(guard: Guard, work: impl Future<Output = T>) -> T {
    GUARD.scope(guard, work).await
}

/// `work`, holding this task's guard if there is one.
pub(crate) fn with_guard<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let guard = GUARD.try_with(Arc::clone).ok();
    move || {
        let _guard = guard;
        work()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use futures::FutureExt;

    use super::*;
    use crate::blocking;

    #[tokio::test]
    async fn the_guard_outlasts_a_dropped_future_until_its_thread_ends() {
        let lock = Arc::new(tokio::sync::Mutex::new(()));
        let guard = Arc::new(Arc::clone(&lock).lock_owned().await);
        let (end, ended) = channel::<()>();
        let work = blocking(move || Ok(ended.recv()));
        assert!(guarded(guard, work).now_or_never().is_none());
        assert!(lock.try_lock().is_err());
        drop(end);
        drop(lock.lock().await);
    }
}
