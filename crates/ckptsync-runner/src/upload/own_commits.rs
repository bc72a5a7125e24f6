//! Notices the checkpoints that the trainer commits by itself, through the Python package.
//!
//! Later trees must go with those. The checkpoint before is no longer the one that a run resumes from,
//! and the trainer may prune it.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ckptsync_core::Result;
use tokio::time::sleep;

use super::state::UploadState;
use crate::options::POLL_INTERVAL;
use crate::session::Session;

/// Names the file that the package creates after each commit, so that the store need not be polled.
pub(crate) const VARIABLE: &str = "CKPTSYNC_COMMIT_MARKER";
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// The other nodes' trees would not follow, so there is none in a job with several.
pub(crate) fn marker(session: &Session) -> Option<PathBuf> {
    (session.access.nodes() == 1).then(|| session.work.path().join("has-committed"))
}

/// Never returns.
pub(crate) async fn keep_adopting(state: Arc<UploadState>) -> Result<()> {
    loop {
        let has_failed = adopt(&state).await.is_err();
        sleep(if has_failed {
            PAUSE_AFTER_FAILURE
        } else {
            POLL_INTERVAL
        })
        .await;
    }
}

/// Begins a moment for the store's newest checkpoint, if the trainer has committed that.
pub(crate) async fn adopt(state: &UploadState) -> Result<()> {
    let is_marked = marker(&state.session).is_some_and(|it| std::fs::remove_file(it).is_ok());
    if !(state.has_own_commit.fetch_or(is_marked, Ordering::Relaxed) || is_marked) {
        return Ok(());
    }
    let newest = state.session.store().catalog().await?.checkpoints.pop();
    state.has_own_commit.store(false, Ordering::Relaxed);
    // New moments begin under this lock.
    let mut queue = state.queue.lock();
    if let Some(newest) = newest.filter(|it| queue.adopt(it)) {
        state.trees.moments.begin(None).set_checkpoint(newest.id);
    }
    Ok(())
}
