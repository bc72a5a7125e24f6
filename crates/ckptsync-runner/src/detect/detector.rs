//! One poll of DIR, and the task that repeats it.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ckptsync_core::Result;
use ckptsync_store::Layout;
use ckptsync_sync::blocking;
use ckptsync_tree::free_space;
use ckptsync_watch::{Event, LocalCheckpoint, TrainerState, Watcher};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::bases::Bases;
use super::idle_timer::IdleTimer;
use super::keep_local::KeepLocal;
use crate::hold::{DiskBudget, Holder};
use crate::options::POLL_INTERVAL;
use crate::restore::StartState;
use crate::session::{Session, StoreAccess};

/// How closely a poll looks.
#[derive(Clone, Copy)]
pub(crate) enum Depth {
    /// Cheap enough for ten polls a second, but late to find a change to an old checkpoint.
    Quick,
    EveryFile,
}

/// Finds finished checkpoints in DIR, and hands them to a [`Holder`]. Clones share everything.
#[derive(Clone)]
pub(crate) struct Detector(Arc<Shared>);

struct Shared {
    /// It is locked before any lock of the holder, and only on a thread that may block.
    state: Mutex<State>,
    trainer: Mutex<TrainerState>,
    settle: Duration,
    saves: Arc<AtomicU64>,
}

struct State {
    dir: PathBuf,
    watcher: Watcher,
    holder: Arc<dyn Holder>,
    keep_local: Option<KeepLocal>,
    /// Only the delta layout has any.
    bases: Option<Bases>,
    budget: DiskBudget,
    saves: Arc<AtomicU64>,
}

impl Detector {
    /// Returns once `holder` has the checkpoints that are in DIR already and are to be uploaded.
    pub async fn start(
        session: &Arc<Session<impl StoreAccess>>,
        start: StartState,
        holder: Arc<dyn Holder>,
    ) -> Result<Self> {
        let (session, now) = (session.clone(), Instant::now());
        blocking(move || {
            let Session { options, work, .. } = &*session;
            let (dir, scratch, rules) = (work.dir(), work.scratch()?, options.rules.clone());
            let keep_local = |count| KeepLocal::new(count, dir, &scratch, start.committed_here);
            let store = session.store();
            store.set_earlier_files(dir, &scratch);
            let bases = (store.layout() == Layout::Delta)
                .then(|| Bases::new(dir, &scratch, &start.stored.files));
            let mut state = State {
                dir: dir.to_owned(),
                watcher: Watcher::new(dir, &scratch, rules, &start.stored, now.into_std()),
                holder,
                keep_local: options.keep_local.map(keep_local),
                bases,
                budget: DiskBudget::default(),
                saves: Arc::default(),
            };
            state.poll(Depth::EveryFile, start.trainer, now);
            Ok(Self(Arc::new(Shared {
                saves: state.saves.clone(),
                state: Mutex::new(state),
                trainer: Mutex::new(TrainerState::Running),
                settle: options.rules.settle(),
            })))
        })
        .await
    }

    /// The value of `--settle`.
    pub fn settle(&self) -> Duration {
        self.0.settle
    }

    /// How many saves have finished or been added to.
    pub fn saves(&self) -> u64 {
        self.0.saves.load(Ordering::Relaxed)
    }

    pub fn trainer(&self) -> TrainerState {
        *self.0.trainer.lock()
    }

    /// What is known about the trainer decides whether a save without a marker counts as finished.
    pub fn set_trainer(&self, trainer: TrainerState) {
        *self.0.trainer.lock() = trainer;
    }

    /// Polls DIR once. It fails only if the poll has panicked.
    pub async fn poll(&self, depth: Depth) -> Result<()> {
        let (detector, now) = (self.clone(), Instant::now());
        blocking(move || {
            let mut state = detector.0.state.lock();
            state.poll(depth, detector.trainer(), now);
            Ok(())
        })
        .await
    }

    /// Deletes the held files and the `--keep-local` surplus that the last commits have made
    /// unnecessary, without looking for new checkpoints.
    pub async fn delete_stored(&self) -> Result<()> {
        let (shared, now) = (self.0.clone(), Instant::now());
        blocking(move || {
            shared.state.lock().hand_over(Vec::new(), now);
            Ok(())
        })
        .await
    }

    pub async fn keep_polling(self) -> Result<()> {
        loop {
            sleep(POLL_INTERVAL).await;
            self.poll(Depth::Quick).await?;
        }
    }

    /// Asks the watcher about the last poll.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Watcher) -> T + Send + 'static,
    ) -> Result<T> {
        let shared = self.0.clone();
        blocking(move || Ok(question(&shared.state.lock().watcher))).await
    }

    pub async fn unfinished(&self) -> Result<Vec<LocalCheckpoint>> {
        self.ask(Watcher::unfinished).await
    }

    /// Returns when no save is unfinished, or none of them has changed for `--settle`.
    pub async fn wait_for_saves(&self) -> Result<()> {
        let mut idle = IdleTimer::new();
        self.poll(Depth::EveryFile).await?;
        loop {
            let unfinished = self.unfinished().await?;
            if unfinished.is_empty() || idle.update(&unfinished) > self.settle() {
                return Ok(());
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

impl State {
    fn poll(&mut self, depth: Depth, trainer: TrainerState, now: Instant) {
        self.holder.before_poll(&mut self.watcher);
        let events = match depth {
            Depth::Quick => self.watcher.poll(trainer, now.into_std()),
            Depth::EveryFile => self.watcher.poll_all(trainer, now.into_std()),
        };
        let count = events.len();
        self.hand_over(events, now);
        if trainer == TrainerState::Running {
            self.make_room();
        }
        tracing::trace!("polled DIR, and found {count} changes");
    }

    fn hand_over(&mut self, events: Vec<Event>, now: Instant) {
        let saves = events.iter().filter(|it| !matches!(it, Event::Gone(_)));
        self.saves
            .fetch_add(saves.count() as u64, Ordering::Relaxed);
        for event in &events {
            self.budget.observe(event);
            if let Some(keep_local) = &mut self.keep_local {
                keep_local.observe(event);
            }
        }
        let settled = self.holder.hold(events, &self.watcher, now);
        drop(settled.discarded);
        for (serial, held) in settled.stored {
            if let Some(bases) = &mut self.bases {
                bases.keep(serial, held);
            }
        }
        if let Some(keep_local) = &mut self.keep_local {
            let best = &settled.named_best;
            keep_local.delete_surplus(&settled.committed, best, &mut self.watcher, now.into_std());
        }
    }

    /// Gives up the bases of deltas, and then held checkpoints, until the disk has room for the
    /// trainer's next save.
    fn make_room(&mut self) {
        let is_short = |is_only_one| {
            let free = free_space(&self.dir).unwrap_or(u64::MAX);
            let written = self.watcher.unfinished().iter().map(|it| it.bytes).max();
            self.budget
                .must_release(is_only_one, free, written.unwrap_or(0))
        };
        while let Some(bases) = &mut self.bases
            && !bases.is_empty()
            && is_short(false)
        {
            bases.release_oldest();
        }
        while let Some(held) = self.holder.least_valuable()
            && is_short(held.is_only_one)
        {
            drop(self.holder.release(held.serial));
        }
    }
}
