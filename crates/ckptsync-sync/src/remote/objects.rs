//! A [`Remote`] over a `Storage`.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use ckptsync_core::{ErrorKind, Key, Location, ObjectInfo, Result};
use ckptsync_tree::{create_parents, remove_tree};

use super::{DIFFERS, Incoming, MISSING, Outgoing, Remote, SENTINEL, damaged};
use crate::concurrency::run_file_jobs;
use crate::task::blocking;
use crate::{Engine, Hash, Meter, UploadLog};

#[derive(Debug)]
pub(super) struct Objects(pub(super) Engine);

#[async_trait]
impl Remote for Objects {
    fn location(&self) -> &Location {
        self.0.location()
    }

    fn can_remove(&self) -> bool {
        true
    }

    fn moves_only_folders(&self) -> bool {
        false
    }

    fn engine(&self) -> Option<&Engine> {
        Some(&self.0)
    }

    async fn sample(&self, limit: usize) -> Result<Vec<Key>> {
        // A `SyncClient` that has only looked at this prefix leaves one in each top-level folder.
        let objects = self.0.list(&Key::root(), Some(limit + 3)).await?;
        let keys = objects.into_iter().map(|object| object.key);
        Ok(keys
            .filter(|key| !key.as_str().ends_with(SENTINEL))
            .collect())
    }

    async fn list_records(&self, folder: &Key) -> Result<Vec<ObjectInfo>> {
        self.0.list(folder, None).await
    }

    async fn read_record(&self, key: &Key, limit: u64) -> Result<Bytes> {
        self.0.read(key, limit).await
    }

    async fn write_record(&self, key: &Key, bytes: Bytes) -> Result<()> {
        self.0.put(key, &bytes).await
    }

    async fn send(
        &self,
        folder: &Key,
        files: &[Outgoing],
        log: Arc<dyn UploadLog>,
        _scratch: &Path,
        meter: &Meter,
    ) -> Result<Vec<Hash>> {
        let jobs = (0..files.len()).map(|index| {
            let Outgoing { path, source } = files[index].clone();
            let (engine, key, log) = (self.0.metered(meter), folder.join(&path), log.clone());
            async move { engine.upload(&source, &key, Some(log.as_ref())).await }
        });
        let hashes = run_file_jobs(jobs).await;
        self.0.release_buffers();
        hashes
    }

    async fn fetch(
        &self,
        folder: &Key,
        files: &[Incoming],
        _scratch: &Path,
        meter: &Meter,
    ) -> Result<()> {
        let jobs = (0..files.len()).map(|index| {
            let file = files[index].clone();
            fetch_checked(self.0.metered(meter), folder.join(&file.path), file)
        });
        run_file_jobs(jobs).await.map(drop)
    }

    async fn fetch_unlisted(
        &self,
        folder: &Key,
        wanted: Arc<dyn for<'a> Fn(&'a Key) -> bool + Send + Sync>,
        into: &Path,
    ) -> Result<()> {
        let objects = self.0.list(folder, None).await?;
        let (folder, root) = (folder.clone(), into.to_owned());
        let objects = blocking(move || {
            let mut chosen = Vec::new();
            for object in objects {
                let path = object.key.strip_prefix(&folder).filter(|path| wanted(path));
                if let Some(path) = path {
                    create_parents(&root, &path)?;
                    chosen.push((root.join(&path), object));
                }
            }
            Ok(chosen)
        })
        .await?;
        let jobs = (0..objects.len()).map(|index| {
            let (engine, (target, object)) = (self.0.clone(), objects[index].clone());
            async move {
                engine
                    .download(&object.key, object.size, Some(&target))
                    .await
            }
        });
        run_file_jobs(jobs).await.map(drop)
    }

    async fn remove(&self, folder: &Key, files: &[Key]) -> Result<()> {
        let keys: Vec<Key> = files.iter().map(|file| folder.join(file)).collect();
        self.0.delete(&keys).await
    }

    async fn abort(&self, key: &Key, upload: &str) -> Result<()> {
        self.0.abort(key, upload).await
    }
}

/// A wrong hash is read a second time: a byte flipped on the way must not cost a checkpoint.
async fn fetch_checked(engine: Engine, key: Key, file: Incoming) -> Result<()> {
    for _ in 0..2 {
        match engine
            .download(&key, file.size, file.target.as_deref())
            .await
        {
            Ok(hash) if hash == file.hash => return Ok(()),
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(damaged(engine.location(), &key, MISSING));
            }
            Err(error) => return Err(error),
        }
        if let Some(target) = file.target.clone() {
            blocking(move || remove_tree(&target)).await?;
        }
    }
    Err(damaged(engine.location(), &key, DIFFERS))
}
