//! A [`Remote`] over a `SyncClient`.
//!
//! Such a backend fails alike for a folder that is absent and a host that is unreachable. So where
//! a fetch fails, we send a sentinel into the folder, and believe only a fetch that holds it.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use ckptsync_core::{Error, ErrorKind, Key, Location, ObjectInfo, Result, SyncClient, SyncOptions};
use ckptsync_tree::{Entry, remove_tree, walk};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::fetches::Fetches;
use super::stage::{Stage, stage_each, temporary_folder};
use super::{DELETE_TEST, DIFFERS, Incoming, MISSING, Outgoing, Remote, SENTINEL, damaged};
use crate::task::blocking;
use crate::{Digest, Meter, TransferContext, UploadLog, hash_file};

const SENTINEL_TEXT: &[u8] =
    b"ckptsync believes a fetch of this folder only if it holds this file.\n";

#[derive(Debug)]
pub(super) struct Folders {
    client: Arc<dyn SyncClient>,
    location: Location,
    link: TransferContext,
    /// The last fetch of each top-level folder of records.
    fetched: Mutex<HashMap<Key, Arc<TempDir>>>,
    fetches: Arc<Fetches>,
    /// Whether any delete has succeeded.
    deletes_work: AtomicBool,
    delete_test: tokio::sync::Mutex<()>,
}

impl Folders {
    pub(super) fn new(
        client: Arc<dyn SyncClient>,
        location: Location,
        link: TransferContext,
    ) -> Self {
        Self {
            client,
            location,
            link,
            fetched: Mutex::default(),
            fetches: Arc::default(),
            deletes_work: AtomicBool::new(false),
            delete_test: tokio::sync::Mutex::default(),
        }
    }

    /// Fetches `folder` into a new folder in `scratch`. What the result lacks, the backend lacks.
    async fn fetch_believably(&self, folder: &Key, scratch: &Path) -> Result<TempDir> {
        let sentinel = &Key::new(SENTINEL)?;
        let holds_sentinel = |copy: &TempDir| copy.path().join(sentinel).is_file();
        let attempt = |options: SyncOptions| async move {
            // A delete that began earlier can still fail the first fetch. The second follows at once.
            let _fetch = self.fetches.begin(folder);
            let copy = match self.fetch_once(folder, scratch, &options).await {
                Ok(copy) if holds_sentinel(&copy) => copy,
                Err(error) if error.kind() == ErrorKind::Io => return Err(error),
                _ => {
                    let text = Bytes::from_static(SENTINEL_TEXT);
                    self.write_once(&folder.join(sentinel), text, &options)
                        .await?;
                    self.fetch_once(folder, scratch, &options).await?
                }
            };
            if !holds_sentinel(&copy) {
                let place = self.location.join(folder);
                let message =
                    format!("cannot read {place}: a file just sent there did not come back");
                return Err(Error::new(ErrorKind::Invalid, message).with_hint(
                    "the backend must copy what the source folder holds into the target folder, at any depth",
                ));
            }
            remove_tree(&copy.path().join(sentinel.parent().unwrap_or_default()))?;
            Ok(copy)
        };
        // Here `NotFound` is a folder that could not be made, and no proof that a record is absent.
        self.link
            .call_client(attempt)
            .await
            .map_err(|error| match error.kind() {
                ErrorKind::NotFound => error
                    .with_kind(ErrorKind::Invalid)
                    .with_hint("check the path, and that it may be created there"),
                _ => error,
            })
    }

    async fn fetch_once(
        &self,
        folder: &Key,
        scratch: &Path,
        options: &SyncOptions,
    ) -> Result<TempDir> {
        let copy = temporary_folder(scratch)?;
        self.client.sync_down(folder, copy.path(), options).await?;
        Ok(copy)
    }

    async fn write_once(&self, key: &Key, bytes: Bytes, options: &SyncOptions) -> Result<()> {
        let stage = temporary_folder(&std::env::temp_dir())?;
        let path = stage.path().join(key.name());
        blocking(move || fs::write(&path, bytes).map_err(|cause| Error::io("write", &path, cause)))
            .await?;
        let folder = key.parent().unwrap_or_default();
        self.client.sync_up(stage.path(), &folder, options).await
    }

    async fn holds(&self, key: &Key, bytes: &[u8], options: &SyncOptions) -> bool {
        let folder = key.parent().unwrap_or_default();
        let copy = self
            .fetch_once(&folder, &std::env::temp_dir(), options)
            .await;
        copy.is_ok_and(|copy| {
            fs::read(copy.path().join(key.name())).is_ok_and(|found| found == bytes)
        })
    }

    async fn fetch_records(&self, top: &Key) -> Result<Arc<TempDir>> {
        let copy = Arc::new(self.fetch_believably(top, &std::env::temp_dir()).await?);
        let mut fetched = self.fetched.lock();
        fetched.insert(top.clone(), copy.clone());
        Ok(copy)
    }

