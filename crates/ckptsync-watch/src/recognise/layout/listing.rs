//! What a folder directly holds.

use ckptsync_core::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    File,
    Folder,
    Link,
}

/// The paths in one folder, sorted.
pub(crate) type Listing = [(Key, Kind)];
