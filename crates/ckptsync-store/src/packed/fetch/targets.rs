//! The local files that chunks are written into, in any order. Everything here blocks.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use ckptsync_core::{Error, Result};
use ckptsync_pack::ChunkRef;
use ckptsync_sync::{Incoming, preallocate};
use parking_lot::Mutex;

pub(super) struct Targets {
    /// For each recipe of an index, the files that are to hold it.
    files: Vec<Vec<Target>>,
    /// If the index has only one recipe, it can be put here instead.
    memory: Option<Mutex<Vec<u8>>>,
    /// For some recipes, a file that may be an earlier state of theirs.
    pub(super) earlier: HashMap<usize, PathBuf>,
}

struct Target {
    path: PathBuf,
    size: u64,
    is_begun: bool,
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
        Self {
            files: (0..recipes).map(|_| Vec::new()).collect(),
            memory: None,
            earlier: HashMap::new(),
        }
    }

    pub(super) fn in_memory(size: u64) -> Self {
        Self {
            memory: Some(Mutex::new(vec![0; size as usize])),
            ..Self::new(1)
        }
    }

    pub(super) fn take_memory(&self) -> Vec<u8> {
        let memory = self.memory.as_ref();
        memory.map_or_else(Vec::new, |it| std::mem::take(&mut *it.lock()))
    }

    pub(super) fn extend(&mut self, recipe: usize, file: Incoming) {
        self.files[recipe].extend(file.target.map(|path| Target {
            path,
            size: file.size,
            is_begun: file.is_begun,
            write_lock: Mutex::default(),
        }));
    }

    /// For each of a recipe's `chunks`, whether an interrupted fetch has written it to all its files.
    pub(super) fn written(&self, recipe: usize, chunks: &[ChunkRef]) -> Vec<bool> {
        let targets = &self.files[recipe];
        let are_begun = !targets.is_empty() && targets.iter().all(|it| it.is_begun);
        let (mut written, mut buffer) = (vec![are_begun; chunks.len()], Vec::new());
        for target in targets.iter().filter(|_| are_begun) {
            let (file, mut at) = (File::open(&target.path).ok(), 0);
            for (chunk, is_written) in chunks.iter().zip(&mut written) {
                buffer.resize(chunk.length as usize, 0);
                let is_read = |file: &File| file.read_exact_at(&mut buffer, at).is_ok();
                *is_written &=
                    file.as_ref().is_some_and(is_read) && blake3::hash(&buffer) == chunk.hash;
                at += u64::from(chunk.length);
            }
        }
        written
    }

    pub(super) fn paths(&self, recipe: usize) -> impl Iterator<Item = &PathBuf> {
        self.files[recipe].iter().map(|target| &target.path)
    }

    /// Creates every file, and reserves its space.
    pub(super) fn create(&self) -> Result<()> {
        for target @ Target { path, size, .. } in self.files.iter().flatten() {
            let mut options = File::options();
            let file = options.write(true).create_new(!target.is_begun).open(path);
            let file = file.map_err(|cause| Error::io("create", path, cause))?;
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
        if let Some(memory) = &self.targets.memory {
            memory.lock()[at as usize..][..chunk.len()].copy_from_slice(chunk);
        }
        for target in &self.targets.files[recipe] {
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
