//! Lists objects. Symlinks are followed, as they are when an object is read.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ckptsync_core::{Error, ErrorKind, Key, ObjectInfo, ObjectStream, Result};
use futures::stream::{self, StreamExt, TryStreamExt};
use walkdir::WalkDir;

use crate::failure::{blocking, failure, is_absent};
use crate::{folders, staging};

const BATCH: usize = 256;

/// The version includes the ctime, which reveals an edit whose mtime was reset, and the inode,
/// which reveals a replaced file.
pub(crate) fn describe(key: Key, file: &Metadata) -> ObjectInfo {
    let version = format!(
        "{:x}-{:x}-{:x}.{:x}-{:x}.{:x}",
        file.ino(),
        file.len(),
        file.mtime(),
        file.mtime_nsec(),
        file.ctime(),
        file.ctime_nsec()
    );
    ObjectInfo::new(key, file.len(), Some(version))
}

pub(crate) fn list(root: PathBuf, folder: &Key) -> ObjectStream<'static> {
    let start = root.join(folder);
    let walk = async move {
        let checked = blocking(move || folders::check_root(&root).map(|()| root));
        Ok(batches(objects(checked.await?, start)))
    };
    stream::once(walk).try_flatten().boxed()
}

/// The folders directly in `folder`. This blocks.
pub(crate) fn folders_in(root: &Path, folder: &Key) -> Result<Vec<Key>> {
    folders::check_root(root)?;
    let path = root.join(folder);
    let items = match path.read_dir().and_then(Iterator::collect) {
        Err(cause) if can_be_skipped(&path, &cause) => Vec::new(),
        items => items.map_err(|cause| failure("list", &path, cause))?,
    };
    let visible = items
        .into_iter()
        .filter(|item| item.file_name() != staging::FOLDER_NAME && item.path().is_dir());
    visible.map(|item| key_of(&item.path(), root)).collect()
}

fn batches(
    objects: impl Iterator<Item = Result<ObjectInfo>> + Send + 'static,
) -> ObjectStream<'static> {
    let batches = stream::try_unfold(Some(objects), |objects| async move {
        let Some(mut objects) = objects else {
            return Ok(None);
        };
        blocking(move || {
            let batch: Vec<_> = objects.by_ref().take(BATCH).collect();
            let rest = (batch.len() == BATCH).then_some(objects);
            Ok(Some((stream::iter(batch), rest)))
        })
        .await
    });
    batches.try_flatten().boxed()
}

fn objects(root: PathBuf, start: PathBuf) -> impl Iterator<Item = Result<ObjectInfo>> {
    let entries = WalkDir::new(&start).follow_links(true).min_depth(1);
    let visible = entries
        .into_iter()
        .filter_entry(|entry| entry.file_name() != staging::FOLDER_NAME);
    visible.filter_map(move |entry| {
        let found = entry.and_then(|entry| Ok((entry.metadata()?, entry)));
        match found {
            Ok((file, entry)) if file.is_file() => {
                Some(key_of(entry.path(), &root).map(|key| describe(key, &file)))
            }
            Ok(_) => None,
            Err(error) => {
                let path = error.path().unwrap_or(&start).to_owned();
                let cause = error.into_io_error().unwrap_or_else(|| {
                    io::Error::other("it is a symlink to one of its parent folders")
                });
                (!can_be_skipped(&path, &cause)).then(|| Err(failure("list", &path, cause)))
            }
        }
    })
}

fn can_be_skipped(path: &Path, cause: &io::Error) -> bool {
    // A broken symlink may point to a disk that is not mounted, so it does not count as deleted.
    let deleted = is_absent(cause) && !path.is_symlink();
    // Every ext4 volume has this folder, and only root may read it.
    let reserved = cause.kind() == io::ErrorKind::PermissionDenied && path.ends_with("lost+found");
    deleted || reserved
}

fn key_of(path: &Path, root: &Path) -> Result<Key> {
    let text = path.strip_prefix(root).ok().and_then(Path::to_str);
    text.and_then(|text| Key::new(text).ok()).ok_or_else(|| {
        let message =
            format!("cannot list {path:?}: its name is not UTF-8 or contains a control character");
        Error::new(ErrorKind::Invalid, message).with_hint("rename it or move it away")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    // This does not use a real folder, because tests may run as root, who can read any folder.
    #[test]
    fn lost_and_found_is_the_only_unreadable_folder_that_is_skipped() {
        let denied = io::ErrorKind::PermissionDenied.into();
        assert!(can_be_skipped(Path::new("/mnt/lost+found"), &denied));
        assert!(!can_be_skipped(Path::new("/mnt/commits"), &denied));
    }
}
