use std::fs;
use std::sync::atomic::Ordering::Relaxed;

use ckptsync_core::ErrorKind;
use ckptsync_pack::Index;
use ckptsync_store::{Checkpoint, Selection};

use super::observed::observed;
use super::{PACK, noise};
use crate::fixture::{Fixture, keep};

type Corruption = fn(Vec<u8>) -> Option<Vec<u8>>;

const FLIP: Corruption = |mut bytes| {
    *bytes.last_mut()? ^= 1;
    Some(bytes)
};
const CUT: Corruption = |bytes| Some(bytes[..bytes.len() / 2].to_vec());
const LOSE: Corruption = |_| None;

fn corrupt(fixture: &Fixture, path: &str, how: Corruption) {
    match how(fs::read(fixture.path(path)).unwrap()) {
        Some(bytes) => fixture.write(path, bytes),
        None => fs::remove_file(fixture.path(path)).unwrap(),
    }
}

async fn fault_of(fixture: &Fixture, checkpoint: &Checkpoint) -> String {
    let error = fixture.store().verify(checkpoint).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Damaged, "{error}");
    error.to_string()
}

#[tokio::test]
async fn a_damaged_pack_is_named_for_each_checkpoint_that_needs_it_and_for_no_other() {
    for (how, fault) in [
        (FLIP, "holds a chunk that does not match its hash"),
        (CUT, "is cut short"),
        (LOSE, "is missing"),
    ] {
        let fixture = Fixture::new();
        let unaffected = fixture.pack(1, &noise(1, PACK)).await;
        let owner = fixture.pack(2, &noise(2, 3 * PACK)).await;
        let sharer = fixture.pack(3, &noise(2, 4 * PACK)).await;
        let pack = &fixture.objects_of(&owner, "/1.pack")[0];
        corrupt(&fixture, pack, how);

        for checkpoint in [&owner, &sharer] {
            let message = fault_of(&fixture, checkpoint).await;
            assert!(message.ends_with(&format!("{pack} {fault}")), "{message}");
        }
        fixture.store().verify(&unaffected).await.unwrap();
        fixture.restore(Selection::Newest).await.unwrap();
        assert_eq!(fixture.files("out"), ["step-1/weights"]);
    }
}

#[tokio::test]
async fn a_damaged_pack_is_not_reused_after_the_checkpoint_that_revealed_it_is_pruned() {
    let fixture = Fixture::new();
    let weights = noise(1, 6 * PACK);
    let first = fixture.pack(1, &weights).await;
    fixture.pack(2, &weights).await;
    for ending in ["/1.pack", "/4.pack"] {
        corrupt(&fixture, &fixture.objects_of(&first, ending)[0], FLIP);
    }
    assert!(
        fault_of(&fixture, &first)
            .await
            .ends_with("and one more pack is damaged")
    );
    fixture.store().prune(&keep(1)).await.unwrap();
    assert_eq!(fixture.steps().await, [2]);

    let third = fixture.pack(3, &weights).await;
    assert!((PACK..3 * PACK).contains(&fixture.added_by(&third)));
    fixture.assert_restores(3).await;
    fixture.store().prune(&keep(1)).await.unwrap();
    assert_eq!(fixture.objects_of(&first, ".damaged"), [""; 0]);
}

#[tokio::test]
async fn a_missing_or_truncated_pack_or_index_is_not_reused_even_without_a_verify() {
    for (ending, how) in [
        ("/1.pack", LOSE),
        ("/1.pack", CUT),
        (".index", LOSE),
        (".index", FLIP),
    ] {
        let fixture = Fixture::new();
        let first = fixture.pack(1, &noise(1, 3 * PACK)).await;
        corrupt(&fixture, &fixture.objects_of(&first, ending)[0], how);
        fixture.pack(2, &noise(1, 3 * PACK)).await;
        fixture.assert_restores(2).await;
    }
}

#[tokio::test]
async fn no_pack_is_freed_while_a_kept_index_is_lost_or_damaged() {
    for (how, fault) in [(LOSE, "is missing"), (FLIP, "does not match its checksum")] {
        let fixture = Fixture::new();
        fixture.pack(1, &noise(1, 2 * PACK)).await;
        let second = fixture.pack(2, &noise(1, 2 * PACK)).await;
        let index = &fixture.objects_of(&second, ".index")[0];
        let good = fs::read(fixture.path(index)).unwrap();
        corrupt(&fixture, index, how);
        fixture.store().prune(&keep(1)).await.unwrap();
        assert!(
            fault_of(&fixture, &second)
                .await
                .ends_with(&format!("{index} {fault}"))
        );

        fixture.write(index, good);
        fixture.assert_restores(2).await;
    }
}

