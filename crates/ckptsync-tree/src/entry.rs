use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use ckptsync_core::{Error, ErrorKind, Key, Result};

/// A file, folder or symbolic link, as it was when it was looked at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Relative to the root that it was read from.
    pub path: Key,
    /// What it is.
    pub kind: EntryKind,
    /// The permission bits, without set-id and sticky bits.
    pub mode: u32,
    /// What tells whether it has changed since.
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
    /// Looks at `root/path` without following a link there. `None` if nothing is there, or only a
    /// socket, pipe or device.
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

    /// An entry for metadata that is already at hand.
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

/// `time` as a [`Stamp`] has it: in nanoseconds since 1970.
pub fn nanos(time: SystemTime) -> i64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH);
    i64::try_from(since.unwrap_or_default().as_nanos()).unwrap_or(i64::MAX)
}

/// What the file system says of a file's state. Equal stamps mean equal bytes, unless the second
/// write fell in the same clock tick as the first: no program can set a ctime back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stamp {
    /// The length in bytes.
    pub size: u64,
    /// The last write, in nanoseconds since 1970. Programs can set it.
    pub mtime_ns: i64,
    /// The last change of any kind, in nanoseconds since 1970. Links and renames move it too.
    pub ctime_ns: i64,
    /// The file system.
    pub device: u64,
    /// The file within it.
    pub inode: u64,
    /// The number of hard links. 0 marks a copy of our own, which nothing writes to.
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

    /// Whether both are of one file with one size and mtime. This holds across links and renames,
    /// but misses a write whose mtime was put back.
    pub fn same_write(&self, other: &Self) -> bool {
        let write = |stamp: &Self| (stamp.device, stamp.inode, stamp.size, stamp.mtime_ns);
        write(self) == write(other)
    }

    /// [`Self::same_write`], and the ctime moved only if a link came or went.
    pub fn same_content(&self, other: &Self) -> bool {
        self.same_write(other) && (self.ctime_ns == other.ctime_ns || self.links != other.links)
    }
}
