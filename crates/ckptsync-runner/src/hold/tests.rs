//! The queues of node 0 and of the other nodes, fed by a real watcher.

use std::num::NonZeroUsize;

use ckptsync_core::Key;
use ckptsync_store::nodes::CheckpointLabel;
use ckptsync_store::retention::Policy;
use ckptsync_store::{Checkpoint, Draft, Writer};
use ckptsync_watch::{Event, Stored, TrainerState};
use tokio::time::Instant;

use super::behind::Behind;
use super::item::{Target, Upload};
use super::node_files::HeldParts;
use super::queue::Queue;
use crate::restore::StartState;
use crate::testing::{FaultyStorage, Log, WatchedDir, step_of};

/// A queue that keeps the newest checkpoint and every second step.
struct Leader {
    queue: Queue,
    writer: Writer,
    dir: WatchedDir,
}

impl Leader {
    async fn new() -> Self {
        let dir = WatchedDir::new();
        let (_, store, _) = FaultyStorage::open(&dir.root.path().join("store"));
        let policy = Policy {
            keep: NonZeroUsize::new(1),
            keep_every: 2.try_into().ok(),
            best: None,
        };
        Self {
            queue: Queue::new(policy, &[]),
            writer: store.claim(dir.root.path().to_owned()).await.unwrap(),
            dir,
        }
    }

    fn change(&mut self, change: fn(&mut WatchedDir, u64) -> Vec<Event>, steps: &[u64]) {
        for step in steps {
            let events = change(&mut self.dir, *step);
            self.queue.apply(events, &self.writer, Instant::now());
        }
    }

    fn pending(&self) -> Vec<u64> {
        self.queue
            .pending()
            .iter()
            .map(|it| step_of(&it.name))
            .collect()
    }

    fn take(&mut self) -> Upload {
        self.queue.take_next(false, Instant::now()).unwrap()
    }

    async fn write(&self, upload: &mut Upload) -> Checkpoint {
        let Target::New(slot) = &mut upload.target else {
            panic!("it is a revision")
        };
        let draft = Draft {
            lineage: Some(upload.lineage.clone()),
            ..Draft::of_path(&upload.held.root().join(&upload.held.name)).unwrap()
        };
        self.writer.commit(slot, &draft).await.unwrap()
    }

    async fn commit_next(&mut self) -> u64 {
        let mut upload = self.take();
        let checkpoint = self.write(&mut upload).await;
        self.queue.succeeded(upload, checkpoint.id);
        step_of(&checkpoint.name)
    }

    fn release_one(&mut self) {
        self.queue
            .release(self.queue.least_valuable().unwrap().serial);
    }
}

#[tokio::test]
async fn the_newest_and_the_milestones_take_turns_and_the_rest_is_skipped() {
    let mut leader = Leader::new().await;
    leader.change(WatchedDir::save, &[1, 2, 3, 4, 5]);
    assert_eq!(leader.pending(), [2, 4, 5]);
    assert_eq!(leader.commit_next().await, 5);
    leader.change(WatchedDir::save, &[7]);
    for step in [4, 7, 2] {
        assert!(!leader.queue.is_all_stored());
        assert_eq!(leader.commit_next().await, step);
    }
    assert!(leader.queue.is_all_stored());
}

#[tokio::test]
async fn a_save_from_before_its_trial_was_known_takes_that_trials_files() {
    let mut leader = Leader::new().await;
    let mut first = None;
    for (folder, step) in [("ours", 2), ("theirs", 7), ("ours", 4)] {
        let events = leader.dir.save_in(folder, step);
        if let Some(Event::Finished(serial, _)) = events.first() {
            first.get_or_insert(*serial);
        }
        leader.queue.apply(events, &leader.writer, Instant::now());
    }
    let theirs = Key::new("theirs").unwrap();
    assert_eq!(
        leader.queue.behind(first.unwrap()),
        Behind::Trials(vec![theirs])
    );
}

#[tokio::test]
async fn no_trial_gets_a_later_checkpoint_behind_the_newest_commit() {
    let mut leader = Leader::new().await;
    let save = |leader: &mut Leader, folder, step, wait| {
        let mut events = leader.dir.save_in(folder, step);
        for event in &mut events {
            if let Event::Finished(_, held) = event {
                held.revision_within = wait;
            }
        }
        leader.queue.apply(events, &leader.writer, Instant::now());
    };
    for (folder, step) in [("trial_0", 1), ("trial_1", 3)] {
        save(&mut leader, folder, step, None);
        leader.commit_next().await;
    }
    // The milestone 6 would otherwise take its turn between 5 and 7.
    for (folder, step) in [("trial_0", 6), ("trial_1", 5), ("trial_0", 7)] {
        save(&mut leader, folder, step, None);
    }
    leader.queue.was_newest_sent_last = false;
    for step in [5, 7, 6] {
        assert_eq!(leader.commit_next().await, step);
    }

    let wait = std::time::Duration::from_secs(30);
    save(&mut leader, "trial_0", 9, Some(wait));
    save(&mut leader, "trial_1", 11, None);
    let now = Instant::now();
    assert!(leader.queue.take_next(false, now).is_none());
    assert!(leader.queue.next_due(now) > Some(now + wait / 2));
}

#[tokio::test]
async fn an_older_upload_that_has_failed_goes_after_the_others() {
    let mut leader = Leader::new().await;
    leader.change(WatchedDir::save, &[2, 4, 5]);
    leader.commit_next().await;
    let failed = Upload {
        failures: 1,
        ..leader.take()
    };
    leader.queue.put_back(failed);
    assert_eq!(
        [leader.commit_next().await, leader.commit_next().await],
        [2, 4]
    );
}

