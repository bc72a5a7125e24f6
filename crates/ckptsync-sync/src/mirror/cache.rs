//! What a mirror remembers between passes. A hash is used only for the version of the file that it
//! was computed from, so a stale, damaged or lost cache only costs time.

use std::collections::{HashMap, HashSet};
use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use ckptsync_core::{Error, Key, Result};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::listing::{FileInfo, Item, Items};
use crate::{Hash, UploadLog, blocking};

const HASHES: &str = "hashes.json";
const UPLOADS: &str = "uploads.json";

#[derive(Debug, Default)]
pub(super) struct Cache {
    pub(super) source: Hashes,
    pub(super) target: Hashes,
    /// Multipart uploads that were started and not seen to end.
    uploads: Mutex<Vec<(Key, String)>>,
    warnings: Mutex<HashSet<String>>,
    disk: Option<Disk>,
}

/// For each path, a version and the hash of its bytes.
type Table = HashMap<Key, (String, String)>;

#[derive(Debug, Default)]
pub(super) struct Hashes {
    table: Mutex<Table>,
    is_unsaved: AtomicBool,
}

#[derive(Debug)]
struct Disk {
    folder: PathBuf,
    _lock: File,
}

impl Cache {
    /// Opens the cache for one source and target. If its folder cannot be used, the cache is kept
    /// in memory only.
    pub(super) fn open(root: &Path, places: &[PathBuf; 2]) -> Self {
        let pair = places
            .each_ref()
            .map(|place| place.as_os_str().as_bytes())
            .join(&0);
        let folder = root.join(&blake3::hash(&pair).to_hex()[..32]);
        let disk = match Disk::open(&folder) {
            Ok(disk) => disk,
            Err(cause) => {
                tracing::warn!(
                    "cannot use the cache {}, so all files are read: {cause}",
                    folder.display()
                );
                return Self::default();
            }
        };
        let tables: [Table; 2] = disk.read(HASHES);
        let [source, target] = tables.map(|table| Hashes {
            table: table.into(),
            is_unsaved: false.into(),
        });
        Self {
            source,
            target,
            uploads: Mutex::new(disk.read(UPLOADS)),
            warnings: Mutex::default(),
            disk: Some(disk),
        }
    }

    pub(super) async fn save(self: &Arc<Self>) {
        let cache = Arc::clone(self);
        let saved = blocking(move || {
            let sides = [&cache.source, &cache.target];
            let unsaved = sides.map(|side| side.is_unsaved.swap(false, Ordering::Relaxed));
            match &cache.disk {
                Some(disk) if unsaved.contains(&true) => {
                    disk.write(HASHES, &sides.map(|side| &side.table))
                }
                _ => Ok(()),
            }
        });
        if let Err(error) = saved.await {
            self.warn_once(error.to_string());
        }
    }

    /// Logs each distinct warning only once, because a mirror may run for days.
    pub(super) fn warn_once(&self, warning: String) {
        if self.warnings.lock().insert(warning.clone()) {
            tracing::warn!("{warning}");
        }
    }

    pub(super) fn unfinished_uploads(&self) -> Vec<(Key, String)> {
        self.uploads.lock().clone()
    }

    pub(super) fn forget_uploads_of(&self, key: &Key) {
        self.change_uploads(|uploads| uploads.retain(|(other, _)| other != key));
    }

    fn change_uploads(&self, change: impl FnOnce(&mut Vec<(Key, String)>)) {
        let mut uploads = self.uploads.lock();
        let before = uploads.len();
        change(&mut uploads);
        let disk = self.disk.as_ref().filter(|_| uploads.len() != before);
        if let Some(Err(error)) = disk.map(|disk| disk.write(UPLOADS, &*uploads)) {
            self.warn_once(error.to_string());
        }
    }
}

#[async_trait]
impl UploadLog for Cache {
    async fn started(&self, key: &Key, upload: &str) -> Result<()> {
        self.change_uploads(|uploads| uploads.push((key.clone(), upload.to_owned())));
        Ok(())
    }
}

impl Hashes {
    pub(super) fn get(&self, path: &Key, file: &FileInfo) -> Option<Hash> {
        let table = self.table.lock();
        let (version, hash) = table.get(path)?;
        Hash::from_hex(hash)
            .ok()
            .filter(|_| file.version.as_ref() == Some(version))
    }

    pub(super) fn note(&self, path: &Key, version: Option<String>, hash: Hash) {
        if let Some(version) = version {
            self.table
                .lock()
                .insert(path.clone(), (version, hash.to_string()));
            self.is_unsaved.store(true, Ordering::Relaxed);
        }
    }

    /// Forgets the files that are gone or have changed.
    pub(super) fn keep_only(&self, items: &Items) {
        self.table.lock().retain(|path, (version, _)| {
            let file = items.get(path).and_then(Item::as_file);
            file.is_some_and(|file| file.version.as_ref() == Some(version))
        });
    }
}

impl Disk {
    fn open(folder: &Path) -> std::io::Result<Self> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        let lock = File::create(folder.join("lock"))?;
        // Two processes that shared the cache would abort each other's uploads.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(std::io::Error::other(
                "another ckptsync is syncing the same folders",
            ));
        }
        Ok(Self {
            folder: folder.to_owned(),
            _lock: lock,
        })
    }

    fn read<T: DeserializeOwned + Default>(&self, name: &str) -> T {
        let bytes = fs::read(self.folder.join(name)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    /// The write need not be atomic: a partly written file does not parse, and is treated as
    /// missing.
    fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let path = self.folder.join(name);
        let bytes = serde_json::to_vec(value).map_err(std::io::Error::from);
        bytes
            .and_then(|bytes| fs::write(&path, bytes))
            .map_err(|cause| Error::io("write the cache", &path, cause))
    }
}
