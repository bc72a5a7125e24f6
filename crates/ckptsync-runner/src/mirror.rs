//! Copies the files in DIR that are not checkpoints, such as logs, to the store's `files/`.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_sync::blocking;
use ckptsync_tree::{Entry, Stamp, Walk};
use ckptsync_watch::other_files;

use crate::session::{Session, StoreAccess};

pub(crate) struct Mirror<A> {
    session: Arc<Session<A>>,
    sent: HashMap<Key, Stamp>,
    /// The files and the messages that have been warned about.
    warned: HashSet<String>,
}

#[derive(Default)]
pub(crate) struct Mirrored {
    /// Whether the store now has every file that can be read.
    pub is_complete: bool,
    /// Whether anything was sent, which may have left records to collect.
    pub has_sent: bool,
}

impl<A: StoreAccess> Mirror<A> {
    /// The files that were just `restored` count as uploaded.
    pub async fn new(session: &Arc<Session<A>>, restored: Vec<Key>) -> Result<Self> {
        let session = session.clone();
        blocking(move || {
            let read = |path| Entry::read(session.work.dir(), path).ok()?;
            let entries = restored.iter().filter_map(read);
            Ok(Self {
                sent: entries.map(|entry| (entry.path, entry.stamp)).collect(),
                session,
                warned: HashSet::new(),
            })
        })
        .await
    }

    /// Sends what has changed, and warns about failures. The only error that it returns is that
    /// another writer has taken over.
    pub async fn pass(&mut self) -> Result<Mirrored> {
        match self.send_changed().await {
            Err(error) if error.kind() != ErrorKind::Replaced => {
                self.warn_once(format!("cannot mirror the other files: {error}"));
                Ok(Mirrored::default())
            }
            result => result,
        }
    }

    /// The paths and sizes of the files that the store has.
    pub fn sent(&self) -> impl Iterator<Item = (&Key, u64)> {
        self.sent.iter().map(|(path, stamp)| (path, stamp.size))
    }

    pub fn warn_once(&mut self, message: String) {
        if self.warned.insert(message.clone()) {
            tracing::warn!("{message}");
        }
    }

    async fn send_changed(&mut self) -> Result<Mirrored> {
        let session = self.session.clone();
        let entries = self.changed().await?;
        let (dir, scratch) = (session.work.dir(), session.work.scratch()?);
        let failures = session.access.send_files(dir, &scratch, &entries).await?;
        self.warn_about(&failures);
        let has_sent = !entries.is_empty();

        let failed: HashSet<_> = failures.into_iter().map(|(path, _)| path).collect();
        let (failed, sent): (Vec<_>, Vec<_>) = entries
            .into_iter()
            .partition(|it| failed.contains(&it.path));
        self.sent
            .extend(sent.into_iter().map(|it| (it.path, it.stamp)));
        blocking(move || {
            let is_complete = !failed.iter().any(|it| is_readable(session.work.dir(), it));
            Ok(Mirrored {
                is_complete,
                has_sent,
            })
        })
        .await
    }

    async fn changed(&mut self) -> Result<Vec<Entry>> {
        let session = self.session.clone();
        let walk = move || Ok(other_files(session.work.dir(), &session.options.rules));
        let Walk {
            mut entries,
            failures,
        } = blocking(walk).await?;
        for failure in failures {
            self.warn_once(failure.to_string());
        }
        entries.retain(Entry::is_file);
        let has_changed = |entry: &Entry| self.sent.get(&entry.path) != Some(&entry.stamp);
        // A tool that copies folders may delete from `files/` whatever one call leaves out.
        let sends_all =
            self.session.store().moves_only_folders() && entries.iter().any(has_changed);
        entries.retain(|entry| sends_all || has_changed(entry));
        Ok(entries)
    }

    /// One line for the files that fail for the first time. A file that was being rewritten is not
    /// worth one, since the next pass sends it.
    fn warn_about(&mut self, failures: &[(Key, Error)]) {
        let mut new = failures.iter().filter(|(path, error)| {
            error.kind() != ErrorKind::SourceChanged && self.warned.insert(path.to_string())
        });
        if let Some((path, error)) = new.next() {
            match new.count() {
                0 => tracing::warn!("cannot mirror {path}: {error}"),
                more => tracing::warn!("cannot mirror {path} and {more} more: {error}"),
            }
        }
    }
}

/// Whether the bytes that were listed are still there to be sent.
fn is_readable(dir: &Path, entry: &Entry) -> bool {
    let metadata = File::open(dir.join(&entry.path)).and_then(|file| file.metadata());
    metadata.is_ok_and(|now| now.is_file() && now.len() >= entry.stamp.size)
}
