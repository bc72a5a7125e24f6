//! Uploads a local file as an object.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use ckptsync_core::{Error, ErrorKind, Key, Location, ObjectInfo, Payload, Result, UploadPart};
use ckptsync_tree::Stamp;
use tokio::time::timeout;

use super::journal::{PartNotes, SentPart, UploadJournal};
use super::parts;
use super::requests::{Engine, with_permit};
use crate::concurrency::run_jobs;
use crate::digest::Digest;
use crate::hash::{self, Hash, PartHash, STEP};
use crate::limits::address_space_limit;
use crate::task::blocking;

/// A server may copy all the parts to complete an upload. The time-out assumes that it copies at
/// least this many bytes a second.
pub(super) const SLOWEST_ASSEMBLY: u64 = 16 << 20;

/// How often to start a file whose multipart upload the backend keeps losing.
const MAX_STARTS: u32 = 4;
/// How long a failed upload waits for its own abort.
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);

/// A local file to upload.
#[derive(Clone, Debug)]
pub struct Source {
    /// Where it is.
    pub path: PathBuf,
    /// Its stamp at the time when it was chosen for upload. Exactly `stamp.size` bytes are sent.
    pub stamp: Stamp,
    /// Whether it may change while it is read, as a log does. Otherwise a change fails the upload
    /// with [`ErrorKind::SourceChanged`], and no object is created.
    pub may_change: bool,
}

/// Records each multipart upload before any part is sent. Backends cannot list unfinished uploads,
/// so this is the only way to free their parts after a crash.
#[async_trait]
pub trait UploadLog: Send + Sync {
    /// `upload` has been started for `key`.
    async fn started(&self, key: &Key, upload: &str) -> Result<()>;

    /// Whether the log's owner aborts failed uploads later, so that the engine need not wait for that.
    fn aborts_failed_uploads(&self) -> bool {
        false
    }

    /// Where to note what has been sent, so that a later attempt need not send it again.
    fn journal(&self) -> Option<&Arc<UploadJournal>> {
        None
    }
}

impl Engine {
    /// Writes `source` to `key`, and returns the hash of the bytes that were sent.
    pub async fn upload(
        &self,
        source: &Source,
        key: &Key,
        log: Option<&dyn UploadLog>,
    ) -> Result<Hash> {
        Ok(self.upload_noting(source, key, log, None).await?.hash)
    }

    pub(super) async fn upload_noting(
        &self,
        source: &Source,
        key: &Key,
        log: Option<&dyn UploadLog>,
        notes: Option<&PartNotes>,
    ) -> Result<Digest> {
        let size = source.stamp.size;
        let part_size = self.part_size(key, size)?;
        let source = source.clone();
        if size <= part_size {
            // Open and read in one blocking call. For a small file, a call costs as much as the
            // read.
            let read = move |buffer| OpenSource::new(source)?.read(0..size, buffer);
            let put = |body| self.storage.put(key, body);
            let sent = self.read_and_send(size, read, key, put);
            let (hash, ()) = with_permit(&self.parts, size, sent).await?;
            return Ok(Digest::of(vec![hash], part_size));
        }

        let file = Arc::new(blocking(move || OpenSource::new(source)).await?);
        let send = |part, range, upload| {
            let (engine, target) = (self.clone(), (key.clone(), upload));
            engine.send_part(file.clone(), part, range, target, notes.cloned())
        };
        let hashes = self.write_in_parts((key, None), size, part_size, log, send);
        Ok(Digest::of(hashes.await?, part_size))
    }

    /// The size of the parts in which `size` bytes pass through memory on their way to `key`.
    pub(super) fn part_size(&self, key: &Key, size: u64) -> Result<u64> {
        let limits = self.storage.capabilities().multipart;
        let part_size = parts::upload_size(size, limits).ok_or_else(|| {
            let action = self.action("write", key);
            let message = format!("cannot {action}: {size} bytes are too many for this backend");
            Error::new(ErrorKind::Unsupported, message).with_hint("save it in several files")
        })?;
        self.check_fits_in_memory(key, size.min(part_size))?;
        Ok(part_size)
    }

    /// Makes a multipart upload. `send` is given a part, its range and the upload's id, and yields a
    /// value and the part's receipt. The values are returned in the order of the parts.
    pub(super) async fn write_in_parts<T, Job>(
        &self,
        (key, copied_from): (&Key, Option<&Location>),
        size: u64,
        part_size: u64,
        log: Option<&dyn UploadLog>,
        send: impl Fn(UploadPart, Range<u64>, String) -> Job + Sync,
    ) -> Result<Vec<T>>
    where
        T: Send + 'static,
        Job: Future<Output = Result<(T, String)>> + Send + 'static,
    {
        let mut starts = 0;
        loop {
            starts += 1;
            match self
                .upload_parts((key, copied_from), size, part_size, log, &send)
                .await
            {
                Err(lost) if lost.kind() == ErrorKind::NotFound && starts < MAX_STARTS => {
                    tracing::debug!("restarting the upload: {lost}");
                }
                // Callers would take `NotFound` to mean that an object is missing.
                Err(lost) if lost.kind() == ErrorKind::NotFound => {
                    return Err(Error::new(ErrorKind::Unavailable, lost.to_string()));
                }
                result => return result,
            }
        }
    }

