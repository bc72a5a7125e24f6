//! The entries of a commit, in a form that can be compared with a local folder.

use ckptsync_core::{Key, Result};
use ckptsync_tree::{Entry, EntryKind, Stamp};

use crate::manifest::{Content, StoredEntry};
use crate::{Checkpoint, Node, Store};

/// A checkpoint's files, folders and links, companions included, as one node sees them. Their
/// stamps have only a size and an mtime.
#[derive(Debug, Default)]
pub struct Entries {
    /// The entries that this node's trainer wrote.
    pub own: Vec<Entry>,
    /// The entries that other nodes wrote.
    pub others: Vec<Entry>,
    /// Whether the job has as many nodes as the one that saved the checkpoint, and this node wrote
    /// at least one file that is not a companion.
    pub has_part: bool,
    /// The paths of this node's companions.
    pub companions: Vec<Key>,
}

impl Store {
    /// Reads the entries of `checkpoint`, as `node` sees them.
    pub async fn entries(&self, checkpoint: &Checkpoint, node: &Node) -> Result<Entries> {
        let mut manifest = self.read_manifest(checkpoint.version).await?;
        let is_same_job = manifest.nodes == node.count;
        if is_same_job {
            manifest = node.narrow(manifest)?;
        }
        let mut entries = Entries::default();
        for entry in manifest.entries {
            let is_own = entry.content == Content::Folder || node.owns(&entry);
            entries.has_part |= is_same_job && is_own && entry.file().is_some() && !entry.companion;
            entries
                .companions
                .extend((is_own && entry.companion).then(|| entry.path.clone()));
            match is_own {
                true => entries.own.push(as_local(entry)),
                false => entries.others.push(as_local(entry)),
            }
        }
        Ok(entries)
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