#[tokio::test]
async fn only_what_the_trainer_has_deleted_is_released_and_the_run_then_fails() {
    let mut leader = Leader::new().await;
    leader.change(WatchedDir::save, &[2, 4, 6]);
    assert_eq!(leader.queue.least_valuable(), None);
    leader.change(WatchedDir::delete, &[4, 2]);
    leader.release_one();
    assert_eq!(leader.pending(), [4, 6]);
    assert_eq!(
        [leader.commit_next().await, leader.commit_next().await],
        [6, 4]
    );
    assert!(!leader.queue.is_all_stored());
}

#[tokio::test]
async fn an_upload_in_flight_is_released_once_it_has_stopped_and_nothing_else_meanwhile() {
    let mut leader = Leader::new().await;
    leader.change(WatchedDir::save, &[2]);
    let upload = leader.take();
    leader.change(WatchedDir::save, &[4, 6]);
    leader.change(WatchedDir::delete, &[2, 4]);
    leader.release_one();
    assert!(leader.queue.is_upload_released() && leader.queue.least_valuable().is_none());
    leader.queue.put_back(upload);
    assert_eq!(leader.pending(), [4, 6]);
}

#[tokio::test]
async fn an_upload_that_is_stopped_for_disk_space_is_reported_with_what_is_safe() {
    let (mut leader, log) = (Leader::new().await, Log::capture());
    leader.change(WatchedDir::save, &[1]);
    leader.commit_next().await;
    leader.change(WatchedDir::save, &[3]);
    let upload = leader.take();
    leader.change(WatchedDir::save, &[5]);
    leader.change(WatchedDir::delete, &[3]);
    leader.release_one();
    leader.queue.put_back(upload);
    let warning = "gave up checkpoint-3, to leave the trainer room on the disk for its next save; \
                   the last safe checkpoint is checkpoint-1";
    let log = log.text();
    assert!(log.contains(warning) && !log.contains("skipped"), "{log}");
    leader.commit_next().await;
    assert!(leader.queue.is_all_stored());
}

#[tokio::test]
async fn releasing_a_checkpoint_that_the_next_would_have_replaced_is_no_loss() {
    for (step, is_loss) in [(1, false), (2, true)] {
        let mut leader = Leader::new().await;
        leader.change(WatchedDir::save, &[step]);
        leader.change(WatchedDir::delete, &[step]);
        leader.release_one();
        leader.change(WatchedDir::save, &[3]);
        leader.commit_next().await;
        assert_eq!(leader.queue.is_all_stored(), !is_loss);
    }
}

#[tokio::test]
async fn retention_cannot_rely_on_a_commit_until_it_is_reported_and_its_late_files_are_stored() {
    let mut leader = Leader::new().await;
    leader.change(WatchedDir::save, &[1]);
    let mut upload = leader.take();
    let checkpoint = leader.write(&mut upload).await;
    assert!(leader.queue.is_unsettled(&checkpoint));

    leader.change(WatchedDir::add_late_file, &[1]);
    leader.queue.succeeded(upload, checkpoint.id);
    let revision = leader.take();
    assert!(leader.queue.is_unsettled(&checkpoint) && leader.queue.newest_awaits_late_files());
    assert!(leader.queue.take_settled().committed.is_empty());

    leader.queue.succeeded(revision, checkpoint.id);
    assert!(!leader.queue.is_unsettled(&checkpoint));
    assert_eq!(leader.queue.take_settled().committed.len(), 1);
}

fn label(step: u64) -> CheckpointLabel {
    CheckpointLabel {
        name: Key::new(format!("checkpoint-{step}")).unwrap(),
        step: Some(step),
    }
}

/// The parts of a node whose trainer has saved and deleted `steps`, while node 0 waits for `awaited`.
fn deleted_parts(steps: std::ops::RangeInclusive<u64>, awaited: u64) -> (HeldParts, WatchedDir) {
    let start = StartState {
        checkpoints: Vec::new(),
        stored: Stored::default(),
        committed_here: Vec::new(),
        companions: Vec::new(),
        tree: None,
        restored_files: Vec::new(),
        trainer: TrainerState::Running,
        has_part: false,
        withheld: Vec::new(),
    };
    let mut dir = WatchedDir::new();
    let mut parts = HeldParts::new(dir.root.path().join("holds"), &start);
    parts.update_progress(&[label(awaited)], &[]);
    for step in steps {
        parts.apply(dir.save(step), Vec::new());
        parts.apply(dir.delete(step), Vec::new());
    }
    (parts, dir)
}

/// Those of the first six steps that can still be offered.
fn offerable(parts: &HeldParts) -> Vec<u64> {
    let can_offer = |step: &u64| {
        parts
            .numbered(&label(*step))
            .is_some_and(|it| !it.is_empty())
    };
    (1..=6).filter(can_offer).collect()
}

#[test]
fn a_follower_holds_what_node_0_awaits_and_three_more_deleted_parts() {
    let (parts, _dir) = deleted_parts(1..=6, 1);
    assert_eq!(offerable(&parts), [1, 4, 5, 6]);
    assert_eq!(
        parts.numbered(&label(2)),
        None,
        "a dropped part must refuse the commit"
    );
    assert_eq!(parts.unsent(), Some(label(6).name));
}

#[test]
fn a_follower_releases_last_what_node_0_awaits() {
    let (mut parts, _dir) = deleted_parts(1..=3, 1);
    for left in [&[1, 3][..], &[1], &[]] {
        assert_eq!(
            parts.release(parts.least_valuable().unwrap().serial).len(),
            1
        );
        assert_eq!(offerable(&parts), left);
    }
    assert_eq!(
        (parts.least_valuable(), parts.numbered(&label(1))),
        (None, None)
    );
}
