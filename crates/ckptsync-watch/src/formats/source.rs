//! Bounded reads from the file that is being checked.

use std::io::{self, Read, Seek, SeekFrom};

pub(super) struct Source<'a, R> {
    pub file: &'a mut R,
    pub size: u64,
}

impl<R: Read + Seek> Source<'_, R> {
    /// Reads `length` bytes from `start`, or fewer if the file ends first.
    pub fn read(&mut self, start: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file.seek(SeekFrom::Start(start.min(self.size)))?;
        self.file.by_ref().take(length).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

/// Reads a little-endian number of `width` bytes, at most 8, from the offset `at`.
pub(super) fn number(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    let field = bytes.get(at..at.checked_add(width)?)?;
    let mut padded = [0; 8];
    padded.get_mut(..width)?.copy_from_slice(field);
    Some(u64::from_le_bytes(padded))
}
