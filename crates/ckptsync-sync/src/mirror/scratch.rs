//! Where files are until they are whole.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use ckptsync_core::{Error, Result};
use ckptsync_tree::{WorkDir, remove_tree};
use tokio::sync::Semaphore;

use crate::blocking;

/// Between two services, each file passes through the local disk. This bounds the room it takes.
const LARGE_FILES_AT_ONCE: usize = 2;

/// A temporary folder.
#[derive(Debug)]
pub(super) struct Scratch {
    folder: Temporary,
    names: AtomicU64,
    pub(super) large_files: Semaphore,
    _work: Option<WorkDir>,
}

impl Scratch {
    /// One from which files can be renamed into `target`, which it creates and locks.
    pub(super) async fn for_target(target: &Path) -> Result<Self> {
        let target = target.to_owned();
        blocking(move || {
            let work = WorkDir::open(&target, None)?;
            Self::new(&work.scratch()?, Some(work))
        })
        .await
    }

    /// One into which the files of `source` can be linked, if its parent is writable.
    pub(super) fn for_source(source: &Path) -> Result<Self> {
        let beside = source.parent().map(|parent| Self::new(parent, None));
        beside.and_then(Result::ok).map_or_else(Self::anywhere, Ok)
    }

    pub(super) fn anywhere() -> Result<Self> {
        Self::new(&std::env::temp_dir(), None)
    }

    fn new(parent: &Path, work: Option<WorkDir>) -> Result<Self> {
        // A work folder's name, so that nothing else of ours stores it.
        let mut builder = tempfile::Builder::new();
        builder
            .prefix(".sync-")
            .suffix(".ckptsync")
            .permissions(Permissions::from_mode(0o700));
        let folder = builder
            .tempdir_in(parent)
            .map_err(|cause| Error::io("create a folder in", parent, cause))?;
        Ok(Self {
            folder: Temporary(folder.keep()),
            names: AtomicU64::new(0),
            large_files: Semaphore::new(LARGE_FILES_AT_ONCE),
            _work: work,
        })
    }

    /// A path at which there is nothing yet.
    pub(super) fn name(&self) -> Temporary {
        Temporary(
            self.folder
                .0
                .join(self.names.fetch_add(1, Ordering::Relaxed).to_string()),
        )
    }

    pub(super) fn new_folder(&self) -> Result<Temporary> {
        let folder = self.name();
        std::fs::create_dir(&folder.0).map_err(|cause| Error::io("create", &folder.0, cause))?;
        Ok(folder)
    }
}

/// Whatever is at this path is deleted with the value.
#[derive(Debug)]
pub(super) struct Temporary(pub(super) PathBuf);

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = remove_tree(&self.0);
    }
}
