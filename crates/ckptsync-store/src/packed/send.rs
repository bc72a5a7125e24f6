//! Turns files into packs and indexes. Several threads cut and compress chunks, and one task puts
//! them in order.

mod chunker;
mod index_builder;
mod uploader;

use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_pack::{ChunkRef, Recipe};
use ckptsync_sync::{Meter, Outgoing, PartHash, UploadLog};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

use super::names::{self, Name, ShareItem};
use crate::id::Version;
use crate::manifest::StoredFile;
use crate::{Store, display};
use chunker::{ChunkedSegment, Chunker, Stored};
use index_builder::IndexBuilder;
use uploader::PackUploader;

/// The index of a larger file could pass the limit that readers set.
const LARGEST_FILE: u64 = 1 << 40;

impl Store {
    /// Stores the files that the node `rank` adds to `version`, whose record must name `bases`.
    pub(crate) async fn send_packed(
        &self,
        (version, rank): (Version, u32),
        files: &[Outgoing],
        bases: &[Name],
        log: Arc<dyn UploadLog>,
        meter: &Meter,
    ) -> Result<Vec<StoredFile>> {
        files.iter().try_for_each(check_size)?;
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let item = ShareItem {
            rank,
            nonce: self.random(),
            number: 0,
        };
        let (first, geometry) = (Name { version, item }, self.packing.geometry);
        let known = Arc::new(self.known_chunks(bases, rank).await?);
        let mut assembler = Assembler {
            uploader: PackUploader::new(self.engine()?, first, geometry.pack, log, meter),
            index_builder: IndexBuilder::new(known.clone(), first, geometry.index_chunks),
            file: PartialFile::default(),
            stored: Vec::with_capacity(files.len()),
        };
        let chunker = Arc::new(Chunker::new(known));
        let cut = |batch| {
            let (store, chunker) = (self.clone(), chunker.clone());
            // Each batch gets its own task. These futures are not polled while we wait for a
            // buffer, so one that had been granted a thread could otherwise block the work that
            // frees that buffer.
            let task = tokio::spawn(async move { store.compute(move || chunker.cut(batch)).await });
            AbortOnDropHandle::new(task).map(outcome)
        };
        // One more than the threads, so that none waits while a batch is put into packs.
        let batches = stream::iter(chunker::batches(files, geometry)).map(cut);
        let mut batches = batches.buffered(self.packing.threads + 1).boxed();
        while let Some((cuts, frames)) = batches.try_next().await? {
            for cut in cuts {
                assembler.add(cut, &frames, files).await?;
            }
            chunker.reuse(frames);
        }
        assembler.finish().await
    }

    /// The keys of the packs and indexes that the node `rank` has sent for `version`.
    pub(crate) async fn packed_keys(&self, version: Version, rank: u32) -> Result<Vec<Key>> {
        let folder = names::folder_of(version);
        let listed = self.engine()?.list(&folder, None).await?;
        let is_own =
            |key: &Key| Name::parse_key(key).is_some_and(|(name, _)| name.item.rank == rank);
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

/// Receives the segments of all files in order, and builds packs and indexes from them.
struct Assembler {
    uploader: PackUploader,
    index_builder: IndexBuilder,
    file: PartialFile,
    stored: Vec<StoredFile>,
}

#[derive(Default)]
struct PartialFile {
    hashes: Vec<PartHash>,
    chunks: Vec<ChunkRef>,
    length: u64,
}

impl Assembler {
    async fn add(&mut self, cut: ChunkedSegment, frames: &[u8], files: &[Outgoing]) -> Result<()> {
        let source = &files[self.stored.len()].source;
        if self.file.hashes.is_empty() {
            self.uploader.at_border_of(source.stamp.size);
        }
        for piece in cut.pieces {
            // Two threads read the bytes around a segment boundary. If they disagree on where a
            // chunk ends, the file has changed.
            if piece.range.start != self.file.length {
                return Err(source.changed());
            }
            let place = match (piece.stored, self.index_builder.own_place(&piece.hash)) {
                (Stored::Before(place), _) | (_, Some(place)) => place,
                (Stored::Frame(frame), None) => {
                    let place = self.uploader.add_frame(&frames[frame]).await?;
                    self.index_builder.add_chunk(piece.hash, place)
                }
            };
            let length = piece.range.end - piece.range.start;
            self.uploader.count(length);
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
        self.uploader.at_border_of(source.stamp.size);
        let file = std::mem::take(&mut self.file);
        if file.length != source.stamp.size {
            return Err(source.changed());
        }
        let (hash, index) = (PartHash::join(file.hashes), self.index_builder.open_index());
        self.stored.push(StoredFile {
            size: file.length,
            hash,
            data: index.version,
            index: Some(index.item),
        });
        self.index_builder.add_file(Recipe {
            file: hash,
            chunks: file.chunks,
        });
        if self.index_builder.is_index_full() || self.stored.len() == files.len() {
            self.uploader
                .add_index(index, &self.index_builder.close_index())?;
        }
        Ok(())
    }

    async fn finish(self) -> Result<Vec<StoredFile>> {
        self.uploader.finish().await?;
        Ok(self.stored)
    }
}
