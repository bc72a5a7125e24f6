//! The work folder, in which ckptsync keeps its own files for DIR, and the lock on DIR.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ckptsync_core::{Error, ErrorKind, Key, Result};

use crate::entry::nanos;
use crate::place::{create_parents, remove_tree};

const SUFFIX: &str = ".ckptsync";
const SCRATCH: &str = "scratch";
const SET_ASIDE: &str = "set-aside";

/// Whether `name` is that of a work folder, which is never stored or mirrored.
pub fn is_work_dir_name(name: &str) -> bool {
    name.starts_with('.') && name.ends_with(SUFFIX)
}

/// A folder DIR, locked against other ckptsync processes, and our work folder for it.
///
/// An unexpected name in DIR breaks some frameworks, so the work folder is `.<DIR's name>.ckptsync`
/// beside it. Files are renamed between the two, so if DIR is a mount point or its parent is
/// read-only, the work folder is `DIR/.ckptsync` instead. Nothing in the store depends on it.
#[derive(Debug)]
pub struct WorkDir {
    dir: PathBuf,
    path: PathBuf,
    lock: File,
}

impl WorkDir {
    /// Creates `dir` and its work folder, and locks `dir`. If `chosen` is given, the work folder is
    /// created inside that.
    pub fn open(dir: &Path, chosen: Option<&Path>) -> Result<Self> {
        let dir = create_canonical(dir)?;
        let lock = lock(&dir)?;
        let path = match chosen {
            Some(chosen) => inside_chosen(&dir, chosen)?,
            None => beside(&dir).map_or_else(|| create_canonical(&dir.join(SUFFIX)), Ok)?,
        };
        let work = Self { dir, path, lock };
        // A process that was killed may have left temporary files.
        remove_tree(&work.path.join(SCRATCH))?;
        Ok(work)
    }

    /// The places where the work folder for `dir` may be, if another process has opened it. Nothing
    /// is created.
    pub fn places(dir: &Path, chosen: Option<&Path>) -> Vec<PathBuf> {
        let Ok(dir) = dir.canonicalize() else {
            return Vec::new();
        };
        let parent = dir.parent().filter(|parent| same_mount(parent, &dir));
        let beside = parent.map(|parent| parent.join(name_for(&dir)));
        let chosen = chosen.map(|chosen| chosen.join(name_in_chosen(&dir)));
        [beside, Some(dir.join(SUFFIX)), chosen]
            .into_iter()
            .flatten()
            .collect()
    }

    /// DIR, absolute and with links resolved.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The work folder. Its name satisfies [`is_work_dir_name`].
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A folder for temporary files on DIR's file system. It is emptied at each start and end.
    pub fn scratch(&self) -> Result<PathBuf> {
        let scratch = self.path.join(SCRATCH);
        fs::create_dir_all(&scratch).map_err(|cause| Error::io("create", &scratch, cause))?;
        Ok(scratch)
    }

    /// Tells DIR from any other folder that has had or will have its path.
    pub fn dir_identity(&self) -> Result<String> {
        identity_of(&self.dir)
    }

    /// Moves `DIR/path` to `set-aside/<number>/path` in the work folder, and returns the new path.
    /// Nothing under `set-aside` is ever overwritten or deleted.
    pub fn set_aside(&self, path: &Key) -> Result<PathBuf> {
        self.begin_setting_aside().take(&self.dir, path)
    }

    /// For setting several paths aside under one number.
    pub fn begin_setting_aside(&self) -> SetAside {
        let set_aside = self.path.join(SET_ASIDE);
        let numbers = fs::read_dir(&set_aside).into_iter().flatten().flatten();
        let numbers =
            numbers.filter_map(|numbered| numbered.file_name().to_str()?.parse::<u32>().ok());
        SetAside(set_aside.join((u64::from(numbers.max().unwrap_or(0)) + 1).to_string()))
    }
}

/// One numbered folder under `set-aside`. It is created when the first path is moved there.
#[derive(Debug)]
pub struct SetAside(PathBuf);

impl SetAside {
    /// The folder.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Moves `root/path` to the same path in this folder, and returns that.
    pub fn take(&self, root: &Path, path: &Key) -> Result<PathBuf> {
        fs::create_dir_all(&self.0).map_err(|cause| Error::io("create", &self.0, cause))?;
        create_parents(&self.0, path)?;
        let (from, to) = (root.join(path), self.0.join(path));
        fs::rename(&from, &to).map_err(|cause| Error::io("set aside", &from, cause))?;
        Ok(to)
    }
}

