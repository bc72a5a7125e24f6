//! How far a pass has got.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::Meter;

type Listener = dyn Fn(u64, u64) + Send + Sync;

/// Counts the bytes of a pass, and reports them to a listener. The default has no listener.
#[derive(Clone, Default)]
pub struct PassProgress(Option<Arc<Counts>>);

struct Counts {
    listener: Box<Listener>,
    done_and_total: Mutex<(u64, u64)>,
}

/// One file's part of a [`PassProgress`].
pub(super) struct FileProgress {
    progress: PassProgress,
    left: Arc<AtomicU64>,
}

impl PassProgress {
    /// Calls `listener`, from any thread, with the bytes moved so far and the total to move. The
    /// total falls as files turn out to be up to date, and the two are equal at the end.
    pub fn new(listener: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(Counts {
            listener: Box::new(listener),
            done_and_total: Mutex::default(),
        })))
    }

    pub(super) fn begin(&self, total: u64) {
        self.update(|_, _| (0, total));
    }

    pub(super) fn for_file(&self, size: u64) -> FileProgress {
        FileProgress {
            progress: self.clone(),
            left: Arc::new(size.into()),
        }
    }

    fn update(&self, change: impl FnOnce(u64, u64) -> (u64, u64)) {
        if let Some(counts) = &self.0 {
            let mut now = counts.done_and_total.lock();
            *now = change(now.0, now.1);
            (counts.listener)(now.0, now.1);
        }
    }
}

impl FileProgress {
    /// A meter that counts no more than the file's size, however often the file is tried.
    pub(super) fn meter(&self) -> Meter {
        let (progress, left) = (self.progress.clone(), self.left.clone());
        Meter::new(move |bytes| {
            progress.update(|done, total| {
                let bytes = bytes.min(left.load(Ordering::Relaxed));
                left.fetch_sub(bytes, Ordering::Relaxed);
                (done.saturating_add(bytes), total)
            });
        })
    }

    /// Subtracts the bytes that were not moved from the total.
    pub(super) fn end(self) {
        let left = || self.left.swap(0, Ordering::Relaxed);
        (self.progress).update(|done, total| (done, total.saturating_sub(left())));
    }
}

impl fmt::Debug for PassProgress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("PassProgress")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_sent_twice_counts_once_and_an_unchanged_one_leaves_the_total() {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let record = seen.clone();
        let progress = PassProgress::new(move |done, total| record.lock().push((done, total)));
        progress.begin(30);
        let (sent, unchanged) = (progress.for_file(10), progress.for_file(20));
        sent.meter().add(8);
        sent.meter().add(10);
        unchanged.end();
        assert_eq!(*seen.lock(), [(0, 30), (8, 30), (10, 30), (10, 10)]);
    }
}
