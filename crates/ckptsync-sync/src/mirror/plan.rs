//! Decides what to create, copy and delete from two listings. Whether a file's bytes differ is
//! checked later.

use ckptsync_core::Key;

use super::listing::{Item, Items, ancestors};

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Plan {
    /// Paths that are a folder on one side only, which cannot be resolved without deleting.
    pub(super) conflicts: Vec<Key>,
    /// Paths to delete first, because something of another kind goes there. Each comes before its
    /// parent.
    pub(super) obstructing: Vec<Key>,
    /// Folders to create. Each comes after its parent.
    pub(super) folders: Vec<Key>,
    /// The files and links to compare and copy.
    pub(super) files: Vec<Key>,
    /// Paths that the source lacks, to delete last. Each comes before its parent.
    pub(super) extra: Vec<Key>,
}

pub(super) fn plan(source: &Items, target: &Items, delete: bool) -> Plan {
    let conflicts_at = |path: &Key| match (source.get(path), target.get(path)) {
        (Some(Item::Skipped), _) => false,
        (Some(ours), Some(theirs)) => ours.is_folder() != theirs.is_folder(),
        _ => false,
    };
    let is_blocked = |path: &Key| ancestors(path).any(|path| conflicts_at(&path));
    let is_skipped =
        |path: &Key| ancestors(path).any(|path| source.get(&path) == Some(&Item::Skipped));

    let mut plan = Plan::default();
    for (path, item) in source {
        match item {
            Item::Skipped => {}
            _ if !delete && conflicts_at(path) => plan.conflicts.push(path.clone()),
            _ if !delete && is_blocked(path) => {}
            Item::Folder(_) if target.get(path).is_some_and(Item::is_folder) => {}
            Item::Folder(_) => plan.folders.push(path.clone()),
            Item::File(_) | Item::Link(_) => plan.files.push(path.clone()),
        }
    }
    for path in target.keys().rev().filter(|_| delete) {
        if is_blocked(path) {
            plan.obstructing.push(path.clone());
        } else if !source.contains_key(path) && !is_skipped(path) {
            plan.extra.push(path.clone());
        }
    }
    plan
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `a/` is a folder, and `a!` is skipped.
    fn items(names: &str) -> Items {
        let item = |name: &str| match name.as_bytes().last() {
            Some(b'/') => Item::Folder(None),
            Some(b'!') => Item::Skipped,
            _ => Item::File(Default::default()),
        };
        let names = names.split_whitespace();
        names
            .map(|name| {
                (
                    Key::new(name.trim_end_matches(['/', '!'])).unwrap(),
                    item(name),
                )
            })
            .collect()
    }

    fn keys(names: &str) -> Vec<Key> {
        names
            .split_whitespace()
            .map(|name| Key::new(name).unwrap())
            .collect()
    }

    #[test]
    fn a_folder_and_a_file_at_one_path_conflict_unless_deleting_is_allowed() {
        let (source, target) = (items("a b/ b/x c"), items("a/ a/x b d/ d/x"));
        let careful = Plan {
            conflicts: keys("a b"),
            files: keys("c"),
            ..Plan::default()
        };
        assert_eq!(plan(&source, &target, false), careful);
        let deleting = Plan {
            conflicts: Vec::new(),
            obstructing: keys("b a/x a"),
            folders: keys("b"),
            files: keys("a b/x c"),
            extra: keys("d/x d"),
        };
        assert_eq!(plan(&source, &target, true), deleting);
    }

    #[test]
    fn what_the_target_has_at_the_path_of_a_skipped_link_is_not_deleted() {
        let planned = plan(&items("latest!"), &items("latest/ latest/x latest2"), true);
        assert_eq!(
            planned,
            Plan {
                extra: keys("latest2"),
                ..Plan::default()
            }
        );
    }
}
