//! `ckptsync sync`

use std::time::{Duration, Instant};

use anyhow::Result;
use ckptsync::{Location, repeat_reporting_panics};
use ckptsync_process::{Signal, Signals};
use ckptsync_runner::events;
use ckptsync_store::display;
use ckptsync_sync::{Endpoint, Mirror, MirrorOptions, PassProgress, Report, Schedule};
use clap::Args;
use tokio::sync::{Notify, oneshot};

use super::interrupt::interruptible;
use crate::exit_status::{FAILURE, SUCCESS};
use crate::options::backend::Backends;
use crate::{output, values};

/// A wrong access key makes every file fail in the same way, so only the first few are shown.
const FAILURES_SHOWN: usize = 20;

const EXAMPLES: &str = "\
Examples:
  ckptsync sync s3://bucket/data data
  ckptsync sync logs gs://bucket/logs --every 5m --exclude '*.tmp'";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct SyncFolders {
    /// The folder to copy from: a path or a URI
    #[arg(value_parser = values::Uri)]
    source: Location,

    /// The folder to copy to: a path or a URI
    #[arg(value_parser = values::Uri)]
    target: Location,

    /// Delete the files in TARGET that are not in SOURCE, unless SOURCE is empty or a file failed
    #[arg(long)]
    delete: bool,

    /// Repeat, with this pause between passes, until SIGTERM or Ctrl-C; then make one last pass
    #[arg(long, value_name = "SECONDS", value_parser = values::positive_duration)]
    every: Option<Duration>,

    /// Do not copy or delete what matches this .gitignore-style glob; may be repeated
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,

    /// Print what would be copied and deleted, and change nothing
    #[arg(long, conflicts_with = "every")]
    dry_run: bool,
}

impl SyncFolders {
    pub(super) async fn execute(self, backends: &Backends) -> Result<u8> {
        match self.every {
            Some(interval) => self.repeat(interval, backends).await,
            None => interruptible(self.once(backends)).await,
        }
    }

    async fn once(&self, backends: &Backends) -> Result<u8> {
        let start = Instant::now();
        let progress = match self.dry_run {
            true => PassProgress::default(),
            false => PassProgress::new(|done, total| output::show_progress("syncing", done, total)),
        };
        let report = self
            .mirror(backends)
            .await?
            .with_progress(progress)
            .pass()
            .await?;
        if self.dry_run {
            for (verb, paths) in [("copy", &report.copied), ("delete", &report.deleted)] {
                paths
                    .iter()
                    .try_for_each(|path| output::print(format_args!("would {verb} {path}")))?;
            }
        } else {
            tracing::info!(
                "{} in {:.1} s",
                summary(&report),
                start.elapsed().as_secs_f64()
            );
        }
        Ok(report_failures(report))
    }

    async fn repeat(&self, interval: Duration, backends: &Backends) -> Result<u8> {
        let mut signals = Signals::listen().await?;
        let mut mirror = self.mirror(backends).await?;
        let stop = Notify::new();
        let second_signal = async {
            let first = next_stop_signal(&mut signals).await;
            tracing::info!("{first}: making a last pass; a second signal cuts it short");
            stop.notify_one();
            next_stop_signal(&mut signals).await
        };
        let report = tokio::select! {
            report = repeat_until(&mut mirror, interval, stop.notified()) => report?,
            signal = second_signal => return Ok(signal.exit_status()),
        };
        tracing::info!("{}", summary(&report));
        Ok(report_failures(report))
    }

    async fn mirror(&self, backends: &Backends) -> Result<Mirror> {
        // `--sync-template` applies to one side only: the source if it alone is remote, and
        // otherwise the target.
        let (source, target) = (&self.source, &self.target);
        let (from, to) = if source.as_local().is_none() && target.as_local().is_some() {
            (
                backends.open(source).await?,
                backends.registry.open(target).await?,
            )
        } else {
            (
                backends.registry.open(source).await?,
                backends.open(target).await?,
            )
        };
        let options = MirrorOptions {
            delete: self.delete,
            exclude: self.exclude.clone(),
            dry_run: self.dry_run,
            cache: crate::cache::folder_for("sync"),
        };
        let (source, target) = (
            Endpoint::new(from, source.clone()),
            Endpoint::new(to, target.clone()),
        );
        Ok(Mirror::new(source, target, &backends.transfers, options)?)
    }
}

