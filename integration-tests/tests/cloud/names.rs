//! Names that XML cannot hold, and names that a server refuses.

use std::sync::Arc;

use ckptsync_core::{ErrorKind, Storage};

use crate::servers::{EMULATOR, MINIO, gcs_config, key, names, open, read, s3_config};

async fn on_both_services(prefix: &str) -> [Arc<dyn Storage>; 2] {
    [
        open(s3_config(), &MINIO.uri(prefix)).await,
        open(gcs_config(), &EMULATOR.uri(prefix)).await,
    ]
}

#[tokio::test]
async fn a_name_that_xml_cannot_hold_is_listed_read_and_deleted() {
    let odd = ["a b+c", "a\u{fffe}.log", "b\u{ffff}/c"];
    for storage in on_both_services("noncharacters").await {
        for name in odd {
            storage.put(&key(name), name.into()).await.unwrap();
        }
        assert_eq!(names(&*storage).await.unwrap(), odd);
        for name in odd {
            assert_eq!(read(&*storage, &key(name)).await.unwrap(), name.as_bytes());
        }
        storage.delete_many(&odd.map(key)).await.unwrap();
        assert!(names(&*storage).await.unwrap().is_empty());
    }
}

#[tokio::test]
async fn a_name_that_is_too_long_is_invalid() {
    let [s3, gcs] = on_both_services("long").await;
    let deep = ["folder"; 150].join("/");
    // MinIO keeps its objects in a file system, so it limits each part of a name too.
    for (storage, name) in [(&s3, &deep), (&gcs, &deep), (&s3, &"n".repeat(256))] {
        let error = storage.put(&key(name), "1".into()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    }
}
