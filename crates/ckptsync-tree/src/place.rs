//! Creates, links and deletes local paths.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ckptsync_core::{Error, ErrorKind, Key, Result};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_OMIT, utimensat};

/// Creates the folders above `root/path`, and refuses to go through a link that leads out of
/// `root`. The path comes from a store, which is not trusted, and the link may have been restored
/// from that store too.
pub fn create_parents(root: &Path, path: &Key) -> Result<()> {
    let mut folder = root.to_owned();
    let parent = path.parent().unwrap_or_default();
    for name in parent.as_str().split_terminator('/') {
        folder.push(name);
        match fs::create_dir(&folder) {
            Err(cause) if !folder.is_dir() => {
                return Err(Error::io("create the folder", &folder, cause));
            }
            Err(_) if folder.is_symlink() && !resolves_inside(&folder, root) => {
                let message = format!(
                    "cannot write {path}: {} is a link that leads out of {}",
                    folder.display(),
                    root.display()
                );
                return Err(Error::new(ErrorKind::Invalid, message).with_hint("move the link away"));
            }
            _ => {}
        }
    }
    Ok(())
}

fn resolves_inside(link: &Path, root: &Path) -> bool {
    matches!(
        (link.canonicalize(), root.canonicalize()),
        (Ok(target), Ok(root)) if target.starts_with(&root)
    )
}

/// Resolves the links in the part of `path` that exists, and removes a trailing `/`.
pub fn resolved(path: &Path) -> PathBuf {
    let resolve = |top: &Path| Some(top.canonicalize().ok()?.join(path.strip_prefix(top).ok()?));
    let resolved = path.ancestors().find_map(resolve);
    resolved.as_deref().unwrap_or(path).components().collect()
}

/// Makes `to` a hard link to the file `from`, or a copy of it where hard links do not work.
pub fn link_or_copy(from: &Path, to: &Path) -> Result<()> {
    match fs::hard_link(from, to) {
        Ok(()) => Ok(()),
        // Copying onto an earlier link to `from` would truncate `from`.
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
            Err(Error::io("create", to, cause))
        }
        Err(_) => fs::copy(from, to)
            .map(drop)
            .map_err(|cause| Error::io("copy", from, cause)),
    }
}

/// Deletes a file, a link, or a folder and its contents. It is not an error if `path` is missing.
pub fn remove_tree(path: &Path) -> Result<()> {
    let removed = match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            make_folders_writable(path);
            fs::remove_dir_all(path)
        }),
        Ok(_) => fs::remove_file(path),
        Err(cause) => Err(cause),
    };
    match removed {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
            Err(Error::io("delete", path, cause))
        }
        _ => Ok(()),
    }
}

/// Errors are ignored, because the deletion that follows will report them.
fn make_folders_writable(path: &Path) {
    let items = walkdir::WalkDir::new(path).into_iter().flatten();
    for folder in items.filter(|item| item.file_type().is_dir()) {
        let _ = fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o700));
    }
}

/// Sets the mtime of a file, a folder or a link itself, in nanoseconds since 1970.
pub fn set_mtime(path: &Path, mtime_ns: i64) -> Result<()> {
    let times = Timestamps {
        last_access: Timespec {
            tv_sec: 0,
            tv_nsec: UTIME_OMIT,
        },
        last_modification: Timespec {
            tv_sec: mtime_ns.div_euclid(1_000_000_000),
            tv_nsec: mtime_ns.rem_euclid(1_000_000_000),
        },
    };
    utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)
        .map_err(|cause| Error::io("set the time of", path, cause))
}
