//! Stops work from outside the task that awaits it.

use ckptsync_core::{Error, ErrorKind, Result};
use tokio_util::sync::CancellationToken;

/// A token that cancels work. Clones share their state, and cancelling cannot be undone.
///
/// Dropping a future also stops its work. Use this when the code that wants to stop the work does
/// not own the future, as in a signal handler.
#[derive(Clone, Debug, Default)]
pub struct Cancellation(CancellationToken);

impl Cancellation {
    /// A token that has not been cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes all current and future work that uses this token fail with [`ErrorKind::Cancelled`].
    pub fn cancel(&self) {
        self.0.cancel();
    }

    pub(crate) fn token(&self) -> &CancellationToken {
        &self.0
    }

    pub(crate) async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let result = self.0.run_until_cancelled(work).await;
        result.unwrap_or_else(|| Err(Error::new(ErrorKind::Cancelled, "cancelled")))
    }
}
