//! Tests the contract of `Storage`, and the further guarantees of the file system backend.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ckptsync_conformance::StorageSuite;
use ckptsync_core::{
    Backend, Config, ErrorKind, Key, Location, Payload, Registry, Result, Storage, UploadPart,
};
use ckptsync_fs::FsStorage;
use futures::{FutureExt, TryStreamExt};
use tempfile::{TempDir, tempdir};

fn key(text: &str) -> Key {
    Key::new(text).unwrap()
}

fn storage() -> (TempDir, FsStorage) {
    let folder = tempdir().unwrap();
    let storage = FsStorage::new(folder.path());
    (folder, storage)
}

async fn listed(storage: &dyn Storage) -> Result<Vec<String>> {
    let keys = storage.list(&Key::root()).map_ok(|it| it.key.to_string());
    keys.try_collect().await
}

fn on_disk(folder: &Path) -> Vec<walkdir::DirEntry> {
    let entries = walkdir::WalkDir::new(folder).min_depth(1);
    entries.into_iter().map(Result::unwrap).collect()
}

async fn open(config: &str, uri: &str) -> Result<Backend> {
    let mut registry = Registry::new();
    ckptsync_fs::register(&mut registry);
    registry.configure(&Config::parse(config)?)?;
    registry.open(&Location::parse(uri)?).await
}

#[tokio::test]
async fn it_passes_the_conformance_suite() {
    let (folder, storage) = storage();
    let root = folder.path().to_owned();
    StorageSuite::new(Arc::new(storage))
        .with_location(Location::parse(root.to_str().unwrap()).unwrap())
        .with_independent_reader(move |key| tokio::fs::read(root.join(key)))
        .run()
        .await;
}

#[tokio::test]
async fn a_missing_root_is_empty_and_only_a_write_creates_it() {
    let folder = tempdir().unwrap();
    let storage = FsStorage::new(folder.path().join("a/b"));
    assert!(listed(&storage).await.unwrap().is_empty());
    let error = storage.stat(&key("x")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    storage.delete(&key("x/y")).await.unwrap();
    assert!(on_disk(folder.path()).is_empty());

    storage.put(&key("x"), "1".into()).await.unwrap();
    assert_eq!(fs::read(folder.path().join("a/b/x")).unwrap(), b"1");
}

#[tokio::test]
async fn a_root_that_cannot_be_a_folder_is_an_error_and_not_an_empty_store() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("file"), "").unwrap();
    symlink("unmounted", folder.path().join("link")).unwrap();
    for name in ["file", "file/below", "link", "link/below"] {
        let root = folder.path().join(name);
        let storage = FsStorage::new(&root);
        let errors = [
            open("", root.to_str().unwrap()).await.unwrap_err(),
            listed(&storage).await.unwrap_err(),
            storage.stat(&key("x")).await.unwrap_err(),
            storage.put(&key("x"), "".into()).await.unwrap_err(),
        ];
        for error in errors {
            assert_eq!(error.kind(), ErrorKind::Invalid, "{name}: {error}");
        }
    }
}

#[tokio::test]
async fn a_listing_fails_on_a_bad_symlink_or_an_invalid_name() {
    let setups: [fn(&Path) -> std::io::Result<()>; 3] = [
        |root| symlink("unmounted", root.join("commits")),
        |root| symlink(root, root.join("loop")),
        |root| fs::write(root.join(std::ffi::OsStr::from_bytes(b"a\nb")), ""),
    ];
    for setup in setups {
        let (folder, storage) = storage();
        setup(folder.path()).unwrap();
        assert_ne!(
            listed(&storage).await.unwrap_err().kind(),
            ErrorKind::NotFound
        );
    }
}

#[tokio::test]
async fn deleting_a_key_clears_its_leftovers_and_empty_folders_but_not_the_root() {
    let (folder, storage) = storage();
    let name = key("a/b/c");
    storage.put(&name, "1".into()).await.unwrap();
    storage.start_multipart(&name).await.unwrap();
    assert_eq!(listed(&storage).await.unwrap(), ["a/b/c"]);
    FsStorage::new(folder.path()).delete(&name).await.unwrap();
    assert!(on_disk(folder.path()).is_empty());
}

#[tokio::test]
async fn an_object_that_cannot_be_deleted_is_named_and_the_others_are_deleted() {
    let (folder, storage) = storage();
    // Permissions would not stop root, but nobody can resolve a path through a symlink loop.
    symlink("loop", folder.path().join("loop")).unwrap();
    fs::create_dir(folder.path().join("old")).unwrap();
    let mut keys = vec![key("loop/stuck")];
    for number in 0..1000 {
        let name = key(&format!("old/{number}"));
        fs::write(folder.path().join(&name), "").unwrap();
        keys.push(name);
    }
    let error = storage.delete_many(&keys).await.unwrap_err();
    assert!(error.to_string().contains("loop/stuck"), "{error}");
    assert!(!folder.path().join("old").exists());
}

#[tokio::test]
async fn the_next_writer_removes_abandoned_uploads_and_keeps_active_ones() {
    let (folder, storage) = storage();
    let old = storage.start_multipart(&key("old")).await.unwrap();
    let file = File::open(on_disk(folder.path())[1].path()).unwrap();
    let two_days = Duration::from_secs(48 * 60 * 60);
    file.set_modified(SystemTime::now() - two_days).unwrap();
    let live = storage.start_multipart(&key("live")).await.unwrap();

    let next = FsStorage::new(folder.path());
    next.put(&key("x"), "".into()).await.unwrap();
    let first = UploadPart::new(0, 0);
    let gone = next.put_part(&key("old"), &old, first, "1".into()).await;
    assert_eq!(gone.unwrap_err().kind(), ErrorKind::NotFound);
    let kept = next.put_part(&key("live"), &live, first, "1".into()).await;
    kept.unwrap();
}

