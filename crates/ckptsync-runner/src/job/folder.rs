//! The temporary folder that a job from an archive runs in.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use ckptsync_core::{Error, Key, Result};
use ckptsync_process::TempDirCleaner;
use ckptsync_tree::{create_parents, remove_tree};
use tokio::process::Command;

/// The folder is deleted when this is dropped, and also when this process is killed.
#[derive(Debug)]
pub(crate) struct JobFolder {
    root: PathBuf,
    cleaner: Option<TempDirCleaner>,
}

impl JobFolder {
    pub fn create() -> Result<Self> {
        let temp = std::env::temp_dir();
        let mut builder = tempfile::Builder::new();
        builder.prefix("ckptsync-job-");
        builder.permissions(Permissions::from_mode(0o700));
        let root = temp
            .canonicalize()
            .and_then(|temp| builder.tempdir_in(temp))
            .map_err(|cause| Error::io("create a folder in", &temp, cause))?
            .keep();
        let cleaner = TempDirCleaner::start(&root);
        let folder = Self { root, cleaner };
        for path in [folder.path(), folder.downloads()] {
            fs::create_dir(&path).map_err(|cause| Error::io("create", &path, cause))?;
        }
        Ok(folder)
    }

    /// Where the archive's files are.
    pub fn path(&self) -> PathBuf {
        self.root.join("job")
    }

    pub fn downloads(&self) -> PathBuf {
        self.root.join("downloads")
    }

    /// Makes `command` run here.
    pub fn run_here(&self, command: &mut Command) {
        command.current_dir(self.path());
        if let Some(cleaner) = &self.cleaner {
            cleaner.wait_for(command);
        }
    }

    /// Makes the relative path `typed` lead to `dir` from here too, and returns whether it does.
    pub fn link(&self, typed: &Path, dir: &Path) -> bool {
        let parts = typed.components().filter(|part| *part != Component::CurDir);
        let Ok(key) = Key::new(parts.collect::<PathBuf>().to_string_lossy()) else {
            return false;
        };
        let link = self.path().join(&key);
        // An archive often contains an empty folder under that name.
        let _ = fs::remove_dir(&link);
        create_parents(&self.path(), &key).is_ok() && symlink(dir, link).is_ok()
    }
}

impl Drop for JobFolder {
    fn drop(&mut self) {
        // A process that has just been killed may still finish creating a file.
        if let Err(error) = remove_tree(&self.root).or_else(|_| remove_tree(&self.root)) {
            tracing::warn!("{error}");
        }
    }
}
