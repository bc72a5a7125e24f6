use ckptsync_core::{Error, Key, Result};

/// What one pass did, or in a dry run would do.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The files and links that were copied, in order of their paths.
    pub copied: Vec<Key>,
    /// Their size.
    pub bytes: u64,
    /// [`Self::copied`] was only handed to a tool, which may have skipped some and deleted others.
    pub sent_by_tool: bool,
    /// The files and links that were deleted.
    pub deleted: Vec<Key>,
    /// The number of files and links that were already right.
    pub unchanged: usize,
    /// What could not be read, written or deleted.
    pub failures: Vec<Error>,
}

impl Report {
    /// The report, if nothing failed.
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
