//! Files become packs and indexes. Threads cut and compress; one task puts their chunks in order.

mod cutter;
mod ledger;
mod outbox;

use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_pack::{ChunkRef, Recipe};
use ckptsync_sync::{Meter, Outgoing, PartHash};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

use super::names::{self, Name, Part};
use crate::id::Version;
use crate::manifest::StoredFile;
use crate::{Store, display};
use cutter::{Cut, Cutter, Stored};
use ledger::Ledger;
use outbox::Outbox;

/// The index of a larger file could pass the limit that readers set.
const LARGEST_FILE: u64 = 1 << 40;

impl Store {
    /// Stores the files that the node `rank` adds to `version`, whose record must name `bases`.
    pub(crate) async fn send_packed(
        &self,
        version: Version,
        rank: u32,
        files: &[Outgoing],
        bases: &[Name],
        meter: &Meter,
    ) -> Result<Vec<StoredFile>> {
        files.iter().try_for_each(check_size)?;
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let part = Part {
            rank,
            nonce: self.random(),
            number: 0,
        };
        let (first, geometry) = (Name { version, part }, self.packing.geometry);
        let known = Arc::new(self.known_chunks(bases, rank).await?);
        let mut assembly = Assembly {
            outbox: Outbox::new(self.engine()?, first, geometry.pack, meter),
            ledger: Ledger::new(known.clone(), first, geometry.index_chunks),
            file: Unfinished::default(),
            stored: Vec::with_capacity(files.len()),
        };
        let cutter = Arc::new(Cutter::new(known));
        let cut = |batch| {
            let (store, cutter) = (self.clone(), cutter.clone());
            // A task of its own: while we wait for a buffer, nothing polls these, and one that had
            // been granted a thread would keep it from whoever is to free that buffer.
            let task = tokio::spawn(async move { store.compute(move || cutter.cut(batch)).await });
            AbortOnDropHandle::new(task).map(outcome)
        };
        // One more than the threads, so that none waits while a batch is put into packs.
        let batches = stream::iter(cutter::batches(files, geometry)).map(cut);
        let mut batches = batches.buffered(self.packing.threads + 1).boxed();
        while let Some((cuts, frames)) = batches.try_next().await? {
            for cut in cuts {
                assembly.add(cut, &frames, files).await?;
            }
            cutter.reuse(frames);
        }
        assembly.finish().await
    }

    /// The keys of the packs and indexes that the node `rank` has sent for `version`.
    pub(crate) async fn packed_keys(&self, version: Version, rank: u32) -> Result<Vec<Key>> {
        let folder = names::folder_of(version);
        let listed = self.engine()?.list(&folder, None).await?;
        let is_own =
            |key: &Key| Name::parse_key(key).is_some_and(|(name, _)| name.part.rank == rank);
        let keys = listed.into_iter().map(|object| object.key);
        Ok(keys.filter(is_own).collect())
    }
}

fn outcome<T>(ended: Result<Result<T>, JoinError>) -> Result<T> {
    ended.map_err(|cause| Error::new(ErrorKind::Other, "cannot pack").with_cause(cause))?
}

fn check_size(file: &Outgoing) -> Result<()> {
    if file.source.stamp.size > LARGEST_FILE {
        let limit = display::size(LARGEST_FILE);
        let message = format!("cannot pack {}: it is larger than {limit}", file.path);
        return Err(Error::new(ErrorKind::Unsupported, message)
            .with_hint("save it in several files, or use the plain layout"));
    }
    Ok(())
}

/// Takes the segments of all files in order.
struct Assembly {
    outbox: Outbox,
    ledger: Ledger,
    file: Unfinished,
    stored: Vec<StoredFile>,
}

#[derive(Default)]
struct Unfinished {
    hashes: Vec<PartHash>,
    chunks: Vec<ChunkRef>,
    length: u64,
}

impl Assembly {
    async fn add(&mut self, cut: Cut, frames: &[u8], files: &[Outgoing]) -> Result<()> {
        let source = &files[self.stored.len()].source;
        for piece in cut.pieces {
            // Two threads read the bytes around a border, and must have seen the same.
            if piece.range.start != self.file.length {
                return Err(source.changed());
            }
            let place = match (piece.stored, self.ledger.own_place(&piece.hash)) {
                (Stored::Before(place), _) | (_, Some(place)) => place,
                (Stored::Frame(frame), None) => {
                    let place = self.outbox.add_frame(&frames[frame]).await?;
                    self.ledger.add_chunk(piece.hash, place)
                }
            };
            let length = piece.range.end - piece.range.start;
            self.outbox.count(length);
            self.file.length += length;
            self.file.chunks.push(ChunkRef {
                hash: piece.hash,
                length: length as u32,
                place,
            });
        }
        self.file.hashes.push(cut.hash);
        if !cut.ends_file {
            return Ok(());
        }
        let file = std::mem::take(&mut self.file);
        if file.length != source.stamp.size {
            return Err(source.changed());
        }
        let (hash, index) = (PartHash::join(file.hashes), self.ledger.open_index());
        self.stored.push(StoredFile {
            size: file.length,
            hash,
            data: index.version,
            index: Some(index.part),
        });
        self.ledger.add_file(Recipe {
            file: hash,
            chunks: file.chunks,
        });
        if self.ledger.is_index_full() || self.stored.len() == files.len() {
            self.outbox.add_index(index, &self.ledger.close_index())?;
        }
        Ok(())
    }

    async fn finish(self) -> Result<Vec<StoredFile>> {
        self.outbox.finish().await?;
        Ok(self.stored)
    }
}