    /// A request's whole body is held in memory, even if it exceeds the budget. An allocation that
    /// exceeds the address space would abort the process, so that is refused here.
    fn check_fits_in_memory(&self, key: &Key, length: u64) -> Result<()> {
        let exceeds_budget = length > self.context.memory();
        if exceeds_budget && address_space_limit().is_some_and(|limit| length > limit / 2) {
            let action = self.action("write", key);
            let message = format!(
                "cannot {action}: this backend needs {length} bytes of it in memory at once, \
                 which is more than half of what `ulimit -v` or `ulimit -d` allows"
            );
            return Err(Error::new(ErrorKind::Unsupported, message)
                .with_hint("raise the limit, or save it in several files"));
        }
        Ok(())
    }

    async fn upload_parts<T, Job>(
        &self,
        (key, copied_from): (&Key, Option<&Location>),
        size: u64,
        part_size: u64,
        log: Option<&dyn UploadLog>,
        send: &(impl Fn(UploadPart, Range<u64>, String) -> Job + Sync),
    ) -> Result<Vec<T>>
    where
        T: Send + 'static,
        Job: Future<Output = Result<(T, String)>> + Send + 'static,
    {
        let start = || match copied_from {
            Some(from) => self.storage.start_multipart_copy(key, from),
            None => self.storage.start_multipart(key),
        };
        let upload = self
            .context
            .request(self.action("write", key), start)
            .await?;
        let limits = self.storage.capabilities().multipart.unwrap_or_default();
        let at_once = if limits.in_order { 1 } else { usize::MAX };
        let sent = async {
            if let Some(log) = log {
                log.started(key, &upload).await?;
            }
            let jobs = parts::ranges(size, part_size)
                .enumerate()
                .map(|(index, range)| {
                    let part = UploadPart::new(index, range.start);
                    (range.end - range.start, send(part, range, upload.clone()))
                });
            let before = async { Ok(self.stat(key).await) };
            let (parts, before) = futures::try_join!(run_jobs(&self.parts, jobs, at_once), before)?;
            let (values, receipts): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
            let is_ours = |found: ObjectInfo| found.size == size && is_newer(&found, &before);
            self.complete(key, &upload, &receipts, size, is_ours)
                .await?;
            Ok(values)
        };
        let result: Result<_> = sent.await;
        if result.as_ref().is_err_and(|error| !error.is_retryable())
            && !log.is_some_and(UploadLog::aborts_failed_uploads)
        {
            self.try_abort(key, &upload).await;
        }
        result
    }

    /// Makes one short attempt to free the parts of a failed upload. The caller is waiting for the
    /// upload's error, and whoever keeps the [`UploadLog`] can abort it again later.
    async fn try_abort(&self, key: &Key, upload: &str) {
        match timeout(ABORT_TIMEOUT, self.storage.abort_multipart(key, upload)).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::debug!("{error}"),
            Err(_) => tracing::debug!("timed out while aborting the upload of {key}"),
        }
    }

    pub(super) async fn send_part(
        self,
        file: Arc<OpenSource>,
        part: UploadPart,
        range: Range<u64>,
        (key, upload): (Key, String),
        notes: Option<PartNotes>,
    ) -> Result<(PartHash, String)> {
        let put = |body| self.storage.put_part(&key, &upload, part, body);
        let length = range.end - range.start;
        let read = move |buffer| file.read(range, buffer);
        let (hash, receipt) = self.read_and_send(length, read, &key, put).await?;
        if let Some(notes) = notes {
            let (hash, receipt) = (hash.to_hex(), receipt.clone());
            let sent = SentPart { hash, receipt };
            notes.add(key, upload, part.index, sent).await;
        }
        Ok((hash, receipt))
    }

    async fn read_and_send<T, Request>(
        &self,
        length: u64,
        read: impl FnOnce(BytesMut) -> Result<(Bytes, PartHash)> + Send + 'static,
        key: &Key,
        request: impl Fn(Payload) -> Request,
    ) -> Result<(PartHash, T)>
    where
        Request: Future<Output = Result<T>>,
    {
        let length = length as usize;
        let (buffer, reservation) = self.context.buffers().take(length).await?;
        let _slot = self.context.throttle().start_transfer().await;
        let (buffer, hash) = blocking(move || read(buffer)).await?;
        let answer = self.send(key, &buffer.slice(..length), request).await?;
        self.context.buffers().recycle(buffer, reservation);
        Ok((hash, answer))
    }

    pub(super) async fn complete(
        &self,
        key: &Key,
        upload: &str,
        receipts: &[String],
        size: u64,
        is_ours: impl Fn(ObjectInfo) -> bool,
    ) -> Result<()> {
        let tried = AtomicBool::new(false);
        let attempt = |_| async {
            let is_retry = tried.swap(true, Ordering::Relaxed);
            match self.storage.complete_multipart(key, upload, receipts).await {
                // The previous attempt may have succeeded, and only its response was lost.
                Err(error) if is_retry && error.kind() == ErrorKind::NotFound => {
                    let found = self.storage.stat(key).await?;
                    if is_ours(found) { Ok(()) } else { Err(error) }
                }
                result => result,
            }
        };
        let allowance = Duration::from_secs(size / SLOWEST_ASSEMBLY);
        self.context
            .slow_request(self.action("write", key), allowance, attempt)
            .await
    }
}

