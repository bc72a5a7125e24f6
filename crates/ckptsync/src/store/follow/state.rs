//! What a follower keeps in its work folder: which checkpoints it has handled, and which files in its
//! folder are its own to delete.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use ckptsync_core::{Error, Key, Result};
use ckptsync_tree::{Entry, EntryKind, WorkDir, path_and_parents, walk};
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct State {
    /// The store and the folder that the rest is about.
    store: String,
    dir: String,
    /// What the store knows this follower by.
    pub name: u32,
    pub handled: BTreeSet<String>,
    /// What the last restore has put into the folder, with each folder before its contents.
    files: Vec<RestoredFile>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct RestoredFile {
    path: Key,
    /// The size and the mtime, unless it is a folder.
    stamp: Option<(u64, i64)>,
}

impl RestoredFile {
    fn of(entry: &Entry) -> Self {
        let is_folder = entry.kind == EntryKind::Folder;
        Self {
            path: entry.path.clone(),
            stamp: (!is_folder).then_some((entry.stamp.size, entry.stamp.mtime_ns)),
        }
    }

    /// Deletes it, or moves it to the same path in the folder `keep_in`. Whatever has been changed or
    /// added since the restore stays.
    fn remove_if_unchanged(&self, dir: &Path, keep_in: Option<&Path>) {
        if Entry::read(dir, &self.path).is_ok_and(|it| it.is_some_and(|it| Self::of(&it) == *self))
        {
            let path = dir.join(&self.path);
            let keep = |folder: &Path| {
                let parent = folder.join(self.path.parent().unwrap_or_default());
                fs::create_dir_all(parent).and_then(|()| fs::rename(&path, folder.join(&self.path)))
            };
            let _ = match (self.stamp, keep_in) {
                (Some(_), Some(folder)) => keep(folder).or_else(|_| fs::remove_file(&path)),
                (Some(_), None) => fs::remove_file(&path),
                (None, _) => fs::remove_dir(&path),
            };
        }
    }
}

impl State {
    /// Without a readable state for this store and folder, the follower starts from the beginning.
    pub fn load(work: &WorkDir, store: String, name: &str) -> Result<Self> {
        let (dir, bytes) = (
            work.dir_identity()?,
            fs::read(file(work)).unwrap_or_default(),
        );
        let [a, b, c, d, ..] = *blake3::hash(name.as_bytes()).as_bytes();
        Ok(match serde_json::from_slice::<Self>(&bytes) {
            Ok(state) if (&state.store, &state.dir) == (&store, &dir) => state,
            _ => Self {
                store,
                dir,
                name: u32::from_le_bytes([a, b, c, d]),
                ..Self::default()
            },
        })
    }

    pub fn save(&self, work: &WorkDir) -> Result<()> {
        let (file, temporary) = (file(work), file(work).with_extension("new"));
        let written = serde_json::to_vec(self)
            .map_err(Into::into)
            .and_then(|json| fs::write(&temporary, json));
        let renamed = written.and_then(|()| fs::rename(&temporary, &file));
        renamed.map_err(|cause| Error::io("write", &file, cause))
    }

    /// Deletes our files that are in the way of the `next` entries, or moves them to `keep_in`. One that
    /// is not in a folder of theirs stays if it looks the same, so that it is not fetched again.
    pub fn remove_replaced<'a>(
        &self,
        dir: &Path,
        next: impl Iterator<Item = &'a Entry>,
        keep_in: Option<&Path>,
    ) {
        let next: HashMap<&str, RestoredFile> = next
            .map(|it| (it.path.as_str(), RestoredFile::of(it)))
            .collect();
        for file in self.files.iter().rev() {
            let outermost = path_and_parents(file.path.as_str())
                .filter_map(|it| next.get(it))
                .last();
            if outermost.is_some_and(|it| it != file || it.stamp.is_none()) {
                file.remove_if_unchanged(dir, keep_in);
            }
        }
    }

    /// Moves our files outside the `restored` paths to `trash`, and notes those inside.
    pub fn replace_files(&mut self, dir: &Path, restored: &[Key], trash: &Path) {
        for file in self.files.iter().rev() {
            if restored
                .iter()
                .all(|top| file.path.strip_prefix(top).is_none())
            {
                file.remove_if_unchanged(dir, Some(trash));
            }
        }
        let entries = restored
            .iter()
            .flat_map(|top| walk(dir, top, |_| false).entries);
        self.files = entries.map(|it| RestoredFile::of(&it)).collect();
    }
}

fn file(work: &WorkDir) -> PathBuf {
    work.path().join("follow.json")
}
