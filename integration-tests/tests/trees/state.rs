//! Describes a folder, so that two can be compared.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use walkdir::{DirEntry, WalkDir};

/// A description of each path, by its name relative to the folder.
pub type State = BTreeMap<String, String>;

/// The kind, mode, mtime and contents of everything in `root` but the numbered checkpoints.
pub fn state_of(root: &Path) -> State {
    let mut state = describe(root, |entry| {
        let found = entry.metadata().unwrap();
        let mode = found.mode() & 0o777;
        if found.is_symlink() {
            format!("link to {:?}", fs::read_link(entry.path()).unwrap())
        } else if found.is_file() {
            let hash = blake3::hash(&fs::read(entry.path()).unwrap()).to_hex();
            let (size, mtime) = (found.len(), (found.mtime(), found.mtime_nsec()));
            format!("file {mode:o}, {size} bytes, {mtime:?}, {hash:.8}")
        } else {
            format!("folder {mode:o}")
        }
    });
    state.retain(|path, _| !path.starts_with("checkpoint-"));
    state
}

/// What would change if anything in `root` were written, replaced or moved away and back. The ctime
/// of a checkpoint's file is left out, because a hard link to the file changes it.
pub fn identities_in(root: &Path) -> State {
    describe(root, |entry| {
        let found = entry.metadata().unwrap();
        let may_be_linked = entry.path().to_string_lossy().contains("/checkpoint-");
        let ctime = (!may_be_linked).then(|| (found.ctime(), found.ctime_nsec()));
        format!("{:?}", (found.ino(), found.modified().unwrap(), ctime))
    })
}

fn describe(root: &Path, description: impl Fn(&DirEntry) -> String) -> State {
    if !root.exists() {
        return State::new();
    }
    let entries = WalkDir::new(root).min_depth(1).into_iter();
    let described = entries.map(Result::unwrap).map(|entry| {
        let path = entry.path().strip_prefix(root).unwrap();
        (path.to_string_lossy().into_owned(), description(&entry))
    });
    described.collect()
}

/// One line for each path that differs. It is empty if the states are equal.
pub fn differences(found: &State, expected: &State) -> String {
    let unexpected = found.keys().filter(|path| !expected.contains_key(*path));
    let paths = expected.keys().chain(unexpected);
    let lines = paths.filter_map(|path| {
        let (found, expected) = (found.get(path), expected.get(path));
        (found != expected).then(|| format!("{path}: found {found:?}, expected {expected:?}\n"))
    });
    lines.take(20).collect()
}
