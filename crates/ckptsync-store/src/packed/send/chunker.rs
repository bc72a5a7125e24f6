//! The work of one thread: read some segments, cut and hash them, and compress what is new.

use std::ops::Range;
use std::sync::Arc;

use bytes::BytesMut;
use ckptsync_core::Result;
use ckptsync_pack::{ChunkRef, Geometry, MAX_LINKS, Segment};
use ckptsync_sync::{OpenSource, Outgoing, PartHash, Source, aligned_buffer};
use parking_lot::Mutex;

use super::cuts::{Cut, Cuts};
use super::encoder::{Bases, ChunkEncoder};
use super::predecessors::Predecessor;
use crate::packed::Packing;
use crate::packed::bases::KnownChunks;
use crate::packed::pool::Pool;

/// Small files go to a thread together, up to this many.
const FILES_A_BATCH: usize = 256;

/// A segment to cut.
pub(super) struct Job {
    file: Arc<SharedFile>,
    segment: Segment,
}

/// Opened by the first of its segments to be read, and closed after the last.
struct SharedFile {
    source: Source,
    predecessor: Option<Predecessor>,
    open: Mutex<Option<Arc<OpenFile>>>,
}

struct OpenFile {
    source: OpenSource,
    cuts: Option<Cuts>,
}

/// A segment that has been cut.
pub(super) struct ChunkedSegment {
    /// What it adds to the file's hash.
    pub(super) hash: PartHash,
    /// The offset of its first chunk, if it has any.
    pub(super) start: Option<u64>,
    /// Each new chunk comes with the range of its frame in the batch's frames.
    pub(super) chunks: Vec<(ChunkRef, Option<Range<usize>>)>,
    pub(super) ends_file: bool,
}

/// Some bytes of a file.
struct Window<'a> {
    start: u64,
    bytes: &'a [u8],
    file_size: u64,
}

/// The segments of `files` in order, about one segment's worth of bytes at a time.
pub(super) fn batches(
    files: &[Outgoing],
    predecessors: Vec<Option<Predecessor>>,
    geometry: Geometry,
) -> impl Iterator<Item = Vec<Job>> + Send {
    let jobs = files.iter().zip(predecessors);
    let jobs = jobs.flat_map(move |(file, predecessor)| {
        let file = Arc::new(SharedFile {
            source: file.source.clone(),
            predecessor,
            open: Mutex::default(),
        });
        let segments = geometry.segments(file.source.stamp.size);
        segments.map(move |segment| Job {
            file: file.clone(),
            segment,
        })
    });
    let mut jobs = jobs.peekable();
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let mut fits = |job: &Job| {
            bytes += job.segment.span.end - job.segment.span.start;
            bytes <= geometry.segment
        };
        let batch = std::iter::from_fn(|| jobs.next_if(&mut fits)).take(FILES_A_BATCH);
        Some(batch.collect::<Vec<_>>()).filter(|batch| !batch.is_empty())
    })
}

pub(super) struct Chunker {
    known: Arc<KnownChunks>,
    packing: Packing,
    /// The most deltas that any chunk may need.
    depth: usize,
    encoders: Pool<(ChunkEncoder, BytesMut)>,
    frames: Pool<Vec<u8>>,
}

impl Chunker {
    pub(super) fn new(known: Arc<KnownChunks>, packing: &Packing, depth: usize) -> Self {
        Self {
            known,
            packing: packing.clone(),
            depth,
            encoders: Pool::default(),
            frames: Pool::default(),
        }
    }

