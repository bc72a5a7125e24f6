//! A [`Remote`] over a `Storage`.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use ckptsync_core::{Error, ErrorKind, Key, Location, ObjectInfo, Result, Storage};
use ckptsync_tree::{create_parents, remove_tree};
use tokio::time::{sleep, timeout};

use super::{DELETE_TEST, DIFFERS, Incoming, MISSING, Outgoing, Remote, SENTINEL, damaged};
use crate::concurrency::run_file_jobs;
use crate::task::blocking;
use crate::{Digest, Engine, Meter, TransferContext, UploadLog};

#[derive(Debug)]
pub(super) struct Objects {
    storage: Arc<dyn Storage>,
    context: TransferContext,
    engine: Engine,
}

impl Objects {
    pub(super) fn new(
        storage: Arc<dyn Storage>,
        location: Location,
        context: TransferContext,
    ) -> Self {
        Self {
            engine: Engine::new(storage.clone(), location, context.clone()),
            storage,
            context,
        }
    }

    fn sibling(&self, context: TransferContext) -> Self {
        Self::new(self.storage.clone(), self.location().clone(), context)
    }

    /// Returns an error within twice the time-out once the backend stops answering. Uploads cannot
    /// show that by themselves: one that keeps failing may have a fault of its own.
    async fn outage(&self, key: &Key) -> Error {
        let (interval, limit) = (self.context.timeout() / 5, self.context.timeout() * 3 / 2);
        loop {
            sleep(interval).await;
            let last_answer = self.context.last_answer();
            if last_answer.is_some_and(|answer| answer.elapsed() < interval) {
                continue;
            }
            // An answer in our own context would make every failing upload start its retries anew.
            let context = self.context.for_background();
            let probe = self.sibling(context.clone());
            let cause = match timeout(limit, probe.engine.stat(key)).await {
                Ok(Err(error)) if error.is_retryable() => return error,
                Ok(_) => continue,
                Err(_) => context.outage().map(|outage| outage.cause),
            };
            let silence = || format!("{} has not answered for {limit:.0?}", self.location());
            return Error::new(ErrorKind::Unavailable, cause.unwrap_or_else(silence));
        }
    }
}

#[async_trait]
impl Remote for Objects {
    fn location(&self) -> &Location {
        self.engine.location()
    }

    fn context(&self) -> &TransferContext {
        &self.context
    }

    fn with_context(&self, context: TransferContext) -> Arc<dyn Remote> {
        Arc::new(self.sibling(context))
    }

    fn can_remove(&self) -> bool {
        true
    }

    fn moves_only_folders(&self) -> bool {
        false
    }

    fn engine(&self) -> Option<&Engine> {
        Some(&self.engine)
    }

    async fn sample(&self, limit: usize) -> Result<Vec<Key>> {
        // A `SyncClient` that has only looked at this prefix leaves one in each top-level folder.
        let objects = self.engine.list(&Key::root(), Some(limit + 5)).await?;
        let keys = objects.into_iter().map(|object| object.key);
        Ok(keys
            .filter(|key| !key.as_str().ends_with(SENTINEL))
            .collect())
    }

    async fn list_records(&self, folder: &Key) -> Result<Vec<ObjectInfo>> {
        self.engine.list(folder, None).await
    }

    async fn read_record(&self, key: &Key, limit: u64) -> Result<Bytes> {
        self.engine.read(key, limit).await
    }

