//! HDF5. The file's length is written into its superblock when the file is flushed or closed.

use std::io::{self, Read, Seek};

use super::integrity::{CUT_SHORT, Integrity};
use super::source::{Source, number};

const SIGNATURE: &[u8] = b"\x89HDF\r\n\x1a\n";
const NOT_CLOSED: Integrity = Integrity::Torn("was not closed by its writer");

pub(super) fn check(source: &mut Source<impl Read + Seek>) -> io::Result<Integrity> {
    let block = source.read(0, 128)?;
    if !block.starts_with(&SIGNATURE[..SIGNATURE.len().min(block.len())]) {
        return Ok(Integrity::Unknown);
    }
    Ok(judge(&block, source.size).unwrap_or(CUT_SHORT))
}

fn judge(block: &[u8], size: u64) -> Option<Integrity> {
    // For each superblock version, the offsets of the address width, the flags and the first
    // address.
    let (width_at, flags_at, addresses_at) = match block.get(8)? {
        0 => (13, 20, 24),
        1 => (13, 20, 28),
        2 | 3 => (9, 11, 12),
        _ => return Some(Integrity::Unknown),
    };
    let width = usize::from(*block.get(width_at)?);
    if !matches!(width, 2 | 4 | 8) {
        return Some(Integrity::Unknown);
    }
    let end = number(block, addresses_at + 2 * width, width)?;
    let open_for_writing = block.get(flags_at)? & 1 != 0;
    Some(if size < end {
        CUT_SHORT
    } else if size > end || open_for_writing {
        NOT_CLOSED
    } else {
        Integrity::Whole
    })
}