#[tokio::test]
async fn a_dropped_put_leaves_nothing() {
    let (folder, storage) = storage();
    let (started, has_started) = tokio::sync::watch::channel(());
    let body = Payload::observed("held back".into(), move |_| {
        started.send_replace(());
        Duration::from_secs(3600)
    });
    let (name, mut has_started) = (key("a/b"), has_started);
    tokio::select! {
        _ = storage.put(&name, body) => panic!("the put ignored its rate limit"),
        _ = has_started.changed() => {}
    }
    assert!(on_disk(folder.path()).is_empty());
}

#[tokio::test]
async fn an_upload_id_cannot_name_another_file() {
    let (folder, storage) = storage();
    storage.put(&key("victim"), "1".into()).await.unwrap();
    storage.start_multipart(&key("x")).await.unwrap();
    let victim = folder.path().join("victim");
    for id in [
        "",
        "../victim",
        "/../../../victim",
        victim.to_str().unwrap(),
    ] {
        storage.abort_multipart(&key("x"), id).await.unwrap();
        let sent = storage
            .put_part(&key("x"), id, UploadPart::new(0, 0), "2".into())
            .await;
        assert_eq!(sent.unwrap_err().kind(), ErrorKind::NotFound);
    }
    assert_eq!(fs::read(victim).unwrap(), b"1");
}

#[tokio::test]
async fn an_upload_with_a_hole_is_not_completed() {
    let (_folder, storage) = storage();
    let name = key("x");
    let id = storage.start_multipart(&name).await.unwrap();
    let second = storage.put_part(&name, &id, UploadPart::new(1, 1), "b".into());
    let receipts = [second.await.unwrap()];
    let outcome = storage.complete_multipart(&name, &id, &receipts).await;
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Invalid);
    assert!(listed(&storage).await.unwrap().is_empty());
}

#[tokio::test]
async fn the_version_shows_an_edit_that_kept_the_size_and_the_mtime() {
    let (folder, storage) = storage();
    let (name, path) = (key("x"), folder.path().join("x"));
    storage.put(&name, "1".into()).await.unwrap();
    let before = storage.stat(&name).await.unwrap().version;
    let mtime = path.metadata().unwrap().modified().unwrap();
    // The ctime is coarse, so keep editing until it has changed.
    let edit = async {
        while storage.stat(&name).await.unwrap().version == before {
            fs::write(&path, "2").unwrap();
            File::open(&path).unwrap().set_modified(mtime).unwrap();
        }
    };
    tokio::time::timeout(Duration::from_secs(30), edit)
        .await
        .unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn removing_empty_folders_never_fails_a_racing_put() {
    let (folder, storage) = storage();
    let put_and_delete = |number| {
        let (storage, name) = (storage.clone(), key(&format!("a/b/c/{number}")));
        let rounds = async move {
            for _ in 0..30 {
                storage.put(&name, "1".into()).await.unwrap();
                storage.delete(&name).await.unwrap();
            }
        };
        tokio::spawn(rounds).map(Result::unwrap)
    };
    futures::future::join_all((0..4).map(put_and_delete)).await;
    assert!(on_disk(folder.path()).is_empty());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn objects_can_be_written_to_a_folder_on_another_mount() {
    let (folder, storage) = storage();
    let mount = tempfile::tempdir_in("/dev/shm").unwrap();
    symlink(mount.path(), folder.path().join("data")).unwrap();
    storage.put(&key("data/x"), "1".into()).await.unwrap();
    assert_eq!(listed(&storage).await.unwrap(), ["data/x"]);
    assert_eq!(on_disk(mount.path()).len(), 1);
}

#[tokio::test]
async fn objects_cannot_be_written_to_the_staging_folder() {
    let (_folder, storage) = storage();
    let outcome = storage.put(&key("a/.ckptsync-partial/x"), "".into()).await;
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test]
async fn a_root_serves_another_scheme_and_paths_cannot_escape_it() {
    let folder = tempdir().unwrap();
    let config = |root: &Path| format!("[backends.nas]\ntype = 'fs'\nroot = {root:?}");
    let mounted = config(folder.path());
    let Backend::Storage(storage) = open(&mounted, "nas://team/7").await.unwrap() else {
        panic!("not a storage");
    };
    storage.put(&key("x"), "1".into()).await.unwrap();
    assert!(folder.path().join("team/7/x").is_file());

    for (config, uri, reason) in [
        (mounted, "nas://../x", "`..`"),
        (config(&folder.path().join("gone")), "nas://x", "gone"),
        (config(Path::new("~/nas")), "nas://x", "not an absolute"),
        ("[backends.nas]\ntype = 'fs'".into(), "nas://x", "no `root`"),
        (
            "[backends.nas]\ntype = 'fs'\nrot = '/'".into(),
            "nas://x",
            "rot",
        ),
    ] {
        let error = open(&config, uri).await.unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[tokio::test]
async fn a_name_that_the_file_system_refuses_is_invalid() {
    let (_folder, storage) = storage();
    storage.put(&key("a/b"), "1".into()).await.unwrap();
    let (long, deep) = ("n".repeat(256), ["folder"; 700].join("/"));
    for name in ["a", "a/b/c", "a/b/c/d", &long, &format!("{long}/a"), &deep] {
        let error = storage.put(&key(name), "2".into()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    }
    assert_eq!(listed(&storage).await.unwrap(), ["a/b"]);
}
