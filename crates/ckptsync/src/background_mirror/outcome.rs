//! What a background mirror returns when it finishes.

use std::path::PathBuf;

use ckptsync_core::{Location, Result};
use ckptsync_sync::Report;

/// How the last pass went for one pair.
#[derive(Debug)]
#[non_exhaustive]
pub struct MirrorOutcome {
    /// The local folder, as it was passed to the builder.
    pub local: PathBuf,
    /// The remote folder.
    pub remote: Location,
    /// What the last pass did, or an error if any file was not mirrored.
    pub result: Result<MirrorReport>,
}

/// What a pass did. rsync and command templates do not report what they copied, so every file that
/// was passed to them counts as copied.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MirrorReport {
    /// The number of files that were copied.
    pub copied: usize,
    /// The total size of the copied files.
    pub bytes: u64,
    /// The number of files that were deleted.
    pub deleted: usize,
    /// The number of files that were already up to date.
    pub unchanged: usize,
    /// The local folder had no files, so the remote was left as it was.
    pub skipped: bool,
}

pub(super) fn summary(report: Report) -> MirrorReport {
    MirrorReport {
        copied: report.copied.len(),
        bytes: report.bytes,
        deleted: report.deleted.len(),
        unchanged: report.unchanged,
        skipped: report.copied.is_empty() && report.unchanged == 0,
    }
}
