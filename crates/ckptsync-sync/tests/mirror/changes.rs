use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ckptsync_conformance::SyncClientSuite;
use ckptsync_core::{Key, SyncClient, SyncOptions};
use ckptsync_sync::{MirrorOptions, Schedule, StorageSyncClient};
use tempfile::TempDir;
use tokio::sync::Notify;

use crate::places::{Place, deleting, mirror, sync, texts};

fn cached_in(cache: &TempDir) -> MirrorOptions {
    MirrorOptions {
        cache: Some(cache.path().to_owned()),
        ..MirrorOptions::default()
    }
}

#[tokio::test]
async fn a_change_with_the_same_size_and_mtime_is_copied_whichever_side_it_is_on() {
    let (pairs, cache) = (Place::pairs().await, tempfile::tempdir().unwrap());
    let options = cached_in(&cache);
    for (source, target) in &pairs {
        source.fill(&["a/ours", "a/theirs", "same"]).await;
        sync(source, target, &options).await.unwrap();
    }
    // Hashes are cached only for stamps of this age, and the cache is what this test is about.
    tokio::time::sleep(Duration::from_millis(2100)).await;
    for (source, target) in &pairs {
        assert_eq!(sync(source, target, &options).await.unwrap().unchanged, 3);
        source.write("a/ours", "a/OURS").await;
        target.write("a/theirs", "a/THEIRS").await;
        let report = sync(source, target, &options).await.unwrap();
        assert_eq!(texts(&report.copied), ["a/ours", "a/theirs"]);
        assert_eq!(target.files().await, source.files().await);
    }
}

#[tokio::test]
async fn changes_made_right_after_a_pass_are_copied() {
    for (source, target) in Place::pairs().await {
        let mut mirror = mirror(&source, &target, &MirrorOptions::default());
        for round in 0..8 {
            let side = if round % 2 == 0 { &source } else { &target };
            side.write("file", &round.to_string()).await;
            assert_eq!(texts(&mirror.pass().await.unwrap().copied), ["file"]);
            assert_eq!(target.files().await, source.files().await);
        }
    }
}

#[tokio::test]
async fn an_unchanged_tree_moves_no_data_and_a_lost_cache_causes_only_reads() {
    for (source, target) in Place::pairs().await {
        let cache = tempfile::tempdir().unwrap();
        source.fill(&["a", "b/c"]).await;
        source.write("empty", "").await;
        sync(&source, &target, &cached_in(&cache)).await.unwrap();
        for damage in [None, Some("[{\"a\": ["), Some("")] {
            if let Some(text) = damage {
                let pair = fs::read_dir(&cache)
                    .unwrap()
                    .next()
                    .unwrap()
                    .unwrap()
                    .path();
                fs::write(pair.join("hashes.json"), text).unwrap();
                let report = sync(&source, &target, &cached_in(&cache)).await.unwrap();
                assert_eq!((report.copied.len(), report.unchanged), (0, 3));
            }
            let _ = (source.take_transfers(), target.take_transfers());
            assert_eq!(
                sync(&source, &target, &cached_in(&cache))
                    .await
                    .unwrap()
                    .unchanged,
                3
            );
            assert_eq!((source.take_transfers(), target.take_transfers()), (0, 0));
        }
    }
}

#[tokio::test]
async fn a_backend_without_versions_is_read_rather_than_trusted() {
    let (source, target) = (Place::local(), Place::remote("target").await);
    target
        .storage()
        .unwrap()
        .hides_versions
        .store(true, Relaxed);
    source.fill(&["a", "b"]).await;
    let mut mirror = mirror(&source, &target, &MirrorOptions::default());
    mirror.pass().await.unwrap();
    target.write("b", "B").await;
    assert_eq!(texts(&mirror.pass().await.unwrap().copied), ["b"]);
}

