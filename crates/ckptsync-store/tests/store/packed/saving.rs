use std::fs;
use std::num::NonZeroUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ckptsync_core::ErrorKind;
use ckptsync_fs::FsStorage;
use ckptsync_store::{Draft, Layout, Selection};
use ckptsync_sync::TransferContext;

use super::observed::observed;
use super::{PACK, noise, packed};
use crate::fixture::{Fixture, keep, manifest_of, prune_and_collect, snapshot};

#[tokio::test]
async fn files_of_every_kind_come_back_with_their_ordinary_hashes_on_any_number_of_threads() {
    let fixture = Fixture::new();
    let bytes = [noise(1, 5 * PACK), vec![0; 2 * PACK], noise(2, PACK)].concat();
    let sizes = [0, 1, PACK - 1, PACK, PACK + 1, 3 * PACK + 700, bytes.len()];
    for size in sizes {
        fixture.write(&format!("src/all/{size}"), &bytes[..size]);
        fixture.write(&format!("src/all/again/{size}"), &bytes[..size]);
    }
    for number in 0..300 {
        fixture.write(&format!("src/all/small/{number}"), number.to_string());
    }
    std::os::unix::fs::symlink("1", fixture.path("src/all/link")).unwrap();
    for threads in [1, 5] {
        let store = packed(fixture.store()).with_threads(NonZeroUsize::new(threads).unwrap());
        let draft = Draft::of_path(&fixture.path("src/all")).unwrap();
        let saved = store.save(&draft).await.unwrap();
        fixture.restore(Selection::Newest).await.unwrap();

        assert_eq!(
            snapshot(&fixture.path("out")),
            snapshot(&fixture.path("src"))
        );
        let manifest = fixture.read(&manifest_of(&saved));
        assert!(manifest.contains(r#""requires":["packed"]"#));
        for size in sizes {
            assert!(manifest.contains(blake3::hash(&bytes[..size]).to_hex().as_str()));
        }
        assert!(fixture.objects_of(&saved, ".index").len() > 1);
        assert!(
            fixture.added_by(&saved) < 7 * PACK,
            "equal bytes are stored once"
        );
        assert!(fixture.files("store/writers").is_empty());
        for folder in ["store", "out"] {
            fs::remove_dir_all(fixture.path(folder)).unwrap();
        }
    }
}

#[tokio::test]
async fn a_new_machine_sends_only_new_chunks_even_if_the_old_bytes_have_shifted() {
    let fixture = Fixture::new();
    let frozen = noise(0, 16 * PACK);
    fixture
        .pack(1, &[&noise(1, 1000), &frozen[..]].concat())
        .await;
    fixture.pack(2, &noise(2, PACK)).await;
    let third = fixture
        .pack(3, &[&noise(3, 1077), &frozen[..]].concat())
        .await;
    assert!(fixture.added_by(&third) < frozen.len() / 50);
    fixture.assert_restores(3).await;

    let same = fixture.pack(4, &noise(2, PACK)).await;
    assert_eq!(fixture.added_by(&same), 0);
    fixture.assert_restores(4).await;
}

#[tokio::test]
async fn at_the_default_sizes_packing_adds_under_a_thousandth_to_random_data() {
    let fixture = Fixture::new();
    let bytes = noise(1, 20 << 20);
    let store = fixture.store().with_layout(Layout::Packed).unwrap();
    let saved = store.save(&fixture.weights(1, &bytes)).await.unwrap();
    assert!(fixture.bytes_in("store") < bytes.len() + bytes.len() / 1000);
    assert_eq!(fixture.objects_of(&saved, ".pack").len(), 3);
    fixture.assert_restores(1).await;
}

#[tokio::test]
async fn a_restore_reads_each_pack_once_and_only_for_the_files_that_it_lacks() {
    let fixture = Fixture::new();
    fixture.write("src/step-1/config", noise(2, 300));
    let saved = fixture.pack(1, &noise(1, 10 * PACK)).await;
    let (store, backend) = observed(&fixture);
    let restore = async || {
        store
            .restore(&Selection::Newest, &fixture.work())
            .await
            .unwrap()
    };

    restore().await;
    assert_eq!(
        backend.reads.load(Relaxed),
        fixture.objects_of(&saved, ".pack").len()
    );
    backend.bytes_read.store(0, Relaxed);
    fs::remove_file(fixture.path("out/step-1/config")).unwrap();
    restore().await;
    assert_eq!(backend.bytes_read.load(Relaxed), 300 + 45);
    assert_eq!(
        snapshot(&fixture.path("out")),
        snapshot(&fixture.path("src"))
    );
}

#[tokio::test]
async fn one_store_and_even_one_checkpoint_may_hold_both_layouts() {
    let fixture = Fixture::new();
    fixture.pack(1, &noise(1, PACK)).await;
    let plain = fixture.save(2).await;
    assert!(
        fixture
            .read(&manifest_of(&plain))
            .contains(r#""requires":[]"#)
    );
    let listed = fixture.store().catalog().await.unwrap().checkpoints;
    let layouts: Vec<_> = listed.iter().map(|checkpoint| checkpoint.layout).collect();
    assert_eq!(layouts, [Layout::Packed, Layout::Plain]);
    fixture.assert_restores(1).await;
    fixture.store().prune(&keep(1)).await.unwrap();
    assert!(fixture.files("store/packs").is_empty());

    let writer = packed(fixture.store())
        .claim(fixture.path(""))
        .await
        .unwrap();
    let revision = Draft {
        root: fixture.path("src"),
        companions: vec![fixture.entry("final.pt", "the final model")],
        ..Draft::default()
    };
    let revised = writer.revise(plain.id, &revision, &[]).await.unwrap();
    assert_eq!(revised.layout, Layout::Packed);
    prune_and_collect(&writer, 1).await;
    fixture.assert_restores(2).await;
    assert_eq!(fixture.read("out/final.pt"), "the final model");
}

#[tokio::test]
async fn progress_counts_the_bytes_of_the_files_however_few_are_sent() {
    let fixture = Fixture::new();
    let last = Arc::new(Mutex::new((0, 0)));
    let seen = last.clone();
    let store = packed(fixture.store())
        .with_progress(move |now| *seen.lock().unwrap() = (now.done, now.total));
    let size = 9 * PACK as u64;
    for step in [1, 2] {
        store
            .save(&fixture.weights(step, &noise(1, 9 * PACK)))
            .await
            .unwrap();
        assert_eq!(*last.lock().unwrap(), (size, size));
    }
    store
        .restore(&Selection::Newest, &fixture.work())
        .await
        .unwrap();
    assert_eq!(*last.lock().unwrap(), (size, size));
}

#[tokio::test]
async fn a_file_that_changes_while_it_is_packed_leaves_no_checkpoint_and_holds_no_space() {
    let fixture = Fixture::new();
    let first = fixture.pack(1, &noise(1, PACK)).await;
    let (store, backend) = observed(&fixture);
    let (draft, gate) = (
        fixture.weights(2, &noise(2, 4 * PACK)),
        backend.gate.write().await,
    );
    let meanwhile = async {
        backend.at_gate.notified().await;
        fixture.weights(2, &noise(3, 5 * PACK));
        drop(gate);
    };
    let (saved, ()) = tokio::join!(store.save(&draft), meanwhile);
    assert_eq!(saved.unwrap_err().kind(), ErrorKind::SourceChanged);
    assert_eq!(fixture.steps().await, [1]);

    fixture.save(3).await;
    fixture.store().prune(&keep(1)).await.unwrap();
    assert_eq!(fixture.objects_of(&first, ""), [""; 0]);
}

#[tokio::test]
async fn transfers_of_every_kind_share_one_buffer_and_one_thread_without_waiting_for_each_other() {
    let fixture = Fixture::new();
    let context =
        TransferContext::with_memory(Duration::from_secs(30), Some(TransferContext::LEAST_MEMORY));
    let plain = fixture.store_on(Arc::new(FsStorage::new(fixture.path("store"))), context);
    let plain = plain.with_threads(NonZeroUsize::MIN);
    let packed = plain.clone().with_layout(Layout::Packed).unwrap();
    let first = fixture.weights(1, &noise(1, 20 << 20));
    let first = packed.save(&first).await.unwrap();
    for number in 0..12 {
        fixture.write(&format!("src/step-3/{number}"), noise(number, 2 << 20));
    }
    let drafts = [
        fixture.weights(2, &noise(2, 40 << 20)),
        fixture.weights(3, &[]),
    ];
    let checks = async {
        for _ in 0..3 {
            packed.verify(&first).await?;
        }
        Ok(())
    };
    let all = async { tokio::try_join!(packed.save(&drafts[0]), plain.save(&drafts[1]), checks) };
    let ended = tokio::time::timeout(Duration::from_secs(120), all).await;
    ended.expect("no deadlock").unwrap();
    fixture.assert_restores(2).await;
}
