//! The settings of a mirror.

use std::path::PathBuf;

use super::listing::Filter;
use super::progress::PassProgress;
use crate::TransferContext;

/// What a mirror does beyond copying. The default is nothing.
#[derive(Clone, Debug, Default)]
pub struct MirrorOptions {
    /// Delete from the target what the source lacks.
    pub delete: bool,
    /// Globs, as [`ckptsync_tree::Globs`] reads them, for what is neither copied nor deleted.
    pub exclude: Vec<String>,
    /// Report what would be done, and change nothing.
    pub dry_run: bool,
    /// The folder where mirrors keep hashes for later processes. Losing it costs only time.
    pub cache: Option<PathBuf>,
}

/// What holds for every pass.
#[derive(Clone, Debug, Default)]
pub(super) struct Rules {
    pub(super) delete: bool,
    pub(super) dry_run: bool,
    pub(super) filter: Filter,
    /// Its limit on bytes a second applies to a copy into a local folder.
    pub(super) context: TransferContext,
    pub(super) progress: PassProgress,
}
