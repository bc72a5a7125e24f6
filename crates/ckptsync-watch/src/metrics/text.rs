//! Reads a bounded part of a text file that may still be growing.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

/// Reads at most `limit` bytes from `start`. A file that is missing or unreadable has no text.
pub(super) fn read(path: &Path, start: u64, limit: u64) -> Result<String, String> {
    let bytes = read_bytes(path, start, limit).unwrap_or_default();
    if matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        return Err("it is UTF-16; save it as UTF-8".to_owned());
    }
    // The limit, or the writer, may have stopped within a character.
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn read_bytes(path: &Path, start: u64, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    // Opening a pipe would block.
    if path.is_file() {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(start))?;
        file.take(limit).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}
