//! Uploads that reuse what an interrupted attempt has stored under other keys.
//!
//! Every attempt at a commit has keys of its own. So an earlier multipart upload is first finished
//! where it is, and the server then copies the object to its new key.

use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Key, ObjectInfo, Result, UploadPart};

use super::copy::CopiedObject;
use super::in_memory::Buffer;
use super::journal::{PartNotes, Sent, SentObject, SentParts, UploadJournal};
use super::parts;
use super::requests::{Engine, SMALL};
use super::upload::{OpenSource, Source, UploadLog};
use crate::concurrency::run_jobs;
use crate::digest::Digest;
use crate::hash::Hash;
use crate::task::blocking;
use crate::{Meter, TransferContext};

impl Engine {
    /// Like [`Self::upload`], but with the help of the journal of `log`, if that has one. `path`
    /// identifies the file from one attempt to the next.
    pub(crate) async fn upload_or_resume(
        &self,
        (path, source): (&Key, &Source),
        key: &Key,
        log: &dyn UploadLog,
    ) -> Result<Digest> {
        let (size, mtime_ns) = (source.stamp.size, source.stamp.mtime_ns);
        let Some(journal) = log.journal().filter(|_| size > SMALL) else {
            return self.upload_noting(source, key, Some(log), None).await;
        };
        let notes = PartNotes {
            journal: journal.clone(),
            id: format!("{size} {mtime_ns} {path}"),
        };
        let resumed = match journal.get(&notes.id) {
            Some(sent) => unless_unusable(self.resume(sent, source, key, &notes, log).await)?,
            None => None,
        };
        let digest = match resumed {
            Some(digest) => digest,
            None => {
                let upload = self.upload_noting(source, key, Some(log), Some(&notes));
                upload.await?
            }
        };
        self.note_object(journal, &notes.id, key, Some(digest.hash))
            .await;
        Ok(digest)
    }

    /// Like [`Self::put_buffer`], but with the help of the journal of `log`, if that has one. Buffers
    /// with the same `id` must be interchangeable. Returns whether an earlier object was reused.
    pub async fn put_or_reuse(
        &self,
        key: &Key,
        (id, buffer): (&str, Buffer),
        log: &dyn UploadLog,
    ) -> Result<bool> {
        let size = buffer.len() as u64;
        let Some(journal) = log.journal().filter(|_| size > SMALL) else {
            return self.put_buffer(key, buffer).await.map(|()| false);
        };
        let (buffer, reused) = match journal.get(id) {
            Some(Sent::Object(sent)) => {
                let (hash, buffer) = blocking(move || Ok((blake3::hash(&buffer), buffer))).await?;
                let reused = self.reuse(&sent, key, (size, hash), log).await;
                (buffer, unless_unusable(reused)?)
            }
            _ => (buffer, None),
        };
        match reused {
            Some(()) => drop(buffer),
            None => self.put_buffer(key, buffer).await?,
        }
        self.note_object(journal, id, key, None).await;
        Ok(reused.is_some())
    }

    async fn resume(
        &self,
        sent: Sent,
        source: &Source,
        key: &Key,
        notes: &PartNotes,
        log: &dyn UploadLog,
    ) -> Result<Digest> {
        let size = source.stamp.size;
        let (object, digest, reused) = match sent {
            Sent::Parts(sent) => {
                let (digest, reused) = self.finish_parts(&sent, source, notes).await?;
                let noted =
                    self.note_object(&notes.journal, &notes.id, &sent.key, Some(digest.hash));
                let object = noted.await.ok_or_else(|| unusable(&sent.key, "is gone"))?;
                (object, digest, reused)
            }
            Sent::Object(object) => {
                let (source, part_size) = (source.clone(), self.part_size(key, size)?);
                let digest = blocking(move || {
                    let file = OpenSource::new(source)?;
                    let hashes = parts::ranges(size, part_size).map(|range| file.hash(range));
                    Ok(Digest::of(hashes.collect::<Result<_>>()?, part_size))
                })
                .await?;
                if object.hash != Some(digest.hash.to_string()) {
                    return Err(unusable(&object.key, "differs from the local file"));
                }
                (object, digest, size)
            }
        };
        self.reuse(&object, key, (size, digest.hash), log).await?;
        self.meter.add_reused(reused);
        Ok(digest)
    }

