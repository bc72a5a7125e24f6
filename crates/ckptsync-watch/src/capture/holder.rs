//! Reads one changed file for a tree: decides whether it can be taken now, and how to keep its bytes.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use ckptsync_core::Key;
use ckptsync_tree::{
    Content, Entry, EntryKind, OpenFiles, SMALL_FILE, Sample, Source, Stamp, free_space, nanos,
    open_regular, sqlite,
};
use tempfile::{NamedTempFile, TempPath};

use super::held_file::{FileType, HeldFile, looks_like_log};
use crate::formats;

/// Two writes this close together may leave a file with the same stamp.
pub(super) const CLOCK_TICK: Duration = Duration::from_millis(20);
/// The same, on a file system that keeps only whole seconds.
const COARSE_CLOCK_TICK: Duration = Duration::from_secs(2);
/// Once the copies of small files take this much, further ones are read from DIR when they are sent.
const SMALL_COPIES: u64 = 256 << 20;
/// One capture copies no more new files than this. So many are results that are written once, and
/// copying them takes longer than all the rest of a capture.
const MOST_NEW_COPIES: usize = 2000;
/// A larger file is copied only if the disk has this many times its size free.
const FREE_SPACE_FACTOR: u64 = 8;
/// How many large logs are kept open, and how recently they must have been written for that.
const OPEN_LOGS: usize = 32;
const ACTIVE_LOG: Duration = Duration::from_secs(300);

const BEING_WRITTEN: &str = "it was being written";
const STILL_OPEN: &str = "it was open for writing, so the stored copy may be inconsistent";

/// What has just happened when a tree is captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// A save has finished.
    Save,
    /// Time has passed, or the trainer has ended in an orderly way.
    Interval,
    /// The trainer has failed or was killed, so a file may be closed and yet not finished.
    Failure,
}

/// The result of reading a file.
pub(super) enum Taken {
    Whole(HeldFile),
    /// It is stored, with this remark.
    Unstable(HeldFile, &'static str),
    /// It cannot be stored now, for this reason.
    Refused(String),
}

/// What is remembered about a file that was open for writing, and is not known to be a log.
struct OpenFile {
    stamp: Stamp,
    saves_seen: u32,
    is_unstable: bool,
}

pub(super) struct Holder {
    dir: PathBuf,
    holds: PathBuf,
    settle: Duration,
    occasion: Occasion,
    /// Looked up at most once for each capture, and only if it matters.
    open_files: Option<OpenFiles>,
    was_open: HashMap<Key, OpenFile>,
    is_open: HashMap<Key, OpenFile>,
    open_logs: Vec<Weak<File>>,
    small_bytes: u64,
    new_files: usize,
    has_warned_of_unstable: bool,
}

impl Holder {
    pub fn new(dir: &Path, holds: &Path, settle: Duration) -> Self {
        Self {
            dir: dir.to_owned(),
            holds: holds.to_owned(),
            settle,
            occasion: Occasion::Interval,
            open_files: None,
            was_open: HashMap::new(),
            is_open: HashMap::new(),
            open_logs: Vec::new(),
            small_bytes: 0,
            new_files: 0,
            has_warned_of_unstable: false,
        }
    }

    /// `small_bytes` is the size of the copies of small files that are held already.
    pub fn begin_capture(&mut self, occasion: Occasion, small_bytes: u64) {
        (self.occasion, self.small_bytes, self.open_files) = (occasion, small_bytes, None);
        (self.was_open, self.new_files) = (std::mem::take(&mut self.is_open), 0);
        self.open_logs.retain(|it| it.strong_count() > 0);
    }

