//! The settings of a mirror.

use std::path::PathBuf;

use super::listing::Filter;
use super::progress::PassProgress;
use crate::TransferContext;

/// The options of a mirror. By default it only copies.
#[derive(Clone, Debug, Default)]
pub struct MirrorOptions {
    /// Delete files from the target that the source does not have.
    pub delete: bool,
    /// Globs for paths that are neither copied nor deleted, in the syntax of
    /// [`ckptsync_tree::Globs`].
    pub exclude: Vec<String>,
    /// Report what would be done, and change nothing.
    pub dry_run: bool,
    /// The folder where mirrors keep hashes for later processes. Losing it costs only time.
    pub cache: Option<PathBuf>,
}

/// The settings that apply to every pass.
#[derive(Clone, Debug, Default)]
pub(super) struct Rules {
    pub(super) delete: bool,
    pub(super) dry_run: bool,
    pub(super) filter: Filter,
    /// Its bandwidth limit applies to copies into a local folder.
    pub(super) context: TransferContext,
    pub(super) progress: PassProgress,
}
