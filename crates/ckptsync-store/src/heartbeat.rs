//! The record by which a writer tells others that it is alive, and how its run has ended.

use std::fmt;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Result};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::catalog::View;
use crate::id::Version;
use crate::{Checkpoint, MetricsJson, Store, Writer, display, paths};

const INTERVAL: Duration = Duration::from_secs(15);
/// A writer that has been silent for this long counts as lost.
const LOST_AFTER: SignedDuration = SignedDuration::from_secs(60);
/// How many pruned checkpoints the history keeps.
const MOST_POINTS: usize = 256;
/// How many metrics a point keeps if there is no `--best` to choose one.
const MOST_METRICS: usize = 8;

/// What has become of the last `run` or `watch` on a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum RunState {
    /// It has given a sign of life in the last minute.
    Running,
    /// The trainer succeeded, and everything was stored.
    Finished,
    /// The trainer failed, or something was not stored.
    Failed,
    /// It was told to stop, by a signal or a cancellation.
    Preempted,
    /// It has gone silent without saying why.
    Lost,
    /// It has left no word, as with version 0.1.0, or there has been none.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for RunState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Running => "running",
            Self::Finished => "finished",
            Self::Failed => "failed",
            Self::Preempted => "preempted",
            Self::Lost => "lost",
            Self::Unknown => "unknown",
        })
    }
}

/// The body of a record in `heartbeats/`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct HeartbeatRecord {
    /// This is in the record's key.
    #[serde(skip)]
    pub(crate) epoch: u64,
    /// A random number that the store's first writer has chosen.
    pub(crate) run: u32,
    pub(crate) time: Timestamp,
    pub(crate) state: RunState,
    pub(crate) host: String,
    pub(crate) process: Option<Process>,
    /// How many writers there were before this one, and how many of them were lost or preempted.
    pub(crate) restarts: u64,
    pub(crate) losses: u64,
    pub(crate) preemptions: u64,
    /// The metrics of pruned checkpoints.
    pub(crate) history: Vec<Point>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Point {
    pub(crate) id: Version,
    pub(crate) trial: String,
    pub(crate) step: u64,
    pub(crate) metrics: MetricsJson,
}

/// Lets a reader on the writer's own machine see at once that the writer has been killed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Process {
    /// The boot and the namespace in which `id` has its meaning.
    scope: String,
    id: u32,
}

impl Process {
    fn current() -> Option<Self> {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let namespace = std::fs::read_link("/proc/self/ns/pid").ok()?;
        // `/proc` may hide the processes of other users.
        let user = std::os::unix::fs::MetadataExt::uid(&std::fs::metadata("/proc/self").ok()?);
        Some(Self {
            scope: format!("{} {} {user}", boot.trim(), namespace.display()),
            id: std::process::id(),
        })
    }

    fn has_ended(&self) -> bool {
        // The link is gone as soon as the process has died, even if nobody has waited for it.
        let link = || std::fs::read_link(format!("/proc/{}/exe", self.id));
        Self::current().is_some_and(|it| it.scope == self.scope)
            && link().is_err_and(|it| it.kind() == std::io::ErrorKind::NotFound)
    }
}

impl HeartbeatRecord {
    pub(crate) fn state_at(&self, now: Timestamp) -> RunState {
        let is_silent = now.duration_since(self.time) > LOST_AFTER;
        match self.state {
            RunState::Running
                if is_silent || self.process.as_ref().is_some_and(Process::has_ended) =>
            {
                RunState::Lost
            }
            state => state,
        }
    }

    /// The state, unless a later writer has come that left no heartbeat.
    pub(crate) fn state_in(&self, view: &View, now: Timestamp) -> RunState {
        match self.epoch < view.last_epoch() {
            true => RunState::Unknown,
            false => self.state_at(now),
        }
    }

    /// Whether this process wrote it, and could not end it before it tried to start again.
    fn is_of_an_unfinished_start(&self) -> bool {
        self.state == RunState::Running
            && self.process.is_some()
            && self.process == Process::current()
    }

