//! The steps of a commit: say what will be uploaded, upload it, write the manifest, tidy up.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use ckptsync_core::{Error, Key, Result};
use ckptsync_sync::{Hash, Outgoing, UploadLog, blocking};
use ckptsync_tree::EntryKind;

use crate::catalog::Summary;
use crate::draft::outgoing;
use crate::id::Version;
use crate::layout::{self, Record};
use crate::manifest::{Author, Content, Manifest, StoredEntry, StoredFile};
use crate::records::{Contents, Multipart};
use crate::store::each;
use crate::{Draft, MetricsJson, Store};

/// One attempt to commit one version.
pub(crate) struct Commit {
    store: Store,
    manifest: Manifest,
    files: Vec<Outgoing>,
    multiparts: Arc<MultipartLog>,
}

impl Commit {
    /// Lays `draft` over the `inherited` entries. What a reader would refuse is refused here,
    /// before a byte is sent.
    pub(crate) fn new(
        store: &Store,
        version: Version,
        by: Author,
        draft: &Draft,
        inherited: Vec<StoredEntry>,
    ) -> Result<Self> {
        let mut entries: BTreeMap<Key, StoredEntry> = inherited
            .into_iter()
            .map(|entry| (entry.path.clone(), entry))
            .collect();
        let mut sent = BTreeMap::new();
        for (entry, companion) in draft.all_entries() {
            let content = match &entry.kind {
                EntryKind::File => Content::File(StoredFile {
                    size: entry.stamp.size,
                    // Filled in by the upload.
                    hash: Hash::from_bytes([0; 32]),
                    data: version,
                }),
                EntryKind::Folder => Content::Folder,
                EntryKind::Symlink(target) => Content::Symlink(target.clone()),
            };
            let stored = StoredEntry {
                path: entry.path.clone(),
                content,
                mode: entry.mode,
                mtime_ns: entry.stamp.mtime_ns,
                companion,
            };
            entries.insert(entry.path.clone(), stored);
            sent.insert(&entry.path, entry);
        }
        let manifest = Manifest {
            version,
            by,
            created: store.now(),
            name: draft.name.clone(),
            step: draft.step,
            metrics: MetricsJson(draft.metrics.clone()),
            best: draft.best.clone(),
            origin: draft.origin.clone(),
            entries: entries.into_values().collect(),
        };
        let readable = manifest.check().and_then(|()| manifest.encode());
        readable.map_err(|error| error.context(format!("cannot save {}", draft.name)))?;
        Ok(Self {
            store: store.clone(),
            manifest,
            files: outgoing(&draft.root, sent.into_values(), false),
            multiparts: MultipartLog::new(store, version),
        })
    }

    /// Records what the data folder will hold, so that it can be collected if we are killed.
    pub(crate) async fn announce(&self) -> Result<()> {
        // The record could never be deleted, and would make a damaged manifest look merely torn.
        if !self.store.can_remove() {
            return Ok(());
        }
        let contents = Contents {
            time: self.store.now(),
            files: self.manifest.own_files(),
        };
        self.store
            .write_record(self.announcement(), &contents)
            .await
    }

    /// Uploads the files, and returns their hashes if none has changed meanwhile.
    pub(crate) async fn upload(&self, scratch: &Path) -> Result<Vec<Hash>> {
        let folder = layout::data(self.manifest.version);
        let bytes = self.files.iter().map(|file| file.source.stamp.size).sum();
        let meter = self.store.meter(&self.manifest.name, bytes);
        let hashes = self
            .store
            .remote()
            .send(
                &folder,
                &self.files,
                self.multiparts.clone(),
                scratch,
                &meter,
            )
            .await?;
        // Each file was whole when it was read. This shows that they were so at one time.
        let files = self.files.clone();
        blocking(move || files.iter().try_for_each(|file| file.source.check())).await?;
        Ok(hashes)
    }

    /// Writes the manifest, which is the commit. After an error it may have been written anyway.
    pub(crate) async fn publish(mut self, hashes: Vec<Hash>) -> Result<Arc<Summary>> {
        let version = self.manifest.version;
        let mut records = self.multiparts.records();
        records.push(self.announcement());
        self.manifest.created = self.store.now();
        let mut manifest = self.manifest;
        let (bytes, summary) = blocking(move || {
            let own = manifest
                .entries
                .iter_mut()
                .filter_map(|entry| match &mut entry.content {
                    Content::File(file) if file.data == version => Some(file),
                    _ => None,
                });
            own.zip(hashes).for_each(|(file, hash)| file.hash = hash);
            Ok((manifest.encode()?, Arc::new(Summary::of(&manifest))))
        })
        .await?;
        self.store
            .remote()
            .write_record(&layout::manifest(version), bytes)
            .await?;
        self.store
            .memory()
            .summaries
            .insert(version, summary.clone());
        self.store.tidy(records).await;
        Ok(summary)
    }

    /// Frees what was sent, since `error` has ended the attempt, and hands `error` back. The records
    /// stay, so that a request that is still on its way is collected later.
    pub(crate) async fn discard(self, error: Error) -> Error {
        if error.is_retryable() || !self.store.can_remove() {
            return error;
        }
        let (folder, files) = (
            layout::data(self.manifest.version),
            self.manifest.own_files(),
        );
        let aborted = each(self.multiparts.records(), |record| self.store.abort(record)).await;
        if let Err(failure) = aborted.and(self.store.remote().remove(&folder, &files).await) {
            tracing::debug!("{failure}");
        }
        error
    }

    fn announcement(&self) -> Record {
        match self.manifest.by {
            Author::Writer => Record::Upload(self.manifest.version),
            Author::Save => Record::Save(self.manifest.version),
        }
    }
}

impl Store {
    /// Deletes records that have served. Any that stay are collected later.
    pub(crate) async fn tidy(&self, records: Vec<Record>) {
        if self.can_remove()
            && let Err(error) = self.delete_records(records).await
        {
            tracing::debug!("{error}");
        }
    }
}

/// Records each multipart upload of one version.
pub(crate) struct MultipartLog {
    store: Store,
    version: Version,
    count: AtomicU64,
}

impl MultipartLog {
    pub(crate) fn new(store: &Store, version: Version) -> Arc<Self> {
        Arc::new(Self {
            store: store.clone(),
            version,
            count: AtomicU64::new(0),
        })
    }

    pub(crate) fn records(&self) -> Vec<Record> {
        let numbers = 0..self.count.load(Ordering::Relaxed);
        numbers
            .map(|number| Record::Multipart(self.version, number))
            .collect()
    }
}

#[async_trait]
impl UploadLog for MultipartLog {
    async fn started(&self, key: &Key, upload: &str) -> Result<()> {
        let record = Record::Multipart(self.version, self.count.fetch_add(1, Ordering::Relaxed));
        let body = Multipart {
            key: key.clone(),
            upload: upload.to_owned(),
        };
        self.store.write_record(record, &body).await
    }
}
