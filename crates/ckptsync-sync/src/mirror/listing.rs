//! What a folder holds, in one form for every backend.

use std::collections::BTreeMap;

use ckptsync_core::{Error, Key};
use ckptsync_tree::{Globs, is_work_dir_name};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Item {
    File(FileInfo),
    /// A folder, with its mode if the backend has one.
    Folder(Option<u32>),
    Link(String),
    /// Something that the target cannot store. Whatever the target has at that path is left alone.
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
    /// Text that changes whenever the bytes do, or `None` if nothing that reliable is known.
    pub(super) version: Option<String>,
    /// The permission bits, for a local file.
    pub(super) mode: Option<u32>,
    /// The device and inode, for a local file.
    pub(super) identity: Option<(u64, u64)>,
}

/// Each folder sorts before what it holds.
pub(super) type Items = BTreeMap<Key, Item>;

#[derive(Debug, Default)]
pub(super) struct Listing {
    pub(super) items: Items,
    /// If there are any failures, `items` is incomplete.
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

/// `path` and each folder above it, except the root.
pub(super) fn ancestors(path: &Key) -> impl Iterator<Item = Key> + use<> {
    std::iter::successors(Some(path.clone()), Key::parent).take_while(|path| !path.is_root())
}
