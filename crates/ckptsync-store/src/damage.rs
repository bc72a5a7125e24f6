//! Distinguishes damage in the store from corruption in transit.

use ckptsync_core::{ErrorKind, Result};

/// Calls `read` a second time if it fails with [`ErrorKind::Damaged`], so that a response that was
/// truncated or corrupted in transit does not cost a checkpoint.
pub(crate) async fn again_if_damaged<T, Reading>(read: impl Fn() -> Reading) -> Result<T>
where
    Reading: Future<Output = Result<T>>,
{
    match read().await {
        Err(error) if error.kind() == ErrorKind::Damaged => read().await,
        outcome => outcome,
    }
}
