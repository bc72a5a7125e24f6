//! Polls DIR, on node 0 and on the other nodes alike.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ckptsync_core::Result;
use ckptsync_sync::blocking;
use ckptsync_watch::{Event, Serial, TrainerState, Watcher};

use crate::keep_local::Ledger;
use crate::session::{Role, Session};
use crate::startup::Outset;

pub(crate) const POLL_EVERY: Duration = Duration::from_millis(100);

/// What is known of DIR. Its methods block.
pub(crate) struct LocalSide {
    pub watcher: Watcher,
    pub ledger: Ledger,
}

impl LocalSide {
    pub fn new(session: &Session<impl Role>, outset: &Outset, now: Instant) -> Result<Self> {
        let (work, rules) = (&session.work, session.options.rules.clone());
        Ok(Self {
            watcher: Watcher::new(work.dir(), &work.scratch()?, rules, &outset.stored, now),
            ledger: Ledger::new(outset.committed_here.clone()),
        })
    }

    /// What has happened since the last call. The `lost` checkpoints will never be stored.
    pub fn poll(
        &mut self,
        lost: Vec<Serial>,
        trainer: TrainerState,
        thorough: bool,
        now: Instant,
    ) -> Vec<Event> {
        lost.into_iter()
            .for_each(|serial| self.watcher.mark_not_stored(serial));
        let events = match thorough {
            true => self.watcher.poll_all(trainer, now),
            false => self.watcher.poll(trainer, now),
        };
        events.iter().for_each(|event| self.ledger.note(event));
        events
    }
}

/// Has a [`LocalSide`], and acts on its events.
pub(crate) trait Poller: Sized + Send + Sync + 'static {
    /// With `thorough`, it looks at every file. Blocks.
    fn poll(&self, thorough: bool, now: Instant);

    fn poll_off_thread(
        self: &Arc<Self>,
        thorough: bool,
    ) -> impl Future<Output = Result<()>> + Send {
        let (poller, now) = (self.clone(), tokio::time::Instant::now().into_std());
        blocking(move || {
            poller.poll(thorough, now);
            Ok(())
        })
    }
}

pub(crate) async fn keep_polling(poller: Arc<impl Poller>) {
    loop {
        tokio::time::sleep(POLL_EVERY).await;
        if let Err(error) = poller.poll_off_thread(false).await {
            tracing::warn!("cannot look for checkpoints: {error}");
        }
    }
}
