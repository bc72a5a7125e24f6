//! A restore of only some of a checkpoint's files.

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_tree::Globs;

use crate::Store;
use crate::manifest::{Content, Manifest};

/// How many files an error names, to show what there is to choose from.
const NAMES_SHOWN: usize = 5;

impl Store {
    /// A handle that restores only the files and links that match one of `globs`, or all if
    /// `globs` is empty. A path is matched both from DIR and from the checkpoint's own folder.
    pub fn including(mut self, globs: &[String]) -> Result<Self> {
        self.include = Some(Globs::new("--include", globs)?).filter(|it| !it.is_empty());
        Ok(self)
    }

    pub(super) fn without_spared(&self, mut manifest: Manifest) -> Manifest {
        manifest.retain_tops(|top| {
            !std::iter::successors(Some(top.path.clone()), Key::parent)
                .any(|it| self.spared.contains(&it))
        });
        manifest
    }

    /// Keeps only the included entries in `manifest`. Folders are dropped, so that each file is
    /// placed by itself and its neighbours in DIR are not set aside.
    pub(super) fn included(&self, mut manifest: Manifest) -> Result<Manifest> {
        let Some(globs) = &self.include else {
            return Ok(manifest);
        };
        let Manifest { name, entries, .. } = &mut manifest;
        let inner = |path: &Key| path.strip_prefix(name).filter(|path| !path.is_root());
        let matches =
            |path: &Key| globs.matches(path) || inner(path).is_some_and(|it| globs.matches(&it));
        entries.retain(|entry| entry.content != Content::Folder);
        if entries.iter().any(|entry| matches(&entry.path)) {
            entries.retain(|entry| matches(&entry.path));
            return Ok(manifest);
        }
        let shown = entries.iter().take(NAMES_SHOWN);
        let mut names: Vec<_> = shown.map(|entry| entry.path.to_string()).collect();
        if entries.len() > NAMES_SHOWN {
            names.push(format!("and {} more", entries.len() - NAMES_SHOWN));
        }
        Err(Error::new(ErrorKind::Invalid, "no file matches --include")
            .with_hint(format!("it has {}", names.join(", "))))
    }
}
