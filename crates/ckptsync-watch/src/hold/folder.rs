//! Holds on to a checkpoint's bytes, which the trainer may delete or rewrite while they upload.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_tree::{Entry, EntryKind, Stamp, create_parents, remove_tree, set_mtime};

use crate::recognise::Pointer;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Method {
    /// A hard link, which outlives a deletion but not an overwrite.
    Link,
    /// A copy, which the kernel makes a reflink where the file system can.
    Copy,
}

/// A folder of ours on DIR's file system, laid out like DIR.
#[derive(Debug)]
pub(crate) struct HoldDir(PathBuf);

impl HoldDir {
    pub fn new(parent: &Path) -> Result<Self> {
        // Someone may have cleared the work folder away.
        let created = fs::create_dir_all(parent)
            .and_then(|()| tempfile::Builder::new().prefix("hold-").tempdir_in(parent));
        let folder = created.map_err(|cause| Error::io("create a folder in", parent, cause))?;
        Ok(Self(folder.keep()))
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    /// Takes `entry` from `dir`, and returns it as it is here. The error is `SourceChanged` if it
    /// is no longer as `entry` says.
    pub fn take(&self, dir: &Path, entry: &Entry, method: Method) -> Result<Entry> {
        create_parents(&self.0, &entry.path)?;
        let (from, to) = (dir.join(&entry.path), self.0.join(&entry.path));
        let link = || -> io::Result<_> {
            fs::hard_link(&from, &to)?;
            let stamp = Stamp::of(&fs::symlink_metadata(&to)?);
            Ok(stamp.same_write(&entry.stamp).then_some(stamp))
        };
        let copy = || copy(&from, &to, entry);
        let taken = match (&entry.kind, method) {
            (EntryKind::Folder, _) => fs::create_dir_all(&to).map(|()| Some(entry.stamp)),
            (EntryKind::Symlink(target), _) => symlink(target, &to).map(|()| Some(entry.stamp)),
            (EntryKind::File, Method::Link) => link().or_else(|_| copy()),
            // On a disk too full for a copy, a link will do until the file is overwritten.
            (EntryKind::File, Method::Copy) => copy().or_else(|cause| {
                let _ = fs::remove_file(&to);
                link().map_err(|_| cause)
            }),
        };
        match taken {
            Ok(Some(stamp)) => Ok(Entry {
                stamp,
                ..entry.clone()
            }),
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(Error::io("hold on to", &from, cause))
            }
            _ => Err(changed(&entry.path)),
        }
    }

    /// Gives this hold what `other` has too.
    pub fn share(&self, other: &Self, entry: &Entry) -> Result<Entry> {
        let mut shared = self.take(&other.0, entry, Method::Link)?;
        if entry.stamp.links == 0 {
            shared.stamp = private(shared.stamp);
        }
        Ok(shared)
    }

    pub fn write(&self, pointer: &Pointer) -> Result<Entry> {
        let mut entry = pointer.entry.clone();
        if !entry.is_file() {
            entry.kind = EntryKind::Symlink(pointer.text.clone());
            return self.take(&self.0, &entry, Method::Link);
        }
        create_parents(&self.0, &entry.path)?;
        let path = self.0.join(&entry.path);
        fs::write(&path, &pointer.text).map_err(|cause| Error::io("write", &path, cause))?;
        set_mtime(&path, entry.stamp.mtime_ns)?;
        entry.stamp = private(self.stamp(&entry.path)?);
        Ok(entry)
    }

    pub(super) fn stamp(&self, path: &Key) -> Result<Stamp> {
        let path = self.0.join(path);
        let metadata =
            fs::symlink_metadata(&path).map_err(|cause| Error::io("look at", &path, cause))?;
        Ok(Stamp::of(&metadata))
    }
}

impl Drop for HoldDir {
    fn drop(&mut self) {
        // What is left goes with the scratch folder.
        let _ = remove_tree(&self.0);
    }
}

pub(crate) fn changed(path: &Key) -> Error {
    Error::new(
        ErrorKind::SourceChanged,
        format!("{path} changed while it was read"),
    )
}

/// No links tells the uploader that only we have this file, so a moved ctime is no write.
fn private(stamp: Stamp) -> Stamp {
    Stamp {
        links: 0,
        ctime_ns: 0,
        ..stamp
    }
}

/// `None` if the file changed before the copy was complete.
fn copy(from: &Path, to: &Path, entry: &Entry) -> io::Result<Option<Stamp>> {
    let mut source = File::open(from)?;
    let before = Stamp::of(&source.metadata()?);
    if !before.same_write(&entry.stamp) {
        return Ok(None);
    }
    let mut target = File::create_new(to)?;
    io::copy(&mut source, &mut target)?;
    let after = source.metadata()?;
    target.set_modified(after.modified()?)?;
    // Some file systems have no modes; the entry keeps it anyway.
    let _ = target.set_permissions(fs::Permissions::from_mode(entry.mode | 0o400));
    drop(target);
    let stamp = private(Stamp::of(&fs::metadata(to)?));
    Ok(Stamp::of(&after).same_content(&before).then_some(stamp))
}
