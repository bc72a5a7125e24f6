//! A node's deletions run on a task of their own, so that no round waits for them.

use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::Key;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::keys::{self, Attempt};
use super::tasks::BackgroundTasks;
use crate::deletion::DeletionPass;
use crate::paths::Record;
use crate::share::{MultipartLog, Share};
use crate::store::Store;

/// The longest that a node waits for its deletions when it exits. The next attempt deletes what is
/// left.
const LONGEST_WAIT: Duration = Duration::from_secs(3);

/// Something to delete.
#[derive(Debug)]
pub(super) enum Cleanup {
    /// Messages that have been read.
    Messages(Vec<Key>),
    /// The messages of attempts before this one, and this one's hellos.
    AtStart(Attempt),
    /// All messages of this attempt except node 0's last.
    AtEnd(Attempt),
    /// What a member sent for a version that will never be committed.
    Share(Box<Share>),
    Records(Vec<Record>),
    /// Deletes nothing. The sender is dropped once everything queued before it has been tried.
    Marker(oneshot::Sender<()>),
}

#[derive(Clone, Debug)]
pub(super) struct CleanupQueue(mpsc::UnboundedSender<Cleanup>);

impl CleanupQueue {
    pub(super) fn start(store: &Store, tasks: &mut BackgroundTasks) -> Self {
        let (store, (sender, mut queue)) = (store.clone(), mpsc::unbounded_channel());
        tasks.spawn("deletes what the nodes no longer need", async move {
            while let Some(cleanup) = queue.recv().await {
                delete(&DeletionPass::brief(&store), cleanup).await;
            }
        });
        Self(sender)
    }

    pub(super) fn push(&self, cleanup: Cleanup) {
        // The task ends early only by a panic, which is reported elsewhere.
        let _ = self.0.send(cleanup);
    }

    /// Waits for what is queued, but only for a few seconds.
    pub(super) async fn flush_briefly(&self) {
        let (marker, reached) = oneshot::channel();
        self.push(Cleanup::Marker(marker));
        let _ = timeout(LONGEST_WAIT, reached).await;
    }
}

/// Queues the records of a log for deletion when it is dropped.
pub(crate) struct DeleteRecordsOnDrop<'a> {
    pub(super) queue: &'a CleanupQueue,
    pub(super) log: Arc<MultipartLog>,
}

impl Drop for DeleteRecordsOnDrop<'_> {
    fn drop(&mut self) {
        self.queue.push(Cleanup::Records(self.log.records()));
    }
}

async fn delete(pass: &DeletionPass, cleanup: Cleanup) {
    let keys = match cleanup {
        Cleanup::Messages(keys) => keys,
        Cleanup::AtStart(ours) => {
            let is_hello = |key: &Key| key.strip_prefix(&ours.hellos()).is_some();
            let is_old =
                |key: &Key, of: Attempt| of.epoch <= ours.epoch && (of != ours || is_hello(key));
            messages(pass.store(), is_old).await
        }
        Cleanup::AtEnd(ours) => {
            messages(pass.store(), |key, of| of == ours && *key != of.board()).await
        }
        Cleanup::Share(share) => {
            if let Err(error) = share.discard(pass).await {
                tracing::debug!("{error}");
            }
            return;
        }
        Cleanup::Records(records) => return drop(pass.delete_records(records).await),
        Cleanup::Marker(marker) => return drop(marker),
    };
    // The pass logs its failures.
    let _ = pass.delete_objects(keys).await;
}

/// The keys of the messages for which `chosen` returns true.
async fn messages(store: &Store, chosen: impl Fn(&Key, Attempt) -> bool) -> Vec<Key> {
    let mut keys = store.keys_in(&keys::all()).await.unwrap_or_default();
    keys.retain(|key| Attempt::of(key).is_some_and(|of| chosen(key, of)));
    keys
}
