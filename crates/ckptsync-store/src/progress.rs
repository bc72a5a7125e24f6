//! Progress of the transfer of one checkpoint.

use std::sync::Arc;

use ckptsync_core::Key;
use ckptsync_sync::Meter;
use parking_lot::Mutex;

use crate::Store;

pub(crate) type Listener = dyn Fn(&Progress) + Send + Sync;

/// How far the transfer of a checkpoint has got.
///
/// The first event has `done` 0. `done` never falls, and reaches `total` when all bytes have moved,
/// which is shortly before the commit or the rename. A restore that falls back to an earlier
/// checkpoint starts again under that one's name. A backend that moves only folders reports nothing
/// in between.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// The checkpoint's name.
    pub name: Key,
    /// The bytes moved so far.
    pub done: u64,
    /// The bytes to move. A restore leaves out the files that DIR already has.
    pub total: u64,
}

impl Store {
    /// A handle that reports its transfers to `listener`.
    #[must_use]
    pub fn with_progress(mut self, listener: impl Fn(&Progress) + Send + Sync + 'static) -> Self {
        self.listener = Some(Arc::new(listener));
        self
    }

    /// Reports the start of a transfer, and returns the meter for it.
    pub(crate) fn meter(&self, name: &Key, total: u64) -> Meter {
        let Some(listener) = self.listener.clone() else {
            return Meter::default();
        };
        let progress = Progress {
            name: name.clone(),
            done: 0,
            total,
        };
        listener(&progress);
        // The lock is held during the call, so that events from several threads stay in order.
        let progress = Mutex::new(progress);
        Meter::new(move |bytes| {
            let mut progress = progress.lock();
            progress.done = progress.done.saturating_add(bytes).min(total);
            listener(&progress);
        })
    }
}
