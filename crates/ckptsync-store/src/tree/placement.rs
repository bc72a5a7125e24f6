//! The local half of restoring a tree: what differs, what to set aside, and the renames into DIR.
//! Everything here blocks.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ckptsync_core::{Error, Key, Result};
use ckptsync_sync::hash_file;
use ckptsync_tree::{
    Entry, EntryKind, OpenFiles, SetAside, Stamp, Tree, TreeEntry, TreeKind, path_and_parents,
    remove_tree, set_mtime, sqlite,
};

use super::disk::Scope;

/// The steps that make DIR hold a tree.
pub(super) struct Placement {
    dir: PathBuf,
    stage: PathBuf,
    tree: Arc<Tree>,
    /// The entries that DIR lacks or has in another form, as indices into the tree's.
    pub(super) wanted: Vec<usize>,
    /// The entries that DIR has, whose modes and mtimes may still differ.
    matching: Vec<usize>,
    deleted: Vec<Entry>,
}

/// What a [`Placement`] has done.
#[derive(Default)]
pub(super) struct Placed {
    pub(super) files: usize,
    pub(super) set_aside: Vec<Key>,
    /// The entries that could not be restored.
    pub(super) missing: BTreeSet<Key>,
}

impl Placement {
    /// Compares DIR with `tree`. The paths in `checkpoint` have just been restored, and are left alone.
    pub(super) fn plan(
        dir: &Path,
        stage: PathBuf,
        tree: Arc<Tree>,
        checkpoint: &[Key],
        scope: Scope,
    ) -> Result<Self> {
        let only_missing = scope != Scope::All;
        remove_tree(&stage)?;
        fs::create_dir(&stage).map_err(|cause| Error::io("create", &stage, cause))?;
        let restored: HashSet<&str> = checkpoint.iter().map(Key::as_str).collect();
        let parents: HashSet<&str> = restored
            .iter()
            .flat_map(|it| path_and_parents(it))
            .collect();
        let is_restored =
            |path: &Key| path_and_parents(path.as_str()).any(|it| restored.contains(it));
        let (mut local, open_files) = (LocalPaths::new(dir), OpenFiles::now());
        let (mut wanted, mut matching) = (Vec::new(), Vec::new());
        for (index, entry) in tree.entries.iter().enumerate() {
            let path = &entry.path;
            let is_in_the_way = !entry.is_folder() && parents.contains(path.as_str());
            if is_restored(path)
                || is_in_the_way
                || (scope == Scope::Inherited && !tree.inherited.contains(path))
            {
                continue;
            }
            match local.read(path) {
                None if only_missing && local.is_below_a_file(path) => {}
                None => wanted.push(index),
                Some(_) if only_missing => {}
                Some(found) if matches(dir, &found, entry) => matching.push(index),
                // Such as the file that a shell has redirected our own output to.
                Some(found) if found.is_file() && open_files.contains(&found) => {
                    tracing::warn!("{path} is not restored, because it is open for writing");
                }
                Some(_) => wanted.push(index),
            }
        }
        let deleted = tree
            .deleted
            .iter()
            .filter(|it| !only_missing && !is_restored(it) && !parents.contains(it.as_str()));
        // A folder that gives way to a file or a link is set aside as a whole.
        let is_replaced = |path: &Key| {
            std::iter::successors(path.parent(), Key::parent)
                .any(|it| tree.entry(&it).is_some_and(|it| !it.is_folder()))
        };
        let deleted = deleted
            .filter(|path| tree.entry(path).is_none() && !is_replaced(path))
            .filter_map(|path| local.read(path));
        let mut deleted: Vec<Entry> = deleted
            .filter(|it| !(it.is_file() && open_files.contains(it)))
            .collect();
        deleted.sort_unstable_by(|a, b| b.path.cmp(&a.path));
        Ok(Self {
            dir: dir.to_owned(),
            stage,
            tree,
            wanted,
            matching,
            deleted,
        })
    }

    /// Where the file with this index must be before [`Self::install`]. One that is not there is
    /// reported as missing.
    pub(super) fn staged(&self, index: usize) -> PathBuf {
        self.stage.join(index.to_string())
    }

    /// One path that cannot be created does not stop the others.
    pub(super) fn install(self, aside: &SetAside) -> Result<Placed> {
        let mut placed = Placed::default();
        if !self.wanted.is_empty() {
            fs::create_dir_all(&self.dir).map_err(|cause| Error::io("create", &self.dir, cause))?;
        }
        for entry in &self.deleted {
            if entry.kind == EntryKind::Folder {
                // This fails if it holds files that no tree ever had, and those stay.
                let _ = fs::remove_dir(self.dir.join(&entry.path));
            } else {
                self.set_aside(&entry.path, aside, &mut placed)?;
            }
        }
        for &index in &self.wanted {
            let entry = &self.tree.entries[index];
            let has_parent = entry
                .path
                .parent()
                .is_none_or(|it| !placed.missing.contains(&it));
            let is_staged = entry.content().is_none() || self.staged(index).exists();
            let created =
                (has_parent && is_staged).then(|| self.create(index, entry, aside, &mut placed));
            if let Some(Err(error)) = &created {
                tracing::warn!("{} is not restored: {error}", entry.path);
            }
            if !matches!(created, Some(Ok(()))) {
                placed.missing.insert(entry.path.clone());
            }
        }
        // Folders get their mtimes only now, since each rename into one has changed it.
        let entries = self
            .wanted
            .iter()
            .chain(&self.matching)
            .map(|&index| &self.tree.entries[index]);
        for entry in entries.filter(|it| !placed.missing.contains(&it.path)) {
            set_attributes(&self.dir.join(&entry.path), entry);
        }
        remove_tree(&self.stage).map(|()| placed)
    }