impl Drop for WorkDir {
    fn drop(&mut self) {
        let _ = remove_tree(&self.path.join(SCRATCH));
        // This removes only an empty folder, so what was set aside or kept for the next run stays.
        let _ = fs::remove_dir(&self.path);
        // Closing the file would not release the lock while a child that is being started still has
        // a copy of the descriptor.
        let _ = self.lock.unlock();
    }
}

pub(crate) fn identity_of(dir: &Path) -> Result<String> {
    let found = fs::metadata(dir).map_err(|cause| Error::io("look at", dir, cause))?;
    Ok(format!(
        "{} {}",
        found.ino(),
        found.created().map_or(0, nanos)
    ))
}

fn create_canonical(path: &Path) -> Result<PathBuf> {
    fs::create_dir_all(path)
        .and_then(|()| path.canonicalize())
        .map_err(|cause| Error::io("create the folder", path, cause))
}

/// Locks DIR itself, so that the lock works even if two processes choose different work folders.
fn lock(dir: &Path) -> Result<File> {
    let handle = File::open(dir).map_err(|cause| Error::io("open", dir, cause))?;
    match handle.try_lock() {
        Err(TryLockError::WouldBlock) => {
            let message = format!("another ckptsync is using {}", dir.display());
            Err(Error::new(ErrorKind::Invalid, message)
                .with_hint("wait for it to end, or use another folder"))
        }
        // NFS and some FUSE file systems cannot lock a folder. The store's epochs still leave
        // only one writer.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(handle),
    }
}

fn name_for(dir: &Path) -> String {
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    format!(".{name}{SUFFIX}")
}

fn beside(dir: &Path) -> Option<PathBuf> {
    let parent = dir.parent().filter(|parent| same_mount(parent, dir))?;
    let path = parent.join(name_for(dir));
    // If an earlier run made its work folder inside DIR, keep using that one: it may hold state
    // that we need.
    (!dir.join(SUFFIX).is_dir() && fs::create_dir_all(&path).is_ok()).then_some(path)
}

/// The chosen folder may hold the user's own files, so we work in a folder of ours inside it.
fn inside_chosen(dir: &Path, chosen: &Path) -> Result<PathBuf> {
    let chosen = create_canonical(chosen)?;
    if !same_mount(&chosen, dir) {
        let message = format!(
            "cannot work in {}: it is not on the same file system as {}",
            chosen.display(),
            dir.display()
        );
        return Err(Error::new(ErrorKind::Invalid, message)
            .with_hint("checkpoints are renamed between the two; choose another --work-dir"));
    }
    create_canonical(&chosen.join(name_in_chosen(dir)))
}

/// The name includes DIR's inode, because several jobs may share the chosen folder and their DIRs
/// may have the same name.
fn name_in_chosen(dir: &Path) -> String {
    let inode = fs::metadata(dir).map_or(0, |metadata| metadata.ino());
    format!(".{inode}{}", name_for(dir))
}

/// Whether renames and hard links work between two folders.
pub fn same_mount(a: &Path, b: &Path) -> bool {
    matches!((mount_of(a), mount_of(b)), (Ok(a), Ok(b)) if a == b)
}

/// The device and the mount id. The device alone is not enough: a bind mount can have the same
/// device number as its parent, and yet a rename cannot cross it.
#[cfg(target_os = "linux")]
fn mount_of(path: &Path) -> io::Result<(u64, u64)> {
    use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
    let mount =
        statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID).map_or(0, |stat| stat.stx_mnt_id);
    Ok((fs::metadata(path)?.dev(), mount))
}

#[cfg(not(target_os = "linux"))]
fn mount_of(path: &Path) -> io::Result<(u64, u64)> {
    Ok((fs::metadata(path)?.dev(), 0))
}

/// A temporary folder for a process that only reads a folder, and so takes no lock on it.
#[derive(Debug)]
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    /// Creates it beside `dir`, so that the files in `dir` can be hard-linked into it. If that
    /// fails, it is created in the system's temporary folder.
    pub fn near(dir: &Path) -> Result<Self> {
        let mut builder = tempfile::Builder::new();
        builder.prefix(".scratch-").suffix(SUFFIX);
        let parent = dir.parent().filter(|parent| same_mount(parent, dir));
        builder
            .tempdir_in(parent.unwrap_or(dir))
            .or_else(|_| builder.tempdir())
            .map(Self)
            .map_err(|cause| Error::io("create a folder in", &std::env::temp_dir(), cause))
    }

    /// The folder's path.
    pub fn path(&self) -> &Path {
        self.0.path()
    }
}
