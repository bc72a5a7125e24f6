//! Retention for checkpoints that are on this machine.

mod managed;

use std::io;
use std::path::{Path, PathBuf};

use ckptsync_core::Result;
use ckptsync_store::retention::{self, Candidate, KeepReason, Policy};
use ckptsync_tree::remove_tree;

use crate::retention::Retention;
pub use managed::ManagedCheckpoint;

/// Tracks checkpoints, keeps those that a [`Retention`] keeps, and deletes the rest.
///
/// A checkpoint is either a file or folder on disk, or a `T` in memory, which is deleted by
/// dropping it. The rules are those of [`Store::prune`](crate::Store::prune), so if steps go
/// backwards, the checkpoint with the highest step is also kept. The newest checkpoint on disk is
/// kept too, even if newer ones exist in memory. Dropping the manager deletes nothing on disk.
///
/// ```
/// use ckptsync::{CheckpointManager, ManagedCheckpoint, Retention};
///
/// # fn main() -> ckptsync::Result<()> {
/// let mut manager = CheckpointManager::new(Retention::keep(2)?.best("min-loss".parse()?));
/// for (weights, loss) in [("a", 0.3), ("b", 0.1), ("c", 0.2), ("d", 0.9)] {
///     manager.add(ManagedCheckpoint::in_memory(weights).with_metric("loss", loss))?;
/// }
/// let best = manager.best_checkpoints();
/// assert_eq!([best[0].value(), best[1].value()], [Some(&"c"), Some(&"b")]);
/// assert_eq!(manager.newest().unwrap().value(), Some(&"d"));
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct CheckpointManager<T = ()> {
    policy: Policy,
    /// Oldest first.
    kept: Vec<ManagedCheckpoint<T>>,
    /// Paths that are not kept any more, but that could not be deleted yet.
    to_delete: Vec<PathBuf>,
}

impl<T> CheckpointManager<T> {
    /// A manager with no checkpoints.
    pub fn new(retention: Retention) -> Self {
        Self {
            policy: retention.0,
            kept: Vec::new(),
            to_delete: Vec::new(),
        }
    }

    /// Tracks `checkpoint` as the newest, and deletes what is no longer kept. It blocks on the disk.
    ///
    /// Adding a path that is already tracked means that it was rewritten, and replaces its metrics.
    /// Adding a path that does not exist is an error, and a tracked path that has disappeared is
    /// forgotten, so that neither can push out a checkpoint that exists. If a deletion fails, the
    /// new checkpoint is still tracked, and the next call tries the deletion again.
    pub fn add(&mut self, checkpoint: ManagedCheckpoint<T>) -> Result<()> {
        let checkpoint = checkpoint.resolved()?;
        if let Some(path) = checkpoint.path() {
            self.kept.retain(|old| old.path() != Some(path));
            self.to_delete.retain(|old| old != path);
        }
        self.warn_if_unscored(&checkpoint);
        if self.policy.keep.is_some() {
            self.kept.retain(|old| !old.path().is_some_and(is_gone));
        }
        self.kept.push(checkpoint);

        let candidates: Vec<_> = self.kept.iter().map(candidate).collect();
        let mut reasons = retention::plan(&self.policy, &candidates);
        // A checkpoint in memory is lost when the process ends, so it cannot replace the newest one
        // on disk.
        if let Some(index) = self.kept.iter().rposition(|kept| kept.path().is_some()) {
            reasons[index] = Some(KeepReason::Newest);
        }
        let mut reasons = reasons.into_iter();
        let gone = self.kept.extract_if(.., |_| reasons.next() == Some(None));
        self.to_delete
            .extend(gone.filter_map(|gone| gone.path().map(Path::to_owned)));
        self.delete_pending()
    }

    /// All the checkpoints that are kept, oldest first.
    pub fn checkpoints(&self) -> &[ManagedCheckpoint<T>] {
        &self.kept
    }

    /// The checkpoint that was added last.
    pub fn newest(&self) -> Option<&ManagedCheckpoint<T>> {
        self.kept.last()
    }

    /// The best checkpoints, as many as the retention keeps, ordered from worst to best. Of two
    /// with equal scores, the newer counts as better.
    pub fn best_checkpoints(&self) -> Vec<&ManagedCheckpoint<T>> {
        let mut ranked: Vec<_> = self.kept.iter().collect();
        if let Some(score) = &self.policy.best {
            ranked.sort_by(|a, b| score.compare(a.metrics(), b.metrics()));
        }
        let count = self.policy.keep.map_or(usize::MAX, usize::from);
        ranked.split_off(ranked.len().saturating_sub(count))
    }

    fn warn_if_unscored(&self, checkpoint: &ManagedCheckpoint<T>) {
        let metrics = checkpoint.metrics();
        if let Some(score) = &self.policy.best
            && score.value(metrics).is_none()
        {
            let name = checkpoint.path().map(Path::to_string_lossy);
            tracing::warn!(
                "{} has no value for {} and ranks last: its metrics are {metrics:?}",
                name.as_deref().unwrap_or("a checkpoint in memory"),
                score.metric()
            );
        }
    }

    fn delete_pending(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        self.to_delete.retain(|path| {
            let mut kept = self.kept.iter().filter_map(ManagedCheckpoint::path);
            kept.any(|kept| depends_on(kept, path))
                || remove_tree(path)
                    .map_err(|error| outcome = Err(error))
                    .is_err()
        });
        outcome
    }
}

fn is_gone(path: &Path) -> bool {
    let found = path.symlink_metadata();
    found.is_err_and(|cause| cause.kind() == io::ErrorKind::NotFound)
}

/// Whether deleting `other` would damage `kept`: one contains the other, or `kept` is a symbolic
/// link into `other`.
fn depends_on(kept: &Path, other: &Path) -> bool {
    let overlaps = |kept: &Path| kept.starts_with(other) || other.starts_with(kept);
    overlaps(kept) || kept.canonicalize().is_ok_and(|target| overlaps(&target))
}

fn candidate<T>(checkpoint: &ManagedCheckpoint<T>) -> Candidate<'_> {
    Candidate {
        id: None,
        lineage: ckptsync_store::Lineage::NONE,
        name: "",
        step: checkpoint.step(),
        metrics: checkpoint.metrics(),
        best: None,
        damaged: false,
    }
}
