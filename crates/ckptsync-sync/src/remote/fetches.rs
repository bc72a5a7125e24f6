//! Keeps this process's deletes out of the folders that it is fetching.
//!
//! Most tools list a folder and then copy its files, and fail if one has gone in between. Only the
//! deletes wait, so one that hangs cannot hold up a fetch.

use std::time::Duration;

use ckptsync_core::Key;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

/// The folders that are being fetched from one backend, under any context.
#[derive(Debug, Default)]
pub(super) struct Fetches {
    folders: Mutex<Vec<Key>>,
    ended: Notify,
}

/// The fetch counts as running until this is dropped.
pub(super) struct Fetch<'a> {
    fetches: &'a Fetches,
    folder: &'a Key,
}

impl Fetches {
    pub(super) fn begin<'a>(&'a self, folder: &'a Key) -> Fetch<'a> {
        self.folders.lock().push(folder.clone());
        Fetch {
            fetches: self,
            folder,
        }
    }

    /// Waits until no fetch includes `key`, but for no longer than `limit`.
    pub(super) async fn wait_until_clear(&self, key: &Key, limit: Duration) {
        let includes_key = |folder: &Key| key.strip_prefix(folder).is_some();
        let clear = async {
            loop {
                let ended = self.ended.notified();
                if !self.folders.lock().iter().any(includes_key) {
                    return;
                }
                ended.await;
            }
        };
        let _ = timeout(limit, clear).await;
    }
}

impl Drop for Fetch<'_> {
    fn drop(&mut self) {
        let mut folders = self.fetches.folders.lock();
        if let Some(index) = folders.iter().position(|it| it == self.folder) {
            folders.swap_remove(index);
        }
        self.fetches.ended.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU32, Ordering};

    use ckptsync_core::{Backend, Error, ErrorKind, Location, Result, SyncClient, SyncOptions};
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::TransferContext;
    use crate::remote::{SENTINEL, remote};

    const FETCH_TIME: Duration = Duration::from_secs(2);

    /// A tool whose fetch fails if a record is deleted meanwhile.
    #[derive(Debug, Default)]
    struct SlowTool {
        deleted_records: AtomicU32,
    }

    #[async_trait::async_trait]
    impl SyncClient for SlowTool {
        async fn sync_up(&self, _: &Path, _: &Key, _: &SyncOptions) -> Result<()> {
            Ok(())
        }

        async fn sync_down(&self, _: &Key, local: &Path, _: &SyncOptions) -> Result<()> {
            let before = self.deleted_records.load(Ordering::Relaxed);
            sleep(FETCH_TIME).await;
            if self.deleted_records.load(Ordering::Relaxed) != before {
                return Err(Error::new(ErrorKind::Unavailable, "a file has vanished"));
            }
            let sentinel = local.join(SENTINEL);
            fs::create_dir_all(sentinel.parent().unwrap()).unwrap();
            fs::write(sentinel, "").unwrap();
            Ok(())
        }

        async fn delete(&self, folder: &Key, _: &SyncOptions) -> Result<()> {
            match folder.as_str() {
                "writers/hangs" => sleep(10 * FETCH_TIME).await,
                "writers/record" => _ = self.deleted_records.fetch_add(1, Ordering::Relaxed),
                _ => {}
            }
            Ok(())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_delete_waits_for_a_listing_of_its_folder_and_a_listing_for_no_delete() {
        let (tool, context) = (Arc::new(SlowTool::default()), TransferContext::default());
        let location = Location::parse("tool://store").unwrap();
        let foreground = remote(Backend::SyncClient(tool), location, context.clone());
        let background = foreground.with_context(context.for_background());
        let start = Instant::now();
        let delete = async |folder: &str, delay| {
            sleep(Duration::from_secs(delay)).await;
            let folder = Key::new(folder).unwrap();
            background.remove(&folder, &[]).await.unwrap();
            start.elapsed().as_secs()
        };
        let list = async {
            sleep(Duration::from_secs(1)).await;
            let folder = Key::new("writers").unwrap();
            foreground.list_records(&folder).await.unwrap();
            start.elapsed().as_secs()
        };
        let ends = tokio::join!(
            delete("writers/hangs", 0),
            list,
            delete("writers/record", 2),
            delete("data/old", 2)
        );
        assert_eq!(ends, (20, 3, 3, 2));
    }
}
