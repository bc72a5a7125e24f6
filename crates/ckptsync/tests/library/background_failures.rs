//! A panic in background work is reported, and a file that fails does not stop the others.

use std::fs;
use std::path::Path;
use std::time::Duration;

use ckptsync::{
    Backend, BackgroundMirror, Error, ErrorKind, Key, SyncConfig, SyncMethod, Syncers,
    default_registry,
};
use futures::StreamExt;
use tempfile::{TempDir, tempdir};
use tokio::time::sleep;

use crate::faulty_backend::{BAD_FILE, Fault, PANIC_MESSAGE, registry_with};

/// More than a mirror copies at once, so that some only start after the bad one has failed.
const FILES: usize = 100;
const PANICS: [Fault; 2] = [Fault::ListPanicsOnce, Fault::WritePanicsOnce];
const WRITE_FAULTS: [Fault; 2] = [Fault::WriteIsDenied, Fault::WriteIsUnavailable];

fn folder_of_files() -> TempDir {
    let folder = tempdir().unwrap();
    for number in 0..FILES {
        fs::write(folder.path().join(format!("file-{number}")), "text").unwrap();
    }
    folder
}

/// Tests share the memory backend, so each case needs a bucket of its own.
fn bucket(test: &str, fault: Fault) -> String {
    format!("{test}-{fault:?}").to_lowercase()
}

async fn objects_in(bucket: &str) -> usize {
    let location = format!("memory://{bucket}").parse().unwrap();
    let Ok(Backend::Storage(storage)) = default_registry().open(&location).await else {
        panic!("memory:// is a Storage");
    };
    storage.list(&Key::root()).count().await
}

fn syncers_to(uri: &str, fault: Fault) -> Syncers {
    let config = SyncConfig::default().with_upload_dir(uri.parse().unwrap());
    Syncers::with_registry(config, registry_with(fault)).unwrap()
}

fn files_in(folder: &Path) -> usize {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries.filter(|entry| entry.path().is_file()).count()
}

#[track_caller]
fn assert_reports_panic(error: &Error) {
    let text = error.to_string();
    assert!(
        text.contains("panicked") && text.contains(PANIC_MESSAGE),
        "{text}"
    );
}

#[tokio::test(start_paused = true)]
async fn finish_reports_an_earlier_panic_for_that_pair_alone() {
    for fault in PANICS {
        let (folder, bucket) = (folder_of_files(), bucket("mirror-panic", fault));
        let mirror = BackgroundMirror::builder()
            .registry(registry_with(fault))
            .pair(folder.path(), format!("faulty://{bucket}").parse().unwrap())
            .pair(
                folder.path(),
                format!("memory://{bucket}-2").parse().unwrap(),
            );
        let mirror = mirror.start().await.unwrap();
        sleep(Duration::from_secs(100)).await;
        let outcomes = mirror.finish().await;
        assert_reports_panic(outcomes[0].result.as_ref().unwrap_err());
        assert_eq!(outcomes[1].result.as_ref().unwrap().unchanged, FILES);
    }
}

#[tokio::test(start_paused = true)]
async fn wait_reports_a_backends_panic_and_the_next_sync_still_runs() {
    for fault in PANICS {
        let (folder, bucket) = (folder_of_files(), bucket("syncer-panic", fault));
        let syncers = syncers_to(&format!("faulty://{bucket}"), fault);
        let syncer = syncers.cloud(folder.path(), "").await.unwrap();
        syncer.sync_up();
        syncer.sync_up();
        assert_reports_panic(&syncers.wait().await.unwrap_err());
        assert_eq!(objects_in(&bucket).await, FILES);
    }
}

#[tokio::test]
async fn a_reported_checkpoint_fails_with_the_message_of_a_closure_that_panics() {
    let method = SyncMethod::closure(|_, _| async { panic!("{PANIC_MESSAGE}") });
    let syncers = Syncers::new(SyncConfig::default().with_sync_to_driver(method)).unwrap();
    let folder = tempdir().unwrap();
    let node = syncers.node(folder.path(), "/dir").await.unwrap();
    node.set_worker("me@w1").await.unwrap();
    assert_reports_panic(&node.checkpoint_reported().await.unwrap_err());
}

#[test]
fn work_whose_runtime_was_shut_down_is_reported_as_failed() {
    let runtime = || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_all().build().unwrap()
    };
    let folder = folder_of_files();
    let (syncer, mirror) = runtime().block_on(async {
        let never_ends = SyncMethod::closure(|_, _| std::future::pending());
        let config = SyncConfig::default()
            .with_upload_dir("x://b".parse().unwrap())
            .with_sync_to_cloud(never_ends);
        let syncers = Syncers::new(config).unwrap();
        let syncer = syncers.cloud(folder.path(), "").await.unwrap();
        syncer.sync_up();
        let remote = "memory://shut-down".parse().unwrap();
        let mirror = BackgroundMirror::builder().pair(folder.path(), remote);
        (syncer, mirror.start().await.unwrap())
    });
    runtime().block_on(async {
        let error = syncer.wait().await.unwrap_err();
        assert!(error.to_string().contains("shut down"), "{error}");
        let error = mirror.finish().await.remove(0).result.unwrap_err();
        assert!(error.to_string().contains("ended early"), "{error}");
    });
}

#[tokio::test(start_paused = true)]
async fn a_mirror_copies_the_other_files_when_one_cannot_be_written() {
    for fault in WRITE_FAULTS {
        let (folder, bucket) = (folder_of_files(), bucket("mirror-write", fault));
        let mirror = BackgroundMirror::builder()
            .registry(registry_with(fault))
            .pair(folder.path(), format!("faulty://{bucket}").parse().unwrap());
        let mirror = mirror.start().await.unwrap();
        sleep(Duration::from_secs(1000)).await;
        assert_eq!(objects_in(&bucket).await, FILES - 1);

        fs::write(folder.path().join("late"), "text").unwrap();
        let error = mirror.finish().await.remove(0).result.unwrap_err();
        assert!(error.to_string().contains(BAD_FILE), "{error}");
        assert_eq!(objects_in(&bucket).await, FILES);
    }
}

#[tokio::test(start_paused = true)]
async fn a_syncer_uploads_the_other_files_when_one_cannot_be_written() {
    for fault in WRITE_FAULTS {
        let (folder, bucket) = (folder_of_files(), bucket("syncer-write", fault));
        let syncers = syncers_to(&format!("faulty://{bucket}"), fault);
        syncers.cloud(folder.path(), "").await.unwrap().sync_up();
        let error = syncers.wait().await.unwrap_err();
        assert!(error.to_string().contains(BAD_FILE), "{error}");
        assert_eq!(objects_in(&bucket).await, FILES - 1);
    }
}

#[tokio::test]
async fn a_syncer_downloads_the_other_files_when_one_cannot_be_written() {
    let (remote, disk) = (folder_of_files(), tempdir().unwrap());
    let local = disk.path().join("local");
    fs::create_dir_all(local.join(BAD_FILE).join("in-the-way")).unwrap();
    let config =
        SyncConfig::default().with_upload_dir(remote.path().to_str().unwrap().parse().unwrap());
    let syncers = Syncers::new(config).unwrap();
    syncers.cloud(&local, "").await.unwrap().sync_down();
    let error = syncers.wait().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.to_string().contains(BAD_FILE), "{error}");
    assert_eq!(files_in(&local), FILES - 1);
}
