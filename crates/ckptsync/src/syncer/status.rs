//! The answer to a request for a sync.

/// What came of asking for a sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SyncStatus {
    /// It is under way.
    Started,
    /// It will start when the syncs before it have ended.
    Queued,
    /// The period has not passed.
    NotDue,
    /// There is no remote, syncing is off, or the local folder has nothing to send.
    NothingToDo,
}
