//! `files/`: a copy to browse of the files in DIR that are not part of a checkpoint, such as logs. It
//! has no manifest, so nothing in it is checked.

mod restore;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::{Error, Key, Result};
use ckptsync_sync::{Outgoing, blocking};
use ckptsync_tree::{Entry, EntryKind, path_and_parents, walk};
use tokio::time::timeout;

use crate::deletion::DeletionPass;
use crate::id::Version;
use crate::nodes::Member;
use crate::share::MultipartLog;
use crate::{Store, Writer, paths};

/// Deletes that hang hold up the uploads behind them for no longer than this.
const DELETES_WITHIN: Duration = Duration::from_secs(5);

impl Writer {
    /// Copies `files` into `files/`, and returns the path and the error of each that failed. The call
    /// itself fails only if we have been replaced or the store is down. [`Self::collect`] deletes the
    /// records that this leaves.
    pub async fn send_files(&self, files: &[Outgoing]) -> Result<Vec<(Key, Error)>> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let store = self.store.for_background();
        // These uploads overwrite earlier copies, so a replaced writer must not make them.
        self.check_epoch_through(&store).await?;
        let version = store.version_for_files(self.epoch);
        // No manifest is written for this version, so it is marked as abandoned however the call
        // ends.
        let _attempt = self.attempt(version, None);
        let folder = paths::files_of((self.nodes() > 1).then_some(0));
        let log = MultipartLog::new(&store, version, 0);
        store
            .send_past_obstacles(&folder, files, log, &self.scratch)
            .await
    }

    /// Deletes `paths` from `files/`, and returns whether they are all gone.
    pub async fn delete_files(&self, paths: &[Key]) -> Result<bool> {
        self.check_epoch_through(&self.store.for_background())
            .await?;
        Ok(self
            .store
            .delete_files((self.nodes() > 1).then_some(0), paths)
            .await)
    }
}

impl Member {
    /// As [`Writer::send_files`]. The member deletes its own records, in the background.
    pub async fn send_files(
        &self,
        files: &[Outgoing],
        scratch: &Path,
    ) -> Result<Vec<(Key, Error)>> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let store = self.store().for_background();
        self.check_attempt(&store).await?;
        let log = MultipartLog::new(&store, store.version_for_files(self.epoch()), 0);
        let _cleanup = self.delete_records_on_drop(log.clone());
        let folder = paths::files_of(Some(self.config().rank));
        store.remote().send_each(&folder, files, log, scratch).await
    }

    /// As [`Writer::delete_files`].
    pub async fn delete_files(&self, paths: &[Key]) -> Result<bool> {
        self.check_attempt(&self.store().for_background()).await?;
        Ok(self
            .store()
            .delete_files(Some(self.config().rank), paths)
            .await)
    }
}

impl Store {
    /// The size of each file that the node `rank` of several, or the only node, has in `files/`. It is
    /// empty on a backend that could tell only by fetching them.
    pub async fn mirrored_files(&self, rank: Option<u32>) -> Result<HashMap<Key, u64>> {
        if self.moves_only_folders() {
            return Ok(HashMap::new());
        }
        let folder = paths::files_of(rank);
        let objects = self.for_background().remote().list_records(&folder).await?;
        Ok(objects
            .iter()
            .filter_map(|it| Some((it.key.strip_prefix(&folder)?, it.size)))
            .collect())
    }

    /// A version that only serves to name multipart records. No checkpoint has sequence 0.
    fn version_for_files(&self, epoch: u64) -> Version {
        Version::first(self.new_id(epoch, 0))
    }

    async fn delete_files(&self, rank: Option<u32>, paths: &[Key]) -> bool {
        let (pass, folder) = (DeletionPass::brief(self), paths::files_of(rank));
        let keys = paths.iter().map(|path| folder.join(path)).collect();
        matches!(
            timeout(DELETES_WITHIN, pass.delete_objects(keys)).await,
            Ok(Ok(()))
        )
    }

    /// On a backend that moves only folders, nothing is deleted from `files/`, and a tool fails as a
    /// whole when a file has become a folder or the reverse. Only a fetch shows what is in the way, so
    /// that is done only after a failure.
    async fn send_past_obstacles(
        &self,
        folder: &Key,
        files: &[Outgoing],
        log: Arc<MultipartLog>,
        scratch: &Path,
    ) -> Result<Vec<(Key, Error)>> {
        if self.moves_only_folders() && self.can_remove() {
            let pass = DeletionPass::brief(self);
            let remote = pass.store().remote();
            if let Ok(failures) = remote.send_each(folder, files, log.clone(), scratch).await {
                return Ok(failures);
            }
            let copy = tempfile::tempdir_in(scratch)
                .map_err(|cause| Error::io("write to", scratch, cause))?;
            let _ = remote
                .fetch_unlisted(folder, Arc::new(|_| true), copy.path())
                .await;
            let stored = blocking(move || Ok(walk(copy.path(), &Key::root(), |_| false).entries));
            for path in obstacles(stored.await?, files) {
                // If this fails, the upload below reports what is in its way.
                let _ = pass.delete_files(&folder.join(&path), &[]).await;
            }
        }
        self.remote().send_each(folder, files, log, scratch).await
    }
}

/// The `stored` files that `files` need as folders, and the folders that they need as files.
fn obstacles(stored: Vec<Entry>, files: &[Outgoing]) -> Vec<Key> {
    let paths: HashSet<&Key> = files.iter().map(|file| &file.path).collect();
    let folders: HashSet<&str> = paths
        .iter()
        .flat_map(|path| path_and_parents(path.as_str()).skip(1))
        .collect();
    let is_obstacle = |entry: &Entry| match entry.kind {
        EntryKind::Folder => paths.contains(&entry.path),
        _ => folders.contains(entry.path.as_str()),
    };
    stored
        .into_iter()
        .filter(is_obstacle)
        .map(|it| it.path)
        .collect()
}