#[tokio::test]
async fn extra_files_are_deleted_only_on_request_and_excluded_ones_never() {
    for (source, target) in Place::pairs().await {
        source.fill(&["kept", "new.log"]).await;
        target
            .fill(&["gone/deep/x", "logs/extra", "logs/old.log"])
            .await;
        let mut options = MirrorOptions {
            exclude: vec!["*.log".to_owned()],
            ..MirrorOptions::default()
        };
        sync(&source, &target, &options).await.unwrap();
        assert_eq!(
            target.names().await,
            ["gone/deep/x", "kept", "logs/extra", "logs/old.log"]
        );
        options.delete = true;
        let report = sync(&source, &target, &options)
            .await
            .unwrap()
            .complete()
            .unwrap();
        assert_eq!(texts(&report.deleted), ["gone/deep/x", "logs/extra"]);
        assert_eq!(target.names().await, ["kept", "logs/old.log"]);
    }
}

#[tokio::test]
async fn a_dry_run_reports_what_a_real_one_does_and_changes_nothing() {
    for (source, target) in Place::pairs().await {
        source.fill(&["changed", "new/file", "same"]).await;
        target.fill(&["extra", "same"]).await;
        target.write("changed", "CHANGED").await;
        let before = target.files().await;
        let dry = sync(
            &source,
            &target,
            &MirrorOptions {
                dry_run: true,
                ..deleting()
            },
        )
        .await
        .unwrap();
        assert_eq!(target.files().await, before);
        assert_eq!(texts(&dry.copied), ["changed", "new/file"]);
        let real = sync(&source, &target, &deleting()).await.unwrap();
        assert_eq!((dry.copied, dry.deleted), (real.copied, real.deleted));
    }
}

#[tokio::test]
async fn a_file_replaces_a_folder_and_a_folder_a_file_only_with_delete() {
    for (source, target) in Place::pairs().await {
        source.fill(&["a", "b/x", "c"]).await;
        target.fill(&["a/x", "b"]).await;
        let report = sync(&source, &target, &MirrorOptions::default())
            .await
            .unwrap();
        assert_eq!(report.failures.len(), 2);
        assert_eq!(target.names().await, ["a/x", "b", "c"]);
        sync(&source, &target, &deleting())
            .await
            .unwrap()
            .complete()
            .unwrap();
        assert_eq!(target.files().await, source.files().await);
    }
}

#[tokio::test]
async fn stopping_makes_a_last_pass_without_waiting_for_the_interval() {
    let (source, target) = (Place::local(), Place::remote("target").await);
    source.fill(&["early"]).await;
    let stop = Notify::new();
    let after_a_pass = |_| {
        fs::write(source.path("late"), "late").unwrap();
        stop.notify_one();
    };
    let mut mirror = mirror(&source, &target, &MirrorOptions::default());
    let hourly = Schedule {
        interval: Duration::from_hours(1),
        ..Schedule::default()
    };
    let last = mirror.repeat(hourly, stop.notified(), after_a_pass).await;
    assert_eq!(texts(&last.unwrap().copied), ["late"]);
}

#[tokio::test]
async fn a_storage_as_a_sync_client_passes_the_suite() {
    let Place::Remote(storage, location) = Place::remote("suite").await else {
        unreachable!()
    };
    SyncClientSuite::new(std::sync::Arc::new(StorageSyncClient::new(
        storage, location,
    )))
    .run()
    .await;
}

#[tokio::test]
async fn a_storage_as_a_sync_client_moves_nothing_for_an_unchanged_folder() {
    let (local, remote) = (Place::local(), Place::remote("target").await);
    let client = StorageSyncClient::new(
        remote.storage().unwrap().clone(),
        "memory://target".parse().unwrap(),
    );
    local.fill(&["a", "b/c"]).await;
    for transfers in [2, 0] {
        client
            .sync_up(
                &local.path(""),
                &Key::new("run").unwrap(),
                &SyncOptions::default(),
            )
            .await
            .unwrap();
        assert_eq!(remote.take_transfers(), transfers);
    }
    assert_eq!(remote.names().await, ["run/a", "run/b/c"]);
}
