//! The result of one pass of a mirror.

use ckptsync_core::{Error, Key, Result};

/// What one pass did, or in a dry run would do.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The files and links that were copied, in order of their paths.
    pub copied: Vec<Key>,
    /// The total size of those files.
    pub bytes: u64,
    /// Whether [`Self::copied`] lists what was passed to a tool. The tool may have skipped some of
    /// these files, and deleted others.
    pub sent_by_tool: bool,
    /// The files and links that were deleted.
    pub deleted: Vec<Key>,
    /// The number of files and links that were already up to date.
    pub unchanged: usize,
    /// What could not be read, written or deleted.
    pub failures: Vec<Error>,
}

impl Report {
    /// Returns the report if nothing failed, and otherwise the first failure.
    pub fn complete(mut self) -> Result<Self> {
        match self.failures.len() {
            0 => Ok(self),
            1 => Err(self.failures.swap_remove(0)),
            count => Err(self
                .failures
                .swap_remove(0)
                .context(format!("{count} files failed, the first"))),
        }
    }
}
