//! The number by which events refer to a checkpoint.

/// Numbers the checkpoints of one [`Watcher`](crate::Watcher) in the order in which they finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Serial(pub(crate) i64);

impl Serial {
    /// The serial of [`Stored::newest`](crate::Stored::newest).
    pub const STORED: Self = Self(0);

    /// The serial of a checkpoint of an earlier run, which has `later` ones after it in the store.
    pub fn of_stored(later: usize) -> Self {
        Self(-i64::try_from(later).unwrap_or(i64::MAX))
    }
}
