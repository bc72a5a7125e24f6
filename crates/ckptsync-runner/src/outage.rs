//! Tells the user when the store stops answering, and when it is back.

use std::time::Duration;

use ckptsync_sync::{Outage, TransferContext};

use crate::{Safe, events};

const FIRST_WARNING: Duration = Duration::from_secs(3);
const REMINDER: Duration = Duration::from_secs(300);

#[derive(Default)]
struct OutageWarnings {
    /// How far into the outage the last warning came.
    warned_at: Option<Duration>,
}

/// Never returns. `at_stake` ends each warning.
pub(crate) async fn keep_reporting(link: &TransferContext, at_stake: impl Fn() -> String) {
    let mut outage = OutageWarnings::default();
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        outage.report(link.outage(), &at_stake);
    }
}

impl OutageWarnings {
    fn report(&mut self, trouble: Option<Outage>, last_safe: impl FnOnce() -> String) {
        let Some(Outage { duration, cause }) = trouble else {
            if self.warned_at.take().is_some() {
                tracing::info!("the store answers again");
            }
            return;
        };
        if duration >= self.warned_at.map_or(FIRST_WARNING, |at| at + REMINDER) {
            self.warned_at = Some(duration);
            let (seconds, last_safe) = (duration.as_secs(), last_safe());
            events::setback(format_args!(
                "the store has been failing for {seconds} s ({cause}); {last_safe}"
            ));
        }
    }
}

pub(crate) fn safe_so_far(last_safe: Option<Safe>) -> String {
    match last_safe {
        Some(Safe { name, .. }) => format!("the last safe checkpoint is {name}"),
        None => "no checkpoint is safe yet".to_owned(),
    }
}
