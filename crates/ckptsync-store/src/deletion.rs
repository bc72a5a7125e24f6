//! Deletes many objects, so that those that cannot be deleted do not hold up the others.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ckptsync_core::{Error, Key, Result};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::paths::Record;
use crate::records::Multipart;
use crate::store::{REQUESTS_AT_ONCE, Store};

/// After this many new failures in a row, a pass tests whether the backend deletes anything at all.
const FAILURES_BEFORE_TEST: usize = 32;
/// After this many repeated failures in a row, the remaining retries are left to the next pass.
const REPEATED_FAILURES: usize = 8;
/// The most keys that one request can delete on S3.
const BATCH: usize = 1000;
/// The longest that a save or a restore waits for the deletion of its own records.
const LONGEST_RECORD_CLEANUP: Duration = Duration::from_secs(10);

/// One pass of deletions. It notes each failure and goes on, and reports the first at the end.
pub(crate) struct DeletionPass {
    store: Store,
    first_failure: Mutex<Option<Error>>,
    has_given_up: AtomicBool,
}

impl DeletionPass {
    /// A pass that waits out a short outage. It is for a prune that the user has asked for.
    pub(crate) fn new(store: &Store) -> Self {
        Self {
            store: store.for_background(),
            first_failure: Mutex::default(),
            has_given_up: AtomicBool::new(false),
        }
    }

    /// A pass that tries each request only a few times, because a later pass repeats what fails.
    pub(crate) fn brief(store: &Store) -> Self {
        let pass = Self::new(store);
        pass.store.context().retry_briefly();
        pass
    }

    /// The handle for this pass's requests.
    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    /// Whether the backend has turned out to delete nothing. No more work is started then.
    pub(crate) fn has_given_up(&self) -> bool {
        self.has_given_up.load(Ordering::Relaxed)
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.first_failure.lock().is_some()
    }

    pub(crate) fn note_failure(&self, error: Error) {
        tracing::debug!("{error}");
        // This request has used up the full retry time. Thousands more must not each take as long.
        if error.is_retryable() {
            self.store.context().retry_briefly();
        }
        self.first_failure.lock().get_or_insert(error);
    }

    /// The first failure, if there was one.
    pub(crate) fn finish(self) -> Result<()> {
        self.first_failure.into_inner().map_or(Ok(()), Err)
    }

    /// Runs `work` on several items at once, and returns the results of those that succeeded. Each
    /// item comes with the key that identifies it from one pass to the next.
    ///
    /// New items come first. Those that have failed before take turns, so that a pass stays short
    /// however many there are, and none is left out for good.
    pub(crate) async fn try_each<Item, T, Work>(
        &self,
        items: Vec<(Key, Item)>,
        at_once: usize,
        work: impl Fn(Item) -> Work,
    ) -> Vec<T>
    where
        Work: Future<Output = Result<T>>,
    {
        let (new, mut retries): (Vec<_>, Vec<_>) = items
            .into_iter()
            .partition(|(key, _)| self.last_failure(key).is_none());
        retries.sort_by_cached_key(|(key, _)| self.last_failure(key));
        let (mut new, mut results) = (new.into_iter(), Vec::new());
        while new.len() > 0 && !self.has_given_up() {
            let run = self.run_until(FAILURES_BEFORE_TEST, &mut new, at_once, &work);
            results.extend(run.await);
            if new.len() > 0 && self.store.remote().test_delete().await.is_err() {
                self.has_given_up.store(true, Ordering::Relaxed);
            }
        }
        if !self.has_given_up() {
            let mut retries = retries.into_iter();
            let run = self.run_until(REPEATED_FAILURES, &mut retries, at_once, &work);
            results.extend(run.await);
        }
        results
    }