    /// Reads the file at `path` as it is now. `earlier` is how it was when it was last read.
    pub fn take(
        &mut self,
        path: &Key,
        journals: &[Stamp],
        earlier: Option<&HeldFile>,
    ) -> io::Result<Taken> {
        let full = self.dir.join(path);
        let file = open_regular(&full)?;
        let entry = Entry::new(path.clone(), EntryKind::File, &file.metadata()?);
        let Entry { stamp, mode, .. } = entry;
        let has_grown = earlier.is_some_and(|it| it.is_prefix_of(&file, &stamp));
        // An empty file counts as text, which says nothing about what is then written into it.
        let was_log = has_grown && earlier.is_some_and(|it| it.stamp.size > 0);
        let mut file_type = if sqlite::is_database(&full) {
            FileType::Database
        } else if was_log || looks_like_log(path.name(), &file, stamp.size) {
            FileType::Log
        } else {
            FileType::Other
        };
        let mut remark = None;
        if file_type != FileType::Database {
            match self.judge(&entry, file_type) {
                None => return Ok(Taken::Refused(BEING_WRITTEN.to_owned())),
                Some(judged) => (file_type, remark) = judged,
            }
        }
        let is_racy = is_within_a_tick(&stamp) || journals.iter().any(is_within_a_tick);
        let sample = (file_type == FileType::Log)
            .then(|| Sample::of(&file, stamp.size))
            .transpose()?;
        let has_changed = earlier.is_some_and(|it| !it.stamp.same_write(&stamp));
        let content = match (file_type, sample) {
            (FileType::Database, _) => self.copy_database(&entry, journals, is_racy)?,
            _ if stamp.size <= SMALL_FILE => {
                self.read_small(&full, &file, &stamp, sample, earlier)?
            }
            // Text that is rewritten and not appended to is a state file, which needs a copy.
            (_, Some(sample)) if has_grown || !has_changed => {
                self.keep_log(full, file, &stamp, sample)
            }
            _ => self.keep_large(full, &file, &stamp, has_changed || remark.is_some())?,
        };
        // A tool such as rsync gives the copy in `files/` the mode of ours. Not every disk has modes.
        if let Some(copy) = content.copy() {
            let _ = fs::set_permissions(copy, Permissions::from_mode(mode | 0o600));
        }
        let held = HeldFile {
            content,
            file_type,
            mode,
            stamp,
            journals: journals.to_vec(),
            sample,
            has_grown,
            needs_recheck: is_racy || remark.is_some(),
        };
        Ok(match remark {
            Some(remark) => Taken::Unstable(held, remark),
            None => Taken::Whole(held),
        })
    }

    /// Returns `None` if the file is half written. Otherwise it gives the file's type, which growth
    /// can change, and a remark if the file is unstable.
    fn judge(
        &mut self,
        entry: &Entry,
        file_type: FileType,
    ) -> Option<(FileType, Option<&'static str>)> {
        let Entry { path, stamp, .. } = entry;
        let is_torn = formats::is_torn(&self.dir.join(path));
        if file_type == FileType::Log && !is_torn {
            return Some((file_type, None));
        }
        let before = self
            .was_open
            .get(path)
            .filter(|it| it.stamp.inode == stamp.inode);
        let is_quiet = age(stamp) >= self.settle;
        if !self
            .open_files
            .get_or_insert_with(OpenFiles::now)
            .contains(entry)
        {
            let was_cut_off = (is_torn && !is_quiet) || before.is_some_and(|it| !it.is_unstable);
            return (self.occasion != Occasion::Failure || !was_cut_off)
                .then_some((file_type, None));
        }
        let saves_seen =
            before.map_or(0, |it| it.saves_seen) + u32::from(self.occasion == Occasion::Save);
        let has_grown = before.is_some_and(|it| it.stamp.size < stamp.size);
        let is_rewritten =
            before.is_some_and(|it| it.stamp.size == stamp.size && it.stamp != *stamp);
        // No save takes so long that two others finish meanwhile. JSON Lines looks torn as JSON.
        if saves_seen >= 2 && has_grown && (file_type == FileType::Log || !is_torn) {
            return Some((FileType::Log, None));
        }
        let is_unstable = before.is_some_and(|it| it.is_unstable) || is_rewritten || is_quiet;
        let is_unstable = is_unstable && (file_type == FileType::Log || !is_torn);
        let stamp = *stamp;
        self.is_open.insert(
            path.clone(),
            OpenFile {
                stamp,
                saves_seen,
                is_unstable,
            },
        );
        if is_unstable && is_rewritten && !std::mem::replace(&mut self.has_warned_of_unstable, true)
        {
            tracing::warn!(
                "{path} is rewritten while it stays open, so its stored copy may be inconsistent; \
                 use --exclude if it is not needed"
            );
        }
        is_unstable.then_some((file_type, Some(STILL_OPEN)))
    }

    fn read_small(
        &mut self,
        path: &Path,
        file: &File,
        stamp: &Stamp,
        sample: Option<Sample>,
        earlier: Option<&HeldFile>,
    ) -> io::Result<Arc<Content>> {
        let mut bytes = vec![0; stamp.size as usize];
        (&mut &*file).read_exact(&mut bytes)?;
        let hash = blake3::hash(&bytes);
        let same =
            earlier.filter(|it| it.content.hash() == Some(hash) && it.content.copy().is_some());
        if let Some(same) = same {
            return Ok(same.content.clone());
        }
        let copy = || {
            let mut copy = self.new_copy()?;
            copy.write_all(&bytes)?;
            io::Result::Ok(copy.into_temp_path())
        };
        // Without room for a copy, the file is still stored if it does not change before its upload.
        let is_one_of_many = earlier.is_none() && self.new_files >= MOST_NEW_COPIES;
        let source = match (self.small_bytes < SMALL_COPIES && !is_one_of_many).then(copy) {
            Some(Ok(copy)) => Source::Copy(copy),
            _ => match sample {
                Some(sample) => Source::Log {
                    path: path.to_owned(),
                    file: None,
                    sample,
                },
                None => Source::Unchanged(path.to_owned(), *stamp),
            },
        };
        self.small_bytes += if is_one_of_many { 0 } else { stamp.size };
        self.new_files += usize::from(earlier.is_none());
        Ok(Content::new(stamp.size, Some(hash), source))
    }

