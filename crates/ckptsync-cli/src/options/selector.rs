//! The flags that choose one checkpoint.

use anyhow::Result;
use ckptsync::{Checkpoint, CheckpointId, Score, Selection, Store};
use clap::Args;

use crate::values;

/// The name of clap's group of the flags of which at most one may be given.
pub(crate) const WHICH: &str = "which";

#[derive(Debug, Args)]
#[command(next_help_heading = "Which checkpoint")]
pub(crate) struct Selector {
    /// The checkpoint of this step
    #[arg(long, value_name = "N", group = WHICH)]
    step: Option<u64>,

    /// The best checkpoint by this metric: `accuracy` (higher is better) or `min-eval_loss` (lower is
    /// better)
    #[arg(long, value_name = "SCORE", group = WHICH)]
    best: Option<Score>,

    /// The checkpoint with this id, as shown by `ls`
    #[arg(long, group = WHICH, value_parser = values::id)]
    id: Option<CheckpointId>,

    /// Look only in this trial of a sweep
    #[arg(long, value_name = "NAME")]
    trial: Option<String>,
}

impl Selector {
    /// Without a flag, it is the newest.
    fn selection(&self) -> Selection {
        (self.step.map(Selection::Step))
            .or(self.best.clone().map(Selection::Best))
            .or(self.id.map(Selection::Id))
            .unwrap_or(Selection::Newest)
    }

    pub(crate) fn is_given(&self) -> bool {
        self.trial.is_some() || self.selection() != Selection::Newest
    }

    pub(crate) async fn find(&self, store: &Store) -> Result<Checkpoint> {
        Ok(store
            .select(&self.selection(), self.trial.as_deref())
            .await?)
    }
}

/// "checkpoint-500 (000001-0000005000-9f3a1c2e)"
pub(crate) fn label(checkpoint: &Checkpoint) -> String {
    format!("{} ({})", checkpoint.name, checkpoint.id)
}
