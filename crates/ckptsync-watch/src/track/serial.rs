//! The number by which events refer to a checkpoint.

/// Numbers the checkpoints of one [`Watcher`](crate::Watcher) in the order in which they finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Serial(pub(crate) u64);

impl Serial {
    /// The serial of [`Stored::newest`](crate::Stored::newest).
    pub const STORED: Self = Self(0);
}
