//! The hidden folder in which files are written before they are renamed into place.
//!
//! There is one such folder for the whole root, so the leftovers of a killed process can be found
//! without walking the tree. A file in it is named `<hash of the key>-<upload id>`. The folder is
//! removed when it becomes empty.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ckptsync_core::Key;

use crate::failure::is_absent;
use crate::folders;

pub(crate) const FOLDER_NAME: &str = ".ckptsync-partial";

/// If a file has not been written to for this long, its writer is assumed to be dead.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 60 * 60);
const ID_DIGITS: usize = 16;

pub(crate) struct StagingFolder(PathBuf);

impl StagingFolder {
    pub(crate) fn of(folder: &Path) -> Self {
        Self(folder.join(FOLDER_NAME))
    }

    /// Creates an empty file for `key`, and returns it with its id.
    pub(crate) fn create(&self, key: &Key) -> io::Result<(StagedFile, String)> {
        let id = format!(
            "{:0ID_DIGITS$x}",
            getrandom::u64().map_err(io::Error::other)?
        );
        let path = self.path(key, &id);
        let file = folders::create_in(&self.0, || File::create_new(&path))?;
        let path = RemoveOnDrop(Some(path));
        Ok((StagedFile { file, path }, id))
    }

    /// The path of the upload `id`. Ids are read back from the store and cannot be trusted, so this
    /// returns `None` for an id that this module could not have made.
    pub(crate) fn upload(&self, key: &Key, id: &str) -> Option<PathBuf> {
        let is_ours = id.len() == ID_DIGITS && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_ours.then(|| self.path(key, id))
    }

    /// Removes the staged files of `keys`, and any abandoned ones. A file that cannot be removed is
    /// left for the next call.
    pub(crate) fn remove_leftovers(&self, keys: &[Key]) {
        let Ok(entries) = fs::read_dir(&self.0) else {
            return;
        };
        let key_hashes: HashSet<String> = keys.iter().map(key_hash).collect();
        for entry in entries.flatten() {
            let name = entry.file_name();
            let owner = name.to_str().and_then(|name| name.split_once('-'));
            if owner.is_some_and(|(key_hash, _)| key_hashes.contains(key_hash))
                || entry.metadata().is_ok_and(|file| is_abandoned(&file))
            {
                let _ = fs::remove_file(entry.path());
            }
        }
        let _ = fs::remove_dir(&self.0);
    }

    fn path(&self, key: &Key, id: &str) -> PathBuf {
        self.0.join(format!("{}-{id}", key_hash(key)))
    }
}

/// Staged files are named by a hash, because the key's own name could be too long to take a suffix.
fn key_hash(key: &Key) -> String {
    blake3::hash(key.as_str().as_bytes()).to_hex()[..24].to_owned()
}

fn is_abandoned(file: &Metadata) -> bool {
    let age = file.modified().ok().and_then(|then| then.elapsed().ok());
    age.is_some_and(|age| age > ABANDONED_AFTER)
}

/// Removes a staged file, and also the staging folder if it is then empty.
pub(crate) fn discard(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(cause) if !is_absent(&cause) => return Err(cause),
        _ => {}
    }
    if let Some(folder) = path.parent() {
        let _ = fs::remove_dir(folder);
    }
    Ok(())
}

/// An open file in a staging folder.
pub(crate) struct StagedFile {
    pub(crate) file: File,
    pub(crate) path: RemoveOnDrop,
}

/// The path of a staged file. The file is removed when this is dropped.
pub(crate) struct RemoveOnDrop(Option<PathBuf>);

impl RemoveOnDrop {
    pub(crate) fn as_path(&self) -> &Path {
        self.0.as_deref().unwrap_or(Path::new(""))
    }

    pub(crate) fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for RemoveOnDrop {
    fn drop(&mut self) {
        if let Some(path) = &self.0 {
            let _ = discard(path);
        }
    }
}
