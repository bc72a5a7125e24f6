//! The shared servers, and helpers for the tests of both services.

use std::sync::{Arc, LazyLock};

use ckptsync_core::{Backend, BackendConfig, Error, ErrorKind, Key, Result, Storage, UploadPart};
use ckptsync_object_store::{GcsConfig, S3Config};
use futures::TryStreamExt;
use integration_tests::{FakeGcs, Minio};

pub static MINIO: LazyLock<Minio> = LazyLock::new(Minio::start);
pub static EMULATOR: LazyLock<FakeGcs> = LazyLock::new(FakeGcs::start);

/// The smallest part size that S3 accepts.
pub const PART: usize = 5 << 20;

pub fn s3_config() -> S3Config {
    S3Config::default().with_env([
        ("AWS_ACCESS_KEY_ID", MINIO.access_key()),
        ("AWS_SECRET_ACCESS_KEY", MINIO.secret_key()),
        ("AWS_ENDPOINT_URL", &MINIO.endpoint()),
    ])
}

pub fn gcs_config() -> GcsConfig {
    GcsConfig::default().with_env([("STORAGE_EMULATOR_HOST", EMULATOR.endpoint())])
}

pub async fn open(config: impl BackendConfig, uri: &str) -> Arc<dyn Storage> {
    match config.open(&uri.parse().unwrap()).await.unwrap() {
        Backend::Storage(storage) => storage,
        Backend::SyncClient(_) => panic!("{uri} is not a Storage"),
    }
}

pub fn key(text: &str) -> Key {
    Key::new(text).unwrap()
}

pub async fn read(storage: &dyn Storage, key: &Key) -> Result<Vec<u8>> {
    let chunks: Vec<_> = storage.read(key, 0..u64::MAX).await?.try_collect().await?;
    Ok(chunks.concat())
}

pub async fn names(storage: &dyn Storage) -> Result<Vec<String>> {
    let listing = storage.list(&Key::root());
    let names = listing.map_ok(|object| object.key.to_string());
    names.try_collect().await
}

pub async fn put_in_parts(storage: &dyn Storage, key: &Key, bytes: &[u8], part_size: usize) {
    let upload = storage.start_multipart(key).await.unwrap();
    let mut receipts = Vec::new();
    for (index, bytes) in bytes.chunks(part_size).enumerate() {
        let part = UploadPart::new(index, (index * part_size) as u64);
        let receipt = storage.put_part(key, &upload, part, bytes.to_vec().into());
        receipts.push(receipt.await.unwrap());
    }
    let completion = storage.complete_multipart(key, &upload, &receipts);
    completion.await.unwrap();
}

/// Tries every kind of request, and checks that each fails with `kind` and mentions `words`.
pub async fn assert_every_request_fails(storage: &dyn Storage, kind: ErrorKind, words: &str) {
    let (a, b) = (key("a"), key("b"));
    let errors: [Error; 7] = [
        names(storage).await.unwrap_err(),
        storage.stat(&a).await.unwrap_err(),
        read(storage, &a).await.unwrap_err(),
        storage.put(&a, "x".into()).await.unwrap_err(),
        storage.start_multipart(&a).await.unwrap_err(),
        storage.delete(&a).await.unwrap_err(),
        storage.delete_many(&[a, b]).await.unwrap_err(),
    ];
    for error in errors {
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.to_string().contains(words), "{error}");
        assert!(error.hint().is_some(), "{error}");
    }
}
