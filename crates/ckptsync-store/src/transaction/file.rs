//! The files of a transaction, from their first byte until they are stored.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock, Weak};

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_sync::ObjectWriter;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::id::Version;
use crate::manifest::StoredFile;
use crate::packed::PackedWriter;
use crate::share::Sent;

/// Dropping it stops the uploads.
#[derive(Default)]
pub(super) struct Files {
    /// Those that have been created and not closed.
    unfinished: Mutex<BTreeSet<Key>>,
    uploads: Mutex<JoinSet<Result<Sent>>>,
    /// The first upload that failed, which every later write reports.
    failure: Arc<OnceLock<Error>>,
}

pub(super) enum Destination {
    /// The semaphore limits how many closed files are sent at a time.
    Plain(Box<ObjectWriter>, Version, Arc<Semaphore>),
    Packed(Box<PackedWriter>),
}

/// One file of a [`Transaction`](super::Transaction). Unless it is closed, nothing can be committed.
pub struct FileWriter {
    path: Key,
    size: u64,
    /// It is taken out during a write, so that it is gone if that fails or is cancelled.
    destination: Option<Destination>,
    files: Weak<Files>,
}

impl Files {
    pub(super) fn open(self: &Arc<Self>, path: Key, destination: Destination) -> FileWriter {
        self.unfinished.lock().insert(path.clone());
        FileWriter {
            path,
            size: 0,
            destination: Some(destination),
            files: Arc::downgrade(self),
        }
    }

    pub(super) fn spawn(&self, upload: impl Future<Output = Result<Sent>> + Send + 'static) {
        let failure = self.failure.clone();
        self.uploads.lock().spawn(async move {
            // The upload stays alive until its error is noted, so that no writer sees it vanish first.
            let mut upload = Box::pin(upload);
            let sent = upload.as_mut().await;
            sent.inspect_err(|error| _ = failure.set(error.clone()))
        });
    }

    pub(super) async fn wait(&self) -> Result<Sent> {
        self.check()?;
        if let Some(path) = self.unfinished.lock().first() {
            let message = format!("{path} was not written to its end");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let (mut uploads, mut sent) = (std::mem::take(&mut *self.uploads.lock()), Sent::new());
        // If this call is cancelled, the files are lost, and a second one must not succeed without them.
        self.unfinished.lock().insert(Key::root());
        while let Some(ended) = uploads.join_next().await {
            let failed = |cause| Error::new(ErrorKind::Other, "cannot upload").with_cause(cause);
            sent.extend(ended.map_err(failed)??);
        }
        Ok(sent)
    }

    pub(super) async fn stop(&self) {
        let mut uploads = std::mem::take(&mut *self.uploads.lock());
        uploads.shutdown().await;
    }

    fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }
}

impl FileWriter {
    /// Adds `bytes`. It waits only while the memory budget is used up.
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let (files, mut destination) = self.take()?;
        let written = match &mut destination {
            Destination::Plain(writer, ..) => writer.write(bytes).await,
            Destination::Packed(writer) => writer.write(bytes).await,
        };
        files.check().and(written)?;
        (self.size, self.destination) = (self.size + bytes.len() as u64, Some(destination));
        Ok(())
    }

    /// Ends the file. Its upload goes on, and the commit waits for that.
    pub async fn close(mut self) -> Result<()> {
        let ((files, destination), path, size) = (self.take()?, self.path.clone(), self.size);
        match destination {
            Destination::Packed(writer) => {
                let closed = writer.close(size).await;
                files.check().and(closed)?;
            }
            Destination::Plain(writer, version, slots) => {
                let upload = writer.close().await?;
                files.spawn(async move {
                    let _slot = slots.acquire().await;
                    Ok(vec![(
                        path,
                        StoredFile::plain(size, upload.await?, version),
                    )])
                });
            }
        }
        files.unfinished.lock().remove(&self.path);
        Ok(())
    }

    fn take(&mut self) -> Result<(Arc<Files>, Destination)> {
        let refuse = |fault| {
            Error::new(
                ErrorKind::Invalid,
                format!("cannot write {}: {fault}", self.path),
            )
        };
        let files = self
            .files
            .upgrade()
            .ok_or_else(|| refuse("its save has ended"))?;
        files.check()?;
        let destination = self.destination.take();
        Ok((
            files,
            destination.ok_or_else(|| refuse("an earlier write has failed"))?,
        ))
    }
}
