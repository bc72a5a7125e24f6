//! Node 0's task that commits what waits in the queue, one checkpoint at a time.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use ckptsync_core::{Error, ErrorKind, Result};
use ckptsync_store::display::with_hint;
use ckptsync_store::{Checkpoint, Draft};
use ckptsync_watch::Serial;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::late_files::RetryTimer;
use super::state::UploadState;
use super::{report, tree_revision};
use crate::detect::{Depth, Detector};
use crate::events;
use crate::hold::{Destination, LONGEST_PAUSE, Moment, Target, Upload};
use crate::options::POLL_INTERVAL;
use crate::record::Patience;

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(LONGEST_PAUSE)
    .without_max_times();
/// How often an upload that the store refuses is tried once the trainer has ended.
const LAST_ATTEMPTS: u32 = 3;
/// An upload whose requests have failed for this long, or for `--timeout` if that is shorter, gives
/// way to a newer checkpoint.
const STALLED_AFTER: Duration = Duration::from_secs(30);
/// An upload that has stalled or failed before gives way this soon, to any other checkpoint. It is
/// long enough that one dropped request does not cost a large upload its progress.
const STALLED_AGAIN_AFTER: Duration = Duration::from_secs(1);
/// How long the store has to show that it still works, after an upload has used up its last retries.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Uploader {
    pub state: Arc<UploadState>,
    pub detector: Detector,
    /// Called after each commit and revision. It must not block.
    pub on_commit: Arc<dyn Fn() + Send + Sync>,
}

/// Why an upload was stopped before it had ended.
enum Interruption {
    /// There is a newer checkpoint and little time, or the disk needs the space.
    Superseded,
    Stalled,
}

impl Uploader {
    /// Returns once the trainer has ended and nothing waits any more.
    pub async fn run(self) -> Result<()> {
        let (state, mut late_files) = (&self.state, RetryTimer::new());
        loop {
            let (flags, now) = (state.flags(), Instant::now());
            if flags.is_replaced {
                state.queue.lock().give_up_all();
            }
            // Late files go first, because without them the newest commit may not be resumable.
            let has_late_files = late_files.is_due(state);
            let upload = match has_late_files && !state.is_hurried() {
                true => None,
                false => self.take_next(flags.is_ending, now),
            };
            match upload {
                Some(upload) => self.attempt(upload).await,
                None if has_late_files => {
                    late_files.send(state).await;
                    (self.on_commit)();
                }
                None if flags.is_ending => return Ok(()),
                None if let Some((moment, destination)) = self.due_tree() => {
                    tree_revision::send_between_checkpoints(state, moment, destination).await;
                    (self.on_commit)();
                }
                None => {
                    let due = state.queue.lock().next_due(now);
                    let is_tree_waiting = state.trees.moments.current().has_unsent_tree();
                    let pause = if is_tree_waiting {
                        10 * POLL_INTERVAL
                    } else {
                        LONGEST_PAUSE
                    };
                    tokio::select! {
                        () = state.wake.notified() => {}
                        () = late_files.until_due(state) => {}
                        () = state.trees.updated.notified() => {}
                        () = sleep_until(due.unwrap_or(now + pause)) => {}
                    }
                }
            }
        }
    }

    fn take_next(&self, is_ending: bool, now: Instant) -> Option<Upload> {
        // At the end every upload is due, however long its pause was meant to be.
        let horizon = if is_ending { now + LONGEST_PAUSE } else { now };
        let mut queue = self.state.queue.lock();
        self.state.publish_pending(&queue);
        queue.take_next(self.state.is_hurried(), horizon)
    }

    /// A tree waits for every checkpoint, even for one that is not due yet.
    fn due_tree(&self) -> Option<(Arc<Moment>, Destination)> {
        let is_free = self.state.can_write() && !self.state.queue.lock().has_pending();
        self.state.trees.moments.due().filter(|_| is_free)
    }

    async fn attempt(&self, mut upload: Upload) {
        let (state, serial, started) = (&self.state, upload.serial, Instant::now());
        let has_failed = upload.failures > 0;
        let ended = tokio::select! {
            biased;
            result = self.commit(&mut upload) => Ok(result),
            interruption = self.interruption(serial, has_failed) => Err(interruption),
        };
        state.update_flags(|flags| flags.has_tried_upload = true);
        match ended {
            Ok(Ok(checkpoint)) => {
                report::saved(&state.session, &upload, &checkpoint, started.elapsed());
                if matches!(upload.target, Target::New(_))
                    && state.session.transfers.bwlimit().is_none()
                {
                    *state.upload_time.lock() = Some(started.elapsed());
                }
                upload
                    .moment
                    .iter()
                    .for_each(|it| it.set_checkpoint(checkpoint.id));
                state.queue.lock().succeeded(upload, checkpoint.id);
                (self.on_commit)();
            }
            Ok(Err(error)) => self.recover(upload, error, started).await,
            Err(interruption) => {
                if let Interruption::Stalled = interruption {
                    upload.failures += 1;
                    upload.not_before = Instant::now() + pause_after(upload.failures);
                }
                state.queue.lock().put_back(upload);
            }
        }
    }

    async fn commit(&self, upload: &mut Upload) -> Result<Checkpoint> {
        let (session, held) = (&self.state.session, &upload.held);
        if self.state.queue.lock().has_several_series() {
            session.access.guard_series().await?;
        }
        let (state, serial) = (self.state.clone(), upload.serial);
        let behind = {
            let state = state.clone();
            move || state.queue.lock().behind(serial)
        };
        let tree = |moment| {
            let trees = &self.state.trees;
            trees.upload_without(behind, moment, Patience::Brief, move || state.is_hurried())
        };
        let draft = Draft {
            tree: upload.moment.clone().map(tree),
            name: held.name.clone(),
            step: held.step,
            metrics: held.scores.metrics.clone(),
            best: held.scores.best.clone(),
            origin: Some(session.disk.origin.clone()),
            lineage: Some(upload.lineage.clone()),
            root: held.root().to_owned(),
            entries: held.entries.clone(),
            companions: held.companions.clone(),
        };
        match &mut upload.target {
            Target::New(slot) => {
                let is_latest = self.is_latest_save(upload.serial);
                session.access.commit_while(slot, &draft, is_latest).await
            }
            Target::Revision(id) => session.access.revise(*id, &draft, &held.dropped).await,
        }
    }

