//! The local half of a restore: finds what DIR already has, prepares the staging folder, and
//! renames the result into DIR.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use ckptsync_core::{Error, Key, Result};
use ckptsync_sync::hash_file;
use ckptsync_tree::{
    Entry, EntryKind, WorkDir, create_parents, link_or_copy, remove_tree, set_mtime, walk,
};
use jiff::Timestamp;

use crate::fetch::Fetches;
use crate::manifest::{Content, Manifest, StoredEntry};
use crate::packed::Earlier;

/// A checkpoint on its way into DIR. Everything here blocks.
pub(super) struct Placement {
    dir: PathBuf,
    stage: PathBuf,
    /// Whether the backend can fetch the rest of a file.
    can_resume: bool,
    trees: Vec<Tree>,
    fetches: Fetches,
    mtime_shift: i64,
}

/// An outermost entry and all below it, which one rename puts in place.
struct Tree {
    /// The outermost first.
    entries: Vec<StoredEntry>,
    already_right: bool,
}

/// A checkpoint that is in DIR.
#[derive(Clone, Debug)]
pub(super) struct Placed {
    pub(super) tops: Vec<Key>,
    pub(super) fetched: u64,
    pub(super) mtime_shift: i64,
}

impl Placement {
    /// Fills the staging folder with the files that are available locally. `least_shift` is how far
    /// the mtimes of a newer checkpoint have been moved back.
    pub(super) fn prepare(
        manifest: Manifest,
        dir: PathBuf,
        (stage, can_resume): (PathBuf, bool),
        least_shift: i64,
        now: Timestamp,
    ) -> Result<Self> {
        let trees = trees_of(&manifest);
        // Frameworks pick and rotate checkpoints by mtime. If the clock of the machine that saved
        // was ahead of ours, all mtimes are moved back by the same amount, which keeps their order.
        let latest = manifest
            .entries
            .iter()
            .map(|entry| entry.mtime_ns)
            .max()
            .unwrap_or(0);
        let now = i64::try_from(now.as_nanosecond()).unwrap_or(i64::MAX);
        let mut placement = Self {
            stage: own_stage(&stage, &manifest)?,
            can_resume,
            dir,
            trees: Vec::new(),
            fetches: Fetches::default(),
            mtime_shift: latest.saturating_sub(now).max(least_shift),
        };
        for mut tree in trees {
            tree.already_right = placement.stage_tree(&tree)?;
            placement.trees.push(tree);
        }
        Ok(placement)
    }

    pub(super) fn building_on(mut self, earlier: Earlier) -> Self {
        self.fetches.earlier = earlier.into();
        self
    }

    pub(super) fn fetches(&self) -> &Fetches {
        &self.fetches
    }

    /// Returns `true` if DIR has exactly this tree. Otherwise notes the files to fetch.
    fn stage_tree(&mut self, tree: &Tree) -> Result<bool> {
        let top = &tree.top().path;
        create_parents(&self.dir, top)?;
        let local = walk(&self.dir, top, |_| false);
        let right = matching(&self.dir, &local.entries, &tree.entries);
        if local.failures.is_empty()
            && local.entries.len() == right.len()
            && !right.contains(&false)
        {
            return Ok(true);
        }
        create_parents(&self.stage, top)?;
        let earlier = walk(&self.stage, top, |_| false).entries;
        let staged = matching(&self.stage, &earlier, &tree.entries);
        for ((entry, in_dir), in_stage) in tree.entries.iter().zip(right).zip(staged) {
            if in_stage && !matches!(entry.content, Content::Symlink(_)) {
                continue;
            }
            let path = self.stage.join(&entry.path);
            let stored = entry.stored_as.as_ref().unwrap_or(&entry.path);
            if let Some(file) = entry.file().filter(|_| self.can_resume && !in_dir)
                && is_partial_download(&earlier, &entry.path, file.size)
            {
                self.fetches.add_begun(stored, file, path);
                continue;
            }
            remove_tree(&path)?;
            match &entry.content {
                Content::Folder => {
                    fs::create_dir(&path).map_err(|cause| Error::io("create", &path, cause))?
                }
                Content::File(_) if in_dir => link_or_copy(&self.dir.join(&entry.path), &path)?,
                Content::File(file) => self.fetches.add(stored, file, Some(path)),
                // Links come last, so that nothing can be written through one.
                Content::Symlink(_) => {}
            }
        }
        Ok(false)
    }

    /// Adds links, modes and mtimes, once every file has arrived.
    pub(super) fn finish_stage(self) -> Result<Self> {
        for entry in self
            .trees
            .iter()
            .filter(|tree| !tree.already_right)
            .flat_map(|tree| &tree.entries)
        {
            if let Content::Symlink(target) = &entry.content {
                create_parents(&self.stage, &entry.path)?;
                let path = self.stage.join(&entry.path);
                symlink(target, &path)
                    .map_err(|cause| Error::io("create the link", &path, cause))?;
            }
        }
        for tree in &self.trees {
            let root = if tree.already_right {
                &self.dir
            } else {
                &self.stage
            };
            for entry in &tree.entries {
                // Some mounted file systems have neither modes nor settable times.
                if let Err(error) = self.set_attributes(&root.join(&entry.path), entry) {
                    tracing::debug!("{error}");
                }
            }
        }
        Ok(self)
    }

