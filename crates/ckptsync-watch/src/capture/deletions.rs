//! Completes a captured tree from the one before it: what has been deleted, and what is inherited.

use std::collections::{BTreeSet, HashSet};

use ckptsync_core::Key;
use ckptsync_tree::{Tree, TreeEntry, path_and_parents};

use super::walker::Listing;

/// How many deletions a tree remembers. A disk that is older than all of them keeps those files.
const DELETIONS_KEPT: usize = 10_000;

/// Keeps the entries that this disk has never had, until it has something else in their place.
pub(super) fn carry_inherited(previous: &Tree, tree: &mut Tree) {
    let (mut carried, mut folders) = (Vec::new(), BTreeSet::new());
    for entry in previous
        .inherited
        .iter()
        .filter_map(|path| previous.entry(path))
    {
        let parent = entry.path.parent().unwrap_or_default();
        let has_parent = parent.is_root()
            || folders.contains(&parent)
            || tree.entry(&parent).is_some_and(TreeEntry::is_folder);
        if has_parent && tree.entry(&entry.path).is_none() {
            folders.extend(entry.is_folder().then(|| entry.path.clone()));
            carried.push(entry.clone());
        }
    }
    if !carried.is_empty() {
        tree.inherited = carried.iter().map(|entry| entry.path.clone()).collect();
        tree.entries.extend(carried);
        tree.entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    }
}

/// The earlier deletions that still hold, followed by the new ones. `companions` are those that DIR had
/// at the `previous` capture.
pub(super) fn deleted_paths(
    previous: &Tree,
    companions: &[Key],
    now: &Listing,
    tree: &Tree,
) -> Vec<Key> {
    let present: HashSet<&str> = now.left_out.iter().map(|it| it.path.as_str()).collect();
    let is_absent = |path: &&Key| {
        let may_be_there =
            present.contains("") || path_and_parents(path.as_str()).any(|it| present.contains(it));
        !may_be_there && tree.entry(path).is_none()
    };
    let entries = previous.entries.iter().map(|it| &it.path);
    let candidates = previous.deleted.iter().chain(entries).chain(companions);
    let mut deleted: Vec<Key> = candidates.filter(is_absent).cloned().collect();
    deleted.drain(..deleted.len().saturating_sub(DELETIONS_KEPT));
    deleted
}
