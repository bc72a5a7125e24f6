//! Mirrors what is in DIR and is no checkpoint, such as logs, to the store's `files/`.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_sync::blocking;
use ckptsync_tree::{Entry, Stamp, Walk, WorkDir};
use ckptsync_watch::other_files;

use crate::keeper::Shared;
use crate::session::{Role, Session};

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
        // A file that was being rewritten goes with the next pass.
        if error.kind() != ErrorKind::SourceChanged {
            self.warn_once(format!("cannot mirror the other files: {error}"));
        }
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
        let (dir, scratch) = (session.work.dir(), session.work.scratch()?);
        while let Err(error) = session.role.send_files(dir, &scratch, &entries).await {
            if !matches!(error.kind(), ErrorKind::SourceChanged | ErrorKind::Io) {
                return Err(error);
            }
            // One file that cannot be read must not hold back the others.
            let (dir, tried) = (dir.to_owned(), entries.len());
            entries = blocking(move || {
                entries.retain(|entry| is_readable(&dir, entry));
                Ok(entries)
            })
            .await?;
            if entries.len() == tried {
                return Err(error);
            }
            if error.kind() == ErrorKind::Io {
                self.warn_once(error.to_string());
            }
        }
        let sent = entries.into_iter().map(|entry| (entry.path, entry.stamp));
        self.sent.extend(sent);
        Ok(())
    }

    pub fn warn_once(&mut self, message: String) {
        if self.warned.insert(message.clone()) {
            tracing::warn!("{message}");
        }
    }
}

/// Whether the bytes that were listed are still there.
fn is_readable(dir: &Path, entry: &Entry) -> bool {
    let metadata = File::open(dir.join(&entry.path)).and_then(|file| file.metadata());
    metadata.is_ok_and(|now| now.is_file() && now.len() >= entry.stamp.size)
}

async fn list(session: &Arc<Session<impl Role>>) -> Result<Walk> {
    let session = session.clone();
    blocking(move || Ok(other_files(session.work.dir(), &session.options.rules))).await
}
