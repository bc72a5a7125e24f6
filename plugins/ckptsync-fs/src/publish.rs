//! Atomically renames a staged file to its final name.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::SystemTime;

use ckptsync_core::{Error, ErrorKind, Key, Result};

use crate::failure::{failure, is_absent};
use crate::folders;
use crate::staging::{StagedFile, StagingFolder};

/// Turns `file`, whose path is `staged`, into the object `key`. The caller must discard `staged`
/// afterwards.
pub(crate) fn publish(root: &Path, key: &Key, file: File, staged: &Path) -> Result<()> {
    let target = root.join(key);
    let folder = target.parent().unwrap_or(root);
    let renamed = sync_and_close(file).and_then(|()| match rename_into_place(staged, &target) {
        Err(cause) if cause.kind() == io::ErrorKind::CrossesDevices => {
            let (StagedFile { mut file, path }, _) = StagingFolder::of(folder).create(key)?;
            io::copy(&mut File::open(staged)?, &mut file)?;
            sync_and_close(file)?;
            rename_into_place(path.as_path(), &target)
        }
        outcome => outcome,
    });
    let outcome = renamed.and_then(|()| folders::sync_up_to(folder, root));
    outcome.map_err(|cause| {
        folders::remove_empty(folder, root);
        let kind = match cause.kind() {
            io::ErrorKind::Interrupted => ErrorKind::Unavailable,
            // One name cannot be both an object and a folder of objects.
            io::ErrorKind::NotADirectory | io::ErrorKind::IsADirectory => ErrorKind::Invalid,
            _ => return failure("write", &target, cause),
        };
        Error::new(kind, format!("cannot write {}", target.display())).with_cause(cause)
    })
}

/// The file is closed as well as synced, since some FUSE mounts upload a file only when it is
/// closed.
fn sync_and_close(file: File) -> io::Result<()> {
    // The kernel's timestamps are coarse and it reuses inodes, so two quick writes could get the
    // same version. A precise mtime prevents that. Errors are ignored, because not every mount
    // allows the time to be set.
    let _ = file.set_modified(SystemTime::now());
    file.sync_all()
}

fn rename_into_place(staged: &Path, target: &Path) -> io::Result<()> {
    let rename = || match fs::rename(staged, target) {
        Err(cause) if is_absent(&cause) && !staged.exists() => {
            let reason = "it was deleted while it was being written";
            Err(io::Error::new(io::ErrorKind::Interrupted, reason))
        }
        outcome => outcome,
    };
    folders::create_in(target.parent().unwrap_or(target), rename)
}
