//! What a folder holds, in one form for every backend.

use std::collections::BTreeMap;

use ckptsync_core::{Error, Key};
use ckptsync_tree::{Globs, is_work_dir_name};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Item {
    File(FileInfo),
    /// With its mode, where the backend has one.
    Folder(Option<u32>),
    Link(String),
    /// The target cannot hold it. What the target has in its place is left alone.
    Skipped,
}

impl Item {
    pub(super) fn is_folder(&self) -> bool {
        matches!(self, Self::Folder(_))
    }

    pub(super) fn as_file(&self) -> Option<&FileInfo> {
        match self {
            Self::File(file) => Some(file),
            _ => None,
        }
    }

    pub(super) fn size(&self) -> u64 {
        self.as_file().map_or(0, |file| file.size)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct FileInfo {
    pub(super) size: u64,
    /// Differs whenever the bytes do. `None` where nothing that reliable is known.
    pub(super) version: Option<String>,
    /// Of a local file.
    pub(super) mode: Option<u32>,
    /// Of a local file: its device and inode.
    pub(super) identity: Option<(u64, u64)>,
}

/// Each folder sorts before what it holds.
pub(super) type Items = BTreeMap<Key, Item>;

#[derive(Debug, Default)]
pub(super) struct Listing {
    pub(super) items: Items,
    /// While there is one, the items are not all.
    pub(super) failures: Vec<Error>,
}

impl Listing {
    pub(super) fn has_no_files(&self) -> bool {
        self.items
            .values()
            .all(|item| matches!(item, Item::Folder(_) | Item::Skipped))
    }
}

/// What a mirror leaves alone on both sides.
#[derive(Clone, Debug, Default)]
pub(super) struct Filter {
    pub(super) excludes: Globs,
    /// Our cache, if it is inside one of the folders.
    pub(super) cache: Option<Key>,
}

impl Filter {
    pub(super) fn hides(&self, path: &Key) -> bool {
        self.excludes.matches(path)
            || path.as_str().split('/').any(is_work_dir_name)
            || self
                .cache
                .as_ref()
                .is_some_and(|cache| path.strip_prefix(cache).is_some())
    }
}

/// `path`, and then each folder above it but the root.
pub(super) fn ancestors(path: &Key) -> impl Iterator<Item = Key> + use<> {
    std::iter::successors(Some(path.clone()), Key::parent).take_while(|path| !path.is_root())
}
