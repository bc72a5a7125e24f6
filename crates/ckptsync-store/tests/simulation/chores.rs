//! What a person does to a run from another machine, beside its writers and prunes.

use ckptsync_core::{ErrorKind, Result};
use ckptsync_store::{Checkpoint, Copier, CopyScope, Metrics, Store, Subscription};

use crate::actors::{Actor, disk};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Chore {
    Pin,
    PinAndUnpin,
    Score,
    /// Scores each checkpoint as a follower does.
    Follow,
    Remove,
    Rollback,
    Copy,
    RemoveAll,
}

impl Chore {
    pub const ALL: [Self; 8] = [
        Self::Pin,
        Self::PinAndUnpin,
        Self::Score,
        Self::Follow,
        Self::Remove,
        Self::Rollback,
        Self::Copy,
        Self::RemoveAll,
    ];
}

fn scores() -> Metrics {
    [("accuracy".to_owned(), 0.5)].into()
}

impl Actor<'_> {
    pub async fn do_chore(&self, chore: Chore) -> Result<()> {
        let (store, world) = (&self.store, &self.process.world);
        match chore {
            Chore::Copy => return self.copy().await,
            Chore::Follow => return self.score_each().await,
            Chore::RemoveAll => {
                world.state().bucket.is_being_emptied = true;
                return match store.remove_all().await {
                    Err(error) if error.to_string().contains("there is no store") => Ok(()),
                    removed => removed,
                };
            }
            _ => {}
        }
        // The oldest is the one that a prune is most likely to be after.
        let Some(oldest) = store.catalog().await?.checkpoints.into_iter().next() else {
            return Ok(());
        };
        let id = oldest.id.to_string();
        match chore {
            Chore::Pin | Chore::PinAndUnpin => {
                store.pin(&oldest).await?;
                world.state().bucket.report_pinned(id.clone());
                store.prune(&self.policy()).await?;
                if chore == Chore::PinAndUnpin {
                    world.state().bucket.unpinned.insert(id);
                    store.unpin(&oldest).await?;
                }
            }
            Chore::Score => {
                store.add_scores(&oldest, scores()).await?;
                self.check_scored(&oldest).await?;
            }
            Chore::Remove => {
                world.state().bucket.removed.insert(id);
                store.remove(&oldest).await?;
            }
            _ => {
                // The new commit takes its original's place among those that are kept.
                world.state().bucket.removed.insert(id);
                self.report(&store.roll_back_to(&oldest).await?);
            }
        }
        Ok(())
    }

    async fn check_scored(&self, scored: &Checkpoint) -> Result<()> {
        let listed = self.store.catalog().await?.checkpoints;
        let lacks_it = |it: &Checkpoint| it.id == scored.id && it.metrics != scores();
        // A checkpoint that is pruned during the listing may be seen without its scores.
        if listed.iter().any(lacks_it) {
            let bucket = &mut self.process.world.state().bucket;
            if bucket.listed_ids().contains(&scored.id.to_string()) {
                bucket.fail(format!("{} has lost its score", scored.id));
            }
        }
        Ok(())
    }

    async fn score_each(&self) -> Result<()> {
        let (mut subscription, name) = (Subscription::new(&self.store), 7);
        for _ in 0..2 {
            let catalog = subscription.list().await?;
            subscription.hold_back_pruning(name, &catalog).await?;
            for checkpoint in Subscription::unscored(&catalog, name) {
                subscription.record(name, checkpoint, scores()).await?;
            }
        }
        subscription.end().await;
        Ok(())
    }

    async fn copy(&self) -> Result<()> {
        let before = self.newest_reported();
        let mut copier = Copier::new(&self.store, &self.second, CopyScope::All)?;
        let copied = copier.copy().await?;
        let state = &mut *self.process.world.state();
        for copy in copied.checkpoints {
            state.second.report_saved(copy.id.to_string());
        }
        // A copy has the epoch and the sequence number of its original.
        let place = |id: String| id.rsplit_once('-').map(|(place, _)| place.to_owned());
        let newest = state.second.listed_ids().pop_last();
        if newest.clone().and_then(place) < before.clone().and_then(place) {
            let violation =
                format!("{before:?} was reported saved, and the copy ends at {newest:?}");
            state.bucket.fail(violation);
        }
        Ok(())
    }

    /// Repeats a copy that may have been cut short, and then starts a run on its target.
    pub async fn finish_copy(&self) -> Result<()> {
        match self.copy().await {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            copied => copied?,
        }
        let count = || self.process.world.state().second.changes;
        let before = count();
        if self.copy().await.is_ok() && count() != before {
            let bucket = &mut self.process.world.state().bucket;
            bucket.fail("a repeated copy has written something".to_owned());
        }
        collect_all(&self.second).await
    }
}

async fn collect_all(store: &Store) -> Result<()> {
    let writer = store.claim(disk().path().to_owned()).await?;
    writer.prune(&Default::default(), |_| false).await?;
    writer.collect().await.map(drop)
}
