//! Looks for checkpoints that the trainer saves where they are not watched, such as behind a link.

use std::time::Duration;

use ckptsync_core::Result;
use ckptsync_sync::blocking;
use ckptsync_watch::MissedCheckpoint;
use tokio::time::{Instant, sleep};

use super::detector::Detector;

/// Returns when it has warned about one.
pub(crate) async fn keep_searching(detector: Detector) -> Result<()> {
    loop {
        let started = Instant::now();
        if let Some(missed) = search(&detector).await? {
            tracing::warn!("{missed}");
            return Ok(());
        }
        // The pause grows with the search, so that a link to a large data set does not keep a core busy.
        let pause = started.elapsed() * 500;
        sleep(pause.clamp(Duration::from_secs(1), Duration::from_secs(300))).await;
    }
}

pub(crate) async fn search(detector: &Detector) -> Result<Option<MissedCheckpoint>> {
    let trainer = detector.trainer();
    let paths = detector.ask(move |it| it.unwatched_paths(trainer)).await?;
    blocking(move || Ok(paths.search())).await
}
