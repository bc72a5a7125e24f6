//! One checkpoint, in memory or on disk, that a manager tracks.

use std::path::{Path, PathBuf};

use ckptsync_core::{Error, ErrorKind, Result};
use ckptsync_store::Metrics;

/// A checkpoint of a [`CheckpointManager`](crate::CheckpointManager), with its metrics.
#[derive(Clone, Debug)]
pub struct ManagedCheckpoint<T = ()> {
    content: Content<T>,
    step: Option<u64>,
    metrics: Metrics,
}

#[derive(Clone, Debug)]
enum Content<T> {
    Memory(T),
    Disk(PathBuf),
}

impl<T> ManagedCheckpoint<T> {
    /// A checkpoint that is held in memory as `value`.
    pub fn in_memory(value: T) -> Self {
        Self::at(Content::Memory(value))
    }

    /// A checkpoint that is the file or folder at `path`. Files next to it are not part of it.
    pub fn on_disk(path: impl Into<PathBuf>) -> Self {
        Self::at(Content::Disk(path.into()))
    }

    /// Sets the training step.
    #[must_use]
    pub fn with_step(mut self, step: u64) -> Self {
        self.step = Some(step);
        self
    }

    /// Sets one metric. It may be NaN.
    #[must_use]
    pub fn with_metric(mut self, name: impl Into<String>, value: f64) -> Self {
        self.metrics.insert(name.into(), value);
        self
    }

    /// The value, if the checkpoint is in memory.
    pub fn value(&self) -> Option<&T> {
        match &self.content {
            Content::Memory(value) => Some(value),
            Content::Disk(_) => None,
        }
    }

    /// The path, if the checkpoint is on disk. Adding it to a manager makes the path absolute.
    pub fn path(&self) -> Option<&Path> {
        match &self.content {
            Content::Memory(_) => None,
            Content::Disk(path) => Some(path),
        }
    }

    /// The training step, if it was given.
    pub fn step(&self) -> Option<u64> {
        self.step
    }

    /// The metrics that were given.
    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    fn at(content: Content<T>) -> Self {
        Self {
            content,
            step: None,
            metrics: Metrics::new(),
        }
    }

    /// Normalises the path, so that different spellings of it compare equal. If its last component
    /// is a symbolic link, that is not followed: the link is what gets deleted, not its target.
    pub(super) fn resolved(mut self) -> Result<Self> {
        if let Content::Disk(path) = &mut self.content {
            let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
                let message = format!("cannot track {path:?}: it does not end in a name");
                return Err(Error::new(ErrorKind::Invalid, message));
            };
            let parent = Path::new(".").join(parent).canonicalize();
            let found = parent.map(|parent| parent.join(name));
            let found = found.and_then(|found| found.symlink_metadata().map(|_| found));
            *path = found.map_err(|cause| Error::io("track", path, cause))?;
        }
        Ok(self)
    }
}
