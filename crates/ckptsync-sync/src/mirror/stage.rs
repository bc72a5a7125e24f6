//! A `SyncClient` sends only whole folders, so sending part of the source needs a staging folder.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use ckptsync_core::{Error, Key, Result};
use ckptsync_tree::{create_parents, link_or_copy};

use super::listing::{Filter, Item, Items};
use super::local;
use super::scratch::{Scratch, Temporary};
use crate::blocking;

/// A temporary folder with some of the source's items, as hard links where possible.
pub(super) struct Stage {
    folder: Temporary,
    _scratch: Scratch,
}

impl Stage {
    pub(super) async fn new(source: &Path, items: Items) -> Result<Self> {
        let source = source.to_owned();
        blocking(move || {
            let scratch = Scratch::for_source(&source);
            let stage = Self {
                folder: scratch.new_folder()?,
                _scratch: scratch,
            };
            for (path, item) in &items {
                stage.add(&source, path, item)?;
            }
            Ok(stage)
        })
        .await
    }

    pub(super) fn path(&self) -> &Path {
        &self.folder.0
    }

    fn add(&self, source: &Path, path: &Key, item: &Item) -> Result<()> {
        create_parents(self.path(), path)?;
        let (from, to) = (source.join(path), self.path().join(path));
        match item {
            Item::Folder(mode) => local::create_folder(self.path(), path, *mode),
            Item::Link(text) => symlink(text, &to).map_err(|cause| Error::io("create", &to, cause)),
            _ => match link_or_copy(&from, &to) {
                Err(_) if matches!(from.try_exists(), Ok(false)) => Ok(()),
                linked => linked,
            },
        }
    }
}

/// Whether `source`, whose listing is `items`, also holds something that `filter` hides.
pub(super) async fn has_hidden_files(
    source: &Path,
    items: &Items,
    filter: &Filter,
) -> Result<bool> {
    let folders = items
        .iter()
        .filter(|(_, item)| item.is_folder())
        .map(|(path, _)| path.clone());
    let folders: Vec<Key> = folders.chain([Key::root()]).collect();
    let (source, filter) = (source.to_owned(), filter.clone());
    let holds_one = move |folder: &Key| {
        let names = fs::read_dir(source.join(folder))
            .into_iter()
            .flatten()
            .flatten();
        let mut names = names.filter_map(|item| Key::new(item.file_name().to_str()?).ok());
        names.any(|name| filter.hides(&folder.join(&name)))
    };
    blocking(move || Ok(folders.iter().any(holds_one))).await
}
