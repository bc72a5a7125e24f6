use std::fmt::Debug;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;

use crate::{Error, ErrorKind, Key, Result};

/// A backend that moves whole folders.
///
/// Transfers need not be atomic, and a missing remote folder may give the same error as an
/// unreachable host; ckptsync copes with both. Success must mean that every file was transferred.
/// Each method makes one attempt, and ckptsync retries whatever fails with
/// [`ErrorKind::Unavailable`]. Dropping a call must stop its work.
#[async_trait]
pub trait SyncClient: Debug + Send + Sync {
    /// Which optional methods and options work.
    fn capabilities(&self) -> SyncCapabilities {
        SyncCapabilities::default()
    }

    /// Copies each file below `local` to the same path below `remote`, creating folders as needed.
    /// A file whose contents differ must be replaced, even if its size and mtime match.
    async fn sync_up(&self, local: &Path, remote: &Key, options: &SyncOptions) -> Result<()>;

    /// Copies each file below `remote` to the same path below `local`, which already exists.
    async fn sync_down(&self, remote: &Key, local: &Path, options: &SyncOptions) -> Result<()>;

    /// Deletes a folder and everything in it. This may fail if the folder does not exist.
    /// `sync --delete` also calls it for single files, and then checks whether they are gone.
    async fn delete(&self, remote: &Key, _options: &SyncOptions) -> Result<()> {
        let message = format!("cannot delete {remote}: this backend cannot delete");
        Err(Error::new(ErrorKind::Unsupported, message))
    }
}

/// The optional abilities of a [`SyncClient`]. The default has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SyncCapabilities {
    /// [`SyncClient::delete`] works. Without it, no checkpoint is ever removed.
    pub delete: bool,
    /// [`SyncOptions::delete_extra`] is honoured.
    pub delete_extra: bool,
    /// [`SyncOptions::bwlimit`] is honoured.
    pub bwlimit: bool,
    /// Unchanged files are not sent. Every other file is renamed into place, so that it appears
    /// whole or not at all, even if the call fails.
    pub incremental: bool,
}

impl SyncCapabilities {
    /// Declares [`SyncClient::delete`].
    #[must_use]
    pub fn with_delete(mut self) -> Self {
        self.delete = true;
        self
    }

    /// Declares [`SyncOptions::delete_extra`].
    #[must_use]
    pub fn with_delete_extra(mut self) -> Self {
        self.delete_extra = true;
        self
    }

    /// Declares [`SyncOptions::bwlimit`].
    #[must_use]
    pub fn with_bwlimit(mut self) -> Self {
        self.bwlimit = true;
        self
    }

    /// Declares [`Self::incremental`].
    #[must_use]
    pub fn with_incremental(mut self) -> Self {
        self.incremental = true;
        self
    }
}

/// The options for one call to a [`SyncClient`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SyncOptions {
    /// Also delete the target's files that the source lacks.
    pub delete_extra: bool,
    /// Globs for paths in the target that `delete_extra` must not delete. They have the syntax of
    /// `.gitignore`, and are relative to the folder.
    pub spare: Vec<String>,
    /// The bandwidth limit, in bytes per second.
    pub bwlimit: Option<u64>,
    /// Fail with [`ErrorKind::Unavailable`] after this long without progress. Only the client can
    /// see its progress, so it must enforce this time-out itself.
    pub timeout: Duration,
}

impl Default for SyncOptions {
    fn default() -> Self {
        Self {
            delete_extra: false,
            spare: Vec::new(),
            bwlimit: None,
            timeout: Duration::from_secs(30),
        }
    }
}

impl SyncOptions {
    /// Sets [`Self::delete_extra`].
    #[must_use]
    pub fn with_delete_extra(mut self, delete_extra: bool) -> Self {
        self.delete_extra = delete_extra;
        self
    }

    /// Sets [`Self::spare`].
    #[must_use]
    pub fn with_spare(mut self, globs: Vec<String>) -> Self {
        self.spare = globs;
        self
    }

    /// Sets [`Self::bwlimit`].
    #[must_use]
    pub fn with_bwlimit(mut self, bytes_per_second: Option<u64>) -> Self {
        self.bwlimit = bytes_per_second;
        self
    }

    /// Sets [`Self::timeout`].
    #[must_use]
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }
}
