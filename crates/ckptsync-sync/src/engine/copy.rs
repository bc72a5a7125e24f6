//! Copies objects from one `Storage` to another: on the server if it can, and otherwise through memory.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::{ErrorKind, Key, Location, Result, UploadPart};

use super::in_memory::Buffer;
use super::requests::{Engine, with_permit};
use super::upload::{SLOWEST_ASSEMBLY, UploadLog};
use crate::Meter;
use crate::concurrency::run_file_jobs;
use crate::damage::damaged;
use crate::hash::{self, Hash, PartHash};
use crate::task::blocking;

/// A larger object is copied in parts of this size, which the server works on at the same time.
const COPIED_PART: u64 = 64 << 20;

/// An object to copy.
#[derive(Clone, Debug)]
pub struct CopiedObject {
    /// Its key in the source.
    pub from: Key,
    /// Its key in the target.
    pub to: Key,
    /// How many bytes it has.
    pub size: u64,
    /// The hash that its bytes must have if they pass through us.
    pub hash: Option<Hash>,
}

impl Engine {
    /// Copies `objects` from `source`. One that is missing, too short or wrong is
    /// [`ErrorKind::Damaged`], and the caller must delete what was written for it.
    pub async fn copy_all(
        &self,
        source: &Self,
        objects: Vec<CopiedObject>,
        log: Arc<dyn UploadLog>,
        meter: &Meter,
    ) -> Result<()> {
        let jobs = objects.into_iter().map(|object| {
            let (engine, source, log) = (self.metered(meter), source.clone(), log.clone());
            async move { engine.copy(&source, &object, log.as_ref()).await }
        });
        let copied = run_file_jobs(jobs).await;
        source.release_buffers();
        copied.map(drop)
    }

    async fn copy(&self, source: &Self, object: &CopiedObject, log: &dyn UploadLog) -> Result<()> {
        if self.copy_on_server(source, object, log).await? {
            return Ok(());
        }
        // A byte that was flipped on the way must not be taken for damage.
        for _ in 0..2 {
            let hash = self.copy_through_memory(source, object, log).await?;
            if object.hash.is_none_or(|expected| expected == hash) {
                return Ok(());
            }
        }
        let fault = "does not match its hash";
        Err(damaged(&source.location, &object.from, fault))
    }

    /// Has the server copy `object`, and returns whether it has. It may be unable to, or not be
    /// allowed to read the source with the target's credentials.
    pub async fn copy_on_server(
        &self,
        source: &Self,
        object: &CopiedObject,
        log: &dyn UploadLog,
    ) -> Result<bool> {
        // A local folder would link the object. Reading it costs little, and checks its bytes.
        match self.storage.local_folder() {
            Some(_) => Ok(false),
            None => self.copy_or_link(source, object, log).await,
        }
    }

    pub(super) async fn copy_or_link(
        &self,
        source: &Self,
        object: &CopiedObject,
        log: &dyn UploadLog,
    ) -> Result<bool> {
        let (key, size) = (&object.to, object.size);
        let from = source.location.join(&object.from);
        if from.scheme() != self.location.scheme() {
            return Ok(false);
        }
        let limits = self.storage.capabilities().multipart;
        let copy = async {
            match limits.filter(|it| it.copies_parts && size > COPIED_PART) {
                Some(limits) => {
                    // A part that is missing in the source would look like a lost upload.
                    source.stat(&object.from).await?;
                    let part_size = size.div_ceil(limits.max_parts.max(1)).max(COPIED_PART);
                    let send = |part, range: Range<u64>, upload| {
                        let (engine, length) = (self.clone(), range.end - range.start);
                        engine.copy_part(key.clone(), upload, part, from.clone(), length)
                    };
                    let parts =
                        self.write_in_parts((key, Some(&from)), size, part_size, Some(log), send);
                    parts.await?;
                }
                None => {
                    let copy = || self.storage.copy(key, &from);
                    self.ask_to_copy(key, size, copy).await?;
                }
            }
            self.stat(key).await
        };
        match copy.await {
            Ok(copied) => Ok(copied.size == size),
            Err(error) if error.is_retryable() => Err(error),
            Err(error) => {
                tracing::trace!("{error}");
                Ok(false)
            }
        }
    }

    async fn copy_part(
        self,
        key: Key,
        upload: String,
        part: UploadPart,
        from: Location,
        length: u64,
    ) -> Result<((), String)> {
        let copy = || self.storage.copy_part(&key, &upload, part, &from, length);
        Ok(((), self.ask_to_copy(&key, length, copy).await?))
    }

    async fn ask_to_copy<T, Request: Future<Output = Result<T>>>(
        &self,
        key: &Key,
        length: u64,
        request: impl Fn() -> Request,
    ) -> Result<T> {
        let allowance = Duration::from_secs(length / SLOWEST_ASSEMBLY);
        let action = self.action("write", key);
        let answer = self.context.slow_request(action, allowance, |_| request());
        answer.await.inspect(|_| self.meter.add(length))
    }

    async fn copy_through_memory(
        &self,
        source: &Self,
        object: &CopiedObject,
        log: &dyn UploadLog,
    ) -> Result<Hash> {
        let (key, size) = (&object.to, object.size);
        let part_size = self.part_size(key, size)?;
        if size <= part_size {
            let relay = async {
                let (buffer, hash) = source.read_hashed(object, 0..size).await?;
                self.put_buffer(key, buffer).await?;
                Ok(hash::join([hash]))
            };
            return with_permit(&self.parts, size, relay).await;
        }
        let send = |part, range, upload| {
            let engine = self.clone();
            engine.relay_part(source.clone(), object.clone(), part, range, upload)
        };
        let hashes = self.write_in_parts((key, None), size, part_size, Some(log), send);
        Ok(hash::join(hashes.await?))
    }

    async fn relay_part(
        self,
        source: Self,
        object: CopiedObject,
        part: UploadPart,
        range: Range<u64>,
        upload: String,
    ) -> Result<(PartHash, String)> {
        let (buffer, hash) = source.read_hashed(&object, range).await?;
        let (engine, key) = (&self, &object.to);
        let put = |body| engine.storage.put_part(key, &upload, part, body);
        let send = |bytes| async move { engine.send(key, &bytes, put).await };
        Ok((hash, self.send_buffer(buffer, send).await?))
    }

    async fn read_hashed(
        &self,
        object: &CopiedObject,
        range: Range<u64>,
    ) -> Result<(Buffer, PartHash)> {
        let (start, length, size) = (range.start, range.end - range.start, object.size);
        let fault = |fault: &str| damaged(&self.location, &object.from, fault);
        let buffer = match self.read_into_buffer(&object.from, range).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(fault("is missing")),
            buffer => buffer?,
        };
        if (buffer.len() as u64) < length {
            return Err(fault(&format!("has fewer than {size} bytes")));
        }
        blocking(move || {
            let hash = PartHash::of_bytes(start, &buffer, size);
            Ok((buffer, hash))
        })
        .await
    }
}
