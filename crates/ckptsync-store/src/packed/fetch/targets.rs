//! The local files that chunks are written into, in any order. Everything here blocks.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use ckptsync_core::{Error, Result};
use ckptsync_sync::preallocate;
use parking_lot::Mutex;

/// For each recipe of an index, the files that are to hold it.
pub(super) struct Targets(Vec<Vec<Target>>);

struct Target {
    path: PathBuf,
    size: u64,
    /// The kernel lets one thread write to a file at a time, and makes the others spin. With this
    /// lock they sleep instead, which frees their cores for unpacking.
    write_lock: Mutex<()>,
}

/// One thread's writer. It keeps only one file open, because a checkpoint may have millions.
pub(super) struct Output<'a> {
    targets: &'a Targets,
    open: Option<(&'a Target, File)>,
}

impl Targets {
    pub(super) fn new(recipes: usize) -> Self {
        Self((0..recipes).map(|_| Vec::new()).collect())
    }

    pub(super) fn extend(&mut self, recipe: usize, path: Option<PathBuf>, size: u64) {
        self.0[recipe].extend(path.map(|path| Target {
            path,
            size,
            write_lock: Mutex::default(),
        }));
    }

    /// Creates every file, and reserves its space.
    pub(super) fn create(&self) -> Result<()> {
        for Target { path, size, .. } in self.0.iter().flatten() {
            let file = File::create_new(path).map_err(|cause| Error::io("create", path, cause))?;
            preallocate(&file, *size).map_err(|cause| Error::io("make room for", path, cause))?;
        }
        Ok(())
    }

    pub(super) fn output(&self) -> Output<'_> {
        Output {
            targets: self,
            open: None,
        }
    }
}

impl Output<'_> {
    pub(super) fn write(&mut self, recipe: usize, at: u64, chunk: &[u8]) -> Result<()> {
        for target in &self.targets.0[recipe] {
            let failed = |cause| Error::io("write", &target.path, cause);
            let file = match self.open.take() {
                Some((last, file)) if std::ptr::eq(last, target) => file,
                _ => File::options()
                    .write(true)
                    .open(&target.path)
                    .map_err(failed)?,
            };
            let _guard = target.write_lock.lock();
            file.write_all_at(chunk, at).map_err(failed)?;
            self.open = Some((target, file));
        }
        Ok(())
    }
}
