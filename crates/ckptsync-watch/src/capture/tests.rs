use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, symlink};
use std::path::PathBuf;
use std::sync::Arc;

use ckptsync_core::Key;
use ckptsync_tree::{Globs, Tree, TreeKind};
use tempfile::TempDir;

use super::{Capturer, Occasion};
use crate::recognise::Rules;

struct Folder {
    capturer: Capturer,
    dir: PathBuf,
    _root: TempDir,
}

impl Folder {
    fn new() -> Self {
        Self::continuing(Tree::default())
    }

    fn continuing(stored: Tree) -> Self {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().canonicalize().unwrap().join("out");
        fs::create_dir(&dir).unwrap();
        let rules = Rules::default().with_excludes(Globs::new("--exclude", &["cache"]).unwrap());
        let capturer = Capturer::new(
            &dir,
            &root.path().join("holds"),
            rules,
            Arc::new(stored),
            &[],
            1,
        );
        Self {
            capturer,
            dir,
            _root: root,
        }
    }

    fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        let path = self.dir.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    fn capture(&mut self) -> Arc<Tree> {
        self.capturer.capture(Occasion::Save)
    }
}

fn paths(tree: &Tree) -> Vec<&str> {
    tree.entries.iter().map(|it| it.path.as_str()).collect()
}

fn left_out(tree: &Tree) -> Vec<&str> {
    tree.left_out.iter().map(|it| it.path.as_str()).collect()
}

fn bytes(tree: &Tree, path: &str) -> Vec<u8> {
    let content = tree
        .entry(&Key::new(path).unwrap())
        .unwrap()
        .content()
        .unwrap();
    let (file, mut bytes) = (content.open().unwrap(), vec![0; content.size() as usize]);
    file.read_exact_at(&mut bytes, 0).unwrap();
    content.check(&file).unwrap();
    bytes
}

#[test]
fn everything_is_either_an_entry_or_left_out_with_a_reason() {
    let mut folder = Folder::new();
    for path in [
        "checkpoint-1/model.safetensors",
        "last.pt",
        "a.tmp",
        "cache/x",
        ".hidden/cache/y",
        "logs/1/train.log",
        "bad\nname",
    ] {
        folder.write(path, "text");
    }
    fs::create_dir(folder.dir.join("empty")).unwrap();
    symlink("checkpoint-1", folder.dir.join("latest")).unwrap();
    symlink("1", folder.dir.join("logs/latest")).unwrap();
    let _socket = std::os::unix::net::UnixListener::bind(folder.dir.join("socket")).unwrap();
    let tree = folder.capture();
    assert_eq!(
        paths(&tree),
        [
            ".hidden",
            "empty",
            "logs",
            "logs/1",
            "logs/1/train.log",
            "logs/latest"
        ]
    );
    assert_eq!(
        left_out(&tree),
        [
            ".hidden/cache",
            "a.tmp",
            "bad\\nname",
            "cache",
            "checkpoint-1",
            "last.pt",
            "latest",
            "socket"
        ]
    );
    assert_eq!(tree.unusual_omissions().count(), 1);
}

#[test]
fn a_tree_keeps_its_bytes_when_files_are_rewritten_or_rotated() {
    let mut folder = Folder::new();
    let log = "a line\n".repeat(200_000);
    folder.write("cursor", "1");
    folder.write("train.log", &log);
    let first = folder.capture();
    folder.write("cursor", "2");
    fs::remove_file(folder.dir.join("train.log")).unwrap();
    folder.write("train.log", "new");
    let second = folder.capture();
    assert_eq!(
        (bytes(&first, "cursor"), bytes(&second, "cursor")),
        (b"1".into(), b"2".into())
    );
    assert!(bytes(&first, "train.log") == log.as_bytes());
    assert!(!first.is_same(&second) && second.is_same(&folder.capture()));
}

