//! The local end of a download: bytes are gathered, hashed and written in place.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;

use blake3::Hasher;
use ckptsync_core::{Error, Result};
use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

use super::receive::Destination;
use crate::hash::{self, PartHash};
use crate::task::blocking;

/// How many bytes are collected before they go to a blocking thread. Network chunks have any size,
/// and both BLAKE3 and the page cache are so much faster on aligned blocks that the copy is worth
/// it.
pub(super) const BATCH: u64 = 1 << 20;

/// Hashes one range of an object, and writes it to its place in the target file.
pub(super) struct Sink {
    target: Option<Arc<Target>>,
    range: Range<u64>,
    hasher: Hasher,
    batch: Arc<Vec<u8>>,
}

impl Sink {
    pub(super) fn new(target: Option<Arc<Target>>, range: Range<u64>) -> Self {
        let capacity = (range.end - range.start).min(BATCH);
        Self {
            target,
            hasher: hash::part_hasher(range.start),
            range,
            batch: Arc::new(Vec::with_capacity(capacity as usize)),
        }
    }

    /// Takes over the start of the range from an interrupted download, and returns its length.
    pub(super) async fn skip_written(&mut self) -> Result<u64> {
        if let Some(target) = self.target.clone().filter(|it| it.is_resumed) {
            let range = self.range.clone();
            if let Some(hasher) = blocking(move || Ok(target.hash_written(range))).await? {
                self.hasher = hasher;
            }
        }
        Ok(self.hasher.count())
    }

    pub(super) fn hash(&self, file_size: u64) -> PartHash {
        PartHash::of(&self.hasher, file_size)
    }
}

impl Destination for Sink {
    fn received(&self) -> u64 {
        self.hasher.count() + self.batch.len() as u64
    }

    async fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            if self.batch.len() as u64 == BATCH {
                self.flush().await?;
            }
            let (now, later) = bytes.split_at(bytes.len().min(BATCH as usize - self.batch.len()));
            Arc::make_mut(&mut self.batch).extend_from_slice(now);
            bytes = later;
        }
        Ok(())
    }

    /// Changes `self` only after the write has succeeded, because a time-out may cancel it midway.
    async fn flush(&mut self) -> Result<()> {
        let (target, batch) = (self.target.clone(), self.batch.clone());
        let (mut hasher, range) = (self.hasher.clone(), self.range.clone());
        self.hasher = blocking(move || {
            let offset = range.start + hasher.count();
            hasher.update(&batch);
            if let Some(target) = target {
                target.write(&batch, offset, range)?;
            }
            Ok(hasher)
        })
        .await?;
        Arc::make_mut(&mut self.batch).clear();
        Ok(())
    }
}

/// The file to fill. It is opened on first use, so that a small file needs only one blocking call.
pub(super) struct Target {
    path: PathBuf,
    /// Whether an interrupted download has created it.
    is_resumed: bool,
    /// The kernel lets only one thread write to a file at a time, and makes the others spin. On
    /// this lock they sleep instead, which leaves their cores free for hashing.
    file: Mutex<Option<File>>,
}

impl Target {
    pub(super) fn new(path: PathBuf, is_resumed: bool) -> Arc<Self> {
        Arc::new(Self {
            path,
            is_resumed,
            file: Mutex::default(),
        })
    }

    /// A range is written one batch after another, and reads as zeros until then. So it has arrived up
    /// to the last batch that does not end in zeros. One that really does is merely fetched again.
    fn hash_written(&self, range: Range<u64>) -> Option<Hasher> {
        let file = File::open(&self.path).ok()?;
        let is_written = |&end: &u64| {
            let mut last = vec![0; (end - range.start).min(512) as usize];
            let offset = end - last.len() as u64;
            file.read_exact_at(&mut last, offset).is_ok() && last.iter().any(|byte| *byte != 0)
        };
        let batches = 1..=(range.end - range.start).div_ceil(BATCH);
        let mut ends = batches.map(|count| range.end.min(range.start + count * BATCH));
        hash::hash_range(&file, range.start..ends.rfind(is_written)?).ok()
    }

    pub(super) fn check_free_space(&self, size: u64) -> Result<()> {
        self.with_file("make room for", |file| check_free_space(file, size))
    }

    fn write(&self, bytes: &[u8], offset: u64, range: Range<u64>) -> Result<()> {
        self.with_file("write", |file| {
            if offset == range.start && range.end - offset > BATCH {
                allocate(file, range);
            }
            file.write_all_at(bytes, offset)
        })
    }

    fn with_file(&self, verb: &str, work: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
        let create = || {
            let mut options = File::options();
            let file = options.write(true).create_new(!self.is_resumed);
            let file = file.open(&self.path);
            file.map_err(|cause| Error::io("create", &self.path, cause))
        };
        let mut slot = self.file.lock();
        let file = slot.take().map_or_else(create, Ok)?;
        work(slot.insert(file)).map_err(|cause| Error::io(verb, &self.path, cause))
    }
}

/// Allocates `size` bytes for a file that will be written in any order. It fails if the disk
/// does not have that much space.
pub fn preallocate(file: &File, size: u64) -> io::Result<()> {
    if size > BATCH {
        check_free_space(file, size)?;
        allocate(file, 0..size);
    }
    Ok(())
}

/// Detects a full disk before the download starts. FUSE file systems often report no blocks at all,
/// and are not checked.
fn check_free_space(file: &File, size: u64) -> io::Result<()> {
    let size = size.saturating_sub(file.metadata()?.blocks().saturating_mul(512));
    match fstatvfs(file) {
        Ok(disk) if disk.f_blocks > 0 && size > disk.f_bfree.saturating_mul(disk.f_frsize) => {
            Err(rustix::io::Errno::NOSPC.into())
        }
        _ => Ok(()),
    }
}

/// Allocating first saves ext4 a quarter of the work of writing. Errors are ignored, because not
/// every file system supports it.
fn allocate(file: &File, range: Range<u64>) {
    let length = range.end - range.start;
    let _ = fallocate(file, FallocateFlags::empty(), range.start, length);
}
