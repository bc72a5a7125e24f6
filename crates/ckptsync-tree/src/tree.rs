//! What DIR held at one moment, apart from its checkpoints.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use ckptsync_core::Key;

use crate::content::Content;

/// The logs, state files, links and folders of DIR at one moment.
#[derive(Clone, Debug, Default)]
pub struct Tree {
    /// Tells it from every other tree.
    pub id: TreeId,
    /// Sorted by path. The folder of each entry is an entry too.
    pub entries: Vec<TreeEntry>,
    /// The paths that earlier trees had and that have been deleted since, oldest first.
    pub deleted: Vec<Key>,
    /// The entries that were taken over from an earlier tree, because the disk never had them.
    pub inherited: BTreeSet<Key>,
    /// What DIR held that the entries do not show, or do not show as it was.
    pub left_out: Vec<LeftOut>,
}

/// Identifies a tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TreeId {
    /// A random number for the process that captured it.
    pub run: u64,
    /// Counts the captures of that process.
    pub number: u64,
}

/// One path in a [`Tree`].
#[derive(Clone, Debug)]
pub struct TreeEntry {
    /// Its path in DIR.
    pub path: Key,
    /// What it is.
    pub kind: TreeKind,
    /// The permission bits.
    pub mode: u32,
    /// The last write, in nanoseconds since 1970.
    pub mtime_ns: i64,
}

/// What a [`TreeEntry`] is.
#[derive(Clone, Debug)]
pub enum TreeKind {
    /// A regular file.
    File(Arc<Content>),
    /// A folder.
    Folder,
    /// A symbolic link, with its target.
    Symlink(String),
}

/// A path that a tree lacks, with everything below it, or has only in an earlier or unstable form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeftOut {
    /// Its path in DIR. This is not a [`Key`], because the name may be the reason.
    pub path: String,
    /// Why, as a clause such as "it matches --exclude".
    pub reason: String,
    /// Whether this happens in any healthy run, and so is not worth a warning.
    pub is_routine: bool,
}

impl LeftOut {
    /// The reason for a path that would not stand still.
    pub const KEPT_CHANGING: &str =
        "it kept changing while DIR was read, so it may be from another moment";

    /// The reason for a checkpoint, a companion or a pointer.
    pub const CHECKPOINT: &str = "it is stored only as a checkpoint, or with one";

    /// An omission that the user should hear about.
    pub fn new(path: impl ToString, reason: impl ToString) -> Self {
        Self {
            path: path.to_string(),
            reason: reason.to_string(),
            is_routine: false,
        }
    }

    /// An omission that any healthy run has.
    pub fn routine(path: impl ToString, reason: impl ToString) -> Self {
        Self {
            is_routine: true,
            ..Self::new(path, reason)
        }
    }
}

impl TreeEntry {
    /// Its contents, if it is a file.
    pub fn content(&self) -> Option<&Arc<Content>> {
        match &self.kind {
            TreeKind::File(content) => Some(content),
            _ => None,
        }
    }

    /// Whether it is a folder.
    pub fn is_folder(&self) -> bool {
        matches!(self.kind, TreeKind::Folder)
    }

    /// Whether nothing worth storing differs. A folder's mtime changes with every checkpoint that is
    /// written into it, so it does not count.
    pub fn is_same(&self, other: &Self) -> bool {
        let is_same_kind = match (&self.kind, &other.kind) {
            (TreeKind::File(a), TreeKind::File(b)) => {
                a.is_same(b) && self.mtime_ns == other.mtime_ns
            }
            (TreeKind::Folder, TreeKind::Folder) => true,
            (TreeKind::Symlink(a), TreeKind::Symlink(b)) => a == b,
            _ => false,
        };
        is_same_kind && self.path == other.path && self.mode == other.mode
    }
}

impl Tree {
    /// The entry at `path`.
    pub fn entry(&self, path: &Key) -> Option<&TreeEntry> {
        let index = self.entries.binary_search_by(|it| it.path.cmp(path));
        index.ok().map(|index| &self.entries[index])
    }

    /// The files, each with its contents.
    pub fn files(&self) -> impl Iterator<Item = (&Key, &Arc<Content>)> {
        let entries = self.entries.iter();
        entries.filter_map(|entry| Some((&entry.path, entry.content()?)))
    }

    /// This tree, but with `paths` and everything below them as `earlier` has them.
    pub fn reverting(self: Arc<Self>, paths: &[Key], earlier: &Self) -> Arc<Self> {
        if paths.is_empty() {
            return self;
        }
        let paths: HashSet<&str> = paths.iter().map(Key::as_str).collect();
        let is_reverted = |path: &str| path_and_parents(path).any(|it| paths.contains(it));
        let mut tree = Arc::unwrap_or_clone(self);
        tree.entries.retain(|it| !is_reverted(it.path.as_str()));
        tree.deleted.retain(|it| !is_reverted(it.as_str()));
        tree.inherited.retain(|it| !is_reverted(it.as_str()));
        tree.left_out.retain(|it| !is_reverted(&it.path));

        let folders = tree.entries.iter().filter(|it| it.is_folder());
        let mut folders: HashSet<Key> = folders.map(|it| it.path.clone()).collect();
        for entry in &earlier.entries {
            let has_parent = |it: Key| it.is_root() || folders.contains(&it);
            if is_reverted(entry.path.as_str()) && entry.path.parent().is_some_and(has_parent) {
                folders.extend(entry.is_folder().then(|| entry.path.clone()));
                tree.inherited
                    .extend(earlier.inherited.get(&entry.path).cloned());
                tree.entries.push(entry.clone());
            }
        }
        let deleted = earlier.deleted.iter().filter(|it| is_reverted(it.as_str()));
        tree.deleted.extend(deleted.cloned());
        let left_out = earlier.left_out.iter().filter(|it| is_reverted(&it.path));
        tree.left_out.extend(left_out.cloned());
        tree.entries.sort_by(|a, b| a.path.cmp(&b.path));
        Arc::new(tree)
    }

    /// The omissions that are worth a warning.
    pub fn unusual_omissions(&self) -> impl Iterator<Item = &LeftOut> {
        self.left_out.iter().filter(|it| !it.is_routine)
    }

    /// Whether storing `other` would add nothing to this one.
    pub fn is_same(&self, other: &Self) -> bool {
        // A checkpoint that is new in DIR gets a commit, and with it a tree, of its own.
        let listed: HashSet<&str> = self.left_out.iter().map(|it| it.path.as_str()).collect();
        let is_known =
            |it: &LeftOut| it.reason == LeftOut::CHECKPOINT || listed.contains(it.path.as_str());
        other.left_out.iter().all(is_known)
            && self.changed_paths(other).next().is_none()
            && self.unusual_omissions().eq(other.unusual_omissions())
    }

    /// The paths that were added, changed or removed on the way to `later`.
    pub fn changed_paths<'a>(&'a self, later: &'a Self) -> impl Iterator<Item = &'a Key> {
        let changed = later
            .entries
            .iter()
            .filter(|new| !self.entry(&new.path).is_some_and(|old| old.is_same(new)));
        let removed = self
            .entries
            .iter()
            .filter(|old| later.entry(&old.path).is_none());
        changed.chain(removed).map(|entry| &entry.path)
    }
}

/// `path` itself, and each folder above it from the innermost to the outermost.
pub fn path_and_parents(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0))
}
