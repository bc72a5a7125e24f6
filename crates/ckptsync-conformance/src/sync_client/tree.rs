//! Temporary local folders with known files.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ckptsync_core::{Error, Result};
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::case::{same_bytes, same_items};
use crate::names::REQUIRED_NAMES;

/// Relative paths with their contents.
pub(super) type Files<'a> = [(&'a str, &'a [u8])];

pub(super) struct Tree {
    path: PathBuf,
    _parent: TempDir,
}

impl Tree {
    /// Creates a folder with these files. Its name has special characters, so every case also tests
    /// quoting. All files get the same old mtime, so a client cannot rely on times to find changes.
    pub(super) fn new(files: &Files<'_>) -> Result<Self> {
        let create = || {
            let parent = tempfile::tempdir()?;
            let path = parent.path().join(REQUIRED_NAMES[0]);
            fs::create_dir(&path)?;
            for (name, bytes) in files {
                write(&path.join(name), bytes)?;
            }
            io::Result::Ok(Self {
                path,
                _parent: parent,
            })
        };
        create().map_err(|cause| Error::io("create a folder in", &std::env::temp_dir(), cause))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Checks that these files are here, and no others. Empty folders do not count.
    pub(super) fn expect(&self, what: &str, files: &Files<'_>) -> Result<()> {
        let mut found = Vec::new();
        for entry in WalkDir::new(&self.path) {
            let entry = entry.map_err(|cause| Error::io("list", &self.path, cause))?;
            if !entry.file_type().is_dir() {
                found.extend(entry.path().strip_prefix(&self.path).map(Path::to_owned));
            }
        }
        same_items(
            what,
            found,
            files.iter().map(|(name, _)| name.into()).collect(),
        )?;
        for (name, bytes) in files {
            let path = self.path.join(name);
            let found = fs::read(&path).map_err(|cause| Error::io("read", &path, cause))?;
            same_bytes(format!("{name:?} in {what}"), &found, bytes)?;
        }
        Ok(())
    }
}

fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::write(path, bytes)?;
    File::open(path)?.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1_600_000_000))
}
