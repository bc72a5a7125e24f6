//! Checkpoints that the trainer saves where they are not watched, such as behind a link.

use std::sync::Arc;
use std::time::Duration;

use ckptsync_sync::blocking;
use ckptsync_watch::MissedCheckpoint;
use tokio::time::{Instant, sleep};

use super::Shared;

/// Returns when it has warned of one.
pub(super) async fn keep_looking(shared: Arc<Shared>) {
    loop {
        let started = Instant::now();
        if let Some(missed) = search(&shared).await {
            return tracing::warn!("{missed}");
        }
        // A link to a large data set must not keep a core busy.
        sleep((started.elapsed() * 500).clamp(Duration::from_secs(1), Duration::from_secs(300)))
            .await;
    }
}

pub(super) async fn search(shared: &Arc<Shared>) -> Option<MissedCheckpoint> {
    let shared = shared.clone();
    let searched = blocking(move || {
        let trainer = shared.pace().trainer;
        let spots = shared.local.lock().watcher.unwatched_paths(trainer);
        Ok(spots.search())
    });
    searched.await.ok()?
}
