//! `files/`: the latest copy of what is in DIR and is no checkpoint, such as logs. It has no
//! manifest, so nothing in it is checked.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use ckptsync_core::{Error, Key, Result};
use ckptsync_sync::{Meter, blocking};
use ckptsync_tree::{Entry, WorkDir, create_parents, is_work_dir_name, remove_tree, walk};

use crate::draft::outgoing;
use crate::id::Version;
use crate::share::MultipartLog;
use crate::{Store, Writer, layout};

impl Writer {
    /// Copies the regular files among `entries` from below `root`. One that grows meanwhile is
    /// sent in part; one that shrinks or vanishes fails the call with `SourceChanged`.
    pub async fn send_files(&self, root: &Path, entries: &[Entry]) -> Result<()> {
        let files = outgoing(root, entries.iter(), true);
        if files.is_empty() {
            return Ok(());
        }
        // These overwrite, so a replaced writer must not send them.
        self.check_epoch().await?;
        // Sequence 0 is no checkpoint's. The version only names the multipart records.
        let version = Version::first(self.store.new_id(self.epoch, 0));
        let (mut attempt, log) = (
            self.attempt(version),
            MultipartLog::new(&self.store, version, 0),
        );
        self.store
            .remote()
            .send(
                &layout::files(),
                &files,
                log.clone(),
                &self.scratch,
                &Meter::default(),
            )
            .await?;
        attempt.keep();
        self.store.tidy(log.records()).await;
        Ok(())
    }
}

impl Store {
    /// Restores the files that DIR lacks, and returns their paths.
    pub async fn restore_files(&self, work: &WorkDir) -> Result<Vec<Key>> {
        let (dir, stage) = (work.dir().to_owned(), work.scratch()?.join("files"));
        remove_tree(&stage)?;
        fs::create_dir(&stage).map_err(|cause| Error::io("create", &stage, cause))?;
        let wanted = Arc::new({
            let dir = dir.clone();
            move |path: &Key| {
                dir.join(path).symlink_metadata().is_err()
                    && !path.as_str().split('/').any(is_work_dir_name)
            }
        });
        self.remote()
            .fetch_unlisted(&layout::files(), wanted.clone(), &stage)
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
                    // One log in the way of another is no reason not to train.
                    Err(error) => tracing::warn!("{error}"),
                }
            }
            remove_tree(&stage)?;
            Ok(restored)
        })
        .await
    }
}
