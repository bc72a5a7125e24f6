//! The folders in which a save looks for the bases of its deltas.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;

/// Where the files of earlier checkpoints may still be.
#[derive(Clone, Debug)]
pub(super) enum EarlierFiles {
    /// In `dir`, or in one of the folders in `holds`, which are laid out in the same way.
    Held { dir: PathBuf, holds: PathBuf },
    /// In this folder, or in one beside it whose name differs only in its numbers.
    Beside(PathBuf),
}

impl EarlierFiles {
    /// This blocks.
    pub(super) fn roots(&self) -> Vec<PathBuf> {
        let children = |folder| fs::read_dir(folder).into_iter().flatten().flatten();
        match self {
            Self::Held { dir, holds } => {
                let holds = children(holds.as_path()).map(|hold| hold.path());
                holds.chain([dir.clone()]).collect()
            }
            Self::Beside(dir) => {
                let letters = |name: &OsStr| name.to_string_lossy().replace(char::is_numeric, "");
                let name = dir.file_name().unwrap_or_default();
                let parent = dir.parent().filter(|_| *name != *letters(name));
                let siblings = parent.into_iter().flat_map(children);
                let siblings = siblings.filter(|it| letters(&it.file_name()) == letters(name));
                siblings.map(|it| it.path()).chain([dir.clone()]).collect()
            }
        }
    }
}
