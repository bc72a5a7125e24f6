use std::fs;
use std::time::Duration;

use ckptsync::{
    BackgroundMirror, ErrorKind, GcsConfig, MirrorStaging, Registry, SyncConfig, Syncers,
};
use integration_tests::{FakeGcs, digests, random_bytes, wait_until};

fn registry(gcs: &FakeGcs) -> Registry {
    let config = GcsConfig::default().with_env([("STORAGE_EMULATOR_HOST", gcs.endpoint())]);
    let mut registry = Registry::new();
    registry.register("gs", config);
    registry
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn staged_folders_reach_the_bucket_while_the_job_runs_and_when_it_finishes() {
    let (gcs, disk) = (FakeGcs::start(), tempfile::tempdir().unwrap());
    let mounted = format!("/gcs/{}/run/logs", FakeGcs::BUCKET);
    let logs = MirrorStaging::new(disk.path(), &mounted, Some(2)).unwrap();
    let model = MirrorStaging::new(disk.path(), &gcs.uri("run/model"), None).unwrap();
    let mirror = BackgroundMirror::builder()
        .registry(registry(&gcs))
        .staged(&logs)
        .staged(&model)
        .interval(Duration::from_millis(50))
        .delete(true);
    let mirror = mirror.start().await.unwrap();

    fs::write(logs.local().join("train.log"), "step 1").unwrap();
    fs::write(model.local().join("draft"), "weights").unwrap();
    wait_until("both are mirrored", || gcs.keys("run/").len() == 2);
    fs::remove_file(logs.local().join("train.log")).unwrap();
    fs::remove_file(model.local().join("draft")).unwrap();
    fs::write(model.local().join("final"), random_bytes(1, 3 << 20)).unwrap();

    let outcomes = mirror.finish().await.into_iter();
    let skipped = Vec::from_iter(outcomes.map(|pair| pair.result.unwrap().skipped));
    assert_eq!(skipped, [true, false]);
    let keys = Vec::from_iter(gcs.keys(""));
    assert_eq!(keys, ["run/logs/node-2/train.log", "run/model/final"]);

    let config = SyncConfig::default().with_upload_dir(gcs.uri("run").parse().unwrap());
    let syncers = Syncers::with_registry(config, registry(&gcs)).unwrap();
    let back = disk.path().join("back");
    syncers.cloud(&back, "model").await.unwrap().sync_down();
    syncers.wait().await.unwrap();
    assert_eq!(digests(&back), digests(model.local()));
}

#[tokio::test]
async fn a_missing_bucket_fails_its_own_pair_unless_there_is_nothing_to_send() {
    let (gcs, disk) = (FakeGcs::start(), tempfile::tempdir().unwrap());
    let empty = tempfile::tempdir().unwrap();
    fs::write(disk.path().join("file"), "text").unwrap();
    let mirror = BackgroundMirror::builder()
        .registry(registry(&gcs))
        .pair(disk.path(), "gs://absent/run".parse().unwrap())
        .pair(disk.path(), gcs.uri("run").parse().unwrap())
        .pair(empty.path(), "gs://absent/logs".parse().unwrap())
        .retry_pause(Duration::from_millis(10));
    let outcomes = mirror.start().await.unwrap().finish().await;
    let error = outcomes[0].result.as_ref().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    assert!(outcomes[1].result.is_ok());
    assert!(outcomes[2].result.as_ref().unwrap().skipped);
    assert_eq!(Vec::from_iter(gcs.keys("")), ["run/file"]);
}
