//! Gives a checkpoint metrics after its commit. They are a record of their own, so they change neither
//! the order of the checkpoints nor anything that a writer relies on.

use ckptsync_core::{Error, ErrorKind, Result};

use crate::catalog::ScoreRecord;
use crate::paths::{Record, ScoreName};
use crate::{Checkpoint, Metrics, MetricsJson, Store};

/// Every listing of the store reads all score records.
const MOST_METRICS: usize = 1000;

impl Store {
    /// Adds `metrics` to `checkpoint`, in place of any that have the same names.
    pub async fn add_scores(&self, checkpoint: &Checkpoint, metrics: Metrics) -> Result<()> {
        self.add_scores_as(self.random(), checkpoint, metrics).await
    }

    /// `by` is the name of a follower. Even without metrics, its record shows that it has seen the
    /// checkpoint.
    pub(crate) async fn add_scores_as(
        &self,
        by: u32,
        checkpoint: &Checkpoint,
        metrics: Metrics,
    ) -> Result<()> {
        if metrics.len() > MOST_METRICS {
            let (count, name) = (metrics.len(), &checkpoint.name);
            let message = format!("cannot give {name} {count} scores: the limit is {MOST_METRICS}");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let catalog = self.catalog().await?.unless_too_new()?;
        let id = catalog.find(checkpoint)?.id;
        if !catalog.view.has(Record::SCORES_GUARD) {
            self.write_guard(Record::SCORES_GUARD).await?;
        }
        let last = catalog.view.scores_of(id).last();
        let number = last.map_or(1, |(name, _)| name.number + 1);
        let (key, metrics) = (ScoreName { id, number, by }.key(), MetricsJson(metrics));
        self.write_sealed(&key, &ScoreRecord { metrics }).await
    }
}
