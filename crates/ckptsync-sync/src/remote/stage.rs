//! Local folders that a `SyncClient` sends from or fetches into.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ckptsync_core::{Error, Key, Result};
use ckptsync_tree::{Entry, create_parents, link_or_copy};
use tempfile::TempDir;

use super::Outgoing;
use crate::{Hash, hash_file};

/// A folder that holds exactly the files to send, as hard links where that works.
pub(super) struct Stage {
    pub(super) folder: TempDir,
    /// Each file, its hash, and how its staged name looked before it was hashed.
    files: Vec<(Outgoing, Hash, Option<Entry>)>,
}

impl Stage {
    pub(super) fn new(outgoing: Vec<Outgoing>, scratch: &Path) -> Result<Self> {
        let folder = temporary_folder(scratch)?;
        let mut files = Vec::new();
        for file in outgoing {
            let staged = stage(&file, folder.path())?;
            let before = Entry::read(folder.path(), &file.path)?;
            files.push((file, hash_file(&staged)?.1, before));
        }
        Ok(Self { folder, files })
    }

    /// The tool read the files after we hashed them, so the hashes hold only if none has changed.
    pub(super) fn hashes_if_unchanged(self) -> Result<Vec<Hash>> {
        let hash = |(file, hash, before): &(Outgoing, Hash, Option<Entry>)| match (
            before,
            Entry::read(self.folder.path(), &file.path)?,
        ) {
            (Some(before), Some(after))
                if file.source.stayed_the_same(&before.stamp, &after.stamp) =>
            {
                Ok(*hash)
            }
            _ => Err(file.source.changed()),
        };
        self.files.iter().map(hash).collect()
    }
}

/// Makes a folder with those of `files` that can be read, and returns the errors of the others.
pub(super) fn stage_each(
    files: Vec<Outgoing>,
    scratch: &Path,
) -> Result<(TempDir, Vec<(Key, Error)>)> {
    let folder = temporary_folder(scratch)?;
    let mut failures = Vec::new();
    for file in files {
        if let Err(error) = stage(&file, folder.path()) {
            // A partial copy must not replace the stored one. Usually there is none to remove.
            let _ = fs::remove_file(folder.path().join(&file.path));
            failures.push((file.path, error));
        }
    }
    Ok((folder, failures))
}

/// Links or copies `file` into `folder`, and returns its path there.
fn stage(file: &Outgoing, folder: &Path) -> Result<PathBuf> {
    let (source, staged) = (&file.source, folder.join(&file.path));
    create_parents(folder, &file.path)?;
    if source.may_change {
        // Some tools fail on a file that grows while they read it.
        let copied = fs::copy(&source.path, &staged);
        copied.map_err(|cause| source.unreadable(cause))?;
    } else {
        let linked = link_or_copy(&source.path, &staged);
        source.check()?;
        linked?;
    }
    Ok(staged)
}

pub(super) fn temporary_folder(parent: &Path) -> Result<TempDir> {
    // Tools copy the folder's mode to the remote side, where others may need to read it.
    tempfile::Builder::new()
        .prefix("ckptsync-")
        .permissions(fs::Permissions::from_mode(0o777))
        .tempdir_in(parent)
        .map_err(|cause| Error::io("create a folder in", parent, cause))
}
