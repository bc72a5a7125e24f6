//! Decides whether DIR is to be made like the store's tree, or left alone.

use std::path::PathBuf;

use ckptsync_core::Key;
use ckptsync_tree::{Entry, Tree, walk};

/// What the caller knows about DIR, beyond what its [`TreeLog`](ckptsync_tree::TreeLog) says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskAge {
    /// It is left alone if it has held the store's tree.
    Unknown,
    /// It has a later checkpoint than the store, and so is left alone. If another disk has stored a tree
    /// since, that is restored into `set-aside`.
    Ahead,
    /// It is made to hold the store's tree.
    Behind,
    /// A trainer is at work in it, so nothing is restored, and what it lacks is inherited.
    InUse,
}

/// Which entries of a tree are restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    /// Whatever differs, and what the tree records as deleted is set aside.
    All,
    /// Those that DIR lacks.
    Missing,
    /// Those that DIR lacks because its own trees have only inherited them.
    Inherited,
}

pub(super) struct Disk {
    pub(super) dir: PathBuf,
    pub(super) age: DiskAge,
    pub(super) has_held_tree: bool,
    pub(super) lacks_files: bool,
    /// Whether this node wrote the checkpoint. If DIR has been emptied, `lacks_files` then shows it.
    pub(super) has_own_checkpoint: bool,
    /// The paths that have just been restored with the checkpoint.
    pub(super) restored: Vec<Key>,
}

impl Disk {
    /// This blocks.
    pub(super) fn scope_for(&self, tree: &Tree) -> Scope {
        if self.age == DiskAge::Behind || !self.has_held_tree {
            Scope::All
        } else if self.lacks_files || (!self.has_own_checkpoint && self.was_emptied(tree)) {
            Scope::Missing
        } else {
            Scope::Inherited
        }
    }

    /// Whether DIR has lost all its files, as it does after `rm -r DIR/*`.
    fn was_emptied(&self, tree: &Tree) -> bool {
        let is_hidden = |path: &Key| path.as_str().starts_with('.');
        let mut files = tree.files().filter(|(path, _)| !is_hidden(path)).peekable();
        let others = || {
            walk(&self.dir, &Key::root(), |path| {
                is_hidden(path) || self.restored.contains(path)
            })
        };
        files.peek().is_some()
            && !files.any(|(path, _)| self.dir.join(path).exists())
            && !others().entries.iter().any(Entry::is_file)
    }
}
