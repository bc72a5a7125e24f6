//! The background work: polling DIR, uploading checkpoints and mirroring the other files.

mod missed;

use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_sync::blocking;
use ckptsync_watch::{
    Event, LocalCheckpoint, MissedCheckpoint, Serial, TrainerState, Verdict, WaitReason, Watcher,
};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::logs::Logs;
use crate::lookout::Lookout;
use crate::outage;
use crate::polling::{LocalSide, Poller, keep_polling};
use crate::queue::Queue;
use crate::session::Session;
use crate::startup::{self, Outset};
use crate::tasks::spawn;
use crate::{Safe, late_parts, unrecognised, uploader};

/// Keeps the store up with DIR until it is [flushed](Self::flush) or dropped.
pub(crate) struct Keeper {
    shared: Arc<Shared>,
    logs: Arc<tokio::sync::Mutex<Logs>>,
    uploader: Option<AbortOnDropHandle<()>>,
    chores: Vec<AbortOnDropHandle<()>>,
    _reporter: AbortOnDropHandle<()>,
    are_logs_sent: bool,
    are_late_files_lost: bool,
    missed: Option<MissedCheckpoint>,
}

/// `local` is locked before `queue`, and only on a thread that may block.
pub(crate) struct Shared {
    pub local: Mutex<LocalSide>,
    pub queue: Mutex<Queue>,
    pace: Mutex<Pace>,
    /// Tells the uploader that the queue or the pace has changed.
    pub wake: Notify,
    pub session: Arc<Session>,
}

#[derive(Clone, Copy)]
pub(crate) struct Pace {
    trainer: TrainerState,
    /// The machine is about to go.
    pub is_hurried: bool,
    /// No more checkpoints will come.
    pub is_ending: bool,
    pub is_replaced: bool,
    /// The last retries are spent.
    pub is_store_down: bool,
    pub has_lost_a_node: bool,
    pub has_named_unrecognised: bool,
}

impl Keeper {
    /// Returns once it holds the checkpoints that are in DIR already and are to be uploaded.
    pub async fn start(session: &Arc<Session>, outset: Outset) -> Result<Self> {
        let (session, now) = (session.clone(), Instant::now().into_std());
        let (shared, logs) = blocking(move || {
            let logs = Logs::new(&session.work, &outset.restored_files);
            let policy = session.options.policy.clone();
            let shared = Shared {
                local: Mutex::new(LocalSide::new(&session, &outset, now)?),
                queue: Mutex::new(Queue::new(policy, &outset.checkpoints)),
                pace: Mutex::new(Pace {
                    trainer: outset.trainer,
                    is_hurried: false,
                    is_ending: false,
                    is_replaced: false,
                    is_store_down: false,
                    has_lost_a_node: false,
                    has_named_unrecognised: false,
                }),
                wake: Notify::new(),
                session,
            };
            shared.poll(true, now);
            shared.update_pace(|pace| pace.trainer = TrainerState::Running);
            if outset.trainer != TrainerState::Running {
                shared.session.notes.begin_doubt();
            }
            Ok((Arc::new(shared), Arc::new(tokio::sync::Mutex::new(logs))))
        })
        .await?;
        let for_uploader = shared.clone();
        Ok(Self {
            uploader: Some(spawn(
                async move { uploader::send_all(&for_uploader).await },
            )),
            _reporter: spawn(keep_reporting_outages(shared.clone())),
            chores: vec![
                spawn(keep_polling(shared.clone())),
                spawn(keep_mirroring(shared.clone(), logs.clone())),
                spawn(unrecognised::keep_looking(shared.clone())),
                spawn(missed::keep_looking(shared.clone())),
            ],
            shared,
            logs,
            are_logs_sent: false,
            are_late_files_lost: false,
            missed: None,
        })
    }

    pub fn is_store_down(&self) -> bool {
        self.shared.pace().is_store_down
    }

    pub fn last_safe(&self) -> Option<Safe> {
        self.shared.queue.lock().last_safe()
    }

    /// Makes a handle that a signal can use while the keeper is being flushed.
    pub fn hurry(&self) -> impl Fn() + use<> {
        let shared = Arc::downgrade(&self.shared);
        move || {
            if let Some(shared) = shared.upgrade() {
                shared.session.link.set_bwlimit(None);
                shared.update_pace(|pace| pace.is_hurried = true);
            }
        }
    }

    /// The name of the checkpoint that finished last.
    pub async fn newest(&self) -> Result<Option<Key>> {
        self.ask(|watcher| watcher.newest().cloned()).await
    }

