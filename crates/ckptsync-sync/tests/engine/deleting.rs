//! Deleting objects and aborting uploads, when some of that fails.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ckptsync_core::{ErrorKind, Key, Result};
use ckptsync_sync::{Source, TransferContext};
use ckptsync_tree::Stamp;
use tokio::time::Instant;

use crate::fake_storage::{FakeStorage, key};

fn numbered(prefix: &str, count: usize) -> Vec<Key> {
    let name = |number| key(&format!("{prefix}-{number:04}"));
    (0..count).map(name).collect()
}

/// Stores and then deletes `keys`. Returns the result, and the keys that are left.
async fn delete(keys: &[Key]) -> (Result<()>, Vec<Key>) {
    let storage = Arc::new(FakeStorage::default());
    let objects = keys.iter().map(|key| (key.clone(), Bytes::new()));
    storage.objects.lock().extend(objects);
    let result = storage
        .engine(&TransferContext::default())
        .delete(keys)
        .await;
    let left = storage.objects.lock().keys().cloned().collect();
    (result, left)
}

#[tokio::test(start_paused = true)]
async fn keys_that_cannot_be_deleted_do_not_stop_the_others() {
    for (fault, count) in [("denied", 1), ("denied", 40), ("busy", 40), ("hangs", 1)] {
        let stuck = numbered(fault, count);
        let (result, left) = delete(&[stuck.clone(), numbered("file", 1500)].concat()).await;
        assert_eq!(left, stuck);
        let error = result.unwrap_err().to_string();
        assert!(error.contains(&format!("{fault}-0000")), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_answers_no_delete_is_not_asked_for_every_key() {
    let start = Instant::now();
    let (result, _) = delete(&numbered("hangs", 5000)).await;
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(
        start.elapsed() < Duration::from_mins(3),
        "{:?}",
        start.elapsed()
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_upload_does_not_wait_long_for_its_abort() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, [1; 3000]).unwrap();
    let source = Source {
        path: file.path().to_owned(),
        stamp: Stamp::of(&file.path().metadata().unwrap()),
        may_change: false,
    };
    let context = TransferContext::default();
    context.retry_forever();
    let (engine, key) = (
        Arc::new(FakeStorage::default()).engine(&context),
        key("file"),
    );
    let upload = tokio::time::timeout(Duration::from_secs(3), engine.upload(&source, &key, None));
    assert_eq!(upload.await.unwrap().unwrap_err().kind(), ErrorKind::Denied);
    assert!(context.outage().is_none());
}
