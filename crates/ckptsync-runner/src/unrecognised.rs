//! Warns of large files in a DIR where nothing is recognised as a checkpoint.

use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::Key;
use ckptsync_store::display;
use ckptsync_sync::blocking;
use ckptsync_watch::other_files;
use tokio::time::{Instant, sleep};

use crate::keeper::Shared;

/// A file this large that is no log may be a checkpoint under a name that we do not know.
const LARGE: u64 = 8 << 20;
const LOG_NAMES: &[&str] = &[
    "tfevents", ".log", ".txt", ".csv", ".jsonl", ".out", ".err", ".wandb",
];

/// Returns when it has warned, or when there is no more reason to.
pub(crate) async fn keep_looking(shared: Arc<Shared>) {
    loop {
        let started = Instant::now();
        if is_settled(&shared).await {
            return;
        }
        // A folder of a million images must not keep a core busy.
        sleep((started.elapsed() * 200).max(Duration::from_secs(1))).await;
    }
}

/// Warns if there are large files and no checkpoint. Returns `false` if there is neither.
pub(crate) async fn is_settled(shared: &Arc<Shared>) -> bool {
    let shared = shared.clone();
    let settled = blocking(move || {
        let has_recognised = || shared.local.lock().watcher.has_recognised_any();
        if shared.pace().has_named_unrecognised || has_recognised() {
            return Ok(true);
        }
        let session = &shared.session;
        let files = other_files(session.work.dir(), &session.options.rules).entries;
        let Some(warning) = warning_of(files.iter().map(|file| (&file.path, file.stamp.size)))
        else {
            return Ok(false);
        };
        shared.update_pace(|pace| pace.has_named_unrecognised = true);
        tracing::warn!("{warning}");
        Ok(true)
    });
    settled.await.unwrap_or(true)
}

/// A warning of the first of `files` that is large and no log.
pub(crate) fn warning_of<'a>(files: impl Iterator<Item = (&'a Key, u64)>) -> Option<String> {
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
