//! Keeps buffers between jobs: fresh memory costs a page fault for every 4 KiB.

use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct Pool<T>(Mutex<Vec<T>>);

impl<T: Default> Pool<T> {
    pub(super) fn take(&self) -> T {
        let idle = self.0.lock().pop();
        idle.unwrap_or_default()
    }

    pub(super) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let mut item = self.take();
        let result = work(&mut item);
        self.give_back(item);
        result
    }

    pub(super) fn give_back(&self, item: T) {
        self.0.lock().push(item);
    }
}
