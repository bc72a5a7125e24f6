//! What a watcher reports.

use crate::hold::HeldCheckpoint;
use crate::track::Serial;

/// What has happened in DIR.
#[derive(Debug)]
pub enum Event {
    /// A checkpoint has finished.
    Finished(Serial, HeldCheckpoint),
    /// One has more files, or other companions. The snapshot holds only those.
    Revised(Serial, HeldCheckpoint),
    /// One is no longer in DIR, so its snapshot now takes room of its own.
    Gone(Serial),
}
