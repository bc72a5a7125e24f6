use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ckptsync::{BackgroundMirror, BackgroundMirrorBuilder, ErrorKind, Location, MirrorStaging};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

const HOUR: Duration = Duration::from_secs(3600);

fn write(disk: &TempDir, path: &str) {
    let path = disk.path().join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, "text").unwrap();
}

fn has(disk: &TempDir, path: &str) -> bool {
    disk.path().join(path).exists()
}

/// Mirrors each of `names` to `remote/NAME`.
fn mirroring(disk: &TempDir, names: &[&str]) -> BackgroundMirrorBuilder {
    let builder = BackgroundMirror::builder().interval(HOUR);
    names.iter().fold(builder, |builder, name| {
        let remote = Location::local(&disk.path().join("remote").join(name));
        builder.pair(disk.path().join(name), remote.unwrap())
    })
}

async fn sleep_seconds(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

#[tokio::test(start_paused = true)]
async fn every_pair_is_mirrored_at_the_interval_and_at_once_on_finish() {
    let disk = tempfile::tempdir().unwrap();
    write(&disk, "a/first");
    write(&disk, "b/first");
    let mirror = mirroring(&disk, &["a", "b"]).start().await.unwrap();
    sleep_seconds(1).await;
    assert!(has(&disk, "remote/a/first") && has(&disk, "remote/b/first"));
    write(&disk, "a/second");
    fs::remove_file(disk.path().join("a/first")).unwrap();
    sleep_seconds(3598).await;
    assert!(!has(&disk, "remote/a/second"));
    sleep_seconds(2).await;
    assert!(has(&disk, "remote/a/second") && has(&disk, "remote/a/first"));

    write(&disk, "b/last");
    let start = Instant::now();
    let outcomes = mirror.finish().await;
    assert_eq!(start.elapsed(), Duration::ZERO);
    let reports = outcomes.into_iter().map(|pair| pair.result.unwrap());
    let counts = Vec::from_iter(reports.map(|report| (report.copied, report.unchanged)));
    assert_eq!(counts, [(0, 1), (1, 1)]);
}

#[tokio::test]
async fn deleting_keeps_excluded_files_and_the_remote_of_a_folder_without_files() {
    let disk = tempfile::tempdir().unwrap();
    for path in ["a/new", "remote/a/old", "remote/a/x.tmp", "remote/b/old"] {
        write(&disk, path);
    }
    write(&disk, "remote/c/old");
    fs::create_dir(disk.path().join("b")).unwrap();
    fs::create_dir_all(disk.path().join("c/empty")).unwrap();
    let builder = mirroring(&disk, &["a", "b", "c"]).delete(true);
    let mirror = builder.exclude("*.tmp").start().await.unwrap();
    let outcomes = mirror.finish().await.into_iter();
    let skipped = Vec::from_iter(outcomes.map(|pair| pair.result.unwrap().skipped));
    assert_eq!(skipped, [false, true, true]);
    assert!(!has(&disk, "remote/a/old") && has(&disk, "remote/a/x.tmp"));
    assert!(has(&disk, "remote/b/old") && has(&disk, "remote/c/old"));
}

#[tokio::test(start_paused = true)]
async fn a_failed_pass_is_tried_three_times_and_then_waits_for_the_interval() {
    let disk = tempfile::tempdir().unwrap();
    let _mirror = mirroring(&disk, &["a", "b"]).start().await.unwrap();
    sleep_seconds(45).await;
    write(&disk, "a/file");
    sleep_seconds(14).await;
    assert!(!has(&disk, "remote/a/file"));
    sleep_seconds(2).await;
    assert!(has(&disk, "remote/a/file"));
    write(&disk, "b/file");
    sleep_seconds(3598).await;
    assert!(!has(&disk, "remote/b/file"));
    sleep_seconds(2).await;
    assert!(has(&disk, "remote/b/file"));
}

#[tokio::test(start_paused = true)]
async fn a_last_pass_that_fails_every_attempt_fails_only_that_pair() {
    let disk = tempfile::tempdir().unwrap();
    for path in ["good/file", "clash/name", "remote/clash/name/file"] {
        write(&disk, path);
    }
    let builder = mirroring(&disk, &["missing", "clash", "good"]);
    let set = builder.clone().attempts(5).retry_pause(HOUR);
    for (builder, time) in [(builder, Duration::from_secs(60)), (set, HOUR * 4)] {
        let mirror = builder.start().await.unwrap();
        sleep_seconds(1).await;
        let start = Instant::now();
        let outcomes = mirror.finish().await;
        assert_eq!(start.elapsed(), time);
        let succeeded = Vec::from_iter(outcomes.iter().map(|pair| pair.result.is_ok()));
        assert_eq!(succeeded, [false, false, true]);
        assert_eq!(outcomes[0].local, disk.path().join("missing"));
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_mirror_ends_the_mirroring() {
    let disk = tempfile::tempdir().unwrap();
    write(&disk, "a/first");
    let mirror = mirroring(&disk, &["a"]).start().await.unwrap();
    sleep_seconds(1).await;
    drop(mirror);
    write(&disk, "a/second");
    sleep(HOUR * 2).await;
    assert!(has(&disk, "remote/a/first") && !has(&disk, "remote/a/second"));
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused_at_the_start() {
    let disk = tempfile::tempdir().unwrap();
    write(&disk, "a/b/file");
    let good = || mirroring(&disk, &["a"]);
    for (builder, cause) in [
        (good().interval(Duration::ZERO), "interval"),
        (good().attempts(0), "attempts"),
        (good().timeout(Duration::ZERO), "timeout"),
        (good().bwlimit_per_pair(0), "bwlimit"),
        (good().exclude("a[b"), "a[b"),
        (good().pair("a", "nope://b".parse().unwrap()), "nope"),
        (mirroring(&disk, &["a", "a/b"]).delete(true), "each other"),
    ] {
        let error = builder.start().await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert!(!has(&disk, "remote"));
}

#[test]
fn a_bucket_is_staged_below_the_root_and_a_plain_path_is_its_own_folder() {
    let disk = tempfile::tempdir().unwrap();
    for (uri, rank, local, remote) in [
        ("gs://b/x", None, "gcs/b/x", "gs://b/x"),
        ("/gcs/b/y/", None, "gcs/b/y", "gs://b/y"),
        ("gs://b/x/", Some(2), "gcs/b/x", "gs://b/x/node-2"),
        ("/gcs/b", Some(0), "gcs/b", "gs://b/node-0"),
        ("s3://b/x", Some(2), "s3/b/x", "s3://b/x/node-2"),
    ] {
        let staging = MirrorStaging::new(disk.path(), uri, rank).unwrap();
        assert_eq!(staging.local(), disk.path().join(local));
        assert_eq!(staging.remote().unwrap().to_string(), remote);
        assert!(staging.local().is_dir());
    }
    let here = std::env::current_dir().unwrap();
    let up: PathBuf = here.iter().skip(1).map(|_| "..").collect();
    let relative = up.join(disk.path().strip_prefix("/").unwrap());
    assert!(
        MirrorStaging::new(relative, "gs://b", None)
            .unwrap()
            .local()
            .is_absolute()
    );

    let plain = disk.path().join("plain");
    let staging =
        MirrorStaging::new(Path::new("unused"), plain.to_str().unwrap(), Some(2)).unwrap();
    assert_eq!((staging.local(), staging.remote()), (&*plain, None));
    assert!(plain.is_dir());
}

#[test]
fn a_uri_that_names_no_bucket_or_leads_out_of_the_root_is_not_staged() {
    let disk = tempfile::tempdir().unwrap();
    for uri in ["", "/gcs", "gs://", "gs://../x", "/gcs/b/../../x"] {
        let error = MirrorStaging::new(disk.path().join("root"), uri, None).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{uri}");
    }
    assert_eq!(fs::read_dir(disk.path()).unwrap().count(), 0);
}
