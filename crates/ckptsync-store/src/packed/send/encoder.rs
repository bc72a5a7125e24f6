//! Decides how one chunk is stored: not again, as a delta, or whole.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use bytes::BytesMut;
use ckptsync_pack::{Chain, ChunkRef, Packer, Place};
use ckptsync_sync::{Hash, aligned_buffer};

use crate::packed::bases::KnownChunks;

/// The frames of a chunk may add up to this many eighths of its length. A restore reads at most twice
/// the length, and the rest is for the index and for the gaps between the frames.
const CHAIN_IN_EIGHTHS: u64 = 14;
/// A delta keeps its base in the store and makes every restore read it. That is worth it only if the
/// delta takes at most this many eighths of what the chunk took when it was last stored whole.
const DELTA_IN_EIGHTHS: u64 = 7;

/// One thread's encoder.
#[derive(Default)]
pub(super) struct ChunkEncoder {
    packer: Packer,
    base: BytesMut,
}

/// What the chunks of one file may build on.
#[derive(Clone, Copy)]
pub(super) struct Bases<'a> {
    pub(super) known: &'a KnownChunks,
    /// The most deltas that a chunk may need.
    pub(super) depth: usize,
    pub(super) earlier: Option<&'a File>,
}

impl ChunkEncoder {
    /// Returns the chunk and, unless the store has it, the range of its frame in `frames`. The place
    /// of a new frame is left to the caller. `base` has an offset in the earlier file.
    pub(super) fn encode(
        &mut self,
        bytes: &[u8],
        base: Option<(Hash, u64)>,
        bases: Bases,
        frames: &mut Vec<u8>,
    ) -> (ChunkRef, Option<Range<usize>>) {
        let (hash, length, start) = (blake3::hash(bytes), bytes.len() as u32, frames.len());
        let stored = bases.known.get(hash, length);
        if let Some(stored) = stored.filter(|it| it.links().len() <= bases.depth) {
            return (stored, None);
        }
        let chain = base.and_then(|base| self.delta((bytes, &hash), base, bases, frames));
        if chain.is_none() {
            self.packer.pack(bytes, &hash, frames);
        }
        let chunk = ChunkRef {
            hash,
            length,
            place: Place::default(),
            chain: chain.map(Box::new),
        };
        (chunk, Some(start..frames.len()))
    }

    fn delta(
        &mut self,
        chunk: (&[u8], &Hash),
        (hash, offset): (Hash, u64),
        bases: Bases,
        frames: &mut Vec<u8>,
    ) -> Option<Chain> {
        let length = chunk.0.len();
        let stored = bases.known.get(hash, length as u32);
        let stored = stored.filter(|it| it.links().len() < bases.depth)?;
        let room = (length as u64 * CHAIN_IN_EIGHTHS / 8).checked_sub(stored.stored_bytes())?;
        let limit = room.min(u64::from(stored.root().length) * DELTA_IN_EIGHTHS / 8);
        if self.base.len() < length {
            self.base = aligned_buffer(length.next_power_of_two());
        }
        let base = &mut self.base[..length];
        bases.earlier?.read_exact_at(base, offset).ok()?;
        self.packer
            .pack_delta(chunk, (base, &hash), limit as usize, frames)
            .then(|| Chain::on(hash, stored.place, stored.links()))
    }
}