    /// Sends the parts that the upload lacks or that have changed, and completes it. Also returns the
    /// size of the others.
    async fn finish_parts(
        &self,
        SentParts { key, upload, parts }: &SentParts,
        source: &Source,
        notes: &PartNotes,
    ) -> Result<(Digest, u64)> {
        let size = source.stamp.size;
        let limits = self.storage.capabilities().multipart;
        if limits.is_none_or(|it| it.in_order) {
            return Err(unusable(key, "cannot be continued on this backend"));
        }
        let source = source.clone();
        let file = Arc::new(blocking(move || OpenSource::new(source)).await?);
        let part_size = self.part_size(key, size)?;
        let ranges = parts::ranges(size, part_size).enumerate();
        let jobs = ranges.map(|(index, range)| {
            let (engine, file, notes) = (self.clone(), file.clone(), Some(notes.clone()));
            let (earlier, target) = (parts.get(&index).cloned(), (key.clone(), upload.clone()));
            let (part, length) = (UploadPart::new(index, range.start), range.end - range.start);
            let job = async move {
                if let Some(earlier) = earlier {
                    let (file, range) = (file.clone(), range.clone());
                    let hash = blocking(move || file.hash(range)).await?;
                    if hash.to_hex() == earlier.hash {
                        return Ok((length, (hash, earlier.receipt)));
                    }
                }
                Ok((0, engine.send_part(file, part, range, target, notes).await?))
            };
            (length, job)
        });
        let done = run_jobs(&self.parts, jobs, usize::MAX).await?;
        let (reused, (hashes, receipts)): (Vec<u64>, (Vec<_>, Vec<_>)) = done.into_iter().unzip();
        let is_ours = |found: ObjectInfo| found.size == size;
        self.complete(key, upload, &receipts, size, is_ours).await?;
        Ok((Digest::of(hashes, part_size), reused.iter().sum()))
    }

    /// Has the server copy `sent` to `key`, provided that it is still as it was stored.
    async fn reuse(
        &self,
        sent: &SentObject,
        key: &Key,
        (size, hash): (u64, Hash),
        log: &dyn UploadLog,
    ) -> Result<()> {
        let (engine, found) = (self.metered(&Meter::default()), self.stat(&sent.key).await?);
        if (found.size, &found.version) != (size, &sent.version) {
            return Err(unusable(&sent.key, "has changed in the store"));
        }
        let object = CopiedObject {
            from: sent.key.clone(),
            to: key.clone(),
            size,
            hash: Some(hash),
        };
        if !engine.copy_or_link(&engine, &object, log).await? {
            return Err(unusable(&sent.key, "cannot be copied on the server"));
        }
        // A server has checked each part as it arrived, but a folder checks nothing.
        if self.storage.local_folder().is_some() {
            // The caller may hold the memory that a download in our own context would wait for.
            let context = TransferContext::new(self.context.timeout());
            let reader = Self::new(self.storage.clone(), self.location().clone(), context);
            if reader.download(key, size, None).await? != hash {
                return Err(unusable(&sent.key, "does not match its hash"));
            }
        }
        Ok(())
    }

    async fn note_object(
        &self,
        journal: &Arc<UploadJournal>,
        id: &str,
        key: &Key,
        hash: Option<Hash>,
    ) -> Option<SentObject> {
        let object = SentObject {
            version: self.stat(key).await.ok()?.version,
            key: key.clone(),
            hash: hash.map(|it| it.to_string()),
        };
        journal.add(id, Sent::Object(object.clone())).await;
        Some(object)
    }
}

fn unusable(key: &Key, fault: &str) -> Error {
    Error::new(ErrorKind::Other, format!("{key} {fault}"))
}

/// Whatever is wrong with an earlier upload, the bytes can still be sent again.
fn unless_unusable<T>(resumed: Result<T>) -> Result<Option<T>> {
    match resumed {
        Err(error) if !error.is_retryable() => {
            tracing::debug!("sending it again: {error}");
            Ok(None)
        }
        resumed => resumed.map(Some),
    }
}
