//! A temporary folder into which files from DIR are linked or copied.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_tree::{Entry, EntryKind, Stamp, create_parents, remove_tree, set_mtime};

use super::copy::{copy, private, reflink};
use super::method::Method;
use crate::recognise::Pointer;

/// A temporary folder on DIR's file system, with the same layout as DIR. It is deleted on drop.
#[derive(Debug)]
pub(crate) struct HoldDir(PathBuf);

impl HoldDir {
    pub fn new(parent: &Path) -> Result<Self> {
        // Someone may have deleted the work folder.
        let created = fs::create_dir_all(parent)
            .and_then(|()| tempfile::Builder::new().prefix("hold-").tempdir_in(parent));
        let folder = created.map_err(|cause| Error::io("create a folder in", parent, cause))?;
        Ok(Self(folder.keep()))
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    /// Links or copies `entry` from `dir` into this folder, and returns the entry of the result.
    /// The error is `SourceChanged` if the file no longer matches `entry`.
    pub fn take(&self, dir: &Path, entry: &Entry, method: Method) -> Result<Entry> {
        create_parents(&self.0, &entry.path)?;
        let (from, to) = (dir.join(&entry.path), self.0.join(&entry.path));
        let link = || -> io::Result<_> {
            fs::hard_link(&from, &to)?;
            let stamp = Stamp::of(&fs::symlink_metadata(&to)?);
            Ok(stamp.same_write(&entry.stamp).then_some(stamp))
        };
        let copy = || copy(&from, &to, entry);
        let link_instead = |cause: io::Error| {
            let _ = fs::remove_file(&to);
            link().map_err(|_| cause)
        };
        let taken = match (&entry.kind, method) {
            (EntryKind::Folder, _) => fs::create_dir_all(&to).map(|()| Some(entry.stamp)),
            (EntryKind::Symlink(target), _) => symlink(target, &to).map(|()| Some(entry.stamp)),
            (EntryKind::File, Method::Link) => link().or_else(|_| copy()),
            // On a disk too full for a copy, a link will do until the file is overwritten.
            (EntryKind::File, Method::Copy) => copy().or_else(link_instead),
            // Without hard links, a copy is the only way to get the checkpoint stored at all.
            (EntryKind::File, Method::ReflinkOrLink) => reflink(&from, &to, entry)
                .or_else(link_instead)
                .or_else(|_| copy()),
        };
        match taken {
            Ok(Some(stamp)) => Ok(Entry {
                stamp,
                ..entry.clone()
            }),
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(Error::io("link or copy", &from, cause))
            }
            _ => Err(changed(&entry.path)),
        }
    }

    /// Links `entry`, which `other` holds, into this folder too.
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

    /// Whether the held `entry` still has the contents that it had when it was taken.
    pub(super) fn is_intact(&self, entry: &Entry) -> bool {
        !entry.is_file()
            || self
                .stamp(&entry.path)
                .is_ok_and(|stamp| stamp.same_write(&entry.stamp))
    }

    fn stamp(&self, path: &Key) -> Result<Stamp> {
        let path = self.0.join(path);
        let metadata =
            fs::symlink_metadata(&path).map_err(|cause| Error::io("look at", &path, cause))?;
        Ok(Stamp::of(&metadata))
    }
}

impl Drop for HoldDir {
    fn drop(&mut self) {
        // Anything that remains is deleted later with the scratch folder.
        let _ = remove_tree(&self.0);
    }
}

pub(crate) fn changed(path: &Key) -> Error {
    Error::new(
        ErrorKind::SourceChanged,
        format!("{path} changed while it was read"),
    )
}
