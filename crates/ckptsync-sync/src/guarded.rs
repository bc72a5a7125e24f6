//! A guard, such as a lock, that lasts as long as the threads of a dropped future.

use std::sync::Arc;

type Guard = Arc<dyn Send + Sync>;

tokio::task_local! {
    static GUARD: Guard;
}

/// Runs `work`, and keeps `guard` until each [`blocking`](crate::blocking) call that `work` has made
/// has ended, on this task or for a transfer. Those go on if `work` is dropped.
pub async fn guarded<T>(guard: Guard, work: impl Future<Output = T>) -> T {
    GUARD.scope(guard, work).await
}

/// `work`, holding this task's guard if there is one. A result that nobody awaits any more may hold
/// a lock too, so it is dropped before the guard.
pub(crate) fn with_guard<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> (T, Option<Guard>) {
    let guard = GUARD.try_with(Arc::clone).ok();
    move || (work(), guard)
}

/// `work`, to be spawned under this task's guard if there is one.
pub(crate) fn under_guard<Work: Future>(work: Work) -> impl Future<Output = Work::Output> {
    let guard = GUARD.try_with(Arc::clone).unwrap_or_else(|_| Arc::new(()));
    GUARD.scope(guard, work)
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

    #[tokio::test]
    async fn the_tasks_of_a_transfer_pass_the_guard_on_to_their_threads() {
        let guard = Arc::new(());
        let seen = Arc::downgrade(&guard);
        let (end, ended) = channel::<()>();
        let (begin, begun) = tokio::sync::oneshot::channel();
        let job = blocking(move || Ok((begin.send(()), ended.recv())));
        tokio::select! {
            _ = guarded(guard, crate::task::adaptively([job].into_iter())) => unreachable!(),
            _ = begun => {}
        }
        assert!(seen.upgrade().is_some());
        drop(end);
    }
}
