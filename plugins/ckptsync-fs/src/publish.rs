//! Gives a staged file its name, in one step.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use ckptsync_core::{Error, ErrorKind, Key, Result};

use crate::failure::{failure, is_absent, is_unsupported};
use crate::folders;
use crate::staging::{self, Staged, Staging};

/// A lock is held for one rename, so one this old belongs to a killed process.
const LOCK_ABANDONED_AFTER: Duration = Duration::from_secs(60);
const LOCK_POLL: Duration = Duration::from_millis(10);
const LOCK_POLLS: usize = 500;

#[derive(Clone, Copy)]
pub(crate) enum Mode {
    Replace,
    IfAbsent,
}

/// Makes `file`, which is open at `staged`, the object `key`. The caller discards `staged`.
pub(crate) fn publish(root: &Path, key: &Key, file: File, staged: &Path, mode: Mode) -> Result<()> {
    let target = root.join(key);
    let folder = target.parent().unwrap_or(root);
    let placed = seal(file).and_then(|()| match place(staged, &target, mode) {
        Err(cause) if cause.kind() == io::ErrorKind::CrossesDevices => {
            let (Staged { mut file, path }, _) = Staging::of(folder).create(key)?;
            io::copy(&mut File::open(staged)?, &mut file)?;
            seal(file)?;
            place(path.as_path(), &target, mode)
        }
        outcome => outcome,
    });
    let outcome = placed.and_then(|()| folders::sync_up_to(folder, root));
    outcome.map_err(|cause| {
        folders::remove_empty(folder, root);
        if cause.kind() == io::ErrorKind::AlreadyExists && target.is_file() {
            let message = format!("cannot create {}: it exists", target.display());
            Error::new(ErrorKind::AlreadyExists, message)
        } else if cause.kind() == io::ErrorKind::Interrupted {
            let message = format!("cannot write {}", target.display());
            Error::new(ErrorKind::Unavailable, message).with_cause(cause)
        } else {
            failure("write", &target, cause)
        }
    })
}

/// Syncs and closes, since some FUSE mounts send a file only when it is closed.
fn seal(file: File) -> io::Result<()> {
    // The kernel's own stamps are a tick apart, and it reuses inodes: two writes in one tick could
    // have one version. Not every mount lets the time be set.
    let _ = file.set_modified(SystemTime::now());
    file.sync_all()
}

fn place(staged: &Path, target: &Path, mode: Mode) -> io::Result<()> {
    folders::inside(target.parent().unwrap_or(target), || {
        let outcome = match mode {
            Mode::Replace => fs::rename(staged, target),
            Mode::IfAbsent => place_if_absent(staged, target),
        };
        match outcome {
            Err(cause) if is_absent(&cause) && !staged.exists() => {
                Err(interrupted("it was deleted while it was being written"))
            }
            outcome => outcome,
        }
    })
}

/// Local file systems have the first way, NFS has the second, and many FUSE mounts have neither.
fn place_if_absent(staged: &Path, target: &Path) -> io::Result<()> {
    for way in [rename_exclusively, link] {
        match way(staged, target) {
            Err(cause) if is_unsupported(&cause) => {}
            outcome => return outcome,
        }
    }
    rename_under_lock(staged, target)
}

#[cfg(any(target_os = "linux", target_vendor = "apple"))]
fn rename_exclusively(staged: &Path, target: &Path) -> io::Result<()> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    Ok(renameat_with(
        CWD,
        staged,
        CWD,
        target,
        RenameFlags::NOREPLACE,
    )?)
}

#[cfg(not(any(target_os = "linux", target_vendor = "apple")))]
fn rename_exclusively(_: &Path, _: &Path) -> io::Result<()> {
    Err(rustix::io::Errno::NOSYS.into())
}

fn link(staged: &Path, target: &Path) -> io::Result<()> {
    fs::hard_link(staged, target)
}

/// Creating the target itself exclusively would show readers an empty object.
fn rename_under_lock(staged: &Path, target: &Path) -> io::Result<()> {
    let _lock = lock(target)?;
    match fs::symlink_metadata(target) {
        Ok(_) => Err(io::ErrorKind::AlreadyExists.into()),
        Err(cause) if is_absent(&cause) => fs::rename(staged, target),
        Err(cause) => Err(cause),
    }
}

/// The lock is beside the target, so that it also binds a process with another root.
fn lock(target: &Path) -> io::Result<staging::Cleanup> {
    let staging = Staging::of(target.parent().unwrap_or(target));
    let name = target.file_name().unwrap_or_default().to_string_lossy();
    let name = Key::new(name).map_err(io::Error::other)?;
    for _ in 0..LOCK_POLLS {
        match staging.try_lock(&name) {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {}
            outcome => return outcome.map(|lock| lock.path),
        }
        let path = staging.lock_path(&name);
        if fs::metadata(&path).is_ok_and(|lock| staging::idle_for(&lock, LOCK_ABANDONED_AFTER)) {
            staging::discard(&path)?;
        }
        std::thread::sleep(LOCK_POLL);
    }
    Err(interrupted("another process is creating it"))
}

fn interrupted(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Interrupted, reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_create_if_absent_has_one_winner() {
        for way in [link, rename_under_lock] {
            let folder = tempfile::tempdir().unwrap();
            let target = &folder.path().join("target");
            let race = |number: usize| {
                let staged = folder.path().join(number.to_string());
                fs::write(&staged, number.to_string()).unwrap();
                move || way(&staged, target).map(|()| number.to_string())
            };
            let outcomes: Vec<_> = std::thread::scope(|scope| {
                let racers: Vec<_> = (0..8).map(race).collect();
                let racers: Vec<_> = racers.into_iter().map(|run| scope.spawn(run)).collect();
                racers.into_iter().map(|run| run.join().unwrap()).collect()
            });
            let (won, lost): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
            let won: Vec<_> = won.into_iter().flatten().collect();
            assert_eq!(won, [fs::read_to_string(target).unwrap()]);
            for outcome in lost {
                assert_eq!(outcome.unwrap_err().kind(), io::ErrorKind::AlreadyExists);
            }
            assert!(!folder.path().join(staging::FOLDER_NAME).exists());
        }
    }

    #[test]
    fn the_lock_of_a_killed_process_is_broken() {
        let folder = tempfile::tempdir().unwrap();
        let name = Key::new("target").unwrap();
        let lock = Staging::of(folder.path()).try_lock(&name).unwrap();
        let long_ago = SystemTime::now() - 2 * LOCK_ABANDONED_AFTER;
        lock.file.set_modified(long_ago).unwrap();
        lock.path.cancel();

        let (staged, target) = (folder.path().join("staged"), folder.path().join(name));
        fs::write(&staged, "new").unwrap();
        rename_under_lock(&staged, &target).unwrap();
        assert_eq!(fs::read(target).unwrap(), b"new");
    }
}