    /// "the run on HOST, which was alive 3 s ago"
    fn describe(&self, now: Timestamp) -> String {
        let age = now.duration_since(self.time).try_into().unwrap_or_default();
        let (host, age) = (&self.host, display::span(age));
        format!("the run on {host:.100}, which was alive {age} ago")
    }
}

impl Store {
    /// The heartbeat of the latest writer that has a readable one.
    pub(crate) async fn last_heartbeat(&self) -> Result<Option<HeartbeatRecord>> {
        // A writer that starts deletes the record that we may have listed.
        for _ in 0..2 {
            let epochs = self.heartbeat_epochs().await?;
            for &epoch in epochs.iter().rev().take(2) {
                if let Some(record) = self.read_if_there(&paths::heartbeat(epoch)).await? {
                    return Ok(Some(HeartbeatRecord { epoch, ..record }));
                }
            }
            if epochs.is_empty() {
                break;
            }
        }
        Ok(None)
    }

    /// In ascending order.
    async fn heartbeat_epochs(&self) -> Result<Vec<u64>> {
        let objects = self.remote().list_records(&paths::heartbeats()).await?;
        let epochs = objects
            .iter()
            .filter_map(|it| paths::parse_heartbeat(&it.key));
        let mut epochs = Vec::from_iter(epochs);
        epochs.sort_unstable();
        Ok(epochs)
    }

    pub(crate) async fn write_heartbeat(&self, record: &HeartbeatRecord) -> Result<()> {
        self.write_sealed(&paths::heartbeat(record.epoch), record)
            .await
    }

    /// Fails if a writer is alive. `action` is a verb such as "roll back".
    pub async fn refuse_if_live(&self, action: &str) -> Result<()> {
        self.refuse_if_running(self.last_heartbeat().await?, action)
    }

    /// Fails if a writer in another process is alive.
    pub async fn refuse_to_take_over(&self) -> Result<()> {
        let last = self.last_heartbeat().await?;
        self.refuse_if_running(
            last.filter(|it| !it.is_of_an_unfinished_start()),
            "take over",
        )
    }

    fn refuse_if_running(&self, last: Option<HeartbeatRecord>, action: &str) -> Result<()> {
        let now = self.now();
        let Some(live) = last.filter(|it| it.state_at(now) == RunState::Running) else {
            return Ok(());
        };
        let (location, run) = (self.location(), live.describe(now));
        let message = format!("cannot {action} {location}: it is in use by {run}");
        Err(Error::new(ErrorKind::Invalid, message).with_hint(format!(
            "stop that run first; if its machine is gone, try again in {} s",
            LOST_AFTER.as_secs()
        )))
    }
}

/// Keeps one writer's record up to date. No failure here concerns the run.
pub struct Heartbeat {
    store: Store,
    epoch: u64,
    host: String,
    /// `None` until the record of the writer before has been read. It is locked during each write,
    /// so that the last one is the one that stays.
    record: tokio::sync::Mutex<Option<HeartbeatRecord>>,
    pruned: Mutex<Vec<Point>>,
}

impl Writer {
    /// The heartbeat of this writer, which runs on `host`.
    pub fn heartbeat(&self, host: String) -> Heartbeat {
        let store = self.store.for_background();
        store.context().retry_briefly();
        Heartbeat {
            store,
            epoch: self.epoch,
            host,
            record: Default::default(),
            pruned: Mutex::default(),
        }
    }
}

impl Heartbeat {
    /// Writes the record at intervals, and never returns. It warns if it takes over from a live writer.
    pub async fn run(&self) {
        self.write(None).await;
        let repeat = async {
            loop {
                tokio::time::sleep(INTERVAL).await;
                self.write(None).await;
            }
        };
        futures::join!(self.delete_earlier(), repeat);
    }

    /// Records how the run has ended. It may be called again, to add what was pruned meanwhile.
    pub async fn end(&self, state: RunState) {
        self.write(Some(state)).await;
    }

