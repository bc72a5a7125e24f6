//! Works out which ranges of which packs to read, and where each chunk is written.

use std::collections::HashMap;
use std::ops::Range;

use ckptsync_core::{Key, Result};
use ckptsync_pack::{ChunkRef, Fault, Frame, Index, MAX_PACK, Unpacker, frames};
use ckptsync_sync::{Hash, Incoming, Meter};

use super::targets::Targets;
use crate::packed::names::{Name, PackCopy};

/// Reading past this many unwanted bytes is quicker than another request.
const WORTH_SKIPPING: u32 = 1 << 20;

/// Everything to read from one pack.
pub(super) struct PackRead {
    pub(super) pack: Name,
    /// How many bytes of the files this pack provides.
    pub(super) bytes: u64,
    /// Sorted by their position in the pack.
    uses: Vec<Use>,
}

struct Use {
    chunk: ChunkRef,
    /// The file's number in [`Targets`]. `at` is the chunk's offset in that file.
    file: usize,
    at: u64,
}

/// One range request.
pub(super) struct Span {
    pub(super) bytes: Range<u32>,
    uses: Range<usize>,
    copy: PackCopy,
}

/// Fails with the path of a file that the index does not describe. Equal files share their uses,
/// so a plan is never much larger than its index.
pub(super) fn of(
    index: &Index,
    packs: &[Name],
    files: Vec<Incoming>,
    meter: &Meter,
) -> Result<(Targets, Vec<PackRead>), Key> {
    let recipes = index.recipes.iter().enumerate();
    let recipes: HashMap<(Hash, u64), usize> = recipes
        .map(|(number, recipe)| ((recipe.file, recipe.size()), number))
        .collect();
    let mut targets = Targets::new(index.recipes.len());
    let mut copies = vec![0u64; index.recipes.len()];
    for file in files {
        let Some(&number) = recipes.get(&(file.hash, file.size)) else {
            return Err(file.path);
        };
        copies[number] += 1;
        targets.extend(number, file);
    }
    let pack_read = |&pack| PackRead {
        pack,
        bytes: 0,
        uses: Vec::new(),
    };
    let mut pack_reads: Vec<PackRead> = packs.iter().map(pack_read).collect();
    for (file, (recipe, copies)) in index.recipes.iter().zip(copies).enumerate() {
        let chunks = if copies > 0 { &recipe.chunks[..] } else { &[] };
        let mut at = 0;
        for (&chunk, is_written) in chunks.iter().zip(targets.written(file, chunks)) {
            let (pack_read, bytes) = (
                &mut pack_reads[chunk.place.pack as usize],
                copies * u64::from(chunk.length),
            );
            if is_written {
                meter.add_reused(bytes);
            } else {
                pack_read.bytes = pack_read.bytes.saturating_add(bytes);
                pack_read.uses.push(Use { chunk, file, at });
            }
            at += u64::from(chunk.length);
        }
    }
    pack_reads.retain(|pack_read| !pack_read.uses.is_empty());
    for pack_read in &mut pack_reads {
        pack_read.uses.sort_by_key(|it| it.chunk.place);
    }
    Ok((targets, pack_reads))
}

impl PackRead {
    /// A thinned copy is read whole, since its frames have moved.
    pub(super) fn spans(&self, copy: PackCopy) -> Vec<Span> {
        if let PackCopy::Thinned(size) = copy {
            let (bytes, uses) = (0..size.clamp(1, MAX_PACK), 0..self.uses.len());
            return vec![Span { bytes, uses, copy }];
        }
        let mut spans: Vec<Span> = Vec::new();
        for (number, bytes) in self
            .uses
            .iter()
            .map(|it| it.chunk.place.range())
            .enumerate()
        {
            match spans.last_mut() {
                Some(last) if bytes.start <= last.bytes.end + WORTH_SKIPPING => {
                    last.bytes.end = last.bytes.end.max(bytes.end);
                    last.uses.end = number + 1;
                }
                _ => spans.push(Span {
                    bytes,
                    uses: number..number + 1,
                    copy,
                }),
            }
        }
        spans
    }

    /// Checks each chunk that `span` is for, and gives it to `write` with its file and its offset
    /// there. The inner error means that `bytes` are damaged.
    pub(super) fn unpack(
        &self,
        span: &Span,
        bytes: &[u8],
        unpacker: &mut Unpacker,
        mut write: impl FnMut(usize, u64, &[u8]) -> Result<()>,
    ) -> Result<Result<(), Fault>> {
        let mut moved = frames(bytes).map_while(Result::ok);
        for uses in self.uses[span.uses.clone()].chunk_by(|a, b| a.chunk == b.chunk) {
            let wanted = &uses[0].chunk;
            let frame = match span.copy {
                PackCopy::Original => {
                    let start = (wanted.place.offset - span.bytes.start) as usize;
                    Frame::parse(bytes.get(start..).unwrap_or_default())
                }
                PackCopy::Thinned(_) => moved
                    .find(|frame| frame.offset == wanted.place.offset)
                    .ok_or(Fault::LACKS_CHUNK),
            };
            let chunk = frame.and_then(|frame| wanted.check(frame));
            match chunk.and_then(|frame| unpacker.unpack(&frame)) {
                Ok(chunk) => uses
                    .iter()
                    .try_for_each(|it| write(it.file, it.at, chunk))?,
                Err(fault) => return Ok(Err(fault)),
            }
        }
        Ok(Ok(()))
    }
}
