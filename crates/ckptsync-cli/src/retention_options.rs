//! The flags that say which checkpoints to keep.

use std::num::{NonZeroU64, NonZeroUsize};

use ckptsync_store::retention::{Policy, Score};
use clap::Args;

use crate::values;

#[derive(Debug, Args)]
pub(crate) struct RetentionOptions {
    /// Keep the newest N checkpoints; with --best, the best N and the newest [default: all]
    #[arg(long, value_name = "N", value_parser = values::count::<NonZeroUsize>, allow_negative_numbers = true)]
    keep: Option<NonZeroUsize>,

    /// Rank by this metric: `accuracy` (higher wins) or `min-eval_loss` (lower wins)
    #[arg(long, value_name = "SCORE")]
    best: Option<Score>,

    /// Also keep each checkpoint whose step is a multiple of this
    #[arg(long, value_name = "STEPS", value_parser = values::count::<NonZeroU64>, allow_negative_numbers = true)]
    keep_every: Option<NonZeroU64>,
}

impl RetentionOptions {
    pub(crate) fn policy(&self) -> Policy {
        Policy {
            keep: self.keep,
            best: self.best.clone(),
            keep_every: self.keep_every,
        }
    }
}
