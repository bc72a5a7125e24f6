//! What a commit holds, in a form that compares with a local folder.

use ckptsync_core::Result;
use ckptsync_tree::{Entry, EntryKind, Stamp};

use crate::manifest::{Content, StoredEntry};
use crate::{Checkpoint, Node, Store};

impl Store {
    /// The files, folders and links of `checkpoint`, companions included. Their stamps have only
    /// a size and an mtime. The first list has those of `node`, and the second the other nodes'.
    pub async fn entries(
        &self,
        checkpoint: &Checkpoint,
        node: &Node,
    ) -> Result<(Vec<Entry>, Vec<Entry>)> {
        let mut manifest = self.read_manifest(checkpoint.version).await?;
        if manifest.nodes == node.count {
            manifest = node.narrow(manifest)?;
        }
        let (mut own, mut others) = (Vec::new(), Vec::new());
        for entry in manifest.entries {
            match entry.content == Content::Folder || node.owns(&entry) {
                true => own.push(as_local(entry)),
                false => others.push(as_local(entry)),
            }
        }
        Ok((own, others))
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
