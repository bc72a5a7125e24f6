//! Unpacks a zip that is not trusted.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs::{self, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Component, Path};

use ckptsync_core::{Error, ErrorKind, Key, Result};
use tokio_util::sync::CancellationToken;
use zip::ZipArchive;

/// What an entry may take up in the zip's index, on average.
const INDEX_BYTES_PER_ENTRY: u64 = 320;
/// The record that ends a zip, with the longest comment.
const END_RECORD_BYTES: u64 = 22 + 65_535;
/// The longest path that Linux accepts.
const PATH_BYTES: usize = 4096;
/// Deleting a folder takes a file descriptor for each level.
const DEPTH: usize = 100;

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub bytes: u64,
    pub entries: u64,
}

impl Limits {
    /// The largest size that a zip within these limits can have.
    pub fn packed_bytes(self) -> u64 {
        let headers = self.index_bytes().saturating_mul(2);
        self.bytes.saturating_add(headers)
    }

    fn index_bytes(self) -> u64 {
        let entries = self.entries.saturating_mul(INDEX_BYTES_PER_ENTRY);
        entries.saturating_add(1 << 20)
    }

    fn too_large(self) -> Error {
        invalid(format!("it unpacks to more than {} bytes", self.bytes))
    }

    fn too_many(self) -> Error {
        invalid(format!("it has more than {} entries", self.entries))
    }
}

/// Unpacks into the empty folder `root`. An error leaves what is there for the caller to delete.
pub(super) fn unzip(
    reader: impl Read + Seek,
    root: &Path,
    limits: Limits,
    dropped: &CancellationToken,
) -> Result<()> {
    let left = Cell::new(limits.index_bytes());
    let mut zip = open(reader, &left, limits)?;
    let paths = checked_paths(&mut zip, limits)?;

    let mut room = limits.bytes;
    let mut buffer = vec![0; 64 << 10];
    let mut links = Vec::new();
    for (index, path) in paths.iter().enumerate() {
        let mut entry = zip
            .by_index(index)
            .map_err(|cause| unreadable(path, cause))?;
        let target = root.join(path);
        let unwritable = |cause| unwritable(path, &target, cause);
        if dropped.is_cancelled() {
            return Err(cancelled());
        }
        if entry.is_dir() || path.is_root() {
            fs::create_dir_all(&target).map_err(unwritable)?;
            continue;
        }
        fs::create_dir_all(target.parent().unwrap_or(root)).map_err(unwritable)?;
        if entry.is_symlink() {
            links.push(index);
            continue;
        }
        let is_executable = entry.unix_mode().is_some_and(|mode| mode & 0o111 != 0);
        let mut options = OpenOptions::new();
        options.mode(if is_executable { 0o777 } else { 0o666 });
        let file = options.write(true).create_new(true).open(&target);
        let mut file = file.map_err(unwritable)?;
        while let length @ 1.. = entry
            .read(&mut buffer)
            .map_err(|cause| unreadable(path, cause))?
        {
            if dropped.is_cancelled() {
                return Err(cancelled());
            }
            // The sizes in the index may be false, so the bytes are counted too.
            room = room
                .checked_sub(length as u64)
                .ok_or_else(|| limits.too_large())?;
            file.write_all(&buffer[..length]).map_err(unwritable)?;
        }
    }

    // Links are made last, so that no file is written through one.
    for index in links {
        let path = &paths[index];
        let entry = zip
            .by_index(index)
            .map_err(|cause| unreadable(path, cause))?;
        let leads_to = io::read_to_string(entry.take(PATH_BYTES as u64));
        let leads_to = leads_to.map_err(|cause| unreadable(path, cause))?;
        if !stays_inside(path, Path::new(&leads_to)) {
            return Err(invalid(format!(
                "the link {path} may lead out of the folder, to {leads_to:?}"
            )));
        }
        let link = root.join(path);
        symlink(leads_to, &link).map_err(|cause| unwritable(path, &link, cause))?;
    }
    Ok(())
}

