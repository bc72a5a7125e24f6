//! The files that one node sends for one version. Every byte of a checkpoint leaves through here.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use ckptsync_core::{Key, Result};
use ckptsync_sync::{Outgoing, UploadLog, blocking};

use crate::Store;
use crate::id::Version;
use crate::layout::{self, Record};
use crate::manifest::StoredFile;
use crate::records::Multipart;
use crate::store::each;

/// Files as they were stored, by their path in the manifest.
pub(crate) type Sent = Vec<(Key, StoredFile)>;

pub(crate) struct Share {
    store: Store,
    version: Version,
    files: Vec<Outgoing>,
    multiparts: Arc<MultipartLog>,
}

impl Share {
    pub(crate) fn new(store: &Store, version: Version, rank: u32, files: Vec<Outgoing>) -> Self {
        Self {
            store: store.clone(),
            version,
            files,
            multiparts: MultipartLog::new(store, version, rank),
        }
    }

    /// Uploads the files of the checkpoint `name`. It fails if any has changed meanwhile.
    pub(crate) async fn send(&self, name: &Key, scratch: &Path) -> Result<Sent> {
        let bytes = self.files.iter().map(|file| file.source.stamp.size).sum();
        let hashes = self
            .store
            .remote()
            .send(
                &layout::data(self.version),
                &self.files,
                self.multiparts.clone(),
                scratch,
                &self.store.meter(name, bytes),
            )
            .await?;
        // Each file was whole when it was read. This shows that they were so at one time.
        let files = self.files.clone();
        blocking(move || files.iter().try_for_each(|file| file.source.check())).await?;
        let sent = self.files.iter().zip(hashes).map(|(file, hash)| {
            let (size, data) = (file.source.stamp.size, self.version);
            (file.path.clone(), StoredFile { size, hash, data })
        });
        Ok(sent.collect())
    }

    /// The records that have served once the files are sent.
    pub(crate) fn records(&self) -> Vec<Record> {
        self.multiparts.records()
    }

    /// Frees what was sent for a version that will never be committed. The records stay, so that a
    /// request that is still on its way is collected later.
    pub(crate) async fn discard(&self) {
        let store = &self.store;
        let files: Vec<_> = self.files.iter().map(|file| file.path.clone()).collect();
        let aborted = each(self.records(), |record| store.abort(record)).await;
        let folder = layout::data(self.version);
        if let Err(failure) = aborted.and(store.remote().remove(&folder, &files).await) {
            tracing::debug!("{failure}");
        }
    }
}

/// Records each multipart upload that one node makes for one version.
pub(crate) struct MultipartLog {
    store: Store,
    version: Version,
    first: u64,
    next: AtomicU64,
}

impl MultipartLog {
    pub(crate) fn new(store: &Store, version: Version, rank: u32) -> Arc<Self> {
        // Each node has numbers of its own.
        let first = u64::from(rank) << 32;
        Arc::new(Self {
            store: store.clone(),
            version,
            first,
            next: AtomicU64::new(first),
        })
    }

    pub(crate) fn records(&self) -> Vec<Record> {
        let numbers = self.first..self.next.load(Ordering::Relaxed);
        numbers
            .map(|number| Record::Multipart(self.version, number))
            .collect()
    }
}

#[async_trait]
impl UploadLog for MultipartLog {
    async fn started(&self, key: &Key, upload: &str) -> Result<()> {
        let record = Record::Multipart(self.version, self.next.fetch_add(1, Ordering::Relaxed));
        let body = Multipart {
            key: key.clone(),
            upload: upload.to_owned(),
        };
        self.store.write_record(record, &body).await
    }
}
