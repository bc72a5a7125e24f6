//! The role of the only node, or of node 0: it commits checkpoints and prunes the store.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ckptsync_core::{Key, Result};
use ckptsync_store::Writer;
use ckptsync_watch::{
    LocalCheckpoint, MissedCheckpoint, TrainerState, Verdict, WaitReason, Watcher,
};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::control::{Control, Task};
use super::role::Role;
use crate::detect::{Depth, Detector, missed, unrecognised};
use crate::mirror::Mirror;
use crate::outcome::{LastStored, Outcome};
use crate::prune::{Pass, Pruner};
use crate::record::{Patience, Recorder, Trees};
use crate::restore::{self, StartMode};
use crate::session::Session;
use crate::upload::{UploadState, Uploader, early, late_files, outage, own_commits, tree_revision};

/// How long pruning may go on at the end of a run that was told to hurry.
const PRUNING_IN_A_HURRY: Duration = Duration::from_secs(5);

pub(super) struct Leader {
    pub(super) state: Arc<UploadState>,
    uploader: Uploader,
    pruner: Arc<Pruner>,
    recorder: Recorder,
    control: Control,
    tasks: Tasks,
    flushed: Mutex<Flushed>,
}

struct Tasks {
    upload: Task,
    unrecognised: Task,
    /// These stop when the flush begins.
    until_flush: Vec<Task>,
    /// These stop when it has ended.
    until_stored: Vec<Task>,
    _until_drop: Vec<Task>,
}

/// How far the flush has come. It is recorded as it goes, because it may be cancelled.
#[derive(Default)]
struct Flushed {
    /// `None` until the last poll is done.
    unfinished: Option<Vec<LocalCheckpoint>>,
    lacks_late_files: bool,
    /// `None` until the last pass of the mirror has ended.
    is_mirrored: Option<bool>,
    missed: Option<MissedCheckpoint>,
}

impl Leader {
    /// Prepares DIR and starts the tasks. The other nodes are told whether they may start.
    pub async fn start(session: &Arc<Session>, mode: StartMode, control: &Control) -> Result<Self> {
        let started = Self::start_tasks(session, mode, control).await;
        match (session.access.coordinator(), &started) {
            (Some(coordinator), Err(error)) => coordinator.abort_start(error).await,
            (Some(coordinator), Ok(_)) if mode == StartMode::Sidecar => coordinator.start(None),
            (Some(coordinator), Ok(leader)) => coordinator.start(leader.resume_point().await?),
            (None, _) => {}
        }
        started
    }

    async fn start_tasks(
        session: &Arc<Session>,
        mode: StartMode,
        control: &Control,
    ) -> Result<Self> {
        let mut start = restore::prepare(session, mode).await?;
        let mirror = Mirror::new(session, &start);
        let (trees, capturer) = Trees::start(session, &mut start, mirror.handle()).await?;
        let state = Arc::new(UploadState::new(
            session.clone(),
            &start.checkpoints,
            trees.clone(),
            control.hurry.clone(),
        ));
        let detector = Detector::start(session, start, state.clone()).await?;
        let recorder = Recorder::new(trees, detector.clone(), capturer, session.options.every);
        if mode == StartMode::Restore {
            session.disk.mark_watching();
        }
        let pruner = Arc::new(Pruner::new(state.clone()));
        // An earlier writer may have been killed between a commit and its pruning.
        pruner.request(Pass::Prune);
        let uploader = Uploader {
            state: state.clone(),
            detector: detector.clone(),
            on_commit: Arc::new({
                let pruner = pruner.clone();
                move || pruner.request(Pass::Prune)
            }),
        };
        let what_is_safe = {
            let state = state.clone();
            move || state.what_is_safe()
        };
        let failing_alone = {
            let state = state.clone();
            move || state.queue.lock().failing_alone()
        };
        let mirroring = keep_mirroring(mirror, state.clone(), pruner.clone());
        let tasks = Tasks {
            upload: control.spawn("uploads checkpoints", uploader.clone().run()),
            unrecognised: control.spawn(
                "looks for unrecognised files",
                unrecognised::keep_checking(detector.clone(), session.clone()),
            ),
            until_flush: vec![
                control.spawn("polls DIR", detector.clone().keep_polling()),
                control.spawn(
                    "sends closed files early",
                    early::keep_sending(state.clone()),
                ),
                control.spawn(
                    "notices the trainer's own commits",
                    own_commits::keep_adopting(state.clone()),
                ),
                control.spawn(
                    "looks for unwatched checkpoints",
                    missed::keep_searching(detector),
                ),
            ],
            until_stored: vec![
                control.spawn("records the other files", recorder.clone().run()),
                control.spawn("mirrors logs", mirroring),
            ],
            _until_drop: vec![
                control.spawn("prunes the store", pruner.clone().run(Pass::Prune)),
                control.spawn("deletes pruned files", pruner.clone().run(Pass::Collect)),
                control.spawn(
                    "reports outages",
                    outage::keep_reporting(session.transfers.clone(), what_is_safe, failing_alone),
                ),
                control.spawn(
                    "talks to the other nodes",
                    watch_coordinator(session.clone()),
                ),
            ],
        };
        Ok(Self {
            state,
            uploader,
            pruner,
            recorder,
            control: control.clone(),
            tasks,
            flushed: Mutex::default(),
        })
    }

