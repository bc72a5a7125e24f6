//! The user's options for recognising checkpoints.

use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_tree::Globs;

/// The user's options, such as `--pattern` and `--marker`, which add to the table of frameworks.
#[derive(Clone, Debug)]
pub struct Rules {
    patterns: Globs,
    pub(crate) marker: Option<Key>,
    pub(crate) settle: Duration,
    pub(crate) excludes: Globs,
    pub(crate) is_among_nodes: bool,
    pub(crate) is_part: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            patterns: Globs::default(),
            marker: None,
            settle: Duration::from_secs(2),
            excludes: Globs::default(),
            is_among_nodes: false,
            is_part: false,
        }
    }
}

impl Rules {
    /// Files and folders that match are checkpoints too. A glob without a `/` matches at any depth.
    pub fn with_patterns(mut self, globs: &[impl AsRef<str>]) -> Result<Self> {
        let mut texts = globs.iter().map(AsRef::as_ref);
        if let Some(glob) = texts.find(|glob| glob.is_empty() || glob.starts_with('/')) {
            let message = format!("cannot use --pattern {glob:?}: it matches nothing in DIR");
            return Err(Error::new(ErrorKind::Invalid, message)
                .with_hint("give a name or a path within DIR, such as 'snap_*'"));
        }
        self.patterns = Globs::new("--pattern", globs)?;
        Ok(self)
    }

    /// A checkpoint folder is finished once it holds the file `name`, and not before.
    pub fn with_marker(mut self, name: &str) -> Result<Self> {
        let marker = Key::new(name).map_err(|error| {
            let error = error.context("cannot use --marker");
            error.with_hint("give the name of a file within each checkpoint, such as DONE")
        })?;
        self.marker = Some(marker);
        Ok(self)
    }

    /// Sets how long a checkpoint must stay unchanged if nothing else shows that it is finished.
    #[must_use]
    pub fn with_settle(mut self, settle: Duration) -> Self {
        self.settle = settle;
        self
    }

    /// Paths that match are neither checkpoints nor mirrored. The globs do not apply inside a
    /// checkpoint, which is stored whole or not at all.
    #[must_use]
    pub fn with_excludes(mut self, excludes: Globs) -> Self {
        self.excludes = excludes;
        self
    }

    /// For node 0 of a job whose nodes have separate disks. If this node has only some of the
    /// shards of a set such as `model-00001-of-00004`, the other nodes may have the rest.
    #[must_use]
    pub fn among_nodes(mut self) -> Self {
        self.is_among_nodes = true;
        self
    }

    /// For a node that has only some shards of each checkpoint. It waits for a marker or a pointer
    /// only if it writes that file itself.
    #[must_use]
    pub fn as_part(mut self) -> Self {
        self.is_part = true;
        self
    }

    /// See [`Self::with_settle`].
    pub fn settle(&self) -> Duration {
        self.settle
    }

    pub(crate) fn is_pattern(&self, path: &Key) -> bool {
        self.patterns.matches_exactly(path)
    }
}