    fn keep_log(
        &mut self,
        path: PathBuf,
        file: File,
        stamp: &Stamp,
        sample: Sample,
    ) -> Arc<Content> {
        let is_active = age(stamp) < ACTIVE_LOG && self.open_logs.len() < OPEN_LOGS;
        let file = is_active.then(|| Arc::new(file));
        self.open_logs.extend(file.iter().map(Arc::downgrade));
        Content::new(stamp.size, None, Source::Log { path, file, sample })
    }

    /// Most large files are written once, and copies of them all would double the size of DIR.
    fn keep_large(
        &self,
        path: PathBuf,
        file: &File,
        stamp: &Stamp,
        is_rewritten: bool,
    ) -> io::Result<Arc<Content>> {
        if !is_rewritten || !self.has_room_for(stamp.size.saturating_mul(FREE_SPACE_FACTOR)) {
            return Ok(Content::new(
                stamp.size,
                None,
                Source::Unchanged(path, *stamp),
            ));
        }
        let mut copy = self.new_copy()?;
        let size = io::copy(&mut file.take(stamp.size), copy.as_file_mut())?;
        Ok(Content::new(
            size,
            None,
            Source::Copy(copy.into_temp_path()),
        ))
    }

    /// A database that nobody has open is read as a file, which leaves DIR untouched.
    fn copy_database(
        &mut self,
        entry: &Entry,
        journals: &[Stamp],
        is_racy: bool,
    ) -> io::Result<Arc<Content>> {
        let (path, stamps) = (
            self.dir.join(&entry.path),
            journals.iter().chain([&entry.stamp]),
        );
        if !self.has_room_for(stamps.map(|it| it.size).sum::<u64>().saturating_mul(2)) {
            return Err(io::Error::other(
                "the disk has no room for a copy of the database",
            ));
        }
        let signature = || {
            let files = sqlite::journals_of(entry.path.as_str())
                .into_iter()
                .take(2)
                .chain([entry.path.to_string()]);
            files
                .map(|it| fs::metadata(self.dir.join(it)).ok().as_ref().map(Stamp::of))
                .collect::<Vec<_>>()
        };
        let copy_idle = || {
            let (before, copy) = (signature(), self.new_copy()?.into_temp_path());
            sqlite::copy_idle(&path, &copy)?;
            let is_unchanged =
                before == signature() && !before.iter().flatten().any(is_within_a_tick);
            is_unchanged
                .then_some(copy)
                .ok_or_else(|| io::Error::other("the database is being written"))
        };
        let copy_live = || {
            let copy = self.new_copy()?.into_temp_path();
            sqlite::copy_live(&path, &copy).map(|()| copy)
        };
        let copy: TempPath = match is_racy || OpenFiles::now().contains(entry) {
            true => copy_live().or_else(|cause| copy_idle().map_err(|_| cause))?,
            false => copy_idle().or_else(|_| copy_live())?,
        };
        let size = fs::metadata(&copy)?.len();
        let hash = (size <= SMALL_FILE).then(|| fs::read(&copy).map(|bytes| blake3::hash(&bytes)));
        Ok(Content::new(size, hash.transpose()?, Source::Copy(copy)))
    }

    fn has_room_for(&self, bytes: u64) -> bool {
        free_space(&self.dir).unwrap_or(u64::MAX) >= bytes
    }

    fn new_copy(&self) -> io::Result<NamedTempFile> {
        // Someone may have deleted the work folder.
        NamedTempFile::new_in(&self.holds).or_else(|_| {
            fs::create_dir_all(&self.holds)?;
            NamedTempFile::new_in(&self.holds)
        })
    }
}

/// How long ago the file last changed. A file server's clock may be a little ahead of ours.
fn age(stamp: &Stamp) -> Duration {
    Duration::from_nanos(nanos(SystemTime::now()).abs_diff(stamp.ctime_ns))
}

pub(super) fn is_within_a_tick(stamp: &Stamp) -> bool {
    let is_coarse = stamp.ctime_ns % 1_000_000_000 == 0;
    age(stamp)
        < if is_coarse {
            COARSE_CLOCK_TICK
        } else {
            CLOCK_TICK
        }
}
