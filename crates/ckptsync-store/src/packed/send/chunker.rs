//! The work of one thread: read some segments, cut and hash them, and compress what is new.

use std::ops::Range;
use std::sync::Arc;

use bytes::BytesMut;
use ckptsync_core::Result;
use ckptsync_pack::{Geometry, Packer, Place, Segment};
use ckptsync_sync::{Hash, OpenSource, Outgoing, PartHash, Source, aligned_buffer};
use parking_lot::Mutex;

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
    open: Mutex<Option<Arc<OpenSource>>>,
}

/// A segment that has been cut.
pub(super) struct ChunkedSegment {
    /// What it adds to the file's hash.
    pub(super) hash: PartHash,
    pub(super) pieces: Vec<Chunk>,
    pub(super) ends_file: bool,
}

/// A chunk of a file.
pub(super) struct Chunk {
    pub(super) range: Range<u64>,
    pub(super) hash: Hash,
    pub(super) stored: Stored,
}

pub(super) enum Stored {
    /// An earlier checkpoint has it.
    Before(Place),
    /// It is new, and this is its range in the batch's frames.
    Frame(Range<usize>),
}

/// The segments of `files` in order, about one segment's worth of bytes at a time.
pub(super) fn batches(
    files: &[Outgoing],
    geometry: Geometry,
) -> impl Iterator<Item = Vec<Job>> + Send {
    let jobs = files.iter().flat_map(move |file| {
        let file = Arc::new(SharedFile {
            source: file.source.clone(),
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
    packers: Pool<(Packer, BytesMut)>,
    frames: Pool<Vec<u8>>,
}

impl Chunker {
    pub(super) fn new(known: Arc<KnownChunks>) -> Self {
        Self {
            known,
            packers: Pool::default(),
            frames: Pool::default(),
        }
    }

    /// Returns the chunked segments, and the frames that they point into. Blocks.
    pub(super) fn cut(&self, batch: Vec<Job>) -> Result<(Vec<ChunkedSegment>, Vec<u8>)> {
        let ((mut packer, mut buffer), mut frames) = (self.packers.take(), self.frames.take());
        let mut cuts = Vec::with_capacity(batch.len());
        for Job { file, segment } in batch {
            let (window, size) = (segment.window(), file.source.stamp.size);
            let length = (window.end - window.start) as usize;
            if buffer.len() < length {
                // Round up, because a later window may be a little larger and untouched pages cost
                // nothing.
                buffer = aligned_buffer(length.next_power_of_two());
            }
            file.open()?.read_at(window.start, &mut buffer[..length])?;
            cuts.push(self.cut_window(&segment, size, &buffer, &mut packer, &mut frames));
        }
        self.packers.give_back((packer, buffer));
        Ok((cuts, frames))
    }

    /// Like [`Self::cut`], for one segment whose window is in memory. `size` is that of its file.
    pub(super) fn cut_bytes(
        &self,
        segment: &Segment,
        size: u64,
        window: &[u8],
    ) -> (ChunkedSegment, Vec<u8>) {
        let ((mut packer, buffer), mut frames) = (self.packers.take(), self.frames.take());
        let cut = self.cut_window(segment, size, window, &mut packer, &mut frames);
        self.packers.give_back((packer, buffer));
        (cut, frames)
    }

    fn cut_window(
        &self,
        segment: &Segment,
        size: u64,
        buffer: &[u8],
        packer: &mut Packer,
        frames: &mut Vec<u8>,
    ) -> ChunkedSegment {
        let window = segment.window();
        let bytes = |range: &Range<u64>| {
            &buffer[(range.start - window.start) as usize..(range.end - window.start) as usize]
        };
        let piece = |range: Range<u64>| {
            let (chunk, start) = (bytes(&range), frames.len());
            let hash = blake3::hash(chunk);
            let stored = match self.known.places.get(&hash) {
                Some(&place) => Stored::Before(place),
                None => {
                    packer.pack(chunk, &hash, frames);
                    Stored::Frame(start..frames.len())
                }
            };
            Chunk {
                range,
                hash,
                stored,
            }
        };
        let chunks = segment.chunks(bytes(&window));
        ChunkedSegment {
            hash: PartHash::of_bytes(segment.span.start, bytes(&segment.span), size),
            pieces: chunks.into_iter().map(piece).collect(),
            ends_file: segment.span.end == size,
        }
    }

    /// Takes back a batch's frame buffer for reuse, once its frames are in packs.
    pub(super) fn reuse(&self, mut frames: Vec<u8>) {
        frames.clear();
        self.frames.give_back(frames);
    }
}

impl SharedFile {
    fn open(&self) -> Result<Arc<OpenSource>> {
        let mut open = self.open.lock();
        match &*open {
            Some(file) => Ok(file.clone()),
            None => Ok(open
                .insert(Arc::new(OpenSource::new(self.source.clone())?))
                .clone()),
        }
    }
}