    /// Whether the trainer has not begun another save since that of `serial`.
    async fn is_latest_save(&self, serial: Serial) -> bool {
        let state = self.state.clone();
        let is_latest = move |watcher: &ckptsync_watch::Watcher| {
            watcher.unfinished().is_empty() && state.queue.lock().is_last(serial)
        };
        self.detector.poll(Depth::Quick).await.is_ok()
            && self.detector.ask(is_latest).await.unwrap_or(false)
    }

    /// Returns when the upload of `serial` should stop. `has_failed` is about its earlier attempts.
    async fn interruption(&self, serial: Serial, has_failed: bool) -> Interruption {
        let started = Instant::now();
        let (state, transfers) = (&self.state, &self.state.session.transfers);
        let (began_in_a_hurry, stalled_after) =
            (state.is_hurried(), STALLED_AFTER.min(transfers.timeout()));
        loop {
            sleep(POLL_INTERVAL).await;
            // An upload that began in a hurry is left alone while the trainer lives. Otherwise a
            // trainer that saves often would let none complete.
            let is_urgent = state.is_hurried() && (state.flags().is_ending || !began_in_a_hurry);
            let failing_for = transfers.outage().map(|it| it.duration);
            let is_stalled = failing_for >= Some(stalled_after);
            let is_stalled_again =
                has_failed && failing_for.min(Some(started.elapsed())) >= Some(STALLED_AGAIN_AFTER);
            // At the end there are no pauses, so two failing uploads would give way to each other
            // for ever.
            let yields_to_any = is_stalled_again && !state.flags().is_ending;
            let queue = state.queue.lock();
            if ((is_stalled || is_stalled_again) && queue.has_newer_than(serial))
                || (yields_to_any && queue.is_another_due(serial, Instant::now()))
            {
                return Interruption::Stalled;
            }
            if queue.is_upload_released() || (is_urgent && queue.is_superseded(serial)) {
                return Interruption::Superseded;
            }
        }
    }

    /// Decides what becomes of an upload that began at `started` and failed with `error`.
    async fn recover(&self, mut upload: Upload, error: Error, started: Instant) {
        let (state, name) = (&self.state, upload.held.name.clone());
        let is_new = matches!(upload.target, Target::New(_));
        if state.stop_if_replaced(&error) {
            return state.queue.lock().failed(upload);
        }
        if error.kind() == ErrorKind::NotFound && !is_new {
            tracing::debug!("{error}");
            return state.queue.lock().vanished(upload);
        }
        // Another node has refused the commit, because it cannot supply its part.
        if error.kind() == ErrorKind::Damaged && is_new && state.session.access.nodes() > 1 {
            let safe = state.what_is_safe();
            events::failure(format_args!("cannot save {name}: {error}; {safe}"));
            return state.queue.lock().failed(upload);
        }
        // The watcher will report the overwritten file again, once the new version is finished.
        if upload.held.drop_overwritten() && is_new {
            tracing::info!("dropped {name}: it was overwritten during its upload");
            return state.queue.lock().vanished(upload);
        }
        upload.failures += 1;
        let (failures, is_ending) = (upload.failures, state.flags().is_ending);
        // A transient error has already been retried for as long as the end of a run allows.
        if is_ending && (error.is_retryable() || failures >= LAST_ATTEMPTS) {
            tracing::error!("cannot save {name}: {}", with_hint(&error));
            state.queue.lock().failed(upload);
            if error.is_retryable() {
                self.give_up_if_unreachable(started).await;
            }
            return;
        }
        let is_worth_a_warning = match error.kind() {
            ErrorKind::SourceChanged => failures.is_multiple_of(10),
            _ => failures == 1 || failures.is_multiple_of(10),
        };
        if is_worth_a_warning && !is_ending {
            let (error, safe) = (with_hint(&error), state.what_is_safe());
            events::failure(format_args!("cannot save {name} yet: {error}; {safe}"));
        }
        let pause = pause_after(failures);
        upload.not_before = Instant::now() + pause;
        state.queue.lock().put_back(upload);
        if is_ending {
            sleep(pause).await;
        }
    }

    /// After an upload that began at `started` has used up its last retries, the other waiting ones
    /// are tried only if the fault was that upload's own.
    async fn give_up_if_unreachable(&self, started: Instant) {
        let (state, writer) = (&self.state, &self.state.session.access);
        let is_store_up = state.session.transfers.last_answer() >= Some(started)
            && matches!(
                timeout(PROBE_TIMEOUT, writer.check_epoch()).await,
                Ok(Ok(()))
            );
        let has_lost_a_node = writer.coordinator().is_some_and(|it| it.has_lost_a_node());
        if !is_store_up || has_lost_a_node {
            state.queue.lock().give_up_all();
            state.update_flags(|flags| {
                (flags.is_store_down, flags.has_lost_a_node) = (!is_store_up, has_lost_a_node);
            });
        }
    }
}

/// How long an upload waits after its latest failure. `failures` is at least 1.
fn pause_after(failures: u32) -> Duration {
    let pause = BACKOFF.build().nth(failures.min(10) as usize - 1);
    pause.unwrap_or(LONGEST_PAUSE)
}
