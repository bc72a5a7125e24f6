//! Content-defined chunking, so that bytes which move within a file still form the same chunks.
//!
//! Each cut depends on the one before it, which would limit a file to one thread. However, two
//! sequences of cuts that start at different offsets soon reach the same cut, and agree from then
//! on. So a file is divided into segments, and the border between two is found by starting to cut a
//! few chunks earlier. The threads on both sides compute it independently, and it is nearly always
//! the cut that a single pass would make.

use std::ops::Range;

use fastcdc::v2020::FastCDC;

/// How far before a border the search for it starts, in chunks of the average size.
const LOOKBACK_CHUNKS: u64 = 6;

/// The sizes that a writer aims for. Readers depend on none of them.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    /// The average chunk size, which is a power of two and at least 256. Chunks have from half of
    /// this to four times this.
    pub chunk: usize,
    /// How much of a file one thread cuts at a time. It is a power of two, and at least 8 chunks.
    pub segment: u64,
    /// A pack is closed before it grows past this. At least 5 chunks.
    pub pack: usize,
    /// An index is closed after the file that brings it to this many chunks.
    pub index_chunks: usize,
}

impl Default for Geometry {
    fn default() -> Self {
        Self {
            chunk: 128 << 10,
            segment: 8 << 20,
            pack: 8 << 20,
            index_chunks: 50_000,
        }
    }
}

impl Geometry {
    /// The segments of a file of `size` bytes. An empty file has one.
    pub fn segments(self, size: u64) -> impl Iterator<Item = Segment> {
        (0..size.div_ceil(self.segment).max(1)).map(move |number| self.segment(number, size))
    }

    /// One of those segments. Any size that reaches the end of its window gives the same chunks, so a
    /// file of unknown size can be cut as if it were endless.
    pub fn segment(self, number: u64, size: u64) -> Segment {
        let start = number * self.segment;
        Segment {
            geometry: self,
            file_size: size,
            span: start..size.min(start + self.segment),
        }
    }

    /// Whether this geometry could have made a chunk of that length.
    pub fn allows(self, chunk: &Range<u64>) -> bool {
        chunk.end - chunk.start <= self.largest_chunk() as u64
    }

    fn largest_chunk(self) -> usize {
        self.chunk * 4
    }

    fn lookback(self) -> u64 {
        LOOKBACK_CHUNKS * self.chunk as u64
    }

    fn first_cut(self, bytes: &[u8]) -> u64 {
        let bytes = &bytes[..bytes.len().min(self.largest_chunk())];
        let chunker = FastCDC::new(bytes, self.chunk / 2, self.chunk, self.largest_chunk());
        chunker.cut(0, bytes.len()).1 as u64
    }
}

/// A part of a file that can be cut without knowing how the others were.
#[derive(Clone, Debug)]
pub struct Segment {
    geometry: Geometry,
    file_size: u64,
    /// Its nominal range in the file. Its chunks start and end at the first border at or after each
    /// end of this range.
    pub span: Range<u64>,
}

impl Segment {
    /// The part of the file that [`Self::chunks`] needs.
    pub fn window(&self) -> Range<u64> {
        let end = self.span.end + self.geometry.largest_chunk() as u64;
        self.span.start.saturating_sub(self.geometry.lookback())..end.min(self.file_size)
    }

    /// Its chunks, as ranges of the file. `window` holds the bytes of [`Self::window`].
    pub fn chunks(&self, window: &[u8]) -> Vec<Range<u64>> {
        let origin = self.window().start;
        let cut_after = |from: u64, limit: u64| {
            let bytes = &window[(from - origin) as usize..(limit - origin) as usize];
            from + self.geometry.first_cut(bytes)
        };
        let border = |nominal: u64| {
            if nominal == self.file_size {
                return nominal;
            }
            let mut cut = nominal.saturating_sub(self.geometry.lookback());
            while cut < nominal {
                cut = cut_after(cut, self.window().end);
            }
            cut
        };
        let (mut start, end) = (border(self.span.start), border(self.span.end));
        let mut chunks = Vec::new();
        while start < end {
            let cut = cut_after(start, end);
            chunks.push(start..cut);
            start = cut;
        }
        chunks
    }
}
