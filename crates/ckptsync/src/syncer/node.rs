//! A syncer whose remote folder is on a worker. The worker can change.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::Result;
use tokio::sync::Mutex;

use super::route::{Direction, Route};
use super::settings::Settings;
use super::single::Syncer;
use super::status::SyncStatus;
use super::worker::Worker;

/// This must be longer than the time that ssh gets to connect.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(150);

/// A [`Syncer`] whose remote is `user@worker:dir`. Clones refer to the same syncer.
///
/// While the worker is unknown or is this machine, every sync is
/// [`NothingToDo`](SyncStatus::NothingToDo).
///
/// ```no_run
/// # async fn example(syncers: ckptsync::Syncers) -> ckptsync::Result<()> {
/// let trial = syncers.node("results/trial-3", "/scratch/trial-3").await?;
/// trial.set_worker("me@10.0.0.5").await?;
/// trial.checkpoint_reported().await?; // the checkpoint is here now
/// trial.sync_up_to_new_location("me@10.0.0.6").await?;
/// trial.wait().await?; // the trial can resume on the new worker
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct NodeSyncer {
    pub(super) syncer: Syncer,
    settings: Arc<Settings>,
    /// The local folder and the folder on the worker. `None` if either was given as empty.
    folders: Option<(PathBuf, String)>,
    worker: Arc<Mutex<Option<Worker>>>,
}

impl NodeSyncer {
    pub(super) fn new(settings: Arc<Settings>, folders: Option<(PathBuf, String)>) -> Self {
        Self {
            syncer: Syncer::new(None, settings.config.node_period()),
            settings,
            folders,
            worker: Arc::default(),
        }
    }

    /// Sets the worker for later syncs, as `host` or `user@host`. An empty address means that the
    /// worker is unknown. If a required program or key is missing, this fails and the worker stays
    /// as it was.
    pub async fn set_worker(&self, address: &str) -> Result<()> {
        self.change_worker(address).await.map(drop)
    }

    /// Changes the worker, calls [`reset`](Self::reset), and starts pushing the local folder to the
    /// new worker. If the worker is the same as before, it only logs a warning.
    ///
    /// The push waits for any pull from the old worker. If that worker is dead, call
    /// [`cancel`](Self::cancel) first.
    pub async fn sync_up_to_new_location(&self, address: &str) -> Result<SyncStatus> {
        if !self.change_worker(address).await? {
            tracing::warn!("the worker is already {address}, so nothing is pushed");
            return Ok(SyncStatus::NothingToDo);
        }
        self.reset();
        Ok(self.sync_up())
    }

    /// Tells the syncer that the worker has finished a checkpoint.
    ///
    /// If `sync_on_checkpoint` is on, this starts a pull, waits for it, and returns its result.
    /// Otherwise it is the same as [`sync_down_if_needed`](Self::sync_down_if_needed).
    pub async fn checkpoint_reported(&self) -> Result<SyncStatus> {
        if !self.settings.config.sync_on_checkpoint {
            return Ok(self.sync_down_if_needed());
        }
        let (status, handle) = self.syncer.request(Direction::Down, Duration::ZERO);
        if let Some(handle) = handle {
            self.syncer.queue.wait_for(handle).await?;
        }
        Ok(status)
    }

    /// As [`Syncer::sync_up`]: from here to the worker.
    pub fn sync_up(&self) -> SyncStatus {
        self.syncer.sync_up()
    }

    /// As [`Syncer::sync_down`]: from the worker to here.
    pub fn sync_down(&self) -> SyncStatus {
        self.syncer.sync_down()
    }

    /// As [`Syncer::sync_up_if_needed`].
    pub fn sync_up_if_needed(&self) -> SyncStatus {
        self.syncer.sync_up_if_needed()
    }

    /// As [`Syncer::sync_down_if_needed`].
    pub fn sync_down_if_needed(&self) -> SyncStatus {
        self.syncer.sync_down_if_needed()
    }

    /// As [`Syncer::wait`].
    pub async fn wait(&self) -> Result<()> {
        self.syncer.wait().await
    }

    /// As [`Syncer::reset`].
    pub fn reset(&self) {
        self.syncer.reset();
    }

    /// As [`Syncer::cancel`].
    pub fn cancel(&self) {
        self.syncer.cancel();
    }

    /// Returns whether the new worker differs from the old one.
    async fn change_worker(&self, address: &str) -> Result<bool> {
        let worker = match address {
            "" => None,
            _ => Some(Worker::new(
                address,
                self.settings.config.ssh_user.as_deref(),
            )?),
        };
        let mut current = self.worker.lock().await;
        if *current == worker {
            return Ok(false);
        }
        let route = self.route_to(worker.as_ref()).await?;
        self.syncer.set_route(route);
        *current = worker;
        Ok(true)
    }

    async fn route_to(&self, worker: Option<&Worker>) -> Result<Option<Route>> {
        let config = &self.settings.config;
        let templates = config.sync_to_driver.templates_for_workers();
        let method = templates.as_ref().unwrap_or(&config.sync_to_driver);
        let (Some(worker), Some((local, dir))) = (worker, &self.folders) else {
            return Ok(None);
        };
        if method.is_off() || (!config.sync_to_this_machine && worker.is_this_machine()) {
            return Ok(None);
        }
        let remote = worker.folder(dir, templates.is_some())?;
        self.settings
            .route(method, local.clone(), remote, DEFAULT_TIMEOUT)
            .await
    }
}
