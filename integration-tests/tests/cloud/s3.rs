use std::collections::BTreeSet;
use std::fs;

use ckptsync_conformance::StorageSuite;
use ckptsync_core::{ErrorKind, Key, Location, Payload};
use ckptsync_object_store::{S3Checksum, S3Config};
use integration_tests::{Machine, Minio, Proxy, Run, random_bytes};

use crate::servers::{
    MINIO, PART, assert_every_request_fails, key, names, open, put_in_parts, read, s3_config,
};

async fn passes_the_suite(config: S3Config, prefix: &str) {
    let uri = MINIO.uri(prefix);
    let storage = open(config, &uri).await;
    let location = Location::parse(&uri).unwrap();
    let s5cmd_cat = move |key: Key| {
        let machine = Machine::new().connected_to(&*MINIO);
        let mut s5cmd = machine.command("s5cmd");
        let output = s5cmd
            .args(["cat", "--raw", &format!("{uri}/{key}")])
            .output();
        async move { Ok(output?.stdout) }
    };
    let suite = StorageSuite::new(storage).with_independent_reader(s5cmd_cat);
    suite.with_location(location).run().await;
}

#[tokio::test]
async fn s3_passes_the_conformance_suite() {
    passes_the_suite(s3_config(), "conformance/é %41+[1]").await;
}

#[tokio::test]
async fn md5_alone_works_for_objects_and_parts() {
    let config = s3_config().with_checksum(S3Checksum::Md5);
    let storage = open(config, &MINIO.uri("md5")).await;
    let bytes = random_bytes(1, PART + 1);
    put_in_parts(&*storage, &key("parts"), &bytes, PART).await;
    storage.put(&key("one"), "1".into()).await.unwrap();
    assert!(read(&*storage, &key("parts")).await.unwrap() == bytes);
    assert_eq!(read(&*storage, &key("one")).await.unwrap(), b"1");
}

#[tokio::test]
async fn a_missing_bucket_is_never_mistaken_for_a_missing_object() {
    let storage = open(s3_config(), "s3://no-such-bucket/run").await;
    let words = "the bucket no-such-bucket does not exist";
    assert_every_request_fails(&*storage, ErrorKind::Invalid, words).await;
}

#[tokio::test]
async fn a_wrong_key_is_denied_and_named_without_its_secret() {
    let config = |id: &str| {
        let keys = [("AWS_ACCESS_KEY_ID", id), ("AWS_SECRET_ACCESS_KEY", "bad")];
        s3_config().with_endpoint(MINIO.endpoint()).with_env(keys)
    };
    let unknown = open(config("AKIAUNKNOWNKEY0000Q7"), &MINIO.uri("run")).await;
    let words = "key AKIA…Q7 (from AWS_ACCESS_KEY_ID): the server does not know this key";
    assert_every_request_fails(&*unknown, ErrorKind::Denied, words).await;

    let wrong_secret = open(config(MINIO.access_key()), &MINIO.uri("run")).await;
    assert_every_request_fails(&*wrong_secret, ErrorKind::Denied, "secret key is wrong").await;
}

#[tokio::test]
async fn a_folder_marker_is_not_listed_but_an_empty_file_is() {
    for name in ["markers/", "markers/folder/", "markers/empty"] {
        MINIO.s3api(&["put-object", "--bucket", Minio::BUCKET, "--key", name]);
    }
    let storage = open(s3_config(), &MINIO.uri("markers")).await;
    assert_eq!(names(&*storage).await.unwrap(), ["empty"]);
}

#[tokio::test]
async fn names_that_look_like_server_errors_work_like_any_other() {
    let storage = open(s3_config(), &MINIO.uri("SlowDown")).await;
    let keys = [key("InternalError"), key(" <Error> & ")];
    put_in_parts(&*storage, &keys[0], b"weights", PART).await;
    storage.put(&keys[1], "weights".into()).await.unwrap();
    let listed = names(&*storage).await.unwrap();
    assert_eq!(listed, [" <Error> & ", "InternalError"]);
    storage.delete_many(&keys).await.unwrap();
    assert_eq!(MINIO.keys("SlowDown/"), BTreeSet::new());
}

#[tokio::test]
async fn an_upload_reports_its_progress_and_gives_its_buffer_back() {
    let proxy = Proxy::start(MINIO.port());
    let config = s3_config().with_endpoint(proxy.endpoint());
    let storage = open(config, &MINIO.uri("progress")).await;
    for _ in 0..3 {
        let bytes = Payload::from(random_bytes(2, PART)).bytes().clone();
        let (report, reports) = std::sync::mpsc::channel();
        let body = Payload::observed(bytes.clone(), move |length| {
            report.send(length).unwrap();
            Default::default()
        });
        storage.put(&key("a"), body).await.unwrap();
        let lengths: Vec<usize> = reports.try_iter().collect();
        assert!(lengths.len() > 1);
        assert_eq!(lengths.iter().sum::<usize>(), PART);
        assert!(bytes.is_unique());
    }
    assert_eq!(proxy.connections(), 1);
}

#[tokio::test]
async fn keys_that_are_replaced_on_disk_are_used_at_once() {
    let machine = Machine::new();
    let file = machine.path("credentials");
    let write_keys = |id: &str| {
        let secret = MINIO.secret_key();
        let text = format!("[default]\naws_access_key_id={id}\naws_secret_access_key={secret}\n");
        fs::write(&file, text).unwrap();
    };
    write_keys("revoked");
    let config = S3Config::default()
        .with_endpoint(MINIO.endpoint())
        .with_env([("AWS_SHARED_CREDENTIALS_FILE", file.to_str().unwrap())]);
    let storage = open(config, &MINIO.uri("rotation")).await;
    let refusal = names(&*storage).await.unwrap_err();
    assert!(refusal.to_string().contains("the AWS profile default"));

    write_keys(MINIO.access_key());
    storage.put(&key("a"), "1".into()).await.unwrap();
}

#[test]
fn the_aws_command_reads_back_a_multipart_object() {
    let bytes = random_bytes(3, 2 * PART + 1);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let storage = open(s3_config(), &MINIO.uri("checked")).await;
        put_in_parts(&*storage, &key("a"), &bytes, PART).await;
    });
    let machine = Machine::new().connected_to(&*MINIO);
    let mut aws = machine.command("aws");
    aws.args(["s3", "cp", &MINIO.uri("checked/a"), "a"])
        .succeeds();
    assert!(fs::read(machine.path("a")).unwrap() == bytes);
}