#[tokio::test]
async fn a_pack_found_damaged_during_thinning_is_kept_but_not_reused() {
    let fixture = Fixture::new();
    let weights = noise(1, PACK / 2);
    let first = fixture
        .pack(1, &[&noise(2, PACK / 3), &weights[..]].concat())
        .await;
    fixture.pack(2, &weights).await;
    corrupt(&fixture, &fixture.objects_of(&first, ".pack")[0], FLIP);
    fixture.store().prune(&keep(1)).await.unwrap();
    assert_eq!(fixture.objects_of(&first, "/0.pack").len(), 1);
    fixture.pack(3, &weights).await;
    fixture.assert_restores(3).await;
}

#[tokio::test]
async fn a_pack_that_is_corrupted_in_transit_is_read_again() {
    let fixture = Fixture::new();
    let saved = fixture.pack(1, &noise(1, PACK / 2)).await;
    let (store, backend) = observed(&fixture);
    backend.flips_next_read.store(true, Relaxed);
    store.verify(&saved).await.unwrap();
    assert_eq!(backend.reads.load(Relaxed), 2);
}

#[tokio::test]
async fn a_manifest_that_is_truncated_in_transit_is_not_reported_as_damaged() {
    let fixture = Fixture::new();
    let saved = fixture.pack(1, &noise(1, PACK / 2)).await;
    let (store, backend) = observed(&fixture);
    backend.cuts_next_manifest.store(true, Relaxed);
    store.verify(&saved).await.unwrap();
    assert!(!backend.cuts_next_manifest.load(Relaxed));
}

#[tokio::test]
async fn a_crafted_index_is_reported_as_damaged_and_nothing_is_written() {
    type Edit = fn(&mut Index);
    let edits: [(Edit, &str); 5] = [
        (
            |index| index.packs[0] = "../../../../etc/passwd".into(),
            "invalid pack name",
        ),
        (
            |index| index.recipes[0].chunks[0].length = u32::MAX,
            "impossible size",
        ),
        (
            |index| index.recipes[0].chunks[0].place.length = u32::MAX,
            "impossible size",
        ),
        (
            |index| index.recipes[0].chunks[0].place.offset += 1,
            "0.pack ",
        ),
        (
            |index| index.recipes[0].chunks.truncate(1),
            "does not list step-1/weights",
        ),
    ];
    for (edit, fault) in edits {
        let fixture = Fixture::new();
        let saved = fixture.pack(1, &noise(1, PACK / 2)).await;
        let path = &fixture.objects_of(&saved, ".index")[0];
        let mut index = Index::decode(&fs::read(fixture.path(path)).unwrap()).unwrap();
        edit(&mut index);
        fixture.write(path, index.encode());
        let error = fixture.restore(Selection::Newest).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Damaged);
        assert!(error.to_string().contains(fault), "{error}");
        assert!(fixture.files("out").is_empty());
    }
}

#[tokio::test]
async fn no_pack_is_freed_while_the_record_of_an_upload_cannot_be_read() {
    let fixture = Fixture::new();
    let frozen = noise(0, 3 * PACK);
    fixture.pack(1, &frozen).await;
    let (store, backend) = observed(&fixture);
    let writer = store.claim(fixture.path("")).await.unwrap();
    let draft = fixture.weights(3, &[frozen, noise(3, 2 * PACK)].concat());
    let (mut slot, gate) = (writer.reserve(), backend.gate.write().await);
    let meanwhile = async {
        backend.at_gate.notified().await;
        let mut records = fixture.files("store/writers").into_iter();
        let record = records.find(|path| path.starts_with("upload-")).unwrap();
        corrupt(&fixture, &format!("store/writers/{record}"), FLIP);
        fixture.pack(2, &noise(2, PACK)).await;
        fixture.store().prune(&keep(1)).await.unwrap();
        drop(gate);
    };
    let (committed, ()) = tokio::join!(writer.commit(&mut slot, &draft), meanwhile);
    committed.unwrap();
    fixture.assert_restores(3).await;
}

#[tokio::test]
async fn a_truncated_thinned_copy_does_not_replace_the_original_pack() {
    let fixture = Fixture::new();
    let first = fixture.pack(1, &noise(1, PACK / 2)).await;
    fixture.pack(2, &noise(1, PACK / 2)).await;
    let pack = &fixture.objects_of(&first, ".pack")[0];
    fixture.write(&pack.replace(".pack", ".2000.pack"), noise(2, 1000));
    fixture.store().prune(&keep(1)).await.unwrap();
    fixture.assert_restores(2).await;
}
