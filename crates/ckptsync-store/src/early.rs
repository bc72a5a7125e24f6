//! The files of a save that are sent while the trainer is still writing the others.
//!
//! They go to the version that the next commit will have, so that nothing needs to be moved. That
//! commit takes them over only if it has them all, unchanged. Nothing is listed until then.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_sync::{Meter, Outgoing, Source, hash_file};
use ckptsync_tree::Stamp;
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::id::Version;
use crate::paths::Record;
use crate::records::Contents;
use crate::share::{Sent, Share};
use crate::{Catalog, Store};

/// Dropping it stops the uploads.
#[derive(Debug)]
pub(crate) struct EarlyUpload {
    store: Store,
    pub(crate) version: Version,
    /// It has no files. Each batch is made from it.
    pub(crate) share: Share,
    stamps: BTreeMap<Key, Stamp>,
    batches: Mutex<Vec<Batch>>,
    /// Held while the upload record is written. It has the files that the record lists, or `None` once
    /// the commit has written its own.
    announced: Arc<tokio::sync::Mutex<Option<Vec<Key>>>>,
    has_failed: Arc<AtomicBool>,
}

#[derive(Debug)]
struct Batch {
    paths: Vec<Key>,
    task: AbortOnDropHandle<Result<Sent>>,
}

impl EarlyUpload {
    /// A packed upload needs the `catalog`, and the `first` files, in order to choose its bases.
    pub(crate) fn new(
        store: &Store,
        version: Version,
        catalog: Option<&Catalog>,
        first: &[Outgoing],
    ) -> Self {
        let share = Share::new(store, version, 0, first.to_vec());
        catalog.inspect(|it| share.build_on(it));
        Self {
            store: store.clone(),
            version,
            share: share.with_files(Vec::new()),
            stamps: BTreeMap::new(),
            batches: Mutex::default(),
            announced: Arc::new(Some(Vec::new()).into()),
            has_failed: Arc::default(),
        }
    }

    pub(crate) fn has(&self, path: &Key) -> bool {
        self.stamps.contains_key(path)
    }

    /// Whether nothing has failed, and `files` include all of ours. A held copy of a file has another
    /// inode, so this compares sizes and mtimes, and [`Self::finish`] compares the bytes.
    pub(crate) fn is_part_of(&self, files: &[Outgoing]) -> bool {
        let is_ours = |file: &&Outgoing| {
            let (sent, now) = (self.stamps.get(&file.path), file.source.stamp);
            sent.is_some_and(|it| (it.size, it.mtime_ns) == (now.size, now.mtime_ns))
        };
        !self.has_failed.load(Ordering::Relaxed)
            && files.iter().filter(is_ours).count() == self.stamps.len()
    }

    /// Starts to send those of `files` that are new.
    pub(crate) fn add(&mut self, mut files: Vec<Outgoing>) {
        files.retain(|it| !self.has(&it.path));
        if files.is_empty() {
            return;
        }
        let stamps = files.iter().map(|it| (it.path.clone(), it.source.stamp));
        self.stamps.extend(stamps);
        let paths = Vec::from_iter(files.iter().map(|it| it.path.clone()));
        let (store, version, share) = (
            self.store.clone(),
            self.version,
            self.share.with_files(files),
        );
        let (announced, has_failed) = (self.announced.clone(), self.has_failed.clone());
        let send = async move {
            if let Some(files) = &mut *announced.lock().await {
                files.extend(share.files.iter().map(|it| it.path.clone()));
                let contents = Contents {
                    time: store.now(),
                    files: files.clone(),
                    bases: share.bases().to_vec(),
                };
                store
                    .write_record(Record::Upload(version), &contents)
                    .await?;
            }
            share.send_metered(Path::new(""), &Meter::default()).await
        };
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let sent = send.await;
            sent.inspect_err(|_| has_failed.store(true, Ordering::Relaxed))
        }));
        self.batches.get_mut().push(Batch { paths, task });
    }

    /// Runs the commit's own write of the upload record, which lists all files. No batch writes it later.
    pub(crate) async fn announce_with(
        &self,
        write: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let mut announced = self.announced.lock().await;
        write.await?;
        *announced = None;
        Ok(())
    }

    /// Waits for the uploads, and checks that they have sent what the `held` files have.
    pub(crate) async fn finish(&self, held: &BTreeMap<Key, Source>, meter: &Meter) -> Result<Sent> {
        let hash = |path: &Key| {
            let source = held.get(path).cloned();
            self.store.compute(move || {
                let source =
                    source.ok_or_else(|| Error::new(ErrorKind::Other, "it is not held"))?;
                let hashed = hash_file(&source.path);
                source.check().and(hashed).map(|it| (it, source))
            })
        };
        let finish = |Batch { paths, task }| async move {
            let sent = async {
                let failed =
                    |cause| Error::new(ErrorKind::Other, "cannot upload").with_cause(cause);
                task.await.map_err(failed)?
            };
            let (sent, hashes) = futures::try_join!(sent, try_join_all(paths.iter().map(hash)))?;
            for ((_, file), (found, source)) in sent.iter().zip(hashes) {
                if found != (file.size, file.hash) {
                    return Err(source.changed());
                }
                meter.add(file.size);
            }
            Ok(sent)
        };
        let batches = std::mem::take(&mut *self.batches.lock());
        Ok(try_join_all(batches.into_iter().map(finish))
            .await?
            .concat())
    }
}
