//! Folders that are mirrored at an interval, until the job ends.

mod builder;
mod staging;

use std::path::{Path, PathBuf};

use ckptsync_core::{BackendConfig, Error, ErrorKind, Location, Result};
use ckptsync_fs::FsConfig;
use ckptsync_sync::{Endpoint, Mirror, Report, Schedule};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use builder::BackgroundMirrorBuilder;
pub use staging::MirrorStaging;
#[allow(deprecated)]
pub use staging::Staging;

/// Keeps remote folders up to date with local ones, as `ckptsync sync --every` does.
///
/// Each pair goes at its own pace, so one that fails holds up no other. A local folder without
/// files is skipped, and so cannot wipe its remote. Dropping the value stops all work with no last
/// pass.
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
    pairs: Vec<Running>,
}

#[derive(Debug)]
struct Running {
    local: PathBuf,
    remote: Location,
    task: AbortOnDropHandle<Result<Report>>,
}

/// How the last pass went for one pair.
#[derive(Debug)]
#[non_exhaustive]
pub struct MirrorOutcome {
    /// The local folder, as it was given.
    pub local: PathBuf,
    /// The remote folder.
    pub remote: Location,
    /// An error unless every file was mirrored.
    pub result: Result<MirrorReport>,
}

/// What a pass did. rsync and templates do not tell: all that they were given counts as copied.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MirrorReport {
    /// The number of files that were copied.
    pub copied: usize,
    /// Their size.
    pub bytes: u64,
    /// The number of files that were deleted.
    pub deleted: usize,
    /// The number of files that were already right.
    pub unchanged: usize,
    /// The local folder had no files, so the remote was left as it was.
    pub skipped: bool,
}

impl BackgroundMirror {
    /// One with no pairs yet.
    pub fn builder() -> BackgroundMirrorBuilder {
        BackgroundMirrorBuilder::default()
    }

    fn spawn(mirrors: Vec<(PathBuf, Location, Mirror)>, schedule: Schedule) -> Self {
        let (stop, mut pairs) = (CancellationToken::new(), Vec::new());
        for (local, remote, mut mirror) in mirrors {
            let stopped = stop.clone().cancelled_owned();
            let task = tokio::spawn(async move { mirror.repeat(schedule, stopped, log).await });
            pairs.push(Running {
                local,
                remote,
                task: AbortOnDropHandle::new(task),
            });
        }
        Self { stop, pairs }
    }

    /// Wakes it, lifts the limit on bytes a second, and makes one more full pass, which is retried
    /// like any other. The outcomes are in the order of the pairs.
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

fn summary(report: Report) -> MirrorReport {
    MirrorReport {
        copied: report.copied.len(),
        bytes: report.bytes,
        deleted: report.deleted.len(),
        unchanged: report.unchanged,
        skipped: report.copied.is_empty() && report.unchanged == 0,
    }
}

/// A folder of this machine, whatever a registry does with `file://`.
pub(crate) async fn local_endpoint(folder: &Path) -> Result<Endpoint> {
    let location = Location::local(folder)?;
    let backend = FsConfig::default().open(&location).await?;
    Ok(Endpoint::new(backend, location))
}
