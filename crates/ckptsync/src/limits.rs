//! Checks the limits that the builders take: a time-out, a bandwidth limit and a memory budget.

use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Result, SyncOptions};
use ckptsync_sync::TransferContext;

/// A context with these limits. A limit of 0 is rejected: a time-out of 0 would fail every request,
/// and at 0 bytes per second no request would ever finish.
pub(crate) fn transfer_context(
    timeout: Option<Duration>,
    bwlimit: Option<u64>,
    memory: Option<u64>,
) -> Result<TransferContext> {
    refuse_zero("timeout", timeout == Some(Duration::ZERO))?;
    refuse_zero("bwlimit", bwlimit == Some(0))?;
    let context =
        TransferContext::with_memory(timeout.unwrap_or(SyncOptions::default().timeout), memory);
    context.set_bwlimit(bwlimit);
    Ok(context)
}

pub(crate) fn refuse_zero(setting: &str, is_zero: bool) -> Result<()> {
    if is_zero {
        let message = format!("`{setting}` must be more than 0");
        return Err(Error::new(ErrorKind::Invalid, message));
    }
    Ok(())
}
