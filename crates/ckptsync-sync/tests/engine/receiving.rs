//! Reads that break, end early, or find an object of the wrong size.

use std::sync::Arc;

use bytes::Bytes;
use ckptsync_core::ErrorKind;
use ckptsync_sync::{Engine, TransferContext};

use crate::fake_storage::{FakeStorage, ReadFault, key};

const OBJECT: &[u8] = b"0123456789abcdef";

fn with_faults(faults: impl IntoIterator<Item = ReadFault>) -> (Arc<FakeStorage>, Engine) {
    let storage = Arc::new(FakeStorage::default());
    storage.objects.lock().insert(key("object"), OBJECT.into());
    storage.read_faults.lock().extend(faults);
    let engine = storage.engine(&TransferContext::default());
    (storage, engine)
}

#[tokio::test(start_paused = true)]
async fn a_download_continues_where_a_response_broke_or_ended() {
    let (storage, engine) = with_faults([ReadFault::Breaks, ReadFault::EndsSilently]);
    let hash = engine.download(&key("object"), 16, None).await.unwrap();
    assert_eq!(hash, blake3::hash(OBJECT));
    assert_eq!(*storage.reads.lock(), [0, 8, 12]);
}

#[tokio::test(start_paused = true)]
async fn a_range_continues_where_a_response_broke_and_ends_with_the_object() {
    let (storage, engine) = with_faults([ReadFault::Breaks, ReadFault::EndsSilently]);
    let copy = async |buffer: ckptsync_sync::Buffer| Ok(buffer.to_vec());
    let bytes = engine.read_range(&key("object"), 8..100, copy).await;
    assert_eq!(bytes.unwrap(), OBJECT[8..]);
    assert_eq!(*storage.reads.lock(), [8, 12, 14]);
}

#[tokio::test(start_paused = true)]
async fn a_whole_object_is_never_a_mix_of_two_versions() {
    let newer = Bytes::from_static(b"the newer version");
    let (_, engine) = with_faults([ReadFault::Replaced(newer.clone())]);
    assert_eq!(engine.read(&key("object"), 100).await.unwrap(), newer);
}

#[tokio::test(start_paused = true)]
async fn an_object_of_an_unexpected_size_is_damaged() {
    let ((_, engine), key) = (with_faults([]), key("object"));
    for size in [0, 15, 17] {
        let error = engine.download(&key, size, None).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Damaged);
        assert!(
            error
                .to_string()
                .ends_with(&format!("has 16 bytes, not {size}"))
        );
    }
    assert_eq!(engine.read(&key, 16).await.unwrap(), OBJECT);
    assert_eq!(
        engine.read(&key, 15).await.unwrap_err().kind(),
        ErrorKind::Damaged
    );
}

#[tokio::test]
async fn a_very_large_file_is_read_in_longer_ranges_but_keeps_the_size_of_its_blocks() {
    let ((storage, engine), key) = (with_faults([]), key("large"));
    let object = Bytes::from(vec![0; (256 << 20) + 1]);
    let (size, hash) = (object.len() as u64, blake3::hash(&object));
    storage.objects.lock().insert(key.clone(), object);
    assert_eq!(engine.download(&key, size, None).await.unwrap(), hash);
    assert_eq!(storage.reads.lock().len(), 17);

    let blocks = engine.digest(&key, size).await.unwrap().blocks.unwrap();
    assert_eq!(blocks.checked(size, hash).unwrap().0, 8 << 20);
}
