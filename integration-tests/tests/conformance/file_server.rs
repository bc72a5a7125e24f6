//! Checks that apply to every server that keeps its objects as files in a local folder.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ckptsync_conformance::StorageSuite;
use ckptsync_core::{
    Backend, Config, ErrorKind, Key, Location, Registry, Result, Storage, UploadPart,
};
use futures::TryStreamExt;
use integration_tests::{Proxy, random_bytes, wait_until};

const STAGING: &str = ".ckptsync-partial";

pub async fn open(config: &str, uri: &str) -> Arc<dyn Storage> {
    let mut registry = Registry::new();
    ckptsync_opendal::register(&mut registry);
    registry.configure(&Config::parse(config).unwrap()).unwrap();
    match registry.open(&Location::parse(uri).unwrap()).await.unwrap() {
        Backend::Storage(storage) => storage,
        other => panic!("{other:?} is not a Storage"),
    }
}

pub fn key(text: &str) -> Key {
    Key::new(text).unwrap()
}

pub async fn listed(storage: &dyn Storage) -> Result<Vec<String>> {
    let keys = storage.list(&Key::root()).map_ok(|it| it.key.to_string());
    keys.try_collect().await
}

fn on_disk(folder: &Path) -> Vec<String> {
    let entries = walkdir::WalkDir::new(folder)
        .min_depth(1)
        .sort_by_file_name();
    let paths = entries.into_iter().flatten().map(|entry| entry.into_path());
    paths
        .map(|path| path.strip_prefix(folder).unwrap().display().to_string())
        .collect()
}

/// `uri` is the folder `root`, which does not exist yet.
pub async fn keeps_the_contract(config: &str, uri: &str, root: &Path) {
    let root = root.to_owned();
    StorageSuite::new(open(config, uri).await)
        .with_independent_reader(move |key| tokio::fs::read(root.join(key)))
        // These servers answer a listing in one piece, or in pages of 100 names.
        .with_long_listing(120)
        .run()
        .await;
}

/// Needs a multi-threaded runtime, since it blocks while an upload goes on.
pub async fn leaves_nothing_behind(config: &str, uri: &str, root: &Path) {
    let (storage, name) = (open(config, uri).await, key("a/b/c"));
    assert!(listed(&*storage).await.unwrap().is_empty());
    assert_eq!(
        storage.stat(&name).await.unwrap_err().kind(),
        ErrorKind::NotFound
    );
    assert!(!root.exists(), "reading created the folder");

    storage.put(&name, "1".into()).await.unwrap();
    let upload = storage.start_multipart(&name).await.unwrap();
    let part = storage.put_part(
        &name,
        &upload,
        UploadPart::new(0, 0),
        vec![7; 1 << 20].into(),
    );
    part.await.unwrap();
    wait_until("a staged file", || on_disk(&root.join(STAGING)).len() == 1);
    storage.abort_multipart(&name, &upload).await.unwrap();
    storage.delete(&name).await.unwrap();
    wait_until("only the hidden folder is left", || {
        on_disk(root) == [STAGING]
    });
}

/// The files are created before the first request, since a server may cache its folders.
pub async fn clears_what_a_killed_process_left(config: &str, uri: &str, root: &Path) {
    fs::create_dir_all(root.join(STAGING)).unwrap();
    let [aborted, deleted, old, live] = ["aborted", "deleted", "old", "live"].map(|name| {
        let tag = &blake3::hash(name.as_bytes()).to_hex()[..24];
        let path = root.join(format!("{STAGING}/{tag}-0123-4567"));
        fs::write(&path, "part").unwrap();
        path
    });
    let two_days_ago = SystemTime::now() - Duration::from_secs(48 * 60 * 60);
    File::open(&old)
        .unwrap()
        .set_modified(two_days_ago)
        .unwrap();

    let storage = open(config, uri).await;
    assert!(listed(&*storage).await.unwrap().is_empty());
    storage.put(&key("a"), "1".into()).await.unwrap();
    assert!(!old.exists() && aborted.exists() && deleted.exists());
    storage
        .abort_multipart(&key("aborted"), "0123")
        .await
        .unwrap();
    storage
        .abort_multipart(&key("live"), "/../../a")
        .await
        .unwrap();
    storage.delete(&key("deleted")).await.unwrap();
    assert!(!aborted.exists() && !deleted.exists() && live.exists());
    assert_eq!(listed(&*storage).await.unwrap(), ["a"]);
}

pub async fn tells_files_from_folders(config: &str, uri: &str, root: &Path) {
    let storage = open(config, uri).await;
    storage.put(&key("folder/file"), "1".into()).await.unwrap();
    let onto_folder = storage.put(&key("folder"), "2".into()).await;
    assert_eq!(onto_folder.unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(on_disk(root), [STAGING, "folder", "folder/file"]);

    let at_file = open(config, &format!("{uri}/folder/file")).await;
    let error = listed(&*at_file).await.unwrap_err();
    assert!(error.to_string().contains("it is a file"), "{error}");
}

/// Connections to `uri` must go through `proxy`.
pub async fn loses_only_the_upload_when_cut_off(
    config: &str,
    uri: &str,
    root: &Path,
    proxy: Proxy,
) {
    let (storage, name) = (open(config, uri).await, key("a"));
    storage.put(&name, "old".into()).await.unwrap();

    // This is more than the socket buffers hold, so most of a part is sent when its call returns.
    let bytes = random_bytes(1, 16 << 20);
    let upload = storage.start_multipart(&name).await.unwrap();
    let send = |index: usize| {
        let part = UploadPart::new(index, (index * bytes.len()) as u64);
        storage.put_part(&name, &upload, part, bytes.clone().into())
    };
    let receipts = [send(0).await.unwrap()];
    proxy.reset_connections();
    assert_eq!(send(1).await.unwrap_err().kind(), ErrorKind::NotFound);
    let completed = storage.complete_multipart(&name, &upload, &receipts).await;
    assert_eq!(completed.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(fs::read(root.join("a")).unwrap(), b"old");

    drop(proxy);
    assert!(listed(&*storage).await.unwrap_err().is_retryable());
}

pub async fn refuses_impossible_names_for_good(config: &str, uri: &str) {
    let storage = open(config, uri).await;
    storage.put(&key("a/b"), "1".into()).await.unwrap();
    let long = "n".repeat(256);
    for name in ["a", "a/b/c", "a/b/c/d", &long, &format!("{long}/a")] {
        let error = storage.put(&key(name), "2".into()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    }
    assert_eq!(listed(&*storage).await.unwrap(), ["a/b"]);
}