    async fn has_record(&self, key: &Key) -> Result<bool> {
        match self.engine.stat(key).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            found => found.map(|_| true),
        }
    }

    async fn write_record(&self, key: &Key, bytes: Bytes) -> Result<()> {
        self.engine.put(key, &bytes).await
    }

    async fn send(
        &self,
        folder: &Key,
        files: &[Outgoing],
        log: Arc<dyn UploadLog>,
        _scratch: &Path,
        meter: &Meter,
    ) -> Result<Vec<Digest>> {
        let jobs = (0..files.len()).map(|index| {
            let Outgoing { path, source } = files[index].clone();
            let (engine, key, log) = (self.engine.metered(meter), folder.join(&path), log.clone());
            async move { engine.upload_or_resume((&path, &source), &key, &*log).await }
        });
        let hashes = run_file_jobs(jobs).await;
        self.engine.release_buffers();
        hashes
    }

    async fn send_each(
        &self,
        folder: &Key,
        files: &[Outgoing],
        log: Arc<dyn UploadLog>,
        _scratch: &Path,
    ) -> Result<Vec<(Key, Error)>> {
        let jobs = (0..files.len()).map(|index| {
            let Outgoing { path, source } = files[index].clone();
            let (engine, key, log) = (self.engine.clone(), folder.join(&path), log.clone());
            async move {
                let sent = engine.upload(&source, &key, Some(log.as_ref())).await;
                Ok(sent.err().map(|error| (path, error)))
            }
        });
        let absent = folder.join(&Key::new(SENTINEL)?);
        let failures = tokio::select! {
            biased;
            outage = self.outage(&absent) => Err(outage),
            failures = run_file_jobs(jobs) => failures,
        };
        self.engine.release_buffers();
        Ok(failures?.into_iter().flatten().collect())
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
            fetch_checked(
                self.engine.clone(),
                folder.join(&file.path),
                file,
                meter.clone(),
            )
        });
        run_file_jobs(jobs).await.map(drop)
    }

    async fn fetch_unlisted(
        &self,
        folder: &Key,
        wanted: Arc<dyn for<'a> Fn(&'a Key) -> bool + Send + Sync>,
        into: &Path,
    ) -> Result<()> {
        let objects = self.engine.list(folder, None).await?;
        let (folder, root) = (folder.clone(), into.to_owned());
        let objects = blocking(move || {
            let mut chosen = Vec::new();
            for object in objects {
                let Some(path) = object.key.strip_prefix(&folder).filter(|path| wanted(path))
                else {
                    continue;
                };
                match create_parents(&root, &path) {
                    Ok(()) => chosen.push((root.join(&path), object)),
                    Err(error) => tracing::warn!("{path} is not fetched: {error}"),
                }
            }
            // A bucket may hold both `logs` and `logs/a`, and a name may be too long for this disk.
            chosen.retain(|(target, object)| {
                let is_free = target.try_exists().is_ok_and(|exists| !exists);
                if !is_free {
                    tracing::warn!(
                        "{} is not fetched: it is also a folder, or its name is too long",
                        object.key
                    );
                }
                is_free
            });
            Ok(chosen)
        })
        .await?;
        let jobs = (0..objects.len()).map(|index| {
            let (engine, (target, object)) = (self.engine.clone(), objects[index].clone());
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
        self.engine.delete(&keys).await
    }

    async fn test_delete(&self) -> Result<()> {
        self.remove(&Key::new(DELETE_TEST)?, &[Key::new(SENTINEL)?])
            .await
    }

    async fn abort(&self, key: &Key, upload: &str) -> Result<()> {
        self.engine.abort(key, upload).await
    }
}

/// A wrong hash is read a second time: a byte flipped on the way must not cost a checkpoint.
async fn fetch_checked(engine: Engine, key: Key, file: Incoming, meter: Meter) -> Result<()> {
    let partial = file.target.as_deref().filter(|_| file.is_begun);
    for partial in partial.map(Some).into_iter().chain([None, None]) {
        let attempt = meter.for_attempt();
        let engine = engine.metered(&attempt);
        let fetched = match partial {
            Some(path) => engine.resume_download(&key, file.size, path).await,
            None => {
                let target = file.target.as_deref();
                engine.download(&key, file.size, target).await
            }
        };
        match fetched {
            Ok(hash) if hash == file.hash => {
                meter.confirm(&attempt);
                return Ok(());
            }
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