    /// Returns the chunked segments, and the frames that they point into. Blocks.
    pub(super) fn cut(&self, batch: Vec<Job>) -> Result<(Vec<ChunkedSegment>, Vec<u8>)> {
        let ((mut encoder, mut buffer), mut frames) = (self.encoders.take(), self.frames.take());
        let mut chunked = Vec::with_capacity(batch.len());
        for Job { file, segment } in batch {
            let open = self.open(&file)?;
            let range = match &open.cuts {
                Some(cuts) => {
                    let last = cuts.starting_in(&segment.span).last();
                    segment.span.start..last.map_or(segment.span.end, |it| it.range.end)
                }
                None => segment.window(),
            };
            let length = (range.end - range.start) as usize;
            if buffer.len() < length {
                // Round up, because a later window may be a little larger and untouched pages cost
                // nothing.
                buffer = aligned_buffer(length.next_power_of_two());
            }
            open.source.read_at(range.start, &mut buffer[..length])?;
            let window = Window {
                start: range.start,
                bytes: &buffer[..length],
                file_size: file.source.stamp.size,
            };
            let cuts = open.cuts.as_ref();
            chunked.push(self.cut_window(&segment, window, cuts, &mut encoder, &mut frames));
        }
        self.encoders.give_back((encoder, buffer));
        Ok((chunked, frames))
    }

    /// Like [`Self::cut`], for one segment whose window is in memory. `size` is that of its file.
    pub(super) fn cut_bytes(
        &self,
        segment: &Segment,
        size: u64,
        bytes: &[u8],
    ) -> (ChunkedSegment, Vec<u8>) {
        let mut frames = self.frames.take();
        let window = Window {
            start: segment.window().start,
            bytes,
            file_size: size,
        };
        let chunked = self
            .encoders
            .with(|(encoder, _)| self.cut_window(segment, window, None, encoder, &mut frames));
        (chunked, frames)
    }

    fn cut_window(
        &self,
        segment: &Segment,
        window: Window,
        cuts: Option<&Cuts>,
        encoder: &mut ChunkEncoder,
        frames: &mut Vec<u8>,
    ) -> ChunkedSegment {
        let by_content = || {
            let ranges = segment.chunks(window.get(&segment.window())).into_iter();
            ranges.map(|range| Cut { range, base: None }).collect()
        };
        let own = cuts.map_or_else(by_content, |it| it.starting_in(&segment.span).to_vec());
        // One file may use half of the links that an index allows. The other half is for the files that
        // are in the index before it.
        let most_chunks = window.file_size / (self.packing.geometry.chunk as u64 / 2);
        let chunks = cuts.map_or(most_chunks as usize, Cuts::len);
        let bases = Bases {
            known: &self.known,
            depth: self.depth.min(MAX_LINKS / 2 / chunks.max(1)),
            earlier: cuts.and_then(|it| it.earlier.as_ref()),
        };
        let encode = |cut: &Cut| encoder.encode(window.get(&cut.range), cut.base, bases, frames);
        let span = &segment.span;
        ChunkedSegment {
            hash: PartHash::of_bytes(span.start, window.get(span), window.file_size),
            start: own.first().map(|cut| cut.range.start),
            chunks: own.iter().map(encode).collect(),
            ends_file: span.end == window.file_size,
        }
    }

    fn open(&self, file: &SharedFile) -> Result<Arc<OpenFile>> {
        let mut open = file.open.lock();
        if let Some(open) = &*open {
            return Ok(open.clone());
        }
        let (path, size) = (&*file.source.path, file.source.stamp.size);
        let earlier = file.predecessor.as_ref();
        let earlier = earlier.and_then(|it| Some((&*it.path, self.known.cuts_of(&it.hash)?)));
        let is_large = size >= self.packing.smallest_delta_file();
        let new = OpenFile {
            source: OpenSource::new(file.source.clone())?,
            cuts: is_large
                .then(|| Cuts::of((path, size), earlier, self.packing.geometry))
                .flatten(),
        };
        Ok(open.insert(Arc::new(new)).clone())
    }

    /// Takes back a batch's frame buffer for reuse, once its frames are in packs.
    pub(super) fn reuse(&self, mut frames: Vec<u8>) {
        frames.clear();
        self.frames.give_back(frames);
    }
}

impl<'a> Window<'a> {
    fn get(&self, range: &Range<u64>) -> &'a [u8] {
        &self.bytes[(range.start - self.start) as usize..(range.end - self.start) as usize]
    }
}