    /// Works through `items` until they end, or `limit` of them have failed in a row.
    async fn run_until<Item, T, Work>(
        &self,
        limit: usize,
        items: &mut std::vec::IntoIter<(Key, Item)>,
        at_once: usize,
        work: &impl Fn(Item) -> Work,
    ) -> Vec<T>
    where
        Work: Future<Output = Result<T>>,
    {
        let (mut running, mut results, mut failures) = (FuturesUnordered::new(), Vec::new(), 0);
        loop {
            while running.len() < at_once.min(limit - failures)
                && let Some((key, item)) = items.next()
            {
                let work = work(item);
                running.push(async { (key, work.await) });
            }
            match running.next().await {
                Some((key, Ok(result))) => {
                    self.store.state().failures.note_success(&key);
                    results.push(result);
                    failures = 0;
                }
                Some((key, Err(error))) => {
                    self.note_failure(error);
                    self.store.state().failures.note_failure(key);
                    failures += 1;
                }
                None => return results,
            }
        }
    }

    fn last_failure(&self, key: &Key) -> Option<u64> {
        self.store.state().failures.last_failure(key)
    }

    /// Deletes records, and returns those that are gone. A multipart record is deleted only after
    /// its upload has been aborted.
    pub(crate) async fn delete_records(&self, records: Vec<Record>) -> Vec<Record> {
        let records = records.into_iter().map(|record| (record.key(), record));
        let delete = |record: Record| async move {
            if matches!(record, Record::Multipart(..))
                && let Some(Multipart { key, upload }) =
                    self.store.read_record_if_there(record).await?
            {
                self.store.remote().abort(&key, &upload).await?;
            }
            self.store.delete_with_folder(record.key()).await?;
            Ok(record)
        };
        self.try_each(records.collect(), REQUESTS_AT_ONCE, delete)
            .await
    }

    /// Deletes `files` from `folder`, or the whole folder where the backend moves only folders.
    pub(crate) async fn delete_files(&self, folder: &Key, files: &[Key]) -> Result<()> {
        if self.store.moves_only_folders() {
            return self.store.remote().remove(folder, files).await;
        }
        self.delete_objects(files.iter().map(|file| folder.join(file)).collect())
            .await
    }

    /// Deletes objects of a `Storage` in batches. A batch fails as a whole, so once one has
    /// failed, the objects are deleted one at a time. It fails if any object is left.
    pub(crate) async fn delete_objects(&self, keys: Vec<Key>) -> Result<()> {
        let (remote, root) = (self.store.remote(), &Key::root());
        let (new, mut singles): (Vec<_>, Vec<_>) = keys
            .into_iter()
            .partition(|key| self.last_failure(key).is_none());
        let mut batches = new.chunks(BATCH);
        for batch in batches.by_ref() {
            if batch.len() == 1 || self.has_given_up() || remote.remove(root, batch).await.is_err()
            {
                singles.extend_from_slice(batch);
                break;
            }
        }
        singles.extend(batches.flatten().cloned());
        let count = singles.len();
        let singles = singles.into_iter().map(|key| (key.clone(), key));
        let delete = |key| async move { remote.remove(root, &[key]).await };
        let deleted = self.try_each(singles.collect(), REQUESTS_AT_ONCE, delete);
        self.check(deleted.await.len() == count)
    }

    /// Fails with the pass's first failure unless a step `is_complete`.
    pub(crate) fn check(&self, is_complete: bool) -> Result<()> {
        let failure = self.first_failure.lock().clone();
        failure.filter(|_| !is_complete).map_or(Ok(()), Err)
    }
}

impl Store {
    /// Deletes obsolete records, but does not try for long. Any that remain are collected later.
    pub(crate) async fn try_delete_records(&self, records: Vec<Record>) {
        if !self.can_remove() {
            return;
        }
        let pass = DeletionPass::brief(self);
        let limit = self.context().timeout().min(LONGEST_RECORD_CLEANUP);
        let keys = records
            .into_iter()
            .map(|record| (record.key(), record.key()));
        let delete = |key| pass.store.delete_with_folder(key);
        let _ = timeout(
            limit,
            pass.try_each(keys.collect(), REQUESTS_AT_ONCE, delete),
        )
        .await;
    }
}
