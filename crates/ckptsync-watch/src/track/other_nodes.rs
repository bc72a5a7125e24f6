//! Hides the files that a restore brought from other nodes, so that they do not count as part of
//! this node's checkpoints.

use std::collections::HashMap;
use std::path::Path;

use ckptsync_core::Key;
use ckptsync_tree::{Entry, EntryKind, Stamp};

/// Files and links of other nodes, as a restore left them in DIR.
#[derive(Debug, Default)]
pub(crate) struct OtherNodesFiles(HashMap<Key, Stamp>);

impl OtherNodesFiles {
    /// Finds the `stored` files that are in `dir` and have not been rewritten. A restore may have
    /// given them earlier mtimes.
    pub fn in_dir(dir: &Path, stored: &[Entry]) -> Self {
        let untouched = |stored: &Entry| {
            let local = Entry::read(dir, &stored.path).ok()??;
            let is_same = local.kind == stored.kind
                && local.kind != EntryKind::Folder
                && (!local.is_file() || local.stamp.size == stored.stamp.size)
                && local.stamp.mtime_ns <= stored.stamp.mtime_ns;
            is_same.then_some((local.path, local.stamp))
        };
        Self(stored.iter().filter_map(untouched).collect())
    }

    /// Whether `entry` is one of them, and has not been written since.
    pub fn hides(&self, entry: &Entry) -> bool {
        self.0
            .get(&entry.path)
            .is_some_and(|stamp| stamp.same_write(&entry.stamp))
    }

    /// Whether any of them is one of `members`, or below one.
    pub fn is_among(&self, members: &[Key]) -> bool {
        let mut paths = self.0.keys();
        paths.any(|path| {
            members
                .iter()
                .any(|member| path.strip_prefix(member).is_some())
        })
    }
}
