//! Node 0's task that sends a save's closed files while the trainer writes the others.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use ckptsync_core::{Key, Result};
use ckptsync_sync::blocking;
use ckptsync_tree::{Entry, OpenFiles, SMALL_FILE, Stamp, walk};
use tokio::time::{Instant, sleep};

use super::state::{SaveUnderWay, UploadState};
use crate::options::POLL_INTERVAL;

/// The pause after a look at the save is at least this many times as long as the look.
const PAUSE_FACTOR: u32 = 4;

/// Never returns.
pub(crate) async fn keep_sending(state: Arc<UploadState>) -> Result<()> {
    let (mut saves, mut files) = (state.save_under_way.subscribe(), LargeFiles::default());
    loop {
        let save = saves.wait_for(Option::is_some).await.ok();
        let Some(save) = save.and_then(|it| it.clone()) else {
            return Ok(());
        };
        let (started, session) = (Instant::now(), state.session.clone());
        let closed;
        (closed, files) =
            blocking(move || Ok((files.closed(session.work.dir(), &save), files))).await?;
        // A finished checkpoint needs the link more, and this one may have finished meanwhile.
        if state.can_write() && !state.queue.lock().has_pending() {
            let session = &state.session;
            if let Err(error) = session.access.send_early(session.work.dir(), &closed).await
                && !state.stop_if_replaced(&error)
            {
                tracing::debug!("{error}");
            }
        }
        sleep(POLL_INTERVAL.max(started.elapsed() * PAUSE_FACTOR)).await;
    }
}

/// The files of a save that are worth sending early: each with its stamp at the last look, and whether
/// it was closed.
#[derive(Default)]
struct LargeFiles(HashMap<Key, (Stamp, bool)>);

impl LargeFiles {
    /// Those that have not changed since the last look, and are neither open for writing nor cut short.
    fn closed(&mut self, dir: &Path, save: &SaveUnderWay) -> Vec<Entry> {
        let (before, mut open_files) = (std::mem::take(&mut self.0), None);
        let members = save.members.iter();
        let mut files = Vec::from_iter(members.flat_map(|it| walk(dir, it, |_| false).entries));
        files.retain(|file| {
            // Under a fixed name, an older file is from the save before, and is about to be replaced.
            if !file.is_file()
                || file.stamp.size <= SMALL_FILE
                || file.stamp.mtime_ns <= save.after_ns
            {
                return false;
            }
            let steady = before
                .get(&file.path)
                .filter(|it| it.0.same_write(&file.stamp));
            let is_closed = steady.is_some_and(|&(_, was_closed)| {
                was_closed
                    || !(open_files.get_or_insert_with(OpenFiles::now).contains(file)
                        || ckptsync_watch::is_torn(&dir.join(&file.path)))
            });
            self.0.insert(file.path.clone(), (file.stamp, is_closed));
            is_closed
        });
        files
    }
}
