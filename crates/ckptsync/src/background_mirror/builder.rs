use std::path::PathBuf;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Location, Registry, Result};
use ckptsync_sync::{Endpoint, Mirror, MirrorOptions, Schedule};

use super::{BackgroundMirror, MirrorStaging, local_endpoint};
use crate::default_registry;
use crate::link::{link, refuse_zero};

/// What a [`BackgroundMirror`] is to mirror, and how.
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
    /// Adds a folder, and the place that is to hold its files.
    pub fn pair(mut self, local: impl Into<PathBuf>, remote: Location) -> Self {
        self.pairs.push((local.into(), remote));
        self
    }

    /// Adds the pair of `staging`, if it has a remote.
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

    /// How often a pass is tried in all; 3 by default.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.schedule.attempts = attempts;
        self
    }

    /// The time between those attempts; 30 s by default.
    pub fn retry_pause(mut self, pause: Duration) -> Self {
        self.schedule.retry_pause = pause;
        self
    }

    /// Whether to delete from a remote what its local folder lacks. By default nothing is deleted.
    pub fn delete(mut self, delete: bool) -> Self {
        self.options.delete = delete;
        self
    }

    /// Adds a glob, read as in `.gitignore`, for what is neither copied nor deleted.
    pub fn exclude(mut self, glob: impl Into<String>) -> Self {
        self.options.exclude.push(glob.into());
        self
    }

    /// The backends to choose from, in place of [`default_registry`].
    pub fn registry(mut self, registry: Registry) -> Self {
        self.registry = Some(registry);
        self
    }

    /// How long a request may go without progress; 30 s by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// The most bytes a second, for each pair.
    pub fn bwlimit_per_pair(mut self, bytes_per_second: u64) -> Self {
        self.bwlimit = Some(bytes_per_second);
        self
    }

    /// The most memory for bytes in flight, over all pairs.
    /// By default 1/256 of the machine's, from 128 MiB to 2 GiB. Less than 8 MiB counts as that.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.memory = Some(bytes);
        self
    }

    /// Opens the backends, and starts the first pass. If any pair is refused, none is started.
    pub async fn start(mut self) -> Result<BackgroundMirror> {
        refuse_zero("interval", self.schedule.interval.is_zero())?;
        refuse_zero("attempts", self.schedule.attempts == 0)?;
        let registry = self.registry.take().unwrap_or_else(default_registry);
        let link = link(self.timeout, self.bwlimit, self.memory)?;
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
                &link.for_other_backend(),
                self.options.clone(),
            )?;
            mirrors.push((local, remote, mirror));
        }
        Ok(BackgroundMirror::spawn(mirrors, self.schedule))
    }
}
