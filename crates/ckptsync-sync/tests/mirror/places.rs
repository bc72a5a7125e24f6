//! Local and remote folders to mirror, which a test can also change directly.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use ckptsync_core::{Backend, BackendConfig, Key, Location, Result};
use ckptsync_object_store::MemoryConfig;
use ckptsync_sync::{Endpoint, Mirror, MirrorOptions, Report, TransferContext};
use futures::TryStreamExt;
use tempfile::TempDir;

use crate::faulty_storage::FaultyStorage;

pub enum Place {
    Local(TempDir),
    Remote(Arc<FaultyStorage>, Location),
}

impl Place {
    pub fn local() -> Self {
        Self::Local(tempfile::tempdir().unwrap())
    }

    pub async fn remote(name: &str) -> Self {
        let location = Location::parse(&format!("memory://{name}")).unwrap();
        let Backend::Storage(inner) = MemoryConfig::default().open(&location).await.unwrap() else {
            panic!("memory is a storage");
        };
        Self::Remote(Arc::new(FaultyStorage::new(inner)), location)
    }

    /// A source and a target of each kind.
    pub async fn pairs() -> [(Self, Self); 4] {
        [
            (Self::local(), Self::local()),
            (Self::local(), Self::remote("target").await),
            (Self::remote("source").await, Self::local()),
            (Self::remote("source").await, Self::remote("target").await),
        ]
    }

    pub fn path(&self, name: &str) -> PathBuf {
        match self {
            Self::Local(parent) => parent.path().join("folder").join(name),
            Self::Remote(..) => panic!("it has no path"),
        }
    }

    pub fn storage(&self) -> Option<&Arc<FaultyStorage>> {
        match self {
            Self::Local(_) => None,
            Self::Remote(storage, _) => Some(storage),
        }
    }

    pub fn endpoint(&self) -> Endpoint {
        match self {
            Self::Local(_) => local_endpoint(self.path("")),
            Self::Remote(storage, location) => {
                Endpoint::new(Backend::Storage(storage.clone()), location.clone())
            }
        }
    }

    /// A local file is written in place and always gets the same mtime.
    pub async fn write(&self, name: &str, text: &str) {
        if let Some(storage) = self.storage() {
            return storage
                .inner
                .put(&Key::new(name).unwrap(), text.to_owned().into())
                .await
                .unwrap();
        }
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        let mtime = SystemTime::UNIX_EPOCH + Duration::from_secs(1_600_000_000);
        File::open(path).unwrap().set_modified(mtime).unwrap();
    }

    /// Creates a file for each name, with that name as its content.
    pub async fn fill(&self, names: &[&str]) {
        for name in names {
            self.write(name, name).await;
        }
    }

    pub async fn files(&self) -> BTreeMap<String, String> {
        let mut files = BTreeMap::new();
        if let Some(storage) = self.storage() {
            let objects: Vec<_> = storage
                .inner
                .list(&Key::root())
                .try_collect()
                .await
                .unwrap();
            for object in objects {
                let chunks = storage.inner.read(&object.key, 0..1 << 30).await.unwrap();
                let chunks: Vec<_> = chunks.try_collect().await.unwrap();
                files.insert(
                    object.key.to_string(),
                    String::from_utf8(chunks.concat()).unwrap(),
                );
            }
            return files;
        }
        let entries = ckptsync_tree::walk(&self.path(""), &Key::root(), |_| false).entries;
        let read = |file: &ckptsync_tree::Entry| {
            (
                file.path.to_string(),
                fs::read_to_string(self.path(file.path.as_str())).unwrap(),
            )
        };
        entries
            .iter()
            .filter(|entry| entry.is_file())
            .map(read)
            .collect()
    }

    pub async fn names(&self) -> Vec<String> {
        self.files().await.into_keys().collect()
    }

    /// The reads and writes since the last call.
    pub fn take_transfers(&self) -> u64 {
        self.storage()
            .map_or(0, |storage| storage.transfers.swap(0, Relaxed))
    }
}

pub fn local_endpoint(path: PathBuf) -> Endpoint {
    let location = Location::local(&path).unwrap();
    Endpoint::new(
        Backend::Storage(Arc::new(ckptsync_fs::FsStorage::new(path))),
        location,
    )
}

pub fn mirror(source: &Place, target: &Place, options: &MirrorOptions) -> Mirror {
    Mirror::new(
        source.endpoint(),
        target.endpoint(),
        &TransferContext::default(),
        options.clone(),
    )
    .unwrap()
}

/// One pass of a new mirror, as a new process would make it.
pub async fn sync(source: &Place, target: &Place, options: &MirrorOptions) -> Result<Report> {
    mirror(source, target, options).pass().await
}

pub fn deleting() -> MirrorOptions {
    MirrorOptions {
        delete: true,
        ..MirrorOptions::default()
    }
}

pub fn texts(keys: &[Key]) -> Vec<&str> {
    keys.iter().map(Key::as_str).collect()
}