/// Makes a pass every `interval` until `stop` is ready, and returns the report of one last pass.
async fn repeat_until(
    mirror: &mut Mirror,
    interval: Duration,
    stop: impl Future<Output = ()>,
) -> Result<Report> {
    let schedule = Schedule {
        interval,
        retry_pause: interval.min(Schedule::default().retry_pause),
        // Report a wrong target right away, and not only when the first file appears.
        skips_empty_source: false,
        ..Schedule::default()
    };
    // If the very first pass fails as a whole, the address is probably wrong, so give up.
    let (give_up, first_error) = oneshot::channel();
    let mut give_up = Some(give_up);
    let on_pass = |outcome: ckptsync::Result<Report>| match (give_up.take(), outcome) {
        (Some(give_up), Err(error)) => drop(give_up.send(error)),
        (_, outcome) => log_pass(outcome),
    };
    tokio::select! {
        report = repeat_reporting_panics(mirror, schedule, stop, on_pass) => Ok(report?),
        Ok(error) = first_error => Err(error.into()),
    }
}

async fn next_stop_signal(signals: &mut Signals) -> Signal {
    loop {
        if let signal @ (Signal::Term | Signal::Int | Signal::Hup) = signals.next().await.signal {
            return signal;
        }
    }
}

fn summary(report: &Report) -> String {
    let (copied, size) = (report.copied.len(), display::size(report.bytes));
    let files = if copied == 1 { "file" } else { "files" };
    let mut line = match report.sent_by_tool && copied > 0 {
        true => format!("handed {copied} {files} ({size}) to the backend"),
        false => format!("copied {copied} {files} ({size})"),
    };
    let others = [
        (report.deleted.len(), "deleted"),
        (report.unchanged, "unchanged"),
        (report.failures.len(), "failed"),
    ];
    for (count, word) in others.into_iter().filter(|(count, _)| *count > 0) {
        line = format!("{line}, {count} {word}");
    }
    line
}

/// Logs the outcome of one pass, unless it had nothing to do.
fn log_pass(outcome: ckptsync::Result<Report>) {
    match outcome {
        Ok(report)
            if report.copied.is_empty()
                && report.deleted.is_empty()
                && report.failures.is_empty() => {}
        Ok(report) => {
            report
                .failures
                .iter()
                .take(FAILURES_SHOWN)
                .for_each(events::failure);
            tracing::info!("{}", summary(&report));
        }
        Err(error) => events::failure(format_args!("{error}; the next pass tries again")),
    }
}

/// Reports the files that failed, and returns the exit status.
fn report_failures(report: Report) -> u8 {
    if report.failures.is_empty() {
        return SUCCESS;
    }
    let shown = report.failures.into_iter().take(FAILURES_SHOWN);
    shown.for_each(output::report);
    FAILURE
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};

    use ckptsync_sync::TransferContext;

    use super::*;

    async fn endpoint(folder: &Path) -> Endpoint {
        let location = Location::local(folder).unwrap();
        let backend = ckptsync::default_registry().open(&location).await;
        Endpoint::new(backend.unwrap(), location)
    }

    /// The progress listener is the code that panics here. A pass calls it on its own task when it
    /// starts to copy, and then on the task of each file.
    #[tokio::test]
    async fn a_panic_in_a_later_pass_fails_a_repeating_sync() {
        for panics_on_the_files_task in [false, true] {
            let disk = tempfile::tempdir().unwrap();
            let (from, to) = (disk.path().join("from"), disk.path().join("to"));
            fs::create_dir(&from).unwrap();
            let (source, target) = (endpoint(&from).await, endpoint(&to).await);
            let (stop, has_panicked) = (Arc::new(Notify::new()), AtomicBool::new(false));
            let request_stop = Arc::clone(&stop);
            let progress = PassProgress::new(move |done, total| {
                if total == 0 && !from.join("file").exists() {
                    // The first pass has listed the empty folder, so a later one copies this.
                    fs::write(from.join("file"), "text").unwrap();
                }
                let is_due = total > 0 && (done > 0) == panics_on_the_files_task;
                if is_due && !has_panicked.swap(true, Ordering::Relaxed) {
                    request_stop.notify_one();
                    panic!("a bug");
                }
            });
            let context = TransferContext::default();
            let mirror = Mirror::new(source, target, &context, MirrorOptions::default());
            let mut mirror = mirror.unwrap().with_progress(progress);

            let outcome = repeat_until(&mut mirror, Duration::from_millis(1), stop.notified());
            let error = outcome.await.unwrap_err().to_string();
            assert!(
                error.contains("panicked") && error.contains("a bug"),
                "{error}"
            );
            assert_eq!(to.join("file").exists(), panics_on_the_files_task);
        }
    }
}
