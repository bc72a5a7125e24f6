//! Starts the pipeline's tasks, notices when one dies, and tells them to hurry.

use std::panic::AssertUnwindSafe;

use ckptsync_core::Result;
use ckptsync_sync::TransferContext;
use futures::FutureExt;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// Clones share everything, so one can be used while the pipeline is being flushed.
#[derive(Clone)]
pub(crate) struct Control {
    pub(super) transfers: TransferContext,
    pub(super) hurry: CancellationToken,
    failure: CancellationToken,
}

/// A running task. Dropping this stops it.
pub(super) struct Task {
    handle: AbortOnDropHandle<()>,
    /// The sender is dropped when the task ends, however it ends.
    has_completed: watch::Receiver<bool>,
}

impl Control {
    pub(super) fn new(transfers: &TransferContext) -> Self {
        Self {
            transfers: transfers.clone(),
            hurry: CancellationToken::new(),
            failure: CancellationToken::new(),
        }
    }

    /// Tells the pipeline that the machine is about to go away. The bandwidth limit is lifted, the
    /// newest checkpoint goes before all others, and logs wait while one is being uploaded.
    pub fn hurry(&self) {
        self.transfers.set_bwlimit(None);
        self.hurry.cancel();
    }

    /// Returns as soon as a task has died.
    pub async fn task_failure(&self) {
        self.failure.cancelled().await;
    }

    pub(super) fn has_task_failed(&self) -> bool {
        self.failure.is_cancelled()
    }

    /// A task deals with the errors that it can expect. So if it returns one, or panics, it has died.
    /// `purpose` completes the phrase "the task that".
    pub(super) fn spawn(
        &self,
        purpose: &'static str,
        task: impl Future<Output = Result<()>> + Send + 'static,
    ) -> Task {
        let (failure, (completed, has_completed)) = (self.failure.clone(), watch::channel(false));
        let watched = async move {
            let cause = match AssertUnwindSafe(task).catch_unwind().await {
                Ok(Ok(())) => return completed.send_modify(|it| *it = true),
                Ok(Err(error)) => error.to_string(),
                Err(_) => "it panicked, which is a bug".to_owned(),
            };
            tracing::error!("the task that {purpose} has died: {cause}");
            failure.cancel();
        };
        Task {
            handle: AbortOnDropHandle::new(tokio::spawn(watched)),
            has_completed,
        }
    }
}

impl Task {
    /// Waits for the task to end, and returns whether it completed. This may be cancelled and repeated.
    pub async fn join(&self) -> bool {
        self.has_completed.clone().wait_for(|it| *it).await.is_ok()
    }

    /// Stops the task, and returns whether it had already completed.
    pub async fn stop(&self) -> bool {
        self.handle.abort();
        self.join().await
    }
}
