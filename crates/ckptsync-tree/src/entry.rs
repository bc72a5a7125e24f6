//! One file, folder or link, and the stamp that tells whether it has changed.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use ckptsync_core::{Error, ErrorKind, Key, Result};

/// A file, folder or symbolic link, as it was when it was looked at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its path, relative to the root that it was read from.
    pub path: Key,
    /// What it is.
    pub kind: EntryKind,
    /// The permission bits, without set-id and sticky bits.
    pub mode: u32,
    /// Compare this with a later stamp to tell whether it has changed.
    pub stamp: Stamp,
}

/// What an [`Entry`] is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// A regular file.
    File,
    /// A folder.
    Folder,
    /// A symbolic link, with its target.
    Symlink(String),
}

impl Entry {
    /// Reads the metadata of `root/path`, without following it if it is a link. Returns `None` if
    /// the path does not exist, or is a socket, pipe or device.
    pub fn read(root: &Path, path: &Key) -> Result<Option<Self>> {
        let full = root.join(path);
        let Some(metadata) = unless_gone(fs::symlink_metadata(&full), &full)? else {
            return Ok(None);
        };
        let kind = if metadata.is_file() {
            EntryKind::File
        } else if metadata.is_dir() {
            EntryKind::Folder
        } else if metadata.is_symlink() {
            let Some(target) = unless_gone(fs::read_link(&full), &full)? else {
                return Ok(None);
            };
            let target = target.into_os_string().into_string();
            EntryKind::Symlink(target.map_err(|_| not_utf8("the target of", &full))?)
        } else {
            return Ok(None);
        };
        Ok(Some(Self::new(path.clone(), kind, &metadata)))
    }

    /// Builds an entry from metadata that the caller has already read.
    pub fn new(path: Key, kind: EntryKind, metadata: &Metadata) -> Self {
        Self {
            path,
            kind,
            mode: metadata.mode() & 0o777,
            stamp: Stamp::of(metadata),
        }
    }

    /// Whether this is a regular file.
    pub fn is_file(&self) -> bool {
        self.kind == EntryKind::File
    }
}

fn unless_gone<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match result {
        Ok(value) => Ok(Some(value)),
        Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => Ok(None),
        Err(cause) => Err(Error::io("look at", path, cause)),
    }
}

pub(crate) fn not_utf8(what: &str, path: &Path) -> Error {
    let message = format!("cannot store {what} {}: it is not UTF-8", path.display());
    Error::new(ErrorKind::Invalid, message).with_hint("rename it")
}

/// Converts `time` to the unit that a [`Stamp`] uses: nanoseconds since 1970.
pub fn nanos(time: SystemTime) -> i64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH);
    i64::try_from(since.unwrap_or_default().as_nanos()).unwrap_or(i64::MAX)
}

/// The metadata that changes when a file is written. No program can set a ctime back, so equal
/// stamps mean equal bytes, unless two writes fell within the same tick of the clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stamp {
    /// The length in bytes.
    pub size: u64,
    /// The last write, in nanoseconds since 1970. Programs can set it.
    pub mtime_ns: i64,
    /// The last change of any kind, in nanoseconds since 1970. Linking or renaming the file changes
    /// it too.
    pub ctime_ns: i64,
    /// The device number of the file system.
    pub device: u64,
    /// The file's inode number on that device.
    pub inode: u64,
    /// The number of hard links. We set it to 0 for a copy of our own, which nothing else writes
    /// to.
    pub links: u64,
}

impl Stamp {
    /// The stamp in `metadata`.
    pub fn of(metadata: &Metadata) -> Self {
        let nanos =
            |seconds: i64, rest: i64| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
        Self {
            size: metadata.len(),
            mtime_ns: nanos(metadata.mtime(), metadata.mtime_nsec()),
            ctime_ns: nanos(metadata.ctime(), metadata.ctime_nsec()),
            device: metadata.dev(),
            inode: metadata.ino(),
            links: metadata.nlink(),
        }
    }

    /// Whether both stamps are of the same file, with the same size and mtime. This stays true when
    /// the file is linked or renamed, but it misses a write after which the mtime was set back.
    pub fn same_write(&self, other: &Self) -> bool {
        let write = |stamp: &Self| (stamp.device, stamp.inode, stamp.size, stamp.mtime_ns);
        write(self) == write(other)
    }

    /// Like [`Self::same_write`], but the ctime must be the same too, unless a new or removed hard
    /// link explains the difference.
    pub fn same_content(&self, other: &Self) -> bool {
        self.same_write(other) && (self.ctime_ns == other.ctime_ns || self.links != other.links)
    }
}