    fn set_attributes(&self, path: &Path, entry: &StoredEntry) -> Result<()> {
        set_mtime(path, entry.mtime_ns.saturating_sub(self.mtime_shift))?;
        let mode = match entry.content {
            Content::File(_) => entry.mode,
            // A folder that its owner cannot write to can be neither renamed nor rotated.
            Content::Folder => entry.mode | 0o700,
            Content::Symlink(_) => return Ok(()),
        };
        fs::set_permissions(path, Permissions::from_mode(mode))
            .map_err(|cause| Error::io("set the mode of", path, cause))
    }

    /// Renames each tree into DIR, after setting aside what is there.
    pub(super) fn install(self, work: &WorkDir, fetched: u64) -> Result<Placed> {
        for tree in self.trees.iter().filter(|tree| !tree.already_right) {
            let top = &tree.top().path;
            create_parents(&self.dir, top)?;
            let target = self.dir.join(top);
            if target.symlink_metadata().is_ok() {
                let moved_to = work.set_aside(top)?;
                tracing::info!(
                    "moved {top} to {}: it differs from the stored one",
                    moved_to.display()
                );
            }
            fs::rename(self.stage.join(top), &target)
                .map_err(|cause| Error::io("create", &target, cause))?;
        }
        Ok(Placed {
            tops: self
                .trees
                .iter()
                .map(|tree| tree.top().path.clone())
                .collect(),
            fetched,
            mtime_shift: self.mtime_shift,
        })
    }
}

/// Sets aside each file in DIR that has the name of a folder above the entries of `manifest`.
pub(super) fn set_aside_files_in_the_way(manifest: &Manifest, work: &WorkDir) -> Result<()> {
    let tops = manifest.entries.iter().map(|it| &manifest.top_of(it).path);
    let above = tops.flat_map(|top| std::iter::successors(top.parent(), Key::parent));
    for folder in std::collections::BTreeSet::from_iter(above) {
        let path = work.dir().join(&folder);
        // Whatever is behind a link may not be in DIR at all.
        let mut parents = std::iter::successors(folder.parent(), Key::parent);
        if path.symlink_metadata().is_ok_and(|it| it.is_file())
            && !parents.any(|it| !it.is_root() && work.dir().join(it).is_symlink())
        {
            let moved_to = work.set_aside(&folder)?;
            tracing::info!(
                "moved {folder} to {}: the stored one is a folder",
                moved_to.display()
            );
        }
    }
    Ok(())
}

impl Tree {
    fn top(&self) -> &StoredEntry {
        &self.entries[0]
    }
}

/// The checkpoint's own trees come first, so a pointer never names what is not there yet.
fn trees_of(manifest: &Manifest) -> Vec<Tree> {
    let mut by_top: BTreeMap<(bool, &Key), Vec<StoredEntry>> = BTreeMap::new();
    for entry in &manifest.entries {
        let top = manifest.top_of(entry);
        by_top
            .entry((top.companion, &top.path))
            .or_default()
            .push(entry.clone());
    }
    by_top
        .into_values()
        .map(|entries| Tree {
            entries,
            already_right: false,
        })
        .collect()
}

/// This version's folder in the stage. What was staged for any other is deleted.
fn own_stage(stage: &Path, manifest: &Manifest) -> Result<PathBuf> {
    let own = stage.join(manifest.version.to_string());
    if !own.is_dir() {
        remove_tree(stage)?;
        fs::create_dir_all(&own).map_err(|cause| Error::io("create", &own, cause))?;
    }
    Ok(own)
}

/// Whether `staged`, a walk of the stage, has a file at `path` that a download of `size` bytes can go on
/// with. One with several links is also a file in DIR, which must not be written to.
fn is_partial_download(staged: &[Entry], path: &Key, size: u64) -> bool {
    let found = staged.binary_search_by(|it| it.path.cmp(path));
    found.map(|index| &staged[index]).is_ok_and(|it| {
        it.is_file() && it.stamp.links == 1 && it.stamp.size <= size && it.mode & 0o200 != 0
    })
}

/// For each of `wanted`, whether `local`, a walk of `root`, has it with the same content.
fn matching(root: &Path, local: &[Entry], wanted: &[StoredEntry]) -> Vec<bool> {
    let matches = |stored: &StoredEntry| {
        let Ok(index) = local.binary_search_by(|entry| entry.path.cmp(&stored.path)) else {
            return false;
        };
        match (&stored.content, &local[index].kind) {
            (Content::Folder, EntryKind::Folder) => true,
            (Content::Symlink(stored), EntryKind::Symlink(local)) => stored == local,
            (Content::File(file), EntryKind::File) => {
                local[index].stamp.size == file.size
                    && hash_file(&root.join(&stored.path))
                        .is_ok_and(|found| found == (file.size, file.hash))
            }
            _ => false,
        }
    };
    wanted.iter().map(matches).collect()
}
