//! Makes the restores and syncs of this process take turns at writing to a local folder.
//!
//! Each of them locks the folder on disk, and fails if it is locked already. That is right between
//! processes, but not within one: the threads of a dropped restore or a cancelled sync hold the
//! lock a little longer, and an immediate retry should wait for them.

use std::collections::BTreeMap;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

static LOCKS: Mutex<BTreeMap<PathBuf, Arc<AsyncMutex<()>>>> = Mutex::new(BTreeMap::new());

/// Waits until nothing else in this process is writing to `folder`. Pass the guard to
/// [`ckptsync_sync::hold_guard_during`], so that it lasts as long as the work's threads do.
pub(crate) async fn lock_folder(folder: &Path) -> OwnedMutexGuard<()> {
    let lock = {
        let mut locks = LOCKS.lock();
        // Forget the folders that nobody holds or waits for.
        locks.retain(|_, lock| Arc::strong_count(lock) > 1);
        let folder = path::absolute(folder).unwrap_or_default();
        Arc::clone(locks.entry(folder).or_default())
    };
    lock.lock_owned().await
}
