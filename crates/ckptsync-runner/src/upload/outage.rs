//! Tells the user when the store stops answering uploads, and when it is back.

use std::time::Duration;

use ckptsync_core::Result;
use ckptsync_sync::{Outage, TransferContext};
use tokio::time::sleep;

use crate::events;

const FIRST_WARNING: Duration = Duration::from_secs(3);
const REMINDER: Duration = Duration::from_secs(300);

/// Never returns. `consequence` gives the clause that ends each warning.
pub(crate) async fn keep_reporting(
    transfers: TransferContext,
    consequence: impl Fn() -> String,
) -> Result<()> {
    // How far into the outage the last warning came.
    let mut warned_at: Option<Duration> = None;
    loop {
        sleep(Duration::from_secs(1)).await;
        let Some(Outage { duration, cause }) = transfers.outage() else {
            if warned_at.take().is_some() {
                tracing::info!("the store answers again");
            }
            continue;
        };
        if duration >= warned_at.map_or(FIRST_WARNING, |at| at + REMINDER) {
            warned_at = Some(duration);
            let (seconds, consequence) = (duration.as_secs(), consequence());
            events::failure(format_args!(
                "the store has been failing for {seconds} s ({cause}); {consequence}"
            ));
        }
    }
}