    async fn ask<T: Send + 'static>(&self, question: fn(&Watcher) -> T) -> Result<T> {
        let shared = self.shared.clone();
        blocking(move || Ok(question(&shared.local.lock().watcher))).await
    }

    /// Sets aside what a failed trainer has left half written. Returns whether DIR then holds all
    /// that the next one needs.
    pub async fn clear_for_restart(&self) -> Result<bool> {
        self.poll().await?;
        if !self.ask(Watcher::can_resume).await? {
            return Ok(false);
        }
        for local in self.ask(Watcher::partial).await? {
            match &local.verdict {
                Verdict::Waiting(WaitReason::Empty) if local.is_companion => {}
                Verdict::Waiting(obstacle) => {
                    let reason = format!("is not finished ({obstacle})");
                    startup::set_aside(
                        &self.shared.session.work,
                        &local.members,
                        &local.name,
                        &reason,
                    )?;
                }
                Verdict::Finished(_) => {}
            }
        }
        self.poll().await?;
        Ok(true)
    }

    /// Takes a last look, and sends all that is left: checkpoints first, then the other files.
    pub async fn flush(&mut self) -> Result<()> {
        self.chores.clear();

        self.poll().await?;
        self.shared.update_pace(|pace| pace.is_ending = true);
        // It stays in place while awaited, so that a flush may be cancelled and begun again.
        if let Some(uploader) = &mut self.uploader {
            let ended = uploader.await;
            self.uploader = None;
            ended.map_err(|cause| {
                Error::new(ErrorKind::Other, "the uploader ended early").with_cause(cause)
            })?;
        }
        // The companions of a checkpoint that was lost go with the one before it.
        while self.shared.can_send() && !self.shared.queue.lock().lost.is_empty() {
            self.poll().await?;
            uploader::send_all(&self.shared).await;
        }
        // After a crash the other nodes may be gone, and waiting would only put off the restart.
        let pace = self.shared.pace();
        if self.shared.can_send() && !pace.has_lost_a_node && pace.trainer != TrainerState::Stopped
        {
            self.are_late_files_lost = true;
            self.are_late_files_lost = !late_parts::send_last(&self.shared).await;
        }
        self.are_late_files_lost |= self.ask(Watcher::has_unreported_companions).await?;
        unrecognised::is_settled(&self.shared).await;
        self.are_logs_sent =
            self.shared.can_send() && self.logs.lock().await.mirror(&self.shared).await;
        self.missed = missed::search(&self.shared).await;
        Ok(())
    }

    /// Says what is not in the store, and returns whether all that finished is.
    pub fn report(&self) -> bool {
        let queue = self.shared.queue.lock();
        if !queue.is_all_stored() || self.are_late_files_lost {
            let last_safe = outage::safe_so_far(queue.last_safe());
            tracing::error!("not every checkpoint reached the store; {last_safe}");
            return false;
        }
        if let Some(missed) = &self.missed {
            tracing::error!("{missed}");
            return false;
        }
        // With no checkpoint at all, the other files are all that there is to keep.
        self.are_logs_sent || queue.last_safe().is_some()
    }
}

impl Lookout for Keeper {
    fn settle(&self) -> Duration {
        self.shared.session.options.rules.settle()
    }

    fn set_trainer(&self, trainer: TrainerState) {
        self.shared.update_pace(|pace| pace.trainer = trainer);
    }

    async fn poll(&self) -> Result<()> {
        self.shared.poll_off_thread(true).await
    }

    async fn unfinished(&self) -> Result<Vec<LocalCheckpoint>> {
        self.ask(Watcher::unfinished).await
    }

    async fn until_other_trainers_end(&self) -> bool {
        let session = &self.shared.session;
        let patience = session.options.nodes.config().silence_timeout;
        match &session.register {
            Some(register) => register.until_all_end(patience).await,
            None => true,
        }
    }
}

impl Shared {
    /// Has the other nodes hold on to their parts of what waits in `queue`.
    pub fn tell_crew(&self, queue: &Queue) {
        if let Some(crew) = self.session.role.coordinator() {
            crew.set_pending(queue.waiting());
        }
    }

    /// Whether the trainer has begun no save since that of `serial`.
    pub async fn is_still_at(self: &Arc<Self>, serial: Serial) -> bool {
        let (shared, now) = (self.clone(), Instant::now().into_std());
        let is_still = blocking(move || {
            shared.poll(false, now);
            let local = shared.local.lock();
            Ok(local.watcher.unfinished().is_empty() && shared.queue.lock().is_last(serial))
        });
        is_still.await.unwrap_or(false)
    }

    pub fn pace(&self) -> Pace {
        *self.pace.lock()
    }

    pub fn update_pace(&self, update: impl FnOnce(&mut Pace)) {
        update(&mut self.pace.lock());
        self.wake.notify_one();
    }

    fn can_send(&self) -> bool {
        let pace = self.pace();
        !pace.is_replaced && !pace.is_store_down
    }

    /// Stops all writing if `error` says that another writer has taken over, and returns whether it does.
    pub fn note_if_replaced(&self, error: &Error) -> bool {
        let is_replaced = error.kind() == ErrorKind::Replaced;
        if is_replaced && !self.pace().is_replaced {
            self.update_pace(|pace| pace.is_replaced = true);
            tracing::error!("{error}: this one stores nothing more, and lets the trainer go on");
        }
        is_replaced
    }
}

impl Poller for Shared {
    fn poll(&self, thorough: bool, now: std::time::Instant) {
        let mut local = self.local.lock();
        let lost = std::mem::take(&mut self.queue.lock().lost);
        let events = local.poll(lost, self.pace().trainer, thorough, now);
        for event in &events {
            if let Event::Finished(_, snapshot) | Event::Revised(_, snapshot) = event {
                self.session
                    .notes
                    .vouch_until(snapshot.mtime_ns().unwrap_or(i64::MIN));
            }
        }
        let mut queue = self.queue.lock();
        if !events.is_empty() {
            queue.apply(events, &self.session.role, now.into());
            self.tell_crew(&queue);
            self.wake.notify_one();
        }
        let discarded = std::mem::take(&mut queue.discarded);
        drop((queue, local));
        drop(discarded);
    }
}

async fn keep_reporting_outages(shared: Arc<Shared>) {
    let last_safe = || outage::safe_so_far(shared.queue.lock().last_safe());
    outage::keep_reporting(&shared.session.link, last_safe).await;
}

async fn keep_mirroring(shared: Arc<Shared>, logs: Arc<tokio::sync::Mutex<Logs>>) {
    while shared.can_send() {
        sleep(shared.session.options.every).await;
        logs.lock().await.mirror(&shared).await;
    }
}

#[cfg(test)]
mod tests;
