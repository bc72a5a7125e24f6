//! Remembers which objects could not be deleted, so that later passes retry them in turn.

use std::collections::HashMap;

use ckptsync_core::Key;

/// The objects on which work has failed, and the order of their latest failures.
#[derive(Default)]
pub(crate) struct FailureHistory {
    count: u64,
    last_failure: HashMap<Key, u64>,
}

impl FailureHistory {
    pub(crate) fn note_failure(&mut self, key: Key) {
        self.count += 1;
        self.last_failure.insert(key, self.count);
    }

    pub(crate) fn note_success(&mut self, key: &Key) {
        self.last_failure.remove(key);
    }

    /// A number that is higher for a later failure. `None` unless the last attempt on `key` failed.
    pub(crate) fn last_failure(&self, key: &Key) -> Option<u64> {
        self.last_failure.get(key).copied()
    }
}
