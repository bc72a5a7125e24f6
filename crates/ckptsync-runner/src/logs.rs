//! Mirrors what is in DIR and is no checkpoint, such as logs, to the store's `files/`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_store::words;
use ckptsync_sync::blocking;
use ckptsync_tree::{Entry, Stamp, Walk, WorkDir};
use ckptsync_watch::other_files;
use tokio::time::{Instant, sleep};

use crate::keeper::{Shared, lock};
use crate::session::{Role, Session};

/// A file this large that is no log may be a checkpoint under a name that we do not know.
const LARGE: u64 = 8 << 20;
const LOG_NAMES: &[&str] = &[
    "tfevents", ".log", ".txt", ".csv", ".jsonl", ".out", ".err", ".wandb",
];

#[derive(Default)]
pub(crate) struct Logs {
    sent: HashMap<Key, Stamp>,
    warned: HashSet<String>,
}

impl Logs {
    /// Takes `restored` for sent. Blocks.
    pub fn new(work: &WorkDir, restored: &[Key]) -> Self {
        let entries = restored
            .iter()
            .filter_map(|path| Entry::read(work.dir(), path).ok()?);
        Self {
            sent: entries.map(|entry| (entry.path, entry.stamp)).collect(),
            ..Self::default()
        }
    }

    /// Sends what has changed, and returns whether the store took it.
    pub async fn mirror(&mut self, shared: &Shared) -> bool {
        match self.send_changed(&shared.session).await {
            Ok(()) => return true,
            Err(error) if shared.note_if_replaced(&error) => {}
            Err(error) => self.warn_of(&error),
        }
        false
    }

    pub fn warn_of(&mut self, error: &Error) {
        self.warn_once(format!("cannot mirror the other files: {error}"));
    }

    /// The paths and sizes of the files that were sent.
    pub fn sent(&self) -> impl Iterator<Item = (&Key, u64)> {
        self.sent.iter().map(|(path, stamp)| (path, stamp.size))
    }

    pub async fn send_changed(&mut self, session: &Arc<Session<impl Role>>) -> Result<()> {
        let Walk {
            mut entries,
            failures,
        } = list(session).await?;
        failures
            .iter()
            .for_each(|failure| self.warn_once(failure.to_string()));
        entries.retain(Entry::is_file);
        let is_new = |entry: &Entry| self.sent.get(&entry.path) != Some(&entry.stamp);
        let sends_all = session.store().moves_only_folders() && entries.iter().any(is_new);
        entries.retain(|entry| sends_all || is_new(entry));
        let (mut batches, scratch) = (vec![&entries[..]], session.work.scratch()?);
        while let Some(batch) = batches.pop() {
            let sent = session
                .role
                .send_files(session.work.dir(), &scratch, batch)
                .await;
            match sent.map_err(|error| (error.kind(), error)) {
                Ok(()) => self
                    .sent
                    .extend(batch.iter().map(|entry| (entry.path.clone(), entry.stamp))),
                // One file that cannot be read must not hold back the others.
                Err((ErrorKind::SourceChanged | ErrorKind::Io, _)) if batch.len() > 1 => {
                    batches.extend(batch.chunks(batch.len().div_ceil(2)));
                }
                Err((ErrorKind::SourceChanged, _)) => {}
                Err((ErrorKind::Io, error)) => self.warn_once(error.to_string()),
                Err((_, error)) => return Err(error),
            }
        }
        Ok(())
    }

    pub fn warn_once(&mut self, message: String) {
        if self.warned.insert(message.clone()) {
            tracing::warn!("{message}");
        }
    }
}

async fn list(session: &Arc<Session<impl Role>>) -> Result<Walk> {
    let session = session.clone();
    blocking(move || Ok(other_files(session.work.dir(), &session.options.rules))).await
}

/// Returns when it has warned, or when there is no more reason to.
pub(crate) async fn keep_looking_for_unrecognised(shared: Arc<Shared>) {
    loop {
        let started = Instant::now();
        if is_unrecognised_settled(&shared).await {
            return;
        }
        // A folder of a million images must not keep a core busy.
        sleep((started.elapsed() * 200).max(Duration::from_secs(1))).await;
    }
}

/// Warns if there are large files and no checkpoint. Returns `false` if there is neither.
pub(crate) async fn is_unrecognised_settled(shared: &Arc<Shared>) -> bool {
    let shared = shared.clone();
    let settled = blocking(move || {
        let has_recognised = || lock(&shared.local).watcher.has_recognised_any();
        if shared.pace().has_named_unrecognised || has_recognised() {
            return Ok(true);
        }
        let session = &shared.session;
        let files = other_files(session.work.dir(), &session.options.rules).entries;
        let Some(warning) = unrecognised(files.iter().map(|file| (&file.path, file.stamp.size)))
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
pub(crate) fn unrecognised<'a>(files: impl Iterator<Item = (&'a Key, u64)>) -> Option<String> {
    let is_log = |path: &Key| LOG_NAMES.iter().any(|part| path.name().contains(part));
    let (path, size) = files
        .filter(|(path, size)| *size >= LARGE && !is_log(path))
        .min()?;
    Some(format!(
        "{path} is large ({}), but nothing here is recognised as a checkpoint, so it is only \
         mirrored like a log; if it is one, name it with --pattern, and with --marker the file \
         that is written last (`ckptsync scan` shows the effect)",
        words::size(size)
    ))
}
