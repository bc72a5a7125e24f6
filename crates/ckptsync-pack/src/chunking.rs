//! Cuts a file where its content says, so that bytes which move keep their chunks.
//!
//! Each cut follows from the one before it, which would tie a file to one thread. But two chains of
//! cuts that start at different places soon meet, and stay together. So a file is divided into
//! segments, and the border between two is the cut that a chain reaches after a short run-up. Both
//! neighbours work it out for themselves, and it is nearly always the cut that one pass would make.

use std::ops::Range;

use fastcdc::v2020::FastCDC;

/// The run-up to a border, in chunks of the usual size.
const RUN_UP: u64 = 6;

/// The sizes that a writer aims for. Readers depend on none of them.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    /// Chunks have from half of this to four times this. A power of two, from 256.
    pub chunk: usize,
    /// What one thread takes of a file at a time. A power of two, of at least 8 chunks.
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
        (0..size.div_ceil(self.segment).max(1)).map(move |number| {
            let start = number * self.segment;
            Segment {
                geometry: self,
                file_size: size,
                span: start..size.min(start + self.segment),
            }
        })
    }

    fn largest_chunk(self) -> usize {
        self.chunk * 4
    }

    fn run_up(self) -> u64 {
        RUN_UP * self.chunk as u64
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
    /// Its nominal place. Its chunks run from the first border at or after each end.
    pub span: Range<u64>,
}

impl Segment {
    /// The part of the file that [`Self::chunks`] needs.
    pub fn window(&self) -> Range<u64> {
        let end = self.span.end + self.geometry.largest_chunk() as u64;
        self.span.start.saturating_sub(self.geometry.run_up())..end.min(self.file_size)
    }

    /// Its chunks, as places in the file. `window` holds the bytes of [`Self::window`].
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
            let mut cut = nominal.saturating_sub(self.geometry.run_up());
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
