//! Tells damage in the store from damage on the way.

use ckptsync_core::{ErrorKind, Result};

/// Believes [`ErrorKind::Damaged`] only of a second `read`: an answer that was cut or garbled on
/// the way must not cost a checkpoint.
pub(crate) async fn again_if_damaged<T, Reading>(read: impl Fn() -> Reading) -> Result<T>
where
    Reading: Future<Output = Result<T>>,
{
    match read().await {
        Err(error) if error.kind() == ErrorKind::Damaged => read().await,
        outcome => outcome,
    }
}
