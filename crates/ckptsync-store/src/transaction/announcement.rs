//! A transaction's save record. It must list each file before that is sent, so that a prune can delete
//! the file if the process is killed.

use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::Store;
use crate::id::Version;
use crate::packed::Name;
use crate::paths::Record;
use crate::records::Contents;
use crate::save::{RENEW_EVERY, check_alive};

pub(super) struct Announcement {
    store: Store,
    version: Version,
    name: Key,
    bases: Vec<Name>,
    files: Mutex<Vec<Key>>,
    /// Held during a write. It is `None` once the record must not be written again.
    written: tokio::sync::Mutex<Option<Written>>,
}

struct Written {
    files: usize,
    time: Timestamp,
}

impl Announcement {
    pub(super) async fn write(
        store: &Store,
        version: Version,
        name: &Key,
        bases: Vec<Name>,
    ) -> Result<Arc<Self>> {
        let (files, time) = (0, store.now());
        let announcement = Self {
            store: store.clone(),
            version,
            name: name.clone(),
            bases,
            files: Mutex::default(),
            written: Some(Written { files, time }).into(),
        };
        announcement.update(None).await?;
        Ok(Arc::new(announcement))
    }

    /// The future ends once the record lists `paths`. One write serves all files that wait for it.
    pub(super) fn add<Paths: IntoIterator<Item = Key>>(
        self: &Arc<Self>,
        paths: Paths,
    ) -> impl Future<Output = Result<()>> + use<Paths> {
        let mut files = self.files.lock();
        files.extend(paths);
        let (announcement, count) = (self.clone(), files.len());
        async move { announcement.update(Some(count)).await }
    }

    /// Keeps a long save from being taken for one that has died.
    pub(super) async fn keep_renewing(self: Arc<Self>) {
        loop {
            sleep(RENEW_EVERY).await;
            if let Err(error) = self.update(None).await {
                tracing::debug!("{error}");
            }
        }
    }

    /// Stops all later writes. It fails if the record may have expired.
    pub(super) async fn end(&self) -> Result<()> {
        let written = self
            .written
            .lock()
            .await
            .take()
            .ok_or_else(|| self.ended())?;
        check_alive(self.store.now().duration_since(written.time), &self.name)
    }

    /// Writes the record a last time, so that it no longer keeps any chunks from being freed.
    pub(super) async fn release_bases(&self) -> Result<()> {
        self.end().await?;
        if self.bases.is_empty() {
            return Ok(());
        }
        let contents = Contents {
            time: self.store.now(),
            files: self.files.lock().clone(),
            bases: Vec::new(),
        };
        self.store
            .write_record(Record::Save(self.version), &contents)
            .await
    }

    /// Writes the record, unless it lists `enough` files already.
    async fn update(&self, enough: Option<usize>) -> Result<()> {
        let mut written = self.written.lock().await;
        let written = written.as_mut().ok_or_else(|| self.ended())?;
        if enough.is_some_and(|it| written.files >= it) {
            return Ok(());
        }
        let contents = Contents {
            time: self.store.now(),
            files: self.files.lock().clone(),
            bases: self.bases.clone(),
        };
        self.store
            .write_record(Record::Save(self.version), &contents)
            .await?;
        check_alive(self.store.now().duration_since(written.time), &self.name)?;
        (written.files, written.time) = (contents.files.len(), contents.time);
        Ok(())
    }

    fn ended(&self) -> Error {
        Error::new(
            ErrorKind::Invalid,
            format!("the save of {} has ended", self.name),
        )
    }
}
