//! Deletes objects, so that one that cannot be deleted does not keep the others.

use std::time::Duration;

use ckptsync_core::{Error, Key, Result};
use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::requests::Engine;

/// S3's bulk delete takes this many keys.
const BATCH: usize = 1000;
/// How many keys are deleted at once when they are tried one by one.
const AT_ONCE: usize = 16;

/// The failures of one call of [`Engine::delete`].
#[derive(Default)]
struct Failures {
    first: Option<Error>,
    /// Nothing at all can be deleted, so there is no point in trying more keys.
    is_total: bool,
}

impl Engine {
    /// Deletes objects. A missing one is not an error.
    ///
    /// An object that cannot be deleted does not stop the others, and the first error is returned
    /// at the end. It stops early only if every delete has been failing for a whole time-out.
    pub async fn delete(&self, keys: &[Key]) -> Result<()> {
        let mut failures = Failures::default();
        for batch in keys.chunks(BATCH) {
            match self.delete_batch(batch).await {
                Ok(()) => {}
                Err(error) if batch.len() == 1 => _ = failures.first.get_or_insert(error),
                // The backend may have stopped at the first key that failed.
                Err(_) => self.delete_each(batch, &mut failures).await,
            }
            if failures.is_total {
                break;
            }
        }
        failures.first.map_or(Ok(()), Err)
    }

    async fn delete_batch(&self, batch: &[Key]) -> Result<()> {
        // The backend may need one request for each key.
        let allowance = Duration::from_millis(100) * (batch.len() as u32 - 1);
        let request = |_| match batch {
            [key] => self.storage.delete(key),
            _ => self.storage.delete_many(batch),
        };
        let action = self.action("delete", &batch[0]);
        self.context.slow_request(action, allowance, request).await
    }

    /// Tries each key only once, because the batch as a whole has already had its retries.
    async fn delete_each(&self, keys: &[Key], failures: &mut Failures) {
        let deletions: Vec<_> = keys.iter().map(|key| self.delete_once(key)).collect();
        let mut results = stream::iter(deletions).buffer_unordered(AT_ONCE);
        let (mut last_success, mut failed_in_a_row) = (Instant::now(), 0);
        while let Some(result) = results.next().await {
            let Err(error) = result else {
                (last_success, failed_in_a_row) = (Instant::now(), 0);
                continue;
            };
            failures.first.get_or_insert(error);
            failed_in_a_row += 1;
            if failed_in_a_row >= AT_ONCE && last_success.elapsed() >= self.context.timeout() {
                failures.is_total = true;
                return;
            }
        }
    }

    async fn delete_once(&self, key: &Key) -> Result<()> {
        let (action, request) = (self.action("delete", key), self.storage.delete(key));
        self.context.request_once(action, request).await
    }
}
