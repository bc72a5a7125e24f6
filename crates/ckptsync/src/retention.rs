//! The public type for choosing which checkpoints to keep.

use std::num::{NonZeroU64, NonZeroUsize};

use ckptsync_core::{Error, ErrorKind, Result};
use ckptsync_store::retention::{Policy, Score};

/// Which checkpoints to keep. The newest is always kept.
///
/// ```
/// # fn main() -> ckptsync::Result<()> {
/// // As `--keep 2 --best min-eval_loss --keep-every 1000`.
/// let retention = ckptsync::Retention::keep(2)?.best("min-eval_loss".parse()?).keep_every(1000);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Retention(pub(crate) Policy);

impl Retention {
    /// Keeps everything.
    pub fn all() -> Self {
        Self(Policy::default())
    }

    /// Keeps the newest `count` checkpoints. A count of 0 is an error.
    pub fn keep(count: usize) -> Result<Self> {
        NonZeroUsize::new(count).map(Self::from).ok_or_else(|| {
            Error::new(ErrorKind::Invalid, "cannot keep 0 checkpoints")
                .with_hint("keep 1 or more, or all")
        })
    }

    /// Keeps the best checkpoints by `score` instead of the newest ones, plus the single newest.
    /// The newer checkpoint wins a tie, and one whose value is NaN or missing ranks last.
    #[must_use]
    pub fn best(mut self, score: Score) -> Self {
        self.0.best = Some(score);
        self
    }

    /// Also keeps every checkpoint whose step is a multiple of `steps`. A value of 0 turns this
    /// off.
    #[must_use]
    pub fn keep_every(mut self, steps: u64) -> Self {
        self.0.keep_every = NonZeroU64::new(steps);
        self
    }
}

/// Keeps the newest `count`.
impl From<NonZeroUsize> for Retention {
    fn from(count: NonZeroUsize) -> Self {
        Self(Policy {
            keep: Some(count),
            ..Policy::default()
        })
    }
}

#[doc(hidden)]
impl From<Retention> for Policy {
    fn from(retention: Retention) -> Self {
        retention.0
    }
}
