//! Mirrors folders at an interval, until the job ends.

mod outcome;
mod staging;

use std::path::PathBuf;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Location, Registry, Result};
use ckptsync_sync::{Endpoint, Mirror, MirrorOptions, Report, Schedule};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::endpoint::local_endpoint;
use crate::limits::{refuse_zero, transfer_context};
use crate::panics::repeat_reporting_panics;
use crate::registry::default_registry;
use outcome::summary;
pub use outcome::{MirrorOutcome, MirrorReport};
pub use staging::MirrorStaging;
#[allow(deprecated)]
pub use staging::Staging;

/// Keeps remote folders up to date with local ones, as `ckptsync sync --every` does.
///
/// Each pair of folders is mirrored independently, so one that fails does not delay the others. A
/// local folder without files is skipped, so it cannot wipe its remote. Dropping the value stops
/// all work without a last pass.
///
/// ```
/// use std::time::Duration;
///
/// use ckptsync::BackgroundMirror;
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let logs = folder.path();
/// let mirror = BackgroundMirror::builder()
///     .pair(logs, "memory://runs/7/logs".parse()?)
///     .interval(Duration::from_secs(60))
///     .start()
///     .await?;
/// std::fs::write(logs.join("train.log"), "done")?;
/// for outcome in mirror.finish().await {
///     let report = outcome.result?;
///     assert_eq!(report.copied + report.unchanged, 1);
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use = "dropping it stops the mirroring"]
pub struct BackgroundMirror {
    stop: CancellationToken,
    pairs: Vec<RunningPair>,
}

#[derive(Debug)]
struct RunningPair {
    local: PathBuf,
    remote: Location,
    task: AbortOnDropHandle<Result<Report>>,
}

impl BackgroundMirror {
    /// A builder with no pairs yet.
    pub fn builder() -> BackgroundMirrorBuilder {
        BackgroundMirrorBuilder::default()
    }

    fn spawn(mirrors: Vec<(PathBuf, Location, Mirror)>, schedule: Schedule) -> Self {
        let (stop, mut pairs) = (CancellationToken::new(), Vec::new());
        for (local, remote, mut mirror) in mirrors {
            let (stop, name) = (stop.clone(), remote.to_string());
            let task = tokio::spawn(async move {
                let result =
                    repeat_reporting_panics(&mut mirror, schedule, stop.cancelled(), log).await;
                // `finish` may not be called for hours, so do not leave the reporting to it alone.
                if let (Err(error), false) = (&result, stop.is_cancelled()) {
                    tracing::error!("the mirror to {name} has stopped: {error}");
                }
                result
            });
            pairs.push(RunningPair {
                local,
                remote,
                task: AbortOnDropHandle::new(task),
            });
        }
        Self { stop, pairs }
    }

    /// Lifts the bandwidth limit, and makes one last full pass without waiting for the interval.
    /// That pass is retried like any other. The outcomes are in the order in which the pairs were
    /// added.
    ///
    /// If a backend or a task panicked in any pass, the outcome of that pair is an error that says so.
    #[must_use = "a pair may have failed"]
    pub async fn finish(self) -> Vec<MirrorOutcome> {
        self.stop.cancel();
        let mut outcomes = Vec::new();
        for pair in self.pairs {
            let result = pair.task.await.unwrap_or_else(|cause| {
                let message = format!("the mirror to {} ended early", pair.remote);
                Err(Error::new(ErrorKind::Other, message).with_cause(cause))
            });
            outcomes.push(MirrorOutcome {
                local: pair.local,
                remote: pair.remote,
                result: result.and_then(Report::complete).map(summary),
            });
        }
        outcomes
    }
}

fn log(pass: Result<Report>) {
    if let Err(error) = pass.and_then(Report::complete) {
        tracing::warn!("{error}; the next pass tries again");
    }
}

/// Chooses what a [`BackgroundMirror`] mirrors, and how.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BackgroundMirrorBuilder {
    pairs: Vec<(PathBuf, Location)>,
    schedule: Schedule,
    options: MirrorOptions,
    registry: Option<Registry>,
    timeout: Option<Duration>,
    bwlimit: Option<u64>,
    memory: Option<u64>,
}

impl BackgroundMirrorBuilder {
    /// Adds a local folder, and the remote folder to mirror it to.
    pub fn pair(mut self, local: impl Into<PathBuf>, remote: Location) -> Self {
        self.pairs.push((local.into(), remote));
        self
    }

    /// Adds the local and remote folders of `staging`. It does nothing if `staging` has no remote.
    pub fn staged(self, staging: &MirrorStaging) -> Self {
        match staging.remote() {
            Some(remote) => self.pair(staging.local(), remote.clone()),
            None => self,
        }
    }

    /// The time from the end of one pass to the start of the next; 60 s by default.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.schedule.interval = interval;
        self
    }

    /// How many times a failing pass is tried, including the first; 3 by default.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.schedule.attempts = attempts;
        self
    }

    /// The time between those attempts; 30 s by default.
    pub fn retry_pause(mut self, pause: Duration) -> Self {
        self.schedule.retry_pause = pause;
        self
    }

    /// Whether to delete remote files that are not in the local folder. By default nothing is
    /// deleted.
    pub fn delete(mut self, delete: bool) -> Self {
        self.options.delete = delete;
        self
    }

    /// Neither copies nor deletes the files that match `glob`, which is read as in `.gitignore`. It
    /// can be called more than once.
    pub fn exclude(mut self, glob: impl Into<String>) -> Self {
        self.options.exclude.push(glob.into());
        self
    }

    /// Uses the backends of `registry` instead of [`default_registry`].
    pub fn registry(mut self, registry: Registry) -> Self {
        self.registry = Some(registry);
        self
    }

    /// How long a request may go without progress; 30 s by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Limits each pair to this many bytes per second.
    pub fn bwlimit_per_pair(mut self, bytes_per_second: u64) -> Self {
        self.bwlimit = Some(bytes_per_second);
        self
    }

    /// Limits the memory for transfer buffers, across all pairs. The default is 1/256 of the
    /// machine's memory, between 128 MiB and 2 GiB. A value below 8 MiB is raised to 8 MiB.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.memory = Some(bytes);
        self
    }

    /// Opens the backends, and starts the first pass. If any pair is invalid, none is started.
    pub async fn start(mut self) -> Result<BackgroundMirror> {
        refuse_zero("interval", self.schedule.interval.is_zero())?;
        refuse_zero("attempts", self.schedule.attempts == 0)?;
        let registry = self.registry.take().unwrap_or_else(default_registry);
        let context = transfer_context(self.timeout, self.bwlimit, self.memory)?;
        let (mut mirrors, mut targets) = (Vec::new(), Vec::<Endpoint>::new());
        for (local, remote) in self.pairs {
            let source = local_endpoint(&local).await?;
            let target = Endpoint::new(registry.open(&remote).await?, remote.clone());
            if self.options.delete && targets.iter().any(|other| other.overlaps(&target)) {
                let message = format!(
                    "cannot mirror to {remote}: it and another pair would delete each other's files"
                );
                return Err(Error::new(ErrorKind::Invalid, message)
                    .with_hint("give each pair a remote outside the others"));
            }
            targets.push(target.clone());
            let mirror = Mirror::new(
                source,
                target,
                &context.for_other_backend(),
                self.options.clone(),
            )?;
            mirrors.push((local, remote, mirror));
        }
        Ok(BackgroundMirror::spawn(mirrors, self.schedule))
    }
}
