//! Large files, and backends with transient faults.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use ckptsync_core::{
    ByteStream, Error, ErrorKind, Key, ObjectInfo, ObjectStream, Payload, Result, Storage,
};
use ckptsync_fs::FsStorage;
use ckptsync_store::{Draft, Selection, Store};
use ckptsync_sync::TransferContext;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use crate::fixture::{Fixture, prune_and_collect, snapshot};

const PART: usize = 8 << 20;

#[tokio::test]
async fn files_around_the_part_size_come_back_with_their_ordinary_hashes() {
    let fixture = Fixture::new();
    let mut bytes = vec![0; 2 * PART + 1];
    blake3::Hasher::new().finalize_xof().fill(&mut bytes);
    let sizes = [0, 1, PART - 1, PART, PART + 1, 2 * PART + 1];
    for size in sizes {
        fixture.write(&format!("src/big/{size}"), &bytes[..size]);
    }
    let saved = fixture
        .store()
        .save(&Draft::of_path(&fixture.path("src/big")).unwrap())
        .await
        .unwrap();
    fixture.restore(Selection::Newest).await.unwrap();

    assert_eq!(
        snapshot(&fixture.path("out")),
        snapshot(&fixture.path("src"))
    );
    let manifest = fixture.read(&crate::fixture::manifest_of(&saved));
    assert!(
        sizes
            .iter()
            .all(|&size| manifest.contains(blake3::hash(&bytes[..size]).to_hex().as_str()))
    );
    assert!(fixture.files("store/writers").is_empty());
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    /// Data arrives at 100 kB/s, and the connection is reset once on the way.
    SlowWithReset,
    FlipOnce,
    DataUnreachable,
    DataRefused,
    ListingBreaksOff,
}

#[derive(Debug)]
struct Faulty {
    inner: FsStorage,
    fault: Fault,
    data_reads: AtomicU64,
    data_bytes: Arc<AtomicU64>,
}

fn faulty(fixture: &Fixture, fault: Fault, context: TransferContext) -> (Store, Arc<Faulty>) {
    let inner = FsStorage::new(fixture.path("store"));
    let storage = Arc::new(Faulty {
        inner,
        fault,
        data_reads: 0.into(),
        data_bytes: Arc::default(),
    });
    (fixture.store_on(storage.clone(), context), storage)
}

fn reset() -> Error {
    Error::new(ErrorKind::Unavailable, "connection reset")
}

impl Faulty {
    fn fault_for(&self, key: &Key) -> Fault {
        if key.as_str().starts_with("data/") {
            self.fault
        } else {
            Fault::None
        }
    }
}

#[async_trait]
impl Storage for Faulty {
    async fn put(&self, key: &Key, body: Payload) -> Result<()> {
        if self.fault_for(key) == Fault::DataRefused {
            return Err(Error::new(ErrorKind::Denied, "over quota"));
        }
        self.inner.put(key, body).await
    }

    async fn read(&self, key: &Key, range: Range<u64>) -> Result<ByteStream> {
        let fault = self.fault_for(key);
        let mut bytes = self
            .inner
            .read(key, range)
            .await?
            .try_collect::<Vec<Bytes>>()
            .await?
            .concat();
        let is_first = fault != Fault::None && self.data_reads.fetch_add(1, Ordering::Relaxed) == 0;
        match fault {
            Fault::DataUnreachable => return Err(reset()),
            Fault::FlipOnce if is_first => bytes[0] ^= 1,
            _ => {}
        }
        let mut chunks: Vec<_> = bytes
            .chunks(100_000)
            .map(|chunk| Ok(Bytes::copy_from_slice(chunk)))
            .collect();
        if fault != Fault::SlowWithReset {
            return Ok(stream::iter(chunks).boxed());
        }
        if is_first {
            chunks[50] = Err(reset());
        }
        let count = self.data_bytes.clone();
        let slow = stream::iter(chunks).then(|chunk| async {
            sleep(Duration::from_secs(1)).await;
            chunk
        });
        Ok(slow
            .inspect_ok(move |chunk| _ = count.fetch_add(chunk.len() as u64, Ordering::Relaxed))
            .boxed())
    }

