//! Deletes that fail or hang hold up neither a commit nor the deletion of anything else.

use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::ErrorKind;
use ckptsync_store::{Checkpoint, Draft, Store};
use ckptsync_sync::TransferContext;
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, sleep};

use crate::fixture::{Fixture, keep, outgoing, prune_and_collect};
use crate::memory_backend::{Fault, Kind, MemoryBackend, PART, Request};

async fn save_steps(fixture: &Fixture, store: &Store, last: u64) -> Vec<Checkpoint> {
    let mut saved = Vec::new();
    for step in 1..=last {
        saved.push(store.save(&fixture.draft(step)).await.unwrap());
    }
    saved
}

fn hours_later(store: Store, hours: i64) -> Store {
    let clock = move || Timestamp::now() + SignedDuration::from_hours(hours);
    store.repeatable(hours as u64, clock)
}

/// The keys of everything that is not `checkpoint`'s, and is not a record of an epoch.
fn leftovers(backend: &MemoryBackend, checkpoint: &Checkpoint) -> Vec<String> {
    let stays = [&checkpoint.id.to_string(), "/claim-", "/found-"];
    let mut keys = backend.keys("");
    keys.retain(|key| !stays.iter().any(|text| key.contains(text)));
    keys
}

#[tokio::test(start_paused = true)]
async fn commits_revisions_and_mirroring_never_delete_even_when_they_fail() {
    for kind in Kind::ALL {
        let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
        let writer = fixture.claim(backend.store(kind)).await;
        fixture.write("src/step-1/large", [1; 3 * PART]);
        let id = fixture.commit(&writer, 1).await.id;
        let files = vec![fixture.entry("log", &"x".repeat(3 * PART))];
        let revision = Draft {
            root: fixture.path("src"),
            companions: files.clone(),
            ..Draft::default()
        };
        let revised = writer.revise(id, &revision, &[]).await.unwrap();
        writer
            .send_files(&outgoing(&revision.root, &files))
            .await
            .unwrap();
        backend.set_rule(|request, key| {
            let is_data = key.starts_with("data/") || key.starts_with("packs/");
            (request == Request::Write && is_data).then_some(Fault::IsRefused)
        });
        fixture.write("src/step-2/large", [2; 3 * PART]);
        let (mut slot, draft) = (writer.reserve(), fixture.draft(2));
        writer.commit(&mut slot, &draft).await.unwrap_err();
        assert_eq!(backend.take_cost().deletes, 0, "{kind:?}");

        backend.repair();
        writer.collect().await.unwrap();
        assert_eq!(leftovers(&backend, &revised), ["files/log"], "{kind:?}");
        assert_eq!(backend.keys("writers/").len(), 2, "{kind:?}");
        assert!(backend.uploads.lock().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn commits_go_on_while_a_prune_and_a_collection_hang() {
    for kind in Kind::ALL {
        let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
        let context = TransferContext::default();
        let writer = fixture.claim(backend.store_in(kind, context.clone())).await;
        context.retry_forever();
        backend.break_requests(Request::Delete, "", Fault::Hangs);
        fixture.commit(&writer, 1).await;
        fixture.commit(&writer, 2).await;
        let commit_meanwhile = async {
            sleep(Duration::from_secs(45)).await;
            let start = Instant::now();
            let newest = fixture.commit(&writer, 3).await;
            assert!(start.elapsed().is_zero() && context.outage().is_none());
            newest
        };
        let policy = keep(1);
        let (pruned, collected, newest) = tokio::join!(
            writer.prune(&policy, |_| false),
            writer.collect(),
            commit_meanwhile
        );
        let pruned = pruned.unwrap();
        assert_eq!((pruned.removed.len(), pruned.removed[0].step), (1, Some(1)));
        assert!(pruned.failure.is_some() && collected.is_err());
        assert_eq!(backend.steps().await, [2, 3]);

        backend.repair();
        prune_and_collect(&writer, 1).await;
        let mut left = leftovers(&backend, &newest);
        // The newest shares a chunk with the first.
        left.retain(|key| !key.ends_with(".pack"));
        assert_eq!(left, [""; 0], "{kind:?}");
    }
}

#[tokio::test]
async fn a_prune_only_unlists_and_neither_removes_nor_counts_what_is_pending() {
    let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
    let writer = fixture.claim(backend.store(Kind::Plain)).await;
    for step in 1..=4 {
        fixture.commit(&writer, step).await;
    }
    let is_pending = |checkpoint: &Checkpoint| matches!(checkpoint.step, Some(1 | 4));
    let pruned = writer.prune(&keep(1), is_pending).await.unwrap();
    assert_eq!((pruned.removed.len(), pruned.removed[0].step), (1, Some(2)));
    assert_eq!(backend.steps().await, [1, 3, 4]);
    assert_eq!(backend.keys("data/").len(), 8);
    writer.collect().await.unwrap();
    assert_eq!(backend.keys("data/").len(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_that_cannot_be_unlisted_is_not_reported_as_removed() {
    for (request, object) in [(Request::Write, "removal-"), (Request::Read, "commits/")] {
        let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
        let writer = fixture.claim(backend.store(Kind::Plain)).await;
        let stuck = fixture.commit(&writer, 1).await.id;
        fixture.commit(&writer, 2).await;
        fixture.commit(&writer, 3).await;
        backend.break_requests(request, format!("{object}{stuck}"), Fault::Fails);
        let pruned = writer.prune(&keep(1), |_| false).await.unwrap();
        assert_eq!((pruned.removed.len(), pruned.removed[0].step), (1, Some(2)));
        assert!(pruned.failure.is_some());
        writer.collect().await.unwrap();
        backend.repair();
        assert_eq!(backend.steps().await, [1, 3]);
        assert_eq!(backend.keys("data/").len(), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_that_cannot_be_deleted_does_not_block_others_and_is_retried_later() {
    let cases = [
        (Kind::Plain, "commits/ID", 4),
        (Kind::Plain, "data/ID/step-1/state", 2),
        (Kind::Plain, "removal-ID", 1),
        (Kind::Packed, "removal-ID", 1),
        (Kind::Packed, "packs/ID", 2),
        (Kind::Folders, "commits/ID", 4),
        (Kind::Folders, "data/ID", 3),
    ];
    for (kind, object, objects_left) in cases {
        let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
        let saved = save_steps(&fixture, &backend.store(kind), 4).await;
        let stuck = saved[0].id.to_string();
        backend.break_requests(Request::Delete, object.replace("ID", &stuck), Fault::Fails);
        for _ in 0..2 {
            backend.store(kind).prune(&keep(1)).await.unwrap_err();
            let mut left = leftovers(&backend, &saved[3]);
            // The newest shares a chunk with the first.
            left.retain(|key| !key.ends_with(".pack") || object.starts_with("packs"));
            assert!(left.iter().all(|key| key.contains(&stuck)), "{left:?}");
            assert_eq!(left.len(), objects_left, "{kind:?}, {object}: {left:?}");
        }
        backend.repair();
        backend.store(kind).prune(&keep(1)).await.unwrap();
        let mut left = leftovers(&backend, &saved[3]);
        left.retain(|key| !key.ends_with(".pack"));
        assert_eq!(left, [""; 0], "{kind:?}, {object}");
    }
}

#[tokio::test(start_paused = true)]
async fn many_objects_that_cannot_be_deleted_neither_starve_the_others_nor_are_all_retried() {
    let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
    let writer = fixture.claim(backend.store(Kind::Plain)).await;
    for step in 1..=101 {
        fixture.commit(&writer, step).await;
    }
    backend.set_rule(|request, key| {
        let is_locked = key.ends_with("/state") && !key.contains("step-100/");
        (request == Request::Delete && is_locked).then_some(Fault::IsRefused)
    });
    writer.prune(&keep(1), |_| false).await.unwrap();
    writer.collect().await.unwrap_err();
    assert_eq!(backend.keys("/weights").len(), 1);
    assert_eq!(backend.keys("step-100/"), [""; 0]);

    backend.take_cost();
    writer.collect().await.unwrap_err();
    assert!(backend.take_cost().deletes < 30);

    backend.break_requests(Request::Delete, "step-1/state", Fault::IsRefused);
    writer.collect().await.unwrap_err();
    assert_eq!(backend.keys("/state").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn collection_gives_up_quickly_and_adds_no_objects_when_every_delete_fails() {
    for kind in Kind::ALL {
        let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
        let writer = fixture.claim(backend.store(kind)).await;
        backend.break_requests(Request::Delete, "", Fault::IsRefused);
        for step in 1..=99 {
            fixture.commit(&writer, step).await;
        }
        let newest = fixture.commit(&writer, 100).await;
        backend.take_cost();
        writer.collect().await.unwrap_err();
        assert!(backend.take_cost().deletes < 80, "{kind:?}");
        let before = backend.all_keys();
        for _ in 0..3 {
            writer.collect().await.unwrap_err();
        }
        assert_eq!(backend.all_keys(), before, "{kind:?}");
        assert!(
            before.len() - backend.keys("").len() <= 3,
            "too many sentinels"
        );

        backend.repair();
        prune_and_collect(&writer, 1).await;
        assert_eq!(backend.keys("writers/").len(), 2, "{kind:?}");
        assert_eq!(backend.keys("commits/").len(), 1, "{kind:?}");
        backend.store(kind).verify(&newest).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_writer_adds_no_more_removal_records_for_as_long_as_every_delete_fails() {
    for kind in Kind::ALL {
        let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
        let writer = fixture.claim(backend.store(kind)).await;
        backend.break_requests(Request::Delete, "", Fault::IsRefused);
        for step in 1..=6 {
            fixture.commit(&writer, step).await;
            let pruned = writer.prune(&keep(1), |_| false).await.unwrap();
            assert_eq!(pruned.failure.is_some(), step > 1, "{kind:?}");
        }
        assert_eq!(backend.keys("writers/removal-").len(), 1, "{kind:?}");
        assert_eq!(backend.steps().await, [2, 3, 4, 5, 6]);

        // One manifest that cannot be deleted does not stop pruning.
        backend.break_requests(
            Request::Delete,
            &backend.keys("commits/")[0][..27],
            Fault::IsRefused,
        );
        writer.prune(&keep(1), |_| false).await.unwrap();
        assert_eq!(backend.steps().await, [6]);
        backend.repair();
        writer.collect().await.unwrap();
        assert_eq!(backend.keys("writers/").len(), 2, "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_foreground_prune_waits_out_a_short_outage() {
    let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
    let store = backend.store(Kind::Plain);
    let saved = save_steps(&fixture, &store, 2).await;
    let end = Instant::now() + Duration::from_secs(20);
    backend.set_rule(move |request, _| {
        (request == Request::Delete && Instant::now() < end).then_some(Fault::Fails)
    });
    store.prune(&keep(1)).await.unwrap();
    assert_eq!(leftovers(&backend, &saved[1]), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_save_does_not_wait_long_for_deletes_that_hang() {
    let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
    backend.break_requests(Request::Delete, "", Fault::Hangs);
    let start = Instant::now();
    save_steps(&fixture, &backend.store(Kind::Plain), 1).await;
    assert_eq!(start.elapsed().as_secs(), 10);
}

/// Two packed checkpoints with no chunk in common. It returns the folder of the first one's packs.
async fn unrelated_pair(fixture: &Fixture, backend: &Arc<MemoryBackend>) -> String {
    let mut folders = Vec::new();
    for step in 1..=2 {
        fixture.write("src/model", format!("weights of {step}"));
        let draft = Draft::of_path(&fixture.path("src/model")).unwrap();
        let saved = backend.store(Kind::Packed).save(&draft).await.unwrap();
        folders.push(format!("packs/{}", saved.id));
    }
    folders.remove(0)
}

#[tokio::test(start_paused = true)]
async fn an_upload_record_that_cannot_be_deleted_does_not_keep_packs_alive() {
    let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
    backend.break_requests(Request::Delete, "writers/save-", Fault::IsRefused);
    let packs = unrelated_pair(&fixture, &backend).await;
    let error = backend
        .store(Kind::Packed)
        .prune(&keep(1))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Denied);
    assert_eq!(backend.keys(packs), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_sweep_record_that_cannot_be_deleted_keeps_packs_for_a_day_at_most() {
    let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
    let packs = unrelated_pair(&fixture, &backend).await;
    let record = format!(r#"{{"format":1,"time":"{}"}}"#, Timestamp::now());
    backend.set(
        "writers/sweep-0000002a/record.json",
        crate::fixture::sealed(&record),
    );
    backend.break_requests(Request::Delete, "sweep-0000002a", Fault::IsRefused);
    for (hours, objects_left) in [(23, 2), (25, 0)] {
        let store = hours_later(backend.store(Kind::Packed), hours);
        store.prune(&keep(1)).await.unwrap_err();
        assert_eq!(
            backend.keys(&packs).len(),
            objects_left,
            "after {hours} hours"
        );
    }
}

#[tokio::test]
async fn a_damaged_save_record_keeps_packs_for_a_day_after_it_is_first_seen() {
    let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
    let packs = unrelated_pair(&fixture, &backend).await;
    backend.set("writers/save-000000-0000000009-0000002a/record.json", "{");
    for (hours, objects_left) in [(0, 2), (23, 2), (25, 0)] {
        let store = hours_later(backend.store(Kind::Packed), hours);
        store.prune(&keep(1)).await.unwrap();
        assert_eq!(
            backend.keys(&packs).len(),
            objects_left,
            "after {hours} hours"
        );
    }
    assert_eq!(backend.keys("writers/"), [""; 0]);
}

#[tokio::test]
async fn a_record_that_is_damaged_in_transit_is_read_again_and_its_files_are_deleted() {
    let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
    let writer = fixture.claim(backend.store(Kind::Plain)).await;
    fixture.commit(&writer, 1).await;
    let newest = fixture.commit(&writer, 2).await;
    writer.collect().await.unwrap();
    *backend.truncate_once.lock() = Some("removal-");
    prune_and_collect(&writer, 1).await;
    assert!(backend.truncate_once.lock().is_none());
    assert_eq!(leftovers(&backend, &newest), [""; 0]);
}
