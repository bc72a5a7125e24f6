//! Lists a folder recursively.

use std::fs;
use std::io;
use std::path::Path;

use ckptsync_core::{Error, Key, Result};

use crate::entry::{Entry, EntryKind, not_utf8};
use crate::work_dir::is_work_dir_name;

/// What a [`walk`] found.
#[derive(Debug, Default)]
pub struct Walk {
    /// The entries, sorted by path, so that each folder comes before its contents.
    pub entries: Vec<Entry>,
    /// An error for each path that could not be read, or whose name cannot be stored.
    pub failures: Vec<Error>,
}

impl Walk {
    /// The entries, if nothing failed.
    pub fn complete(self) -> Result<Vec<Entry>> {
        match self.failures.into_iter().next() {
            Some(failure) => Err(failure),
            None => Ok(self.entries),
        }
    }
}

/// Lists `root/start` and everything below it. Paths are relative to `root`, and `root` itself is
/// not listed.
///
/// Links are not followed. The walk leaves out work folders, paths that vanish while it runs, and
/// each path for which `skip` is true together with its contents. If `start` is the root key, a
/// missing `root` is a failure.
pub fn walk(root: &Path, start: &Key, skip: impl Fn(&Key) -> bool) -> Walk {
    let mut found = Walk::default();
    let mut unvisited = vec![start.clone()];
    while let Some(path) = unvisited.pop() {
        if !path.is_root() {
            match Entry::read(root, &path) {
                Ok(Some(entry)) => {
                    let is_folder = entry.kind == EntryKind::Folder;
                    found.entries.push(entry);
                    if !is_folder {
                        continue;
                    }
                }
                Ok(None) => continue,
                Err(failure) => {
                    found.failures.push(failure);
                    continue;
                }
            }
        }
        for child in children(root, &path) {
            match child {
                Ok(child) if is_work_dir_name(child.name()) || skip(&child) => {}
                Ok(child) => unvisited.push(child),
                Err(failure) => found.failures.push(failure),
            }
        }
    }
    found.entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    found
}

fn children(root: &Path, folder: &Key) -> Vec<Result<Key>> {
    let full = root.join(folder);
    let unreadable = |cause: io::Error| Error::io("list", &full, cause);
    let child = |item: io::Result<fs::DirEntry>| {
        let item = item.map_err(unreadable)?;
        let name = item.file_name().into_string();
        let name = Key::new(name.map_err(|_| not_utf8("the name", &item.path()))?);
        let name = name.map_err(|error| {
            let action = format!("cannot store a file in {}", full.display());
            error.context(action).with_hint("rename it")
        })?;
        Ok(folder.join(&name))
    };
    match fs::read_dir(&full) {
        Ok(items) => items.map(child).collect(),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound && !folder.is_root() => Vec::new(),
        Err(cause) => vec![Err(unreadable(cause))],
    }
}