    /// Stores what is left, the most important first: checkpoints, other nodes' late files, the
    /// tree, the copies in `files/`.
    async fn store_the_rest(&self) -> Result<()> {
        let (state, detector) = (&self.state, &self.uploader.detector);
        for task in &self.tasks.until_flush {
            task.stop().await;
        }
        detector.poll(Depth::EveryFile).await?;
        self.flushed.lock().unfinished = Some(detector.unfinished().await?);
        if let Err(error) = own_commits::adopt(state).await {
            tracing::warn!("{error}");
        }

        state.update_flags(|flags| flags.is_ending = true);
        let (mut is_done, captured) =
            tokio::join!(self.tasks.upload.join(), self.recorder.capture_last());
        captured?;
        // When a checkpoint is given up, the next poll attaches its companions to the one before.
        // And if the uploader has died, a new one can still store the others.
        while state.can_write() && (!is_done || state.queue.lock().has_lost()) {
            detector.poll(Depth::EveryFile).await?;
            self.control
                .spawn("uploads checkpoints", self.uploader.clone().run())
                .join()
                .await;
            is_done = true;
        }

        state.session.access.stop_sending_early();

        // After a crash the other nodes may be gone, and waiting for them would only delay the restart.
        let have_others_failed =
            state.flags().has_lost_a_node || detector.trainer() == TrainerState::Stopped;
        if state.can_write() && !have_others_failed && state.session.access.nodes() > 1 {
            self.flushed.lock().lacks_late_files = true;
            let are_stored = late_files::send_last(state).await;
            self.flushed.lock().lacks_late_files = !are_stored;
            self.pruner.request(Pass::Prune);
        }
        let lacks_companions = detector.ask(Watcher::has_unreported_companions).await?;
        self.flushed.lock().lacks_late_files |= lacks_companions;

        if !self.tasks.unrecognised.stop().await {
            unrecognised::check(detector, &state.session).await?;
        }
        self.store_other_files().await;
        for task in &self.tasks.until_stored {
            task.stop().await;
        }
        let missed = missed::search(detector).await?;
        self.flushed.lock().missed = missed;
        detector.delete_stored().await
    }

    /// The small files of the last tree go first, since time may run out during the large ones.
    async fn store_other_files(&self) {
        let state = &self.state;
        let is_begun = tree_revision::send_last(state, Patience::Brief).await;
        let the_rest = async {
            if is_begun {
                tree_revision::send_last(state, Patience::Unlimited).await;
            }
            let is_mirrored = state.can_write() && state.trees.mirror.last_pass().await;
            self.flushed.lock().is_mirrored = Some(is_mirrored);
        };
        // Both may wait for the mirror's task, which may be the one that has died.
        tokio::select! {
            biased;
            () = the_rest => {}
            () = self.control.task_failure() => {}
        }
    }

    /// Logs what is missing from the store, and returns whether nothing is.
    pub(super) fn is_all_stored(&self) -> bool {
        let flushed = self.flushed.lock();
        if !self.state.queue.lock().is_all_stored() || flushed.lacks_late_files {
            let safe = self.state.what_is_safe();
            tracing::error!("not every checkpoint reached the store; {safe}");
            return false;
        }
        if let Some(missed) = &flushed.missed {
            tracing::error!("{missed}");
            return false;
        }
        if !self.state.trees.report_end() {
            tracing::error!("the last changes to the other files in DIR did not reach the store");
            return false;
        }
        // A pass that only ran out of time loses nothing, provided that a tree has the files.
        let has_tree = self.state.trees.moments.current().destination().is_some();
        let is_mirrored = flushed.is_mirrored.unwrap_or(has_tree);
        if !is_mirrored {
            tracing::error!(
                "the copies of the other files in the store's files/ are not up to date"
            );
        }
        is_mirrored
    }