    async fn stat(&self, key: &Key) -> Result<ObjectInfo> {
        self.inner.stat(key).await
    }

    fn list(&self, folder: &Key) -> ObjectStream<'_> {
        if self.fault == Fault::ListingBreaksOff {
            return self
                .inner
                .list(folder)
                .take(1)
                .chain(stream::iter([Err(reset())]))
                .boxed();
        }
        self.inner.list(folder)
    }

    async fn delete(&self, key: &Key) -> Result<()> {
        self.inner.delete(key).await
    }
}

fn one_file(fixture: &Fixture, size: usize) -> Draft {
    fixture.write("src/model.pt", vec![7; size]);
    Draft::of_path(&fixture.path("src/model.pt")).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_slow_restore_resumes_where_it_was_after_a_connection_reset() {
    let fixture = Fixture::new();
    fixture
        .store()
        .save(&one_file(&fixture, 8_000_000))
        .await
        .unwrap();
    let (store, storage) = faulty(&fixture, Fault::SlowWithReset, TransferContext::default());
    store
        .restore(&Selection::Newest, &fixture.work())
        .await
        .unwrap()
        .unwrap();
    assert_eq!(storage.data_reads.load(Ordering::Relaxed), 2);
    assert_eq!(storage.data_bytes.load(Ordering::Relaxed), 8_000_000);
}

#[tokio::test(start_paused = true)]
async fn a_transient_fault_is_never_mistaken_for_damage_or_an_empty_store() {
    let fixture = Fixture::new();
    fixture.save(1).await;
    fixture.save(2).await;
    for fault in [Fault::DataUnreachable, Fault::ListingBreaksOff] {
        let (store, _) = faulty(&fixture, fault, TransferContext::default());
        let error = store
            .restore(&Selection::Newest, &fixture.work())
            .await
            .unwrap_err();
        assert!(error.is_retryable() && fixture.files("out").is_empty());
    }
    let (store, _) = faulty(&fixture, Fault::FlipOnce, TransferContext::default());
    let restored = store
        .restore(&Selection::Newest, &fixture.work())
        .await
        .unwrap()
        .unwrap();
    assert_eq!(restored.checkpoint.step, Some(2));
}

#[tokio::test]
async fn with_keep_1_the_old_checkpoint_stays_while_its_successor_cannot_be_written() {
    let fixture = Fixture::new();
    fixture.save(1).await;
    let writer = faulty(&fixture, Fault::DataRefused, TransferContext::default())
        .0
        .claim(fixture.path(""))
        .await
        .unwrap();
    writer
        .commit(&mut writer.reserve(), &fixture.draft(2))
        .await
        .unwrap_err();
    prune_and_collect(&writer, 1).await;
    assert_eq!(
        fixture
            .restore(Selection::Newest)
            .await
            .unwrap()
            .checkpoint
            .step,
        Some(1)
    );
}

#[tokio::test(start_paused = true)]
async fn the_bandwidth_limit_holds_both_ways_until_it_is_lifted() {
    let (fixture, context) = (Fixture::new(), TransferContext::default());
    let (store, _) = faulty(&fixture, Fault::None, context.clone());
    let draft = one_file(&fixture, 10_000_000);
    context.set_bwlimit(Some(100_000));

    let start = Instant::now();
    store.save(&draft).await.unwrap();
    store
        .restore(&Selection::Newest, &fixture.work())
        .await
        .unwrap();
    assert!(
        (199..=201).contains(&start.elapsed().as_secs()),
        "{:?}",
        start.elapsed()
    );

    let start = Instant::now();
    let lift = async {
        sleep(Duration::from_secs(10)).await;
        context.set_bwlimit(None);
    };
    tokio::join!(store.save(&draft), lift).0.unwrap();
    assert!(
        (10..=13).contains(&start.elapsed().as_secs()),
        "{:?}",
        start.elapsed()
    );
}
