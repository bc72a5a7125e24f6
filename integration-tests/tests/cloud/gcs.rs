use std::collections::BTreeSet;

use ckptsync_conformance::StorageSuite;
use ckptsync_core::{ErrorKind, Key, Location, UploadPart};
use ckptsync_object_store::GcsConfig;
use futures::{StreamExt, TryStreamExt, stream};
use integration_tests::{FakeGcs, Machine, random_bytes};

use crate::servers::{
    EMULATOR, MINIO, PART, assert_every_request_fails, gcs_config, key, names, open, put_in_parts,
    read, s3_config,
};

const DOWNLOAD: &str = "
import sys, urllib.parse, urllib.request
url = sys.argv[1] + urllib.parse.quote(sys.argv[2], safe='') + '?alt=media'
sys.stdout.buffer.write(urllib.request.urlopen(url).read())
";

#[tokio::test]
async fn the_emulator_passes_the_conformance_suite() {
    let prefix = "conformance/é %41+[1]";
    let storage = open(gcs_config(), &EMULATOR.uri(prefix)).await;
    let (endpoint, bucket) = (EMULATOR.endpoint(), FakeGcs::BUCKET);
    let objects = format!("{endpoint}/download/storage/v1/b/{bucket}/o/");
    let download = move |key: Key| {
        let (machine, name) = (Machine::new(), format!("{prefix}/{key}"));
        let mut python = machine.command("python3");
        let output = python.args(["-c", DOWNLOAD, &objects, &name]).output();
        async move { Ok(output?.stdout) }
    };
    let suite = StorageSuite::new(storage).with_independent_reader(download);
    let location = Location::parse(&EMULATOR.uri(prefix)).unwrap();
    suite.with_location(location).run().await;
}

#[tokio::test]
async fn a_missing_bucket_is_never_mistaken_for_a_missing_object() {
    let storage = open(gcs_config(), "gs://no-such-bucket/run").await;
    let words = "the bucket no-such-bucket does not exist";
    assert_every_request_fails(&*storage, ErrorKind::Invalid, words).await;
}

#[tokio::test]
async fn an_upload_with_too_many_parts_for_one_compose_request_leaves_just_one_object() {
    let emulator = FakeGcs::start();
    let host = format!("127.0.0.1:{}", emulator.port());
    let config = GcsConfig::default().with_env([("STORAGE_EMULATOR_HOST", host)]);
    let storage = open(config, &emulator.uri("")).await;
    let (large, bytes) = (key("large"), random_bytes(4, 70 * 100 + 1));
    put_in_parts(&*storage, &large, &bytes, 100).await;
    assert_eq!(read(&*storage, &large).await.unwrap(), bytes);

    let upload = storage.start_multipart(&large).await.unwrap();
    let part = storage.put_part(&large, &upload, UploadPart::new(0, 0), "1".into());
    part.await.unwrap();
    assert_eq!(names(&*storage).await.unwrap(), ["large"]);
    storage.abort_multipart(&large, &upload).await.unwrap();
    assert_eq!(emulator.keys(""), BTreeSet::from(["large".to_owned()]));
}

/// The emulator gets other requests than Google's XML API would, so this tests the XML client
/// against MinIO, which has the same API.
#[tokio::test]
async fn the_xml_client_uploads_in_parts_and_follows_the_pages_of_a_listing() {
    MINIO.create_bucket("public");
    let policy = r#"{"Version": "2012-10-17", "Statement": [{
        "Effect": "Allow", "Principal": {"AWS": ["*"]}, "Action": ["s3:*"],
        "Resource": ["arn:aws:s3:::public", "arn:aws:s3:::public/*"]}]}"#;
    MINIO.s3api(&["put-bucket-policy", "--bucket=public", "--policy", policy]);
    let config = gcs_config().with_endpoint(MINIO.endpoint());
    let storage = open(config.with_anonymous(true), "gs://public/run").await;

    let (large, bytes) = (key("large é+%"), random_bytes(5, 2 * PART + 1));
    put_in_parts(&*storage, &large, &bytes, PART).await;
    let as_s3 = open(s3_config(), "s3://public/run").await;
    assert!(read(&*as_s3, &large).await.unwrap() == bytes);
    assert!(read(&*storage, &large).await.unwrap() == bytes);
    storage.delete(&large).await.unwrap();
    let missing = storage.stat(&large).await.unwrap_err();
    assert_eq!(missing.kind(), ErrorKind::NotFound);

    let many: Vec<String> = (0..1001).map(|number| format!("{number:04}")).collect();
    let writes = stream::iter(&many).map(async |name| storage.put(&key(name), "".into()).await);
    let writes = writes.buffer_unordered(8).try_collect::<()>();
    writes.await.unwrap();
    assert_eq!(names(&*storage).await.unwrap(), many);
}
