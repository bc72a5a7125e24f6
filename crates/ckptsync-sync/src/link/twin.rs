//! For a mirror, which may have a backend on each side.

use super::Link;

impl Link {
    pub(crate) fn bwlimit(&self) -> Option<u64> {
        self.0.throttle.rate()
    }

    /// A link with the same settings for another backend, whose outages are its own.
    pub(crate) fn twin(&self) -> Self {
        let twin = Self::new(self.timeout());
        twin.set_bwlimit(self.bwlimit());
        twin
    }
}
