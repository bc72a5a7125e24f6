//! Folders exist only to hold objects: writes create them, and deletes remove them.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use ckptsync_core::{Error, ErrorKind, Result};

use crate::failure::{failure, is_absent, is_unsupported};

/// A race is lost only when another call finishes, so a few attempts are enough in practice.
const MAX_RACES: usize = 1000;

/// Fails if the root is not a folder and cannot be created as one.
pub(crate) fn check_root(root: &Path) -> Result<()> {
    for path in root.ancestors() {
        let reason = match fs::metadata(path) {
            Ok(metadata) if metadata.is_dir() => return Ok(()),
            Ok(_) => "is a file, not a folder",
            Err(cause) if !is_absent(&cause) => return Err(failure("open", root, cause)),
            // This often points to a disk that is not mounted, which must not look like an empty
            // store.
            Err(_) if path.is_symlink() => "is a broken symlink",
            Err(_) => continue,
        };
        let message = format!(
            "cannot open {}: {} {reason}",
            root.display(),
            path.display()
        );
        return Err(Error::new(ErrorKind::Invalid, message)
            .with_hint("name a folder, or a place where one can be created"));
    }
    Ok(())
}

/// Creates the root if it is missing, and syncs it so that it survives a power cut.
pub(crate) fn create_root(root: &Path) -> Result<()> {
    if root.is_dir() {
        return Ok(());
    }
    check_root(root)?;
    let existing = root.ancestors().find(|path| path.is_dir()).unwrap_or(root);
    fs::create_dir_all(root)
        .and_then(|()| sync_up_to(root, existing))
        .map_err(|cause| failure("create the folder", root, cause))
}

/// Runs `create`, which adds an entry to `folder`. The folder is created if needed, and created
/// again if a concurrent delete removes it while it is empty.
pub(crate) fn create_in<T>(
    folder: &Path,
    mut create: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    use io::ErrorKind::{AlreadyExists, NotFound, StaleNetworkFileHandle};
    let vanished = |cause: &io::Error| matches!(cause.kind(), NotFound | StaleNetworkFileHandle);
    for _ in 0..MAX_RACES {
        match create() {
            Err(cause) if vanished(&cause) => {}
            outcome => return outcome,
        }
        match fs::create_dir_all(folder) {
            // `AlreadyExists` means that the folder existed when mkdir ran, but was removed before
            // the check that follows it.
            Err(cause) if !vanished(&cause) && cause.kind() != AlreadyExists => return Err(cause),
            _ => {}
        }
    }
    create()
}

/// Makes the entries of `folder` durable, and those of each of its parents up to `top`.
pub(crate) fn sync_up_to(folder: &Path, top: &Path) -> io::Result<()> {
    let mut chain = folder.ancestors().take_while(|path| path.starts_with(top));
    chain.try_for_each(sync)
}

/// Makes the entries of `folder` durable, if the file system supports that.
pub(crate) fn sync(folder: &Path) -> io::Result<()> {
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        Err(cause) if is_absent(&cause) || is_unsupported(&cause) => Ok(()),
        // A folder may be writable without being readable.
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        outcome => outcome,
    }
}

/// Removes `folder` and those above it while they are empty, but never `root`.
pub(crate) fn remove_empty(folder: &Path, root: &Path) {
    for path in folder.ancestors().take_while(|path| *path != root) {
        if fs::remove_dir(path).is_err_and(|cause| !is_absent(&cause)) {
            return;
        }
    }
}
