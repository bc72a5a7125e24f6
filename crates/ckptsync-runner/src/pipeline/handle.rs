//! The pipeline as its driver sees it.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ckptsync_core::{Error, Location, Result};
use ckptsync_store::{RunState, Store};
use ckptsync_sync::TransferContext;
use ckptsync_watch::TrainerState;
use tokio::time::{Instant, sleep};

use super::control::Control;
use super::follower::Follower;
use super::heartbeat::HeartbeatTask;
use super::leader::Leader;
use super::role::Role;
use super::shared_dir::SharedDirFollower;
use crate::detect::Detector;
use crate::options::Options;
use crate::outcome::Outcome;
use crate::restore::StartMode;
use crate::session::Session;
use crate::{events, nodes};

/// The pause between two attempts to start, under `--wait-for-store`.
const START_PAUSE: Duration = Duration::from_secs(2);

pub(crate) struct Pipeline {
    pub role: Box<dyn Role>,
    pub control: Control,
    /// Only the leader has one.
    heartbeat: Option<HeartbeatTask>,
    dir: PathBuf,
    store: Location,
}

impl Pipeline {
    /// Meets the other nodes, prepares DIR and starts the tasks. From then on, an upload is retried
    /// for as long as the store is down. `transfers` is the context that `store` uses.
    pub async fn start(
        options: Options,
        mode: StartMode,
        store: &Store,
        transfers: &TransferContext,
    ) -> Result<Self> {
        options.check(store)?;
        let started = Instant::now();
        loop {
            // The future is so large that a debug build would overflow a thread's stack with it.
            match Box::pin(Self::start_once(options.clone(), mode, store, transfers)).await {
                Err(error)
                    if error.is_retryable() && started.elapsed() < options.start.wait_for_store =>
                {
                    events::failure(format_args!("{error}; waiting for the store"));
                    sleep(START_PAUSE).await;
                }
                pipeline => return pipeline,
            }
        }
    }

    async fn start_once(
        options: Options,
        mode: StartMode,
        store: &Store,
        transfers: &TransferContext,
    ) -> Result<Self> {
        let (control, dir) = (Control::new(transfers), options.dir.clone());
        let mut heartbeat = None;
        let role: Box<dyn Role> = if options.nodes.rank == 0 {
            let session = Session::for_leader(options, store, transfers).await?;
            heartbeat = (session.heartbeat.clone())
                .map(|it| HeartbeatTask::start(it, store.location(), &control));
            let leader = Leader::start(&session, mode, &control).await;
            if let (Err(_), Some(heartbeat)) = (&leader, &heartbeat) {
                heartbeat.end(RunState::Failed).await;
            }
            Box::new(leader?)
        } else {
            let (member, registration) = nodes::join(&options, store).await?;
            if member.shares_dir() {
                Box::new(
                    SharedDirFollower::start(member, registration, &options, mode, &control)
                        .await?,
                )
            } else {
                let session = Session::for_follower(options, member, transfers).await?;
                Box::new(Follower::start(&session, mode, &control).await?)
            }
        };
        transfers.retry_forever();
        Ok(Self {
            role,
            control,
            heartbeat,
            dir: dir
                .canonicalize()
                .map_err(|cause| Error::io("find", &dir, cause))?,
            store: store.location().clone(),
        })
    }

    /// The absolute path of DIR.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn store(&self) -> &Location {
        &self.store
    }

    pub fn set_trainer(&self, trainer: TrainerState) {
        if let Some(detector) = self.role.detector() {
            detector.set_trainer(trainer);
        }
    }

    /// A number that changes whenever a save finishes in DIR.
    pub fn saves(&self) -> u64 {
        self.role.detector().map_or(0, Detector::saves)
    }

    /// Tells the store how far the trainer has come, with the next heartbeat.
    pub fn note_step(&self, step: u64) {
        self.heartbeat
            .iter()
            .for_each(|it| it.heartbeat.note_step(step));
    }

    /// Tells the user and the store that the machine is about to go away.
    pub fn note_notice(
        &self,
        source: &str,
        kind: &str,
        time_left: Option<Duration>,
        message: impl Display,
    ) {
        events::notice(source, kind, time_left, message);
        if let Some(task) = &self.heartbeat {
            task.heartbeat.note_notice(format!("{source} {kind:.40}"));
        }
    }

    /// Returns when no save is in progress in DIR, or none has changed for `--settle`.
    pub async fn wait_for_saves(&self) -> Result<()> {
        match self.role.detector() {
            Some(detector) => detector.wait_for_saves().await,
            None => Ok(()),
        }
    }

    /// Stores all that is left, with bounded retries. If this is cancelled, ask [`Self::outcome`]
    /// with `None`.
    pub async fn flush(&self) -> Option<Outcome> {
        self.control.transfers.limit_retries();
        let flushed = self.role.flush().await;
        flushed.inspect_err(|error| tracing::error!("{error}")).ok()
    }

    /// Tells the store how the run has ended, and does what is left. Nothing is lost if this is
    /// cancelled.
    pub async fn close(&self, outcome: Outcome, state: RunState) {
        let heartbeat = self.heartbeat.as_ref().filter(|_| self.role.can_write());
        let end = || async {
            if let Some(heartbeat) = heartbeat {
                heartbeat.end(state).await;
            }
        };
        tokio::join!(end(), self.role.close(outcome));
        // This adds the scores of what has been pruned meanwhile.
        end().await;
    }

    /// The outcome of the whole run, given what [`Self::flush`] has returned.
    pub fn outcome(&self, flushed: Option<Outcome>) -> Outcome {
        let outcome = flushed.unwrap_or_else(|| self.role.outcome_so_far());
        match self.control.has_task_failed() {
            true => Outcome::TaskFailed,
            false => outcome,
        }
    }
}
