//! The public face of the retention rule.

use std::num::{NonZeroU64, NonZeroUsize};

use ckptsync_core::{Error, ErrorKind, Result};
use ckptsync_store::retention::{Policy, Score};

/// Which checkpoints to keep. The newest always stays.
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

    /// Keeps the newest `count`. 0 is refused.
    pub fn keep(count: usize) -> Result<Self> {
        NonZeroUsize::new(count).map(Self::from).ok_or_else(|| {
            Error::new(ErrorKind::Invalid, "cannot keep 0 checkpoints")
                .with_hint("keep 1 or more, or all")
        })
    }

    /// Keeps the best by `score` instead, and the newest one. Ties go to the newer, and NaN or no
    /// value ranks last.
    #[must_use]
    pub fn best(mut self, score: Score) -> Self {
        self.0.best = Some(score);
        self
    }

    /// Also keeps each checkpoint whose step is a multiple of `steps`. 0 adds none.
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
