//! Makes a `Storage` usable where a `SyncClient` is expected.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use ckptsync_core::{Key, Location, Result, Storage, SyncCapabilities, SyncClient, SyncOptions};
use ckptsync_tree::Globs;
use parking_lot::Mutex;

use super::cache::Cache;
use super::listing::Filter;
use super::objects::Objects;
use super::options::Rules;
use super::pass;
use super::side::Side;
use crate::{Engine, TransferContext};

/// How many pairs of folders keep their cache. Callers may use a new temporary folder for each
/// call, so there has to be a limit.
const REMEMBERED_PAIRS: usize = 256;

/// Any [`Storage`] as a [`SyncClient`].
///
/// Files are transferred in parallel and with retries, and never appear partly written. A file that
/// is up to date is not written again, and a later call for the same folders does not even read it.
/// A source without files never causes a deletion, and fetching from one is an error.
#[derive(Debug)]
pub struct StorageSyncClient {
    storage: Arc<dyn Storage>,
    location: Location,
    /// The most recently used cache is last.
    caches: Mutex<VecDeque<(Pair, Arc<Cache>)>>,
}

#[derive(Debug, PartialEq)]
struct Pair {
    local: PathBuf,
    remote: Key,
    is_upload: bool,
}

impl StorageSyncClient {
    /// A client for `storage`. `location` is where that was opened, and is used in messages.
    pub fn new(storage: Arc<dyn Storage>, location: Location) -> Self {
        Self {
            storage,
            location,
            caches: Mutex::default(),
        }
    }

    fn objects(&self, folder: &Key, options: &SyncOptions) -> Objects {
        let context = TransferContext::new(options.timeout);
        context.set_bwlimit(options.bwlimit);
        Objects {
            engine: Engine::new(Arc::clone(&self.storage), self.location.clone(), context),
            folder: folder.clone(),
        }
    }

    async fn mirror(&self, pair: Pair, options: &SyncOptions) -> Result<()> {
        let rules = Rules {
            delete: options.delete_extra,
            filter: Filter {
                excludes: Globs::new("--exclude", &options.spare)?,
                cache: None,
            },
            ..Rules::default()
        };
        let local = Side::Local(pair.local.clone());
        let remote = Side::Objects(self.objects(&pair.remote, options));
        let (source, target) = if pair.is_upload {
            (local, remote)
        } else {
            (remote, local)
        };
        // The cache is removed while in use, so that a concurrent call for the same folders cannot
        // abort this call's uploads.
        let cache = self.take_cache(&pair).unwrap_or_default();
        let report = pass::mirror(&source, &target, &rules, &cache).await;
        let mut caches = self.caches.lock();
        caches.push_back((pair, cache));
        if caches.len() > REMEMBERED_PAIRS {
            caches.pop_front();
        }
        report?.complete().map(drop)
    }

    fn take_cache(&self, pair: &Pair) -> Option<Arc<Cache>> {
        let mut caches = self.caches.lock();
        let index = caches.iter().position(|(other, _)| other == pair)?;
        caches.remove(index).map(|(_, cache)| cache)
    }
}

#[async_trait]
impl SyncClient for StorageSyncClient {
    fn capabilities(&self) -> SyncCapabilities {
        SyncCapabilities::default()
            .with_delete()
            .with_delete_extra()
            .with_bwlimit()
            .with_incremental()
    }

    async fn sync_up(&self, local: &Path, remote: &Key, options: &SyncOptions) -> Result<()> {
        self.mirror(
            Pair {
                local: local.to_owned(),
                remote: remote.clone(),
                is_upload: true,
            },
            options,
        )
        .await
    }

    async fn sync_down(&self, remote: &Key, local: &Path, options: &SyncOptions) -> Result<()> {
        self.mirror(
            Pair {
                local: local.to_owned(),
                remote: remote.clone(),
                is_upload: false,
            },
            options,
        )
        .await
    }

    async fn delete(&self, remote: &Key, options: &SyncOptions) -> Result<()> {
        let engine = self.objects(remote, options).engine;
        let objects = engine.list(remote, None).await?;
        engine
            .delete(&Vec::from_iter(
                objects.into_iter().map(|object| object.key),
            ))
            .await
    }
}
