//! Fills packs, and sends them and the indexes while the next are made.

use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Result};
use ckptsync_pack::{Index, MAX_INDEX, MAX_LINKS, Place, frames, place_frame};
use ckptsync_sync::{Buffer, Engine, Meter, UploadLog};
use tokio::task::{JoinError, JoinSet};

use crate::packed::names::{Name, PackCopy};

/// The engine's memory budget bounds the packs that are being uploaded. Dropping this cancels those
/// uploads.
pub(super) struct PackUploader {
    engine: Engine,
    log: Arc<dyn UploadLog>,
    meter: Meter,
    pack_size: usize,
    name: Name,
    buffer: Option<Buffer>,
    filled: usize,
    /// The bytes to report as progress once the open pack is stored.
    pending: u64,
    sending: JoinSet<Result<()>>,
    /// A further limit on the packs in memory.
    pub(super) most_packs: usize,
}

impl PackUploader {
    pub(super) fn new(
        engine: &Engine,
        first: Name,
        pack_size: usize,
        log: Arc<dyn UploadLog>,
        meter: &Meter,
    ) -> Self {
        Self {
            log,
            engine: engine.clone(),
            meter: meter.clone(),
            pack_size,
            name: first,
            buffer: None,
            filled: 0,
            pending: 0,
            sending: JoinSet::new(),
            most_packs: usize::MAX,
        }
    }

    /// Puts a frame into a pack, and returns its place. The pack's number is the one in its name.
    pub(super) async fn add_frame(&mut self, frame: &[u8]) -> Result<Place> {
        if self.filled + frame.len() > self.pack_size {
            self.send_pack();
        }
        while let Some(sent) = self.sending.try_join_next() {
            outcome(sent)?;
        }
        while self.sending.len() >= self.most_packs
            && let Some(sent) = self.sending.join_next().await
        {
            outcome(sent)?;
        }
        let buffer = match &mut self.buffer {
            Some(buffer) => buffer,
            none => none.insert(self.engine.buffer(self.pack_size).await?),
        };
        let place = Place {
            pack: self.name.item.number,
            offset: self.filled as u32,
            length: frame.len() as u32,
        };
        place_frame(frame, buffer, place.offset);
        self.filled += frame.len();
        Ok(place)
    }

    /// Call it before and after each file. A large file gets packs of its own, so that an attempt that
    /// sends other files with it makes the same packs, and can reuse them.
    pub(super) fn at_border_of(&mut self, file_size: u64) {
        if self.log.journal().is_some() && file_size >= self.pack_size as u64 {
            self.send_pack();
        }
    }

    /// Counts `bytes` more of the files as packed, whether in old packs or in new ones.
    pub(super) fn count(&mut self, bytes: u64) {
        // A long run of known chunks fills no pack, but should still show as progress.
        if self.pending > 4 * self.pack_size as u64 {
            self.meter.add(bytes);
        } else {
            self.pending += bytes;
        }
    }

    pub(super) fn add_index(&mut self, name: Name, index: &Index) -> Result<()> {
        let (engine, key, bytes) = (self.engine.clone(), name.index(), index.encode());
        let links: usize = index.chunks().map(|chunk| chunk.links().len()).sum();
        if bytes.len() as u64 > MAX_INDEX || links > MAX_LINKS {
            let message = "cannot pack a file with so many chunks";
            return Err(Error::new(ErrorKind::Unsupported, message)
                .with_hint("save it in several files, or use the plain layout"));
        }
        self.sending
            .spawn(async move { engine.put(&key, &bytes.into()).await });
        Ok(())
    }

    /// Returns once everything is stored.
    pub(super) async fn finish(mut self) -> Result<()> {
        self.send_pack();
        while let Some(sent) = self.sending.join_next().await {
            outcome(sent)?;
        }
        self.meter.add(self.pending);
        self.engine.release_buffers();
        Ok(())
    }

    fn send_pack(&mut self) {
        let Some(mut buffer) = self.buffer.take() else {
            return;
        };
        buffer.truncate(std::mem::take(&mut self.filled));
        let (engine, meter) = (self.engine.clone(), self.meter.clone());
        let key = self.name.pack(PackCopy::Original);
        let pending = std::mem::take(&mut self.pending);
        self.name = self.name.numbered(self.name.item.number + 1);
        let log = self.log.clone();
        self.sending.spawn(async move {
            let id = id_of(&buffer);
            match engine.put_or_reuse(&key, (&id, buffer), &*log).await? {
                true => meter.add_reused(pending),
                false => meter.add(pending),
            }
            Ok(())
        });
    }
}

pub(super) fn outcome<T>(ended: Result<Result<T>, JoinError>) -> Result<T> {
    ended.map_err(|cause| Error::new(ErrorKind::Other, "cannot pack").with_cause(cause))?
}

/// Two packs are interchangeable if they have the same chunks, with the same bases, at the same offsets.
fn id_of(pack: &[u8]) -> String {
    let mut hasher = blake3::Hasher::new();
    for frame in frames(pack).map_while(Result::ok) {
        hasher.update(frame.hash.as_bytes());
        if let Some(base) = frame.base() {
            hasher.update(base.as_bytes());
        }
        hasher.update(&frame.bytes.len().to_le_bytes());
    }
    hasher.finalize().to_string()
}
