//! Contexts that share some of another's limits, and keep their failures apart from it.

use std::sync::Arc;
use std::time::Duration;

use super::{Buffers, TransferContext};

impl TransferContext {
    pub(crate) fn bwlimit(&self) -> Option<u64> {
        self.0.throttle.rate()
    }

    /// A link that has only its memory budget in common with this one.
    pub fn sharing_memory(&self, timeout: Duration) -> Self {
        Self::from_parts(timeout, self.0.buffers.clone(), Arc::default())
    }

    /// A link with the same settings and memory for another backend, whose outages are its own.
    pub fn for_other_backend(&self) -> Self {
        let other = self.sharing_memory(self.timeout());
        other.set_bwlimit(self.bwlimit());
        other
    }

    /// A context for work on the same backend that must not delay this one's, such as deleting old
    /// checkpoints. It shares the bandwidth limit. Its failures are no outage of this one, its
    /// retries are bounded, and it has a small memory budget of its own, so that a request that
    /// hangs holds no buffer that this one waits for.
    pub fn for_background(&self) -> Self {
        let buffers = Buffers::new((self.memory() / 8).max(Self::LEAST_MEMORY));
        let context = Self::from_parts(self.timeout(), Arc::new(buffers), self.0.throttle.clone());
        *context.0.last_answer.lock() = self.last_answer();
        context
    }
}
