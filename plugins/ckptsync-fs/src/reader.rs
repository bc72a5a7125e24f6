//! Reads a range of a file in pieces, through one buffer.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use bytes::{Buf, Bytes, BytesMut};

/// The most bytes that one call on a blocking thread reads.
const PIECE_SIZE: u64 = 1 << 20;
/// Some processors copy much more slowly to an address that is not a multiple of this.
const CACHE_LINE: usize = 64;

pub(crate) struct RangeReader {
    file: File,
    rest: Range<u64>,
    /// The buffer of the previous piece. It is used again if the caller has dropped that piece.
    buffer: Bytes,
}

impl RangeReader {
    /// Reads as much of `range` as `file` has.
    pub(crate) fn new(file: File, range: Range<u64>) -> io::Result<Self> {
        let rest = range.start..range.end.min(file.metadata()?.len());
        let buffer = Bytes::new();
        Ok(Self { file, rest, buffer })
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.rest.is_empty()
    }

    /// The piece is empty if the file has been cut short. This call blocks.
    pub(crate) fn next_piece(&mut self) -> io::Result<Bytes> {
        let size = self.rest.end.saturating_sub(self.rest.start);
        let size = size.min(PIECE_SIZE) as usize;
        let mut buffer = match std::mem::take(&mut self.buffer).try_into_mut() {
            Ok(buffer) if buffer.len() >= size => buffer,
            _ => aligned_buffer(size),
        };
        let length = loop {
            match self.file.read_at(&mut buffer[..size], self.rest.start) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                outcome => break outcome?,
            }
        };
        self.rest.start += length as u64;
        self.buffer = buffer.freeze();
        Ok(self.buffer.slice(..length))
    }
}

fn aligned_buffer(size: usize) -> BytesMut {
    let mut buffer = BytesMut::zeroed(size + CACHE_LINE);
    buffer.advance(buffer.as_ptr().addr().wrapping_neg() % CACHE_LINE);
    buffer
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_buffer_is_used_again_only_after_its_piece_is_dropped() {
        let mut file = tempfile::tempfile().unwrap();
        for byte in 1..=3 {
            file.write_all(&vec![byte; PIECE_SIZE as usize]).unwrap();
        }
        let mut reader = RangeReader::new(file, 0..3 * PIECE_SIZE - 1).unwrap();
        let kept = reader.next_piece().unwrap();
        let address = reader.next_piece().unwrap().as_ptr();
        let last = reader.next_piece().unwrap();
        assert_eq!(last.as_ptr(), address);
        assert!(kept == vec![1; PIECE_SIZE as usize] && last == vec![3; PIECE_SIZE as usize - 1]);
        assert!(reader.is_finished());
    }
}
