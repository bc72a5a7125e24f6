//! What the trainer's supervisor needs of whoever watches DIR.

use std::time::Duration;

use ckptsync_core::Result;
use ckptsync_watch::{LocalCheckpoint, TrainerState};
use tokio::time::{Instant, sleep};

pub(crate) trait Lookout {
    /// `--settle`.
    fn settle(&self) -> Duration;

    fn set_trainer(&self, trainer: TrainerState);

    /// Looks at every file now.
    async fn poll(&self) -> Result<()>;

    /// As of the last poll.
    async fn unfinished(&self) -> Result<Vec<LocalCheckpoint>>;

    /// Waits for the trainers of other nodes that write to this DIR. Returns whether all ended well.
    async fn until_other_trainers_end(&self) -> bool {
        true
    }

    /// Returns when nothing is unfinished, or none of it has changed for `--settle`.
    async fn until_no_save_moves(&self) -> Result<()> {
        let mut stillness = Stillness::new();
        self.poll().await?;
        loop {
            let unfinished = self.unfinished().await?;
            if unfinished.is_empty() || stillness.after(&unfinished) > self.settle() {
                return Ok(());
            }
            sleep(Duration::from_millis(100)).await;
        }
    }
}

/// For a node whose DIR is node 0's, and is watched there.
pub(crate) struct Nobody;

impl Lookout for Nobody {
    fn settle(&self) -> Duration {
        Duration::ZERO
    }

    fn set_trainer(&self, _: TrainerState) {}

    async fn poll(&self) -> Result<()> {
        Ok(())
    }

    async fn unfinished(&self) -> Result<Vec<LocalCheckpoint>> {
        Ok(Vec::new())
    }
}

/// Tells for how long no unfinished save has changed.
pub(crate) struct Stillness {
    seen: Vec<(u64, i64)>,
    since: Instant,
}

impl Stillness {
    pub fn new() -> Self {
        Self {
            seen: Vec::new(),
            since: Instant::now(),
        }
    }

    pub fn after(&mut self, unfinished: &[LocalCheckpoint]) -> Duration {
        let now: Vec<_> = unfinished
            .iter()
            .map(|it| (it.bytes, it.mtime_ns))
            .collect();
        if now != self.seen {
            (self.seen, self.since) = (now, Instant::now());
        }
        self.since.elapsed()
    }
}
