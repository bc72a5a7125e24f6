//! Temporary space for files that are still being written.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use ckptsync_core::{Error, Result};
use ckptsync_tree::{WorkDir, remove_tree, same_mount};
use tokio::sync::Semaphore;

use crate::blocking;

/// Between two remote backends, each file passes through the local disk. This limits the space that
/// takes.
const LARGE_FILES_AT_ONCE: usize = 2;

/// A temporary folder. It is created only when first needed, because a container may have nowhere
/// to put one.
#[derive(Debug)]
pub(super) struct Scratch {
    parent: PathBuf,
    folder: OnceLock<Temporary>,
    names: AtomicU64,
    pub(super) large_files: Semaphore,
    _work: Option<WorkDir>,
}

impl Scratch {
    /// A scratch folder from which files can be renamed into `target`. It creates and locks
    /// `target`.
    pub(super) async fn for_target(target: &Path) -> Result<Self> {
        let target = target.to_owned();
        blocking(move || {
            let work = WorkDir::open(&target, None)?;
            Ok(Self::new(&work.scratch()?, Some(work)))
        })
        .await
    }

    /// A scratch folder into which the files of `source` can be hard-linked, if a folder near it is
    /// writable.
    pub(super) fn for_source(source: &Path) -> Self {
        let parent = source.parent().filter(|parent| same_mount(parent, source));
        let near = Self::new(parent.unwrap_or(source), None);
        match near.folder() {
            Ok(_) => near,
            Err(_) => Self::anywhere(),
        }
    }

    pub(super) fn anywhere() -> Self {
        Self::new(&std::env::temp_dir(), None)
    }

    fn new(parent: &Path, work: Option<WorkDir>) -> Self {
        Self {
            parent: parent.to_owned(),
            folder: OnceLock::new(),
            names: AtomicU64::new(0),
            large_files: Semaphore::new(LARGE_FILES_AT_ONCE),
            _work: work,
        }
    }

    fn folder(&self) -> Result<&Path> {
        if let Some(folder) = self.folder.get() {
            return Ok(&folder.0);
        }
        // It is named like a work folder, so that ckptsync never uploads it.
        let folder = tempfile::Builder::new()
            .prefix(".sync-")
            .suffix(".ckptsync")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(&self.parent)
            .map_err(|cause| Error::io("create a folder in", &self.parent, cause))?;
        Ok(&self.folder.get_or_init(|| Temporary(folder.keep())).0)
    }

    /// A path at which there is nothing yet.
    pub(super) fn name(&self) -> Result<Temporary> {
        let number = self.names.fetch_add(1, Ordering::Relaxed);
        Ok(Temporary(self.folder()?.join(number.to_string())))
    }

    pub(super) fn new_folder(&self) -> Result<Temporary> {
        let folder = self.name()?;
        std::fs::create_dir(&folder.0).map_err(|cause| Error::io("create", &folder.0, cause))?;
        Ok(folder)
    }
}

/// A path whose file or folder is deleted when this is dropped.
#[derive(Debug)]
pub(super) struct Temporary(pub(super) PathBuf);

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = remove_tree(&self.0);
    }
}
