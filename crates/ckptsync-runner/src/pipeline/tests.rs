//! The whole pipeline against a store that fails, with time paused.

use std::fs;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::ErrorKind;
use ckptsync_store::retention::Policy;
use ckptsync_watch::TrainerState;
use tempfile::TempDir;
use tokio::time::{Instant, sleep, timeout};

use super::handle::Pipeline;
use crate::detect::Depth;
use crate::options::{Options, POLL_INTERVAL};
use crate::outcome::Outcome;
use crate::restore::StartMode;
use crate::testing::{
    Fault, FaultyStorage, Log, MINUTE, Verb, delete_checkpoint, step_of, write_checkpoint,
};

const UNAVAILABLE: Fault = Fault::Error(ErrorKind::Unavailable);
const DENIED: Fault = Fault::Error(ErrorKind::Denied);
const FAULTS: [Fault; 3] = [UNAVAILABLE, DENIED, Fault::Hang];

/// A fresh disk that was restored from the store in a bucket.
struct Machine {
    pipeline: Pipeline,
    storage: Arc<FaultyStorage>,
    disk: TempDir,
}

impl Machine {
    /// It keeps two checkpoints in the store.
    async fn start(bucket: &TempDir) -> Self {
        Self::keeping_every(bucket, 0).await
    }

    async fn keeping_every(bucket: &TempDir, steps: u64) -> Self {
        let (storage, store, transfers) = FaultyStorage::open(bucket.path());
        let disk = tempfile::tempdir().unwrap();
        let policy = Policy {
            keep: NonZeroUsize::new(2),
            keep_every: steps.try_into().ok(),
            best: None,
        };
        let options = Options::new(disk.path().join("out"), policy);
        let pipeline = Pipeline::start(options, StartMode::Restore, &store, &transfers);
        Self {
            pipeline: pipeline.await.unwrap(),
            storage,
            disk,
        }
    }

    /// Saves as a trainer that keeps one checkpoint does.
    async fn save(&self, step: u64) {
        write_checkpoint(self.pipeline.dir(), step);
        let detector = self.pipeline.role.detector().unwrap();
        detector.poll(Depth::EveryFile).await.unwrap();
        delete_checkpoint(self.pipeline.dir(), step - 1);
    }

    /// Saves, and returns how long the commit took.
    async fn save_and_commit(&self, step: u64) -> Duration {
        let started = Instant::now();
        self.save(step).await;
        until(|| self.last_stored() == Some(step)).await;
        started.elapsed()
    }

    fn last_stored(&self) -> Option<u64> {
        self.pipeline.role.last_stored().map(|it| step_of(&it.name))
    }

    /// Flushes and closes the pipeline, and returns how long that took too.
    async fn end(&self) -> (Outcome, Duration) {
        let started = Instant::now();
        self.pipeline.set_trainer(TrainerState::Succeeded);
        let flushed = timeout(4 * MINUTE, self.pipeline.flush()).await.unwrap();
        let outcome = self.pipeline.outcome(flushed);
        timeout(4 * MINUTE, self.pipeline.role.close(outcome))
            .await
            .unwrap();
        (outcome, started.elapsed())
    }

    /// The step that a trainer would resume from, whose bytes are checked.
    async fn resumed_step(&self) -> u64 {
        let name = self.pipeline.role.resume_point().await.unwrap().unwrap();
        let weights = fs::read_to_string(self.pipeline.dir().join(&name).join("model.safetensors"));
        assert_eq!(weights.unwrap(), format!("weights {}", step_of(&name)));
        step_of(&name)
    }
}

async fn until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + 3 * MINUTE;
    while !condition() {
        assert!(Instant::now() < deadline, "it did not happen");
        sleep(POLL_INTERVAL).await;
    }
}

async fn listed(bucket: &TempDir) -> Vec<u64> {
    let (_, store, _) = FaultyStorage::open(bucket.path());
    let checkpoints = store.catalog().await.unwrap().checkpoints;
    checkpoints.iter().map(|it| step_of(&it.name)).collect()
}

/// The steps whose weights take space in the store, whether they are listed or not.
fn with_weights(bucket: &TempDir) -> Vec<u64> {
    let data = bucket.path().join("data");
    let entries = ckptsync_tree::walk(&data, &ckptsync_core::Key::root(), |_| false).entries;
    let weights = entries
        .iter()
        .filter(|it| it.path.name() == "model.safetensors");
    let step = |path: &Path| {
        fs::read_to_string(path)
            .ok()?
            .strip_prefix("weights ")?
            .parse()
            .ok()
    };
    let mut steps: Vec<_> = weights
        .filter_map(|it| step(&data.join(&it.path)))
        .collect();
    steps.sort_unstable();
    steps
}