    /// Sets aside what a failed trainer has left half written. Returns whether DIR then holds all
    /// that the next trainer needs.
    async fn set_aside_partial(&self) -> Result<bool> {
        let detector = &self.uploader.detector;
        detector.poll(Depth::EveryFile).await?;
        if !detector.ask(Watcher::can_resume).await? {
            return Ok(false);
        }
        for local in detector.ask(Watcher::partial).await? {
            match &local.verdict {
                Verdict::Waiting(WaitReason::Empty) if local.is_companion => {}
                Verdict::Waiting(reason) => {
                    let (work, reason) = (
                        &self.state.session.work,
                        format!("is not finished ({reason})"),
                    );
                    restore::set_aside(work, &local.members, &local.name, &reason)?;
                }
                Verdict::Finished(_) => {}
            }
        }
        detector.poll(Depth::EveryFile).await?;
        Ok(true)
    }
}

#[async_trait]
impl Role for Leader {
    fn detector(&self) -> Option<&Detector> {
        Some(&self.uploader.detector)
    }

    async fn resume_point(&self) -> Result<Option<Key>> {
        self.uploader.detector.ask(Watcher::resume_point).await
    }

    fn commit_marker(&self) -> Option<PathBuf> {
        own_commits::marker(&self.state.session)
    }

    async fn wait_for_other_trainers(&self) -> bool {
        let Session {
            options, registry, ..
        } = &*self.state.session;
        match registry {
            Some(registry) => {
                registry
                    .wait_for_trainers(options.nodes.config().silence_timeout)
                    .await
            }
            None => true,
        }
    }

    /// It goes through the store only if DIR no longer has the last whole checkpoint.
    async fn prepare_restart(&mut self) -> Result<()> {
        if !self.set_aside_partial().await? {
            tracing::debug!(
                "DIR has lost its last checkpoint, so the restart goes through the store"
            );
            self.store_the_rest().await?;
            let next = Self::start(&self.state.session, StartMode::Restore, &self.control).await?;
            next.state
                .queue
                .lock()
                .inherit_losses(&self.state.queue.lock());
            *self = next;
        }
        Ok(())
    }

    async fn flush(&self) -> Result<Outcome> {
        self.store_the_rest().await?;
        Ok(self.outcome_so_far())
    }

    fn outcome_so_far(&self) -> Outcome {
        let unfinished = self.flushed.lock().unfinished.clone();
        if unfinished.as_ref().is_some_and(Vec::is_empty) {
            self.state.session.disk.mark_all_finished();
        }
        let outcome = Outcome::of(unfinished.is_some(), &unfinished.unwrap_or_default());
        if self.is_all_stored() {
            outcome
        } else {
            Outcome::Lost
        }
    }

    /// Lets the other nodes go, and gives pruning a bounded time to catch up.
    async fn close(&self, outcome: Outcome) {
        let session = &self.state.session;
        if let Some(coordinator) = session.access.coordinator()
            && !self.state.flags().is_store_down
        {
            coordinator.finish(outcome.is_stored()).await;
        }
        if !self.state.can_write() || outcome == Outcome::TaskFailed {
            return;
        }
        session.access.sweep_at_next_collection();
        self.pruner.request(Pass::Collect);
        let hurried = async {
            self.control.hurry.cancelled().await;
            sleep(PRUNING_IN_A_HURRY).await;
        };
        tokio::select! {
            () = self.pruner.until_idle() => return,
            () = sleep(session.transfers.timeout() * 2) => {}
            () = hurried => {}
        }
        tracing::info!(
            "leaving the rest of the old checkpoints to the next run, or to `ckptsync prune`"
        );
    }

    fn can_write(&self) -> bool {
        self.state.can_write()
    }

    fn upload_time(&self) -> Option<Duration> {
        *self.state.upload_time.lock()
    }

    fn last_stored(&self) -> Option<LastStored> {
        self.state.queue.lock().last_stored()
    }
}

async fn keep_mirroring(
    mirror: Mirror<Writer>,
    state: Arc<UploadState>,
    pruner: Arc<Pruner>,
) -> Result<()> {
    // In a hurry, the network must be free for the last checkpoint.
    let must_wait =
        || !state.can_write() || (state.is_hurried() && state.queue.lock().has_pending());
    let after_pass = |has_sent: Result<bool>| match has_sent {
        // Until the first commit, the other nodes' early trees pile up too.
        Ok(has_sent) if has_sent || state.session.access.nodes() > 1 => {
            pruner.request(Pass::Collect)
        }
        Ok(_) => {}
        Err(error) => _ = state.stop_if_replaced(&error),
    };
    mirror.run(must_wait, after_pass).await
}

async fn watch_coordinator(session: Arc<Session>) -> Result<()> {
    match session.access.coordinator() {
        Some(coordinator) => Err(coordinator.task_failure().await),
        None => Ok(()),
    }
}
