//! Repeats the passes of a mirror at an interval, with retries and a final pass.

use std::fs;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use ckptsync_core::Result;
use futures::FutureExt;
use tokio::time::sleep;

use super::report::Report;
use super::route::Mirror;

/// When [`Mirror::repeat`] makes its passes.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    /// The time from the end of one pass to the start of the next.
    pub interval: Duration,
    /// How many attempts a pass gets, including the first.
    pub attempts: u32,
    /// The time between those attempts.
    pub retry_pause: Duration,
    /// Do not even look at the target while the source is an empty local folder.
    pub skips_empty_source: bool,
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(60),
            attempts: 3,
            retry_pause: Duration::from_secs(30),
            skips_empty_source: true,
        }
    }
}

impl Mirror {
    /// Makes passes until `stop` completes. Then it lifts the bandwidth limit and makes one more
    /// full pass.
    ///
    /// A pass in which anything fails is tried again. The result of the very last attempt is
    /// returned, and all earlier results are passed to `seen`.
    pub async fn repeat(
        &mut self,
        schedule: Schedule,
        stop: impl Future<Output = ()>,
        mut seen: impl FnMut(Result<Report>),
    ) -> Result<Report> {
        let contexts = self.contexts.clone();
        let stop = async move {
            stop.await;
            for context in &contexts {
                context.set_bwlimit(None);
            }
        };
        let stop = stop.shared();
        let (mut attempt, mut is_last) = (1, false);
        loop {
            // Only a pass that begins after the stop is sure to see all that was written before it.
            if !is_last && stop.clone().now_or_never().is_some() {
                (attempt, is_last) = (1, true);
            }
            let outcome = {
                let mut pass = pin!(self.scheduled_pass(schedule));
                tokio::select! {
                    outcome = &mut pass => outcome,
                    () = stop.clone() => pass.await,
                }
            };
            let succeeded = matches!(&outcome, Ok(report) if report.failures.is_empty());
            let tries_again = !succeeded && attempt < schedule.attempts;
            if is_last && !tries_again {
                return outcome;
            }
            seen(outcome);
            let pause;
            (attempt, pause) = match tries_again {
                true => (attempt + 1, schedule.retry_pause),
                false => (1, schedule.interval),
            };
            tokio::select! {
                () = stop.clone(), if !is_last => {}
                () = sleep(pause) => {}
            }
        }
    }

    async fn scheduled_pass(&mut self, schedule: Schedule) -> Result<Report> {
        if schedule.skips_empty_source && self.local_source.as_deref().is_some_and(is_empty_folder)
        {
            return Ok(Report::default());
        }
        self.pass().await
    }
}

/// Whether `folder` exists and is empty. A missing or unreadable folder does not count as empty,
/// because syncing it must fail.
pub fn is_empty_folder(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut names| names.next().is_none())
}
