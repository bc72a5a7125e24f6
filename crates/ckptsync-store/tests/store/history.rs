//! A writer lists a long history only rarely, and is still safe beside other programs.

use std::num::NonZeroU64;

use ckptsync_core::ErrorKind;
use ckptsync_store::retention::Policy;
use ckptsync_store::{Draft, Writer};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use crate::fixture::{Fixture, keep, prune_and_collect};
use crate::memory_backend::{Cost, Fault, Kind, MemoryBackend, Request};

/// Enough to include two of the rare listings.
const COMMITS_MEASURED: usize = 26;

/// Commits a checkpoint of one small file, which keeps a long history quick to make.
async fn commit(fixture: &Fixture, writer: &Writer, step: u64) {
    fixture.write("model", step.to_string());
    let draft = Draft {
        step: Some(step),
        ..Draft::of_path(&fixture.path("model")).unwrap()
    };
    writer.commit(&mut writer.reserve(), &draft).await.unwrap();
}

/// The average cost of a commit with its prune and collection once the store holds `history`
/// checkpoints, with `--keep all` and with `--keep 2 --keep-every 2`.
async fn costs_of_a_commit(kind: Kind, history: u64) -> Vec<Cost> {
    let (fixture, original) = (Fixture::new(), MemoryBackend::new());
    // A store has the same objects whichever kind of backend wrote it, and this one is quicker.
    let quick = if kind == Kind::Folders {
        Kind::Plain
    } else {
        kind
    };
    let earlier = fixture.claim(original.store(quick)).await;
    for step in 1..=history {
        commit(&fixture, &earlier, 2 * step).await;
        if step % 10 == 0 {
            earlier.collect().await.unwrap();
        }
    }
    let with_milestones = Policy {
        keep_every: NonZeroU64::new(2),
        ..keep(2)
    };
    let mut costs = Vec::new();
    for policy in [Policy::default(), with_milestones] {
        let backend = original.copy();
        let writer = fixture.claim(backend.store(kind)).await;
        writer.collect().await.unwrap();
        backend.take_cost();
        for step in (2 * history + 1..).take(COMMITS_MEASURED) {
            commit(&fixture, &writer, step).await;
            writer.prune(&policy, |_| false).await.unwrap();
            writer.collect().await.unwrap();
        }
        let total = backend.take_cost();
        costs.push(Cost {
            requests: total.requests / COMMITS_MEASURED,
            deletes: total.deletes / COMMITS_MEASURED,
            objects: total.objects / COMMITS_MEASURED,
        });
    }
    costs
}

async fn assert_constant_cost(kind: Kind) {
    let (short, long) = (
        costs_of_a_commit(kind, 20).await,
        costs_of_a_commit(kind, 200).await,
    );
    for (short, long) in short.into_iter().zip(long) {
        println!("{kind:?}: {short:?}, then {long:?}");
        assert!(long.requests <= short.requests + 2);
        assert!(long.objects <= short.objects * 3 / 2);
    }
}

#[tokio::test]
async fn the_cost_of_a_plain_commit_does_not_grow_with_history() {
    assert_constant_cost(Kind::Plain).await;
}

#[tokio::test]
async fn the_cost_of_a_packed_commit_does_not_grow_with_history() {
    assert_constant_cost(Kind::Packed).await;
}

#[tokio::test]
async fn the_cost_of_a_commit_on_a_folder_backend_does_not_grow_with_history() {
    assert_constant_cost(Kind::Folders).await;
}

#[tokio::test]
async fn a_writer_does_not_count_a_checkpoint_that_another_prune_has_removed() {
    let best = Policy {
        best: "score".parse().ok(),
        ..keep(1)
    };
    for kind in Kind::ALL {
        let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
        let writer = fixture
            .claim(backend.store(kind).with_listing_budget(0))
            .await;
        for (step, score) in [(1, 9.0), (2, 5.0), (3, 1.0)] {
            let mut draft = fixture.draft(step);
            draft.metrics.insert("score".to_owned(), score);
            writer.commit(&mut writer.reserve(), &draft).await.unwrap();
        }
        backend.store(kind).prune(&keep(2)).await.unwrap();
        writer.prune(&best, |_| false).await.unwrap();
        assert_eq!(backend.steps().await, [2, 3], "{kind:?}");
    }
}

#[tokio::test]
async fn a_revision_fails_if_another_prune_has_removed_its_checkpoint() {
    for kind in Kind::ALL {
        let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
        let id = backend
            .store(kind)
            .save(&fixture.draft(1))
            .await
            .unwrap()
            .id;
        let writer = fixture
            .claim(backend.store(kind).with_listing_budget(0))
            .await;
        fixture.commit(&writer, 2).await;
        backend.store(kind).prune(&keep(1)).await.unwrap();
        let revision = Draft {
            root: fixture.path("src"),
            companions: vec![fixture.entry("final.pt", "final")],
            ..Draft::default()
        };
        let error = writer.revise(id, &revision, &[]).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound, "{kind:?}");
        writer.collect().await.unwrap();
        assert_eq!(backend.keys(format!("commits/{id}")), [""; 0], "{kind:?}");
    }
}

#[tokio::test]
async fn a_save_that_the_writer_has_not_seen_is_left_whole_and_sorts_before_its_next_commit() {
    static HOURS: Mutex<i64> = Mutex::new(0);
    let clock = || Timestamp::now() + SignedDuration::from_hours(*HOURS.lock());
    let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
    let store = backend.store(Kind::Plain).with_listing_budget(0);
    let writer = fixture.claim(store.repeatable(0, clock)).await;
    fixture.commit(&writer, 1).await;
    backend.break_requests(Request::Delete, "writers/save-", Fault::IsRefused);
    let outside = backend.store(Kind::Plain);
    let saved = outside.save(&fixture.draft(2)).await.unwrap();
    backend.repair();

    // Its record now looks like that of a save that has died.
    *HOURS.lock() = 48;
    writer.collect().await.unwrap();
    outside.verify(&saved).await.unwrap();
    fixture.commit(&writer, 3).await;
    assert_eq!(backend.steps().await, [1, 2, 3]);
}

#[tokio::test]
async fn the_writer_keeps_the_damage_record_of_a_save_that_it_has_not_seen() {
    let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
    let outside = backend.store(Kind::Plain);
    outside.save(&fixture.draft(1)).await.unwrap();
    let writer = fixture
        .claim(backend.store(Kind::Plain).with_listing_budget(0))
        .await;
    let saved = outside.save(&fixture.draft(2)).await.unwrap();
    backend.set(&backend.keys("step-2/weights")[0], "damaged");
    outside.verify(&saved).await.unwrap_err();

    prune_and_collect(&writer, 1).await;
    assert_eq!(backend.keys("damaged-").len(), 1);
    assert_eq!(backend.steps().await, [1, 2]);
}
