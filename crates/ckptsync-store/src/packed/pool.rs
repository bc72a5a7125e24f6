//! Keeps buffers between jobs: fresh memory costs a page fault for every 4 KiB.

use parking_lot::{Mutex, MutexGuard};

#[derive(Default)]
pub(super) struct Pool<T>(Mutex<Vec<T>>);

impl<T: Default> Pool<T> {
    pub(super) fn take(&self) -> T {
        let idle = self.idle().pop();
        idle.unwrap_or_default()
    }

    pub(super) fn give_back(&self, item: T) {
        self.idle().push(item);
    }

    fn idle(&self) -> MutexGuard<'_, Vec<T>> {
        self.0.lock()
    }
}