    /// Keeps the metrics of checkpoints that have been pruned, for the chart of `status`.
    pub fn note_pruned(&self, checkpoints: &[Checkpoint]) {
        let point = |checkpoint: &Checkpoint| {
            let mut metrics = checkpoint.metrics.clone();
            if let Some(score) = self.store.score() {
                metrics.retain(|name, _| name == score.metric());
            }
            let mut metrics = Vec::from_iter(metrics);
            metrics.sort_by_key(|(name, _)| !name.contains("loss"));
            metrics.truncate(MOST_METRICS);
            let trial = checkpoint.lineage.trial.as_ref();
            Some(Point {
                id: Version::first(checkpoint.id),
                trial: trial.map(ToString::to_string).unwrap_or_default(),
                step: checkpoint.step.filter(|_| !metrics.is_empty())?,
                metrics: MetricsJson(metrics.into_iter().collect()),
            })
        };
        self.pruned
            .lock()
            .extend(checkpoints.iter().filter_map(point));
    }

    async fn write(&self, end: Option<RunState>) {
        let write = async {
            let mut record = self.record.lock().await;
            let record = match &mut *record {
                Some(record) => record,
                empty => empty.insert(self.first_record().await?),
            };
            let (pruned, state) = (std::mem::take(&mut *self.pruned.lock()), record.state);
            record.state = end.unwrap_or(state);
            if state != RunState::Running && state == record.state && pruned.is_empty() {
                return Ok(());
            }
            record.time = self.store.now();
            record.history.extend(pruned);
            while record.history.len() > MOST_POINTS {
                thin(&mut record.history);
            }
            self.store.write_heartbeat(record).await
        };
        if let Err(error) = write.await {
            tracing::debug!("cannot write the heartbeat: {error}");
        }
    }

    async fn first_record(&self) -> Result<HeartbeatRecord> {
        let (last, now) = (self.store.last_heartbeat().await?, self.store.now());
        let mut record = HeartbeatRecord {
            epoch: self.epoch,
            run: last
                .as_ref()
                .map_or_else(|| self.store.random(), |it| it.run),
            time: now,
            state: RunState::Running,
            host: self.host.clone(),
            process: Process::current(),
            restarts: 0,
            losses: 0,
            preemptions: 0,
            history: Vec::new(),
        };
        if let Some(last) = last.filter(|it| it.epoch < self.epoch) {
            let is_retry = last.is_of_an_unfinished_start();
            if last.state_at(now) == RunState::Running && !is_retry {
                tracing::warn!(
                    "taking over {} from {}; if it still is, it can store nothing more \
                     (--exclusive refuses to take over)",
                    self.store.location(),
                    last.describe(now)
                );
            }
            let count = |before: u64, state| before.saturating_add(u64::from(last.state == state));
            (record.restarts, record.losses) = match is_retry {
                true => (last.restarts, last.losses),
                false => (
                    last.restarts.saturating_add(1),
                    count(last.losses, RunState::Running),
                ),
            };
            record.preemptions = count(last.preemptions, RunState::Preempted);
            record.history = last.history;
        }
        Ok(record)
    }

    async fn delete_earlier(&self) {
        let delete = async {
            let epochs = self.store.heartbeat_epochs().await?;
            // Until ours is stored, an earlier one has the counts.
            if epochs.contains(&self.epoch) {
                for epoch in epochs.into_iter().filter(|it| *it < self.epoch) {
                    let key = paths::heartbeat(epoch);
                    self.store.delete_with_folder(key).await?;
                }
            }
            Result::<()>::Ok(())
        };
        let has_earlier = self.epoch > 1 && self.store.can_remove();
        if has_earlier && let Err(error) = delete.await {
            tracing::debug!("{error}");
        }
    }
}

/// Drops the point that is nearest to its neighbours, so that all of a long run stays evenly covered.
fn thin(history: &mut Vec<Point>) {
    let gap = |index: &usize| history[index + 1].step.abs_diff(history[index - 1].step);
    if let Some(index) = (1..history.len() - 1).min_by_key(gap) {
        history.remove(index);
    }
}
