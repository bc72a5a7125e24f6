//! The bytes of one file in a [`Tree`](crate::Tree), and where they can be read on this machine.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use blake3::Hash;
use tempfile::TempPath;

use crate::entry::Stamp;

/// Files up to this size are copied and hashed when a tree is captured, and are always sent with it.
pub const SMALL_FILE: u64 = 1 << 20;
/// How many bytes from each end go into a [`Sample`].
const SAMPLE_BYTES: u64 = 4096;

/// A file's contents at the moment of a capture. Trees share it for as long as the file is unchanged.
#[derive(Debug)]
pub struct Content {
    size: u64,
    hash: OnceLock<Hash>,
    source: Source,
}

/// Where the bytes of a [`Content`] are.
#[derive(Debug)]
pub enum Source {
    /// Only in a store.
    Store,
    /// In a copy of our own, which is deleted with this value.
    Copy(TempPath),
    /// In DIR, for as long as the file there has this stamp.
    Unchanged(PathBuf, Stamp),
    /// At the start of a file in DIR that is being appended to.
    Log {
        /// Where the file was.
        path: PathBuf,
        /// With the file open, it can still be read after it has been rotated away.
        file: Option<Arc<File>>,
        /// Tells whether the file has been rewritten.
        sample: Sample,
    },
}

/// The hash of both ends of the first bytes of a file. If it still matches, the file has almost
/// certainly only been appended to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    length: u64,
    hash: Hash,
}

impl Sample {
    /// Samples the first `length` bytes of `file`.
    pub fn of(file: &File, length: u64) -> io::Result<Self> {
        let mut bytes = vec![0; length.min(SAMPLE_BYTES) as usize];
        let mut hasher = blake3::Hasher::new();
        for offset in [0, length - bytes.len() as u64] {
            file.read_exact_at(&mut bytes, offset)?;
            hasher.update(&bytes);
        }
        let hash = hasher.finalize();
        Ok(Self { length, hash })
    }

    /// Whether `file` still starts with the bytes that were sampled.
    pub fn matches(&self, file: &File) -> bool {
        Self::of(file, self.length).is_ok_and(|now| now == *self)
    }
}

impl Content {
    /// Without a `hash`, it is set by whoever first reads the bytes.
    pub fn new(size: u64, hash: Option<Hash>, source: Source) -> Arc<Self> {
        let hash = hash.map_or_else(OnceLock::new, OnceLock::from);
        Arc::new(Self { size, hash, source })
    }

    /// The length in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The BLAKE3 hash, if the bytes have been read.
    pub fn hash(&self) -> Option<Hash> {
        self.hash.get().copied()
    }

    /// Records the hash of the bytes that were read, and returns whether it agrees with the known one.
    pub fn confirm_hash(&self, hash: Hash) -> bool {
        *self.hash.get_or_init(|| hash) == hash
    }

    /// Whether both are known to hold the same bytes.
    pub fn is_same(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || (self.hash().is_some() && self.hash() == other.hash())
    }

    /// Our own copy of the bytes, if there is one.
    pub fn copy(&self) -> Option<&Path> {
        match &self.source {
            Source::Copy(path) => Some(path),
            _ => None,
        }
    }

    /// Whether the bytes are somewhere on this machine.
    pub fn is_local(&self) -> bool {
        !matches!(self.source, Source::Store)
    }

    /// Opens the file whose first [`Self::size`] bytes are the contents. Read it by position, since
    /// others may share it, and call [`Self::check`] afterwards.
    pub fn open(&self) -> io::Result<Arc<File>> {
        let path: &Path = match &self.source {
            Source::Store => return Err(io::Error::other("it is no longer in the store")),
            Source::Log {
                file: Some(file), ..
            } => return Ok(file.clone()),
            Source::Copy(path) => path,
            Source::Unchanged(path, _) | Source::Log { path, .. } => path,
        };
        open_regular(path).map(Arc::new)
    }

    /// Fails if `file`, which came from [`Self::open`], has changed since the capture.
    pub fn check(&self, file: &File) -> io::Result<()> {
        let is_intact = match &self.source {
            Source::Store | Source::Copy(_) => true,
            Source::Unchanged(_, stamp) => Stamp::of(&file.metadata()?).same_content(stamp),
            Source::Log { sample, .. } => sample.matches(file),
        };
        match is_intact {
            true => Ok(()),
            false => Err(io::Error::other("it changed before it was uploaded")),
        }
    }
}

/// Opens a file that a walk has listed. It may have been replaced since, by a link that must not be
/// followed or by a pipe that would block.
pub fn open_regular(path: &Path) -> io::Result<File> {
    use rustix::fs::{Mode, OFlags, open};
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(open(path, flags, Mode::empty())?);
    match file.metadata()?.is_file() {
        true => Ok(file),
        false => Err(io::Error::other("it is no longer a file")),
    }
}
