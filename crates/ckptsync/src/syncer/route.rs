//! A local folder and an opened backend, and how to sync between them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ckptsync_core::{Backend, Error, Key, Location, Result, SyncClient, SyncOptions};
use ckptsync_sync::{
    Endpoint, Mirror, MirrorOptions, TransferContext, hold_guard_during, is_empty_folder,
};
use futures::future::OptionFuture;
use tokio::sync::Mutex;

use crate::endpoint::local_endpoint;
use crate::folder_lock::lock_folder;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Up,
    Down,
}

#[derive(Debug)]
pub(super) struct Route {
    local: PathBuf,
    /// The remote, if it is a folder on this machine too.
    remote_folder: Option<PathBuf>,
    transport: Transport,
}

#[derive(Debug)]
enum Transport {
    /// One mirror for each direction, indexed by [`Direction`].
    Mirrors(Box<Mutex<[Mirror; 2]>>),
    /// The client gets the local folder itself, not a copy, so that it can skip unchanged files.
    Client(Arc<dyn SyncClient>, SyncOptions),
}

impl Route {
    /// `backend` must have been opened at `remote`, and `local` must be absolute.
    pub(super) async fn new(
        local: PathBuf,
        remote: Location,
        backend: Backend,
        timeout: Duration,
    ) -> Result<Self> {
        // A hyperparameter sweep has a syncer for each trial, so all syncers share one memory
        // budget.
        static SHARED_CONTEXT: LazyLock<TransferContext> = LazyLock::new(TransferContext::default);
        let context = SHARED_CONTEXT.sharing_memory(timeout);
        let remote_folder = remote.as_local().map(Path::to_owned);
        let transport = match backend {
            Backend::SyncClient(client) => Transport::Client(
                client,
                SyncOptions::default().with_timeout(context.timeout()),
            ),
            Backend::Storage(_) => {
                let local_side = local_endpoint(&local).await?;
                let remote_side = Endpoint::new(backend, remote);
                let options = MirrorOptions::default();
                let up = Mirror::new(
                    local_side.clone(),
                    remote_side.clone(),
                    &context,
                    options.clone(),
                )?;
                let down = Mirror::new(remote_side, local_side, &context, options)?;
                Transport::Mirrors(Box::new(Mutex::new([up, down])))
            }
        };
        Ok(Self {
            local,
            transport,
            remote_folder,
        })
    }

    pub(super) fn has_nothing_to_send(&self) -> bool {
        is_empty_folder(&self.local)
    }

    pub(super) async fn sync(&self, direction: Direction) -> Result<()> {
        let (local, root) = (&self.local, &Key::root());
        match (&self.transport, direction) {
            // A tool that deletes extra files would empty the remote.
            (_, Direction::Up) if self.has_nothing_to_send() => Ok(()),
            (Transport::Mirrors(mirrors), _) => {
                // Only the target is locked, so that uploads from one folder can run side by side.
                let target = match direction {
                    Direction::Up => self.remote_folder.as_deref(),
                    Direction::Down => Some(local.as_path()),
                };
                let lock = OptionFuture::from(target.map(lock_folder)).await;
                let mirror = &mut mirrors.lock().await[direction as usize];
                let report = hold_guard_during(Arc::new(lock), mirror.pass()).await?;
                report.complete().map(drop)
            }
            (Transport::Client(client, options), Direction::Up) => {
                client.sync_up(local, root, options).await
            }
            (Transport::Client(client, options), Direction::Down) => {
                fs::create_dir_all(local).map_err(|cause| Error::io("create", local, cause))?;
                client.sync_down(root, local, options).await
            }
        }
    }
}