#[test]
fn a_deletion_is_remembered_until_the_path_returns() {
    let mut folder = Folder::new();
    folder.write("STOP", "");
    folder.write("logs", "text");
    folder.capture();
    for path in ["STOP", "logs"] {
        fs::remove_file(folder.dir.join(path)).unwrap();
    }
    folder.write("logs/a", "text");
    folder.capture();
    let tree = folder.capture();
    assert_eq!(tree.deleted, [Key::new("STOP").unwrap()]);
    assert!(matches!(tree.entries[0].kind, TreeKind::Folder));
    folder.write("STOP", "");
    assert_eq!(folder.capture().deleted, []);
}

#[test]
fn a_deleted_companion_is_recorded_but_a_rotated_checkpoint_is_not() {
    let mut folder = Folder::new();
    for path in ["best.pt", "checkpoint-1/model.safetensors"] {
        folder.write(path, "weights");
    }
    folder.capture();
    fs::remove_file(folder.dir.join("best.pt")).unwrap();
    fs::remove_dir_all(folder.dir.join("checkpoint-1")).unwrap();
    assert_eq!(folder.capture().deleted, [Key::new("best.pt").unwrap()]);
}

#[test]
fn what_the_disk_never_had_is_inherited_and_not_deleted() {
    let mut other = Folder::new();
    for path in ["logs/a", "logs/b", "gone"] {
        other.write(path, "old");
    }
    let mut stored = Tree::clone(&other.capture());
    stored.inherited = ["logs", "logs/a", "logs/b"]
        .map(|it| Key::new(it).unwrap())
        .into();
    let mut folder = Folder::continuing(stored);
    folder.write("logs/b", "new");
    let tree = folder.capture();
    assert_eq!(
        (bytes(&tree, "logs/a"), bytes(&tree, "logs/b")),
        (b"old".into(), b"new".into())
    );
    assert_eq!(tree.deleted, [Key::new("gone").unwrap()]);
}

#[test]
fn a_file_that_is_being_written_keeps_its_last_whole_version_until_it_is_closed() {
    let mut folder = Folder::new();
    folder.write("state.json", "[1]");
    folder.capture();
    let mut writer = File::create(folder.dir.join("state.json")).unwrap();
    writer.write_all(b"[2").unwrap();
    let tree = folder.capture();
    assert_eq!(
        (bytes(&tree, "state.json"), left_out(&tree)),
        (b"[1]".into(), vec!["state.json"])
    );
    writer.write_all(b"]").unwrap();
    drop(writer);
    let tree = folder.capture();
    assert_eq!(
        (bytes(&tree, "state.json"), left_out(&tree)),
        (b"[2]".into(), vec![])
    );
}

#[test]
fn an_open_binary_file_is_a_log_once_it_has_grown_across_a_save() {
    let mut folder = Folder::new();
    let mut writer = File::create(folder.dir.join("rewards.dat")).unwrap();
    writer.write_all(&[0, 1]).unwrap();
    assert_eq!(left_out(&folder.capture()), ["rewards.dat"]);
    for length in [4, 6] {
        writer.write_all(&[0, 1]).unwrap();
        let tree = folder.capture();
        assert_eq!(
            (bytes(&tree, "rewards.dat").len(), left_out(&tree)),
            (length, vec![])
        );
    }
}

#[test]
fn past_the_limit_only_the_fullest_folder_is_left_out() {
    let mut folder = Folder::new();
    folder.capturer.walker.max_paths = 50;
    for number in 0..100 {
        folder.write(
            &format!("inputs/images/class_{}/{number}.jpg", number % 10),
            "",
        );
    }
    folder.write("inputs/labels.csv", "");
    folder.write("logs/train.log", "");
    let tree = folder.capture();
    assert_eq!(left_out(&tree), ["inputs/images"]);
    assert_eq!(
        paths(&tree),
        ["inputs", "inputs/labels.csv", "logs", "logs/train.log"]
    );
}
