//! A folder whose files can be listed and read one by one.

use std::path::{Path, PathBuf};

use ckptsync_core::{Error, Key, Result};

use super::cache::Hashes;
use super::listing::{FileInfo, Filter, Items, Listing};
use super::local;
use super::objects::Objects;
use crate::{Hash, Meter, TransferContext, blocking};

#[derive(Clone, Debug)]
pub(super) enum Side {
    Local(PathBuf),
    Objects(Objects),
}

impl Side {
    pub(super) fn name_of(&self, path: &Key) -> String {
        match self {
            Self::Local(root) if path.is_root() => root.display().to_string(),
            Self::Local(root) => root.join(path).display().to_string(),
            Self::Objects(objects) => objects.location().join(path).to_string(),
        }
    }

    /// A folder that does not exist yet is empty.
    pub(super) async fn list_as_target(&self, filter: &Filter) -> Result<Listing> {
        match self {
            Self::Local(root) if matches!(root.try_exists(), Ok(false)) => Ok(Listing::default()),
            Self::Local(root) => local::list(root, filter, false).await,
            Self::Objects(objects) => objects.list(filter).await,
        }
    }

    pub(super) async fn stat(&self, path: &Key) -> Result<Option<FileInfo>> {
        match self {
            Self::Local(root) => Ok(local::stat(&root.join(path))),
            Self::Objects(objects) => objects.stat(path).await,
        }
    }

    /// The file's hash, from `known` if it is there, and otherwise by reading the file.
    pub(super) async fn hash(&self, path: &Key, file: &FileInfo, known: &Hashes) -> Result<Hash> {
        match known.get(path, file) {
            Some(hash) => Ok(hash),
            None => self.read(path, file, None, known).await,
        }
    }

    /// Hashes the file, and with `copy` also writes it to that new file. The context's bandwidth
    /// limit applies to a local copy.
    pub(super) async fn read(
        &self,
        path: &Key,
        file: &FileInfo,
        copy: Option<(&Path, &TransferContext, &Meter)>,
        known: &Hashes,
    ) -> Result<Hash> {
        let (hash, version) = match self {
            Self::Local(root) => local::read(root.join(path), copy).await?,
            Self::Objects(objects) => {
                let hash = objects
                    .read(path, file, copy.map(|(copy, _, meter)| (copy, meter)))
                    .await?;
                (hash, file.version.clone())
            }
        };
        known.note(path, version, hash);
        Ok(hash)
    }

    /// Deletes `paths`, which are all in `items`. Returns the files that were deleted, and the
    /// failures.
    pub(super) async fn delete(
        &self,
        paths: &[Key],
        items: &Items,
    ) -> Result<(Vec<Key>, Vec<Error>)> {
        match self {
            Self::Local(root) => {
                let paths: Vec<_> = paths
                    .iter()
                    .map(|path| (path.clone(), items[path].is_folder()))
                    .collect();
                let root = root.clone();
                blocking(move || {
                    let (mut deleted, mut failures) = (Vec::new(), Vec::new());
                    for (path, is_folder) in paths {
                        match local::delete(&root.join(&path), is_folder) {
                            Ok(()) => deleted.extend((!is_folder).then_some(path)),
                            Err(failure) => failures.push(failure),
                        }
                    }
                    Ok((deleted, failures))
                })
                .await
            }
            Self::Objects(Objects { engine, folder }) => {
                let files = files_among(paths, items);
                let keys: Vec<Key> = files.iter().map(|path| folder.join(path)).collect();
                Ok(match engine.delete(&keys).await {
                    Ok(()) => (files, Vec::new()),
                    Err(failure) => (Vec::new(), vec![failure]),
                })
            }
        }
    }
}

pub(super) fn files_among(paths: &[Key], items: &Items) -> Vec<Key> {
    paths
        .iter()
        .filter(|path| !items[path].is_folder())
        .cloned()
        .collect()
}
