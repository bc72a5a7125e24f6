//! Links to several backends, under one memory budget.

use std::time::Duration;

use super::TransferContext;

impl TransferContext {
    pub(crate) fn bwlimit(&self) -> Option<u64> {
        self.0.throttle.rate()
    }

    /// A link that has only its memory budget in common with this one.
    pub fn sharing_memory(&self, timeout: Duration) -> Self {
        Self::with_buffers(timeout, self.0.buffers.clone())
    }

    /// A link with the same settings and memory for another backend, whose outages are its own.
    pub fn for_other_backend(&self) -> Self {
        let twin = self.sharing_memory(self.timeout());
        twin.set_bwlimit(self.bwlimit());
        twin
    }
}
