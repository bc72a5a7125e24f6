//! Restores from `files/` where the store has no tree, as in one that ckptsync 0.1.0 wrote.
//!
//! That version never deleted from `files/`, so it may hold journals and markers that are long gone
//! from DIR. Nothing says which, so those that could do harm are set aside and not restored.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use ckptsync_core::{Error, Key, Result};
use ckptsync_sync::blocking;
use ckptsync_tree::{
    Entry, SetAside, WorkDir, create_parents, is_work_dir_name, remove_tree, sqlite, walk,
};

use crate::{Store, display, paths};

/// A file whose name ends with one of these words tells a program to stop or to wait.
const MARKER_WORDS: [&str; 11] = [
    "abort",
    "halt",
    "incomplete",
    "kill",
    "lck",
    "lock",
    "pause",
    "pid",
    "running",
    "stop",
    "unfinished",
];
/// A larger file is more than a marker, as `uv.lock` is.
const LARGEST_MARKER: u64 = 1024;

impl Store {
    /// Restores the files that DIR lacks, and returns their paths.
    pub async fn restore_files(&self, work: &WorkDir) -> Result<Vec<Key>> {
        self.restore_files_from(paths::files_of(None), work, |_| true)
            .await
    }

    /// As [`Self::restore_files`], for a job that has or had several nodes. Node 0 also gets the
    /// files that were stored while the job had a single node.
    pub async fn restore_files_of(&self, rank: u32, work: &WorkDir) -> Result<Vec<Key>> {
        let mut restored = self
            .restore_files_from(paths::files_of(Some(rank)), work, |_| true)
            .await?;
        if rank == 0 {
            let of_no_node = |path: &Key| !paths::is_file_of_a_node(path);
            restored.extend(
                self.restore_files_from(paths::files_of(None), work, of_no_node)
                    .await?,
            );
        }
        Ok(restored)
    }

    async fn restore_files_from(
        &self,
        folder: Key,
        work: &WorkDir,
        is_wanted: fn(&Key) -> bool,
    ) -> Result<Vec<Key>> {
        let (dir, stage) = (work.dir().to_owned(), work.scratch()?.join("files"));
        remove_tree(&stage)?;
        fs::create_dir(&stage).map_err(|cause| Error::io("create", &stage, cause))?;
        let wanted = Arc::new({
            let dir = dir.clone();
            move |path: &Key| {
                // A journal could only harm a database that DIR has already.
                let database = sqlite::database_of(path.as_str()).map(|it| dir.join(it));
                is_wanted(path)
                    && dir.join(path).symlink_metadata().is_err()
                    && !database.is_some_and(|it| sqlite::is_database(&it))
                    && !path.as_str().split('/').any(is_work_dir_name)
            }
        });
        self.remote()
            .fetch_unlisted(&folder, wanted.clone(), &stage)
            .await?;
        let aside = work.begin_setting_aside();
        blocking(move || {
            let mut files = walk(&stage, &Key::root(), |_| false).complete()?;
            files.retain(|entry| entry.is_file() && wanted(&entry.path));
            let restored = place(files, &stage, &dir, &aside)?;
            remove_tree(&stage).map(|()| restored)
        })
        .await
    }
}

fn place(files: Vec<Entry>, stage: &Path, dir: &Path, aside: &SetAside) -> Result<Vec<Key>> {
    let is_journal = |entry: &Entry| {
        sqlite::database_of(entry.path.as_str())
            .is_some_and(|it| sqlite::is_database(&stage.join(it)))
    };
    let (doubtful, files): (Vec<_>, Vec<_>) = files
        .into_iter()
        .partition(|it| is_journal(it) || is_marker(it));
    for entry in files
        .iter()
        .filter(|it| sqlite::is_database(&stage.join(&it.path)))
    {
        apply_journal_if_it_helps(stage, &entry.path)?;
    }
    for entry in &doubtful {
        aside.take(stage, &entry.path)?;
    }
    if let Some(paths) = display::first_and_more(doubtful.iter().map(|it| &it.path)) {
        tracing::warn!(
            "did not restore {paths}: this store does not record whether such journals and markers were deleted, so they are in {}",
            aside.path().display()
        );
    }
    let mut restored = Vec::new();
    for Entry { path, .. } in files {
        let target = dir.join(&path);
        let moved = create_parents(dir, &path).and_then(|()| {
            fs::rename(stage.join(&path), &target)
                .map_err(|cause| Error::io("create", &target, cause))
        });
        match moved {
            Ok(()) => restored.push(path),
            // A log that cannot be put in place is no reason to stop the training from starting.
            Err(error) => tracing::warn!("{error}"),
        }
    }
    Ok(restored)
}

fn is_marker(entry: &Entry) -> bool {
    let name = entry.path.name().to_ascii_lowercase();
    let last_word = name.trim_end_matches(".txt").rsplit(['.', '-', '_']).next();
    entry.stamp.size <= LARGEST_MARKER && last_word.is_some_and(|it| MARKER_WORDS.contains(&it))
}

/// A journal that is as new as its database holds the last rows, or undoes half a transaction. A stale
/// one takes the database back in time. So it is applied only if the result is intact and has more rows.
fn apply_journal_if_it_helps(stage: &Path, path: &Key) -> Result<()> {
    let database = stage.join(path);
    let [alone, with_journal] =
        ["alone", "with-journal"].map(|it| stage.join(format!(".{it}.ckptsync")));
    fs::copy(&database, &alone).map_err(|cause| Error::io("copy", &database, cause))?;
    let has_journal = sqlite::journals_of(path.as_str())
        .iter()
        .any(|it| stage.join(it).exists());
    let is_applied = has_journal && sqlite::copy_idle(&database, &with_journal).is_ok();
    let (rows, rows_with_journal) = (
        sqlite::count_rows(&alone),
        is_applied
            .then(|| sqlite::count_rows(&with_journal))
            .flatten(),
    );
    if rows_with_journal > rows {
        fs::rename(&with_journal, &database)
            .map_err(|cause| Error::io("replace", &database, cause))?;
    } else if rows.is_none() {
        tracing::warn!(
            "the stored copy of {path} fails SQLite's integrity check; it was probably uploaded during a write"
        );
    }
    Ok(())
}
