//! A program that uses the type names of version 0.1.0 still compiles and works.

#![allow(deprecated)]

use std::ops::Range;
use std::path::Path;

use async_trait::async_trait;
use ckptsync::{
    BackgroundMirror, ByteStream, Key, ObjectInfo, ObjectStream, Part, Payload, Result, Staging,
    Storage, UploadPart,
};

/// A backend that implements `put_part` with the signature that 0.1.0 documented.
#[derive(Debug)]
struct OldBackend;

#[async_trait]
impl Storage for OldBackend {
    async fn put_part(&self, _: &Key, _: &str, part: Part, _: Payload) -> Result<String> {
        let ckptsync_core::Part { index, offset, .. } = part;
        Ok(format!("{index} at {offset}"))
    }

    async fn put(&self, _: &Key, _: Payload) -> Result<()> {
        unreachable!()
    }

    async fn read(&self, _: &Key, _: Range<u64>) -> Result<ByteStream> {
        unreachable!()
    }

    async fn stat(&self, _: &Key) -> Result<ObjectInfo> {
        unreachable!()
    }

    fn list(&self, _: &Key) -> ObjectStream<'_> {
        unreachable!()
    }

    async fn delete(&self, _: &Key) -> Result<()> {
        unreachable!()
    }
}

#[tokio::test]
async fn a_backend_written_with_part_accepts_a_part_built_under_either_name() {
    let (storage, key): (&dyn Storage, _) = (&OldBackend, Key::new("model.pt").unwrap());
    for part in [Part::new(2, 16), UploadPart::new(2, 16)] {
        let receipt = storage.put_part(&key, "id", part, "bytes".into()).await;
        assert_eq!(receipt.unwrap(), "2 at 16");
    }
}

#[tokio::test]
async fn a_mirror_can_be_set_up_with_staging() {
    let root = tempfile::tempdir().unwrap();
    let staging: Staging = Staging::new(root.path(), "memory://old-names/run", None).unwrap();
    let local: &Path = staging.local();
    std::fs::create_dir_all(local).unwrap();
    std::fs::write(local.join("log.txt"), "step 1").unwrap();

    let mirror = BackgroundMirror::builder().staged(&staging).start().await;
    let outcomes = mirror.unwrap().finish().await;
    assert_eq!(outcomes.len(), 1);
    assert_eq!(Some(&outcomes[0].remote), staging.remote());
    outcomes[0].result.as_ref().unwrap();
    let remote = ckptsync::default_registry().open(&outcomes[0].remote).await;
    let ckptsync::Backend::Storage(storage) = remote.unwrap() else {
        panic!("memory:// is not a Storage");
    };
    let copied = storage.stat(&Key::new("log.txt").unwrap()).await;
    assert_eq!(copied.unwrap().size, 6);
}
