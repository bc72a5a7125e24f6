//! The flags that say which checkpoints to keep.

use std::num::NonZeroU64;

use ckptsync::{Retention, Score};
use clap::Args;

use crate::values::{self, KeepCount};

#[derive(Debug, Args)]
pub(crate) struct RetentionOptions {
    /// Keep the newest N checkpoints; with --best, the best N and the newest [default: all]
    #[arg(long, value_name = "N", value_parser = values::keep_count, allow_negative_numbers = true)]
    keep: Option<KeepCount>,

    /// Rank checkpoints by this metric: `accuracy` (higher is better) or `min-eval_loss` (lower is
    /// better)
    #[arg(long, value_name = "SCORE")]
    pub(crate) best: Option<Score>,

    /// Also keep every checkpoint whose step is a multiple of STEPS
    #[arg(long, value_name = "STEPS", value_parser = values::count::<NonZeroU64>, allow_negative_numbers = true)]
    keep_every: Option<NonZeroU64>,
}

impl RetentionOptions {
    pub(crate) fn removes_any(&self) -> bool {
        self.keep.is_some_and(|KeepCount(count)| count.is_some())
    }

    pub(crate) fn retention(&self) -> Retention {
        let keep = self.keep.and_then(|KeepCount(count)| count);
        let retention = keep.map_or_else(Retention::all, Retention::from);
        let retention = self
            .best
            .clone()
            .into_iter()
            .fold(retention, Retention::best);
        self.keep_every
            .into_iter()
            .fold(retention, |retention, steps| {
                retention.keep_every(steps.get())
            })
    }
}
