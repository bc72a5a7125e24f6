//! Creates syncers from a config, one for each pair of folders.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::{Key, Location, Registry, Result, SyncOptions};
use parking_lot::Mutex;

use super::config::SyncConfig;
use super::node::NodeSyncer;
use super::queue::combine_failures;
use super::settings::Settings;
use super::single::Syncer;
use crate::registry::default_registry;

/// Creates one syncer for each pair of folders, and can wait for all of them. Clones share the same
/// syncers.
///
/// ```
/// use ckptsync::{SyncConfig, SyncStatus, Syncers};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let results = folder.path();
/// # std::fs::write(results.join("progress.csv"), "step,loss")?;
/// let syncers = Syncers::new(SyncConfig::default().with_upload_dir("memory://sweeps".parse()?))?;
/// let cloud = syncers.cloud(results, "sweep-7").await?;
/// assert_eq!(cloud.sync_up_if_needed(), SyncStatus::Started);
/// assert_eq!(cloud.sync_up_if_needed(), SyncStatus::NotDue);
/// syncers.wait().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Syncers {
    settings: Arc<Settings>,
    cloud_period: Duration,
    cloud_syncers: Table<(PathBuf, Location), Syncer>,
    node_syncers: Table<(PathBuf, String), NodeSyncer>,
}

/// Syncers by their pair of folders. The key `None` is for the syncer that does nothing, because
/// one of its folders was not given.
type Table<Pair, T> = Arc<Mutex<HashMap<Option<Pair>, T>>>;

impl Syncers {
    /// A set that uses the built-in backends.
    pub fn new(config: SyncConfig) -> Result<Self> {
        Self::with_registry(config, default_registry())
    }

    /// A set that uses the backends of `registry`.
    pub fn with_registry(config: SyncConfig, registry: Registry) -> Result<Self> {
        config
            .check()
            .map_err(|error| error.context("cannot use the sync config"))?;
        Ok(Self {
            cloud_period: config.cloud_period()?,
            settings: Arc::new(Settings { config, registry }),
            cloud_syncers: Table::default(),
            node_syncers: Table::default(),
        })
    }

    /// The syncer between `local` and `upload_dir/below`, where `below` may be empty. If there is
    /// no `upload_dir`, or `local` is an empty path, the syncer does nothing.
    pub async fn cloud(&self, local: impl AsRef<Path>, below: &str) -> Result<Syncer> {
        let config = &self.settings.config;
        let below = match below.trim_end_matches('/') {
            "" => Key::root(),
            below => Key::new(below)?,
        };
        let remote = config.upload_dir.as_ref().map(|root| root.join(&below));
        let pair = absolute(local.as_ref())?.zip(remote);
        let known = self.cloud_syncers.lock().get(&pair).cloned();
        if let Some(known) = known {
            return Ok(known);
        }
        let mut route = None;
        if let Some((local, remote)) = pair.clone() {
            let (method, timeout) = (&config.sync_to_cloud, SyncOptions::default().timeout);
            route = self.settings.route(method, local, remote, timeout).await?;
        }
        // Another task may have created it while we opened the backend; if so, use that one.
        let new = Syncer::new(route, self.cloud_period);
        Ok(self.cloud_syncers.lock().entry(pair).or_insert(new).clone())
    }

    /// The syncer between `local` and the folder `dir` on a worker, which is set later with
    /// [`NodeSyncer::set_worker`]. If either path is empty, the syncer does nothing.
    pub async fn node(&self, local: impl AsRef<Path>, dir: &str) -> Result<NodeSyncer> {
        let dir: PathBuf = Path::new(dir).components().collect();
        let dir = Some(dir.display().to_string()).filter(|dir| !dir.is_empty());
        let pair = absolute(local.as_ref())?.zip(dir);
        let new = NodeSyncer::new(Arc::clone(&self.settings), pair.clone());
        Ok(self.node_syncers.lock().entry(pair).or_insert(new).clone())
    }

    /// [Waits](Syncer::wait) for every syncer, even after one has failed.
    pub async fn wait(&self) -> Result<()> {
        // Take the failures only after all the waiting, so that none is lost if this future is
        // dropped.
        let all = self.all();
        let mut outcome = Ok(());
        for syncer in &all {
            let result = syncer.queue.wait_for_pending().await;
            outcome = outcome.and(result);
        }
        let failures = all.iter().flat_map(|syncer| syncer.queue.take_failures());
        combine_failures(failures.collect()).and(outcome)
    }

    fn all(&self) -> Vec<Syncer> {
        let mut all: Vec<Syncer> = self.cloud_syncers.lock().values().cloned().collect();
        all.extend(
            self.node_syncers
                .lock()
                .values()
                .map(|node| node.syncer.clone()),
        );
        all
    }
}

/// Normalises `local`, so that different spellings of a folder compare equal. An empty path gives
/// `None`.
fn absolute(local: &Path) -> Result<Option<PathBuf>> {
    if local.as_os_str().is_empty() {
        return Ok(None);
    }
    Ok(Location::local(local)?.as_local().map(Path::to_owned))
}