    /// Fetches a record, and returns a local folder with the record's path in it. The record is
    /// missing there only if the backend lacks it.
    async fn fetch_record(&self, key: &Key) -> Result<(Arc<TempDir>, Key)> {
        // Its own folder is a single file, however many other records there are.
        let (folder, name) = (&key.parent().unwrap_or_default(), Key::new(key.name())?);
        let own_folder = self.try_fetch(folder, &std::env::temp_dir()).await?;
        if let Some(copy) = own_folder.filter(|copy| copy.path().join(&name).is_file()) {
            return Ok((Arc::new(copy), name));
        }
        let (top, rest) = split_top(key)?;
        Ok((self.fetch_records(&top).await?, rest))
    }

    /// Fetches `folder` once. `None` if that fails, which says nothing about the folder.
    async fn try_fetch(&self, folder: &Key, scratch: &Path) -> Result<Option<TempDir>> {
        let attempt = |options| async move {
            match self.fetch_once(folder, scratch, &options).await {
                Err(error) if error.kind() == ErrorKind::Io => Err(error),
                other => Ok(other.ok()),
            }
        };
        self.link.call_client(attempt).await
    }

    async fn delete_once(&self, folder: &Key, options: &SyncOptions) -> Result<()> {
        self.fetches.wait_until_clear(folder, options.timeout).await;
        self.client.delete(folder, options).await
    }

    /// Makes sure that `folder` exists and then deletes it, so that a failure is a real one.
    async fn create_and_delete(&self, folder: &Key, options: &SyncOptions) -> Result<()> {
        let sentinel = folder.join(&Key::new(SENTINEL)?);
        self.write_once(&sentinel, Bytes::from_static(SENTINEL_TEXT), options)
            .await?;
        self.delete_once(folder, options).await?;
        self.deletes_work.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Whether deletes are known to work, or work on `test_folder`. Calls that overlap share one
    /// test, because each would otherwise delete the folder under the others.
    async fn test_delete_once(&self, test_folder: &Key, options: &SyncOptions) -> bool {
        match self.delete_test.try_lock() {
            Ok(_) if self.deletes_work.load(Ordering::Relaxed) => true,
            Ok(_running) => self.create_and_delete(test_folder, options).await.is_ok(),
            Err(_) => {
                let _finished = self.delete_test.lock().await;
                self.deletes_work.load(Ordering::Relaxed)
            }
        }
    }

    /// Moves each file that is right from `copy` to its target, and returns the first fault.
    async fn take_from(
        &self,
        copy: TempDir,
        folder: &Key,
        files: &[Incoming],
        meter: &Meter,
    ) -> Result<()> {
        let meter = meter.clone();
        let (location, folder, files) = (self.location.clone(), folder.clone(), files.to_vec());
        blocking(move || {
            let present = regular_files(copy.path())?;
            for file in &files {
                let fault = |fault| damaged(&location, &folder.join(&file.path), fault);
                // A link must not stand in for a file, or for a folder above it.
                if present
                    .binary_search_by(|entry| entry.path.cmp(&file.path))
                    .is_err()
                {
                    return Err(fault(MISSING));
                }
                let path = copy.path().join(&file.path);
                if hash_file(&path)? != (file.size, file.hash) {
                    return Err(fault(DIFFERS));
                }
                meter.add(file.size);
                if let Some(target) = &file.target {
                    fs::rename(&path, target)
                        .map_err(|cause| Error::io("create", target, cause))?;
                }
            }
            Ok(())
        })
        .await
    }
}

#[async_trait]
impl Remote for Folders {
    fn location(&self) -> &Location {
        &self.location
    }

    fn context(&self) -> &TransferContext {
        &self.link
    }

    fn with_context(&self, context: TransferContext) -> Arc<dyn Remote> {
        Arc::new(Self {
            fetches: self.fetches.clone(),
            ..Self::new(self.client.clone(), self.location.clone(), context)
        })
    }

    fn can_remove(&self) -> bool {
        self.client.capabilities().delete
    }

    fn moves_only_folders(&self) -> bool {
        true
    }

    async fn sample(&self, _limit: usize) -> Result<Vec<Key>> {
        Ok(Vec::new())
    }

    async fn list_records(&self, folder: &Key) -> Result<Vec<ObjectInfo>> {
        let copy = self.fetch_records(folder).await?;
        let files = blocking(move || regular_files(copy.path())).await?;
        let info = |file: Entry| ObjectInfo::new(folder.join(&file.path), file.stamp.size, None);
        Ok(files.into_iter().map(info).collect())
    }

    async fn read_record(&self, key: &Key, limit: u64) -> Result<Bytes> {
        let (top, rest) = split_top(key)?;
        let last = self.fetched.lock().get(&top).cloned();
        let (copy, rest) = match last.filter(|copy| copy.path().join(&rest).is_file()) {
            Some(copy) => (copy, rest),
            None => self.fetch_record(key).await?,
        };
        let (location, key) = (self.location.clone(), key.clone());
        blocking(
            move || match Entry::read(copy.path(), &rest)?.filter(Entry::is_file) {
                None => Err(Error::new(
                    ErrorKind::NotFound,
                    format!("{} {MISSING}", location.join(&key)),
                )),
                Some(file) if file.stamp.size > limit => Err(damaged(
                    &location,
                    &key,
                    &format!("has more than {limit} bytes"),
                )),
                Some(_) => {
                    let path = copy.path().join(&rest);
                    fs::read(&path)
                        .map(Bytes::from)
                        .map_err(|cause| Error::io("read", &path, cause))
                }
            },
        )
        .await
    }

