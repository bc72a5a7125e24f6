//! Copies a run, or one checkpoint of it, to another store.

use ckptsync_core::{Error, ErrorKind, Result};
use ckptsync_store::{Checkpoint, Copied, Copier, CopyScope};

use super::Store;
use super::pending::Pending;

type Listener = Box<dyn FnMut(&Copied) + Send>;

/// A [`Store::copy_to`] that begins when it is awaited.
#[must_use = "nothing is copied until this is awaited"]
pub struct CopyRun {
    from: Store,
    to: Store,
    scope: CopyScope,
    listener: Option<Listener>,
    is_dry_run: bool,
}

impl Store {
    /// Copies the checkpoints that `target` lacks, with their trees, scores and pins. The target is a
    /// whole store at every instant, and must have no checkpoints other than copies. Within one S3 or
    /// Cloud Storage server, no bytes pass through this process.
    pub fn copy_to(&self, target: &Self) -> CopyRun {
        CopyRun {
            from: self.clone(),
            to: target.clone(),
            scope: CopyScope::All,
            listener: None,
            is_dry_run: false,
        }
    }
}

impl CopyRun {
    /// Copies only `checkpoint`, and the earlier ones that a resume from it needs. A run on the target
    /// is then a fork from that checkpoint.
    pub fn only(mut self, checkpoint: &Checkpoint) -> Self {
        self.scope = CopyScope::One(checkpoint.id);
        self
    }

    /// Goes on until the run has finished: it copies each new commit, and removes the copies of those
    /// that the source prunes. Each change is reported to `listener`, and not in the result.
    pub fn follow(mut self, listener: impl FnMut(&Copied) + Send + 'static) -> Self {
        self.listener = Some(Box::new(listener));
        self
    }

    /// Changes nothing, and gives what would be copied and removed now. The checkpoints to copy are
    /// then those of the source, and the bytes are the size of their files.
    pub fn dry_run(mut self) -> Self {
        self.is_dry_run = true;
        self
    }
}

impl std::fmt::Debug for CopyRun {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "CopyRun({} to {})",
            self.from.location(),
            self.to.location()
        )
    }
}

impl IntoFuture for CopyRun {
    type Output = Result<Copied>;
    type IntoFuture = Pending<Copied>;

    fn into_future(self) -> Self::IntoFuture {
        let cancellation = self.from.cancellation.clone();
        let copy = async move {
            let mut copier = Copier::new(&self.from.inner, &self.to.inner, self.scope)?;
            match self.listener {
                Some(_) if self.scope != CopyScope::All => {
                    let message = "cannot follow a run and copy only one checkpoint at once";
                    Err(Error::new(ErrorKind::Invalid, message))
                }
                listener if self.is_dry_run => copier.plan(listener.is_some()).await,
                Some(listener) => copier.follow(listener).await.map(|()| Copied::default()),
                None => copier.copy().await,
            }
        };
        Box::pin(async move { cancellation.guard(copy).await })
    }
}
