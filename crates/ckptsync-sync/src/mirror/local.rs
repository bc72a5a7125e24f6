//! A local folder as one side of a mirror.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ckptsync_core::{Error, Key, Result};
use ckptsync_tree::{Entry, EntryKind, Stamp, create_parents, walk};

use super::listing::{FileInfo, Filter, Item, Listing};
use crate::{Hash, Meter, Source, TransferContext, blocking};

/// The coarsest timestamp resolution of a common file system.
const COARSEST_TICK: Duration = Duration::from_secs(2);
/// The lowest write speed that we assume, in bytes a second. A file's times are set when a `write`
/// call begins, and one call can write up to 2 GiB.
const SLOWEST_WRITE: u64 = 50 << 20;
const BUFFER: usize = 256 << 10;
/// How many bytes one blocking call reads. Reading can be cancelled only between calls.
const STEP: u64 = 16 << 20;

/// Lists `root`. With `follow`, a link to a file is listed as that file, and any other link as
/// [`Item::Skipped`].
pub(super) async fn list(root: &Path, filter: &Filter, follow: bool) -> Result<Listing> {
    let (root, filter) = (root.to_owned(), filter.clone());
    blocking(move || {
        if let Err(cause) = fs::read_dir(&root) {
            return Err(Error::io("list", &root, cause));
        }
        let now = SystemTime::now();
        let item = |entry: Entry| {
            let item = match entry.kind {
                EntryKind::File => Item::File(describe(entry.stamp, entry.mode, now)),
                EntryKind::Folder => Item::Folder(Some(entry.mode)),
                EntryKind::Symlink(_) if follow => {
                    stat(&root.join(&entry.path)).map_or(Item::Skipped, Item::File)
                }
                EntryKind::Symlink(target) => Item::Link(target),
            };
            (entry.path, item)
        };
        let found = walk(&root, &Key::root(), |path| filter.hides(path));
        Ok(Listing {
            items: found.entries.into_iter().map(item).collect(),
            failures: found.failures,
        })
    })
    .await
}

/// Describes the file at `path`, following a symbolic link.
pub(super) fn stat(path: &Path) -> Option<FileInfo> {
    let metadata = fs::metadata(path).ok().filter(Metadata::is_file)?;
    Some(describe(
        Stamp::of(&metadata),
        metadata.mode(),
        SystemTime::now(),
    ))
}

fn describe(stamp: Stamp, mode: u32, now: SystemTime) -> FileInfo {
    FileInfo {
        size: stamp.size,
        version: reliable_version(stamp, now),
        mode: Some(mode & 0o777),
        identity: Some((stamp.device, stamp.inode)),
    }
}

fn version(stamp: Stamp) -> String {
    format!(
        "{:x}-{:x}-{:x}-{:x}",
        stamp.inode, stamp.size, stamp.mtime_ns, stamp.ctime_ns
    )
}

/// The file's version, if its stamp is old enough to be trusted. While the stamp is very recent,
/// the bytes can still change without changing it.
pub(super) fn reliable_version(stamp: Stamp, now: SystemTime) -> Option<String> {
    let changed = UNIX_EPOCH + Duration::from_nanos(stamp.ctime_ns.try_into().ok()?);
    let minimum_age = COARSEST_TICK + Duration::from_secs(stamp.size.min(2 << 30) / SLOWEST_WRITE);
    (changed + minimum_age <= now).then(|| version(stamp))
}

/// Describes a file in its current state, for reading.
pub(super) fn source(path: PathBuf) -> Result<Source> {
    let mut source = Source {
        path,
        stamp: Stamp::default(),
        may_change: false,
    };
    let metadata = fs::metadata(&source.path).map_err(|cause| source.unreadable(cause))?;
    source.stamp = Stamp::of(&metadata);
    // Opening a pipe would hang.
    if metadata.is_file() {
        Ok(source)
    } else {
        Err(source.changed())
    }
}

/// Hashes a file, and returns the hash with the version that it belongs to. With `copy`, it also
/// writes the bytes, mode and mtime to that new file, under the context's bandwidth limit.
pub(super) async fn read(
    path: PathBuf,
    copy: Option<(&Path, &TransferContext, &Meter)>,
) -> Result<(Hash, Option<String>)> {
    let now = SystemTime::now();
    let source = blocking(move || source(path)).await?;
    let version = reliable_version(source.stamp, now);
    Ok((read_source(source, copy).await?, version))
}

/// Copies the bytes that a growing file has so far, and reads them again to check that they have
/// not changed.
pub(super) async fn read_so_far(
    path: PathBuf,
    copy: &Path,
    context: &TransferContext,
) -> Result<Hash> {
    let source = Source {
        may_change: true,
        ..blocking(move || source(path)).await?
    };
    let hash = read_source(source.clone(), Some((copy, context, &Meter::default()))).await?;
    let is_unchanged = read_source(source.clone(), None).await? == hash;
    if is_unchanged {
        Ok(hash)
    } else {
        Err(source.changed())
    }
}

