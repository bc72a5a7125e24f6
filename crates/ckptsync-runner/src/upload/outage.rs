//! Tells the user when the store stops answering uploads, and when it is back.

use std::time::Duration;

use ckptsync_core::{Key, Result};
use ckptsync_sync::{Outage, TransferContext};
use tokio::time::{Instant, sleep};

use crate::events;

const FIRST_WARNING: Duration = Duration::from_secs(3);
const REMINDER: Duration = Duration::from_secs(300);

/// Never returns. `consequence` gives the clause that ends each warning. `failing_alone` names the
/// checkpoint that is being uploaded, if there is reason to blame it and not the store.
pub(crate) async fn keep_reporting(
    transfers: TransferContext,
    consequence: impl Fn() -> String,
    failing_alone: impl Fn() -> Option<Key>,
) -> Result<()> {
    // How far into the outage the last warning came.
    let mut warned_at: Option<Duration> = None;
    let mut warned_of_upload: Option<Instant> = None;
    loop {
        sleep(Duration::from_secs(1)).await;
        let Some(Outage { duration, cause }) = transfers.outage() else {
            if warned_at.take().is_some() {
                tracing::info!("the store is working again");
            }
            continue;
        };
        if let Some(name) = failing_alone() {
            if duration >= FIRST_WARNING
                && warned_of_upload.is_none_or(|at| at.elapsed() >= REMINDER)
            {
                warned_of_upload = Some(Instant::now());
                let consequence = consequence();
                events::failure(format_args!(
                    "cannot save {name} yet, although a later checkpoint was stored ({cause}); {consequence}"
                ));
            }
        } else if duration >= warned_at.map_or(FIRST_WARNING, |at| at + REMINDER) {
            warned_at = Some(duration);
            let (seconds, consequence) = (duration.as_secs(), consequence());
            events::failure(format_args!(
                "the store has been failing for {seconds} s ({cause}); {consequence}"
            ));
        }
    }
}
