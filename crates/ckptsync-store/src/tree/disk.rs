//! Decides whether DIR is to be made like the store's tree, or left alone.

use std::path::PathBuf;

use ckptsync_core::Key;
use ckptsync_tree::{Entry, Tree, walk};

/// What the caller knows about DIR, beyond what its [`TreeLog`](ckptsync_tree::TreeLog) says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskAge {
    /// It is left alone if it has held the store's tree.
    Unknown,
    /// It is left alone, because it has a later checkpoint that continues from the store's.
    Ahead,
    /// An earlier run has saved a checkpoint in it, and the store has none. It is left alone, and if
    /// another run has stored a tree, that is restored beside it.
    OnlyOneWithCheckpoint,
    /// It is made to hold the store's tree.
    Behind,
    /// A trainer is at work in it, so nothing is restored, and what it lacks is inherited.
    InUse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Replace,
    /// DIR is up to date, except for what its own trees have only inherited.
    FillInInherited,
    /// The tree is restored into `set-aside`.
    KeepAside,
    Nothing {
        is_current: bool,
    },
}

pub(super) struct Disk {
    pub(super) dir: PathBuf,
    pub(super) age: DiskAge,
    pub(super) has_held_tree: bool,
    /// Whether this node wrote the checkpoint. If DIR lacked that, its log has been cleared.
    pub(super) has_own_checkpoint: bool,
    /// The paths that have just been restored with the checkpoint.
    pub(super) restored: Vec<Key>,
}

impl Disk {
    /// This blocks.
    pub(super) fn action_for(&self, tree: &Tree) -> Action {
        let is_current = self.has_held_tree && (self.has_own_checkpoint || !self.was_emptied(tree));
        match self.age {
            DiskAge::InUse => Action::Nothing { is_current },
            DiskAge::Ahead => Action::FillInInherited,
            DiskAge::Unknown | DiskAge::OnlyOneWithCheckpoint if is_current => {
                Action::FillInInherited
            }
            DiskAge::OnlyOneWithCheckpoint => Action::KeepAside,
            DiskAge::Unknown | DiskAge::Behind => Action::Replace,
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
