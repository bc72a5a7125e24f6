//! Folders exist only to hold objects: writes create them, and deletes remove them.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use ckptsync_core::{Error, ErrorKind, Result};

use crate::failure::{failure, is_absent, is_unsupported};

/// Each lost race means that another call finished, so a few rounds are enough in practice.
const MAX_RACES: usize = 1000;

/// Refuses a root that is not a folder and cannot become one.
pub(crate) fn check_root(root: &Path) -> Result<()> {
    for path in root.ancestors() {
        let reason = match fs::metadata(path) {
            Ok(metadata) if metadata.is_dir() => return Ok(()),
            Ok(_) => "is a file, not a folder",
            Err(cause) if !is_absent(&cause) => return Err(failure("open", root, cause)),
            // Often a link to a disk that is not mounted, which is not an empty store.
            Err(_) if path.is_symlink() => "is a link to nothing",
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

/// Creates the root, if it is missing, so that it outlasts a power cut.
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

/// Runs `create`, which makes a name in `folder`. The folder is created as needed, and again if a
/// racing delete removes it for being empty.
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
            // `AlreadyExists` is a folder that was there for mkdir, and gone for the look after it.
            Err(cause) if !vanished(&cause) && cause.kind() != AlreadyExists => return Err(cause),
            _ => {}
        }
    }
    create()
}

/// Makes the names in `folder`, and in each folder above it as far as `top`, durable.
pub(crate) fn sync_up_to(folder: &Path, top: &Path) -> io::Result<()> {
    let mut chain = folder.ancestors().take_while(|path| path.starts_with(top));
    chain.try_for_each(sync)
}

/// Makes the names in `folder` durable, where the file system has a way.
pub(crate) fn sync(folder: &Path) -> io::Result<()> {
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        Err(cause) if is_absent(&cause) || is_unsupported(&cause) => Ok(()),
        // A folder may allow writing and not reading.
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