/// Whether `found` is certainly a different object from the one that was at its key `before`.
fn is_newer(found: &ObjectInfo, before: &Result<ObjectInfo>) -> bool {
    match before {
        Ok(before) => (before.size, &before.version) != (found.size, &found.version),
        Err(error) => error.kind() == ErrorKind::NotFound,
    }
}

/// A [`Source`] that is being read, by any number of threads.
pub struct OpenSource {
    source: Source,
    file: File,
    when_opened: Stamp,
}

impl OpenSource {
    /// Opens the file, and fails with [`ErrorKind::SourceChanged`] if it does not match its stamp.
    /// This call blocks.
    pub fn new(source: Source) -> Result<Self> {
        let file = File::open(&source.path).map_err(|cause| source.unreadable(cause))?;
        let when_opened = source.stamp_of(&file)?;
        if !source.may_change && !when_opened.same_write(&source.stamp) {
            return Err(source.changed());
        }
        Ok(Self {
            source,
            file,
            when_opened,
        })
    }

    /// Fills `buffer` from `offset`, and fails if the file has changed since it was opened. This
    /// call blocks.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let read = self.file.read_exact_at(buffer, offset);
        read.map_err(|cause| self.source.unreadable(cause))?;
        self.check()
    }

    /// Hashes one part. This call blocks.
    pub(super) fn hash(&self, range: Range<u64>) -> Result<PartHash> {
        let hasher = hash::hash_range(&self.file, range);
        let hasher = hasher.map_err(|cause| self.source.unreadable(cause))?;
        self.check()?;
        Ok(PartHash::of(&hasher, self.source.stamp.size))
    }

    fn check(&self) -> Result<()> {
        let source = &self.source;
        if !source.stayed_the_same(&self.when_opened, &source.stamp_of(&self.file)?) {
            return Err(source.changed());
        }
        Ok(())
    }

    fn read(&self, range: Range<u64>, mut buffer: BytesMut) -> Result<(Bytes, PartHash)> {
        let source = &self.source;
        let mut hasher = hash::part_hasher(range.start);
        for step in buffer[..(range.end - range.start) as usize].chunks_mut(STEP) {
            self.file
                .read_exact_at(step, range.start + hasher.count())
                .map_err(|cause| source.unreadable(cause))?;
            hasher.update(step);
        }
        self.check()?;
        Ok((buffer.freeze(), PartHash::of(&hasher, source.stamp.size)))
    }
}

impl Source {
    /// Fails with [`ErrorKind::SourceChanged`] if the file does not match its stamp. This call
    /// blocks.
    pub fn check(&self) -> Result<()> {
        let metadata = self
            .path
            .metadata()
            .map_err(|cause| self.unreadable(cause))?;
        let unchanged = Stamp::of(&metadata).same_write(&self.stamp);
        if unchanged {
            Ok(())
        } else {
            Err(self.changed())
        }
    }

    /// Whether bytes that were read between the stamps `before` and `after` can be used.
    pub(crate) fn stayed_the_same(&self, before: &Stamp, after: &Stamp) -> bool {
        // Nobody writes to a private copy, but its ctime changes whenever a hard link to it is
        // added or removed.
        let is_private = self.stamp.links == 0;
        self.may_change || after.same_content(before) || (is_private && after.same_write(before))
    }

    /// The error for a file that changed while it was being read.
    pub fn changed(&self) -> Error {
        let message = format!("{} changed while it was being read", self.path.display());
        Error::new(ErrorKind::SourceChanged, message).with_hint("try again when it is finished")
    }

    fn stamp_of(&self, file: &File) -> Result<Stamp> {
        let metadata = file.metadata().map_err(|cause| self.unreadable(cause))?;
        Ok(Stamp::of(&metadata))
    }

    pub(crate) fn unreadable(&self, cause: io::Error) -> Error {
        use io::ErrorKind::{NotFound, StaleNetworkFileHandle, UnexpectedEof};
        match cause.kind() {
            NotFound | UnexpectedEof | StaleNetworkFileHandle => self.changed(),
            _ => Error::io("read", &self.path, cause),
        }
    }
}
