//! The background tasks of a node.

use std::panic::AssertUnwindSafe;

use ckptsync_core::{Error, ErrorKind};
use futures::FutureExt;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// Tasks that are stopped when this is dropped, and whose panics do not go unnoticed.
#[derive(Debug, Default)]
pub(super) struct BackgroundTasks {
    handles: Vec<AbortOnDropHandle<()>>,
    first_panic: watch::Sender<Option<Error>>,
}

impl BackgroundTasks {
    /// `job` describes the task in an error, after the words "the task that".
    pub(super) fn spawn(
        &mut self,
        job: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        let first_panic = self.first_panic.clone();
        let handle = tokio::spawn(async move {
            if let Err(panic) = AssertUnwindSafe(task).catch_unwind().await {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
                let text = text.unwrap_or("no message");
                let message = format!("the task that {job} has panicked: {text}");
                let error = Error::new(ErrorKind::Other, message)
                    .with_hint("this is a bug in ckptsync or in the backend's plugin");
                first_panic.send_modify(|first| _ = first.get_or_insert(error));
            }
        });
        self.handles.push(AbortOnDropHandle::new(handle));
    }

    /// Returns only if a task has panicked. It may be dropped and called again.
    pub(super) async fn failure(&self) -> Error {
        let mut first_panic = self.first_panic.subscribe();
        loop {
            if let Some(error) = first_panic.borrow_and_update().clone() {
                return error;
            }
            // We hold the sender, so this cannot fail.
            let _ = first_panic.changed().await;
        }
    }
}