/// Reads the index. All of it is in memory before its entries can be counted, so `left` bounds it.
fn open<R: Read + Seek>(
    mut reader: R,
    left: &Cell<u64>,
    limits: Limits,
) -> Result<ZipArchive<LimitedReader<'_, R>>> {
    let not_a_zip = || invalid("not a zip file, or truncated");
    // The zip crate's search for a missing end record would use up `left`, and the error would
    // then wrongly say that there are too many entries.
    if !has_end_record(&mut reader).map_err(|cause| not_a_zip().with_cause(cause))? {
        return Err(not_a_zip());
    }
    let opened = ZipArchive::new(LimitedReader { reader, left });
    if left.replace(u64::MAX) == 0 {
        return Err(limits.too_many());
    }
    let zip = opened.map_err(|cause| not_a_zip().with_cause(cause))?;
    // In a truncated zip, the index that is found may belong to a zip inside it, such as a wheel.
    if zip.offset() != 0 {
        return Err(invalid("it is truncated, or has other data before the zip"));
    }
    Ok(zip)
}

fn has_end_record(reader: &mut (impl Read + Seek)) -> io::Result<bool> {
    let length = reader.seek(SeekFrom::End(0))?;
    reader.seek(SeekFrom::Start(length.saturating_sub(END_RECORD_BYTES)))?;
    let mut tail = Vec::new();
    reader.take(END_RECORD_BYTES).read_to_end(&mut tail)?;
    Ok(tail.windows(4).any(|mark| mark == b"PK\x05\x06"))
}

/// Each entry's path. Every fault that shows in the index is refused here, before a byte is written.
fn checked_paths(zip: &mut ZipArchive<impl Read + Seek>, limits: Limits) -> Result<Vec<Key>> {
    let mut paths = Vec::new();
    let mut bytes = 0_u64;
    for index in 0..zip.len() {
        let malformed = |cause| invalid("its index is malformed").with_cause(cause);
        let entry = zip.by_index_raw(index).map_err(malformed)?;
        // Many tools write UTF-8 and do not say so.
        let name = str::from_utf8(entry.name_raw()).unwrap_or(entry.name());
        paths.push(path_of(name)?);
        bytes = bytes.saturating_add(entry.size());
    }
    if bytes > limits.bytes {
        return Err(limits.too_large());
    }
    // Folders count even where the zip has no entry for them.
    let mut created = HashSet::new();
    for path in paths.iter().map(Key::as_str) {
        created.extend(
            path.match_indices('/')
                .map(|(end, _)| &path[..end])
                .chain([path]),
        );
        if created.len() as u64 > limits.entries {
            return Err(limits.too_many());
        }
    }
    Ok(paths)
}

fn path_of(name: &str) -> Result<Key> {
    // Windows PowerShell writes backslashes.
    let separators = ['/', '\\'];
    let parts: Vec<&str> = name
        .split(separators)
        .filter(|part| !matches!(*part, "" | "."))
        .collect();
    if name.len() > PATH_BYTES || parts.len() > DEPTH {
        let reason = format!("an entry's path has more than {PATH_BYTES} bytes or {DEPTH} parts");
        return Err(invalid(reason));
    }
    if name.starts_with(separators) || parts.contains(&"..") {
        return Err(invalid(format!(
            "the entry {name:?} leads out of the folder"
        )));
    }
    match parts.is_empty() {
        true => Ok(Key::root()),
        false => Key::new(parts.join("/")),
    }
}

/// A `..` is safe only at the start: after a name it may climb from wherever another link leads.
fn stays_inside(link: &Key, target: &Path) -> bool {
    let depth = link.as_str().matches('/').count();
    let parts = || {
        target
            .components()
            .filter(|part| *part != Component::CurDir)
    };
    let climbs = parts()
        .take_while(|part| *part == Component::ParentDir)
        .count();
    climbs <= depth
        && parts()
            .skip(climbs)
            .all(|part| matches!(part, Component::Normal(_)))
}

fn invalid(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, reason)
}

fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "cancelled")
}

fn unreadable(path: &Key, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    invalid(format!("cannot read its entry {path}")).with_cause(cause)
}

fn unwritable(path: &Key, target: &Path, cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::AlreadyExists | io::ErrorKind::NotADirectory => {
            invalid(format!("its entry {path} clashes with another"))
        }
        _ => Error::io("write", target, cause),
    }
}

/// A reader that fails once it has given `left` bytes.
struct LimitedReader<'a, R> {
    reader: R,
    left: &'a Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left.get() == 0 {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let length = self.reader.read(buffer)?;
        self.left.update(|left| left.saturating_sub(length as u64));
        Ok(length)
    }
}

impl<R: Seek> Seek for LimitedReader<'_, R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.reader.seek(position)
    }

    fn stream_position(&mut self) -> io::Result<u64> {
        self.reader.stream_position()
    }
}
