//! Warns about large files in a DIR where nothing is recognised as a checkpoint.

use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::{Key, Result};
use ckptsync_store::display;
use ckptsync_sync::blocking;
use ckptsync_watch::{Watcher, other_files};
use tokio::time::{Instant, sleep};

use super::detector::Detector;
use crate::session::Session;

/// A file this large that is not a log may be a checkpoint under a name that we do not know.
const LARGE: u64 = 8 << 20;
const LOG_NAMES: &[&str] = &[
    "tfevents", ".log", ".txt", ".csv", ".jsonl", ".out", ".err", ".wandb",
];

/// Returns when it has warned, or when a checkpoint has been recognised.
pub(crate) async fn keep_checking(detector: Detector, session: Arc<Session>) -> Result<()> {
    loop {
        let started = Instant::now();
        if check(&detector, &session).await? {
            return Ok(());
        }
        // The pause grows with the walk, so that a million images do not keep a core busy.
        sleep((started.elapsed() * 200).max(Duration::from_secs(1))).await;
    }
}

/// Warns if there are large files and no checkpoint. Returns `false` if there is neither yet.
pub(crate) async fn check(detector: &Detector, session: &Arc<Session>) -> Result<bool> {
    if detector.ask(Watcher::has_recognised_any).await? {
        return Ok(true);
    }
    let session = session.clone();
    let walk =
        blocking(move || Ok(other_files(session.work.dir(), &session.options.rules))).await?;
    let warning = warning_for(walk.entries.iter().map(|it| (&it.path, it.stamp.size)));
    Ok(warning
        .inspect(|warning| tracing::warn!("{warning}"))
        .is_some())
}

/// The warning for the first of `files` that is large and not a log.
pub(crate) fn warning_for<'a>(files: impl Iterator<Item = (&'a Key, u64)>) -> Option<String> {
    let is_log = |path: &Key| LOG_NAMES.iter().any(|part| path.name().contains(part));
    let (path, size) = files
        .filter(|(path, size)| *size >= LARGE && !is_log(path))
        .min()?;
    Some(format!(
        "{path} is large ({}), but nothing here is recognised as a checkpoint, so it is only \
         mirrored like a log; if it is one, name it with --pattern, and with --marker the file \
         that is written last (`ckptsync scan` shows the effect)",
        display::size(size)
    ))
}
