use std::fs;
use std::time::Duration;

use ckptsync_core::{ErrorKind, Key};
use ckptsync_sync::{Mirror, MirrorOptions, TransferContext};

use crate::places::{Place, deleting, mirror, sync};

#[tokio::test(start_paused = true)]
async fn a_listing_that_fails_at_once_or_midway_changes_nothing() {
    for fault in [
        (0, ErrorKind::Denied),
        (0, ErrorKind::Unavailable),
        (1, ErrorKind::Unavailable),
    ] {
        for (source, target) in Place::pairs().await {
            source.fill(&["a", "b", "new"]).await;
            target.fill(&["a", "b", "extra"]).await;
            for storage in [source.storage(), target.storage()].into_iter().flatten() {
                *storage.listing_fault.lock().unwrap() = Some(fault);
                assert_eq!(
                    sync(&source, &target, &deleting())
                        .await
                        .unwrap_err()
                        .kind(),
                    fault.1
                );
                assert_eq!(target.names().await, ["a", "b", "extra"]);
                *storage.listing_fault.lock().unwrap() = None;
            }
        }
    }
}

#[tokio::test]
async fn a_missing_source_is_an_error_that_names_it() {
    for (source, target) in Place::pairs().await {
        target.fill(&["precious"]).await;
        let error = sync(&source, &target, &deleting())
            .await
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("/folder") || error.contains("memory://source"),
            "{error}"
        );
        assert_eq!(target.names().await, ["precious"]);
    }
}

#[tokio::test]
async fn a_source_without_files_deletes_nothing() {
    for (source, target) in Place::pairs().await {
        source.fill(&["folder/only.log"]).await;
        target.fill(&["precious"]).await;
        let options = MirrorOptions {
            exclude: vec!["*.log".to_owned()],
            ..deleting()
        };
        sync(&source, &target, &options)
            .await
            .unwrap()
            .complete()
            .unwrap();
        assert_eq!(target.names().await, ["precious"]);
    }
}

#[tokio::test]
async fn one_failing_file_stops_the_deleting_and_not_the_other_files() {
    for (source, target) in Place::pairs().await {
        let Some(storage) = source.storage().or(target.storage()) else {
            continue;
        };
        for number in 0..100 {
            source.fill(&[&format!("file-{number}")]).await;
        }
        target.fill(&["old name"]).await;
        *storage.denied.lock().unwrap() = Key::new("file-42").ok();
        let report = sync(&source, &target, &deleting()).await.unwrap();
        assert_eq!((report.copied.len(), report.deleted.len()), (99, 0));
        assert!(
            report
                .complete()
                .unwrap_err()
                .to_string()
                .contains("file-42")
        );
        assert_eq!(target.names().await.len(), 100);
    }
}

#[tokio::test]
async fn an_object_that_is_replaced_while_it_is_read_is_not_remembered_as_the_old_one() {
    for replacement in ["new", "longer"] {
        let (source, target) = (Place::remote("source").await, Place::local());
        source.write("file", "old").await;
        *source.storage().unwrap().replacement.lock().unwrap() = Some(replacement.into());
        let mut mirror = mirror(&source, &target, &MirrorOptions::default());
        mirror.pass().await.unwrap().complete().unwrap();
        assert_eq!(target.files().await["file"], replacement);
        source.take_transfers();
        assert_eq!(mirror.pass().await.unwrap().unchanged, 1);
        assert_eq!(source.take_transfers(), 0);
    }
}

#[tokio::test]
async fn a_pass_that_is_dropped_midway_leaves_the_old_file_whole() {
    for source in [Place::local(), Place::remote("source").await] {
        let target = Place::local();
        source.write("file", &"new".repeat(1 << 20)).await;
        target.write("file", "old").await;
        let context = TransferContext::default();
        context.set_bwlimit(Some(1000));
        let mut mirror =
            Mirror::new(source.endpoint(), target.endpoint(), &context, deleting()).unwrap();
        let scratch = target.path("../.folder.ckptsync/scratch");
        let has_begun = async {
            let folders = || fs::read_dir(&scratch).into_iter().flatten().flatten();
            while !folders().any(|folder| folder.path().join("0").exists()) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::select! {
            report = mirror.pass() => panic!("the limit was not kept: {report:?}"),
            () = has_begun => {}
        }
        assert_eq!(
            Vec::from_iter(target.files().await),
            [("file".to_owned(), "old".to_owned())]
        );
    }
}
