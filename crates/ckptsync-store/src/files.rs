//! `files/`: the latest copy of the files in DIR that are not part of a checkpoint, such as logs.
//! It has no manifest, so nothing in it is checked.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use ckptsync_core::{Error, Key, Result};
use ckptsync_sync::blocking;
use ckptsync_tree::{Entry, WorkDir, create_parents, is_work_dir_name, remove_tree, walk};

use crate::draft::outgoing;
use crate::id::Version;
use crate::nodes::Member;
use crate::share::MultipartLog;
use crate::{Store, Writer, paths};

const NODE: &str = "node-";

/// The folder of one node's files, or `files/` itself if the job has only one DIR.
fn folder_of(rank: Option<u32>) -> Key {
    let node = rank.and_then(|rank| Key::new(format!("{NODE}{rank}")).ok());
    paths::files().join(&node.unwrap_or_default())
}

fn is_of_a_node(path: &Key) -> bool {
    let top = path.as_str().split_once('/').map(|(top, _)| top);
    top.and_then(|top| top.strip_prefix(NODE))
        .is_some_and(|rank| rank.parse::<u32>().is_ok())
}

impl Writer {
    /// Copies the regular files among `entries` from below `root`, and returns the path and the
    /// error of each that failed. A file that grows meanwhile is sent without its new bytes, and
    /// one that shrinks or vanishes fails with `SourceChanged`. The call itself fails only if we
    /// have been replaced or the store is down. [`Self::collect`] deletes the records that this
    /// leaves.
    pub async fn send_files(&self, root: &Path, entries: &[Entry]) -> Result<Vec<(Key, Error)>> {
        let files = outgoing(root, entries.iter(), true);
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
        let folder = folder_of((self.nodes() > 1).then_some(0));
        let log = MultipartLog::new(&store, version, 0);
        let remote = store.remote();
        remote.send_each(&folder, &files, log, &self.scratch).await
    }
}

impl Member {
    /// As [`Writer::send_files`]. The member deletes its own records, in the background.
    pub async fn send_files(
        &self,
        root: &Path,
        entries: &[Entry],
        scratch: &Path,
    ) -> Result<Vec<(Key, Error)>> {
        let files = outgoing(root, entries.iter(), true);
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let store = self.store().for_background();
        self.check_attempt(&store).await?;
        let log = MultipartLog::new(&store, store.version_for_files(self.epoch()), 0);
        let _cleanup = self.delete_records_on_drop(log.clone());
        let folder = folder_of(Some(self.config().rank));
        store
            .remote()
            .send_each(&folder, &files, log, scratch)
            .await
    }
}

impl Store {
    /// A version that only serves to name multipart records. No checkpoint has sequence 0.
    fn version_for_files(&self, epoch: u64) -> Version {
        Version::first(self.new_id(epoch, 0))
    }

    /// Restores the files that DIR lacks, and returns their paths.
    pub async fn restore_files(&self, work: &WorkDir) -> Result<Vec<Key>> {
        self.restore_files_from(folder_of(None), work, |_| true)
            .await
    }

    /// As [`Self::restore_files`], for a job that has or had several nodes. Node 0 also gets the
    /// files that were stored while the job had a single node.
    pub async fn restore_files_of(&self, rank: u32, work: &WorkDir) -> Result<Vec<Key>> {
        let mut restored = self
            .restore_files_from(folder_of(Some(rank)), work, |_| true)
            .await?;
        if rank == 0 {
            let of_no_node = |path: &Key| !is_of_a_node(path);
            restored.extend(
                self.restore_files_from(folder_of(None), work, of_no_node)
                    .await?,
            );
        }
        Ok(restored)
    }

    async fn restore_files_from(
        &self,
        folder: Key,
        work: &WorkDir,
        is_wanted: fn(&Key) -> bool,
    ) -> Result<Vec<Key>> {
        let (dir, stage) = (work.dir().to_owned(), work.scratch()?.join("files"));
        remove_tree(&stage)?;
        fs::create_dir(&stage).map_err(|cause| Error::io("create", &stage, cause))?;
        let wanted = Arc::new({
            let dir = dir.clone();
            move |path: &Key| {
                is_wanted(path)
                    && dir.join(path).symlink_metadata().is_err()
                    && !path.as_str().split('/').any(is_work_dir_name)
            }
        });
        self.remote()
            .fetch_unlisted(&folder, wanted.clone(), &stage)
            .await?;
        blocking(move || {
            let mut restored = Vec::new();
            for entry in walk(&stage, &Key::root(), |_| false).complete()? {
                if !entry.is_file() || !wanted(&entry.path) {
                    continue;
                }
                let target = dir.join(&entry.path);
                let moved = create_parents(&dir, &entry.path).and_then(|()| {
                    fs::rename(stage.join(&entry.path), &target)
                        .map_err(|cause| Error::io("create", &target, cause))
                });
                match moved {
                    Ok(()) => restored.push(entry.path),
                    // A log that cannot be put in place is no reason to stop the training from
                    // starting.
                    Err(error) => tracing::warn!("{error}"),
                }
            }
            remove_tree(&stage)?;
            Ok(restored)
        })
        .await
    }
}
