//! Uploads an object whose bytes arrive piece by piece, and whose size is known only at the end.

use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Key, ObjectInfo, Result, UploadPart};
use futures::future::BoxFuture;
use tokio::task::JoinSet;

use super::in_memory::Buffer;
use super::parts::USUAL_SIZE;
use super::requests::Engine;
use super::upload::UploadLog;
use crate::digest::Digest;
use crate::hash::PartHash;
use crate::task::{blocking, join_error};

/// Collects bytes into parts, and sends each while the next is filled. Only the part that is being
/// filled is outside the memory budget. Dropping it stops the upload.
pub struct ObjectWriter {
    engine: Engine,
    key: Key,
    log: Arc<dyn UploadLog>,
    /// Awaited before the first request.
    may_begin: Option<BoxFuture<'static, Result<()>>>,
    part_size: u64,
    buffer: Option<Buffer>,
    filled: usize,
    /// The id of the multipart upload, which starts when a second part does.
    upload: Option<String>,
    sending: JoinSet<Result<SentPart>>,
    sent: Vec<SentPart>,
}

struct SentPart {
    index: usize,
    hash: PartHash,
    receipt: String,
}

impl Engine {
    /// Starts to write `key`. `expected_size` matters only if the usual parts would be too many.
    pub fn writer(
        &self,
        key: Key,
        expected_size: u64,
        log: Arc<dyn UploadLog>,
        may_begin: BoxFuture<'static, Result<()>>,
    ) -> Result<ObjectWriter> {
        Ok(ObjectWriter {
            part_size: self.part_size(&key, expected_size)?,
            engine: self.clone(),
            key,
            log,
            may_begin: Some(may_begin),
            buffer: None,
            filled: 0,
            upload: None,
            sending: JoinSet::new(),
            sent: Vec::new(),
        })
    }
}

impl ObjectWriter {
    /// Waits only while too many parts are on their way. After an error or a cancellation the writer
    /// must be dropped.
    pub async fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            // A full part waits for the next byte, since an only part is hashed and sent differently.
            if self.filled as u64 == self.part_size {
                self.send_part(false).await?;
            }
            let mut buffer = match self.buffer.take() {
                Some(buffer) if self.filled < buffer.len() => buffer,
                // Without multipart uploads a part has gigabytes, of which most files need few.
                full => {
                    let length = (2 * self.filled as u64).max(USUAL_SIZE);
                    let length = if self.upload.is_some() {
                        u64::MAX
                    } else {
                        length
                    };
                    self.moved_to(length.min(self.part_size) as usize, full)
                        .await?
                }
            };
            let (now, later) = bytes.split_at(bytes.len().min(buffer.len() - self.filled));
            buffer[self.filled..][..now.len()].copy_from_slice(now);
            (self.filled, self.buffer, bytes) = (self.filled + now.len(), Some(buffer), later);
        }
        Ok(())
    }

    /// Waits only for memory. The future that it returns finishes the upload.
    pub async fn close(mut self) -> Result<BoxFuture<'static, Result<Digest>>> {
        let Some(upload) = self.upload.clone() else {
            let buffer = match self.buffer.take() {
                Some(buffer) if 2 * self.filled > buffer.len() => buffer,
                too_large => self.moved_to(self.filled, too_large).await?,
            };
            let mut buffer = buffer.back_in_the_budget().await?;
            buffer.truncate(self.filled);
            return Ok(Box::pin(async move {
                self.wait_until_it_may_begin().await?;
                let (hash, buffer) = blocking(move || Ok((blake3::hash(&buffer), buffer))).await?;
                self.engine.put_buffer(&self.key, buffer).await?;
                Ok(hash.into())
            }));
        };
        let size = self.parts() as u64 * self.part_size + self.filled as u64;
        self.send_part(true).await?;
        Ok(Box::pin(async move {
            self.wait_for_parts().await?;
            self.sent.sort_unstable_by_key(|it| it.index);
            let parts = self.sent.into_iter().map(|it| (it.hash, it.receipt));
            let (hashes, receipts): (Vec<_>, Vec<_>) = parts.unzip();
            let (engine, is_ours) = (&self.engine, |found: ObjectInfo| found.size == size);
            let completed = engine.complete(&self.key, &upload, &receipts, size, is_ours);
            completed.await.map_err(lost)?;
            Ok(Digest::of(hashes, self.part_size))
        }))
    }

    /// A buffer of `length` bytes that has the filled part of `old`.
    async fn moved_to(&mut self, length: usize, old: Option<Buffer>) -> Result<Buffer> {
        let mut new = self.engine.buffer(length).await?.outside_the_budget();
        if let Some(old) = old {
            new[..self.filled].copy_from_slice(&old[..self.filled]);
        }
        Ok(new)
    }

    fn parts(&self) -> usize {
        self.sent.len() + self.sending.len()
    }

    async fn wait_until_it_may_begin(&mut self) -> Result<()> {
        match self.may_begin.take() {
            Some(may_begin) => may_begin.await,
            None => Ok(()),
        }
    }

    async fn wait_for_parts(&mut self) -> Result<()> {
        while let Some(sent) = self.sending.join_next().await {
            self.sent.push(sent.map_err(join_error)??);
        }
        Ok(())
    }

    async fn send_part(&mut self, is_last: bool) -> Result<()> {
        let (engine, key, index) = (self.engine.clone(), self.key.clone(), self.parts());
        let part = UploadPart::new(index, index as u64 * self.part_size);
        let limits = engine.storage.capabilities().multipart;
        let Some(limits) = limits.filter(|it| is_last || index as u64 + 2 <= it.max_parts) else {
            let (action, size) = (engine.action("write", &key), part.offset + self.part_size);
            let message = format!("cannot {action}: it has more than {size} bytes");
            return Err(Error::new(ErrorKind::Unsupported, message)
                .with_hint("give its expected size, or save it in several files"));
        };
        let upload = match self.upload.clone() {
            Some(upload) => upload,
            None => {
                self.wait_until_it_may_begin().await?;
                let start = || engine.storage.start_multipart(&key);
                let upload = engine
                    .context
                    .request(engine.action("write", &key), start)
                    .await?;
                self.log.started(&key, &upload).await?;
                self.upload.insert(upload).clone()
            }
        };
        if limits.in_order {
            self.wait_for_parts().await?;
        }
        let permit = engine.parts.acquire().await;
        while let Some(sent) = self.sending.try_join_next() {
            self.sent.push(sent.map_err(join_error)??);
        }
        let (Some(buffer), length) = (self.buffer.take(), std::mem::take(&mut self.filled)) else {
            return Ok(());
        };
        let mut buffer = buffer.back_in_the_budget().await?;
        buffer.truncate(length);
        self.sending.spawn(async move {
            let hash = move || Ok((PartHash::of_bytes(part.offset, &buffer, u64::MAX), buffer));
            let (hash, buffer) = blocking(hash).await?;
            let (engine, key) = (&engine, &key);
            let put = |body| engine.storage.put_part(key, &upload, part, body);
            let send = |bytes| async move { engine.send(key, &bytes, put).await };
            let receipt = engine.send_buffer(buffer, send).await.map_err(lost)?;
            permit.finish(length as u64);
            Ok(SentPart {
                index,
                hash,
                receipt,
            })
        });
        Ok(())
    }
}

/// A stream cannot start again if the backend loses its upload. Callers would take `NotFound` to mean
/// that an object is missing.
fn lost(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => error.with_kind(ErrorKind::Unavailable),
        _ => error,
    }
}