async fn read_source(
    source: Source,
    copy: Option<(&Path, &TransferContext, &Meter)>,
) -> Result<Hash> {
    let meter = copy.map(|(_, _, meter)| meter.clone()).unwrap_or_default();
    let (copy, context) = copy
        .map(|(path, context, _)| (path.to_owned(), context))
        .unzip();
    let mut reader = blocking(move || FileReader::open(source, copy)).await?;
    loop {
        let throttle = context
            .filter(|context| context.bwlimit().is_some())
            .map(TransferContext::throttle);
        let step = if throttle.is_some() {
            BUFFER as u64
        } else {
            STEP
        };
        let length;
        (length, reader) = blocking(move || Ok((reader.step(step)?, reader))).await?;
        if let Some(throttle) = throttle {
            throttle.wait_for(length).await;
        }
        meter.add(length);
        if length < step {
            return Ok(reader.hasher.finalize());
        }
    }
}

pub(super) async fn check_readable(path: PathBuf) -> Result<()> {
    blocking(move || FileReader::open(source(path)?, None).map(drop)).await
}

struct FileReader {
    source: Source,
    file: File,
    copy: Option<(PathBuf, File)>,
    hasher: blake3::Hasher,
}

impl FileReader {
    fn open(source: Source, copy: Option<PathBuf>) -> Result<Self> {
        let file = File::open(&source.path).map_err(|cause| source.unreadable(cause))?;
        let create = |path: PathBuf| match OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path)
        {
            Ok(file) => Ok((path, file)),
            Err(cause) => Err(Error::io("create", &path, cause)),
        };
        Ok(Self {
            source,
            file,
            copy: copy.map(create).transpose()?,
            hasher: blake3::Hasher::new(),
        })
    }

    /// Reads up to `limit` bytes. A smaller result means that the whole file has been read, and has
    /// not changed.
    fn step(&mut self, limit: u64) -> Result<u64> {
        let unreadable = |cause| self.source.unreadable(cause);
        let length = limit.min(self.source.stamp.size - self.hasher.count());
        let mut buffer = vec![0; BUFFER.min(length as usize)];
        for start in (0..length).step_by(BUFFER) {
            let chunk = &mut buffer[..BUFFER.min((length - start) as usize)];
            self.file.read_exact(chunk).map_err(unreadable)?;
            self.hasher.update(chunk);
            if let Some((path, copy)) = &mut self.copy {
                copy.write_all(chunk)
                    .map_err(|cause| Error::io("write", path, cause))?;
            }
        }
        let metadata = self.file.metadata().map_err(unreadable)?;
        if !self.source.may_change && !Stamp::of(&metadata).same_content(&self.source.stamp) {
            return Err(self.source.changed());
        }
        if let Some((_, copy)) = self.copy.as_ref().filter(|_| length < limit) {
            // Errors are ignored, because some file systems store neither mtime nor mode.
            let _ = metadata
                .modified()
                .and_then(|mtime| copy.set_modified(mtime));
            let _ = copy.set_permissions(Permissions::from_mode(metadata.mode() & 0o777));
        }
        Ok(length)
    }
}

/// Renames a finished file or link to `root/path`, and returns its version there. This call blocks.
pub(super) fn move_into_place(finished: &Path, root: &Path, path: &Key) -> Result<Option<String>> {
    let target = root.join(path);
    let unwritable = |cause| Error::io("write", &target, cause);
    // Without the flush, a crash could leave an empty file under the final name.
    if !finished.is_symlink() {
        File::open(finished)
            .and_then(|file| file.sync_all())
            .map_err(unwritable)?;
    }
    create_parents(root, path)?;
    fs::rename(finished, &target).map_err(unwritable)?;
    // Our own write has ended, so a later write can keep this stamp only within one tick of the
    // file system's clock. A pass waits for a short tick to end, but a timestamp in whole seconds
    // cannot be trusted.
    let stamp = Entry::read(root, path)?.map(|entry| entry.stamp);
    Ok(stamp
        .filter(|stamp| stamp.ctime_ns % 1_000_000_000 != 0)
        .map(version))
}

/// Creates the folder `root/path` and its parents. This call blocks.
pub(super) fn create_folder(root: &Path, path: &Key, mode: Option<u32>) -> Result<()> {
    create_parents(root, path)?;
    let folder = root.join(path);
    match DirBuilder::new()
        .mode(mode.unwrap_or(0o777) | 0o700)
        .create(&folder)
    {
        Err(cause) if !folder.is_dir() => Err(Error::io("create the folder", &folder, cause)),
        _ => Ok(()),
    }
}

/// Deletes a file or an empty folder. A folder that still holds an excluded or new file is kept.
/// This call blocks.
pub(super) fn delete(path: &Path, is_folder: bool) -> Result<()> {
    use io::ErrorKind::{DirectoryNotEmpty, NotFound};
    match if is_folder {
        fs::remove_dir(path)
    } else {
        fs::remove_file(path)
    } {
        Err(cause) if !matches!(cause.kind(), NotFound | DirectoryNotEmpty) => {
            Err(Error::io("delete", path, cause))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_is_trusted_only_once_any_write_that_set_it_must_have_ended() {
        let trusted = |size, seconds| {
            let stamp = Stamp {
                size,
                ..Stamp::default()
            };
            reliable_version(stamp, UNIX_EPOCH + Duration::from_secs(seconds)).is_some()
        };
        assert_eq!([trusted(1, 1), trusted(1, 2)], [false, true]);
        assert_eq!([trusted(1 << 40, 30), trusted(1 << 40, 60)], [false, true]);
    }
}
