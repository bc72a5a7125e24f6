//! What a watcher reports.

use crate::hold::HeldCheckpoint;
use crate::track::Serial;

/// What has happened in DIR.
#[derive(Debug)]
pub enum Event {
    /// A checkpoint has finished.
    Finished(Serial, HeldCheckpoint),
    /// A checkpoint has more files, or different companions. Only what has changed is held.
    Revised(Serial, HeldCheckpoint),
    /// A checkpoint is no longer in DIR, so its held files take up disk space of their own.
    Gone(Serial),
}