#[tokio::test(start_paused = true)]
async fn through_an_hour_without_the_store_disk_use_is_bounded_and_then_uploads_catch_up() {
    let bucket = tempfile::tempdir().unwrap();
    let machine = Machine::start(&bucket).await;
    machine.save_and_commit(1).await;
    machine.storage.fail_after(0, UNAVAILABLE);
    for step in 2..=61 {
        machine.save(step).await;
        for _ in 0..6 {
            tokio::time::advance(MINUTE / 6).await;
            sleep(POLL_INTERVAL).await;
        }
        let holds = fs::read_dir(machine.disk.path().join(".out.ckptsync/scratch"));
        let holds = holds.unwrap().count();
        assert!(holds <= 3, "{holds} checkpoints are held at step {step}");
    }
    assert_eq!(machine.last_stored(), Some(1));
    assert!(
        machine
            .pipeline
            .control
            .transfers
            .outage()
            .unwrap()
            .duration
            > 59 * MINUTE
    );

    machine.storage.recover();
    until(|| machine.last_stored() == Some(61)).await;
    assert_eq!(machine.end().await.0, Outcome::Stored);
    assert_eq!(Machine::start(&bucket).await.resumed_step().await, 61);
}

#[tokio::test(start_paused = true)]
async fn a_refused_upload_is_tried_again_for_as_long_as_the_trainer_lives() {
    let bucket = tempfile::tempdir().unwrap();
    let machine = Machine::start(&bucket).await;
    machine.storage.fail_after(0, DENIED);
    machine.save(1).await;
    sleep(2 * MINUTE).await;
    let refused = machine.storage.faults();
    assert!(
        (5..60).contains(&refused),
        "{refused} tries do not show a backoff"
    );
    machine.storage.recover();
    until(|| machine.last_stored() == Some(1)).await;
}

