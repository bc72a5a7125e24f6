use bytes::Bytes;
use ckptsync_conformance::StorageSuite;
use ckptsync_core::{Config, ErrorKind, Registry};

use crate::operations::{assert_error, key, names, open_in};

fn registry() -> Registry {
    let mut registry = Registry::new();
    ckptsync_object_store::register(&mut registry);
    registry
}

#[tokio::test]
async fn memory_passes_the_conformance_suite() {
    let storage = open_in(&registry(), "memory://suite/run").await.unwrap();
    StorageSuite::new(storage).run().await;
}

#[tokio::test]
async fn a_store_is_shared_by_name_within_the_process() {
    let (first, second) = (registry(), registry());
    let writer = open_in(&first, "memory://a/run").await.unwrap();
    writer.put(&key("x"), "1".into()).await.unwrap();
    let listed = async |registry, uri| {
        names(&*open_in(registry, uri).await.unwrap())
            .await
            .unwrap()
    };
    assert_eq!(listed(&first, "memory://a").await, ["run/x"]);
    assert!(listed(&first, "memory://b").await.is_empty());
    assert_eq!(listed(&second, "memory://a").await, ["run/x"]);
}

#[tokio::test]
async fn the_callers_buffer_is_free_after_a_write() {
    let storage = open_in(&registry(), "memory://buffers").await.unwrap();
    let bytes = Bytes::from(vec![1; 100]);
    storage.put(&key("x"), bytes.clone().into()).await.unwrap();
    assert!(bytes.is_unique());
}

#[test]
fn a_config_that_cannot_work_is_refused_when_it_is_read() {
    let cases = [
        ("memory", "size = 1", "unknown key `size`"),
        #[cfg(feature = "s3")]
        ("s3", "regoin = 'x'", "unknown key `regoin`"),
        #[cfg(feature = "s3")]
        ("s3", "region = 'a.b/'", "is not a valid region"),
        #[cfg(feature = "s3")]
        ("s3", "checksum = 'none'", "expected `auto` or `md5`"),
        #[cfg(feature = "s3")]
        ("s3", "endpoint = 'minio:9000'", "not an http or https URL"),
        #[cfg(feature = "gcs")]
        ("gcs", "endpoint = 'http://me:hush@host'", "or a password"),
        #[cfg(feature = "gcs")]
        ("gcs", "anonymous = true\ncredentials_file = 'a'", "both"),
    ];
    for (kind, keys, words) in cases {
        let config = Config::parse(&format!("[backends.x]\ntype = '{kind}'\n{keys}")).unwrap();
        let error = registry().configure(&config).unwrap_err();
        assert_error(&error, ErrorKind::Invalid, words);
    }
}
