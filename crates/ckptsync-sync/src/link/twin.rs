//! For a mirror, which may have a backend on each side.

use super::Link;

impl Link {
    pub(crate) fn bwlimit(&self) -> Option<u64> {
        self.0.throttle.rate()
    }

    /// A link with the same settings and memory for another backend, whose outages are its own.
    pub(crate) fn twin(&self) -> Self {
        let twin = Self::with_buffers(self.timeout(), self.0.buffers.clone());
        twin.set_bwlimit(self.bwlimit());
        twin
    }
}
