use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::time::Duration;

use ckptsync_core::ErrorKind;
use ckptsync_sync::{Mirror, MirrorOptions, TransferContext};

use crate::places::{Place, deleting, local_endpoint, sync};

async fn with_links() -> Place {
    let source = Place::local();
    source.fill(&["step-1/weights"]).await;
    for (link, leads_to) in [
        ("last", "step-1/weights"),
        ("latest", "step-1"),
        ("broken", "nowhere"),
    ] {
        symlink(leads_to, source.path(link)).unwrap();
    }
    source
}

#[tokio::test]
async fn links_modes_times_and_empty_folders_are_kept_between_local_folders() {
    let (source, target) = (with_links().await, Place::local());
    fs::create_dir(source.path("empty")).unwrap();
    for mode in [0o750, 0o400] {
        fs::set_permissions(source.path("step-1/weights"), Permissions::from_mode(mode)).unwrap();
        sync(&source, &target, &deleting())
            .await
            .unwrap()
            .complete()
            .unwrap();
        let copy = fs::metadata(target.path("step-1/weights")).unwrap();
        assert_eq!((copy.mode() & 0o777, copy.mtime()), (mode, 1_600_000_000));
    }
    assert!(target.path("empty").is_dir());
    for link in ["last", "latest", "broken"] {
        assert_eq!(
            fs::read_link(target.path(link)).unwrap(),
            fs::read_link(source.path(link)).unwrap()
        );
    }
    assert_eq!(
        fs::read_dir(target.path("..")).unwrap().count(),
        1,
        "the work folder is gone"
    );
}

#[tokio::test]
async fn a_storage_gets_the_file_that_a_link_leads_to() {
    let (source, target) = (with_links().await, Place::remote("target").await);
    sync(&source, &target, &deleting())
        .await
        .unwrap()
        .complete()
        .unwrap();
    assert_eq!(target.names().await, ["last", "step-1/weights"]);
    assert_eq!(target.files().await["last"], "step-1/weights");
}

#[tokio::test]
async fn nothing_is_written_or_deleted_through_a_link_in_the_target() {
    let (source, target, outside) = (
        Place::remote("source").await,
        Place::local(),
        Place::local(),
    );
    source.fill(&["folder/new", "file"]).await;
    outside.fill(&["precious"]).await;
    target.fill(&["extra"]).await;
    for (link, leads_to) in [("folder", ""), ("other", ""), ("file", "precious")] {
        symlink(outside.path(leads_to), target.path(link)).unwrap();
    }
    let before = outside.files().await;
    assert_eq!(
        sync(&source, &target, &MirrorOptions::default())
            .await
            .unwrap()
            .failures
            .len(),
        1
    );
    sync(&source, &target, &deleting())
        .await
        .unwrap()
        .complete()
        .unwrap();
    assert_eq!(target.files().await, source.files().await);
    assert_eq!(outside.files().await, before);
}

#[tokio::test]
async fn a_source_and_target_inside_one_another_are_refused() {
    let place = Place::local();
    place.fill(&["a/file"]).await;
    symlink("a", place.path("alias")).unwrap();
    for (source, target) in [("a", "a"), ("a", "a/new"), ("a", ""), ("a", "alias/new")] {
        let [source, target] = [source, target].map(|name| local_endpoint(place.path(name)));
        let error =
            Mirror::new(source, target, &TransferContext::default(), deleting()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
    }
}

#[tokio::test]
async fn a_cache_inside_the_source_is_not_mirrored() {
    let (source, target) = (Place::local(), Place::remote("target").await);
    source.fill(&["file"]).await;
    let options = MirrorOptions {
        cache: Some(source.path("cache")),
        ..deleting()
    };
    sync(&source, &target, &options).await.unwrap();
    assert_eq!(target.names().await, ["file"]);
}

#[tokio::test]
async fn a_log_that_never_stops_growing_is_copied_up_to_its_current_length() {
    let (source, target) = (Place::local(), Place::local());
    source.write("log", &"line\n".repeat(100_000)).await;
    let mut log = fs::File::options()
        .append(true)
        .open(source.path("log"))
        .unwrap();
    // The limit makes each reading wait, and this task writes during every wait.
    let context = TransferContext::default();
    context.set_bwlimit(Some(1 << 20));
    let writing = async {
        loop {
            log.write_all(b"line\n").unwrap();
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    let mut mirror =
        Mirror::new(source.endpoint(), target.endpoint(), &context, deleting()).unwrap();
    let report = tokio::select! {
        report = mirror.pass() => report,
        never = writing => never,
    };
    report.unwrap().complete().unwrap();
    let (log, copy) = (&source.files().await["log"], &target.files().await["log"]);
    assert!(log.starts_with(copy) && copy.len() > 500_000);
}
