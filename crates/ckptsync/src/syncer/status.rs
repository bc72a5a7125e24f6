//! The answer to a request for a sync.

/// What happened when a sync was requested.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SyncStatus {
    /// The sync has started.
    Started,
    /// The sync will start when the earlier ones have ended.
    Queued,
    /// Nothing was started, because the last sync was less than a period ago.
    NotDue,
    /// There is no remote, syncing is off, or the local folder has nothing to send.
    NothingToDo,
}
