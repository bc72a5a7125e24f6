//! How a unit's files differ from those of the version that was last seen to finish.

use std::collections::{BTreeSet, HashMap};

use ckptsync_core::Key;
use ckptsync_tree::{Entry, EntryKind};

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Change {
    pub added: BTreeSet<Key>,
    pub rewritten: BTreeSet<Key>,
    pub vanished: BTreeSet<Key>,
}

impl Change {
    /// Folders are left out: their stamps move with whatever happens in them.
    ///
    /// With `strict`, a moved ctime counts as a write. That catches a writer who puts the mtime
    /// back, but suits only files that we copy, since our own hard links move it too.
    pub fn between(before: &[Entry], after: &[Entry], strict: bool) -> Self {
        let is_leaf = |entry: &&Entry| entry.kind != EntryKind::Folder;
        let before = before.iter().filter(is_leaf);
        let mut before: HashMap<_, _> = before.map(|entry| (&entry.path, entry)).collect();
        let mut change = Self::default();
        for entry in after.iter().filter(is_leaf) {
            match before.remove(&entry.path) {
                None => change.added.insert(entry.path.clone()),
                Some(old) if is_same(old, entry, strict) => continue,
                Some(_) => change.rewritten.insert(entry.path.clone()),
            };
        }
        change.vanished = before.into_keys().cloned().collect();
        change
    }

    pub fn is_none(&self) -> bool {
        !self.has_writes() && self.vanished.is_empty()
    }

    pub fn has_writes(&self) -> bool {
        !self.added.is_empty() || !self.rewritten.is_empty()
    }

    pub fn is_written(&self, path: &Key) -> bool {
        self.added.contains(path) || self.rewritten.contains(path)
    }
}

fn is_same(old: &Entry, new: &Entry, strict: bool) -> bool {
    let (was, is) = (&old.stamp, &new.stamp);
    if old.kind != new.kind || !old.is_file() {
        return old.kind == new.kind;
    }
    // A version that is known from a manifest has no inode.
    if was.inode == 0 {
        return (was.size, was.mtime_ns) == (is.size, is.mtime_ns);
    }
    match strict {
        true => was.same_content(is),
        false => was.same_write(is),
    }
}
