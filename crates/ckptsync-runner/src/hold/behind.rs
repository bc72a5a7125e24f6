//! The parts of DIR whose latest save is not in the store yet. A tree that is stored meanwhile must keep
//! them as they were, or their files would be later than their checkpoints.

use std::collections::HashSet;
use std::sync::Arc;

use ckptsync_core::Key;
use ckptsync_tree::{Tree, path_and_parents};

#[derive(Debug, PartialEq)]
pub(crate) enum Behind {
    Trials(Vec<Key>),
    /// A save outside the trials is waiting, so only these trials are not behind.
    AllBut(Vec<Key>),
}

impl Behind {
    pub fn nothing() -> Self {
        Self::Trials(Vec::new())
    }

    /// `tree`, with what is behind as the `stored` tree has it.
    pub fn revert(&self, tree: Arc<Tree>, stored: &Tree) -> Arc<Tree> {
        let trials = match self {
            Self::Trials(trials) => return tree.reverting(trials, stored),
            Self::AllBut(trials) => HashSet::<&str>::from_iter(trials.iter().map(Key::as_str)),
        };
        let around: HashSet<&str> = trials.iter().flat_map(|it| path_and_parents(it)).collect();
        let is_behind = |path: &&str| {
            !around.contains(path) && !path_and_parents(path).any(|it| trials.contains(it))
        };
        let paths = [&*tree, stored].into_iter().flat_map(|tree| {
            let keys = tree.entries.iter().map(|it| &it.path).chain(&tree.deleted);
            keys.map(Key::as_str)
                .chain(tree.left_out.iter().map(|it| it.path.as_str()))
        });
        let behind = Vec::from_iter(paths.filter(is_behind).filter_map(|it| Key::new(it).ok()));
        tree.reverting(&behind, stored)
    }
}

#[cfg(test)]
mod tests {
    use ckptsync_tree::{TreeEntry, TreeKind};

    use super::*;

    fn tree_of(folders: &[&str]) -> Tree {
        let folder = |path: &&str| TreeEntry {
            path: Key::new(*path).unwrap(),
            kind: TreeKind::Folder,
            mode: 0o755,
            mtime_ns: 0,
        };
        Tree {
            entries: folders.iter().map(folder).collect(),
            ..Tree::default()
        }
    }

    #[test]
    fn while_a_save_outside_the_trials_waits_only_the_other_trials_move_on() {
        let stored = tree_of(&["old", "runs", "runs/a", "runs/a/old"]);
        let new = tree_of(&["new", "runs", "runs/a", "runs/a/new", "runs/b"]);
        let tree = Behind::AllBut(vec![Key::new("runs/a").unwrap()]).revert(Arc::new(new), &stored);
        let paths = Vec::from_iter(tree.entries.iter().map(|it| it.path.as_str()));
        assert_eq!(paths, ["old", "runs", "runs/a", "runs/a/new"]);
    }
}
