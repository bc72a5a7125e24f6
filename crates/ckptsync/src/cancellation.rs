//! Stops work from outside the task that awaits it.

use ckptsync_core::{Error, ErrorKind, Result};
use tokio_util::sync::CancellationToken;

/// A switch that stops work. Clones share it, and it cannot be turned back.
///
/// Dropping a future stops its work just as well. This is for a caller that does not hold the
/// future, such as a signal handler.
#[derive(Clone, Debug, Default)]
pub struct Cancellation(CancellationToken);

impl Cancellation {
    /// One that has not been thrown.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes all work that was given this fail with [`ErrorKind::Cancelled`], now and later.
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
