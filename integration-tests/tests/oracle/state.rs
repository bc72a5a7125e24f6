//! What DIR holds at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A file, folder or link. Modification times are not compared: the kernel sets one before it
/// copies the bytes of a write, so DIR has pairs of time and content that no trainer can log.
#[derive(Clone, Debug)]
pub enum Entry {
    File {
        bytes: Arc<Vec<u8>>,
        mode: u32,
        /// This tells which names are hard links to one file, and where a log was moved to.
        inode: u64,
    },
    Folder {
        mode: u32,
    },
    Link(PathBuf),
}

impl Entry {
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::File { bytes, .. } => Some(bytes),
            _ => None,
        }
    }

    pub fn inode(&self) -> Option<u64> {
        match self {
            Self::File { inode, .. } => Some(*inode),
            _ => None,
        }
    }

    pub fn mode(&self) -> Option<u32> {
        match self {
            Self::File { mode, .. } | Self::Folder { mode } => Some(*mode),
            Self::Link(_) => None,
        }
    }

    pub fn is_file(&self) -> bool {
        matches!(self, Self::File { .. })
    }

    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Link(ours), Self::Link(theirs)) => ours == theirs,
            _ => self.mode() == other.mode() && self.bytes() == other.bytes(),
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { bytes, mode, .. } => {
                let (size, hash) = (bytes.len(), blake3::hash(bytes).to_hex());
                write!(f, "a file of {size} bytes ({}, mode {mode:o})", &hash[..6])
            }
            Self::Folder { mode } => write!(f, "a folder (mode {mode:o})"),
            Self::Link(target) => write!(f, "a link to {}", target.display()),
        }
    }
}

/// Everything in DIR, by its path relative to DIR.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State(pub BTreeMap<Arc<str>, Entry>);

impl State {
    /// Reads all of `dir`, which need not exist.
    pub fn read(dir: &Path) -> Self {
        let mut state = Self::default();
        for name in names_in(dir) {
            state.read_path(dir, &name);
        }
        state
    }

    pub fn get(&self, path: &str) -> Option<&Entry> {
        self.0.get(path)
    }

    pub fn paths(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.keys().map(|path| &**path)
    }

    /// The paths that are in either state.
    pub fn paths_with<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a str> {
        self.paths().chain(other.paths()).collect()
    }

    /// Reads `path` again, with all that is below it and its other hard links. Returns the paths
    /// that this concerns.
    pub fn refresh(&mut self, dir: &Path, path: &str) -> Vec<Arc<str>> {
        let mut concerned = self.subtree(path);
        for (path, _) in &concerned {
            self.0.remove(path);
        }
        self.read_path(dir, path);
        concerned.extend(self.subtree(path));

        let (mut paths, entries): (Vec<_>, Vec<_>) = concerned.into_iter().unzip();
        let inodes: Vec<_> = entries.iter().filter_map(Entry::inode).collect();
        let hard_links: Vec<_> = (self.0.iter())
            .filter(|(_, entry)| entry.inode().is_some_and(|inode| inodes.contains(&inode)))
            .filter(|(other, _)| !paths.contains(other))
            .map(|(other, _)| other.clone())
            .collect();
        for link in hard_links {
            self.read_path(dir, &link);
            paths.push(link);
        }
        paths
    }

    /// `path` and all that is below it, with each folder before its contents.
    pub fn subtree(&self, path: &str) -> Vec<(Arc<str>, Entry)> {
        (self.0.range(Arc::from(path)..))
            .take_while(|(other, _)| other.starts_with(path))
            .filter(|(other, _)| is_within(other, path))
            .map(|(other, entry)| (other.clone(), entry.clone()))
            .collect()
    }

    fn read_path(&mut self, dir: &Path, path: &str) {
        let full = dir.join(path);
        let metadata = match fs::symlink_metadata(&full) {
            Err(error) if error.kind() == ErrorKind::NotFound => return,
            result => result.expect("a path in DIR"),
        };
        let mode = metadata.mode() & 0o7777;
        let entry = if metadata.is_symlink() {
            Entry::Link(fs::read_link(&full).expect("a link in DIR"))
        } else if metadata.is_dir() {
            for name in names_in(&full) {
                self.read_path(dir, &format!("{path}/{name}"));
            }
            Entry::Folder { mode }
        } else {
            Entry::File {
                bytes: Arc::new(fs::read(&full).expect("a file in DIR")),
                mode,
                inode: metadata.ino(),
            }
        };
        self.0.insert(path.into(), entry);
    }
}

/// Whether `path` is `top` or lies below it.
pub fn is_within(path: &str, top: &str) -> bool {
    path.strip_prefix(top)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Vec::new(),
        result => result.expect("a folder in DIR"),
    };
    entries
        .map(|entry| entry.expect("a folder in DIR").file_name())
        .map(|name| name.into_string().expect("a name in UTF-8"))
        .collect()
}