#[tokio::test(start_paused = true)]
async fn the_last_flush_ends_in_bounded_time_and_admits_the_loss_however_the_store_fails() {
    for fault in FAULTS {
        let bucket = tempfile::tempdir().unwrap();
        let machine = Machine::start(&bucket).await;
        machine.save_and_commit(1).await;
        machine.storage.fail_after(0, fault);
        machine.save(2).await;
        let (outcome, elapsed) = machine.end().await;
        assert_eq!(outcome, Outcome::Lost, "{fault:?}");
        assert!(elapsed < 2 * MINUTE, "{fault:?}: {elapsed:?}");
        assert_eq!(Machine::start(&bucket).await.resumed_step().await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_lost_after_any_request_comes_back_no_older_than_it_reported() {
    for requests in 0.. {
        let bucket = tempfile::tempdir().unwrap();
        let machine = Machine::start(&bucket).await;
        for step in 1..=2 {
            machine.save_and_commit(step).await;
        }
        machine.storage.fail_after(requests, Fault::Hang);
        machine.save(3).await;
        sleep(Duration::from_secs(1)).await;
        let (reported, was_cut_off) =
            (machine.last_stored().unwrap(), machine.storage.faults() > 0);
        drop(machine);

        let resumed = Machine::start(&bucket).await.resumed_step().await;
        assert!(
            resumed >= reported,
            "after {requests} requests: {resumed} < {reported}"
        );
        if !was_cut_off {
            assert_eq!(reported, 3);
            return assert!(requests > 5);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn deletes_that_fail_or_hang_delay_no_commit_and_the_next_run_cleans_up() {
    for fault in FAULTS {
        let bucket = tempfile::tempdir().unwrap();
        let machine = Machine::start(&bucket).await;
        machine
            .storage
            .fail(move |verb, _| (verb == Verb::Delete).then_some(fault));
        for step in 1..=15 {
            let elapsed = machine.save_and_commit(step).await;
            assert!(
                elapsed <= 2 * POLL_INTERVAL,
                "{fault:?}: {elapsed:?} at step {step}"
            );
        }
        let (outcome, elapsed) = machine.end().await;
        assert_eq!(outcome, Outcome::Stored, "{fault:?}");
        assert!(elapsed <= MINUTE + POLL_INTERVAL, "{fault:?}: {elapsed:?}");
        drop(machine);

        assert_eq!(Machine::start(&bucket).await.end().await.0, Outcome::Stored);
        assert_eq!(
            (listed(&bucket).await, with_weights(&bucket)),
            (vec![14, 15], vec![14, 15])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn one_object_that_cannot_be_deleted_keeps_no_other_now_or_in_a_later_run() {
    let bucket = tempfile::tempdir().unwrap();
    let is_stuck = |verb, key: &str| {
        (verb == Verb::Delete && key.ends_with("checkpoint-1/model.safetensors"))
            .then_some(UNAVAILABLE)
    };
    for steps in [1..=5, 6..=10] {
        let (machine, last) = (Machine::start(&bucket).await, *steps.end());
        machine.storage.fail(is_stuck);
        for step in steps {
            machine.save_and_commit(step).await;
        }
        assert_eq!(machine.end().await.0, Outcome::Stored);
        assert_eq!(listed(&bucket).await, [last - 1, last]);
        assert_eq!(with_weights(&bucket), [1, last - 1, last]);
    }
}

#[tokio::test(start_paused = true)]
async fn in_a_hurry_pruning_that_hangs_costs_five_seconds_after_the_last_commit() {
    let bucket = tempfile::tempdir().unwrap();
    let machine = Machine::start(&bucket).await;
    machine
        .storage
        .fail(|verb, _| (verb == Verb::Delete).then_some(Fault::Hang));
    for step in 1..=3 {
        machine.save_and_commit(step).await;
    }
    machine.pipeline.control.hurry();
    machine.save(4).await;
    let (outcome, elapsed) = machine.end().await;
    assert_eq!(
        (outcome, elapsed.as_secs(), machine.last_stored()),
        (Outcome::Stored, 5, Some(4))
    );
}

#[tokio::test(start_paused = true)]
async fn a_log_that_cannot_be_written_delays_no_commit_and_no_other_log() {
    for fault in FAULTS {
        let bucket = tempfile::tempdir().unwrap();
        let machine = Machine::start(&bucket).await;
        machine
            .storage
            .fail(move |verb, key| (verb == Verb::Put && key == "files/a.log").then_some(fault));
        for name in ["a.log", "b.log"] {
            fs::write(machine.pipeline.dir().join(name), name).unwrap();
        }
        until(|| machine.storage.faults() > 0).await;
        assert!(
            machine.save_and_commit(1).await <= 2 * POLL_INTERVAL,
            "{fault:?}"
        );
        until(|| bucket.path().join("files/b.log").exists()).await;
        machine.storage.recover();
        until(|| bucket.path().join("files/a.log").exists()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_that_cannot_be_written_costs_no_other_while_training_or_at_the_end() {
    for (fault, pause) in FAULTS
        .into_iter()
        .flat_map(|it| [(it, MINUTE), (it, Duration::ZERO)])
    {
        let bucket = tempfile::tempdir().unwrap();
        let machine = Machine::keeping_every(&bucket, 1).await;
        let is_broken = |key: &str| key.ends_with("checkpoint-2/model.safetensors");
        machine
            .storage
            .fail(move |verb, key| (verb == Verb::Put && is_broken(key)).then_some(fault));
        for step in 1..=4 {
            machine.save(step).await;
            sleep(pause).await;
        }
        if !pause.is_zero() {
            assert_eq!(listed(&bucket).await, [1, 3, 4], "{fault:?}");
        }
        assert_eq!(machine.end().await.0, Outcome::Lost, "{fault:?}");
        assert_eq!(listed(&bucket).await, [1, 3, 4], "{fault:?}, {pause:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_stalls_again_gives_way_at_once_and_the_store_is_not_blamed() {
    let bucket = tempfile::tempdir().unwrap();
    let machine = Machine::keeping_every(&bucket, 1).await;
    let is_broken = |key: &str| key.ends_with("checkpoint-1/model.safetensors");
    machine
        .storage
        .fail(move |verb, key| (verb == Verb::Put && is_broken(key)).then_some(UNAVAILABLE));
    machine.save(1).await;
    until(|| machine.storage.faults() > 0).await;
    machine.save_and_commit(2).await;
    sleep(Duration::from_secs(2)).await;

    let log = Log::capture();
    for step in 3..=7 {
        sleep(Duration::from_secs(6)).await;
        let elapsed = machine.save_and_commit(step).await;
        assert!(elapsed.as_secs() < 2, "{elapsed:?} at step {step}");
    }
    let log = log.text();
    assert_eq!(
        log.matches("cannot save checkpoint-1 yet").count(),
        1,
        "{log}"
    );
    assert!(!log.contains("the store has been failing"), "{log}");
    machine.storage.recover();
    assert_eq!(machine.end().await.0, Outcome::Stored);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_dies_is_noticed_at_once_and_the_flush_still_stores_what_it_can() {
    // The first kills the uploader, and the second the task that deletes.
    for (broken, folder) in [(Verb::Put, "commits/"), (Verb::Delete, "writers/")] {
        let bucket = tempfile::tempdir().unwrap();
        let machine = Machine::start(&bucket).await;
        machine.storage.fail(move |verb, key| {
            (verb == broken && key.starts_with(folder)).then_some(Fault::Panic)
        });
        machine.save(1).await;
        timeout(POLL_INTERVAL, machine.pipeline.control.task_failure())
            .await
            .unwrap();
        machine.storage.recover();
        machine.save(2).await;
        assert_eq!(machine.end().await.0, Outcome::TaskFailed);
        assert_eq!(listed(&bucket).await.last(), Some(&2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_through_the_store_remembers_that_a_milestone_was_given_up() {
    for (broken, outcome) in [
        ("checkpoint-2/", Outcome::Lost),
        ("nothing", Outcome::Stored),
    ] {
        let bucket = tempfile::tempdir().unwrap();
        let mut machine = Machine::keeping_every(&bucket, 2).await;
        machine
            .storage
            .fail(move |verb, key| (verb == Verb::Put && key.contains(broken)).then_some(DENIED));
        machine.save(2).await;
        machine.save_and_commit(3).await;
        delete_checkpoint(machine.pipeline.dir(), 3);
        machine.pipeline.set_trainer(TrainerState::Stopped);
        machine.pipeline.role.prepare_restart().await.unwrap();
        assert_eq!(machine.resumed_step().await, 3);
        machine.save_and_commit(4).await;
        assert_eq!(machine.end().await.0, outcome);
    }
}
