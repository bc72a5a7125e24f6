//! What a commit holds, in a form that compares with a local folder.

use ckptsync_core::Result;
use ckptsync_tree::{Entry, EntryKind, Stamp};

use crate::manifest::{Content, StoredEntry};
use crate::{Checkpoint, Store};

impl Store {
    /// The files, folders and links of `checkpoint`, companions included. Their stamps have only
    /// a size and an mtime.
    pub async fn entries(&self, checkpoint: &Checkpoint) -> Result<Vec<Entry>> {
        let manifest = self.read_manifest(checkpoint.version).await?;
        Ok(manifest.entries.into_iter().map(as_local).collect())
    }
}

fn as_local(stored: StoredEntry) -> Entry {
    let (kind, size) = match stored.content {
        Content::File(file) => (EntryKind::File, file.size),
        Content::Folder => (EntryKind::Folder, 0),
        Content::Symlink(target) => (EntryKind::Symlink(target), 0),
    };
    Entry {
        path: stored.path,
        kind,
        mode: stored.mode,
        stamp: Stamp {
            size,
            mtime_ns: stored.mtime_ns,
            ..Stamp::default()
        },
    }
}
