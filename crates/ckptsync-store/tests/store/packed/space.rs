use std::sync::atomic::Ordering::Relaxed;

use ckptsync_core::ErrorKind;
use ckptsync_store::Selection;

use super::observed::observed;
use super::{PACK, noise, packed};
use crate::fixture::{Fixture, keep, key, prune_and_collect};

/// Rewrites a few stretches, each a small part of a pack: the worst case for giving space back.
fn train(weights: &mut [u8], step: u64) {
    let mut rng = fastrand::Rng::with_seed(step);
    for _ in 0..6 {
        let start = rng.usize(..weights.len() - 6000);
        rng.fill(&mut weights[start..start + 6000]);
    }
}

#[tokio::test]
async fn after_fifty_saves_that_keep_two_the_store_is_little_larger_than_a_new_one() {
    let (fixture, fresh) = (Fixture::new(), Fixture::new());
    let writer = packed(fixture.store())
        .claim(fixture.path(""))
        .await
        .unwrap();
    let mut weights = noise(0, 10 * PACK);
    for step in 1..=50 {
        train(&mut weights, step);
        let draft = fixture.weights(step, &weights);
        writer.commit(&mut writer.reserve(), &draft).await.unwrap();
        prune_and_collect(&writer, 2).await;
        if step >= 49 {
            fresh.pack(step, &weights).await;
        }
    }
    let ratio = fixture.bytes_in("store") as f64 / fresh.bytes_in("store") as f64;
    assert!(ratio < 1.2, "{ratio}");
    fixture.assert_restores(49).await;
    fixture.assert_restores(50).await;
}

/// Two checkpoints, of which the second uses about half of each of the first's packs.
async fn half_shared(fixture: &Fixture) -> Vec<u8> {
    let mut weights = noise(0, 4 * PACK);
    fixture.pack(1, &weights).await;
    for (number, stretch) in weights.chunks_mut(PACK / 2).enumerate() {
        stretch[..PACK / 4].copy_from_slice(&noise(number as u64 + 1, PACK / 4));
    }
    fixture.pack(2, &weights).await;
    weights
}

#[tokio::test]
async fn a_prune_alone_gives_space_back_and_later_saves_build_on_what_is_left() {
    let fixture = Fixture::new();
    let weights = half_shared(&fixture).await;
    fixture.write("store/packs/notes.txt", "mine");
    let (store, backend) = observed(&fixture);
    backend.flips_next_read.store(true, Relaxed);
    store.prune(&keep(1)).await.unwrap();

    assert!(fixture.bytes_in("store/packs") < weights.len() * 5 / 4);
    assert_eq!(fixture.read("store/packs/notes.txt"), "mine");
    assert!(fixture.files("store/writers").is_empty());
    fixture.assert_restores(2).await;
    assert_eq!(fixture.added_by(&fixture.pack(3, &weights).await), 0);
    fixture.assert_restores(3).await;
}

#[tokio::test]
async fn a_restore_succeeds_when_its_packs_are_thinned_meanwhile() {
    let fixture = Fixture::new();
    let weights = half_shared(&fixture).await;
    let (store, backend) = observed(&fixture);
    let (work, gate) = (fixture.work(), backend.gate.write().await);
    let meanwhile = async {
        backend.at_gate.notified().await;
        fixture.store().prune(&keep(1)).await.unwrap();
        drop(gate);
    };
    let (restored, ()) = tokio::join!(store.restore(&Selection::Newest, &work), meanwhile);
    let path = restored.unwrap().unwrap().path.join("weights");
    assert!(std::fs::read(path).unwrap() == weights);
}

#[tokio::test]
async fn a_checkpoint_that_is_pruned_while_it_is_checked_leaves_no_mark_of_damage() {
    let fixture = Fixture::new();
    half_shared(&fixture).await;
    let (store, backend) = observed(&fixture);
    let first = store.catalog().await.unwrap().checkpoints.remove(0);
    let gate = backend.gate.write().await;
    let meanwhile = async {
        backend.at_gate.notified().await;
        fixture.store().prune(&keep(1)).await.unwrap();
        drop(gate);
    };
    let (checked, ()) = tokio::join!(store.verify(&first), meanwhile);
    assert_eq!(checked.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(fixture.objects_of(&first, ".damaged"), [""; 0]);
}

#[tokio::test]
async fn a_save_and_a_prune_beside_a_writer_neither_replace_it_nor_take_what_it_builds_on() {
    let fixture = Fixture::new();
    let frozen = noise(0, 3 * PACK);
    let base = fixture.pack(1, &frozen).await;
    let (store, backend) = observed(&fixture);
    let writer = store.claim(fixture.path("")).await.unwrap();
    let draft = fixture.weights(3, &[frozen, noise(3, 2 * PACK)].concat());
    let (mut slot, gate) = (writer.reserve(), backend.gate.write().await);
    let meanwhile = async {
        backend.at_gate.notified().await;
        fixture.pack(2, &noise(2, PACK)).await;
        fixture.store().prune(&keep(1)).await.unwrap();
        assert_eq!(fixture.steps().await, [2]);
        drop(gate);
    };
    let (committed, ()) = tokio::join!(writer.commit(&mut slot, &draft), meanwhile);
    assert!(fixture.added_by(&committed.unwrap()) < 5 * PACK / 2);
    fixture.assert_restores(3).await;

    prune_and_collect(&writer, 1).await;
    assert_eq!(fixture.objects_of(&base, ".index"), [""; 0]);
}

#[tokio::test]
async fn a_guard_that_is_set_during_a_prune_stops_its_sweep() {
    let fixture = Fixture::new();
    let (store, storage) = observed(&fixture);
    for step in 1..=2 {
        let draft = fixture.weights(step, &noise(step, PACK));
        store.save(&draft).await.unwrap();
    }
    let packs = fixture.files("store/packs");
    *storage.appears_at_next_delete.lock().unwrap() =
        Some(key("writers/guard-0000002a/record.json"));
    let error = store.prune(&keep(1)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooNew);
    assert_eq!(fixture.files("store/packs"), packs);
}
