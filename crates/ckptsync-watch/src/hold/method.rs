//! Whether a file is held by a hard link or by a copy.

/// How a file is held. Each method falls back to another if the file system cannot do it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// A hard link, which survives if the original is deleted but not if it is overwritten.
    Link,
    /// A copy. On a file system that supports it, this is a reflink.
    Copy,
    /// A reflink, which is a copy that takes no space, or else a hard link.
    ReflinkOrLink,
}

impl Method {
    /// The method for files that the trainer may overwrite. They are copied only if that leaves one
    /// and a half times the checkpoint's size free, so that the trainer has room for its next save.
    pub fn for_rewritable(free_bytes: u64, bytes_to_copy: u64, checkpoint_bytes: u64) -> Self {
        let reserve = checkpoint_bytes.saturating_add(checkpoint_bytes.div_ceil(2));
        if free_bytes >= bytes_to_copy.saturating_add(reserve) {
            Self::Copy
        } else {
            Self::ReflinkOrLink
        }
    }
}
