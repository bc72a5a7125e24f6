//! What the detector needs from whoever takes over its finished checkpoints.

use ckptsync_core::Key;
use ckptsync_watch::{Event, HeldCheckpoint, Serial, Watcher};
use tokio::time::Instant;

/// The detector calls these in order in each poll, on a thread that may block.
pub(crate) trait Holder: Send + Sync + 'static {
    /// Tells the watcher what has happened elsewhere since the last poll.
    fn before_poll(&self, watcher: &mut Watcher);

    /// Takes over the checkpoints and revisions that the poll has found.
    fn hold(&self, events: Vec<Event>, watcher: &Watcher, now: Instant) -> Settled;

    /// Among the held checkpoints that the trainer has deleted, the one to give up first.
    fn least_valuable(&self) -> Option<Releasable>;

    /// Gives up a checkpoint to make room on the disk, and returns the files to delete.
    fn release(&self, serial: Serial) -> Vec<HeldCheckpoint>;
}

/// What has been stored or given up since the last poll.
#[derive(Default)]
pub(crate) struct Settled {
    /// Files that are not needed any more. Dropping them deletes them, which takes time.
    pub discarded: Vec<HeldCheckpoint>,
    /// Files that are in the store now. They are needed only as the bases of deltas.
    pub stored: Vec<(Serial, HeldCheckpoint)>,
    /// The checkpoints whose files are now all in the store.
    pub committed: Vec<Serial>,
    /// The checkpoints that the newest of a series names as its best, or needs.
    pub named_best: Vec<Key>,
}

/// A held checkpoint that takes disk space of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Releasable {
    pub serial: Serial,
    /// Whether no other could be given up instead.
    pub is_only_one: bool,
}
