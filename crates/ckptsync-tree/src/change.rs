//! The difference between two listings of the same files.

use std::collections::{BTreeSet, HashMap};

use ckptsync_core::Key;

use crate::entry::{Entry, EntryKind};

/// The files and links that differ between an earlier listing and a later one.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Change {
    /// Paths that only the later listing has.
    pub added: BTreeSet<Key>,
    /// Paths that both have, with different contents.
    pub rewritten: BTreeSet<Key>,
    /// Paths that only the earlier listing has.
    pub vanished: BTreeSet<Key>,
}

impl Change {
    /// Compares two listings. Folders are left out, because their stamps change whenever something
    /// happens inside them.
    ///
    /// With `strict`, a changed ctime counts as a write, which catches a writer that sets the mtime
    /// back. Use it only for files that we copy, since making a hard link changes the ctime too.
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

    /// Whether nothing has changed.
    pub fn is_none(&self) -> bool {
        !self.has_writes() && self.vanished.is_empty()
    }

    /// Whether any path was added or rewritten.
    pub fn has_writes(&self) -> bool {
        !self.added.is_empty() || !self.rewritten.is_empty()
    }

    /// Whether `path` was added or rewritten.
    pub fn is_written(&self, path: &Key) -> bool {
        self.added.contains(path) || self.rewritten.contains(path)
    }
}

fn is_same(old: &Entry, new: &Entry, strict: bool) -> bool {
    let (was, is) = (&old.stamp, &new.stamp);
    if old.kind != new.kind || !old.is_file() {
        return old.kind == new.kind;
    }
    // An entry that comes from a manifest has no inode.
    if was.inode == 0 {
        return (was.size, was.mtime_ns) == (is.size, is.mtime_ns);
    }
    match strict {
        true => was.same_content(is),
        false => was.same_write(is),
    }
}