    async fn has_record(&self, key: &Key) -> Result<bool> {
        let (copy, path) = self.fetch_record(key).await?;
        Ok(copy.path().join(&path).is_file())
    }

    async fn write_record(&self, key: &Key, bytes: Bytes) -> Result<()> {
        let (bytes, tried) = (&bytes, &AtomicBool::new(false));
        let attempt = |options| async move {
            // Writing again what has arrived could tear a record that others already rely on.
            if tried.swap(true, Ordering::Relaxed) && self.holds(key, bytes, &options).await {
                return Ok(());
            }
            self.write_once(key, bytes.clone(), &options).await
        };
        self.link.call_client(attempt).await
    }

    async fn send(
        &self,
        folder: &Key,
        files: &[Outgoing],
        _log: Arc<dyn UploadLog>,
        scratch: &Path,
        meter: &Meter,
    ) -> Result<Vec<Digest>> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let bytes = files.iter().map(|file| file.source.stamp.size).sum();
        let (files, scratch) = (files.to_vec(), scratch.to_owned());
        let stage = blocking(move || Stage::new(files, &scratch)).await?;
        let root = stage.folder.path();
        let attempt = |options| async move { self.client.sync_up(root, folder, &options).await };
        self.link.send_with_client(&*self.client, attempt).await?;
        meter.add(bytes);
        let hashes = blocking(move || stage.hashes_if_unchanged()).await?;
        Ok(hashes.into_iter().map(Digest::from).collect())
    }

    async fn send_each(
        &self,
        folder: &Key,
        files: &[Outgoing],
        _log: Arc<dyn UploadLog>,
        scratch: &Path,
    ) -> Result<Vec<(Key, Error)>> {
        let (count, files, scratch) = (files.len(), files.to_vec(), scratch.to_owned());
        let (stage, failures) = blocking(move || stage_each(files, &scratch)).await?;
        // A tool that mirrors would take an empty folder as a request to delete everything.
        if failures.len() < count {
            let root = stage.path();
            let attempt =
                |options| async move { self.client.sync_up(root, folder, &options).await };
            self.link.call_client(attempt).await?;
        }
        Ok(failures)
    }

    async fn fetch(
        &self,
        folder: &Key,
        files: &[Incoming],
        scratch: &Path,
        meter: &Meter,
    ) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        // Files that match their hashes need no sentinel to be believed.
        if let Some(copy) = self.try_fetch(folder, scratch).await? {
            match self.take_from(copy, folder, files, meter).await {
                Err(error) if error.kind() == ErrorKind::Damaged => {}
                result => return result,
            }
        }
        let copy = self.fetch_believably(folder, scratch).await?;
        self.take_from(copy, folder, files, meter).await
    }

    async fn fetch_unlisted(
        &self,
        folder: &Key,
        _wanted: Arc<dyn for<'a> Fn(&'a Key) -> bool + Send + Sync>,
        into: &Path,
    ) -> Result<()> {
        let copy = self
            .fetch_believably(folder, into.parent().unwrap_or(into))
            .await?;
        fs::rename(copy.path(), into).map_err(|cause| Error::io("create", into, cause))
    }

    async fn remove(&self, folder: &Key, _files: &[Key]) -> Result<()> {
        let test_folder = &Key::new(DELETE_TEST)?;
        let attempt = |options: SyncOptions| async move {
            let Err(error) = self.delete_once(folder, &options).await else {
                self.deletes_work.store(true, Ordering::Relaxed);
                return Ok(());
            };
            // The folder may only have been absent, which we find out by creating it. A backend
            // that deletes nothing would keep every folder that we create, so rule that out first.
            if !self.test_delete_once(test_folder, &options).await {
                return Err(error);
            }
            self.create_and_delete(folder, &options).await
        };
        self.link.call_client(attempt).await
    }

    async fn test_delete(&self) -> Result<()> {
        let folder = &Key::new(DELETE_TEST)?;
        let attempt = |options| async move { self.create_and_delete(folder, &options).await };
        self.link.call_client(attempt).await
    }

    async fn abort(&self, _key: &Key, _upload: &str) -> Result<()> {
        // The upload was another backend's, which only that one can reach.
        Ok(())
    }
}

/// The top-level folder of `key`, and the path below that.
fn split_top(key: &Key) -> Result<(Key, Key)> {
    let (top, rest) = key.as_str().split_once('/').unwrap_or_default();
    Ok((Key::new(top)?, Key::new(rest)?))
}

fn regular_files(root: &Path) -> Result<Vec<Entry>> {
    let mut entries = walk(root, &Key::root(), |_| false).complete()?;
    entries.retain(Entry::is_file);
    Ok(entries)
}