    fn create(
        &self,
        index: usize,
        entry: &TreeEntry,
        aside: &SetAside,
        placed: &mut Placed,
    ) -> Result<()> {
        let (target, staged) = (self.dir.join(&entry.path), self.staged(index));
        if entry.content().is_some() {
            set_attributes(&staged, entry);
        }
        if sqlite::is_database(&staged) {
            self.set_aside_journals(&entry.path, aside, placed)?;
        }
        self.set_aside(&entry.path, aside, placed)?;
        placed.files += usize::from(!entry.is_folder());
        match &entry.kind {
            TreeKind::Folder => fs::create_dir(&target),
            TreeKind::Symlink(text) => symlink(text, &target),
            TreeKind::File(_) => fs::rename(&staged, &target),
        }
        .map_err(|cause| Error::io("create", &target, cause))
    }

    fn set_aside(&self, path: &Key, aside: &SetAside, placed: &mut Placed) -> Result<()> {
        if sqlite::is_database(&self.dir.join(path)) {
            self.set_aside_journals(path, aside, placed)?;
        }
        if self.dir.join(path).symlink_metadata().is_ok() {
            aside.take(&self.dir, path)?;
            placed.set_aside.push(path.clone());
        }
        Ok(())
    }

    /// A journal beside any other version of its database would destroy that.
    fn set_aside_journals(
        &self,
        database: &Key,
        aside: &SetAside,
        placed: &mut Placed,
    ) -> Result<()> {
        let journals = sqlite::journals_of(database.as_str());
        journals
            .into_iter()
            .try_for_each(|journal| self.set_aside(&Key::new(journal)?, aside, placed))
    }
}

/// Changes only what differs. Some mounted file systems have neither modes nor settable times.
fn set_attributes(path: &Path, entry: &TreeEntry) {
    let set = || {
        let found = path
            .symlink_metadata()
            .map_err(|cause| Error::io("look at", path, cause))?;
        if Stamp::of(&found).mtime_ns != entry.mtime_ns {
            set_mtime(path, entry.mtime_ns)?;
        }
        // A folder that its owner cannot write to could not be restored into again.
        let mode = if entry.is_folder() {
            entry.mode | 0o700
        } else {
            entry.mode
        };
        if found.is_symlink() || found.permissions().mode() & 0o777 == mode {
            return Ok(());
        }
        fs::set_permissions(path, Permissions::from_mode(mode))
            .map_err(|cause| Error::io("set the mode of", path, cause))
    };
    if let Err(error) = set() {
        tracing::debug!("{error}");
    }
}

/// Looks up paths in DIR without going through a link.
struct LocalPaths<'a> {
    dir: &'a Path,
    folders: HashSet<Key>,
}

impl<'a> LocalPaths<'a> {
    fn new(dir: &'a Path) -> Self {
        Self {
            dir,
            folders: [Key::root()].into(),
        }
    }

    fn read(&mut self, path: &Key) -> Option<Entry> {
        let parent = path.parent()?;
        if !self.folders.contains(&parent) && self.read(&parent)?.kind != EntryKind::Folder {
            return None;
        }
        self.folders.insert(parent);
        Entry::read(self.dir, path).ok()?
    }

    fn is_below_a_file(&mut self, path: &Key) -> bool {
        let mut parents = std::iter::successors(path.parent(), Key::parent);
        parents.any(|it| {
            self.read(&it)
                .is_some_and(|it| it.kind != EntryKind::Folder)
        })
    }
}

fn matches(dir: &Path, found: &Entry, stored: &TreeEntry) -> bool {
    match (&found.kind, &stored.kind) {
        (EntryKind::Folder, TreeKind::Folder) => true,
        (EntryKind::Symlink(found), TreeKind::Symlink(stored)) => found == stored,
        (EntryKind::File, TreeKind::File(content)) => {
            let path = dir.join(&found.path);
            // With a journal, a database is not what its own bytes say.
            let has_journal = || {
                sqlite::journals_of(found.path.as_str())
                    .iter()
                    .any(|it| dir.join(it).exists())
            };
            found.stamp.size == content.size()
                && hash_file(&path).is_ok_and(|(_, hash)| Some(hash) == content.hash())
                && !(sqlite::is_database(&path) && has_journal())
        }
        _ => false,
    }
}
