//! Walks, stamps and the work folder, on a real file system.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;

use ckptsync_core::Key;
use ckptsync_tree::{Entry, WorkDir, create_parents, link_or_copy, set_mtime, walk};
use tempfile::tempdir;

fn key(text: &str) -> Key {
    Key::new(text).unwrap()
}

fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

#[test]
fn a_walk_is_sorted_does_not_follow_links_and_continues_after_a_bad_name() {
    let root = tempdir().unwrap();
    for path in ["b/x", "a", "skipped/x", ".out.ckptsync/x", "new\nline"] {
        write(&root.path().join(path), "");
    }
    write(&root.path().join(OsStr::from_bytes(b"\xff")), "");
    symlink("b", root.path().join("link")).unwrap();

    let found = walk(root.path(), &Key::root(), |path| path.as_str() == "skipped");
    let paths: Vec<&str> = found
        .entries
        .iter()
        .map(|entry| entry.path.as_str())
        .collect();
    assert_eq!(paths, ["a", "b", "b/x", "link"]);
    assert_eq!(found.failures.len(), 2);
}

#[test]
fn walking_a_missing_root_is_an_error() {
    let root = tempdir().unwrap();
    assert!(
        walk(&root.path().join("gone"), &Key::root(), |_| false)
            .complete()
            .is_err()
    );
}

#[test]
fn a_stamp_ignores_a_new_link_and_notices_a_write_whose_mtime_was_put_back() {
    let root = tempdir().unwrap();
    let path = root.path().join("a");
    let stamp = || Entry::read(root.path(), &key("a")).unwrap().unwrap().stamp;
    write(&path, "old");
    let before = stamp();
    link_or_copy(&path, &root.path().join("b")).unwrap();
    let linked = stamp();
    assert!(linked.same_content(&before));

    while stamp().ctime_ns == linked.ctime_ns {
        write(&path, "new");
    }
    set_mtime(&path, before.mtime_ns).unwrap();
    assert!(stamp().same_write(&linked) && !stamp().same_content(&linked));
}

#[test]
fn parents_are_made_through_a_link_only_if_it_stays_inside() {
    let (root, outside) = (tempdir().unwrap(), tempdir().unwrap());
    fs::create_dir(root.path().join("real")).unwrap();
    symlink("real", root.path().join("in")).unwrap();
    symlink(outside.path(), root.path().join("out")).unwrap();

    create_parents(root.path(), &key("in/a/file")).unwrap();
    assert!(root.path().join("real/a").is_dir());
    assert!(create_parents(root.path(), &key("out/a/file")).is_err());
    assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
}

#[test]
fn a_folder_is_locked_while_in_use_and_an_empty_work_folder_is_removed() {
    let root = tempdir().unwrap();
    let dir = root.path().join("out");
    let work = WorkDir::open(&dir, None).unwrap();
    assert!(work.path().ends_with(".out.ckptsync"));
    work.scratch().unwrap();

    let second = WorkDir::open(&dir, Some(&root.path().join("elsewhere")));
    assert!(
        second
            .unwrap_err()
            .to_string()
            .contains("another ckptsync is using")
    );
    drop(work);
    assert!(!root.path().join(".out.ckptsync").exists());
    WorkDir::open(&dir, None).unwrap();
}

#[test]
fn setting_a_path_aside_twice_keeps_both_versions() {
    let root = tempdir().unwrap();
    let dir = root.path().join("out");
    let set_aside = ["first", "second"].map(|text| {
        write(&dir.join("a/last.pt"), text);
        WorkDir::open(&dir, None)
            .unwrap()
            .set_aside(&key("a/last.pt"))
            .unwrap()
    });
    assert_eq!(
        set_aside.map(|path| fs::read_to_string(path).unwrap()),
        ["first", "second"]
    );
    assert!(!dir.join("a/last.pt").exists());
}
