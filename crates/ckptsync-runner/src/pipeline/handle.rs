//! The pipeline as its driver sees it.

use std::path::{Path, PathBuf};

use ckptsync_core::{Error, Location, Result};
use ckptsync_store::Store;
use ckptsync_sync::TransferContext;
use ckptsync_watch::TrainerState;

use super::control::Control;
use super::follower::Follower;
use super::leader::Leader;
use super::role::Role;
use super::shared_dir::SharedDirFollower;
use crate::nodes;
use crate::options::Options;
use crate::outcome::Outcome;
use crate::restore::StartMode;
use crate::session::Session;

pub(crate) struct Pipeline {
    pub role: Box<dyn Role>,
    pub control: Control,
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
        let (control, dir) = (Control::new(transfers), options.dir.clone());
        let role: Box<dyn Role> = if options.nodes.rank == 0 {
            let session = Session::for_leader(options, store, transfers).await?;
            Box::new(Leader::start(&session, mode, &control).await?)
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

    /// The outcome of the whole run, given what [`Self::flush`] has returned.
    pub fn outcome(&self, flushed: Option<Outcome>) -> Outcome {
        let outcome = flushed.unwrap_or_else(|| self.role.outcome_so_far());
        match self.control.has_task_failed() {
            true => Outcome::TaskFailed,
            false => outcome,
        }
    }
}
